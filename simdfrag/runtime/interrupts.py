"""Ctrl-C during a call. See docs/reference/processes.md.

Native code runs Python's signal handlers now and then, and stops if one raises. But a call that
has begun to write to `out` defers the first KeyboardInterrupt until it has finished.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` without its slow enums
import contextlib
import functools
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from . import native

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Deferral:
    """Stands in for the handler of SIGINT, which would otherwise raise between two launches."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler
        self.writing = False
        self.pending: KeyboardInterrupt | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except KeyboardInterrupt as interrupt:
            if not self.writing:
                raise
            self.pending, self.writing = interrupt, False


class _Thread(threading.local):
    deferral: _Deferral | None = None  # only the main thread ever has one


_thread = _Thread()


def defer_sigint(
    function: Callable[Parameters, Result], /, *args: Parameters.args, **keywords: Parameters.kwargs
) -> Result:
    """Calls `function`, which from its first launch on finishes before one Ctrl-C takes effect."""
    if _thread.deferral or threading.current_thread() is not threading.main_thread():
        return function(*args, **keywords)
    try:
        calls = native.calls()
    except ImportError:  # the reference needs no extension
        calls = None
    handler = signal.getsignal(signal.SIGINT)
    if calls is None or not callable(handler):
        return function(*args, **keywords)
    deferral = _Deferral(handler)
    try:
        _thread.deferral = deferral
        calls.set_deferring(True)
        calls.keeping_action(signal.signal, signal.SIGINT, deferral)
        return function(*args, **keywords)
    finally:
        _thread.deferral = None
        calls.set_deferring(False)
        try:
            if signal.getsignal(signal.SIGINT) is deferral:  # a handler may have set another
                calls.keeping_action(signal.signal, signal.SIGINT, handler)
        finally:
            deferral.writing = False
        if deferral.pending:
            raise deferral.pending


def run_undisturbed(task: Callable[[], None]) -> None:
    """Runs `task` where no handler of the user's can come between its lines, or else not at all."""
    handlers = filter(callable, map(_signal.getsignal, range(1, signal.NSIG)))
    own = (h.handler if type(h) is _Deferral else h for h in handlers)
    undisturbed = all(handler is signal.default_int_handler for handler in own)
    if undisturbed or threading.current_thread() is not threading.main_thread():
        return task()
    thread = threading.Thread(target=task, daemon=True)
    with contextlib.suppress(RuntimeError):  # the process may start no more
        thread.start()
    if thread.ident:
        thread.join()


def launching() -> None:
    """Comes before each launch, once it is compiled."""
    if deferral := _thread.deferral:
        deferral.writing = not deferral.pending


def is_pending() -> bool:
    """Whether the call in progress has deferred a Ctrl-C already."""
    deferral = _thread.deferral
    return bool(deferral and deferral.pending)


@functools.cache
def _poll() -> native.Pointer:
    native.calls()  # which readies it
    return native.extension().ffi.addressof(native.extension().lib, "sf_run_handlers")


def watch() -> native.Pointer:
    """An `sf_watch` for one launch, to be given to `check` afterwards."""
    return native.extension().ffi.new("sf_watch *", (_poll(),))


def check(watch: native.Pointer) -> None:
    """Raises what a signal handler raised during the launch."""
    if watch.raised:
        native.calls().reraise(native.address(watch))
