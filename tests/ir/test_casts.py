"""Every cast between the element types, against MPFR and Python's integers."""

import itertools

import numpy as np
import pytest
from oracles import exact as oracle
from oracles.exact import FLOATS, TYPES
from support import all_targets, assert_same_bits, only
from support.op_table import CASTS, alike, every_cast

import simdfrag as sf
from simdfrag.ir import dtypes


def test_the_oracle_knows_every_type():
    assert set(TYPES) == {dtype.numpy for dtype in dtypes.ALL}


@pytest.mark.parametrize(
    "source", only([sf.half, sf.bfloat16, sf.float32, sf.float64, sf.int32], TYPES), ids=str
)
def test_casts_round_once_and_bitcasts_keep_every_bit(source):
    x = oracle.cast_inputs(source)
    expected = list(oracle.casts(x))
    for name in all_targets():
        with sf.target(name):
            results = every_cast(x)
        for cast, actual, wanted in zip(CASTS, results[: len(CASTS)], expected, strict=True):
            assert_same_bits(actual, wanted, f"{source} to {cast} on {name}")
        for dtype, actual in zip(alike(source), results[len(CASTS) :], strict=True):
            assert (actual.dtype, actual.tobytes()) == (dtype, x.tobytes()), name


@pytest.mark.parametrize("source", [np.dtype(sf.float64), np.dtype(sf.int64)], ids=str)
def test_python_scalars_and_constructors_round_once(source):
    x = oracle.cast_inputs(source)[::3]
    for dtype, wanted in zip(FLOATS, itertools.islice(oracle.casts(x), 0, None, 2), strict=False):
        assert_same_bits(sf.Array[dtype, len(x)](x), wanted, f"an array to {dtype}")
        kept = np.isfinite(oracle.wide(wanted)) & (oracle.wide(wanted) != 0)
        lanes = sf.Array[dtype, kept.sum()](x[kept].tolist())
        assert_same_bits(lanes, wanted[kept], f"a list to {dtype}")


def test_a_nan_with_only_low_bits_stays_nan(target):
    x = np.array([0x7F800400, 0xFF800001], np.uint32).view(sf.float32)
    assert np.isnan(sf.astype(x, sf.bfloat16).astype(float)).all()


def test_float64_does_not_round_through_float32(target):
    assert sf.astype(np.array([2 + 2**-10 + 2**-35]), sf.half).tolist() == [2.001953125]


def test_every_form_casts_alike():
    values, expected = [1e6, -np.inf, 1.0625, -0.0], [448, -448, 1, -0.0]
    x, wanted = np.array(values, sf.float32), np.array(expected, sf.float8_e4m3fn)
    for form in (x, sf.Array[sf.float32, 4](x), sf.Tile[sf.float32, 2, 2](x.reshape(2, 2))):
        result = sf.astype(form, sf.float8_e4m3fn, saturate=True)
        assert isinstance(result, type(form).__base__ if form is not x else np.ndarray)
        assert_same_bits(np.ravel(np.asarray(result)), wanted)
        assert np.asarray(sf.bitcast(form, sf.uint32)).tobytes() == x.tobytes()
    assert_same_bits(sf.astype(x[0], sf.float8_e4m3fn, saturate=True), wanted[0])


@pytest.mark.parametrize("dtype", [np.complex64, "U2", object, None, "no such type"])
def test_an_unknown_type_is_refused(dtype):
    with pytest.raises(TypeError, match="unsupported element type"):
        sf.astype(np.zeros(2, sf.half), dtype)


@pytest.mark.parametrize(
    ("source", "dtype"), [(sf.half, sf.float32), (sf.uint8, sf.bool_), (sf.bool_, sf.int8)]
)
def test_bitcast_needs_numbers_of_one_size(source, dtype):
    with pytest.raises(TypeError, match="numbers of one size"):
        sf.bitcast(np.zeros(2, source), dtype)
