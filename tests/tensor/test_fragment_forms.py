"""Tensor ops that also work on fragments in traced code, with the bits that they give on arrays."""

import numpy as np
import pytest
from support import assert_same_bits, later, normal, on_every_target

import simdfrag as sf
from simdfrag import Array, Tile, bfloat16, float32, half


def scans(x):
    results = []
    for axis in (None, *range(x.ndim)):
        results += sf.argmax(x, axis), sf.argmin(x, axis, keepdims=True)
        results += sf.cumsum(x, axis), sf.cumsum(x, axis, order="tree", accumulate=x.dtype)
    return results


def lanes_of(x):
    return (Array if x.ndim == 1 else Tile)[(x.dtype, *x.shape)](x)


def scanned(shape, dtype):
    x = (normal(0, shape, float32) * 9).round(1).astype(dtype)
    x.flat[x.size // 2] = x.max()
    if dtype is float32:
        x.flat[-3:-1] = np.nan
    return x


@pytest.mark.parametrize(
    ("shape", "dtype"), [(13, half), later((3, 6), float32), later(1, half), later(70, np.int8)]
)
def test_positions_and_running_sums(shape, dtype):
    x, kernel = scanned(shape, dtype), sf.kernel(scans)
    actual = on_every_target(lambda: tuple(map(np.asarray, kernel(lanes_of(x)))))
    with sf.target("reference"):
        for pair in zip(actual, scans(x), strict=True):
            assert_same_bits(*pair)
    assert (actual[0], actual[1].item()) == (np.argmax(x), np.argmin(x))


def test_the_methods_of_a_fragment():
    x = Array[half, 4]([2048, 1, 1, -3])
    with sf.target("reference"):
        assert (x.argmax(), x.argmin(), x.reshape(2, 2).argmin(axis=0).tolist()) == (0, 3, [1, 1])
        assert x.cumsum().tolist() == [2048, 2048, 2050, 2047]
        assert_same_bits(np.asarray((x > 0).cumsum()), np.array([1, 2, 3, 3]))


@sf.program
def draw(x, seed, out, rounded):
    i = sf.program_id() * 20
    lanes, each = x.load(i, 20), i + Array[np.int64, 20].iota()
    out.store((0, i), sf.uniform(20, -1, 3, seed=seed, dtype=float32, counter=i))
    out.store((1, i), sf.normal((), 2, x[0], seed=seed, dtype=float32, counter=each))
    out.store((2, i), sf.dropout(lanes, 0.25, seed=seed, counter=i))
    rounded.store(i, sf.astype(lanes, bfloat16, rounding="stochastic", seed=seed, counter=i))


X = abs(normal(1, 50, float32))


def drawn(seed):
    outs = np.zeros((3, 50), float32), np.zeros(50, bfloat16)
    draw[3](X, seed, *outs)
    return outs


def check_draws(out, rounded, seed):
    assert_same_bits(out[0], sf.uniform(50, -1, 3, seed=seed, dtype=float32))
    assert_same_bits(out[1], sf.normal(50, 2, float(X[0]), seed=seed, dtype=float32))
    assert_same_bits(out[2], sf.dropout(X, 0.25, seed=seed))
    assert_same_bits(rounded, sf.astype(X, bfloat16, rounding="stochastic", seed=seed))


def test_a_counter_is_an_index_into_the_seeds_array():
    with sf.target("reference"):
        for seed in (7, np.uint64(2**64 - 1)):
            check_draws(*drawn(seed), seed)
        whole = sf.uniform((9, 2), seed=3)
        assert_same_bits(np.asarray(sf.uniform((2, 2), seed=3, counter=4)), whole[2:4])
        assert_same_bits(sf.uniform((), seed=3, counter=5), whole[2, 1])
        each = sf.kernel(lambda i: sf.uniform((), seed=3, counter=i))
        assert_same_bits(each(np.arange(18).reshape(9, 2)), whole)


@pytest.mark.wide
def test_every_target_draws_the_same():
    check_draws(*on_every_target(lambda: drawn(7)), 7)


@pytest.mark.wide
@pytest.mark.usefixtures("emulated_gpu")
def test_on_a_gpu():
    x = scanned((3, 6), float32)
    with sf.target("cuda"):
        outs, results = drawn(7), sf.kernel(scans)(lanes_of(x))
    check_draws(*outs, 7)
    with sf.target("reference"):
        for actual, expected in zip(results, scans(x), strict=True):
            assert_same_bits(np.asarray(actual), expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sf.uniform(4, counter=0), "needs a seed"),
        (lambda: sf.uniform(4, seed=1, counter=0.5), "counter must be an integer"),
        (lambda: sf.uniform(4, seed=1, counter=Array[np.int32, 4].iota()), r"shape must be \(\)"),
        (lambda: sf.dropout(X, 0.5, seed=1, counter=0), "is for fragments"),
        (lambda: sf.astype(lanes_of(X), half, rounding="stochastic", seed=1), "counter="),
        (lambda: sf.astype(lanes_of(X), half, counter=1), "no effect"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
