"""When to try again to compile a function that had to run on the reference.

A fault may pass, so the next call tries. But one that stays must not cost every call a compile,
or a search for the compiler.
"""

from __future__ import annotations

import os
import time
from collections.abc import Hashable
from typing import NamedTuple

from ...runtime.notices import warn_once

SEARCH_SECONDS = 2.0  # at least, between two searches for a compiler
FREE_SECONDS = 2.0  # that attempts may waste before they are spaced out
SPACING = 20  # a pause then lasts this many attempts

_SETTINGS = ("CC", "PATH", "SIMDFRAG_CACHE_DIR")


class NotCompiled(Exception):
    """Why a function runs on the reference for now."""

    def __init__(self, key: Hashable, cause: str, remedy: str, pause: float = 0) -> None:
        effect = "kernels that are not built in run on the slow reference target"
        super().__init__(f"{cause}, so {effect}; {remedy}")
        self.key, self.pause = key, pause


class Setback(NamedTuple):
    """The attempts on one function that have failed. The default is one that raised an error."""

    wasted: float = 0
    until: float = 0
    settings: tuple[str | None, ...] = ()
    key: Hashable = None
    message: str = ""

    def after(self, failure: NotCompiled, seconds: float) -> Setback:
        """With one more attempt, which took this long."""
        spaced = failure.pause or (self.wasted and self.wasted + seconds > FREE_SECONDS)
        until = time.monotonic() + (max(failure.pause, SPACING * seconds) if spaced else 0)
        return Setback(self.wasted + seconds, until, _settings(), failure.key, str(failure))

    def stands(self) -> bool:
        """Whether it is too soon to try again."""
        return time.monotonic() < self.until and self.settings == _settings()

    def warn(self) -> None:
        warn_once(self.key, self.message)


def _settings() -> tuple[str | None, ...]:
    return (*map(os.environ.get, _SETTINGS),)
