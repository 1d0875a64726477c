"""The six operations against Berkeley SoftFloat."""

import functools
import operator

import numpy as np
import pytest
from oracles import softfloat as oracle
from support import LENGTHS, assert_same_bits, hard_halves, later, normal

import simdfrag as sf
from simdfrag import Array, float32, half

OPS = {
    "add": (sf.add, operator.add, 2),
    "sub": (sf.subtract, operator.sub, 2),
    "mul": (sf.multiply, operator.mul, 2),
    "mul_add": (sf.mac, sf.mac, 3),
}


@functools.cache
def cases(name, dtype):
    rng = np.random.default_rng(1)
    a, b, c = (hard_halves(rng, 200_003) for _ in range(3))
    with np.errstate(all="ignore"):
        c[::7] = -(a * b)[::7]  # cancellation
        operands = [x.astype(dtype) for x in (a, b, c)]
        if dtype is float32:  # spread over its range, and over its 24 bits
            for x in operands:
                x *= np.exp2(rng.choice([0, 0, -24, -63, -125, 56, 112], len(x))).astype(dtype)
                x.view(np.uint32)[::3] |= rng.integers(1 << 13, size=len(x[::3]), dtype=np.uint32)
    operands = operands[: OPS[name][2]]
    return operands, oracle.lanewise(name, *operands)


def test_the_cases_catch_a_mac_that_rounds_twice():
    (a, b, c), expected = cases("mul_add", half)
    with np.errstate(all="ignore"):
        twice = (a.astype(float32) * b + c).astype(half)
    finite = np.isfinite(expected)
    assert np.count_nonzero(twice[finite] != expected[finite]) > 25
    assert np.count_nonzero((expected != 0) & (abs(expected) < 2**-14)) > 1000
    assert np.count_nonzero(np.isinf(expected) & np.isfinite(a) & np.isfinite(b)) > 1000


@pytest.mark.parametrize("dtype", [half, float32])
@pytest.mark.parametrize("name", OPS)
def test_arrays(target, name, dtype):
    operands, expected = cases(name, dtype)
    assert_same_bits(OPS[name][0](*operands), expected)


@pytest.mark.parametrize("dtype", [half, float32])
@pytest.mark.parametrize("name", OPS)
def test_fragments(target, name, dtype):
    operands, expected = cases(name, dtype)
    start = 0
    for lanes in LENGTHS * 8:
        part = slice(start, start := start + lanes)
        result = OPS[name][1](*(Array[dtype, lanes](x[part]) for x in operands))
        assert type(result) is Array[dtype, lanes]
        assert_same_bits(result, expected[part])


def test_widening_mac(target):
    (a, b, _), _ = cases("mul_add", half)
    (_, _, c), _ = cases("mul_add", float32)
    expected = oracle.lanewise("mul_add", a.astype(float32), b.astype(float32), c)
    assert_same_bits(sf.mac(a, b, c), expected)


@pytest.mark.parametrize("accumulator", [half, later(float32)])
def test_dot_of_fragments(target, accumulator):
    rng = np.random.default_rng(2)
    for lanes in [1, 2, 3] * 300 + LENGTHS:
        a, b, c = (hard_halves(rng, lanes) if lanes < 9 else normal(i, lanes) for i in range(3))
        accum = accumulator(c[0])
        result = sf.dot(Array[half, lanes](a), Array[half, lanes](b), accum)
        assert type(result) is accumulator
        assert_same_bits(result, oracle.chain(a, b, accum))


@pytest.mark.parametrize("accumulator", [half, float32])
@pytest.mark.parametrize("lanes", [2, 3, 17])
def test_dot_of_fragments_in_a_kernel(target, accumulator, lanes):
    fused, rng = sf.kernel(lambda a, b, c: sf.dot(a, b, c)), np.random.default_rng(3)
    for trial in range(100):
        a, b = (hard_halves(rng, lanes) if trial % 2 else normal(trial + i, lanes) for i in (0, 1))
        accum = accumulator(a[-1])
        result = fused(Array[half, lanes](a), Array[half, lanes](b), accum)
        assert_same_bits(result, oracle.chain(a, b, accum))


@pytest.mark.parametrize("accumulator", [half, float32])
def test_dot_of_arrays(target, accumulator):
    rng = np.random.default_rng(4)
    for n in [*LENGTHS, 4095, 4096, 4097, 5 * 4096 + 70]:
        tiny = [normal(n + i, n) * half(2**-9) for i in (0, 1)]  # subnormal products
        for a, b in [(normal(n, n), normal(n + 1, n)), tiny, hard_halves(rng, 2 * n).reshape(2, n)]:
            accum = accumulator(a[0])
            assert_same_bits(sf.dot(a, b, accum), oracle.blocked_dot(a, b, accum), f"length {n}")


@pytest.mark.parametrize("accumulator", [half, float32])
@pytest.mark.parametrize("lanes", [1, 2, 5])
def test_dot_with_lanes_replays_a_loop(target, accumulator, lanes):
    initial = np.array([0.75, *[-0.0] * (lanes - 1)], accumulator)
    for n in (0, 1, 6, 333):
        a, b = normal(5, n), normal(6, n)
        assert_same_bits(sf.dot(a, b, initial[0], lanes=lanes), oracle.chains(a, b, initial))
