"""The arguments of the ops that take a seed, and their launches."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from ... import core as sf
from ..accumulators import DType, element_type, is_float, promoted
from ..schedules import GRAIN_SIZE, SLAB_SIZE
from ..views import boxes, joined
from . import distributions
from .programs import sample
from .threefry import Stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def _run(
    stream: Stream,
    mapping: Callable[..., sf.Value],
    seed: int,
    x: sf.Tensor | None,
    out: sf.Tensor,
    *numbers: float,
) -> None:
    scalars: list[np.float64 | None] = [*map(np.float64, numbers), None, None][:3]

    def launch(source: sf.Tensor | None, result: sf.Tensor, start: int) -> None:
        source = None if source is None else source.reshape(source.size)
        arguments = source, result.reshape(result.size), np.uint64(seed), np.int64(start), *scalars
        sample[sf.cdiv(result.size, GRAIN_SIZE)](*arguments, stream=stream, mapping=mapping)

    if not out.size:
        return
    if x is None or len(joined([x, out], 0, out.ndim)) <= 1:
        launch(x, out, 0)
        return
    # C order is not one run of memory. It is laid out as one, a slab at a time.
    sources, results = (sf.empty((min(SLAB_SIZE, out.size),), a.dtype, like=x) for a in (x, out))
    done = 0
    for start in range(0, out.size, SLAB_SIZE):
        for box in boxes(out.shape, start, min(start + SLAB_SIZE, out.size)):
            part = x[box]
            source, result = (a[: part.size].reshape(part.shape) for a in (sources, results))
            sf.copyto(source, part)
            launch(source, result, done)
            sf.copyto(out[box], result)
            done += part.size


def _seed(seed: int | None) -> int:
    if seed is None:
        sf.no_replay()  # a replay would use this seed again
        return int.from_bytes(os.urandom(8), "little")
    try:
        seed = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or None, not {type(seed).__name__}") from None
    if not 0 <= seed < 1 << 64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    return seed


def _finite(name: str, value: float) -> float:
    if isinstance(value, str | bytes | complex) or np.ndim(value) or value is None:
        raise TypeError(f"{name} must be one real number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def _float_type(op: str, spec: DTypeLike) -> DType:
    dtype = element_type(spec)
    if not is_float(dtype):
        raise TypeError(f"{op} is for float types, not {dtype}")
    return dtype


def _new(shape: int | Sequence[int], dtype: DType, like: sf.Tensor | None) -> sf.Tensor:
    lengths = np.broadcast_shapes(shape)  # checks it as NumPy does
    return sf.empty(lengths, dtype, like=like)


def _round_up(value: float, dtype: DType) -> float:
    """The least value of `dtype` that is not below `value`."""
    info = ml_dtypes.finfo(dtype)
    exponent = max(math.frexp(value)[1] - 1, info.minexp) - info.nmant
    return math.ldexp(math.ceil(math.ldexp(value, -exponent)), exponent)


@sf.op(arrays=("like",))
def uniform(
    shape: int | Sequence[int],
    low: float = 0.0,
    high: float = 1.0,
    *,
    seed: int | None = None,
    dtype: DTypeLike | None = np.float16,
    like: sf.Tensor | None = None,
) -> sf.Tensor:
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
    return result


@sf.op(arrays=("like",))
def normal(
    shape: int | Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    *,
    seed: int | None = None,
    dtype: DTypeLike | None = np.float16,
    like: sf.Tensor | None = None,
) -> sf.Tensor:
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
    return result


@sf.op(arrays=("x",))
def dropout(
    x: sf.Tensor,
    p: float,
    *,
    seed: int | None = None,
    rescale: bool = True,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """Zeroes each element with probability `p`, and with `rescale` divides the rest by `1 - p`.

    Which are dropped depends only on `p`, the seed and the index in C order, so the same call on
    a gradient is the backward pass. A seed of None draws a fresh one.
    """
    p, seed = _finite("p", p), _seed(seed)
    if not 0 <= p <= 1:
        raise ValueError(f"p is a probability, from 0 to 1, not {p}")
    y = sf.empty(x.shape, _float_type("dropout", x.dtype), like=x, out=out)
    _run(Stream.DROPOUT, distributions.dropout, seed, x, y, p, p if rescale else 0)
    return y


@sf.kernel
def _saturated(x: sf.Value, *, dtype: DType) -> sf.Value:
    return x.astype(dtype, saturate=True)


@sf.op(arrays=("x",))
def round_stochastically(
    x: sf.Tensor, dtype: DTypeLike, saturate: bool, seed: int | None, out: sf.Tensor | None = None
) -> sf.Tensor:
    """Casts to one of the two neighbours in `dtype`, each as likely as it is near."""
    seed = _seed(seed)
    source, result = (_float_type("stochastic rounding", t) for t in (x.dtype, dtype))
    y = sf.empty(x.shape, result, like=x, out=out)
    if promoted(source, result) != result:
        limit = float(ml_dtypes.finfo(result).max) if saturate else math.inf
        _run(Stream.ROUNDING, distributions.rounding, seed, x, y, limit)
    elif saturate:  # nothing is rounded, but an infinity is still clamped
        _saturated(x, dtype=result, out=y)
    else:
        sf.copyto(y, x)
    return y
