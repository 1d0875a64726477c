"""New arrays of constants and ranges. They are half unless told otherwise."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..interop.boundary import crossing
from ..jit.program import program
from ..lang.arrays import (
    as_array,
    as_dtype,
    beside,
    broadcast_to,
    check_together,
    element_dtype,
    empty,
    finish,
    on_host,
)
from ..lang.control import loop, program_id
from ..lang.fragments import Array
from ..lang.math import astype, mac, minimum, where
from ..lang.promotion import WEAK, narrow, plain
from .accumulators import is_float
from .order import LANES
from .shapes import as_lengths, finish_array, move
from .views import pieces

SHARE = 4096  # elements for each instance


def _new(shape: Any, dtype: Any, like: Any) -> Any:
    sizes = as_lengths(shape, "the lengths of an array")
    return empty(sizes, element_dtype(dtype), like=None if like is None else as_array(like))


def zeros(shape: Any, dtype: Any = np.float16, *, like: Any = None) -> Any:
    """An array of +0. It is a tensor, or on a GPU, if the array `like` is."""
    return full(shape, False, dtype, like=like)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, like: Any = None) -> Any:
    """An array of `fill_value`, which broadcasts. It is a tensor, or on a GPU, if `like` is.

    With no `dtype`, Python numbers give half, and a NumPy scalar or an array keeps its type.
    """
    if dtype is None:
        untyped = type(plain(fill_value)) in WEAK or isinstance(fill_value, list | tuple | range)
        dtype = np.float16 if untyped else as_array(fill_value).dtype
    if type(plain(fill_value)) in WEAK:
        fill_value = narrow(plain(fill_value), as_dtype(dtype))
    value = as_array(fill_value)
    out = _new(shape, dtype, value if like is None else like)
    broadcast_to(value, out.shape)  # for its error
    if value.ndim or not on_host(value):
        value = beside(value, out)
        check_together("full", out, value)
    elif value.dtype != out.dtype:
        value = as_array(astype(value, out.dtype))
    move(out, value)
    return finish_array(out)


def _positions(out: Any) -> Iterator[tuple[Any, Any]]:
    """Where each of this instance's fragments starts, and the indices of its lanes."""
    first = program_id(0) * SHARE
    for i in loop(first, minimum(first + SHARE, out.shape[0]), LANES):
        yield i, Array[np.int64, LANES].iota() + i


@program
def count_integers(start: Any, step: Any, out: Any) -> None:
    for i, index in _positions(out):
        out.store(i, (start + index * step).astype(out.dtype))


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and what the rounding dropped (Knuth)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _mac_to_odd(a: Any, b: Any, c: Any) -> Any:
    """`a*b + c` in float64, rounded to odd: narrowing that is as good as rounding once."""
    nearest, product = mac(a, b, c), a * b
    # The error of a fused multiply-add, after Boldo and Muller. Only its sign is used.
    low, least = _two_sum(c, mac(a, b, -product))
    high, middle = _two_sum(product, low)
    error = ((high - nearest) + middle) + least
    above, below, pattern = error > 0, error < 0, nearest.bitcast(np.int64)
    toward_zero = pattern - where(nearest < 0, above, below).astype(np.int64)
    return where(above | below, toward_zero | 1, pattern).bitcast(np.float64)


@program
def count_floats(start: Any, step: Any, out: Any) -> None:
    rounded = mac if out.dtype == np.float64 else _mac_to_odd
    for i, index in _positions(out):
        out.store(i, rounded(index.astype(np.float64), step, start).astype(out.dtype))


def _number(value: Any) -> Any:
    if type(plain(value)) in WEAK:
        return plain(value)
    array = as_array(value)
    if array.ndim:
        raise TypeError(f"arange takes numbers, not an array of shape {array.shape}")
    return array.item()


def _wrapped(value: int) -> np.int64:
    return np.int64((value + 2**63) % 2**64 - 2**63)


@crossing
def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = np.float16, *, like: Any = None
) -> Any:
    """`start + i*step`, up to but not including `stop`. Each element is rounded alone, once.

    The length is NumPy's. An integer type needs integer arguments, and must hold every element.
    The result is a tensor, or on a GPU, if the array `like` is.
    """
    dtype = np.float16 if dtype is None else dtype
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    floating = is_float(element_dtype(dtype))
    whole = all(isinstance(number, int) for number in (start, stop, step))
    if not (whole or floating):
        raise TypeError(f"an arange of {element_dtype(dtype)} takes integers, not floats")
    if step == 0:
        raise ZeroDivisionError("the step of arange must not be zero")
    if not (whole or (math.isfinite(step) and math.isfinite((stop - start) / step))):
        raise ValueError(f"arange({start}, {stop}, {step}) has no finite length and step")
    length = pieces(stop - start, step) if whole else math.ceil((stop - start) / step)
    length = max(length, int(start < stop if step > 0 else start > stop))  # it may have underflowed
    ends = (start, start + (length - 1) * step) if length else (0,)
    for end in [max(ends, key=abs)] if floating else ends:
        narrow(end, as_dtype(dtype))  # warns or raises if the type cannot hold it
    out, grid = _new(length, dtype, like), pieces(length, SHARE)
    if whole and not (floating and any(not -(2**63) <= end < 2**63 for end in ends)):
        count_integers[grid](_wrapped(start), _wrapped(step), out)
    else:
        count_floats[grid](np.float64(start), np.float64(step), out)
    return finish(out)
