"""What is in force around a call: the backend of a `with` block, and other libraries' streams."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from .base import Backend

chosen: ContextVar[Backend | None] = ContextVar("simdfrag_backend", default=None)
"""The backend for host arrays. None means the default."""

current_streams: list[Callable[[int], int]] = []
"""Each gives a library's current stream on a GPU, or 0. interop/ fills this."""


def in_place_of_chosen(backend: Backend) -> Backend:
    outer = chosen.get()
    return outer.on(backend) if outer else backend


def no_replay() -> None:
    """In an `@sf.op`, says that this call is not to be replayed: it has drawn a seed, say."""
    if backend := chosen.get():
        backend.no_replay()
