"""Correctly rounded functions from MPFR. Nothing here comes from simdfrag."""

import gmpy2
import ml_dtypes
import numpy as np
from gmpy2 import mpfr

# A tiny bfloat16 x puts silu and gelu within a factor of 1 + 2**-134 of a tie.
WIDE = gmpy2.context(precision=300)
with gmpy2.context(WIDE):
    SQRT_HALF = gmpy2.sqrt(mpfr(0.5))
    GELU_SCALE = gmpy2.sqrt(2 / gmpy2.const_pi())
    GELU_CUBIC = mpfr("0.044715")


def _direct(name):
    return lambda context, *args: getattr(context, name)(*args)


def _composed(formula):
    """A formula worked in WIDE, which is the current context, and then rounded."""
    return lambda context, x: context.plus(formula(x))


def _gated(gate):
    return _composed(lambda x: mpfr("-0") if x == -np.inf else x * gate(x))


def _sigmoid(x):
    return 1 / (1 + gmpy2.exp(-x))


def _rsqrt(context, x):
    return 1 / x if x == 0 else context.rec_sqrt(x)  # MPFR has +inf at -0, and IEEE 754 -inf


_NAMESAKES = "sqrt exp exp2 expm1 log log2 log1p sin cos tan tanh erf erfc rint pow"
FUNCTIONS = {
    **{name: _direct(name) for name in _NAMESAKES.split()},
    **{name: _direct(f"rint_{name}") for name in ("ceil", "floor", "trunc")},
    "negative": _direct("minus"),
    "abs": _direct("abs"),
    "reciprocal": lambda context, x: context.div(mpfr(1), x),
    "rsqrt": _rsqrt,
    "relu": lambda context, x: mpfr(0) if x <= 0 else x,
    "sigmoid": _composed(_sigmoid),
    "silu": _gated(_sigmoid),
    # 1 + erf and 1 + tanh would cancel in the negative tail.
    "gelu": _gated(lambda x: gmpy2.erfc(-x * SQRT_HALF) / 2),
    "gelu_tanh": _gated(lambda x: _sigmoid(2 * GELU_SCALE * (x + GELU_CUBIC * x**3))),
}
PREDICATES = {"isnan": gmpy2.is_nan, "isinf": gmpy2.is_infinite, "isfinite": gmpy2.is_finite}


def lanewise(name, *operands):
    """The function of each lane, rounded once to the operands' type."""
    dtype = operands[0].dtype
    info = ml_dtypes.finfo(dtype)
    # The top of the range is left to the last cast, where float8_e4m3fn overflows to NaN.
    context = gmpy2.context(
        precision=info.nmant + 1, emin=info.minexp - info.nmant + 1, emax=1024, subnormalize=True
    )
    with np.errstate(all="ignore"):
        lanes = [[mpfr(value, 53) for value in x.astype(float).tolist()] for x in operands]
        if name in PREDICATES:
            return np.array(list(map(PREDICATES[name], *lanes)))
        with gmpy2.context(WIDE):
            results = [float(FUNCTIONS[name](context, *args)) for args in zip(*lanes, strict=True)]
        return np.array(results).astype(dtype)
