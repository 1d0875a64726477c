"""Casts, lane-wise ops and scalars under a caller's rounding and flush-to-zero modes."""

import numpy as np
import pytest
from oracles import exact as oracle
from support import assert_same_bits
from support.modes import MODES, caller_mode
from support.op_table import every_cast, fused, inputs

import simdfrag as sf


def assert_unaffected(call, mode):
    with caller_mode(mode):  # first, so that tracing is under it too
        results = call()
    for i, (actual, expected) in enumerate(zip(results, call(), strict=True)):
        assert_same_bits(actual, expected, f"result {i}")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float32, sf.float64, sf.int64])
def test_casts_and_ops(dtype, mode, target):
    x, data = oracle.cast_inputs(np.dtype(dtype))[::5], [x[::7] for x in inputs(np.dtype(dtype))]
    assert_unaffected(lambda: [*every_cast(x), *fused(*data)], mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [sf.bfloat16, sf.float8_e4m3fn, sf.float64, sf.int64])
def test_the_generated_code_is_the_same(dtype, mode):
    """A kernel is compiled once, so a constant spoiled by the mode would outlast it."""
    mask, x = np.ones(1, bool), np.ones(1, dtype)
    with caller_mode(mode):
        sources = every_cast.source(x), fused.source(mask, x, x, x)
    assert sources == (every_cast.source(x), fused.source(mask, x, x, x))


@pytest.mark.parametrize("mode", MODES)
def test_the_constants_of_float32_functions_are_the_same(mode):
    functions, x = sf.kernel(lambda x: (sf.exp(x), sf.log(x), sf.gelu(x))), np.ones(1, sf.float32)
    with caller_mode(mode):
        source = functions.source(x)
    assert source == functions.source(x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
def test_python_scalars(dtype, mode):
    precision, least, _ = oracle.FORMATS[dtype]
    scalars = [0.1, -0.7, 19, 2.0**least / 3, -(2.0 ** (least + 1 - precision))]
    x, times = np.ones(1, dtype), sf.kernel(lambda x, s: x * s)

    def call():
        with sf.target("reference"):
            results = [sf.Array[dtype, len(scalars)](scalars)]
            results += [multiply(x, s) for s in scalars for multiply in (sf.multiply, times)]
            return [*results, *sf.kernel(lambda x: [x * s for s in scalars])(x)]

    assert_unaffected(call, mode)
