"""DLPack's structures. NumPy makes and reads the capsules, and their labels are changed here."""

from __future__ import annotations

import ctypes
from typing import Any

from ..ir.dtypes import BFLOAT16, E4M3, E5M2, DType

# From dlpack.h.
CPU, CUDA = 1, 2
UNSIGNED = 1
IS_COPIED = 2
NARROW_FLOATS = {(4, 16): BFLOAT16, (10, 8): E4M3, (12, 8): E5M2}  # by code and bits
_CODES = {"i": 0, "u": UNSIGNED, "f": 2, "b": 6}


def type_code(dtype: DType) -> int:
    narrow = {record: code for (code, _), record in NARROW_FLOATS.items()}
    return narrow.get(dtype, _CODES[dtype.kind])


class Description(ctypes.Structure):
    """The start of a DLTensor, which is also the start of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Description),
    )


def _pointer(capsule: Any, name: bytes) -> int | None:
    """What a capsule holds, if it has this name."""
    api, arguments = ctypes.pythonapi, (ctypes.py_object, ctypes.c_char_p)
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, *arguments)(("PyCapsule_IsValid", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)(("PyCapsule_GetPointer", api))
    return int(pointer(capsule, name)) if is_valid(capsule, name) else None


def contents(capsule: object) -> tuple[Description | None, Versioned | None]:
    """What a capsule describes, if it is of a known version; and its header, if it has one."""
    if address := _pointer(capsule, b"dltensor"):
        return Description.from_address(address), None
    address = _pointer(capsule, b"dltensor_versioned")
    if address and (managed := Versioned.from_address(address)).major == 1:
        return managed.tensor, managed
    return None, None
