"""The floating-point mode in which NumPy and Python compute on the library's behalf."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
from typing import Literal, cast

import numpy as np

from .scopes import Callee, Scope, scope


def _numpy_state(
    action: Literal["ignore", "raise"],
) -> tuple[contextvars.ContextVar[object], object]:
    """NumPy's context variable, and its value. `np.errstate` sets that where Ctrl-C can come."""
    context = contextvars.Context()
    context.run(np.seterr, all=action, under="ignore")
    (state,) = context.items()
    return state


_ERROR_STATE, _IGNORING = _numpy_state("ignore")
_, _RAISING = _numpy_state("raise")


def default_arithmetic() -> Scope:
    """Rounds to nearest, keeps subnormals and silences NumPy, whatever the caller has set."""
    return scope(_ERROR_STATE, lambda: _IGNORING, default_mode=True)


def strict_arithmetic() -> Scope:
    """The same, but NumPy raises where by default it warns."""
    return scope(_ERROR_STATE, lambda: _RAISING, default_mode=True)


def default_mode() -> Scope:
    """Rounds to nearest and keeps subnormals, for code that may be the user's own."""
    return scope(_ERROR_STATE, _ERROR_STATE.get, default_mode=True)


def in_default_mode(function: Callee) -> Callee:
    """For a public function that does not go through replay/cache.py, which would do this."""

    @functools.wraps(function)
    def entry(*args: object, **keywords: object) -> object:
        with default_mode():
            return function(*args, **keywords)

    return cast(Callee, entry)


def importing() -> contextlib.AbstractContextManager[None]:
    """The default mode, for a module's constants. The extension is loaded only if it has to be."""
    little, least = sys.float_info.epsilon / 8, sys.float_info.min
    is_default = 1 + little == 1 - little and least / 2 > 0
    return contextlib.nullcontext() if is_default else default_mode()
