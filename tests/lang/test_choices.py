"""Ops that choose between lanes, and comparison with a tolerance."""

from fractions import Fraction

import numpy as np
import pytest
from oracles import exact as oracle
from oracles.exact import TYPES
from support import any_bits, assert_same_bits, is_float

import simdfrag as sf


@pytest.fixture(autouse=True)
def reference():
    """These ops are made of others that every target is tested on, so few need compiling."""
    with sf.target("reference"):
        yield


def forms(function, *arrays):
    """The results on arrays, in a kernel, on tiles, in a kernel on tiles, and through out=."""
    tiles = [sf.Tile[(x.dtype, *x.shape)](x) for x in arrays]
    fused = sf.kernel(function)
    yield (result := function(*arrays))
    yield from (fused(*arrays), function(*tiles), fused(*tiles))
    out = np.zeros_like(result)
    assert function(*arrays, out=out) is out
    yield out


def check(function, arrays, expected):
    __tracebackhide__ = True
    for i, actual in enumerate(forms(function, *arrays)):
        assert_same_bits(actual, expected, f"form {i}")


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_masks_and_cases_broadcast(dtype):
    rng = np.random.default_rng(1)
    x, y, z = (any_bits(rng, shape, dtype) for shape in [(1, 5), (3, 1), (3, 5)])
    mask, cases = rng.random((3, 5)) < 0.5, rng.integers(3, size=(3, 5), dtype=np.uint8)
    picked, filled = np.where(mask, y, x), np.where(mask, np.ones_like(x), x)
    check(lambda *a, **k: sf.where(*a, **k), (mask, y, x), picked)
    check(lambda *a, **k: sf.mask_where(*a, **k), (x, mask, y), picked)
    check(lambda *a, **k: sf.mask_fill(*a, 1, **k), (x, mask), filled)
    check(lambda *a, **k: sf.mask_fill(*a, np.float64(1), **k), (x, mask), filled)
    check(lambda c, *a, **k: sf.switch(c, a, **k), (mask, x, y), picked)
    chosen = np.where(cases == 0, x, np.where(cases == 1, y, z))
    check(lambda c, *a, **k: sf.switch(c, a, **k), (cases, x, y, z), chosen)


def test_mask_where_keeps_the_type_of_x_and_where_promotes():
    x, mask = np.ones((1, 2), sf.half), np.array([[True, False]])
    value = np.full((1, 2), 2 + 2**-10 + 2**-35)
    expected = np.array([[2.001953125, 1]], sf.half)
    check(lambda *a, **k: sf.mask_where(*a, **k), (x, mask, value), expected)
    assert_same_bits(sf.where(mask, value, x), np.where(mask, value, x))
    assert_same_bits(sf.kernel(lambda *a: sf.mask_fill(*a))(x, mask, value.item(0)), expected)
    with pytest.warns(RuntimeWarning, match="-1000000000.0 overflows half"):
        assert sf.mask_fill(x, mask, -1e9).tolist() == [[-np.inf, 1]]


def test_switch_promotes_all_its_choices_at_once():
    cases, x = np.array([[2, 1, 0]]), np.ones((1, 3), sf.half)
    expected = np.array([[0.1, 1, 7]], sf.half)
    check(lambda c, x, **k: sf.switch(c, [7, x, 0.1], **k), (cases, x), expected)
    check(lambda c, **k: sf.switch(c, [5], **k), (cases * 0,), np.full((1, 3), 5))
    assert sf.switch(np.zeros((0, 3), int), [x, x]).shape == (0, 3)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64])
def test_switch_takes_many_choices_and_broadcasts_with_all(dtype):
    cases = np.array([[0, 1, 127, 64]]).astype(dtype)
    choices = [np.full((1, 1), i, sf.half) for i in range(130)]
    choices[128] = np.zeros((2, 1), sf.half)
    expected = np.repeat(cases.astype(sf.half), 2, axis=0)
    assert_same_bits(sf.switch(cases, choices), expected)
    assert_same_bits(sf.switch(cases, choices, out=np.zeros_like(expected)), expected)
    tiles = [sf.Tile[(x.dtype, *x.shape)](x) for x in (cases, *choices)]
    assert_same_bits(sf.switch(tiles[0], tiles[1:]), expected)


def test_a_traced_case_out_of_range_picks_the_last(target):
    choose = sf.kernel(lambda cases, x: sf.switch(cases, [x, x + 1, x + 2]))
    assert choose(np.arange(-1, 4), np.zeros(5, sf.half)).tolist() == [2, 0, 1, 2, 2]


X, MASK = np.ones(3, sf.half), np.array([True, False, True])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda out: sf.switch([0, 2, 1], [X, X], out=out), ValueError, "case 2 is out of range"),
        (lambda out: sf.switch([0, -1, 1], [X, X], out=out), ValueError, "case -1 is out of"),
        (lambda out: sf.switch(MASK, [X], out=out), ValueError, "case 1 is out of range"),
        (lambda out: sf.switch(X, [X, X], out=out), TypeError, "integers or bools, not half"),
        (lambda out: sf.switch(MASK, [], out=out), ValueError, "at least one"),
        (lambda out: sf.switch([0, 1], [X, X, X], out=out), ValueError, "broadcast"),
        (lambda out: sf.where(X, X, X, out=out), TypeError, "mask must be bool"),
        (lambda out: sf.mask_where(X, [0, 1, 0], X, out=out), TypeError, "mask must be bool"),
        (lambda out: sf.mask_fill(X, MASK, X, out=out), TypeError, "takes a scalar"),
        (lambda out: sf.mask_fill(X, MASK[:2], 0, out=out), ValueError, "broadcast"),
        (lambda out: sf.mask_fill([1, 2, 3], MASK, 0.5, out=out), TypeError, "0.5 is a float"),
        (lambda out: sf.mask_fill(X, MASK, None, out=out), TypeError, "object|None"),
        (lambda out: sf.clip(sf.Array[sf.half, 3](X), 0, 1, out=out), TypeError, "immutable"),
        (lambda out: sf.equal(sf.Array[sf.half, 3](X), 0, epsilon=1, out=out), TypeError, "immut"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(call, error, words):
    out = np.full(3, 9, sf.half)
    with pytest.raises(error, match=words):
        call(out)
    assert (out == 9).all()


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"min": 0, "max": 1}, [0, 0, 0.5, 1, np.nan]),
        ({"min": 0}, [0, 0, 0.5, np.inf, np.nan]),
        ({"max": 0}, [-3, -0.0, 0, 0, np.nan]),
        ({}, [-3, -0.0, 0.5, np.inf, np.nan]),
        ({"min": 2, "max": 1}, [1, 1, 1, 1, np.nan]),
    ],
)
def test_clip(bounds, expected):
    x = np.array([[-3, -0.0, 0.5, np.inf, np.nan]], sf.half)
    check(lambda x, **k: sf.clip(x, **bounds, **k), (x,), np.array([expected], sf.half))


def near(a, b, epsilon):
    finite = all(np.isfinite(float(x)) for x in (a, b))
    return a == b or (finite and abs(Fraction(a) - Fraction(b)) <= epsilon)


@pytest.mark.parametrize("epsilon", [0, 1, 1.5, 2.0**-20, 2**62, -1])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_epsilon_bounds_the_exact_gap(dtype, epsilon):
    values = oracle.edges(dtype)[:: 2 if is_float(dtype) else 1] if dtype.kind != "b" else MASK
    exact = oracle.numbers(values)
    expected = np.array([[near(a, b, epsilon) for b in exact] for a in exact])
    pair = values[:, None], values[None]
    check(lambda *a, **k: sf.equal(*a, epsilon=epsilon, **k), pair, expected)
    assert_same_bits(sf.not_equal(*pair, epsilon=epsilon), ~expected)


def test_epsilon_is_not_rounded_to_half(target):
    a, b = np.array([1, 1, np.inf, np.nan], sf.half), np.array([2, 1.5, np.inf, np.nan], sf.half)
    assert sf.equal(a, b, epsilon=0.9999).tolist() == [False, True, True, False]
    assert sf.not_equal(a, b, epsilon=1e9).tolist() == [False, False, False, True]
