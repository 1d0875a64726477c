"""The conditions under which NumPy computes the reference."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from ..ir.nodes import Function
from . import native

_launched: ContextVar[list[Function] | None] = ContextVar("simdfrag_launched", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[Function]]:
    """Collects the functions that the reference runs, which is how the build finds them."""
    functions: list[Function] = []
    token = _launched.set(functions)
    try:
        yield functions
    finally:
        _launched.reset(token)


def running(function: Function) -> contextlib.AbstractContextManager[None]:
    """Surrounds each run of a function on the reference."""
    if (functions := _launched.get()) is not None:
        functions.append(function)
    return default_arithmetic()


@contextlib.contextmanager
def default_arithmetic() -> Iterator[None]:
    """Rounds to nearest, keeps subnormals and silences NumPy, whatever the caller has set."""
    try:
        lib = native.extension().lib
    except ImportError:  # the reference needs no extension, and the build runs without one
        lib = None
    with np.errstate(all="ignore"):
        saved = lib and lib.sf_enter_default_mode()
        try:
            yield
        finally:
            if lib:
                lib.sf_leave_default_mode(saved)
