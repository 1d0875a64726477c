"""The values of docs/reference/numerics.md. Each stands for a kind of fault. Half unless said."""

import numpy as np
import pytest
from support import assert_same_bits

import simdfrag as sf
from simdfrag import Array, float32, half

pytestmark = pytest.mark.usefixtures("target")


def everywhere(function, values, expected, dtype=half):
    """Checks eager fragments, a fused fragment, and every place of a fused array and its tail."""
    fragments = [Array[dtype, 3].full(value) for value in values]
    assert function(*fragments).tolist() == [expected] * 3
    assert sf.kernel(function)(*fragments).tolist() == [expected] * 3
    arrays = [np.full(37, value, dtype) for value in values]
    assert sf.kernel(function)(*arrays).tolist() == [expected] * 37


@pytest.mark.parametrize("sign", [1, -1])
def test_mac_rounds_once(sign):
    everywhere(lambda a, b, c: sf.mac(a, b, c), (sign * 3, 683, sign * 2**-20), sign * 2050)
    assert sf.mac(half(3), half(683), half(2**-20)) == 2050
    assert sf.mac(half(7), half(293), half(-(2**-20))) == 2050  # below a tie that rounds up


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [(half, (45, 47, 2112), 4), (float32, (4097, 4097, 2**24), 8192)],
)
def test_nothing_is_contracted(dtype, values, expected):
    everywhere(lambda a, b, c: a * b - c, values, expected, dtype)


def test_nothing_is_kept_wide_or_reassociated():
    everywhere(lambda a, b: (a + b) - a, (2048, 1), 0)
    everywhere(lambda a: (a + 1) + 1, (2048,), 2048)
    everywhere(lambda a, b: (a.astype(float32) + b) - a, (2048, 1), 1)


def test_float64_narrows_once():
    value = 2 + 2**-10 + 2**-35
    assert sf.astype(np.full(17, value), half).tolist() == [2.001953125] * 17
    assert Array[half, 1]([value])[0] == 2.001953125
    assert sf.add(half(0), value) == 2.001953125
    assert sf.kernel(lambda x, s: x + s)(np.zeros(3, half), value).tolist() == [2.001953125] * 3


@pytest.mark.parametrize("make", [lambda x: np.array(x, half), lambda x: Array[half, len(x)](x)])
def test_dot(make):
    assert sf.dot(make([320, 320]), make([320, -319]), float32(0)) == 320
    assert sf.dot(make(range(1, 18)), make(range(1, 18))) == 1785
    assert sf.dot(make(range(1, 18)), make(range(1, 18)), half(0)) == 1785
    assert type(sf.dot(make([1]), make([1]))) is type(sf.dot(make([1]), make([1]), 0.5)) is float32
    assert_same_bits(sf.dot(make([-0.0] * 3), make([1] * 3), half(-0.0)), half(-0.0))
    assert_same_bits(sf.dot(make([-0.0] * 3), make([1] * 3)), float32(0.0))


def test_signed_zeros_and_subnormals_are_kept():
    x = np.array([-0.0, 0.0, 2**-24, -(2**-24)], half)
    plus_zero, times_zero = sf.kernel(lambda x: (x + 0, x * 0))(x)
    assert_same_bits(plus_zero, np.array([0.0, 0.0, 2**-24, -(2**-24)], half))
    assert_same_bits(times_zero, np.array([-0.0, 0.0, 0.0, -0.0], half))
    assert_same_bits(sf.mac(x, x[::-1], half(-0.0)), np.array([0.0, 0.0, 0.0, 0.0], half))
    assert_same_bits(sf.mac(x, half(0.25), half(-0.0)), np.array([-0.0, 0.0, 0.0, -0.0], half))


def test_out_may_overlap_an_input():
    a = np.arange(1, 6, dtype=half)
    sf.add(a[:-1], a[:-1], out=a[1:])
    assert a.tolist() == [1, 2, 4, 6, 8]


def test_big_endian_input():
    x = np.frombuffer(b"\x41\x00", ">f2")
    assert sf.add(x, 0).tolist() == [2.5]
    assert sf.kernel(lambda x: x * 1)(x).tolist() == [2.5]
    assert sf.dot(x, x) == 6.25
    assert Array[half, 1](x).tolist() == [2.5]


def test_types_promote_and_python_scalars_do_not():
    h, f = np.ones(2, half), np.ones(2, float32)
    assert sf.add(h, f).dtype == sf.mac(h, h, f).dtype == sf.add(h, float32(1)).dtype == float32
    assert sf.add(h, 0.1).dtype == sf.multiply(3, h).dtype == half
    assert sf.add(h, np.float64(0.1)).dtype == np.float64


@pytest.mark.parametrize(
    ("value", "message"), [(1e5, "100000.0 overflows half"), (1e-9, "1e-09 is too small for half")]
)
def test_a_scalar_that_does_not_fit_is_named(value, message):
    x = np.ones(3, half)
    calls = [
        lambda: sf.multiply(x, value),
        lambda: Array[half, 3](x) * value,
        lambda: sf.kernel(lambda x: x * value)(x),
        lambda: sf.kernel(lambda x, s: x * s)(x, value),
        lambda: sf.kernel(lambda x, s: x * (s * 2))(x, value / 2),
    ]
    for call in calls:
        with pytest.warns(RuntimeWarning, match=message) as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


def test_a_scalar_argument_stays_wide_until_it_is_used():
    s = 1 - 2**-20  # 1 in half
    assert sf.kernel(lambda x, s: x * (1 - s))(np.ones(1, half), s)[0] == 2**-20
    narrow, wide = sf.kernel(lambda x, y, s: (x * s, y * s))(half(1), float32(1), s)
    assert (narrow, wide) == (1, s)
