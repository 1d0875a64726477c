"""Runs a command so that neither it nor its own children outlive this process.

No Python runs after SIGTERM or SIGKILL. So the command joins the process group of a small shell,
which waits on a pipe from this process, and kills the group when the system closes that pipe.
"""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Mapping
from pathlib import Path

from .threads import unforked

_GUARD = "read line; kill -s KILL 0"
_LISTENER = "read line"
_LONGEST_POLL = 0.05  # seconds

_lifelines: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def _close_lifelines() -> None:
    """Or the child of a fork would keep the parent's commands alive."""
    for end in _lifelines:
        end.close()


os.register_at_fork(after_in_child=_close_lifelines)


def run(words: list[str], variables: Mapping[str, str], source: Path, log: Path) -> int:
    """The exit status, or minus the signal that ended it. An exception here kills it.

    It has files, not pipes: the child of a fork on another thread would hold a pipe open.
    """
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, source, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY, 0),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    with unforked:
        reading, writing = map(io.FileIO, os.pipe(), "rw")
        _lifelines.add(writing)
    running: list[int] = []  # the guard comes first, and has the number of the group
    status = None
    # However this block is left, the pipe closes, and the guard acts if it is still there.
    with reading, writing:
        try:
            running.append(group := _shell(_GUARD, reading, group=0))
            with contextlib.suppress(OSError):  # under qemu, the guard may not have done this yet
                os.setpgid(group, group)
            child = os.posix_spawn(
                words[0], words, variables, file_actions=streams, setpgroup=group
            )
            running.append(child)
            if threading.current_thread() is threading.main_thread():
                status = _status(child, running) or 0
            else:
                running.append(listener := _shell(_LISTENER, reading, group=os.getpgrp()))
                status = _wait_unless_interrupted(child, listener, running)
            return status
        finally:
            # After a success the group is spared: a wrapper may have started a server.
            if running and status != 0:
                with contextlib.suppress(OSError):
                    os.killpg(running[0], signal.SIGKILL)
            for process in running[:]:
                with contextlib.suppress(OSError):
                    os.kill(process, signal.SIGKILL)
                _status(process, running)


def _wait_unless_interrupted(child: int, listener: int, running: list[int]) -> int:
    """For a thread that gets no KeyboardInterrupt, and that Python would wait for at its exit.

    The listener is in this process's group, so a terminal's Ctrl-C ends it.
    """
    begun = time.monotonic()
    while (status := _status(child, running, os.WNOHANG)) is None:
        heard = listener in running and _status(listener, running, os.WNOHANG) == -signal.SIGINT
        if (heard and _ctrl_c_raises()) or _is_ending_by_ctrl_c():
            raise KeyboardInterrupt
        time.sleep(min(0.001 + (time.monotonic() - begun) / 100, _LONGEST_POLL))
    return status


def _ctrl_c_raises() -> bool:
    """A program with a handler of its own may mean to let its threads finish."""
    return signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _is_ending_by_ctrl_c() -> bool:
    """Whether a KeyboardInterrupt went uncaught, and Python now waits for its other threads."""
    uncaught = getattr(sys, "last_value", None)
    return isinstance(uncaught, KeyboardInterrupt) and getattr(threading, "_SHUTTING_DOWN", False)


def _shell(script: str, lifeline: io.FileIO, group: int) -> int:
    streams = [(os.POSIX_SPAWN_DUP2, lifeline.fileno(), 0)]
    return os.posix_spawn(
        "/bin/sh", ["sh", "-c", script], {}, file_actions=streams, setpgroup=group
    )


def _status(child: int, running: list[int], options: int = 0) -> int | None:
    """None if it has not ended. Otherwise it leaves `running`, as its number may be used again."""
    try:
        ended, status = os.waitpid(child, options)
    except ChildProcessError:  # SIGCHLD is ignored, so only the output can tell
        ended, status = child, 0
    if not ended:
        return None
    running.remove(child)
    return os.waitstatus_to_exitcode(status)
