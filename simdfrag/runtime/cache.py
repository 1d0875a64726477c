"""Compiled kernels on disk. See docs/reference/cache.md.

An entry is a binary just as its compiler wrote it, since a code signature must cover a whole file.
It is built in a folder of its own and published by rename, so no process sees half of one. Then
comes its seal: an empty file whose name ends in the SHA-256 of the entry's name and content. A name
cannot be torn, and processes that race to publish different bytes each leave a seal for their own.
There are no locks: an entry or a seal may vanish at any time, and the entry is then built again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from . import faults, folders
from .notices import warn_once
from .threads import unforked

T = TypeVar("T")
Build = Callable[[Path], object]

DEFAULT_LIMIT = 256 << 20
SLACK = 16  # a process measures the cache again after adding this fraction of the limit
ABANDONED_SECONDS = 3600
ATTEMPTS = 3
REST_SECONDS = 60  # for which nothing is built in a folder that has wasted a build

# The folder may be any of the user's, so only these names are ever counted or deleted.
_ENTRY = re.compile(r"simdfrag-[0-9a-f]{40}\.(so|cubin)")
_SEAL = re.compile(_ENTRY.pattern + r"\.[0-9a-f]{64}")
_WORK = re.compile(folders.WORK_PREFIX + "[0-9a-f]{16}")

_room: dict[tuple[Path, int], int] = {}  # bytes that may be added before the next measurement
_resting: dict[Path, tuple[float, str]] = {}  # until when, and why


class Unavailable(OSError):
    """There is no folder in which a binary could be built and used."""


class Shortage(Unavailable):
    """That is for want of file descriptors, memory or processes."""


class Entry(NamedTuple):
    used: int  # the time, in nanoseconds
    size: int
    path: Path


def directory() -> Path:
    """`SIMDFRAG_CACHE_DIR`, or the user's cache folder."""
    if setting := os.environ.get("SIMDFRAG_CACHE_DIR"):
        return Path(os.path.expanduser(setting)).absolute()
    with unforked:
        import platformdirs

    return platformdirs.user_cache_path("simdfrag")


def limit() -> int:
    """`SIMDFRAG_CACHE_SIZE` in bytes, or the default."""
    if not (text := os.environ.get("SIMDFRAG_CACHE_SIZE")):
        return DEFAULT_LIMIT
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMG])I?)?B?", text.strip().upper(), re.ASCII)
    if not match:
        raise ValueError(f"SIMDFRAG_CACHE_SIZE must be a size such as 500M or 2G, not {text!r}")
    return int(float(match[1]) * 1024 ** " KMG".index(match[2] or " "))


def key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


def entry_name(suffix: str, *parts: str) -> str:
    """The name for a binary that is made from `parts`."""
    return f"simdfrag-{key(*parts)}.{suffix}"


def load(name: str, build: Build, use: Callable[[Path], T]) -> T:
    """`use` of an entry. If the cache fails, the entry is built in a temporary folder instead.

    Either function raises OSError to say that the place or the moment is at fault, or for `use`
    the entry itself.
    """
    wanted, tried = directory(), False

    def build_in_cache(draft: Path) -> None:
        nonlocal tried
        until, cause = _resting.get(wanted, (0, ""))
        if time.monotonic() < until:
            raise OSError(cause)
        tried = True
        build(draft)

    try:
        return _use_entry(name, build_in_cache, use)
    except OSError as error:
        problem = _unless_shortage(error)
    for parent in folders.temporaries():
        try:
            with folders.working(folders.guarded(parent)) as work:
                _build_private(work / name, build)
                result = use(work / name)
        except OSError as error:
            _unless_shortage(error)
            continue
        if tried:
            _resting[wanted] = time.monotonic() + REST_SECONDS, problem
        warn_once(
            wanted,
            f"cannot cache kernels in {wanted} ({problem}), so they last only for this "
            "process; set SIMDFRAG_CACHE_DIR to another folder of your own",
        )
        return result
    raise Unavailable(f"cannot build kernels in {wanted} or in any temporary folder ({problem})")


def _use_entry(name: str, build: Build, use: Callable[[Path], T]) -> T:
    """An entry that is of no use is deleted and built again: a compiler may have written junk."""
    failures: list[OSError] = []
    while len(failures) < ATTEMPTS:
        path = None
        try:
            return use(path := fetch(name, build))
        except OSError as error:
            # The latter are the loader's words for a folder that may not hold code.
            if error.errno in faults.SHORTAGES or "failed to map segment" in str(error):
                raise
            if path:
                discard(name)
            elif not isinstance(error, FileNotFoundError):  # or the folder was just deleted
                raise
            failures.append(error)
    raise failures.pop()


def discard(name: str) -> None:
    with contextlib.suppress(OSError):
        (directory() / name).unlink()
        _sweep(directory())


def _unless_shortage(error: OSError) -> str:
    """The reason for an error that another folder might not have."""
    if error.errno in faults.SHORTAGES:
        raise Shortage(f"cannot build kernels just now ({error.strerror})")
    return error.strerror or str(error)


def fetch(name: str, build: Build) -> Path:
    """The path of a sound entry, which `build` writes first if there is none."""
    most = limit()
    path = folders.private(directory()) / name
    if _is_sound(path):
        with contextlib.suppress(OSError):  # a cache that is read-only still serves
            os.utime(path)
        return path
    with folders.working(path.parent) as work:
        _build_private(work / name, build)
        content = (work / name).read_bytes()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        (work / name).replace(path)
    _seal(path, content).touch(0o600)  # second, since a seal without its entry may be swept
    with contextlib.suppress(OSError):  # the next entry will make room
        _make_room(path, len(content), most)
    return path


def _seal(entry: Path, content: bytes) -> Path:
    digest = hashlib.sha256(os.fsencode(entry.name) + b"\0" + content).hexdigest()
    return entry.with_name(f"{entry.name}.{digest}")


def _build_private(draft: Path, build: Build) -> None:
    build(draft)
    draft.chmod(draft.stat().st_mode & 0o700)


def _is_sound(path: Path) -> bool:
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or not folders.is_private(status):
            return False
        return _seal(path, path.read_bytes()).exists()
    except OSError:
        return False


def _make_room(added: Path, size: int, most: int) -> None:
    """Evicts the entries that were used longest ago, but never the one just added."""
    folder, slack = added.parent, most // SLACK
    room = _room.get((folder, most), 0) - size
    if room < 0:
        found = entries(folder)
        total = sum(entry.size for entry in found)
        goal = most if total <= most else most - slack
        for entry in sorted(found):
            if total > goal and entry.path != added:
                with contextlib.suppress(OSError):
                    entry.path.unlink()
                total -= entry.size
        _sweep(folder)
        room = min(slack, most - total)
    _room[folder, most] = room


def _listing(folder: Path, pattern: re.Pattern[str]) -> list[tuple[Path, os.stat_result]]:
    found = []
    with contextlib.suppress(FileNotFoundError):
        for name in filter(pattern.fullmatch, os.listdir(folder)):
            with contextlib.suppress(FileNotFoundError):
                found.append((folder / name, os.lstat(folder / name)))
    return found


def entries(folder: Path) -> list[Entry]:
    files = [pair for pair in _listing(folder, _ENTRY) if not stat.S_ISDIR(pair[1].st_mode)]
    return [Entry(status.st_mtime_ns, status.st_size, path) for path, status in files]


def _sweep(folder: Path) -> None:
    """Removes the seals of entries that are gone, and the builds of processes that were killed."""
    for path, _ in _listing(folder, _SEAL):
        if not os.path.lexists(path.with_suffix("")):
            with contextlib.suppress(OSError):
                path.unlink()
    for path, status in _listing(folder, _WORK):
        if time.time() - status.st_mtime > ABANDONED_SECONDS:
            shutil.rmtree(path, ignore_errors=True)  # which refuses a symbolic link


def clear() -> list[Entry]:
    """Deletes the entries, and returns them."""
    found = entries(directory())
    for entry in found:
        entry.path.unlink(missing_ok=True)
    _sweep(directory())
    return found
