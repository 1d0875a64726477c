"""The type that an op computes in, and how Python scalars join it."""

import itertools
import math

import numpy as np
import pytest
from oracles.exact import FLOATS, FORMATS, INTEGERS, TYPES, every_value, wide
from support import assert_same_bits

import simdfrag as sf

EXTRA = [np.dtype(t) for t in (sf.bfloat16, sf.float8_e4m3fn, sf.float8_e5m2)]
NUMPY_TYPES = [t for t in TYPES if t not in EXTRA]


@pytest.fixture
def reference():
    """Types are settled before a target is chosen, so these tests need not compile."""
    with sf.target("reference"):
        yield


def ones(*types):
    return [np.ones(1, dtype) for dtype in types]


@pytest.mark.parametrize(
    "name", ["add", "divide", "minimum", "less", "floor_divide", "left_shift", "bitwise_or", "pow"]
)
def test_pairs_promote_as_in_numpy(name, reference):
    operands = [*ones(*NUMPY_TYPES), True, 1, 1.0]
    for a, b in itertools.product(ones(*NUMPY_TYPES), operands):
        for pair in ((a, b), (b, a)):
            floats = np.result_type(*pair).kind == "f"
            if floats and name in ("left_shift", "bitwise_or"):
                with pytest.raises(TypeError, match="takes integers"):
                    getattr(sf, name)(*pair)
            else:
                assert_same_bits(getattr(sf, name)(*pair), getattr(np, name)(*pair), repr(pair))


@pytest.mark.parametrize("name", ["sqrt", "exp", "rint", "isnan", "abs", "floor"])
def test_functions_of_integers_have_numpys_types(name, reference):
    for x in ones(*INTEGERS):
        wanted = x.dtype if name == "floor" else getattr(np, name)(x).dtype
        assert getattr(sf, name)(x).dtype == wanted


def test_three_operands_promote_alike_in_any_order(reference):
    for types in itertools.combinations([t for t in TYPES if t.itemsize <= 2], 3):
        (found,) = {sf.mac(*order).dtype for order in itertools.permutations(ones(*types))}
        assert set(types) & set(EXTRA) or found == np.result_type(*types)


def test_bfloat16_and_float8_promote_to_a_float_that_loses_nothing(reference):
    assert sf.add(*ones(sf.half, sf.bfloat16)).dtype == sf.float32
    assert sf.add(*ones(sf.float8_e4m3fn, sf.float8_e5m2)).dtype == sf.half
    assert sf.add(*ones(sf.bfloat16, sf.uint8)).dtype == sf.bfloat16
    assert sf.mac(*ones(sf.half, sf.half, sf.float32)).dtype == sf.float32
    for first, second in itertools.product(EXTRA, [t for t in TYPES if t.itemsize <= 2]):
        for x, other in [(every_value(first), second), (every_value(second), first)]:
            assert_same_bits(wide(sf.where(True, x, *ones(other))), wide(x), f"{first}, {second}")
    for x in ones(*EXTRA):
        assert {sf.add(x, s).dtype for s in (True, 1, 1.0)} == {x.dtype}


@sf.kernel
def times(x, s):
    return x * s


FORMS = {
    "array": sf.multiply,
    "fragment": lambda x, s: np.asarray(sf.Array[x.dtype, 1](x) * s),
    "argument": times,
    "constant": lambda x, s: sf.kernel(lambda x: x * s)(x),
}
each_form = pytest.mark.parametrize("multiply", FORMS.values(), ids=list(FORMS))


@each_form
def test_an_integer_out_of_range_is_refused(multiply, reference):
    for x in ones(*INTEGERS):
        info = np.iinfo(x.dtype)
        for s in (info.min, min(info.max, 2**63 - 1)):
            assert_same_bits(multiply(x, s), np.array([s], x.dtype))
        for s in (info.min - 1, info.max + 1):
            with pytest.raises(OverflowError, match=f"{s} is outside"):
                multiply(x, s)


@each_form
def test_a_scalar_that_overflows_or_vanishes_is_named(multiply, reference):
    for x in ones(*(t for t in FLOATS if t != sf.float64)):
        precision, least, largest = FORMATS[x.dtype]
        tie = 2.0 ** (least - precision)
        with pytest.warns(RuntimeWarning, match="overflows") as seen:
            assert not np.isfinite(wide(multiply(x, -2 * largest)))
        assert repr(-2 * largest) in str(seen[0].message)
        assert seen[0].filename == __file__
        with pytest.warns(RuntimeWarning, match=f"{-tie!r} is too small"):
            assert_same_bits(multiply(x, -tie), np.array([-0.0], x.dtype))
        assert wide(multiply(x, math.nextafter(tie, 1))) == 2 * tie
        assert wide(multiply(x, largest * (1 + 2.0 ** (-precision - 2)))) == largest
        for s in (math.nan, -0.0, *[math.inf] * (x.dtype != sf.float8_e4m3fn)):
            assert_same_bits(multiply(x, s), np.array([s]).astype(x.dtype))


def test_a_scalar_argument_is_computed_wide_and_narrowed_at_each_use(target):
    blend = sf.kernel(lambda x, y, s: (x * (1 - s), y * s))
    low, high = blend(*ones(sf.half, sf.float32), 0.9999)
    assert_same_bits(low, np.array([1 - 0.9999], sf.half))
    assert_same_bits(high, np.array([0.9999], sf.float32))
    with pytest.warns(RuntimeWarning, match="too small for half"):
        blend(*ones(sf.half, sf.float32), 1 - 1e-9)


def test_a_refused_scalar_leaves_out_untouched(reference):
    out = np.zeros(1, sf.int8)
    for multiply in (sf.multiply, times):
        with pytest.raises(OverflowError):
            multiply(*ones(sf.int8), 128, out=out)
    assert not out.any()


def test_python_scalars_alone_stay_python_scalars(reference):
    results = [sf.add(1, 2), sf.divide(1, 2), sf.less(1, 2.5), sf.sqrt(4), sf.pow(3, 2)]
    assert repr(results) == "[3, 0.5, True, 2.0, 9]"


def test_a_numpy_scalar_is_not_weak(reference):
    assert sf.add(*ones(sf.half), np.float64(1)).dtype == sf.float64
    assert times(*ones(sf.half), np.float32(1)).dtype == sf.float32


def test_signed_and_uint64_compare_exactly(target):
    signed, unsigned = np.array([2**53 + 1, -1, 5]), np.array([2**53, 2**64 - 1, 5], np.uint64)
    results = sf.kernel(lambda a, b: (a == b, a > b, b >= a))(signed, unsigned)
    assert [r.tolist() for r in results] == [[0, 0, 1], [1, 0, 0], [0, 1, 1]]
