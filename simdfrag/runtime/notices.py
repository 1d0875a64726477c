"""Warnings that are given once in a process, however many threads meet their cause."""

from __future__ import annotations

import warnings
from collections.abc import Hashable

_given: dict[Hashable, object] = {}


def warn_once(cause: Hashable, message: str) -> None:
    mine = object()
    if _given.setdefault(cause, mine) is mine:
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        except RuntimeWarning:  # made an error by a filter, so the next call must fail too
            del _given[cause]
            raise
