"""Casts and lane-wise ops from MPFR and Python's integers, and inputs that are hard for them."""

import functools
import math
import operator

import gmpy2
import numpy as np
from support import any_bits, is_float

import simdfrag as sf

# Significant bits, the exponent of the least normal number, and the largest finite number.
FORMATS = {
    np.dtype(sf.half): (11, -14, 65504.0),
    np.dtype(sf.bfloat16): (8, -126, 255 * 2.0**120),
    np.dtype(sf.float32): (24, -126, (2**24 - 1) * 2.0**104),
    np.dtype(sf.float64): (53, -1022, (2**53 - 1) * 2.0**971),
    np.dtype(sf.float8_e4m3fn): (4, -6, 448.0),
    np.dtype(sf.float8_e5m2): (3, -14, 57344.0),
}
FLOATS = list(FORMATS)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
TYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]


def wide(values):
    with np.errstate(invalid="ignore"):  # signalling NaN
        return values.astype(np.float64)


def numbers(values):
    """The exact values, as Python floats or ints."""
    return (wide(values) if is_float(values.dtype) else values.astype(object) + 0).tolist()


def exact(values):
    return [gmpy2.mpfr(x, 64) for x in numbers(values)]


def rounded(name, dtype, *operands):
    """MPFR's function `name` of lists of MPFR numbers, rounded once to `dtype`, as float64."""
    precision, least, largest = FORMATS[dtype]
    context = gmpy2.context(
        precision=precision,
        emin=least - precision + 2,
        emax=math.frexp(largest)[1],
        subnormalize=True,
    )
    results = np.fromiter(map(getattr(context, name), *operands), np.float64)
    return np.where(abs(results) > largest, np.copysign(np.inf, results), results)


def encoded(values, dtype):
    """float64 values that `dtype` holds, in that type. Without infinities, it has NaN for them."""
    with np.errstate(all="ignore"):
        return np.asarray(values, np.float64).astype(dtype)


def wrapped(integers, dtype):
    return np.array([x % 2**64 for x in integers], np.uint64).astype(dtype)


def casts(values):
    """For each of TYPES, the plain cast and then the saturating one."""
    reals = exact(values)
    ones = [gmpy2.mpfr(1)] * len(reals)
    whole = np.array([0 if x != x else int(min(max(x, -(2**65)), 2**65)) for x in numbers(values)],
                     object)  # fmt: skip
    low_bits = wrapped(whole, np.uint64)
    for dtype in FLOATS:
        result, largest = rounded("mul", dtype, reals, ones), FORMATS[dtype][2]
        yield encoded(result, dtype)
        yield encoded(np.clip(result, -largest, largest), dtype)
    for dtype in INTEGERS:
        clamped = np.clip(whole, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        yield clamped if is_float(values.dtype) else low_bits.astype(dtype)
        yield clamped
    yield from [np.array([x != 0 for x in numbers(values)])] * 2


def every_value(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def _with_neighbours(values, steps=(-1, 0, 1)):
    signed = values.view(f"i{values.itemsize}")
    return np.concatenate([signed + step for step in steps]).view(values.dtype)


def cast_inputs(dtype):
    """Every value of a small type. Of a wide one, those on and beside each kind of boundary."""
    if dtype.itemsize <= 2:
        return every_value(dtype)
    rng = np.random.default_rng(dtype.itemsize)
    if not is_float(dtype):
        # A tie for each precision at each magnitude, plus a last bit that decides it.
        ties = [
            sign * ((1 << top) + (odd << top - precision) + nudge)
            for precision, _, _ in FORMATS.values()
            for top in range(precision, 8 * dtype.itemsize)
            for odd in (0, 1, 3, 2**precision - 1)
            for nudge in (-1, 0, 1, 1 << max(top - 53, 0), 1 << max(top - 24, 0))
            for sign in (1, -1)
        ]
        small = [*range(-600, 600), 57344, 61439, 61440, 65504, 65519, 65520]
        return np.concatenate([wrapped(ties + small, dtype), any_bits(rng, 1000, dtype)])
    points = [0.0, np.inf, 0.5, 1.5, *(2.0**n + d for n in range(66) for d in (-1, -0.5, 0, 1))]
    for precision, least, largest in FORMATS.values():
        if precision == 53:
            continue
        top = math.frexp(largest)[1] - 1
        for exponent in {least, least + 1, -1, 0, 1, top - 1, top, *rng.integers(least, top, 4)}:
            steps = [*range(16), *rng.integers(2 ** (precision + 1), size=24)]
            steps += [2**n - k for n in (precision, precision + 1) for k in range(6)]
            points += [math.ldexp(step, int(exponent) - precision) for step in steps]
    points = encoded(points, dtype)
    nans = _with_neighbours(np.array([np.inf, np.nan], dtype), (1, 0x400, 0x8000))
    values = np.concatenate([_with_neighbours(points), nans])
    return np.concatenate([values, -values, any_bits(rng, 1000, dtype)])


def edges(dtype):
    if is_float(dtype):
        precision, least, largest = FORMATS[dtype]
        points = [0, 0.5, 1, 1.5, 2.5, 3, 2.0 ** (precision - 1) - 0.5, 2.0**least, largest, np.inf]
        values = _with_neighbours(encoded(points, dtype))
        return np.concatenate([values, -values])
    width, info = 8 * dtype.itemsize, np.iinfo(dtype)
    points = [0, 2, 7, width, 2 * width, 256, 2**32, 2 ** (width // 2), info.min, info.max // 2]
    return wrapped({s * x + d for x in points for s in (1, -1) for d in (-1, 0, 1)}, dtype)


def _few_bits(rng, count, dtype):
    """Floats of like size with short fractions, whose sums and products often tie."""
    precision = FORMATS[dtype][0]
    fraction = rng.integers(2 ** rng.integers(1, precision, count, endpoint=True))
    return encoded(
        np.ldexp(fraction * rng.choice([-1, 1], count), rng.integers(-6, 0, count)), dtype
    )


@functools.cache
def operands(dtype):
    """Three arrays. The first two hold every pair of edge values, or of all values if 8 bits."""
    rng, count = np.random.default_rng(5), 2000
    if dtype.kind == "b":
        return tuple(np.indices((2, 2, 2)).reshape(3, -1) == 1)
    values = every_value(dtype) if dtype.itemsize == 1 else edges(dtype)
    pairs = [grid.ravel() for grid in np.meshgrid(values, values)]
    groups = [[*pairs, rng.choice(values, len(pairs[0]))], any_bits(rng, (3, count), dtype)]
    if is_float(dtype):
        a, b, c = (_few_bits(rng, count, dtype) for _ in range(3))
        tiny = encoded(rng.choice([-1, 1], count) * 2.0 ** FORMATS[dtype][1], dtype)
        cancelling = encoded(-wide(a) * wide(b), dtype)
        groups += [[a, b, c], [a, b, tiny], [a, b, cancelling]]
    else:
        groups += [[any_bits(rng, count, dtype), *rng.integers(-70, 70, (2, count)).astype(dtype)]]
    return tuple(map(np.concatenate, zip(*groups, strict=True)))


def _choice(pick, ignore_nan=False):
    def choose(a, b):
        if a != a or b != b:
            return (b if a != a else a) if ignore_nan else math.nan
        return pick(a, b, key=lambda x: (x, math.copysign(1, x)))

    return choose


def _to_whole(rounding):
    def whole(x):
        return math.copysign(rounding(x), x) if type(x) is float and math.isfinite(x) else x

    return whole


def _integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


_least, _greatest = _choice(min), _choice(max)
_MPFR = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "mac": "fma",
         "sqrt": "sqrt", "pow": "pow"}  # fmt: skip
_EXACT = {
    "mac": lambda a, b, c: a * b + c,
    "pow": _integer_power,
    "negative": operator.neg,
    "abs": abs,
    "minimum": _least,
    "maximum": _greatest,
    "fmin": _choice(min, ignore_nan=True),
    "fmax": _choice(max, ignore_nan=True),
    "clip": lambda x, low, high: _least(_greatest(x, low), high),
    "relu": lambda x: _greatest(x, 0),
    "ceil": _to_whole(math.ceil),
    "floor": _to_whole(math.floor),
    "trunc": _to_whole(math.trunc),
    "rint": _to_whole(round),
}


def lanewise(name, *arrays):
    """The right result of a table op that is not a transcendental function."""
    dtype = arrays[-1].dtype
    if is_float(dtype) and name == "reciprocal":
        return lanewise("divide", np.ones_like(arrays[0]), *arrays)
    if is_float(dtype) and name in _MPFR:
        return encoded(rounded(_MPFR[name], dtype, *map(exact, arrays)), dtype)
    if name in _EXACT:
        results = list(map(_EXACT[name], *map(numbers, arrays)))
        return encoded(results, dtype) if is_float(dtype) else wrapped(results, dtype)
    with np.errstate(all="ignore"):
        return getattr(np, name)(*arrays)
