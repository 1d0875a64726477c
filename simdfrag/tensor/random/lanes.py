"""Random fragments. A lane with the counter i is element i of the seed's array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from ... import core as sf
from ..accumulators import DType, promoted
from . import arguments, distributions
from .threefry import Stream, draw, split, stream_key, threefry

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Integer: TypeAlias = sf.Value | np.integer | int
Real: TypeAlias = sf.Value | float


def _integer(name: str, value: Integer) -> sf.Value:
    if isinstance(value, np.ndarray) or sf.result_type(value).kind not in "iu":
        raise TypeError(f"{name} must be an integer or lanes of integers, not {value!r}")
    return cast(
        sf.Value,
        np.uint64(value % (1 << 64)) if isinstance(value, int) else value.astype(np.uint64),
    )


def _cast(x: sf.Value, dtype: DType, saturate: bool = False) -> sf.Value:
    """A NumPy scalar's own `astype` may round twice."""
    if isinstance(x, sf.Value):
        return x.astype(dtype, saturate=saturate)
    return cast(sf.Value, sf.Array[x.dtype, 1].full(x).astype(dtype, saturate=saturate)[0])


def _sample(
    stream: Stream,
    mapping: Callable[..., sf.Value],
    seed: Integer | None,
    counter: Integer,
    shape: tuple[int, ...],
    dtype: DType,
    *operands: Real,
) -> sf.Value:
    """With a shape, `counter` is that of the first lane. With none, it may have lanes itself."""
    if seed is None:
        raise TypeError("counter= needs a seed=, which may be an argument of the program")
    seed = _integer("seed", seed if isinstance(seed, sf.Value) else arguments.seed(seed))
    key, first = stream_key(seed, stream), _integer("counter", counter)
    words = draw(key, first, shape) if shape else threefry(key, split(first))
    wide = (x.astype(np.float64) if isinstance(x, sf.Value) else np.float64(x) for x in operands)
    return _cast(mapping(words, dtype, *wide), dtype)


def _has_lanes(counter: Integer) -> bool:
    return isinstance(counter, sf.Value) and counter.ndim > 0


def _lanes(shape: int | Sequence[int], counter: Integer) -> tuple[int, ...]:
    lanes = np.broadcast_shapes(shape)
    if lanes and _has_lanes(counter):
        raise ValueError("with a counter for each lane, the shape must be ()")
    return lanes


def _lanes_of(x: sf.Value, counter: Integer) -> tuple[int, ...]:
    return () if _has_lanes(counter) else x.shape


def uniform(
    shape: int | Sequence[int],
    low: float,
    high: float,
    seed: Integer | None,
    dtype: DTypeLike | None,
    counter: Integer,
) -> sf.Value:
    element = arguments.float_type("uniform", dtype)
    bounds, lanes = arguments.interval(low, high, element), _lanes(shape, counter)
    return _sample(Stream.UNIFORM, distributions.uniform, seed, counter, lanes, element, *bounds)


def normal(
    shape: int | Sequence[int],
    mean: Real,
    std: Real,
    seed: Integer | None,
    dtype: DTypeLike | None,
    counter: Integer,
) -> sf.Value:
    element, lanes = arguments.float_type("normal", dtype), _lanes(shape, counter)
    mean = mean if isinstance(mean, sf.Value) else arguments.finite("mean", mean)
    std = std if isinstance(std, sf.Value) else arguments.deviation(std)
    return _sample(Stream.NORMAL, distributions.normal, seed, counter, lanes, element, mean, std)


def dropout(
    x: sf.Value, p: Real, seed: Integer | None, rescale: bool, counter: Integer
) -> sf.Value:
    element, lanes = arguments.float_type("dropout", x.dtype), _lanes_of(x, counter)
    p = p if isinstance(p, sf.Value) else arguments.probability(p)
    operands = x, p, p if rescale else 0
    return _sample(Stream.DROPOUT, distributions.dropout, seed, counter, lanes, element, *operands)


def round_stochastically(
    x: sf.Value, dtype: DTypeLike, saturate: bool, seed: Integer | None, counter: Integer
) -> sf.Value:
    source, result = (arguments.float_type("stochastic rounding", t) for t in (x.dtype, dtype))
    if promoted(source, result) == result:
        return _cast(x, result, saturate)
    lanes, limit = _lanes_of(x, counter), arguments.limit(result, saturate)
    return _sample(Stream.ROUNDING, distributions.rounding, seed, counter, lanes, result, x, limit)
