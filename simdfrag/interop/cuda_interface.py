"""Other libraries' device memory as DeviceArrays. It is imported once a device array is seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..backends.cuda import device, driver
from ..backends.cuda.array import DeviceArray
from ..backends.cuda.backend import CudaBackend
from ..ir.dtypes import as_dtype
from .library import Foreign, Library


class Unwrapped(DeviceArray):
    """A result of a type that its library lacks. Results computed from it are the library's."""

    __slots__ = ()


def device_array(
    owner: Foreign,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: np.dtype[Any] | str,
    ordinal: int | None,
    stream: int | None,
    library: Library | None = None,
    stream_owner: object = None,
    writable: bool = True,
) -> DeviceArray:
    element = as_dtype(dtype).numpy
    if not np.dtype(dtype).isnative:
        raise TypeError(
            f"a device array must have the native byte order, not {np.dtype(dtype).str}"
        )
    if not address and 0 not in shape:
        raise TypeError(f"this {type(owner).__name__} has elements, but its address is null")
    handle = driver.DEFAULT_STREAM if stream in (None, driver.LEGACY_STREAM) else int(stream or 0)
    place = CudaBackend(device.get(ordinal), handle, library, stream_owner)
    return DeviceArray(address, shape, strides, element, place, owner, writable)


def view(value: Foreign) -> DeviceArray | None:
    """What `__cuda_array_interface__` describes."""
    if isinstance(value, DeviceArray):
        return _on_current_stream(value) if type(value) is Unwrapped else value
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise TypeError("a masked device array would lose its mask; fill it first")
    # A type string cannot name bfloat16 or float8.
    declared, typestr = getattr(value, "dtype", None), interface["typestr"]
    dtype = declared if isinstance(declared, np.dtype) and declared.str == typestr else typestr
    address, read_only = interface["data"]
    layout = interface["shape"], interface.get("strides"), dtype
    ordinal, stream = _ordinal(address) if address else None, interface.get("stream")
    return device_array(value, address, *layout, ordinal, stream, writable=not read_only)


def _on_current_stream(array: Unwrapped) -> DeviceArray:
    """As any other array of its library would be."""
    owner = cast(Library, array._place.allocator).view(array._owner)
    return array._recast(DeviceArray, cast(DeviceArray, owner)._place)


def on_default_stream(array: DeviceArray) -> DeviceArray:
    """The same memory, free of its library and of a stream that may be destroyed before it is."""
    place = array._place
    if not isinstance(place, CudaBackend) or not (place.stream or place.allocator):
        return array
    place.export(array, driver.DEFAULT_STREAM)
    return array._recast(DeviceArray, CudaBackend(place.device))


def _ordinal(address: int) -> int:
    attribute = driver.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    try:
        return driver.load().get("int", "cuPointerGetAttribute", attribute, address)
    except driver.CudaError as error:
        if error.code != driver.CUDA_ERROR_INVALID_VALUE:
            raise
        raise ValueError(
            f"__cuda_array_interface__ gives the address {address:#x}, which is not device memory; "
            "has the array been freed?"
        ) from error


def is_unwrapped(value: object) -> bool:
    return type(value) is Unwrapped


def handed_back(result: Any) -> Foreign:
    """A DeviceArray as an array of the library whose memory it is in, if any."""
    library = result._place.allocator
    if not isinstance(library, Library):
        return result
    wrapped = library.wrap(result, None)
    return result._recast(Unwrapped, result._place) if wrapped is None else wrapped
