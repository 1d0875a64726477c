"""`layer_norm` and `rms_norm`, over the last axis."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ..lang.arrays import as_array
from ..lang.math import mac, sqrt
from ..lang.program import program
from .accumulators import mean_types
from .order import LANES
from .output import Output
from .views import batches
from .walks import Row, Term


def _centred(row: Row, x: Any) -> Term:
    # A rounded mean can be further from the true one than the elements of a nearly constant row
    # are. The mean of what it leaves over makes up for that.
    mean = row.mean(lambda j: row.load(x, j))
    residue = row.mean(lambda j: row.load(x, j) - mean)
    return lambda j: (row.load(x, j) - mean) - residue


@program
def normalize_rows(x: Any, out: Any, weight: Any, bias: Any, eps: Any, *, centre: bool) -> None:
    row = Row(x)
    values = _centred(row, x) if centre else lambda j: row.load(x, j)
    scale = 1 / sqrt(row.mean(lambda j: values(j) * values(j)) + eps)
    for j in row.steps():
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
    for rows, results in batches([x.reshape(shape), output.array.reshape(shape)], len(shape) - 1):
        outer, inner, _ = rows.shape
        normalize_rows[inner, outer](rows, results, weight, bias, wide.type(eps), centre=centre)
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
