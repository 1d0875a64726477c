"""Arrays in the memory of a GPU."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Protocol, cast

import numpy as np

from ...ir.dtypes import NDArray, as_dtype
from ...ir.nodes import Shape
from .. import ambient, dlpack, layout
from ..base import Backend, Tensor, Wrapper
from ..strides import dense_strides, is_aligned, is_sparse, reshaped_strides
from . import sharing
from .driver import LEGACY_STREAM


class Allocator(Protocol):
    """Another library's memory, for results that will be handed to it."""

    knows_graphs: bool
    """Whether it keeps what is allocated during a capture for as long as the graph."""

    def allocate(self, shape: Shape, dtype: np.dtype[Any], ordinal: int) -> tuple[int, object]:
        """The address and the owner of new memory, for use on the library's current stream."""


class Card(Protocol):
    """What the shape of a launch may depend on. A `Device` is one."""

    @property
    def ordinal(self) -> int: ...
    @property
    def arch(self) -> int: ...
    @property
    def processors(self) -> int: ...


class Place(Protocol):
    """Where an array is, and which stream orders the work on it. A `GpuBackend` is one."""

    @property
    def device(self) -> Card: ...
    @property
    def stream(self) -> int: ...
    @property
    def allocator(self) -> Allocator | None: ...

    def upload(self, host: NDArray, skip: int = 0) -> DeviceArray: ...
    def copy(self, array: Tensor) -> DeviceArray: ...
    def read(self, array: DeviceArray, low: int, high: int) -> NDArray: ...
    def export(self, array: DeviceArray, stream: int | None = None) -> None: ...


class DeviceArray:
    """An array on a GPU, from `sf.cuda.to_device` or a call on such arrays.

    Indexing with integers and slices, `transpose`, `view` and `broadcast_to` give views, as in
    NumPy. For arithmetic, pass it to simdfrag's functions. `numpy()` copies it to the host.
    """

    # csrc/python/device_arrays.h reads and fills these.
    __slots__: ClassVar[dict[str, str | None]] = {
        "dtype": "The element type.",
        "shape": "The length of each axis.",
        "strides": "The bytes from one element to the next, along each axis.",
        **dict.fromkeys(["_address", "_owner", "_place", "_writable", "__weakref__"]),
    }

    def __init__(
        self,
        address: int,
        shape: Sequence[int],
        strides: Sequence[int] | None,
        dtype: np.dtype[Any],
        place: Place,
        owner: Any,
        writable: bool = True,
    ) -> None:
        self._address, self.dtype, self._place = address, dtype, place
        self._owner, self._writable = owner, writable
        self.shape = tuple(shape)
        self.strides = tuple(strides or dense_strides(self.shape, dtype.itemsize))
        if not is_aligned(address, self):
            raise ValueError(
                f"a GPU needs the address ({address:#x}) and strides {self.strides} of {dtype} "
                f"data to be multiples of {dtype.itemsize}; copy the bytes to a new array first"
            )

    @property
    def address(self) -> int:
        """Where the first element is, in the GPU's memory."""
        ambient.no_replay()  # of an op that asks, since its next call may have another
        return self._address

    @property
    def device(self) -> int:
        """The number of the GPU."""
        return self._place.device.ordinal

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in an element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all elements."""
        return self.size * self.itemsize

    @property
    def flags(self) -> Any:
        """NumPy's flags for this layout, such as `c_contiguous` and `writeable`."""
        return self._outline().flags

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a device array without axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def _backend(self) -> Place:
        """Its place, or what stands in for that while calls are listed or recorded."""
        backend = ambient.in_place_of_chosen(cast(Backend, self._place))
        while isinstance(backend, Wrapper):
            backend = backend.inner
        return cast(Place, backend)

    def _outline(self) -> NDArray:
        return layout.outline(self, self._writable)

    def _from(self, view: NDArray) -> DeviceArray:
        address = view.ctypes.data if view.size else 0
        writable = self._writable and view.flags.writeable
        fields = (view.shape, view.strides, view.dtype, self._place, self._owner, writable)
        return type(self)(address, *fields)

    def _recast(self, kind: type[DeviceArray], place: Place) -> DeviceArray:
        fields = (self.shape, self.strides, self.dtype, place, self._owner, self._writable)
        return kind(self._address, *fields)

    def __getitem__(self, index: Any) -> DeviceArray:
        parts = [*map(_basic, index if isinstance(index, tuple) else (index,))]
        # With an ellipsis NumPy gives a view even of one element, and so reads nothing.
        return self._from(self._outline()[(*parts, *[...] * (... not in parts))])

    def transpose(self, *axes: Any) -> DeviceArray:
        """A view with the axes in this order, or reversed."""
        return self._from(self._outline().transpose(*axes))

    @property
    def T(self) -> DeviceArray:
        """The same as `transpose()`."""
        return self.transpose()

    def view(self, dtype: Any) -> DeviceArray:
        """The same bytes as another element type."""
        return self._from(self._outline().view(as_dtype(dtype).numpy))

    def broadcast_to(self, shape: Any) -> DeviceArray:
        """A read-only view that repeats the elements."""
        return self._from(np.broadcast_to(self._outline(), shape, subok=True))

    def reshape(self, *shape: Any) -> DeviceArray:
        """The elements in C order in another shape: a view if it can be, and else a copy."""
        sizes = np.broadcast_to(False, self.size).reshape(*shape).shape
        strides = reshaped_strides(self, sizes)
        if strides is None:
            return self.copy().reshape(sizes)
        fields = (self.dtype, self._place, self._owner, self._writable)
        return type(self)(self._address, sizes, strides, *fields)

    def copy(self) -> DeviceArray:
        """A new array in C order, on the same device."""
        new = self._backend().copy(self)
        return new._recast(type(self), new._place)

    def numpy(self) -> NDArray:
        """A copy on the host, in C order. Waits for the work that computes it."""
        if is_sparse(self):
            return self.copy().numpy()
        low, high = layout.reach(self)
        if low == high:
            return np.empty(self.shape, self.dtype)
        content = self._place.read(self, low, high)
        return np.asarray(
            np.ndarray(self.shape, self.dtype, content, -low, self.strides), order="C"
        )

    def item(self) -> Any:
        """The only element, as a Python scalar."""
        if self.size != 1:
            raise ValueError(
                f"a device array of shape {self.shape} is not one number; use .numpy()"
            )
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("a device array is not copied to the host unasked; call .numpy()")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device address cannot be pickled; use .numpy(), or .copy() for a copy")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype.type.__module__ != "numpy":  # so that a consumer goes on to `__dlpack__`
            raise AttributeError(
                f"__cuda_array_interface__ cannot name {self.dtype}; share the array with "
                "torch.from_dlpack or cupy.from_dlpack"
            )
        self._place.export(self)
        return {
            "version": 3,
            "data": (self._address if self.size else 0, not self._writable),
            "shape": self.shape,
            "strides": None if self.flags.c_contiguous else self.strides,
            "typestr": self.dtype.str,
            "stream": self._place.stream or LEGACY_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule of this memory, which is ready for work on the consumer's `stream`."""
        dtype, own = as_dtype(self.dtype), self.__dlpack_device__()
        wanted = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        if wanted == (dlpack.CPU, 0) and copy is not False:
            bits = self.numpy().view(dtype.bits.numpy)
            return sharing.capsule(bits, dtype, wanted, max_version, copied=True)
        if wanted != own:
            raise BufferError(f"this array is on DLPack device {own}, not on {wanted}")
        consumer, array = sharing.consumer_stream(stream), self.copy() if copy else self
        bits = layout.outline(array.view(dtype.bits.numpy), array._writable)
        made = sharing.capsule(bits, dtype, own, max_version, copied=bool(copy))
        array._place.export(array, consumer)
        return made


def _basic(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return operator.index(part)
    raise IndexError(
        f"a device array takes integers, slices, ... and None as indices, not {type(part).__name__}"
        "; pick rows with sf.gather"
    )
