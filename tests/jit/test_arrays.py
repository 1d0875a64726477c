"""What the body of an op calls besides launches."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from support import assert_same_bits, normal

import simdfrag as sf
from simdfrag import Array, bfloat16, half


def test_empty():
    for shape, expected in [(3, (3,)), ((), ()), ([2, np.int8(0)], (2, 0)), ((2, 3), (2, 3))]:
        made = sf.empty(shape, like=normal(0, (3, 2)).T)
        assert (type(made), made.shape, made.dtype) == (np.ndarray, expected, half)
        assert made.flags.c_contiguous
    assert sf.empty((2, 3), half, out=made) is made
    for arguments, error, message in [
        ((-1,), ValueError, "must not be negative"),
        ((2.0,), TypeError, "float"),
        ((2, np.complex64), TypeError, "unsupported element type"),
    ]:
        with pytest.raises(error, match=message):
            sf.empty(*arguments)


def test_cdiv_of_python_integers():
    for a, b in itertools.product([*range(-9, 10), 2**70 + 1, np.uint8(255)], (-4, 1, 3, 64)):
        assert sf.cdiv(a, b) == math.ceil(Fraction(int(a), b))
    with pytest.raises(TypeError, match="float"):
        sf.cdiv(7.0, 2)
    with pytest.raises(ZeroDivisionError):
        sf.cdiv(7, 0)


@pytest.mark.parametrize("dtype", [sf.int8, sf.uint8])
def test_cdiv_of_lanes_is_right_at_the_ends_of_their_type(dtype):
    x = np.arange(256).astype(dtype)
    expected = np.array([math.ceil(Fraction(int(a), 3)) for a in x], dtype)
    assert_same_bits(sf.kernel(lambda x: sf.cdiv(x, 3))(x), expected)
    with sf.target("reference"):
        assert_same_bits(sf.cdiv(Array[dtype, 256](x), 3), expected)
        assert_same_bits(sf.cdiv(x, 3), expected)


def test_asarray():
    x = normal(0, 5)
    assert np.shares_memory(sf.asarray(memoryview(x), half), x)
    assert_same_bits(sf.asarray(x, sf.float32), x.astype(np.float32))
    assert_same_bits(sf.asarray([1, 2]), np.array([1, 2]))
    # Through float32 this would be a tie, and go down.
    assert_same_bits(sf.asarray(1 + 2**-8 + 2**-40, bfloat16), np.array(1 + 2**-7, bfloat16))
    with pytest.warns(RuntimeWarning, match="overflows half"):
        assert np.isinf(sf.asarray(1e5, half))
    with pytest.raises(OverflowError, match="outside int8"):
        sf.asarray(128, sf.int8)


def test_copyto_broadcasts_and_casts():
    target = np.zeros((2, 3), half)
    assert sf.copyto(memoryview(target), np.float32([1, 2, 2049])) is None
    assert target.tolist() == [[1, 2, 2048]] * 2
    with pytest.raises(ValueError, match="shape"):
        sf.copyto(target, np.ones(4, half))
    with pytest.raises(TypeError, match="target must be a NumPy array"):
        sf.copyto([0], 1)


def test_result_type_is_that_of_an_op():
    operands = [True, 1, 1.0, *(np.ones(1, t) for t in (half, bfloat16, sf.int8, sf.uint64))]
    with sf.target("reference"):
        for a, b in itertools.product(operands, operands[3:]):
            assert sf.result_type(a, b) == sf.result_type(a, b.dtype) == sf.add(a, b).dtype
    assert sf.result_type("bfloat16") == bfloat16
    assert sf.result_type(Array[half, 2].zeros(), sf.float32) == sf.float32
    with pytest.raises(TypeError, match="unsupported element type"):
        sf.result_type(None)
