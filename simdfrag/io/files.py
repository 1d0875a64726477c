"""Arrays on disk."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import ml_dtypes
import numpy as np

from ..interop.arrays import adopt, as_array, to_host
from .atomic_write import atomic_write

Arrays = dict[str, np.ndarray[Any, Any]]

_SUFFIXES = (".npy", ".npz", ".safetensors")
_SAFETENSORS_TYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{k.upper()}{bits}": f"<{k}{bits // 8}" for k in "iu" for bits in (8, 16, 32, 64)},
}

# Where a format needs names, a lone array gets NumPy's, and a mark that tells it from a dict.
_LONE_NAME = "arr_0"
_LONE_METADATA = {"simdfrag": "one array"}
_LONE_COMMENT = b"simdfrag: one array"


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"{path} must end in one of {', '.join(_SUFFIXES)}, to name its format")
    return path.suffix.lower()


def _safetensors() -> Any:
    try:
        import safetensors.numpy
    except ImportError:
        raise ImportError(
            "a .safetensors file needs the safetensors package, which is in simdfrag's `io` extra"
        ) from None
    return safetensors


def save(path: str | os.PathLike[str], x: Any) -> None:
    """Writes an array, or a dict of them, as .npy, .npz or .safetensors, whole or not at all.

    The suffix names the format. Only .safetensors holds bfloat16 and float8.
    """
    if isinstance(x, str | os.PathLike):
        raise TypeError("save takes the path first, as in save(path, x)")
    path = Path(path)
    suffix, lone = _suffix(path), not isinstance(x, Mapping)
    if suffix == ".npy" and not lone:
        raise TypeError(".npy holds one array; save a dict as .npz or .safetensors")
    given = {_LONE_NAME: x} if lone else x
    arrays = {name: _storable(name, value, suffix) for name, value in given.items()}
    with atomic_write(path) as file:
        if suffix == ".npy":
            _write_npy(file, arrays[_LONE_NAME])
        elif suffix == ".npz":
            _write_npz(file, arrays, lone)
        else:
            # The library reads an array's memory as it lies, whatever the strides.
            dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
            file.write(_safetensors().numpy.save(dense, _LONE_METADATA if lone else None))


def _storable(name: Any, value: Any, suffix: str) -> Any:
    """`value` as a host array, if the format would give it back under this name."""
    if not isinstance(name, str):
        raise TypeError(f"the name of an array must be a str, not {name!r}")
    if "\0" in name if suffix == ".npz" else name == "__metadata__":
        raise ValueError(f"{suffix} cannot hold an array named {name!r}")
    array = to_host(adopt(value))
    if suffix != ".safetensors" and array.dtype.type.__module__ != "numpy":
        raise TypeError(f"{suffix} cannot record the type {array.dtype}; save as .safetensors")
    return array


def _write_npy(file: IO[bytes], array: Any) -> None:
    # Given a real file, NumPy writes through a C stream and misses an error in its last flush.
    stream: Any = SimpleNamespace(write=file.write)
    np.lib.format.write_array(stream, array, allow_pickle=False)


def _write_npz(file: IO[bytes], arrays: Arrays, lone: bool) -> None:
    """As `np.savez`, which would take an array named "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _LONE_COMMENT if lone else b""
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_npy(member, array)


def load(path: str | os.PathLike[str]) -> Any:
    """The array, or the dict of arrays, in a .npy, .npz or .safetensors file. It never unpickles.

    The arrays are on the host, writable, and in native byte order.
    """
    path = Path(path)
    arrays, lone = (_read_safetensors if _suffix(path) == ".safetensors" else _read_numpy)(path)
    return arrays[_LONE_NAME] if lone and list(arrays) == [_LONE_NAME] else arrays


def _read_numpy(path: Path) -> tuple[Arrays, bool]:
    """Like `np.load`, this goes by the first bytes, and it raises the same classes of error."""
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
        file.seek(0)
        if not start:
            raise EOFError(f"{path} is empty")
        if start == np.lib.format.MAGIC_PREFIX:
            return {_LONE_NAME: _read_npy(file, str(path))}, True
        if not start.startswith((b"PK\3\4", b"PK\5\6")):
            raise ValueError(f"{path} is not a .npy or .npz file: it starts with {start!r}")
        try:
            with zipfile.ZipFile(file) as archive:
                arrays = {}
                for name in archive.namelist():
                    with archive.open(name) as member:
                        arrays[name.removesuffix(".npy")] = _read_npy(member, f"{name} in {path}")
                return arrays, archive.comment == _LONE_COMMENT
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise type(error)(f"{path} is truncated or damaged: {error}") from None


def _read_npy(file: IO[bytes], what: str) -> Any:
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"cannot load {what}: {error}") from None
    try:
        return as_array(array)
    except TypeError as error:
        raise TypeError(f"cannot load {what}: {error}") from None


def read_safetensors(path: str | os.PathLike[str]) -> Arrays:
    """Every tensor of a file in name order, whatever its suffix."""
    return _read_safetensors(Path(path))[0]


def _read_safetensors(path: Path) -> tuple[Arrays, bool]:
    """Raw bytes are read, as the library's NumPy interface lacks float8."""
    safetensors, content = _safetensors(), path.read_bytes()
    try:
        entries = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from None
    tensors = {}
    for name, entry in sorted(entries):
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"{path}: tensor {name!r} has the unsupported type {entry['dtype']}")
        flat = np.frombuffer(entry["data"], _SAFETENSORS_TYPES[entry["dtype"]])
        tensors[name] = np.require(flat, requirements="W").reshape(entry["shape"])
    # `deserialize` has checked the header, but does not give its metadata.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, header.get("__metadata__") == _LONE_METADATA
