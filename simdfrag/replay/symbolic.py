"""The arrays of a symbolic recording, which have a layout and no memory.

The body of an op and the layers below it hold the same objects, so every decision that any of them
takes on a length, a stride or a distance leaves a guard. Any other use ends the recording.
"""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..backends import layout
from ..backends.base import Symbolic, Tensor
from ..interop.boundary import map_nested, plain_types
from ..ir.dtypes import NDArray
from ..ir.nodes import Shape
from . import sizes, views
from .sizes import Pinning, Size
from .stand_ins import Opaque, Recording
from .views import View

Lengths: TypeAlias = int | Sequence[int]


@dataclass(eq=False)
class Buffer:
    """What an argument or an allocation, and the views of it, lie in."""

    distances: dict[Buffer, int] = field(default_factory=dict)
    """To here from each other argument whose extent meets this one's."""


class _Flags(Opaque):
    def __getattr__(self, name: str) -> object:
        x = cast(SymbolicArray, self._array)
        if name == "writeable":
            return x._writeable
        if name in ("c_contiguous", "contiguous"):
            return x._is_dense
        if name == "f_contiguous":
            return views.is_dense(x.shape[::-1], x.strides[::-1], x.itemsize)
        return self.c_contiguous or self.f_contiguous if name == "forc" else self._refuse()


class SymbolicArray(Opaque, Symbolic):
    __class__ = property(lambda self: np.ndarray)  # for isinstance

    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    ndim: int
    size: int
    itemsize: int
    _buffer: Buffer
    _offset: int  # from the first element of the buffer's own array
    _writeable: bool
    _is_view: bool  # or else the buffer's own array

    def __init__(
        self,
        recording: Recording,
        buffer: Buffer,
        view: View,
        dtype: np.dtype[Any],
        writeable: bool = True,
        is_view: bool = False,
    ) -> None:
        object.__setattr__(self, "_recording", recording)
        vars(self).update(
            shape=view.shape, strides=view.strides, dtype=dtype, ndim=len(view.shape),
            size=math.prod(view.shape), itemsize=dtype.itemsize,
            _buffer=buffer, _offset=view.offset, _writeable=writeable, _is_view=is_view,
        )  # fmt: skip

    def __getattr__(self, name: str) -> object:
        getattr(np.ndarray, name)  # to ask for what an array lacks is no use of one
        self._refuse()

    def _for_launch(self) -> NDArray:
        return cast(NDArray, self)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> _Flags:
        return _Flags(self._recording, self._for_launch())

    @property
    def _is_dense(self) -> bool:
        return views.is_dense(self.shape, self.strides, self.itemsize)

    def __len__(self) -> int:
        return int(self.shape[0]) if self.ndim else self._refuse()

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def _view(self, take: Callable[[Tensor, Any], View], how: object) -> Tensor:
        try:
            shape, strides, offset = take(self._for_launch(), how)
        except Exception:  # the body may catch it, and NumPy's own would differ
            self._refuse()
        view = View(shape, strides, self._offset + offset)
        return self._alias(view, self.dtype, self._writeable and take is not views.broadcast)

    def _alias(self, view: View, dtype: np.dtype[Any], writeable: bool) -> Tensor:
        alias = SymbolicArray(self._recording, self._buffer, view, dtype, writeable, is_view=True)
        return cast(Tensor, alias)

    def __getitem__(self, index: object) -> Tensor:
        return self._view(views.indexed, index if isinstance(index, tuple) else (index,))

    def view(self, dtype: np.dtype[Any] | str) -> Tensor:
        if (new := np.dtype(dtype)).itemsize != self.itemsize:
            self._refuse()
        return self._alias(View(self.shape, self.strides, self._offset), new, self._writeable)

    def reshape(self, first: Lengths, /, *others: int) -> Tensor:
        return self._view(views.reshaped, (first, *others) if others else _several(first))

    def ravel(self) -> Tensor:
        return self.reshape(-1) if self._is_dense else self._refuse()

    def transpose(self, first: Lengths | None = None, /, *others: int) -> Tensor:
        if first is None:
            return self.T
        return self._view(views.transposed, (first, *others) if others else _several(first))

    @property
    def T(self) -> Tensor:
        return self.transpose(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        order = [*range(self.ndim)]
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return self.transpose(order)

    def squeeze(self, axis: Lengths | None = None) -> Tensor:
        every = range(self.ndim)
        ones = [i for i in every if self.shape[i] == 1] if axis is None else axis
        dropped = normalize_axis_tuple(ones, self.ndim)
        if not dropped or any(self.shape[i] != 1 for i in dropped):
            self._refuse()
        return self[(*(0 if i in dropped else slice(None) for i in every), ...)]

    def _broadcast_to(self, shape: Lengths) -> Tensor:
        return self._view(views.broadcast, _several(shape))

    def _moveaxis(self, source: int, destination: int) -> Tensor:
        order = [*range(self.ndim)]
        order.insert(normalize_axis_index(destination, self.ndim), order.pop(source))
        return self.transpose(order)

    def _expand_dims(self, axis: int) -> Tensor:
        axis = normalize_axis_index(axis, self.ndim + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def __array_function__(
        self,
        function: Callable[..., object],
        classes: object,
        args: tuple[object, ...],
        keywords: dict[str, object],
    ) -> object:
        if function is np.result_type:
            return function(*map_nested(_dtype_of, args))
        if function not in _FUNCTIONS or not args or args[0] is not self:
            self._refuse()
        found = getattr(self, _FUNCTIONS[function])
        if callable(found):
            return found(*args[1:], **keywords)
        return self._refuse() if args[1:] or keywords else found

    def _distance(self, other: Tensor) -> int | None:
        if not isinstance(other, SymbolicArray):
            return None
        apart = 0 if other._buffer is self._buffer else self._buffer.distances.get(other._buffer)
        return None if apart is None else apart + self._offset - other._offset

    def _overlaps(self, other: Tensor) -> bool:
        mine, distance = self._for_launch(), self._distance(other)
        if distance is None or not (self.size and other.size):
            return False
        twin = cast(SymbolicArray, other)
        if twin._buffer is self._buffer and not (self._is_view and twin._is_view):
            return True  # one is a part of the other
        if not distance:
            return True
        (low, high), (other_low, other_high) = layout.reach(mine), layout.reach(other)
        if distance + low >= other_high or distance + high <= other_low:
            return False
        if self._is_dense and other.flags.c_contiguous:
            return True
        if _interleave(mine, other, distance):
            return False
        return layout.overlap(_outline(mine, int(distance)), _outline(other, 0))


_FUNCTIONS: dict[object, str] = {
    np.broadcast_to: "_broadcast_to", np.moveaxis: "_moveaxis", np.expand_dims: "_expand_dims",
    **{f: f.__name__ for f in (np.reshape, np.transpose, np.swapaxes, np.squeeze, np.ravel)},
    **{f: f.__name__ for f in (np.shape, np.ndim, np.size)},
}  # fmt: skip


def _len(value: Sized) -> int:
    return value.shape[0] if type(value) is SymbolicArray and value.ndim else len(value)


def with_symbolic_len(body: Callable[..., Any]) -> Callable[..., Any]:
    """A twin of a function whose `len` pins nothing. Python's own gives only a true int."""
    if not isinstance(body, types.FunctionType):
        return body
    if body.__globals__.get("len", body.__builtins__.get("len")) is not len:
        return body
    names = {**body.__globals__, "len": _len}
    twin = types.FunctionType(body.__code__, names, None, body.__defaults__, body.__closure__)
    twin.__kwdefaults__ = body.__kwdefaults__
    return twin


def _several(lengths: Lengths) -> Sequence[int]:
    return lengths if isinstance(lengths, tuple | list | range) else (cast(int, lengths),)


def _dtype_of(value: object) -> object:
    return value.dtype if isinstance(value, SymbolicArray) else sizes.pinned(value)


def _interleave(first: Tensor, second: Tensor, distance: int) -> bool:
    """Whether the two keep to different parts of each row of a wider array, and so never meet."""
    for length, stride in zip(first.shape, first.strides, strict=True):
        if length > 1 and (period := abs(stride)):
            (low, high), (other_low, other_high) = (_within(x, period) for x in (first, second))
            start = (distance + low - other_low) % period
            if other_high - other_low <= start and start + high - low <= period:
                return True
    return False


def _within(x: Tensor, period: int) -> tuple[int, int]:
    """`layout.reach`, without the axes that step by whole periods."""
    axes = zip(x.shape, x.strides, strict=True)
    return layout.span([(n - 1) * stride for n, stride in axes if stride % period], x.itemsize)


_ANY_ADDRESS = 1 << 62


def _outline(x: Tensor, offset: int) -> NDArray:
    """For NumPy to settle an overlap with. It pins the whole layout."""
    shape, strides = tuple(map(int, x.shape)), tuple(map(int, x.strides))
    return layout.outline_at(_ANY_ADDRESS + offset, shape, strides, x.dtype)


class SymbolicNumber(SymbolicArray):
    """A `Size` in an element type: an array without axes, which a launch takes as a constant."""

    _rounded: NDArray
    _word: int

    def __init__(self, recording: Recording, rounded: NDArray, word: int) -> None:
        """`rounded` is what the bits in `word` come to in this call."""
        super().__init__(recording, Buffer(), View((), ()), rounded.dtype)
        vars(self).update(_rounded=rounded, _word=word)

    def _pin(self) -> NDArray:
        sizes.pinned(self._word)
        return self._rounded

    def view(self, dtype: np.dtype[Any] | str) -> Tensor:
        return SymbolicNumber(self._recording, self._rounded.view(dtype), self._word)._for_launch()

    def _alias(self, view: View, dtype: np.dtype[Any], writeable: bool) -> Tensor:
        strides = tuple(map(int, view.strides))
        shape = tuple(map(int, view.shape))
        array = np.lib.stride_tricks.as_strided(self._pin(), shape, strides, writeable=writeable)
        return self._recording.expose(array.view(dtype))

    def __getitem__(self, index: object) -> Any:
        is_scalar = isinstance(index, tuple) and not index
        return SymbolicScalar(self) if is_scalar else super().__getitem__(index)

    def item(self) -> object:
        return self._word if self.dtype == np.int64 else self._pin().item()


class SymbolicScalar(Pinning, Symbolic):
    """The same as a NumPy scalar."""

    __slots__ = ("_array", "dtype")
    __class__ = property(lambda self: self.dtype.type)
    shape, ndim = (), 0

    def __init__(self, array: SymbolicNumber) -> None:
        self._array, self.dtype = array, array.dtype

    def _pin(self) -> object:
        return self._array._pin()[()]

    def _for_launch(self) -> NDArray:
        return self._array._for_launch()


plain_types.update((Size, SymbolicArray, SymbolicNumber, SymbolicScalar))
