"""Host arrays of any DLPack producer, with the element types that NumPy's importer lacks."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ..ir.dtypes import BFLOAT16, E4M3, E5M2, DType, NDArray

# From dlpack.h. The host can address the memory of a CPU, and pinned or managed memory of a GPU.
_HOST_DEVICES = (1, 3, 11, 13)
_UNSIGNED = 1
_NARROW_FLOATS = {(4, 16): BFLOAT16, (10, 8): E4M3, (12, 8): E5M2}  # by code and bits
_CODES = {"i": 0, "u": _UNSIGNED, "f": 2, "b": 6}
_IS_COPIED = 2


def type_code(dtype: DType) -> int:
    narrow = {record: code for (code, _), record in _NARROW_FLOATS.items()}
    return narrow.get(dtype, _CODES[dtype.kind])


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, which is also the start of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _pointer(capsule: Any, name: bytes) -> int | None:
    """What a capsule holds, if it has this name."""
    api, arguments = ctypes.pythonapi, (ctypes.py_object, ctypes.c_char_p)
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, *arguments)(("PyCapsule_IsValid", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)(("PyCapsule_GetPointer", api))
    return int(pointer(capsule, name)) if is_valid(capsule, name) else None


class _Relay:
    """Hands a producer's capsule on to NumPy, with a narrow float relabelled as its bits."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.dtype: np.dtype[Any] | None = None
        self.may_write = False  # only a versioned capsule can say so

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        if address := _pointer(capsule, b"dltensor"):
            self._relabel(_Tensor.from_address(address))
        elif address := _pointer(capsule, b"dltensor_versioned"):
            managed = _Versioned.from_address(address)
            if managed.major == 1:  # NumPy refuses any other
                self.may_write = not managed.flags & _IS_COPIED
                self._relabel(managed.tensor)
        return capsule

    def _relabel(self, tensor: _Tensor) -> None:
        if tensor.device_type not in _HOST_DEVICES:
            raise BufferError(f"it is not on the host, but on DLPack device {tensor.device_type}")
        if narrow := _NARROW_FLOATS.get((tensor.code, tensor.bits)):
            self.dtype, tensor.code = narrow.numpy, _UNSIGNED


def view(producer: Any) -> NDArray:
    """The memory that `producer.__dlpack__` exports. It is writable only if the producer agrees."""
    relay: Any = _Relay(producer)
    try:
        array = np.from_dlpack(relay)
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"cannot read a {type(producer).__name__} by DLPack: {error}") from None
    if not relay.may_write:
        array.flags.writeable = False
    return array if relay.dtype is None else array.view(relay.dtype)
