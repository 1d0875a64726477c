"""`with` blocks that set a context variable, and that no signal can leave open.

Ctrl-C may come between any two calls of a context manager that is written in Python, and so skip
its clean-up. These are entered and left in C, by csrc/python/scope.h. Hand one on as it is: a
wrapper in Python would bring the gap back.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias, TypeVar

from . import native

Held = TypeVar("Held")
Callee = TypeVar("Callee", bound=Callable[..., Any])
Settings: TypeAlias = Callable[[], tuple[ContextVar[Any], object, bool]]


class Scope(Protocol):
    """A context manager, which is also a decorator."""

    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
    def __call__(self, function: Callee, /) -> Callee: ...


class _InPython:
    """For the build, and for the reference target, which need no extension."""

    settings: Settings

    def __enter__(self) -> None:
        self._variable, value, _ = self.settings()
        self._token = self._variable.set(value)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


@functools.cache
def _scope_class(base: type) -> Callable[[Settings], Scope]:
    class Setting(base, contextlib.ContextDecorator):  # type: ignore[misc]
        def __init__(self, settings: Settings) -> None:
            self.settings = settings

        def _recreate_cm(self) -> Setting:
            return Setting(self.settings)

    return Setting


def scope(
    variable: ContextVar[Held], value: Callable[[], Held], default_mode: bool = False
) -> Scope:
    """Sets `variable` to what `value` gives on entry, and maybe the default floating-point mode."""
    try:
        base = native.calls().Scope
    except ImportError:
        base = _InPython
    return _scope_class(base)(lambda: (variable, value(), default_mode))
