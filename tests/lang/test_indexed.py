"""Loads and stores by fragments of indices, and atomics."""

import numpy as np
import pytest
from support import any_bits, assert_same_bits, later, on_every_target

import simdfrag as sf
from simdfrag import Array, half, int32


@sf.program
def move(x, rows, columns, taken, scattered, *, lanes):
    index = rows.load((0, 0), lanes), columns.load((0, 0), lanes)
    taken.store((0, 0), x.load(index, fill=1))
    scattered.scatter(index, x.load((0, 0), lanes))


CASES = [(half, 5), (half, (3, 19)), later(np.bool_, 21), later(np.float64, (2, 3))]


def moved(dtype, lanes):
    rng, shape = np.random.default_rng(0), (1, *np.atleast_1d(lanes))[-2:]
    x = any_bits(rng, (4, 22), dtype)
    rows, columns = rng.integers(-1, 5, shape, np.int8), rng.integers(-1, 7, shape)
    columns[0, -1] = np.iinfo(np.int64).min
    taken, scattered = np.ones(shape, dtype), np.zeros((4, 22), dtype)
    for place in np.ndindex(*shape):
        if 0 <= rows[place] < 4 and columns[place] >= 0:
            taken[place] = x[rows[place], columns[place]]
            scattered[rows[place], columns[place]] = x[place]

    def call():
        outs = np.zeros_like(taken), np.zeros_like(scattered)
        move[1](x, rows, columns, *outs, lanes=lanes)
        return outs

    return call, (taken, scattered)


@pytest.mark.parametrize(("dtype", "lanes"), CASES)
def test_each_lane_has_its_own_index(dtype, lanes):
    call, expected = moved(dtype, lanes)
    for pair in zip(on_every_target(call), expected, strict=True):
        assert_same_bits(*pair)


def test_brackets_windows_and_broadcasting():
    @sf.program
    def pick(x, out):
        rows = Array[int32, 2]([2, 0])
        out.store((0, 0), x.load((rows, 1), 3))
        out[2, rows] = x[1, rows] * 2
        out[3, rows + 1] = 9

    out = np.zeros((4, 3))
    with sf.target("reference"):
        pick[1](np.arange(9.0).reshape(3, 3), out)
    assert out.tolist() == [[7, 8, 0], [1, 2, 0], [6, 0, 10], [0, 9, 0]]


@sf.program
def tally(keys, values, sums, least, most):
    i = sf.program_id() * 10
    key, value = keys.load(i, 10, fill=-1), values.load(i, 10)
    own = sf.scratch(sums.dtype, 7)
    own.atomic_add(key, value)
    sums.atomic_add(0, own.load(0, 7))
    least.atomic_min(key[:3], value[:3])
    most.atomic_max(key[0], value[0])


def tallied(dtype, count):
    rng = np.random.default_rng(1)
    keys, values = rng.integers(7, size=count), any_bits(rng, count, dtype)
    expected = [[0] * 7 for _ in range(3)]
    for i, (key, value) in enumerate(zip(keys.tolist(), values.tolist(), strict=True)):
        expected[0][key] += value
        expected[1][key] = min(expected[1][key], value if i % 10 < 3 else 0)
        expected[2][key] = max(expected[2][key], value if i % 10 < 1 else 0)

    def call():
        out = np.zeros((3, 7), dtype)
        tally[sf.cdiv(count, 10)](keys, values, *out)
        return out

    return call, np.array([[x % 2**64 for x in row] for row in expected], np.uint64).astype(dtype)


@pytest.mark.parametrize("dtype", [int32, *map(later, [np.int8, np.uint16, np.int64, np.uint64])])
def test_atomics_from_many_threads(dtype, threads):
    threads(4)
    call, expected = tallied(dtype, 50_003)
    assert_same_bits(on_every_target(call), expected)


@pytest.mark.wide
@pytest.mark.usefixtures("emulated_gpu")
def test_on_a_gpu():
    with sf.target("cuda"):
        for dtype in (np.int8, np.uint16, int32, np.int64):
            call, expected = tallied(dtype, 93)
            assert_same_bits(call(), expected)
        for lanes in (5, (3, 19)):
            call, expected = moved(half, lanes)
            assert_same_bits(np.concatenate(call(), None), np.concatenate(expected, None))


@pytest.mark.wide
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_nvrtc_takes_the_atomics(dtype):
    arrays = np.zeros(1, int32), *np.zeros((4, 7), dtype)
    assert sf.cuda.compile(tally, *arrays, arch="sm_60")[1:4] == b"ELF"


def test_the_checker_follows_them():
    def square(x, out):
        index = Array[int32, 2]([1, 0])
        out.scatter(index, sf.sqrt(x[index] * x[index]))

    report = sf.accuracy.check(sf.program(square)[1], np.array([1, 300], half), np.zeros(2, half))
    assert report.findings[0].kind == "overflow"
    counts = sf.program(lambda x, out: out.atomic_add(0, x.load(0, 2)))
    assert not sf.accuracy.check(counts[3], np.ones(2, int32), np.zeros(2, int32)).max_ulp


@pytest.mark.parametrize(
    ("function", "array", "error", "words"),
    [
        (lambda x: x.atomic_add(0, 1), np.zeros(2), sf.TraceError, "for integers"),
        (lambda x: x[x.load(0, 2)], np.zeros(2), sf.TraceError, "lanes of integers, not float64"),
        (
            lambda x: x.scatter(x.load(0, 2), x.load(0, 3)),
            np.zeros(2, int),
            ValueError,
            "2 and 3|3 and 2",
        ),
        (lambda x: x.atomic_add(0, 1), np.zeros(5, np.int8)[1:].view(int32), ValueError, "aligned"),
        (lambda x: x.atomic_add(0, 1), np.broadcast_to(0, 2), ValueError, "which it stores to"),
    ],
)
def test_bad_input(function, array, error, words):
    with pytest.raises(error, match=words):
        sf.program(function)[1](array)
