"""Skips the body of a `with` statement, as a false `sf.when` must when Python runs a program.

A context manager cannot ask for that. But a trace function can raise at the body's first step, and
the manager can swallow what it raised.
"""

from __future__ import annotations

import contextlib
import sys
from types import FrameType
from typing import NoReturn

from ..trace import Trace
from .unconverted import is_entering_a_with


class _Skipped(BaseException):
    pass


def _no_events(frame: FrameType, event: str, argument: object) -> None:
    return None


def _statement(frame: FrameType | None) -> FrameType:
    """That of the user's `with`. A `contextmanager` between has to reach its `yield`."""
    while frame:
        outer = frame.f_back
        if is_entering_a_with(frame) and not (
            outer and outer.f_code.co_filename == contextlib.__file__
        ):
            return frame
        frame = outer
    raise RuntimeError("under sf.debug, sf.when must be entered by a `with` statement")


class Skip:
    """For one `with` statement. A debugger's trace function is put back afterwards."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def arm(self) -> None:
        """Call it from `__enter__`."""
        frame = _statement(sys._getframe(2))
        self._frame, self._hooks = frame, (sys.gettrace(), frame.f_trace, frame.f_trace_opcodes)
        self._trace.skipping += 1
        frame.f_trace_opcodes, frame.f_trace = True, self._raise
        sys.settrace(_no_events)

    def _raise(self, frame: FrameType, event: str, argument: object) -> NoReturn:
        raise _Skipped

    def end(self, error: BaseException | None) -> bool:
        """Call it from `__exit__`, and return what it gives."""
        self._trace.skipping -= 1
        hook, self._frame.f_trace, self._frame.f_trace_opcodes = self._hooks
        sys.settrace(hook)
        if error is None:
            raise RuntimeError("sf.debug could not skip the body of this sf.when; write it as `if`")
        return isinstance(error, _Skipped)
