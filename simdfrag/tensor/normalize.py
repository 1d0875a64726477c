"""`layer_norm` and `rms_norm`, over the last axis."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import core as sf
from . import rows
from .accumulators import mean_types, rounded_option
from .order import CHAINS
from .rows import ByRows, Row, Term
from .views import batches

MIN_ROWS_TO_WIDEN = 64  # rows for which it pays a CPU to widen the weight and the bias once


class Schedule(NamedTuple):
    group: int  # the most rows of one instance
    group_bytes: int  # and about the most bytes
    walk: rows.Schedule


@functools.cache
def schedule_for(target: sf.Target) -> Schedule:
    return Schedule(
        group=1 if target.is_gpu else 8,  # a GPU hides the wait for a sum with other warps
        # Each pass should find the rows in the first-level cache, beside the next ones and `out`.
        group_bytes=target.l1_bytes // 4,
        walk=rows.schedule_for(target, use_columns=False),
    )


@sf.program
def normalize_rows(
    x: sf.Memory,
    out: sf.Memory,
    weight: sf.Memory | None,
    bias: sf.Memory | None,
    eps: sf.Scalar,
    group: sf.Scalar,
    *,
    centre: bool,
    schedule: Schedule,
) -> None:
    """Each pass waits for the sum of the one before, so `group` rows take turns at each."""
    first = sf.program_id(0) * group
    means, residues, scales = (
        sf.scratch(eps.dtype, schedule.group, zeroed=False) for _ in range(3)
    )

    def each_row() -> Iterator[tuple[sf.Scalar, Row]]:
        for i in sf.range(sf.minimum(group, x.shape[1] - first)):
            yield i, ByRows(x, first + i, schedule.walk)

    def centred(i: sf.Scalar, row: Row) -> Term:
        if not centre:
            return lambda j: row.load(x, j)
        mean, residue = means[i], residues[i]
        return lambda j: (row.load(x, j) - mean) - residue

    def mean_less(row: Row, offset: sf.Scalar | int) -> sf.Scalar:
        return row.mean(lambda j: row.load(x, j) - offset)

    def mean_square(row: Row, values: Term) -> sf.Scalar:
        def square(j: sf.Scalar) -> sf.Value:
            row.prefetch(out, j)
            value = values(j)
            return value * value

        return row.mean(square)

    if centre:
        for i, row in each_row():
            means[i] = mean_less(row, 0)
        # A rounded mean can be further from the true one than the elements of a nearly constant
        # row are. The mean of what it leaves over makes up for that.
        for i, row in each_row():
            residues[i] = mean_less(row, means[i])
    for i, row in each_row():
        scales[i] = 1 / sf.sqrt(mean_square(row, centred(i, row)) + eps)
    for i, row in each_row():
        values, scale = centred(i, row), scales[i]
        for j in row.steps():
            row.prefetch(x, j, rows_ahead=group)
            row.store(out, j, _affine(values(j) * scale, weight, bias, j))


def _affine(
    y: sf.Value, weight: sf.Memory | None, bias: sf.Memory | None, j: sf.Scalar
) -> sf.Value:
    """`y * weight + bias` for the step at `j`, rounded once. Either may be left out."""

    def load(parameter: sf.Memory) -> sf.Value:
        return parameter.load(j, CHAINS).astype(y.dtype)

    if weight is None:
        return y if bias is None else y + load(bias)
    return y * load(weight) if bias is None else sf.mac(y, load(weight), load(bias))


def _parameter(name: str, value: sf.Tensor | None, length: int) -> sf.Tensor | None:
    if value is None:
        return None
    # Converted here and not by `sf.op`, which would make an array of PyTorch's normalized_shape.
    given: object = value
    if isinstance(given, tuple) and given == (length,) != (1,):
        raise TypeError(f"{name} is an array; a norm is over the last axis, and takes no shape")
    value = sf.asarray(value)
    if value.shape != (length,):
        raise ValueError(f"{name} must have the shape {(length,)} of a row, not {value.shape}")
    return value


def _normalize(
    x: sf.Tensor,
    weight: sf.Tensor | None,
    bias: sf.Tensor | None,
    eps: float,
    out: sf.Tensor | None,
    *,
    centre: bool,
) -> sf.Tensor:
    wide, result = mean_types("a row", x.dtype)
    shape = x.shape or (1,)
    weight, bias = _parameter("weight", weight, shape[-1]), _parameter("bias", bias, shape[-1])
    if not isinstance(eps, numbers.Real | np.generic):
        raise TypeError(f"eps must be a number, not {eps!r}")
    if not 0 <= float(eps) <= float(np.finfo(wide).max):
        raise ValueError(f"eps must be finite in {wide} and not negative, not {eps}")
    wide_eps = rounded_option(float(eps), wide)
    y = sf.empty(x.shape, result, like=x, out=out)

    target = sf.target_of(x)
    schedule = schedule_for(target)
    if math.prod(shape[:-1]) >= MIN_ROWS_TO_WIDEN and not target.is_gpu:
        weight, bias = (p if p is None else sf.asarray(p, wide) for p in (weight, bias))
    fitting = schedule.group_bytes // max(1, shape[-1] * x.dtype.itemsize)
    group = max(1, min(schedule.group, fitting))
    for source, results in batches([x.reshape(shape), y.reshape(shape)], len(shape) - 1):
        outer, inner, _ = source.shape
        launch = normalize_rows[sf.cdiv(inner, group), outer]
        launch(source, results, weight, bias, wide_eps, group, centre=centre, schedule=schedule)
    return y


@sf.op(arrays=("x",))
def layer_norm(
    x: sf.Tensor,
    weight: sf.Tensor | None = None,
    bias: sf.Tensor | None = None,
    eps: float = 1e-5,
    *,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axis, in float32 or wider."""
    return _normalize(x, weight, bias, eps, out, centre=True)


@sf.op(arrays=("x",))
def rms_norm(
    x: sf.Tensor,
    weight: sf.Tensor | None = None,
    bias: sf.Tensor | None = None,
    eps: float = 1e-5,
    *,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight + bias` over the last axis, in float32 or wider."""
    return _normalize(x, weight, bias, eps, out, centre=False)
