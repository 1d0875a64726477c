"""The ops on arrays that take a seed, and their launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ... import core as sf
from ..accumulators import DType, promoted, scalar
from ..schedules import GRAIN_SIZE, SLAB_SIZE
from ..views import boxes, joined
from . import arguments, distributions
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
    key = scalar(seed, np.uint64)

    def launch(source: sf.Tensor | None, result: sf.Tensor, start: int) -> None:
        source = None if source is None else source.reshape(source.size)
        given = source, result.reshape(result.size), key, np.int64(start), *scalars
        sample[sf.cdiv(result.size, GRAIN_SIZE)](*given, stream=stream, mapping=mapping)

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


def _new(shape: int | Sequence[int], dtype: DType, like: sf.Tensor | None) -> sf.Tensor:
    lengths = shape if isinstance(shape, tuple) else (shape,)
    if not all(isinstance(n, int) and not isinstance(n, bool) and n >= 0 for n in lengths):
        lengths = np.broadcast_shapes(shape)  # checks it as NumPy does, and pins it
    return sf.empty(lengths, dtype, like=like)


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
    dtype, seed = arguments.float_type("uniform", dtype), arguments.seed(seed)
    bounds, result = arguments.interval(low, high, dtype), _new(shape, dtype, like)
    _run(Stream.UNIFORM, distributions.uniform, seed, None, result, *bounds)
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
    dtype, seed = arguments.float_type("normal", dtype), arguments.seed(seed)
    mean, std = arguments.finite("mean", mean), arguments.deviation(std)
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
    p, seed = arguments.probability(p), arguments.seed(seed)
    y = sf.empty(x.shape, arguments.float_type("dropout", x.dtype), like=x, out=out)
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
    seed = arguments.seed(seed)
    source, result = (arguments.float_type("stochastic rounding", t) for t in (x.dtype, dtype))
    y = sf.empty(x.shape, result, like=x, out=out)
    if promoted(source, result) != result:
        limit = arguments.limit(result, saturate)
        _run(Stream.ROUNDING, distributions.rounding, seed, x, y, limit)
    elif saturate:  # nothing is rounded, but an infinity is still clamped
        _saturated(x, dtype=result, out=y)
    else:
        sf.copyto(y, x)
    return y
