"""The floating-point mode in which NumPy and Python compute on the library's behalf."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from . import native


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
