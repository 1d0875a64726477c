"""Runs a function as written and in float64, and compares the two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.dtypes import NDArray, as_dtype
from ..ir.nodes import Shape
from ..lang.fragments import Fragment, from_array
from ..lang.promotion import widened
from ..runtime.arrays import as_array
from ..runtime.targets import REFERENCE, current_target, target
from .report import Element, Report
from .ulps import ulp_error


def check(function: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Report:
    """Measures `function(*inputs)` against the same function evaluated in float64.

    The second run gets the same values as float64, and every float type that it names through
    simdfrag, in `astype` or as an accumulator, means float64 too.
    """
    if "out" in keywords:
        raise TypeError("check compares the values that a function returns, so it takes no out=")
    # Copies, in case the function writes to its arguments.
    actual = _results(function(*map(_copy, inputs), **keywords))
    token = widened.set(True)
    try:
        with target(REFERENCE):
            wide = {name: _widen(value) for name, value in keywords.items()}
            reference = _results(function(*map(_widen, inputs), **wide))
    finally:
        widened.reset(token)

    count, total, worst = 0, 0.0, None
    for output, (got, wanted) in enumerate(zip(actual, reference, strict=True)):
        errors = np.asarray(ulp_error(got, wanted))
        count, total = count + errors.size, total + float(errors.sum())
        if errors.size and (worst is None or errors.max() > worst.ulp):
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            values = got[index].item(), wanted[index].item(), float(errors[index])
            worst = Element(output, index, *values, _inputs_at(inputs, got.shape, index))
    name = getattr(function, "__name__", type(function).__name__)
    largest = worst.ulp if worst else 0.0
    return Report(name, current_target(), count, largest, total / max(count, 1), worst)


def _copy(value: Any) -> Any:
    return value.copy(order="K") if isinstance(value, np.ndarray) else value


def _widen(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic | Fragment):
        return value
    array = as_array(value)
    array = array.astype(float if as_dtype(array.dtype).is_float else array.dtype)
    return array if isinstance(value, np.ndarray) else from_array(array)


def _results(returned: Any) -> list[NDArray]:
    if returned is None:
        raise TypeError("the function returned nothing to check")
    return [as_array(x) for x in (returned if isinstance(returned, tuple) else (returned,))]


def _inputs_at(inputs: Sequence[Any], shape: Shape, index: Shape) -> tuple[float | None, ...]:
    def element(value: Any) -> Any:
        try:
            return np.broadcast_to(as_array(value), shape)[index].item()
        except (TypeError, ValueError):
            return None

    return tuple(map(element, inputs))
