"""The safetensors format.

The library parses and checks the header. But its NumPy interface lacks float8, and copies out of a
mapping that then counts as memory too, so the bytes of a tensor are read here.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from types import ModuleType
from typing import IO, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from ..ir.dtypes import NDArray
from .contents import Contents, Entry, Unreadable

OWN_KEY = "simdfrag"
_LONE = "one array"
_TYPES: dict[str, DTypeLike] = {
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{k.upper()}{bits}": f"<{k}{bits // 8}" for k in "iu" for bits in (8, 16, 32, 64)},
}


class Replaced(OSError):
    """Another file took the path while it was being opened."""


class _Tensor(NamedTuple):
    dtype: str
    shape: Sequence[int]
    start: int  # in the file


def _library() -> ModuleType:
    try:
        import safetensors.numpy
    except ImportError:
        raise ImportError(
            "a .safetensors file needs the safetensors package, which is in simdfrag's `io` extra"
        ) from None
    return safetensors


def write(
    file: IO[bytes], arrays: Mapping[str, NDArray], lone: bool, metadata: Mapping[str, str]
) -> None:
    # The library reads an array's memory as it lies, whatever the strides.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {**metadata, OWN_KEY: _LONE} if lone else {**metadata}
    file.write(_library().numpy.save(dense, metadata or None))


def open_file(file: BufferedReader, path: Path) -> Contents:
    def read(names: Sequence[str]) -> dict[str, Entry]:
        in_file_order = sorted(names, key=lambda name: tensors[name].start)
        found = {name: _read_tensor(file, path, name, tensors[name]) for name in in_file_order}
        return {name: found[name] for name in names}

    tensors, metadata = _locate(file, path)
    return Contents(sorted(tensors), read, metadata.get(OWN_KEY) == _LONE)


def _locate(file: BufferedReader, path: Path) -> tuple[dict[str, _Tensor], dict[str, str]]:
    """The library gives no offsets, but has checked that the tensors fill the end of the file."""
    library, status = _library(), os.fstat(file.fileno())
    try:
        header = library.safe_open(path, "numpy")
    except library.SafetensorError as error:
        if unknown := re.search(r"unknown variant `(.*?)`", str(error)):
            raise ValueError(
                f"{path} has a tensor of type {unknown[1]}, and safetensors {library.__version__} "
                "opens no file with a type that it does not know; try a newer safetensors"
            ) from None
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from None
    with header:
        if not os.path.samestat(status, path.stat()):
            raise Replaced(f"{path} was replaced while it was being opened")
        tensors, start = {}, status.st_size
        for name in reversed(header.offset_keys()):
            described = header.get_slice(name)
            dtype, shape = described.get_dtype(), described.get_shape()
            start -= math.prod(shape) * _bits(dtype) // 8
            tensors[name] = _Tensor(dtype, shape, start)
        # The header follows its own length, so this holds unless `_bits` is wrong for a new type.
        file.seek(0)
        if start != 8 + int.from_bytes(file.read(8), "little"):
            unknown_types = ", ".join(sorted({t.dtype for t in tensors.values()} - {*_TYPES}))
            raise ValueError(f"cannot tell the size of the types {unknown_types} in {path}")
        return tensors, header.metadata() or {}


def _bits(dtype: str) -> int:
    """The first number in the name of a type is its width, as in F6_E2M3. BOOL has none."""
    width = re.search(r"\d+", dtype)
    return int(width[0]) if width else 8


def _read_tensor(file: BufferedReader, path: Path, name: str, tensor: _Tensor) -> Entry:
    what = f"{path}: tensor {name!r}"
    if tensor.dtype not in _TYPES:
        return Unreadable(ValueError, f"{what} has the unsupported type {tensor.dtype}")
    try:
        array = np.empty(tensor.shape, _TYPES[tensor.dtype])
    except ValueError as error:
        raise ValueError(f"{what} has a shape that NumPy lacks: {error}") from None
    file.seek(tensor.start)
    if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
        raise ValueError(f"{what} was cut short while it was being read")
    return array
