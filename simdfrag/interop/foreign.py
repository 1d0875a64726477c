"""Other libraries' device arrays, seen without a copy. No such library is ever imported here."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..backends.cuda import device, driver
from ..backends.cuda.array import LEGACY_STREAM, DeviceArray, Place
from ..ir.dtypes import as_dtype
from ..runtime import tensors


class Torch:
    """Tensors are read directly, as their array interface lacks bfloat16, float8 and the stream."""

    def view(self, tensor: Any) -> DeviceArray:
        torch = sys.modules["torch"]
        tensors.check(tensor)
        dtype = tensors.numpy_dtype(tensor.dtype)
        stream = torch.cuda.current_stream(tensor.device).cuda_stream
        place = Place(device.get(tensor.device.index), _stream(stream), self)
        strides = [step * dtype.itemsize for step in tensor.stride()]
        return DeviceArray(tensor.data_ptr(), tensor.shape, strides, dtype, place, tensor)

    def allocate(self, size: int, ordinal: int) -> tuple[int, Any]:
        torch = sys.modules["torch"]
        tensor = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", ordinal))
        return tensor.data_ptr(), tensor

    def wrap(self, array: DeviceArray) -> Any | None:
        torch = sys.modules["torch"]
        if not hasattr(torch, array.dtype.name):
            return None
        if min(array.strides, default=0) < 0:  # which a tensor cannot have
            array = array.copy()
        storage = array._owner.untyped_storage()
        offset = (array.address - storage.data_ptr()) // array.itemsize if array.size else 0
        strides = [stride // array.itemsize for stride in array.strides]
        tensor = torch.empty(0, dtype=getattr(torch, array.dtype.name), device=array._owner.device)
        return tensor.set_(storage, offset, array.shape, strides)


class CuPy:
    def view(self, array: Any) -> DeviceArray:
        with array.device:
            stream = sys.modules["cupy"].cuda.get_current_stream().ptr
        place = Place(device.get(array.device.id), _stream(stream), self)
        dtype = _native(array.dtype)
        return DeviceArray(array.data.ptr, array.shape, array.strides, dtype, place, array)

    def allocate(self, size: int, ordinal: int) -> tuple[int, Any]:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(ordinal):
            array = cupy.empty(size, np.uint8)
        return array.data.ptr, array

    def wrap(self, array: DeviceArray) -> Any | None:
        cupy, memory = sys.modules["cupy"], array._owner.data
        with array._owner.device:
            try:
                if not array.size:
                    return cupy.empty(array.shape, array.dtype)
                start = memory + (array.address - memory.ptr)
                return cupy.ndarray(array.shape, array.dtype, start, array.strides)
            except (TypeError, ValueError):
                if array.dtype.type.__module__ == "numpy":
                    raise
                return None  # bfloat16 or float8, which not every CuPy has


TORCH, CUPY = Torch(), CuPy()


def view(value: Any) -> DeviceArray | None:
    """`value` as a DeviceArray, or None if it is not on a GPU."""
    if isinstance(value, DeviceArray):
        return value
    if _is_a(value, "torch", "Tensor"):
        return TORCH.view(value) if value.is_cuda else None
    if _is_a(value, "cupy", "ndarray"):
        return CUPY.view(value)
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else _from_interface(interface, value)


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _from_interface(interface: dict[str, Any], owner: Any) -> DeviceArray:
    if interface.get("mask") is not None:
        raise TypeError("a masked device array would lose its mask; fill it first")
    # A type string cannot name bfloat16 or float8.
    declared = getattr(owner, "dtype", None)
    typestr = interface["typestr"]
    dtype = _native(
        declared if isinstance(declared, np.dtype) and declared.str == typestr else typestr
    )
    address, read_only = interface["data"]
    place = Place(
        device.get(_ordinal(address) if address else None), _stream(interface.get("stream"))
    )
    shape, strides = interface["shape"], interface.get("strides")
    return DeviceArray(address, shape, strides, dtype, place, owner, not read_only)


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


def _native(spec: Any) -> np.dtype[Any]:
    dtype = as_dtype(spec).numpy
    if not np.dtype(spec).isnative:
        raise TypeError(f"a device array must have the native byte order, not {np.dtype(spec).str}")
    return dtype


def _stream(handle: int | None) -> int:
    return device.DEFAULT_STREAM if handle in (None, LEGACY_STREAM) else int(handle or 0)
