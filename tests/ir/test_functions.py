"""The one-argument functions and pow, against MPFR and, densely, against float64."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest
from oracles import mpfr as oracle
from support import all_targets, any_bits, assert_same_bits, later, normal, on_every_target, only

import simdfrag as sf
from simdfrag import bfloat16, float32, float64, half
from simdfrag.ir.ops import OPS
from simdfrag.lang.math import apply

UNARY = [op.name for op in OPS.values() if op.arity == 1 and "f" in op.kinds]
APPROXIMATE = [name for name in UNARY if OPS[name].tabulated]  # in float32 and float64
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gated(gate):
    return lambda x: np.where(x == -np.inf, -0.0, x * gate(x))


# The library's own float32 functions: the bound in ulps, and the function in float64.
OWN = {
    "rsqrt": (2, lambda x: 1 / np.sqrt(x)),
    "exp": (2, np.exp),
    "log": (2, np.log),
    "tanh": (2, np.tanh),
    "erf": (2, erf),
    "sigmoid": (2, sigmoid),
    "silu": (3, gated(sigmoid)),
    "gelu": (6, gated(lambda x: erfc(-x / math.sqrt(2)) / 2)),
    "gelu_tanh": (3, gated(lambda x: sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))),
}


def call(name, x):
    if name == "gelu_tanh":
        return sf.gelu(x, approximate="tanh")
    return getattr(sf, name)(x) if OPS[name].public else apply(name, (x,))


@sf.kernel
def every_function(x):
    return tuple(call(name, x) for name in UNARY)


@functools.cache
def inputs(dtype):
    """Every value of a narrow type, or a sample of a wide one."""
    size = np.dtype(dtype).itemsize
    if size <= 2:
        return np.arange(256**size, dtype=f"u{size}").view(dtype)
    spread = (normal(1, 1000, dtype) * np.array([[1], [8]], dtype)).ravel()
    ties = np.arange(-3, 3, 0.5, dtype)
    tails = -np.linspace([85, 700], [110, 755], 50, dtype=dtype).ravel()  # where exp underflows
    anything = any_bits(np.random.default_rng(1), 1000, dtype)
    return np.concatenate([np.array(SPECIAL, dtype), ties, spread, tails, anything])


@functools.cache
def results(dtype, target):
    with sf.target(target):
        return dict(zip(UNARY, every_function(inputs(dtype)), strict=True))


def assert_within(ulps, actual, expected, note):
    """NaN and the sign of a zero must match. An infinity stands for all that round to it."""
    __tracebackhide__ = True
    info = ml_dtypes.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(float), expected.astype(float)
        assert np.array_equal(np.isnan(actual), np.isnan(expected)), note
        assert np.array_equal(np.isinf(actual), np.isinf(expected.astype(info.dtype))), note
        assert np.all((np.signbit(actual) == np.signbit(expected)) | np.isnan(actual)), note
        exponent = np.frexp(np.maximum(abs(expected), float(info.smallest_normal)))[1]
        error = abs(actual - expected) / np.ldexp(1.0, exponent - 1 - info.nmant)
        wrong = np.flatnonzero(np.isfinite(actual) & (error > ulps))
    assert not len(wrong), f"{note}: got {actual[wrong[:5]]}, expected {expected[wrong[:5]]}"


def test_every_one_argument_op_has_an_oracle():
    assert {*UNARY, "pow"} == {*oracle.FUNCTIONS, *oracle.PREDICATES}


def test_every_float32_algorithm_is_held_to_the_bound_that_it_states():
    rounded_once = {"sin", "cos", "tan", "exp2", "expm1", "log2", "log1p", "pow"}
    assert {*OWN, *rounded_once} == {op.name for op in OPS.values() if op.float32}
    for name, (ulps, _) in OWN.items():
        assert f"within {ulps} ulp" in OPS[name].doc


@pytest.mark.parametrize("name", only(set(UNARY) - {"gelu"}, UNARY))  # MPFR's erfc is slow
@pytest.mark.parametrize("dtype", [half, later(bfloat16), sf.float8_e4m3fn, sf.float8_e5m2])
def test_narrow_floats_are_correctly_rounded_on_every_input(dtype, name):
    expected = oracle.lanewise(name, inputs(dtype))
    for target in all_targets():
        assert_same_bits(results(dtype, target)[name], expected, f"in a kernel on {target}")
        if dtype in (half, bfloat16) and OPS[name].public:  # the extension has its own copy
            with sf.target(target):
                assert_same_bits(call(name, inputs(dtype)), expected, f"alone on {target}")


def test_the_oracle_sees_which_side_of_a_tie_a_tiny_input_is_on():
    x = np.array([1, -1, 3, -3]) * 2.0**-133
    expected = np.array([1, -0.0, 2, -1]) * 2.0**-133
    for name in ("silu", "gelu", "gelu_tanh"):
        assert_same_bits(oracle.lanewise(name, x.astype(bfloat16)), expected.astype(bfloat16))


def test_sigmoid_reaches_the_subnormals(target):
    assert sf.sigmoid(half(-12)).view(np.uint16) == 0x0067
    assert np.asarray(sf.sigmoid(sf.Array[half, 2]([-12, 0])))[0].view(np.uint16) == 0x0067


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("dtype", [float32, float64])
def test_wide_floats(dtype, name):
    x = inputs(dtype)
    expected = oracle.lanewise(name, x)
    if dtype is float32:
        ulps = OWN[name][0] if name in OWN else 1
    elif name.startswith("gelu"):  # the tail magnifies the rounding of the gate's argument
        with np.errstate(all="ignore"):
            ulps = 8 + 4 * np.clip(-x, 0, 40) ** (2 if name == "gelu" else 3)
    else:
        ulps = 8
    for target in all_targets():
        if name in APPROXIMATE:
            assert_within(ulps, results(dtype, target)[name], expected, target)
        else:
            assert_same_bits(results(dtype, target)[name], expected, target)


def check_own(name, x, actual):
    ulps, function = OWN[name]
    with np.errstate(all="ignore"):
        assert_within(ulps, actual, function(x.astype(float)), name)


@functools.cache
def hard_float32s():
    """A stride over all of them, a finer one where the functions bend, and around each seam."""
    seams = [0, 2**-126, 0.5**0.5, 1, 4, 10, 12, 15, 87.33655, 88.72284, 103.97208, 176, math.inf]
    near = np.array(seams, float32).view(np.int32)[:, None] + np.arange(-64, 65)
    strides = np.arange(0, 2**31, 40009), np.arange(0x3C000000, 0x43000000, 2003)
    x = np.concatenate([abs(near).ravel(), *strides]).astype(np.uint32)
    return np.concatenate([x, x | 1 << 31]).view(float32)


@pytest.mark.parametrize("name", OWN)
def test_own_float32_functions_keep_their_bound_and_their_bits(name):
    x = hard_float32s()
    check_own(name, x, on_every_target(lambda: call(name, x)))


def test_own_float32_functions_are_exact_where_users_count_on_it(target):
    limits = np.array([-math.inf, 0, math.inf], float32)
    exact = {
        "exp": [0, 1, math.inf],
        "tanh": [-1, 0, 1],
        "erf": [-1, 0, 1],
        "sigmoid": [0, 0.5, 1],
        **{name: [-0.0, 0, math.inf] for name in ("silu", "gelu", "gelu_tanh")},
    }
    for name, expected in exact.items():
        assert_same_bits(call(name, limits), np.array(expected, float32), name)
    assert_same_bits(sf.log(float32(1)), float32(0))


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN)
def test_own_float32_functions_on_every_input(name):
    block = np.arange(2**18, dtype=np.uint32)
    for start in range(0, 2**32, len(block)):
        x = (block + start).view(float32)
        check_own(name, x, call(name, x))


@pytest.mark.parametrize("dtype", [half, bfloat16, float32])
def test_pow_is_within_one_ulp(dtype):
    rng = np.random.default_rng(2)
    special = np.array([*SPECIAL, 0.5, -0.5, 2, -2, 3, -3], dtype)
    pairs = [
        [grid.ravel() for grid in np.meshgrid(special, special)],
        any_bits(rng, (2, 5000), dtype),
        (abs(normal(3, 5000, dtype)), (8 * normal(4, 5000, float)).astype(dtype)),
        (normal(5, 5000, dtype), rng.integers(-20, 20, 5000).astype(dtype)),
    ]
    a, b = (np.concatenate(side) for side in zip(*pairs, strict=True))
    expected = oracle.lanewise("pow", a, b)
    for target in all_targets():
        with sf.target(target):
            actual = sf.pow(a, b)
        assert_within(1, actual, expected, target)
        assert_same_bits(actual[: len(SPECIAL)], expected[: len(SPECIAL)], target)
