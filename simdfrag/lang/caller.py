"""Finds the user's line, for nodes, errors and warnings."""

from __future__ import annotations

import abc
import contextlib
import os
import sys
import traceback
import warnings
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

from ..backends.choice import no_replay
from ..ir.nodes import Location
from ..runtime.scopes import Scope, scope

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LAYERS = ("ir", "runtime", "backends", "interop", "replay", "lang", "jit", "api")
_LANGUAGE = (*(_PACKAGE + layer + os.sep for layer in _LAYERS), contextlib.__file__)
_GO_BETWEENS = abc.ABCMeta.__instancecheck__.__code__.co_filename, np.__path__[0] + os.sep

NO_SOURCE = (
    "Plain control flow needs the function's source, which is missing after exec or `python -c`, "
    "or once its file is edited; and it needs a direct call, not one through map or a property"
)


def _outside(prefixes: tuple[str, ...], start: int = 1) -> tuple[FrameType, int]:
    frame, depth = sys._getframe(start), start
    while frame.f_back and frame.f_code.co_filename.startswith(prefixes):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def is_language(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_LANGUAGE)


def is_in_package(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def location() -> Location:
    """The nearest line that uses the language. A tensor op counts as a user."""
    frame, _ = _outside(_LANGUAGE)
    return Location(frame.f_code.co_filename, frame.f_lineno)


def is_asked_by_us() -> bool:
    """Whether the caller's caller is simdfrag, if need be through an abstract class or NumPy."""
    frame, _ = _outside(_GO_BETWEENS, start=3)
    return is_in_package(frame)


def raised_at(error: BaseException) -> Location:
    frame, line = [*traceback.walk_tb(error.__traceback__)][-1]
    return Location(frame.f_code.co_filename, line)


def is_ours(loc: Location) -> bool:
    return loc.file.startswith(_PACKAGE)


def user_location() -> Location:
    """The nearest line outside simdfrag."""
    frame, _ = _outside((_PACKAGE, contextlib.__file__))
    return Location(frame.f_code.co_filename, frame.f_lineno)


def tensor_op() -> str | None:
    """The name of the outermost tensor op between here and the user's line."""
    frame: FrameType | None = sys._getframe(1)
    name = None
    while frame and is_in_package(frame):
        if frame.f_code.co_filename.startswith(_PACKAGE + "tensor" + os.sep):
            name = frame.f_code.co_name
        frame = frame.f_back
    return name


_muted: ContextVar[bool] = ContextVar("simdfrag_muted", default=False)


def muted() -> Scope:
    """For running a call once more, when it has given its warnings already."""
    return scope(_muted, lambda: True)


def is_muted() -> bool:
    return _muted.get()


def warn(message: str, category: type[Warning] = RuntimeWarning, *, always: bool = False) -> None:
    """A warning at the nearest line outside simdfrag. With `always`, a muted run gives it too."""
    no_replay()  # the next such call must warn too
    if always or not is_muted():
        warnings.warn(message, category, stacklevel=_outside((_PACKAGE,))[1])


def located(message: str, loc: Location) -> str:
    return f"{message}\n  at {loc}" + f": {loc.text}" * bool(loc.text)


class TraceError(TypeError):
    """Traced code did something that has no meaning in compiled code."""

    def __init__(self, message: str, loc: Location | None = None) -> None:
        super().__init__(located(message, loc or location()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), *self.args)


def _restore(kind: type[TraceError], *args: Any) -> TraceError:
    """Skips `__init__`, as the message has its place already."""
    return kind.__new__(kind, *args)
