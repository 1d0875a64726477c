"""New arrays of constants and ranges. They are half unless told otherwise."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from .. import core as sf
from .accumulators import element_type, is_float, scalar
from .devices import check_together, on_host, to_host
from .schedules import GRAIN_SIZE, LANES
from .shapes import as_lengths, move
from .views import spread

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


def _is_python_number(value: object) -> bool:
    """Whether this has no element type of its own. NumPy's float64 is a `float`, but has one."""
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def _new(shape: int | Sequence[int], dtype: DTypeLike, like: sf.Tensor | None) -> sf.Tensor:
    return sf.empty(as_lengths(shape, "the lengths of an array"), dtype, like=like)


@sf.op(arrays=("like",), keep_0d=True)
def zeros(
    shape: int | Sequence[int],
    dtype: DTypeLike | None = np.float16,
    *,
    like: sf.Tensor | None = None,
) -> sf.Tensor:
    """An array of +0. It is a tensor, or on a GPU, if the array `like` is."""
    return _full(shape, False, dtype, like)


@sf.op(arrays=("like",), keep_0d=True)
def full(
    shape: int | Sequence[int],
    fill_value: sf.Tensor | ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    like: sf.Tensor | None = None,
) -> sf.Tensor:
    """An array of `fill_value`, which broadcasts. It is a tensor, or on a GPU, if `like` is.

    With no `dtype`, Python numbers give half, and a NumPy scalar or an array keeps its type.
    """
    return _full(shape, fill_value, dtype, like)


def _full(
    shape: int | Sequence[int],
    fill_value: sf.Tensor | ArrayLike,
    dtype: DTypeLike | None,
    like: sf.Tensor | None,
) -> sf.Tensor:
    is_number = _is_python_number(fill_value)
    if dtype is None and (is_number or isinstance(fill_value, list | tuple | range)):
        dtype = np.float16
    value = sf.asarray(fill_value, dtype if is_number else None)
    y = _new(shape, value.dtype if dtype is None else dtype, value if like is None else like)
    if value.ndim or not on_host(value):
        spread(value, y.shape)  # for its error
        value = sf.asarray(value, like=y)
        check_together("full", y, value)
    else:  # one number travels with the launch, wherever that runs
        value = sf.asarray(value, y.dtype)
    move(y, value)
    return y


def _positions(out: sf.Memory) -> Iterator[tuple[sf.Scalar, sf.Array]]:
    """Where each of this instance's fragments starts, and the indices of its lanes."""
    first = sf.program_id(0) * GRAIN_SIZE
    for i in sf.range(first, sf.minimum(first + GRAIN_SIZE, out.shape[0]), LANES):
        yield i, sf.Array[np.int64, LANES].iota() + i


@sf.program
def count_integers(start: sf.Scalar, step: sf.Scalar, out: sf.Memory) -> None:
    for i, index in _positions(out):
        out.store(i, (start + index * step).astype(out.dtype))


def _two_sum(a: sf.Value, b: sf.Value) -> tuple[sf.Value, sf.Value]:
    """The rounded sum and what the rounding dropped (Knuth)."""
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


def _mac_to_odd(a: sf.Value, b: sf.Value, c: sf.Value) -> sf.Value:
    """`a*b + c` in float64, rounded to odd: narrowing that is as good as rounding once."""
    nearest, product = sf.mac(a, b, c), a * b
    # The error of a fused multiply-add, after Boldo and Muller. Only its sign is used.
    low, least = _two_sum(c, sf.mac(a, b, -product))
    high, middle = _two_sum(product, low)
    error = ((high - nearest) + middle) + least
    above, below, pattern = error > 0, error < 0, nearest.bitcast(np.int64)
    toward_zero = pattern - sf.where(nearest < 0, above, below).astype(np.int64)
    return sf.where(above | below, toward_zero | 1, pattern).bitcast(np.float64)


@sf.program
def count_floats(start: sf.Scalar, step: sf.Scalar, out: sf.Memory) -> None:
    rounded = sf.mac if out.dtype == np.float64 else _mac_to_odd
    for i, index in _positions(out):
        out.store(i, rounded(index.astype(np.float64), step, start).astype(out.dtype))


def _number(value: sf.Tensor | float) -> float:
    if isinstance(value, int | float):
        return +value if isinstance(value, int) else float(value)
    array = sf.asarray(value)
    if array.ndim:
        raise TypeError(f"arange takes numbers, not an array of shape {array.shape}")
    return to_host(array).item()


def _wrapped(value: float) -> np.generic:
    fits = -(2**63) <= value < 2**63
    return scalar(value if fits else (value + 2**63) % 2**64 - 2**63, np.int64)


@sf.op(arrays=("like",))
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = np.float16,
    *,
    like: sf.Tensor | None = None,
) -> sf.Tensor:
    """`start + i*step`, up to but not including `stop`. Each element is rounded alone, once.

    The length is NumPy's. An integer type needs integer arguments, and must hold every element.
    The result is a tensor, or on a GPU, if the array `like` is.
    """
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    dtype = element_type(np.float16 if dtype is None else dtype)
    integers = all(isinstance(number, int) for number in (start, stop, step))
    if not (integers or is_float(dtype)):
        raise TypeError(f"an arange of {dtype} takes integers, not floats")
    if step == 0:
        raise ZeroDivisionError("the step of arange must not be zero")
    if integers:
        length = sf.cdiv(cast(int, stop - start), cast(int, step))
    elif math.isfinite(step) and math.isfinite((stop - start) / step):
        length = math.ceil((stop - start) / step)
    else:
        raise ValueError(f"arange({start}, {stop}, {step}) has no finite length and step")
    length = max(length, int(start < stop if step > 0 else start > stop))  # it may have underflowed
    ends = (start, start + (length - 1) * step) if length else (0,)
    for end in [max(ends, key=abs)] if is_float(dtype) else ends:
        sf.asarray(end, dtype)  # warns or raises if the type cannot hold it
    y, grid = _new(length, dtype, like), sf.cdiv(length, GRAIN_SIZE)
    if integers and (not is_float(dtype) or all(-(2**63) <= end < 2**63 for end in ends)):
        count_integers[grid](_wrapped(start), _wrapped(step), y)
    else:
        count_floats[grid](np.float64(start), np.float64(step), y)
    return y
