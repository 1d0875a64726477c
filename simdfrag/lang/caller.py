"""Finds the user's line, for nodes, errors and warnings."""

from __future__ import annotations

import abc
import contextlib
import functools
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ..backends.choice import no_replay
from ..ir.nodes import Expression, Location, Span
from ..runtime.scopes import Scope, scope

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LAYERS = ("ir", "runtime", "backends", "interop", "replay", "lang", "jit", "api")
_LANGUAGE = (*(_PACKAGE + layer + os.sep for layer in _LAYERS), contextlib.__file__)
_GO_BETWEENS = abc.ABCMeta.__instancecheck__.__code__.co_filename, np.__path__[0] + os.sep
_MOST_CODES = 256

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
    return place(_outside(_LANGUAGE)[0])


def place(frame: FrameType) -> Location:
    """The expression that a frame is at."""
    file = frame.f_code.co_filename
    if file.startswith(_PACKAGE):
        return Location(file, frame.f_lineno)
    return _expression(file, frame.f_lineno, _spans(frame.f_code)[frame.f_lasti // 2])


_known_spans: dict[int, tuple[CodeType, Sequence[Span | None]]] = {}


def _spans(code: CodeType) -> Sequence[Span | None]:
    """For each instruction. Python 3.10 does not keep them."""
    known = _known_spans.get(id(code))  # equal code may lie in other columns
    if known is None:
        if len(_known_spans) > _MOST_CODES:
            _known_spans.clear()
        spans: Iterable[Any] = getattr(
            code, "co_positions", lambda: [(None,)] * len(code.co_code)
        )()
        known = _known_spans[id(code)] = code, [None if None in span else span for span in spans]
    return known[1]


@functools.lru_cache(_MOST_CODES)
def _expression(file: str, line: int, span: Span | None) -> Location:
    if span is None:
        return Location(file, line)
    expression = Expression(file, line)
    expression.span = span
    return expression


def is_asked_by_us() -> bool:
    """Whether the caller's caller is simdfrag, if need be through an abstract class or NumPy."""
    frame, _ = _outside(_GO_BETWEENS, start=3)
    return is_in_package(frame)


def raised_at(error: BaseException) -> Location:
    frame, line = [*traceback.walk_tb(error.__traceback__)][-1]
    return Location(frame.f_code.co_filename, line)


def raised_by_user(error: BaseException) -> Location | None:
    """The last line outside simdfrag and NumPy that an error came through."""
    places = [Location(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
    ours = _PACKAGE, contextlib.__file__, *_GO_BETWEENS
    return next((loc for loc in reversed(places) if not loc.file.startswith(ours)), None)


def is_ours(loc: Location) -> bool:
    return loc.file.startswith(_PACKAGE)


def user_frame() -> FrameType:
    """The nearest outside simdfrag and NumPy."""
    return _outside((_PACKAGE, contextlib.__file__, *_GO_BETWEENS))[0]


def user_location() -> Location:
    return place(user_frame())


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


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """A warning at the nearest line outside simdfrag."""
    no_replay()  # the next such call must warn too
    if not is_muted():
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
