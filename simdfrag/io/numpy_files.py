"""NumPy's .npy and .npz."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import ml_dtypes
import numpy as np

from ..interop.arrays import as_array
from ..ir.dtypes import NDArray, as_dtype
from .contents import LONE_NAME, Contents, Entry, Unreadable

NPY_MAGIC = np.lib.format.MAGIC_PREFIX
ZIP_MAGICS = (b"PK\3\4", b"PK\5\6")

_LONE_COMMENT = b"simdfrag: one array"
_CHUNK = 1 << 20
_E5M2_DESCRIPTOR = "'<f1'"  # NumPy writes this for float8_e5m2, and then cannot read it


def write_npy(file: IO[bytes], array: NDArray) -> None:
    # Given a real file, NumPy writes through a C stream and misses an error in its last flush.
    stream: Any = SimpleNamespace(write=file.write)
    np.lib.format.write_array(stream, array, allow_pickle=False)


def write_npz(file: IO[bytes], arrays: Mapping[str, NDArray], lone: bool) -> None:
    """As `np.savez`, which would take an array named "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _LONE_COMMENT if lone else b""
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, array)


def open_npy(file: IO[bytes], path: Path) -> Contents:
    def read(names: Sequence[str]) -> dict[str, Entry]:
        return {name: _read_array(file, size, str(path)) for name in names}

    size = os.fstat(file.fileno()).st_size
    return Contents([LONE_NAME], read, marked=True)


def open_npz(file: IO[bytes], path: Path) -> Contents:
    def read(names: Sequence[str]) -> dict[str, Entry]:
        return {name: _read_member(archive, members[name], path) for name in names}

    with _as_damage(path):
        archive = zipfile.ZipFile(file)
        members = _members(archive, file)
    if any(name.endswith("/data.pkl") for name in members):
        raise ValueError(
            f"{path} is a PyTorch pickle, which could run code; use the model's .safetensors file, "
            "or write one with safetensors.torch.save_file"
        )
    return Contents([*members], read, archive.comment == _LONE_COMMENT)


def _members(archive: zipfile.ZipFile, file: IO[bytes]) -> dict[str, zipfile.ZipInfo]:
    """By the names of their arrays. The directory has no checksum, so damage could hide one."""
    found = archive.infolist()
    # zipfile reads the count in the end record, but neither checks it nor shows it.
    count = zipfile._EndRecData(file)[zipfile._ECD_ENTRIES_TOTAL]  # type: ignore[attr-defined]
    if len(found) < count:
        raise zipfile.BadZipFile(f"its directory lists {len(found)} of its {count} entries")
    members = {m.filename.removesuffix(".npy"): m for m in found if not m.filename.endswith("/")}
    for hidden in {*found} - {*members.values()}:  # a folder, or the older of two namesakes
        archive.open(hidden).close()  # which compares the name with the member's own copy
    return members


@contextlib.contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    """Names the file in zipfile's errors. Those of plain damage keep their class."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise type(error)(f"{path} is truncated or damaged: {error}") from None
    except (RuntimeError, UnicodeError, OSError) as error:
        # A damaged field may ask for a password, an unknown compression or a negative offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise zipfile.BadZipFile(f"{path} is damaged, or is no plain .npz file: {error}") from None


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Entry:
    what = f"{member.filename} in {path}"
    with _as_damage(path), archive.open(member) as file:
        if not member.filename.endswith(".npy") and file.read(len(NPY_MAGIC)) != NPY_MAGIC:
            return Unreadable(ValueError, f"cannot load {what}: it is not a .npy file")
        return _read_array(file, member.file_size, what)


def _read_array(file: IO[bytes], size: int, what: str) -> Entry:
    """The array in a .npy file of `size` bytes."""
    shape, dtype = _read_header(file, what)
    if (unreadable := _check_type(dtype, what)) is not None:
        return unreadable
    needed, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if needed > held:
        raise ValueError(
            f"{what} is truncated or damaged: {dtype} of shape {shape} takes {needed:,} bytes, "
            f"and it has {held:,}"
        )
    file.seek(0)
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"cannot load {what}: {error}") from None
    if isinstance(file, zipfile.ZipExtFile):  # which compares the checksum at its end
        held = needed + sum(map(len, iter(lambda: file.read(_CHUNK), b"")))
    if needed < held:
        warnings.warn(
            f"{what} has {held - needed:,} bytes after its array of shape {shape}, which are left "
            "out; it holds further arrays, or its header is damaged",
            RuntimeWarning,
            stacklevel=2,
        )
    if not dtype.isnative:
        array = array.byteswap(inplace=True).view(dtype.newbyteorder())
    return as_array(array)


def _read_header(file: IO[bytes], what: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy = np.lib.format
    file.seek(0)
    try:
        major, _ = npy.read_magic(file)
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError):
        raise
    except Exception as error:  # it is Python text, on which the tokenizer may raise anything
        if str(error).endswith(_E5M2_DESCRIPTOR):
            return (), np.dtype(ml_dtypes.float8_e5m2)
        raise ValueError(f"the header of {what} is truncated or damaged: {error}") from None
    return shape, dtype


def _check_type(dtype: np.dtype[Any], what: str) -> Unreadable | None:
    """What stands for an array of this type, if simdfrag lacks it."""
    if dtype.hasobject:
        return Unreadable(ValueError, f"cannot load {what}: Object arrays would need unpickling")
    if dtype == ml_dtypes.float8_e5m2:
        return Unreadable(
            TypeError,
            f"cannot load {what}: its type is {_E5M2_DESCRIPTOR}, which NumPy writes for "
            "float8_e5m2 but cannot read. Save the array again, with sf.save, as .safetensors",
        )
    if dtype.kind == "V" and dtype.names is None and dtype.itemsize <= 2:
        meant = "bfloat16" if dtype.itemsize == 2 else "float8_e4m3fn"
        return Unreadable(
            TypeError,
            f"cannot load {what}: its type is raw bytes ({dtype.str}), which is all that NumPy "
            f"records of bfloat16 and float8. If it was {meant}, take .view(sf.{meant}) of what "
            "np.load gives, and save that as .safetensors",
        )
    try:
        as_dtype(dtype)
    except TypeError as error:
        return Unreadable(TypeError, f"cannot load {what}: {error}")
    return None
