"""Eager, fused and reference results agree on random expressions."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LENGTHS, all_targets, assert_same_bits, hard_halves, later, normal

import simdfrag as sf
from simdfrag import Array, float32, half

STEPS = {
    "add": lambda a, b, c: operator.add(a, b),
    "subtract": lambda a, b, c: a - b,
    "multiply": lambda a, b, c: a * b,
    "mac": sf.mac,
    "widen": lambda a, b, c: a.astype(float32),
    "narrow": lambda a, b, c: a.astype(half),
}

# A step names an op and three earlier values. The second and third may be scalars.
earlier = st.integers(0, 99)
operand = earlier | st.sampled_from(["s", 0.0, -0.0, 1.0, 0.1, -3.0, half(0.5)])
steps = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), earlier, operand, operand), min_size=3, max_size=14
)


def function_of(program):
    program = tuple(program)

    def function(x, y, z, s):
        values = [x, y, z]

        def get(place):
            if type(place) is int:
                return values[-1 - place % len(values)]
            return s if isinstance(place, str) else place

        for name, *places in program:
            values.append(STEPS[name](*map(get, places)))
        return tuple(values[-3:])

    return function


@pytest.mark.parametrize("count", [4, later(30)])
def test_eager_fused_and_reference_agree(count):
    inputs = given(steps, st.integers(0, 2**32 - 1), st.floats(0.01, 100))
    settings(max_examples=count)(inputs(assert_they_agree))()


def assert_they_agree(program, seed, scalar):
    function, rng = function_of(program), np.random.default_rng(seed)
    fused = sf.kernel(function)
    for n in [*LENGTHS, 4097]:
        arrays = [np.where(rng.random(n) < 0.3, hard_halves(rng, n), normal(rng, n)) for _ in "xyz"]
        fragments = [Array[half, n](array) for array in arrays]
        with sf.target("reference"):
            expected = fused(*arrays, scalar)
        for name in all_targets():
            with sf.target(name):
                forms = (
                    function(*fragments, scalar),
                    fused(*fragments, scalar),
                    fused(*arrays, scalar),
                )
            for form, results in zip(("eager", "fragments", "arrays"), forms, strict=True):
                for result, wanted in zip(results, expected, strict=True):
                    assert_same_bits(result, wanted, f"{form} on {name}, length {n}")
