"""Warnings that are given once in a process, however many threads meet their cause."""

from __future__ import annotations

import warnings
from collections.abc import Hashable

_given: dict[Hashable, object] = {}


def warn_once(cause: Hashable, message: str) -> None:
    mine = object()
    try:
        if _given.setdefault(cause, mine) is mine:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    except BaseException:  # interrupted; or made an error by a filter, as the next must be too
        if _given.get(cause) is mine:
            del _given[cause]
        raise
