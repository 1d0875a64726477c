"""Ctrl-C during a call. See docs/reference/processes.md.

Native code runs Python's signal handlers now and then, and stops if one raises. But a call that
has begun to write to `out` defers the first KeyboardInterrupt until it has finished.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` without its slow enums
import functools
import threading
from _thread import start_new_thread
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar, cast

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
    private = False  # whether no user can see what is being written


_thread = _Thread()


def defer_sigint(
    function: Callable[Parameters, Result], /, *args: Parameters.args, **keywords: Parameters.kwargs
) -> Result:
    """Calls `function`, which from its first launch on finishes before one Ctrl-C takes effect."""
    if _thread.deferral or _thread.private or not _on_main_thread():
        return function(*args, **keywords)
    try:
        calls = native.calls()
    except ImportError:  # the reference needs no extension
        calls = None
    handler = _signal.getsignal(_signal.SIGINT)
    if calls is None or not callable(handler):
        return function(*args, **keywords)
    deferral = _Deferral(handler)
    try:
        _thread.deferral = deferral
        return cast(Result, calls.deferring(deferral, function, args, keywords))
    finally:  # with no call in it, this cannot be interrupted
        _thread.deferral, deferral.writing = None, False
        if deferral.pending is not None:
            raise deferral.pending


def privately(function: Callable[[], Result]) -> Result:
    """Calls `function`, which writes only to arrays of its own, and so has nothing to finish."""
    outer = _thread.private
    try:
        _thread.private = True
        return function()
    finally:
        _thread.private = outer


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def run_undisturbed(task: Callable[[], None]) -> None:
    """Runs `task` where no handler of the user's can come between its lines, or else not at all."""
    handlers = filter(callable, map(_signal.getsignal, range(1, _signal.NSIG)))
    own = (h.handler if type(h) is _Deferral else h for h in handlers)
    if all(handler is _signal.default_int_handler for handler in own) or not _on_main_thread():
        return task()
    running = threading.Lock()

    def run() -> None:
        try:
            task()
        finally:
            running.release()

    running.acquire()
    try:
        start_new_thread(run, ())  # Ctrl-C can break the locks of a threading.Thread as it starts
    except RuntimeError:  # the process may start no more
        return
    running.acquire()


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
