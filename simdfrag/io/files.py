"""Arrays on disk."""

from __future__ import annotations

import contextlib
import difflib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from typing import Any

from ..interop.arrays import adopt, to_host
from ..ir.dtypes import NDArray
from . import numpy_files, safetensors_files, shards
from .atomic_write import atomic_write
from .contents import LONE_NAME, Contents, Entry, Unreadable, listed

_SUFFIXES = (".npy", ".npz", ".safetensors")
_OPEN_ATTEMPTS = 1000
_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"<!doctype html": "a web page; download the file itself, and not the page about it",
    b"<html": "a web page; download the file itself, and not the page about it",
    b"gguf": "a GGUF file; use the model's .safetensors file",
    b"\x89hdf": "an HDF5 file; use the model's .safetensors file",
}
_PICKLE = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def save(path: str | os.PathLike[str], x: Any, metadata: Mapping[str, str] | None = None) -> None:
    """Writes an array, or a dict of them, as .npy, .npz or .safetensors, whole or not at all.

    The suffix names the format. Only .safetensors holds bfloat16, float8 and `metadata`, a dict of
    strings such as `{"format": "pt"}`.
    """
    if isinstance(x, str | os.PathLike):
        raise TypeError("save takes the path first, as in save(path, x)")
    path = Path(path)
    suffix, lone = path.suffix.lower(), not isinstance(x, Mapping)
    if suffix not in _SUFFIXES:
        raise ValueError(f"{path} must end in one of {', '.join(_SUFFIXES)}, to name its format")
    if suffix == ".npy" and not lone:
        raise TypeError(".npy holds one array; save a dict as .npz or .safetensors")
    if metadata is not None:
        _check_metadata(metadata, suffix)
    given = {LONE_NAME: x} if lone else x
    arrays = {name: _storable(name, value, suffix) for name, value in given.items()}
    with atomic_write(path) as file:
        if suffix == ".npy":
            numpy_files.write_npy(file, arrays[LONE_NAME])
        elif suffix == ".npz":
            numpy_files.write_npz(file, arrays, lone)
        else:
            safetensors_files.write(file, arrays, lone, metadata or {})


def _check_metadata(metadata: object, suffix: str) -> None:
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict of strings, not {type(metadata).__name__}")
    if metadata and suffix != ".safetensors":
        raise ValueError(f"{suffix} cannot hold metadata; save as .safetensors")
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"metadata must map str to str, not {key!r} to {value!r}")
        if key == safetensors_files.OWN_KEY:
            raise ValueError(f"the metadata key {key!r} is the library's own; choose another")


def _storable(name: object, value: object, suffix: str) -> NDArray:
    """`value` as a host array, if the format would give it back under this name."""
    if not isinstance(name, str):
        raise TypeError(f"the name of an array must be a str, not {name!r}")
    if "\0" in name if suffix == ".npz" else name == "__metadata__":
        raise ValueError(f"{suffix} cannot hold an array named {name!r}")
    array: NDArray = to_host(adopt(value))
    if suffix != ".safetensors" and array.dtype.type.__module__ != "numpy":
        raise TypeError(f"{suffix} cannot record the type {array.dtype}; save as .safetensors")
    return array


def load(path: str | os.PathLike[str], names: Iterable[str] | None = None) -> Any:
    """The array, or the dict of arrays, in a .npy, .npz or .safetensors file, or a sharded index.

    With `names`, it reads only those arrays, and gives a dict. It never unpickles. The arrays are
    on the host, writable, and in native byte order.
    """
    path, wanted = Path(path), None if names is None else _distinct(names)
    with opened(path) as contents:
        if wanted is not None:
            _check_present(wanted, contents.names, path)
            return {name: _usable(entry) for name, entry in contents.read(wanted).items()}
        entries = contents.read(contents.names)
    if entries and all(isinstance(entry, Unreadable) for entry in entries.values()):
        _usable(entries[contents.names[0]])
    return entries[LONE_NAME] if contents.lone else entries


def _distinct(names: Iterable[str]) -> list[str]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a list of strings, such as ['w'], not {names!r}")
    names = [*names]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"the name of an array must be a str, not {name!r}")
    return [*dict.fromkeys(names)]


def _check_present(wanted: Sequence[str], names: Sequence[str], path: Path) -> None:
    present = {*names}
    if absent := [name for name in wanted if name not in present]:
        close = difflib.get_close_matches(absent[0], names, 1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise KeyError(
            f"{path} has no array {listed([*map(repr, absent)])}{hint}; it has {listed(names)}"
        )


def _usable(entry: Entry) -> NDArray:
    return entry.refuse() if isinstance(entry, Unreadable) else entry


@contextlib.contextmanager
def opened(path: Path, is_shard: bool = False) -> Iterator[Contents]:
    """What a file of any format holds."""
    for attempt in itertools.count(1):
        with path.open("rb") as file:
            start = file.read(64)
            file.seek(0)
            try:
                contents = _reader(path, start, is_shard)(file, path)
            except safetensors_files.Replaced:  # as by a `save` in another process
                if attempt == _OPEN_ATTEMPTS:  # a file system may have no stable file numbers
                    raise
                continue
            yield contents
            return


def _reader(path: Path, start: bytes, is_shard: bool) -> Callable[[BufferedReader, Path], Contents]:
    """The first bytes decide, as a cache may drop the suffix. If they are damaged, it does."""
    suffix = path.suffix.lower()
    if start.startswith(numpy_files.NPY_MAGIC):
        return numpy_files.open_npy
    if start.startswith(numpy_files.ZIP_MAGICS):
        return numpy_files.open_npz
    if start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{"):
        return safetensors_files.open_file
    for magic, kind in _FOREIGN.items():
        if start.lstrip().lower().startswith(magic):
            raise ValueError(f"{path} is {kind}")
    if start.startswith(_PICKLE) and start[4:8] != bytes(4):
        raise ValueError(f"{path} is not a file of arrays but a pickle, which could run code")
    if suffix == ".safetensors" or is_shard:
        return safetensors_files.open_file
    if suffix in _SUFFIXES:
        if not start:
            raise EOFError(f"{path} is empty")
        raise ValueError(f"{path} is not a .npy or .npz file: it starts with {start[:6]!r}")
    if suffix == ".json" or start.lstrip().startswith(b"{"):
        open_shard = functools.partial(opened, is_shard=True)
        return functools.partial(shards.open_index, open_shard=open_shard)
    raise ValueError(
        f"{path} is of no known format: it starts with {start[:8]!r}. A file must end in one of "
        f"{', '.join(_SUFFIXES)} or .json, or start as such a file does"
    )
