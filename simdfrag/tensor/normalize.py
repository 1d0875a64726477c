"""`layer_norm` and `rms_norm`, over the last axis."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..jit.program import program
from ..lang.arrays import as_array, on_device
from ..lang.control import loop, program_id
from ..lang.math import astype, mac, minimum, sqrt
from ..lang.memory import scratch
from .accumulators import mean_types
from .order import LANES
from .output import Output
from .views import batches, pieces
from .walks import Row, Term

MANY = 64  # rows for which it pays to widen the weight and the bias once
GROUP = 8  # the most rows of one instance
GROUP_BYTES = 8192  # and about the most bytes: its passes should find them in the first-level cache


@program
def normalize_rows(
    x: Any, out: Any, weight: Any, bias: Any, eps: Any, group: Any, *, centre: bool
) -> None:
    """Each pass waits for the sum of the one before, so `group` rows take turns at each."""
    first = program_id(0) * group
    means, residues, scales = (scratch(eps.dtype, GROUP, zeroed=False) for _ in range(3))

    def rows() -> Iterator[tuple[Any, Row]]:
        for i in loop(minimum(group, x.shape[1] - first)):
            yield i, Row(x, first + i)

    def centred(i: Any, row: Row) -> Term:
        if not centre:
            return lambda j: row.load(x, j)
        mean, residue = means[i], residues[i]
        return lambda j: (row.load(x, j) - mean) - residue

    def mean_less(row: Row, offset: Any) -> Any:
        return row.mean(lambda j: row.load(x, j) - offset)

    def mean_square(row: Row, values: Term) -> Any:
        def square(j: Any) -> Any:
            row.prefetch(out, j)
            value = values(j)
            return value * value

        return row.mean(square)

    if centre:
        for i, row in rows():
            means[i] = mean_less(row, 0)
        # A rounded mean can be further from the true one than the elements of a nearly constant
        # row are. The mean of what it leaves over makes up for that.
        for i, row in rows():
            residues[i] = mean_less(row, means[i])
    for i, row in rows():
        scales[i] = 1 / sqrt(mean_square(row, centred(i, row)) + eps)
    for i, row in rows():
        values, scale = centred(i, row), scales[i]
        for j in row.steps():
            row.prefetch(x, j, rows_on=group)
            y = values(j) * scale
            w, b = (p if p is None else p.load(j, LANES).astype(row.dtype) for p in (weight, bias))
            if w is not None:
                y = y * w if b is None else mac(y, w, b)
            elif b is not None:
                y = y + b
            row.store(out, j, y)


def _parameter(name: str, value: Any, length: int) -> Any:
    if value is None:
        return None
    if isinstance(value, tuple) and value == (length,) != (1,):
        raise TypeError(f"{name} is an array; a norm is over the last axis, and takes no shape")
    value = as_array(value)
    if value.shape != (length,):
        raise ValueError(f"{name} must have the shape {(length,)} of a row, not {value.shape}")
    return value


def _normalize(x: Any, weight: Any, bias: Any, eps: Any, out: Any, centre: bool) -> Any:
    x = as_array(x)
    wide, result = mean_types("a row", x.dtype)
    shape = x.shape or (1,)
    weight, bias = _parameter("weight", weight, shape[-1]), _parameter("bias", bias, shape[-1])
    if not isinstance(eps, numbers.Real | np.generic):
        raise TypeError(f"eps must be a number, not {eps!r}")
    if not 0 <= float(eps) <= float(np.finfo(wide).max):
        raise ValueError(f"eps must be finite in {wide} and not negative, not {eps}")
    output = Output(x.shape, result, out, [a for a in (x, weight, bias) if a is not None])
    if math.prod(shape[:-1]) >= MANY and not on_device(x):
        weight, bias = (
            p if p is None or p.dtype == wide else astype(p, wide) for p in (weight, bias)
        )
    fitting = GROUP_BYTES // max(1, shape[-1] * x.dtype.itemsize)
    group = 1 if on_device(x) else max(1, min(GROUP, fitting))
    for rows, results in batches([x.reshape(shape), output.array.reshape(shape)], len(shape) - 1):
        outer, inner, _ = rows.shape
        launch = normalize_rows[pieces(inner, group), outer]
        launch(rows, results, weight, bias, wide.type(eps), group, centre=centre)
    return output.done()


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axis, in float32 or wider."""
    return _normalize(x, weight, bias, eps, out, centre=True)


def rms_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight + bias` over the last axis, in float32 or wider."""
    return _normalize(x, weight, bias, eps, out, centre=False)
