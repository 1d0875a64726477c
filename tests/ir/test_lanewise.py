"""Each row of the op table but the transcendental functions, in each type that it takes."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from oracles import exact as oracle
from oracles.exact import TYPES
from support import all_targets, assert_same_bits, bits, is_float, later, only
from support.op_table import arguments, every_op, fused, inputs, rows_for

import simdfrag as sf
from simdfrag.ir.ops import OPS

OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "pow": operator.pow,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "negative": operator.neg,
    "abs": operator.abs,
    "invert": operator.invert,
}


def within_one_ulp(actual, expected):
    """`expected`, but with the lanes of `actual` that are finite and next to it."""
    steps = (bits(actual) - bits(expected)).view(f"i{actual.itemsize}")
    finite = np.isfinite(oracle.wide(actual)) & np.isfinite(oracle.wide(expected))
    return np.where(finite & ((steps == 1) | (steps == -1)), actual, expected)


@pytest.mark.parametrize(
    "dtype", only([sf.half, sf.bfloat16, sf.float32, sf.int32, sf.uint8, sf.bool_], TYPES), ids=str
)
def test_every_op_equals_its_oracle_on_every_target(dtype):
    data, results = inputs(dtype), {}
    for name in all_targets():
        with sf.target(name):
            results[name] = fused(*data)
    for i, op in enumerate(rows_for(dtype)):
        expected = oracle.lanewise(op.name, *arguments(op, *data))
        for name, actual in results.items():
            inexact = op.name == "pow" and is_float(dtype)
            wanted = within_one_ulp(actual[i], expected) if inexact else expected
            assert_same_bits(actual[i], wanted, f"{op.name} of {dtype} on {name}")


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float32, sf.bool_])
def test_arrays_fragments_and_tiles_agree_with_a_kernel(dtype, target):
    data = [np.resize(x[:: len(x) // 39 or 1], 39) for x in inputs(np.dtype(dtype))]
    expected = fused(*data)
    fragments = [sf.Array[x.dtype, 39](x) for x in data]
    tiles = [x.reshape(3, 13) for x in fragments]
    for kind, form in [(np.ndarray, data), (sf.Array, fragments), (sf.Tile, tiles)]:
        for results in (every_op(*form), fused(*form)):
            for op, actual, wanted in zip(rows_for(data[1].dtype), results, expected, strict=True):
                assert isinstance(actual, kind)
                assert_same_bits(np.asarray(actual).ravel(), wanted, op.name)


def test_every_public_row_has_its_name():
    for op in OPS.values():
        assert (op.name in sf.__all__) == op.public, op.name
        if op.public:
            assert getattr(sf, op.name).__name__ == op.name
    assert sf.fma is sf.mac


def with_a_scalar_on_either_side(x, s):
    """The name of each op that has an operator and takes `x`, with each order of its operands."""
    for op in rows_for(x.dtype):
        if op.name in OPERATORS:
            yield from (
                [(op.name, (x,))] if op.arity == 1 else [(op.name, (x, s)), (op.name, (s, x))]
            )


def every_operator(x, s):
    return [OPERATORS[name](*pair) for name, pair in with_a_scalar_on_either_side(x, s)]


@pytest.mark.parametrize(("dtype", "s"), [(sf.half, 2.0), (sf.int16, 3), (sf.bool_, True)])
def test_operators_take_a_scalar_on_either_side(dtype, s):
    x = np.array([0, 1, 2, 3, 5, -1, -4]).astype(dtype)
    cases = list(with_a_scalar_on_either_side(x, np.full(7, s, dtype)))
    forms = {"argument": sf.kernel(every_operator)(x, s)}
    forms["constant"] = sf.kernel(lambda x: every_operator(x, s))(x)
    with sf.target("reference"):  # compiling each eager op would add nothing but time
        forms["eager"] = every_operator(sf.Array[dtype, 7](x), s)
        forms["NumPy scalar"] = every_operator(sf.Array[dtype, 7](x), dtype(s))
    for form, results in forms.items():
        for (name, pair), actual in zip(cases, results, strict=True):
            assert_same_bits(actual, oracle.lanewise(name, *pair), f"{name}, {form}")


def test_a_power_of_one_half_is_not_a_square_root(target):
    x = np.array([-0.0, -np.inf, 4], sf.half)
    assert_same_bits(sf.pow(x, 0.5), np.array([0, np.inf, 2], sf.half))


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float32, later(sf.float64)])
def test_a_remainder_is_the_exact_one_rounded_once(dtype):
    a, b = oracle.operands(np.dtype(dtype))[:2]
    usable = np.isfinite(oracle.wide(a)) & np.isfinite(oracle.wide(b)) & (b != 0)
    a, b = a[usable][::7], b[usable][::7]
    exact = [Fraction(float(x)) % Fraction(float(y)) for x, y in zip(a, b, strict=True)]
    expected = np.copysign([*map(float, exact)], oracle.wide(b))
    assert_same_bits(sf.remainder(a, b), oracle.encoded(expected, a.dtype))


def test_bfloat16_mac_sees_an_addend_far_below_a_tie(target):
    a, b, c = (np.array([x], sf.bfloat16) for x in (7, 37, -(2.0**-80)))
    assert sf.mac(a, b, c).tolist() == [258]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("bitwise_and", sf.half),
        ("invert", sf.float32),
        ("left_shift", sf.bfloat16),
        ("right_shift", sf.float64),
        ("subtract", sf.bool_),
        ("negative", sf.bool_),
    ],
)
def test_an_op_names_the_type_it_does_not_take(name, dtype):
    with pytest.raises(TypeError, match=f"{name} takes .*, not "):
        getattr(sf, name)(*[np.zeros(2, dtype)] * OPS[name].arity)
