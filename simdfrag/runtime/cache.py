"""Compiled kernels on disk.

An entry is a binary followed by its own SHA-256, which the loaders ignore. It is built under a
temporary name and published by rename, so no process sees half of one.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

DIGEST_SIZE = hashlib.sha256().digest_size


def directory() -> Path:
    """`SIMDFRAG_CACHE_DIR`, or the user's cache folder."""
    if setting := os.environ.get("SIMDFRAG_CACHE_DIR"):
        return Path(setting).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("simdfrag")


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:40]


def fetch(name: str, build: Callable[[Path], object]) -> Path:
    """The path of a sound entry, which `build` writes first if there is none."""
    folder = _usable(directory())
    path = folder / name
    if not _is_sound(path):
        with tempfile.TemporaryDirectory(dir=folder, prefix="building-") as work:
            draft = Path(work) / name
            build(draft)
            content = draft.read_bytes()
            draft.write_bytes(content + hashlib.sha256(content).digest())
            draft.replace(path)
    return path


def _is_sound(path: Path) -> bool:
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-DIGEST_SIZE]).digest() == content[-DIGEST_SIZE:]


def _usable(folder: Path) -> Path:
    """`folder` if only this user can write it; its entries are run as code."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        return _substitute(folder, error.strerror or str(error))
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        return _substitute(folder, "other users can write to it")
    if not os.access(folder, os.W_OK):
        return _substitute(folder, "it is read-only")
    return folder


@functools.cache
def _substitute(folder: Path, reason: str) -> Path:
    warnings.warn(
        f"cannot cache kernels in {folder} ({reason}), so they last only for this process; "
        "set SIMDFRAG_CACHE_DIR to a folder of your own",
        RuntimeWarning,
        stacklevel=2,
    )
    path = tempfile.mkdtemp(prefix="simdfrag-")
    atexit.register(_remove, path, os.getpid())
    return Path(path)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves it to its parent
        shutil.rmtree(path, ignore_errors=True)
