"""The functions that work in float64 and round once, against MPFR."""

import gmpy2
import numpy as np
import pytest
from support import assert_same_bits, on_every_target

import simdfrag as sf
from simdfrag import bfloat16, float32, half

RNG = np.random.default_rng(0)
SPECIAL = [0, -0.0, 1, -1, 2, 0.5, np.inf, -np.inf, np.nan, 1e-45, 3.4028235e38, -150, 128, 88.7]
NEAR_QUARTER_TURNS = [7.729179e28, 2.1999385e10, 252.89821, 4.712389, 1.5707964]
X = np.concatenate(
    [
        np.array([*SPECIAL, *NEAR_QUARTER_TURNS], float32),
        RNG.integers(0, 2**32, 1500, np.uint32).view(float32),
        RNG.normal(0, 10, 1500).astype(float32),
    ]
)


def correctly_rounded(function, bits, *arrays):
    with np.errstate(all="ignore"):
        lists = [x.astype(float).tolist() for x in arrays]
    with gmpy2.context(gmpy2.ieee(bits)):
        return np.array([float(function(*map(gmpy2.mpfr, xs))) for xs in zip(*lists, strict=True)])


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "exp2", "expm1", "log2", "log1p"])
def test_float32_functions(name):
    result = on_every_target(lambda: getattr(sf, name)(X))
    assert_same_bits(result, correctly_rounded(getattr(gmpy2, name), 32, X).astype(float32))


@pytest.mark.parametrize(("dtype", "bits"), [(half, 16), (float32, 32)])
def test_powers_with_their_ties_and_special_cases(dtype, bits):
    exponents = sf.astype(np.array([*SPECIAL[:9], 3, -3, 1.5, 2.2, 1e-4, 40]), dtype)
    odd = np.arange(4097, 4200, 2) if bits == 32 else np.arange(47, 64, 2)  # whose squares are ties
    bases = sf.astype(np.concatenate([SPECIAL, [127.99999], odd, RNG.normal(0, 3, 150)]), dtype)
    a, b = (x.ravel() for x in np.meshgrid(bases, exponents))
    expected = correctly_rounded(lambda x, y: x**y, bits, a, b).astype(dtype)
    assert_same_bits(on_every_target(lambda: sf.pow(a, b)), expected)


def test_bfloat16_squares_are_products():
    x = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)
    assert_same_bits(sf.pow(x, np.full_like(x, 2)), sf.multiply(x, x))
