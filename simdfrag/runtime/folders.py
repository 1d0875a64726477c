"""Folders that no other user can change, since what is put in them is run as code."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

WORK_PREFIX = "simdfrag-building-"
SYSTEM_TEMPORARIES = ("/tmp", "/var/tmp", "/dev/shm")

_SHARED = stat.S_IWGRP | stat.S_IWOTH


def is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & _SHARED


def private(folder: Path) -> Path:
    """The real path of `folder`, which is made if need be. OSError if others could change it."""
    real = guarded(folder, make=True)
    if not is_private(real.stat()):
        raise PermissionError("other users can write to it")
    return real


def guarded(folder: Path, make: bool = False) -> Path:
    """The real path of a folder in which no other user could replace something of this user's."""
    real = Path(os.path.realpath(folder))
    owners = 0, os.geteuid(), os.stat("/").st_uid  # in a user namespace, root has another number
    for path in (*reversed(real.parents), real):
        if make and not path.exists():
            path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(f"{path} is not a folder")
        if status.st_uid not in owners or _others_can_rename(status):
            raise PermissionError(f"other users can write to {'it' if path == real else path}")
    return real


def _others_can_rename(status: os.stat_result) -> bool:
    if status.st_mode & stat.S_ISVTX or not status.st_mode & _SHARED:
        return False
    return bool(status.st_mode & stat.S_IWOTH) or not _is_own_group(status.st_gid)


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of one, and let that group write by default."""
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(number)
    except KeyError:
        return False
    alone = set(group.gr_mem) <= {user.pw_name}
    return alone and number == user.pw_gid != 0 and group.gr_name == user.pw_name


def temporaries() -> list[Path]:
    """Where to try making a folder that need not last."""
    names = os.environ.get("TMPDIR"), *SYSTEM_TEMPORARIES
    return [*dict.fromkeys(Path(name) for name in names if name)]


@contextlib.contextmanager
def working(parent: Path) -> Iterator[Path]:
    """A new folder, for the length of the block.

    One from `tempfile` would also be removed when the child of a fork exits.
    """
    path = parent.absolute() / f"{WORK_PREFIX}{os.urandom(8).hex()}"
    try:
        path.mkdir(mode=0o700)
        yield path
    finally:
        try:
            path.rmdir()  # which, unlike rmtree, needs no file descriptor
        except OSError:
            shutil.rmtree(path, ignore_errors=True)
