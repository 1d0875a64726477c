"""What the body of an op holds in place of its arrays, while a call is recorded.

A replay repeats launches and nothing else, so it is right only if the body touches no element by
other means. A stand-in has a layout and views, and any other use of it ends the recording. A
subclass of `ndarray` would not do: `numpy.asarray` sees through one unnoticed.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol, TypeGuard

import numpy as np

from ..backends.base import Proxy, ScalarProxy, Symbolic, Tensor
from ..interop.boundary import map_nested, plain_types
from ..ir.dtypes import NDArray

_LAYOUT = frozenset({"shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes"})
_FLAGS = frozenset({"c_contiguous", "f_contiguous", "contiguous", "writeable"})
_VIEW_METHODS = frozenset({"reshape", "transpose", "view", "swapaxes", "squeeze", "ravel"})
_VIEW_FUNCTIONS = frozenset({
    np.broadcast_to, np.reshape, np.transpose, np.moveaxis, np.swapaxes, np.expand_dims,
    np.squeeze, np.ravel, np.flip, np.atleast_1d, np.atleast_2d,
})  # fmt: skip
_LAYOUT_FUNCTIONS = frozenset({np.shape, np.ndim, np.size, np.result_type})

_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = """lt le eq ne gt ge neg pos abs invert bool int float complex index len iter contains
    getitem setitem setattr str repr format copy deepcopy reduce_ex array array_ufunc
    array_function"""
# Python and NumPy look these up on the class, so `__getattr__` never hears of them.
_SPECIAL_METHODS = [side + name for name in _ARITHMETIC.split() for side in ("", "r", "i")]
_SPECIAL_METHODS += _OTHERS.split()


class Recording(Protocol):
    def no_replay(self) -> NoReturn: ...

    def expose(self, array: Tensor) -> Tensor: ...


class Opaque:
    """Ends the recording at any use that a subclass does not provide for."""

    __slots__ = ("__weakref__", "_array", "_recording")
    __hash__: Any = None
    _array: NDArray
    _recording: Recording

    def __init__(self, recording: Recording, array: NDArray) -> None:
        object.__setattr__(self, "_recording", recording)
        object.__setattr__(self, "_array", array)

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        self._recording.no_replay()


for _name in _SPECIAL_METHODS:
    setattr(Opaque, f"__{_name}__", Opaque._refuse)


class _Flags(Opaque):
    """Those that follow from a call's signature."""

    def __getattr__(self, name: str) -> object:
        return getattr(self._array.flags, name) if name in _FLAGS else self._refuse()


class ScalarStandIn(Opaque, ScalarProxy):
    """For a scalar result, which the body can only return."""

    def __getattribute__(self, name: str) -> object:
        return super().__getattribute__(name) if name in Opaque.__slots__ else Opaque._refuse(self)

    def __hash__(self) -> int:
        Opaque._refuse(self)


class StandIn(Opaque, Proxy):
    """For an array."""

    __class__ = property(lambda self: np.ndarray)  # for isinstance

    def _for_launch(self) -> NDArray:
        return self._array

    def _view(self, take: Callable[..., object], /, *args: object, **keywords: object) -> Tensor:
        """`take(array, ...)`, if that is a view."""
        result = take(self._array, *args, **keywords)
        if type(result) is not np.ndarray:
            self._refuse()
        if result.size and not np.may_share_memory(result, self._array):
            self._refuse()
        return self._recording.expose(result)

    def __getattr__(self, name: str) -> object:
        found = getattr(self._array, name)
        if name in _LAYOUT:
            return found
        if name in _VIEW_METHODS:
            return functools.partial(self._view, getattr(np.ndarray, name))
        if name in ("T", "mT"):
            return self._view(operator.attrgetter(name))
        return _Flags(self._recording, self._array) if name == "flags" else self._refuse()

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: object) -> Tensor:
        return self._view(operator.getitem, index)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[Any, ...],
        keywords: dict[str, object],
    ) -> object:
        if function in _LAYOUT_FUNCTIONS:
            return function(*map_nested(array_of, args), **keywords)
        if function in _VIEW_FUNCTIONS and args and args[0] is self:
            return self._view(function, *args[1:], **keywords)
        self._refuse()


def array_of(value: object) -> object:
    """The array, if `value` stands in for one."""
    return value._array if type(value) is StandIn else value


def is_plain_array(value: object) -> TypeGuard[NDArray]:
    """Whether this is an array of no subclass, or the symbolic twin of one."""
    kind = type(value)  # a stand-in for a scalar refuses `isinstance`
    return kind is np.ndarray or (issubclass(kind, Symbolic) and issubclass(kind, Opaque))


plain_types.update((StandIn, ScalarStandIn))
