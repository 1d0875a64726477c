"""The ops that take a seed: their arguments, and the program that gives each element its bits."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ..jit.program import program
from ..lang.arrays import as_array, element_dtype, empty, finish, promote_types
from ..lang.control import loop, program_id
from ..lang.math import astype, minimum
from . import distributions
from .order import BLOCK, LANES
from .output import Output, copy_into
from .reducing import SLAB
from .threefry import Stream, draw, stream_key
from .views import boxes, joined, pieces


@program
def sample(
    x: Any,
    out: Any,
    seed: Any,
    start: Any,
    a: Any,
    b: Any,
    c: Any,
    *,
    stream: Stream,
    mapping: Callable[..., Any],
) -> None:
    """Fills `out`, whose first element has the index `start`. Any of x, a, b and c may be None."""
    key = stream_key(seed, stream)
    first = program_id() * BLOCK
    for i in loop(first, minimum(first + BLOCK, out.shape[0]), LANES):
        lanes = None if x is None else x.load(i, LANES).astype(np.float64)
        operands = [operand for operand in (lanes, a, b, c) if operand is not None]
        out.store(i, mapping(draw(key, start + i, LANES), out.dtype, *operands).astype(out.dtype))


def _run(
    stream: Stream, mapping: Callable[..., Any], seed: int, x: Any, out: Any, *numbers: float
) -> None:
    scalars = [*map(np.float64, numbers), None, None][:3]

    def launch(source: Any, target: Any, start: int) -> None:
        source = None if source is None else source.reshape(source.size)
        arguments = source, target.reshape(target.size), np.uint64(seed), np.int64(start), *scalars
        sample[pieces(target.size, BLOCK)](*arguments, stream=stream, mapping=mapping)

    if not out.size:
        return
    if x is None or len(joined([x, out], 0, out.ndim)) <= 1:
        launch(x, out, 0)
        return
    # C order is not one run of memory. It is laid out as one, a slab at a time.
    sources, targets = (empty((min(SLAB, out.size),), a.dtype, like=x) for a in (x, out))
    done = 0
    for start in range(0, out.size, SLAB):
        for box in boxes(out.shape, start, min(start + SLAB, out.size)):
            part = x[box]
            source, target = (a[: part.size].reshape(part.shape) for a in (sources, targets))
            copy_into(source, part)
            launch(source, target, done)
            copy_into(out[box], target)
            done += part.size


def _seed(seed: int | None) -> int:
    if seed is None:
        return int.from_bytes(os.urandom(8), "little")
    try:
        seed = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or None, not {type(seed).__name__}") from None
    if not 0 <= seed < 1 << 64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    return seed


def _finite(name: str, value: Any) -> float:
    if isinstance(value, str | bytes | complex) or np.ndim(value) or value is None:
        raise TypeError(f"{name} must be one real number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def _float_type(op: str, spec: Any) -> np.dtype[Any]:
    dtype = element_dtype(spec)
    if dtype.kind in "iub":
        raise TypeError(f"{op} is for float types, not {dtype}")
    return dtype


def _new(shape: int | Sequence[int], dtype: np.dtype[Any], like: Any) -> Any:
    lengths = np.broadcast_shapes(shape)  # checks it as NumPy does
    return empty(lengths, dtype, like=None if like is None else as_array(like))


def _round_up(value: float, dtype: np.dtype[Any]) -> float:
    """The least value of `dtype` that is not below `value`."""
    info = ml_dtypes.finfo(dtype)
    exponent = max(math.frexp(value)[1] - 1, info.minexp) - info.nmant
    return math.ldexp(math.ceil(math.ldexp(value, -exponent)), exponent)


def uniform(
    shape: int | Sequence[int],
    low: float = 0.0,
    high: float = 1.0,
    *,
    seed: int | None = None,
    dtype: Any = np.float16,
    like: Any = None,
) -> Any:
    """Random values that are at least `low` and always below `high`.

    Each value of `dtype` in that range is as likely as the gap above it is wide. A seed gives the
    same values everywhere, and None draws a fresh one. The result is a tensor, or on a GPU, if
    the array `like` is.
    """
    dtype, seed = _float_type("uniform", np.float16 if dtype is None else dtype), _seed(seed)
    low, high = _finite("low", low), _finite("high", high)
    largest = float(ml_dtypes.finfo(dtype).max)
    if max(abs(low), abs(high)) > largest:
        raise OverflowError(f"[{low}, {high}) goes beyond {dtype}, whose largest is {largest:.7g}")
    first, stop = _round_up(low, dtype), _round_up(high, dtype)
    if first >= stop:
        raise ValueError(f"no {dtype} is at least low={low} and below high={high}")
    if math.isinf(stop - first):
        raise OverflowError(f"high - low overflows float64 for [{low}, {high})")
    result = _new(shape, dtype, like)
    last = math.nextafter(stop, -math.inf)
    _run(Stream.UNIFORM, distributions.uniform, seed, None, result, first, stop, last)
    return finish(result)


def normal(
    shape: int | Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    *,
    seed: int | None = None,
    dtype: Any = np.float16,
    like: Any = None,
) -> Any:
    """Random values from a normal distribution, drawn in float64 and rounded once to `dtype`.

    A seed gives the same values everywhere, and None draws a fresh one. The result is a tensor,
    or on a GPU, if the array `like` is.
    """
    dtype, seed = _float_type("normal", np.float16 if dtype is None else dtype), _seed(seed)
    mean, std = _finite("mean", mean), _finite("std", std)
    if std < 0:
        raise ValueError(f"std must not be negative, not {std}")
    result = _new(shape, dtype, like)
    _run(Stream.NORMAL, distributions.normal, seed, None, result, mean, std)
    return finish(result)


def dropout(
    x: Any, p: float, *, seed: int | None = None, rescale: bool = True, out: Any = None
) -> Any:
    """Zeroes each element with probability `p`, and with `rescale` divides the rest by `1 - p`.

    Which are dropped depends only on `p`, the seed and the index in C order, so the same call on
    a gradient is the backward pass. A seed of None draws a fresh one.
    """
    x, p, seed = as_array(x), _finite("p", p), _seed(seed)
    if not 0 <= p <= 1:
        raise ValueError(f"p is a probability, from 0 to 1, not {p}")
    output = Output(x.shape, _float_type("dropout", x.dtype), out, [x])
    _run(Stream.DROPOUT, distributions.dropout, seed, x, output.array, p, p if rescale else 0)
    return output.done()


def round_stochastically(x: Any, dtype: Any, saturate: bool, seed: int | None, out: Any) -> Any:
    """Casts to one of the two neighbours in `dtype`, each as likely as it is near."""
    x, seed = as_array(x), _seed(seed)
    source, dtype = (_float_type("stochastic rounding", t) for t in (x.dtype, dtype))
    output = Output(x.shape, dtype, out, [x])
    if promote_types(source, dtype) == dtype:  # nothing is rounded
        astype(x, dtype, saturate=saturate, out=output.array)
    else:
        limit = float(ml_dtypes.finfo(dtype).max) if saturate else math.inf
        _run(Stream.ROUNDING, distributions.rounding, seed, x, output.array, limit)
    return output.done()
