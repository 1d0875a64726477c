"""Inputs that are the same with every NumPy and on every CPU.

The bits come from SHAKE-128. Each value fits its type exactly, so nothing here rounds.
The stored digests depend on all of it: add functions, but change none.
"""

import hashlib
import math

import ml_dtypes
import numpy as np


def is_float(dtype):
    return np.dtype(dtype).kind not in "iub"


def words(seed, shape, size=8):
    """Unsigned integers of `size` bytes."""
    shape = (shape,) if isinstance(shape, int) else shape
    data = hashlib.shake_128(f"{seed} {shape}".encode()).digest(size * math.prod(shape))
    return np.frombuffer(data, f"<u{size}").astype(f"u{size}").reshape(shape)


def integers(seed, shape, low, high, dtype=np.int64):
    return ((words(seed, shape, 4) % (high - low)).astype(np.int64) + low).astype(dtype)


def mask(seed, shape):
    """True in three places of four."""
    return words(seed, shape, 1) >= 64


def values(seed, shape, dtype, exponents=(-4, 2)):
    """Floats of either sign that use every bit of the significand, or small integers."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return mask(seed, shape)
    if not is_float(dtype):
        return integers(seed, shape, -100 if dtype.kind == "i" else 0, 101, dtype)
    fraction_bits, drawn = ml_dtypes.finfo(dtype).nmant, words(seed, shape)
    significand = (drawn >> 64 - fraction_bits | 1 << fraction_bits).astype(np.float64)
    low, high = exponents
    exponent = ((drawn & 0x7FF) % (high - low)).astype(np.int32) + low
    magnitude = np.ldexp(significand, exponent - fraction_bits)
    return np.where(drawn & 0x800, -magnitude, magnitude).astype(dtype)


def near_one(seed, shape, dtype):
    """Factors whose product stays in range."""
    if not is_float(dtype):
        return values(seed, shape, dtype) | np.ones((), dtype)
    one = np.ones((), dtype).view(f"u{np.dtype(dtype).itemsize}")
    # The gaps below 1 are half as wide as those above.
    steps = np.array([-4, -2, 0, 1, 2])[integers(seed, shape, 0, 5)]
    return (steps + int(one)).astype(one.dtype).view(dtype)


def patterns(seed, shape, dtype):
    """Any bits at all."""
    if np.dtype(dtype).kind == "b":
        return mask(seed, shape)
    return words(seed, shape, np.dtype(dtype).itemsize).view(dtype)


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    width = 8 * dtype.itemsize
    if not is_float(dtype):
        ends = np.iinfo(dtype)
        minus_one = -1 if dtype.kind == "i" else 3
        return np.array([0, 1, 2, minus_one, width - 1, width, ends.min, ends.max], dtype)
    info = ml_dtypes.finfo(dtype)
    finite = [
        0,
        0.5,
        1,
        2.5,
        *map(float, (info.max, info.smallest_normal, info.smallest_subnormal)),
    ]
    infinite = [] if dtype == ml_dtypes.float8_e4m3fn else [math.inf]
    return np.array([math.nan, *(s * x for x in finite + infinite for s in (1.0, -1.0))], dtype)


def operands(count, dtype):
    """Columns with each combination of edges, then ordinary values, then any bits."""
    grids = np.meshgrid(*[edges(dtype)] * count, indexing="ij")
    return [
        np.concatenate([grid.ravel(), values(i, 2001, dtype), patterns(i, 2002, dtype)])
        for i, grid in enumerate(grids)
    ]


def domain(dtype):
    """Every value of a type of 8 or 16 bits, or many of a wider one."""
    size = np.dtype(dtype).itemsize
    if np.dtype(dtype).kind == "b":
        return edges(dtype)
    if size <= 2:
        return np.arange(256**size, dtype=f"u{size}").view(dtype)
    ordinary = values(0, 40_001, dtype, exponents=(-6, 7))
    return np.concatenate([edges(dtype), ordinary, patterns(0, 10_000, dtype)])


def flipped(x):
    """The same values, with the last two axes the other way round in memory."""
    return np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2)


def strided(x):
    """The same values, with no axis contiguous and the first one backwards."""
    view = np.zeros((*x.shape, 2), x.dtype)[::-1, ..., 0]
    view[...] = x
    return view
