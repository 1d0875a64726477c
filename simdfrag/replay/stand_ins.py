"""What the body of an op holds in place of its arrays, while a call is recorded.

A replay repeats launches and nothing else, so it is right only if the body touched no element by
other means. A stand-in behaves as the array does, and tells the recorder of any such touch. A
subclass of `ndarray` could not: `numpy.asarray` would see through it unnoticed.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..backends.base import Proxy
from ..interop.boundary import map_nested, plain_types
from ..ir.dtypes import NDArray

_LAYOUT = frozenset({"shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"})
_VIEW_METHODS = frozenset({"reshape", "transpose", "view", "swapaxes", "squeeze", "ravel"})
_VIEW_FUNCTIONS = frozenset({
    np.broadcast_to, np.reshape, np.transpose, np.moveaxis, np.swapaxes, np.expand_dims,
    np.squeeze, np.ravel, np.flip, np.atleast_1d, np.atleast_2d,
})  # fmt: skip
_LAYOUT_FUNCTIONS = frozenset({np.shape, np.ndim, np.size, np.result_type})


class Recording(Protocol):
    intact: bool

    def no_replay(self) -> None: ...


class StandIn(Proxy):
    """Stands for `value`, which is `array` or the scalar that was read from it."""

    __slots__ = ("_array", "_recording", "_value")

    def __init__(self, recording: Recording, array: NDArray, value: NDArray | np.generic) -> None:
        for name, field in zip(self.__slots__, (array, recording, value), strict=True):
            object.__setattr__(self, name, field)

    _array: NDArray
    _recording: Recording
    _value: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self._value)

    def _for_launch(self) -> NDArray:
        # A recording ends before anything overwrites the memory that a scalar was read from.
        return self._array if self._recording.intact else np.asarray(self._value)

    def _touched(self) -> Any:
        self._recording.no_replay()
        return self._value

    def _viewed(self, take: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """`take(value, ...)`, which touches no element if it gives a view."""
        result = take(self._value, *touched(args), **touched(keywords))
        is_array = type(result) is np.ndarray and self._value is self._array
        if is_array and (not result.size or np.may_share_memory(result, self._array)):
            return StandIn(self._recording, result, result)
        self._recording.no_replay()
        return result

    def __getattr__(self, name: str) -> Any:
        if name in ("__array_interface__", "__array_struct__"):  # which cannot name bfloat16
            raise AttributeError(name)
        found = getattr(self._value, name)
        if name in _VIEW_METHODS:
            return lambda *args, **named: self._viewed(
                getattr(self.__class__, name), *args, **named
            )
        if name in ("T", "mT"):
            return self._viewed(operator.attrgetter(name))
        if name not in _LAYOUT:
            self._recording.no_replay()
        return found

    def __len__(self) -> int:
        return len(self._value)

    def __getitem__(self, index: Any) -> Any:
        return self._viewed(operator.getitem, index)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self._touched(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        return getattr(ufunc, method)(*touched(args), **touched(keywords))

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function in _LAYOUT_FUNCTIONS:
            return function(*real(args), **real(keywords))
        if function in _VIEW_FUNCTIONS and args and args[0] is self:
            return self._viewed(function, *args[1:], **keywords)
        self._recording.no_replay()
        return function(*real(args), **real(keywords))


def real(value: Any) -> Any:
    """`value` with each stand-in replaced by what it stands for."""
    return map_nested(lambda x: x._value if type(x) is StandIn else x, value)


def touched(value: Any) -> Any:
    """The same, for code that may read or write elements."""
    return map_nested(lambda x: x._touched() if type(x) is StandIn else x, value)


def _forward(name: str, function: Callable[..., Any], swap: bool = False) -> None:
    def method(*args: Any) -> Any:
        return function(*touched(args[::-1] if swap else args))

    setattr(StandIn, f"__{name}__", method)


def _forward_the_rest() -> None:
    """Python looks operators up on the class, so `__getattr__` never hears of them."""
    arithmetic = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
    for name in arithmetic.split():
        _forward(name, getattr(operator, f"__{name}__"))
        _forward(f"r{name}", getattr(operator, f"__{name}__"), swap=True)
        _forward(f"i{name}", getattr(operator, f"__i{name}__"))
    others = "lt le eq ne gt ge neg pos abs invert index contains setitem"
    for name in others.split():
        _forward(name, getattr(operator, f"__{name}__"))
    for function in (bool, int, float, complex, str, repr, format, hash, round, divmod, setattr):
        _forward(function.__name__, function)
    _forward("copy", copy.copy)
    _forward("deepcopy", copy.deepcopy)
    _forward("buffer", lambda value, flags: memoryview(value))  # from Python 3.12 on
    _forward("reduce_ex", lambda value, protocol: value.__reduce_ex__(protocol))


_forward_the_rest()
plain_types.add(StandIn)
