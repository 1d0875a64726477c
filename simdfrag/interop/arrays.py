"""From anything that a caller may give as an array to a NumPy array or a DeviceArray."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends import ambient, layout
from ..backends.base import Proxy, Tensor
from ..backends.choice import chosen, no_replay
from ..ir.dtypes import BY_NUMPY, DType, NDArray, as_dtype
from . import torch
from .cupy import CUPY
from .library import Foreign, Library
from .numpy import buffer_view, plain_array
from .torch import TORCH

LIBRARIES = (TORCH, CUPY)
ambient.current_streams += (library.current_stream for library in LIBRARIES)

_NUMBERS = frozenset({bool, int, float, *(dtype.type for dtype in BY_NUMPY)})
_NO_MEMORY = (int, float, str, np.generic, list, tuple, type, np.dtype, type(None))


_owners: dict[type, Library] = {}  # by the classes seen so far


def library_of(value: object) -> Library | None:
    """The library that gets results of its own kind back, if `value` is an array of one."""
    if library := _owners.get(type(value)):
        return library
    for library in LIBRARIES:
        if library.owns(value):
            return _owners.setdefault(type(value), library)
    return None


def element_type(spec: object) -> DType:
    """The record for a caller's `dtype` argument, which may be PyTorch's."""
    if isinstance(spec, np.dtype) and spec in BY_NUMPY:
        return BY_NUMPY[spec]
    return as_dtype(torch.numpy_dtype(spec) if torch.is_dtype(spec) else spec)


def host_view(value: Foreign) -> NDArray | None:
    """The memory of an array, a CPU tensor, a buffer or a DLPack producer; None for all else."""
    if isinstance(value, np.ndarray):
        return plain_array(value)
    if isinstance(value, _NO_MEMORY):
        return None
    if library := library_of(value):
        return np.asarray(library.view(value))  # which a device array refuses
    if (buffer := buffer_view(value)) is not None:
        return buffer
    if hasattr(value, "__dlpack__"):
        from . import dlpack

        try:
            return dlpack.view(value)
        except TypeError:
            if not hasattr(value, "__array__"):  # which may gather it from several devices
                raise
    return None


def has_cuda_interface(value: object) -> bool:
    # The class comes first, as the property may raise for an array that serves here.
    name = "__cuda_array_interface__"
    return hasattr(type(value), name) or hasattr(value, name)


def view_of(value: Foreign) -> Tensor | None:
    """The memory of an array on the host or a GPU, for a backend; None if `value` has none."""
    if isinstance(value, Proxy):
        return value._for_launch()
    if isinstance(value, np.ndarray):
        return plain_array(value)
    if isinstance(value, _NO_MEMORY):
        return None
    if library := library_of(value):
        return library.view(value)
    if has_cuda_interface(value):
        from . import cuda_interface

        if (array := cuda_interface.view(value)) is not None:
            return array
    return host_view(value)


def _converted(value: object) -> NDArray:
    """What has no memory to view. NumPy alone would drop the masks of a sequence's items."""
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str)
    if is_sequence and not _NUMBERS.issuperset(map(type, value)):  # type: ignore[call-overload]
        value = [x if type(x) in _NUMBERS else _on_host(x) for x in value]  # type: ignore[attr-defined]
    return plain_array(value)


def _on_host(value: object) -> NDArray:
    view = host_view(value)
    return _converted(value) if view is None else view


def _supported(array: Any) -> Any:
    return array if array.dtype in BY_NUMPY else array.astype(as_dtype(array.dtype).numpy)


def as_array(value: object) -> NDArray:
    """A plain host array of a supported type in native byte order, to be read on the host."""
    array: NDArray = _supported(value if type(value) is np.ndarray else _on_host(value))
    return array


def as_array_if_array(value: object) -> NDArray | None:
    """`as_array`, for a host array of any library. Anything else gives None."""
    view = host_view(value)
    if view is None and not hasattr(value, "__array__"):
        return None
    return as_array(value if view is None else view)


def _accepted(view: Tensor) -> Tensor:
    backend = chosen.get()
    return backend.accept(view) if backend else view


def adopt(value: object) -> Tensor:
    """Anything array-like as a backend takes it: a view where it can be, and else a copy."""
    if type(value) is not np.ndarray:
        view = view_of(value)
        value = _converted(value) if view is None else _accepted(view)
    elif value.dtype in BY_NUMPY:
        return value
    array: Tensor = _supported(value)
    return array


def adopt_if_array(value: object) -> Tensor | None:
    """`adopt`, for an array of any library. A number, a list and anything else give None."""
    view = view_of(value)
    if view is None and (isinstance(value, _NO_MEMORY) or not hasattr(value, "__array__")):
        return None
    return adopt(value if view is None else view)


def adopt_writable(value: object, what: str) -> Tensor:
    """A view of `value`, if every element can be written, each at a place of its own."""
    array = value if type(value) is np.ndarray else view_of(value)
    if array is None:
        raise TypeError(
            f"{what} must be a NumPy array, not {type(value).__name__}; a tensor, a writable "
            "buffer or a device array serves too"
        )
    if not array.dtype.isnative:
        raise TypeError(f"{what} has the byte order {array.dtype.str}; it must be native")
    layout.check_writable(array, what)
    return array


def is_on_gpu(value: object) -> bool:
    array = view_of(value) if has_cuda_interface(value) or library_of(value) else None
    return array is not None and layout.is_device(array)


def to_host(value: Any) -> Any:
    """A host copy of a device array, which waits for the GPU. Anything else is left as it is."""
    if isinstance(value, np.ndarray):
        no_replay()  # the caller is about to read it
    elif is_on_gpu(value):
        array: Any = view_of(value)
        return array.numpy()
    return value
