"""What the body of an op needs of arrays, on the host or a GPU, besides launching on them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from ..backends import layout
from ..backends.base import Proxy, Tensor
from ..backends.choice import backend_for, current
from ..interop.arrays import adopt, adopt_if_array, adopt_writable, element_type
from ..lang.math import add, astype, floor_divide, remainder
from ..lang.memory import Memory
from ..lang.promotion import WEAK, Typed, common_type, narrow, plain
from ..lang.value import Value, typed
from ..replay.cache import unreplayed
from ..replay.sizes import index
from ..runtime.dynamo import untraced
from ..targets import Target
from .composites import not_equal


@unreplayed
def empty(
    shape: int | Sequence[int],
    dtype: DTypeLike = np.float16,
    *,
    like: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A new array in C order, with any values. It is a tensor, or on a GPU, if `like` is.

    If `out` is given it is returned instead, once it is seen to have this shape and type.
    """
    element = element_type(dtype)
    several: Any = shape if type(shape) is tuple or np.iterable(shape) else (shape,)
    sizes = tuple(map(index, several))
    for length in sizes:
        if length < 0:
            raise ValueError(f"the lengths of an array must not be negative, but got {shape}")
    if out is not None:
        layout.check_out(adopt_writable(out, "out"), element, sizes)
        return out
    backend = current() if like is None else backend_for([adopt(like)])
    return backend.expose(backend.empty(sizes, element.numpy))


@unreplayed
def asarray(x: object, dtype: DTypeLike | None = None, *, like: Tensor | None = None) -> Tensor:
    """`x` as an array: itself or a view, unless it has to be cast to `dtype` or moved.

    A Python number is rounded once, with a warning if it overflows or vanishes. A host array is
    copied to the GPU if `like` is there.
    """
    element = None if dtype is None else element_type(dtype)
    if element and type(number := plain(x)) in WEAK:
        array: Tensor = narrow(number, element, converting=True)
    else:
        array = adopt(x)
    if element and array.dtype != element.numpy:
        x = array = adopt(astype(array, element))
    model: Any = None if like is None else adopt(like)
    if model is not None and layout.is_device(model) and isinstance(array, np.ndarray):
        return cast(Tensor, model._backend().upload(array))
    # What was made from numbers holds nothing that a backend has to follow.
    return current().expose(array) if isinstance(x, (np.ndarray, Proxy)) else array


def copyto(target: Tensor, source: object) -> None:
    """Writes `source` to `target`, broadcasting it and casting it as `astype` does."""
    dtype = target.dtype if type(target) is np.ndarray else adopt_writable(target, "target").dtype
    astype(source, dtype, out=target)


@untraced
def result_type(*operands: object) -> np.dtype[Any]:
    """The element type that an op on these arrays, values, types and Python numbers computes in."""
    if not operands:
        raise TypeError("result_type needs an array, a type or a number")
    return _common_type(*map(_typed, operands))


@functools.cache
def _common_type(*operands: Typed) -> np.dtype[Any]:
    return common_type(operands).numpy


def _typed(operand: Any) -> Typed:
    if type(operand) is np.ndarray:
        operand = operand.dtype
    if isinstance(operand, np.dtype):
        return Typed(element_type(operand))
    if isinstance(operand, (Value, Memory, np.generic)) or type(plain(operand)) in WEAK:
        return typed(plain(operand))
    array = adopt_if_array(operand)
    return Typed(element_type(operand if array is None else array.dtype))


@untraced
def target_of(x: Tensor | Memory | Value) -> Target:
    """The record of the target that a call on `x` runs on, to choose a schedule from.

    In traced code it is the target being compiled for, and the function is traced for each.
    """
    return (current() if isinstance(x, (Value, Memory)) else backend_for([adopt(x)])).target


@overload
def cdiv(a: int, b: int) -> int: ...
@overload
def cdiv(a: Value, b: Value | int) -> Value: ...
@overload
def cdiv(a: int, b: Value) -> Value: ...
def cdiv(a: Any, b: Any) -> Any:
    """`a / b` rounded up: how many blocks of `b` cover `a`. It takes traced integers too."""
    if isinstance(a, int) and isinstance(b, int):
        return -(-a // b)
    if not any(isinstance(x, Value) or np.ndim(x) for x in (a, b)):
        return -(-operator.index(a) // operator.index(b))
    if isinstance(a, Value) and a.dtype == np.int64:  # an index, which is never the least int64
        return -(-a // b)
    return add(floor_divide(a, b), not_equal(remainder(a, b), 0))
