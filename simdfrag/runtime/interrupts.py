"""Ctrl-C during a call. See docs/processes.md.

Native code runs Python's signal handlers now and then, and stops if one raises. But a call that
has begun to write to `out` keeps the first KeyboardInterrupt until it has finished.
"""

from __future__ import annotations

import functools
import signal
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

from . import native


class _Hold:
    """Stands in for the handler of SIGINT, which would otherwise raise between two launches."""

    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.handler = handler
        self.writing = False
        self.kept: KeyboardInterrupt | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except KeyboardInterrupt as interrupt:
            if not self.writing:
                raise
            self.kept, self.writing = interrupt, False


_hold: ContextVar[_Hold | None] = ContextVar("simdfrag_hold", default=None)


def whole(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which from its first launch on finishes before one Ctrl-C takes effect."""
    return functools.partial(_call_whole, function)


def _call_whole(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    handler = signal.getsignal(signal.SIGINT)
    on_main_thread = threading.current_thread() is threading.main_thread()
    if _hold.get() or not on_main_thread or not callable(handler):
        return function(*args, **keywords)
    try:
        calls = native.calls()
    except ImportError:  # the reference needs no extension
        return function(*args, **keywords)
    hold = _Hold(handler)
    try:
        _hold.set(hold)
        calls.set_holding(True)
        calls.keeping_action(signal.signal, signal.SIGINT, hold)
        return function(*args, **keywords)
    finally:
        _hold.set(None)
        calls.set_holding(False)
        try:
            if signal.getsignal(signal.SIGINT) is hold:  # a handler may have set another
                calls.keeping_action(signal.signal, signal.SIGINT, handler)
        finally:
            hold.writing = False
        if hold.kept:
            raise hold.kept


def launching() -> None:
    """Comes before each launch, once it is compiled."""
    if hold := _hold.get():
        hold.writing = not hold.kept


def is_pending() -> bool:
    """Whether the call in progress has kept a Ctrl-C already."""
    hold = _hold.get()
    return bool(hold and hold.kept)


@functools.cache
def _poll() -> Any:
    native.calls()  # which readies it
    return native.extension().ffi.addressof(native.extension().lib, "sf_run_handlers")


def watch(patient: bool = False) -> Any:
    """An `sf_watch` for one launch, to be given to `check` afterwards."""
    return native.extension().ffi.new("sf_watch *", (_poll(), patient))


def check(watch: Any) -> None:
    """Raises what a signal handler raised during the launch."""
    if watch.raised:
        native.calls().reraise(native.address(watch))
