"""Shape and index ops, and the plain initialisers."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import any_bits, assert_same_bits, normal, on_every_target
from support.layouts import relaid

import simdfrag as sf
from simdfrag import Array, Tile, bfloat16, float32, float64, half

TYPES = [half, bfloat16, float32, float64, sf.float8_e4m3fn, sf.float8_e5m2, bool]
TYPES += [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
SHAPES = st.lists(st.sampled_from([0, 1, 1, 2, 3, 3, 5, 17, 17, 67]), max_size=4).filter(
    lambda shape: np.prod(shape) < 20_000
)
few = settings(max_examples=80)


@st.composite
def arrays(draw):
    """Any bits in any layout, and a generator for the other arguments."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = np.asarray(any_bits(rng, draw(SHAPES), draw(st.sampled_from(TYPES))))
    return relaid(rng, values) if draw(st.booleans()) else values, rng


def some_axis(rng, x):
    return int(rng.integers(-x.ndim, x.ndim)) if x.ndim and rng.random() < 0.8 else None


def assert_identical(actual, expected):
    """NaN payloads too."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@few
@given(arrays())
def test_views_are_numpys(case):
    x, rng = case
    order, shape = rng.permutation(x.ndim), (2, *(3 if n == 1 else n for n in x.shape))
    for name, argument in [
        ("reshape", -1),
        ("reshape", x.shape[::-1]),
        ("transpose", None),
        ("transpose", order),
        ("broadcast_to", shape),
    ]:
        actual, expected = (getattr(module, name)(x, argument) for module in (sf, np))
        assert_identical(actual, expected)
        assert np.shares_memory(actual, x) == np.shares_memory(expected, x)
        assert actual.flags.writeable == expected.flags.writeable


@few
@given(arrays())
def test_copy_tile_and_concat(case):
    x, rng = case
    copied, reps = sf.copy(x), rng.integers(4, size=rng.integers(5))
    assert_identical(copied, x)
    assert copied.flags.c_contiguous
    assert not np.shares_memory(copied, x)
    assert_identical(sf.tile(x, reps), np.tile(x, reps))
    axis = some_axis(rng, x)
    parts = [x, copied if axis is None else np.repeat(x, 2, axis), x]
    assert_identical(sf.concat(parts, axis), np.concatenate(parts, axis))


@settings(max_examples=200)
@given(arrays(), st.sampled_from([(), (0,), (1,), (7,), (2, 3), (70,)]))
def test_take(case, shape):
    x, rng = case
    axis = some_axis(rng, x)
    length = x.size if axis is None else x.shape[axis]
    indices = np.asarray(rng.integers(-length, length, shape)) if length else np.zeros(0, int)
    expected = np.take(x, indices, axis)
    assert_identical(sf.take(x, relaid(rng, indices), axis), expected)
    out = relaid(rng, np.zeros_like(expected))
    assert sf.take(x, indices, axis, out) is out
    assert_identical(out, expected)


@few
@given(arrays())
def test_repeat(case):
    x, rng = case
    axis = some_axis(rng, x)
    each = rng.integers(4, size=x.size if axis is None else x.shape[axis])
    for counts in (0, 3, [9], each):
        assert_identical(sf.repeat(x, counts, axis), np.repeat(x, counts, axis))
    axes = rng.permutation(x.ndim)[:2].tolist()
    counts, expected = (3, 2)[: len(axes)], x
    for count, axis in zip(counts, axes, strict=True):
        expected = np.repeat(expected, count, axis)
    assert_identical(sf.repeat(x, counts, tuple(axes)), expected)


@pytest.mark.parametrize("count", [1, 3])
def test_take_across_many_instances(threads, count):
    threads(count)
    rng = np.random.default_rng(0)
    for shape, picks in [
        ((3, 9001), 5),
        ((2, 4099), 3),
        ((9001, 3), 5),
        ((3, 5), 9001),
        ((1500, 4, 3), 2),
    ]:
        x = any_bits(rng, shape, half)
        for axis, length in enumerate(shape):
            indices = rng.integers(-length, length, picks)
            assert_identical(sf.take(x, indices, axis), np.take(x, indices, axis))


def test_large_copies_with_short_last_axes():
    x = any_bits(np.random.default_rng(0), (3001, 3), half)
    assert_identical(sf.tile(x, 2), np.tile(x, 2))
    assert_identical(sf.repeat(x, 3, 1), np.repeat(x, 3, 1))
    assert_identical(sf.concat([x, x[::-1]], 1), np.hstack([x, x[::-1]]))
    assert_identical(sf.full(x.shape, x[0]), np.tile(x[0], (3001, 1)))


def test_targets_agree():
    x = normal(0, (5, 70))

    def work():
        picked = sf.take(x, [4, -5], 0), sf.take(x, [69, -1, 3], 1), sf.repeat(x, 2, 1)
        return *picked, sf.arange(2040, 2140), sf.arange(2**-70, 99, 1 + 2**-11)

    assert_identical(on_every_target(work)[1], x[:, [69, -1, 3]])


def test_a_narrow_negative_index_counts_from_the_end_of_a_long_axis():
    assert sf.take(np.arange(300, dtype=half), np.array([-1, 127], np.int8)).tolist() == [299, 127]


def test_concat_promotes():
    joined = sf.concat([np.array([1 + 2**-10], half), np.array([2.0**100], bfloat16)])
    assert_identical(joined, np.array([1 + 2**-10, 2.0**100], float32))
    parts = [np.ones(1, dtype) for dtype in (np.int8, np.uint8, half)]
    assert_identical(sf.concat(parts), np.concatenate(parts))
    assert sf.concat([[2 + 2**-10 + 2**-35]], dtype=half)[0] == 2.001953125


def test_out_may_overlap():
    x = np.arange(6, dtype=half)
    assert sf.concat([x[4:], x[:4]], out=x).tolist() == [4, 5, 0, 1, 2, 3]
    assert sf.copy(x[::-1], out=x).tolist() == [3, 2, 1, 0, 5, 4]
    assert sf.take(x, [5, 0, 1, 2, 3, 4], out=x).tolist() == [4, 3, 2, 1, 0, 5]
    indices = np.array([1, 2, 0])
    sf.take(np.array([70, 80, 90]), indices, out=indices[::-1])
    assert indices.tolist() == [70, 90, 80]


def test_fragments_tiles_and_traced_values():
    def arrange(a, t):
        wide = sf.broadcast_to(a, (2, 3))
        turned = sf.transpose(t), sf.transpose(t, (0, 1)), sf.reshape(t, (3, -1))
        return *turned, wide, sf.concat([t, wide], 1), sf.concat([t, a], None)

    a, t = normal(0, 3), normal(1, (2, 3))
    wide = np.stack([a, a])
    expected = t.T, t, t.reshape(3, 2), wide, np.hstack([t, wide]), np.append(t, a)
    for function in (arrange, sf.kernel(arrange)):
        results = function(Array[half, 3](a), Tile[half, 2, 3](t))
        for actual, wanted in zip(results, expected, strict=True):
            assert isinstance(actual, Array | Tile)
            assert_same_bits(actual, wanted)


@pytest.mark.parametrize("dtype", TYPES)
def test_zeros_and_full(dtype):
    for shape in (5, (), (0, 2), (3, 67)):
        assert_identical(sf.zeros(shape, dtype), np.zeros(shape, dtype))
        assert_identical(sf.full(shape, 1, dtype), np.ones(shape, dtype))
    row = any_bits(np.random.default_rng(0), 3, dtype)
    assert_identical(sf.full((2, 3), row), np.stack([row, row]))


def test_initialisers_default_to_half_and_round_once():
    assert [x.dtype for x in (sf.zeros(1), sf.full(1, 7), sf.arange(1))] == [half] * 3
    assert sf.full(1, float32(0.1)).dtype == float32
    assert sf.full(1, 1 + 2**-8 + 2**-40, bfloat16)[0] == 1 + 2**-7
    assert sf.full(1, float64(2 + 2**-10 + 2**-35), half)[0] == 2.001953125
    assert isinstance(sf.zeros(()), np.ndarray)
    assert sf.arange(3000, 3006).tolist() == [3000, 3000, 3002, 3004, 3004, 3004]
    # In float64 each of these lands on a tie, which the exact value is beside.
    assert sf.arange(2**-70, 2, 1 + 2**-11)[1] == 1 + 2**-10
    assert sf.arange(2**-70, -2, -1 - 3 * 2**-11)[1] == -1 - 2**-10
    assert sf.arange(2**60 + 2**36 + 1, 2**61, 2**60, float32)[0] == 2**60 + 2**37
    for make in (lambda: sf.full(1, 1e5), lambda: sf.arange(0, 80_000, 70_000)):
        with pytest.warns(RuntimeWarning, match="overflows half"):
            assert make()[-1] == np.inf


def nearest(value, dtype):
    """The value of `dtype` that is closest to a fraction, and of two the even one."""
    guess = np.array([float(value)]).astype(dtype)
    around = [np.nextafter(guess, np.array([end], dtype)) for end in (-np.inf, np.inf)]
    return min(
        [guess, *around], key=lambda x: (abs(Fraction(float(x[0])) - value), x.tobytes()[0] & 1)
    )[0]


@few
@given(
    st.sampled_from([half, bfloat16, float32, float64]),
    st.sampled_from([0.0, 2.0**-80, -(2.0**-80), 0.1, -7.3, 1000.0]),
    st.integers(1, 2**26).map(lambda n: n | 1),
    st.sampled_from([1, -1, 0.1]),
    st.integers(1, 70),
)
def test_arange_is_correctly_rounded(dtype, start, odd, scale, count):
    step = scale * odd / 2 ** odd.bit_length()
    stop = start + (count + 0.5) * step
    exact = [Fraction(start) + i * Fraction(step) for i in range(len(np.arange(start, stop, step)))]
    assert sf.arange(start, stop, step, dtype).tolist() == [nearest(x, dtype) for x in exact]


def test_arange_of_integers():
    for args, dtype in [
        ((9001,), np.int32),
        ((5, 5), np.int32),
        ((127, -129, -85), np.int8),
        ((-(2**63), 2**63, 2**63 + 5), np.int64),
        ((2**64 - 1, 0, -(2**62)), np.uint64),
    ]:
        assert_identical(sf.arange(*args, dtype=dtype), np.array(range(*args), dtype))
    assert sf.arange(0, 2**70, 2**69, float32).tolist() == [0, 2**69]


X = np.ones((2, 3), half)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sf.reshape(X, 4), ValueError, "cannot reshape"),
        (lambda: sf.transpose(X, (0, 2)), np.exceptions.AxisError, "axis 2"),
        (lambda: sf.broadcast_to(X, (2, 4)), ValueError, "broadcast"),
        (lambda: sf.concat([]), ValueError, "at least one"),
        (lambda: sf.concat([X, X.T]), ValueError, r"array 1 has shape \(3, 2\)"),
        (lambda: sf.concat([X, X[:, 0]], 1), ValueError, r"array 1 has shape \(2,\)"),
        (lambda: sf.concat([half(1)]), ValueError, "without axes"),
        (lambda: sf.concat([X], out=X.astype(float32)), TypeError, "out holds float32"),
        (lambda: sf.concat([Array[half, 2].zeros(), X]), TypeError, "cannot combine"),
        (lambda: sf.take(X, [0], 2), np.exceptions.AxisError, "axis 2"),
        (lambda: sf.take(X, [0.0]), TypeError, "integers"),
        (lambda: sf.take(X[:0], [0], 0), IndexError, "size 0"),
        (lambda: sf.take(X, np.array([2**64 - 1], np.uint64)), IndexError, "out of bounds"),
        (lambda: sf.repeat(X, -1), ValueError, "negative"),
        (lambda: sf.repeat(X, [1, -1], 0), ValueError, "negative"),
        (lambda: sf.repeat(X, [1, 2], 1), ValueError, "2 counts for an axis of length 3"),
        (lambda: sf.repeat(X, (1, 2, 3), (0, 1)), ValueError, "3 counts for 2 axes"),
        (lambda: sf.repeat(X, (1, 2), (0, -2)), ValueError, "repeated axis"),
        (lambda: sf.repeat(X, 1.5), TypeError, "integers"),
        (lambda: sf.tile(X, (1, -1)), ValueError, "negative"),
        (lambda: sf.zeros((2, -1)), ValueError, "negative"),
        (lambda: sf.full(2, X), ValueError, "dimensions|broadcast"),
        (lambda: sf.full(2, 300, np.int8), OverflowError, "outside int8"),
        (lambda: sf.arange(300, dtype=np.int8), OverflowError, "outside int8"),
        (lambda: sf.arange(0, 2, 0.5, np.int32), TypeError, "takes integers"),
        (lambda: sf.arange(0, 2, 0), ZeroDivisionError, "step"),
        (lambda: sf.arange(np.nan), ValueError, "finite"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("index", [3, -4])
def test_a_bad_index_writes_nothing(index):
    out = np.zeros((2, 2), half)
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 1 with size 3"):
        sf.take(X, [0, index], 1, out)
    assert not out.any()


def test_device_arrays(emulated_gpu):
    def work(x, indices):
        return (
            *(
                sf.reshape(sf.transpose(x), (70, -1)),
                sf.broadcast_to(x[0], (2, 3, 70)),
                sf.copy(x.T),
            ),
            *(sf.take(x, indices, 1), sf.take(x, indices, 2), sf.take(x.T, [2, -1], 1)),
            *(sf.take(x, 5), sf.concat([x, x[:, :1]], 1), sf.tile(x, 2)),
            *(sf.repeat(x, (2, 3), (0, 2)), sf.repeat(x, [2, 0, 1], 1)),
            *(
                sf.zeros(3, like=x),
                sf.full((2, 3), host[0, 0, :3], like=x),
                sf.full(3, 0.1, like=x),
            ),
            *(sf.arange(3000, 3070, like=x), sf.arange(2**-70, 70, 1 + 2**-11, like=x)),
        )

    host, indices = normal(0, (2, 3, 70)), np.array([[2, -3], [1, 1]])
    x = sf.cuda.to_device(host)
    results = work(x, sf.cuda.to_device(indices))
    for actual, expected in zip(results, work(host, indices), strict=True):
        assert_same_bits(actual.numpy(), expected)
    assert sf.transpose(x).address == x.address
    with pytest.raises(IndexError, match="index -3"):
        sf.take(x, sf.cuda.to_device(indices), 0)
    with pytest.raises(TypeError, match="both host and device"):
        sf.concat([x, host])
