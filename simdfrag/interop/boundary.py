"""PyTorch in, PyTorch out: where a call's CPU tensors become arrays, and its results tensors.

All below this works on NumPy arrays. A call on tensors cannot be replayed as it is, so it comes
here by the slow path, and is made again on views. A replayed call on arrays never comes here.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from ..ir.dtypes import BY_NUMPY, DType, NDArray
from ..runtime import tensors
from ..runtime.arrays import refuse_masked
from ..runtime.observer import observing

Function = TypeVar("Function", bound=Callable[..., Any])

_plain: set[type] = {np.ndarray, bool, int, float, str, type, type(None), DType}
_plain.update(kind for dtype in BY_NUMPY for kind in (dtype.type, type(dtype)))


_arrays_only = ContextVar("simdfrag_arrays_only", default=False)


@contextlib.contextmanager
def arrays_only() -> Iterator[None]:
    """Makes new results NumPy arrays whatever the arguments, as they are under an observer."""
    token = _arrays_only.set(True)
    try:
        yield
    finally:
        _arrays_only.reset(token)


def own(kind: type) -> None:
    """Names a class whose instances need not be looked at, to keep calls on them quick."""
    _plain.add(kind)


def is_foreign(values: Any) -> bool:
    """Whether any of these, or of the lists and tuples among them, is for a `Crossing`."""
    if _plain.issuperset(map(type, values)):
        return False
    for value in values:
        if type(value) in _plain:
            continue
        if isinstance(value, (list, tuple)):
            if is_foreign(value):
                return True
        elif tensors.is_tensor(value):
            if not value.is_cuda:
                return True
        elif tensors.is_torch_dtype(value):
            return True
        else:
            refuse_masked(value)
    return False


class Crossing:
    """One call's way in and back."""

    __slots__ = ("_given", "_tensors")

    def __init__(self) -> None:
        self._given: list[NDArray] = []
        self._tensors: list[tuple[NDArray, Any]] = []

    def inward(self, value: Any) -> Any:
        """An argument with NumPy's arrays and types in place of PyTorch's."""
        if tensors.is_tensor(value):
            if value.is_cuda:  # a device array keeps track of its own kind
                return value
            array = tensors.to_array(value)
            self._tensors.append((array, value))
            return array
        if isinstance(value, np.ndarray):
            refuse_masked(value)
            self._given.append(value)
        elif isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple)(map(self.inward, value))
        elif tensors.is_torch_dtype(value):
            return tensors.numpy_dtype(value)
        return value

    def outward(self, result: Any) -> Any:
        """What the call returned, as its caller gets it. An argument that comes back is `out`."""
        if type(result) is tuple:
            return tuple(map(self.outward, result))
        if not (self._tensors and isinstance(result, (np.ndarray, np.generic))):
            return result
        for array, tensor in self._tensors:
            if result is array:
                tensors.mark_written(tensor)
                return tensor
        for array in self._given:
            if result is array:
                return result
        if observing.get() or _arrays_only.get():  # the accuracy check follows only its own arrays
            return result
        if isinstance(result, np.generic):
            return tensors.from_array(np.array(result))
        if result.base is not None:
            for array, tensor in self._tensors:
                if _starts_at(result, array):
                    return tensors.view_of(tensor, result)
            if not result.flags.writeable or min(result.strides, default=0) < 0:
                result = result.copy()  # a view of a NumPy argument, such as no tensor can be
        return tensors.from_array(result)

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        inward = self.inward
        named = {name: inward(value) for name, value in keywords.items()} if keywords else keywords
        return self.outward(function(*map(inward, args), **named))


def _starts_at(view: NDArray, array: NDArray) -> bool:
    return view.dtype == array.dtype and view.ctypes.data == array.ctypes.data


def guarded(function: Callable[..., Any], again: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, except that a call on tensors is made on their views, by `again`."""

    def guard(*args: Any, **keywords: Any) -> Any:
        values = (*args, *keywords.values()) if keywords else args
        for value in values:  # quicker than a call, for the usual few plain arguments
            if type(value) not in _plain:
                if is_foreign(values):
                    return Crossing().call(again, args, keywords)
                break
        return function(*args, **keywords)

    return guard


def crossing(function: Function) -> Function:
    """A function of arrays that is not replayed, made to take and give tensors too."""
    return cast(Function, functools.wraps(function)(guarded(function, function)))
