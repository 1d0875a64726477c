"""Notices calls of TorchScript, whose ops reach no function mode.

A dispatch mode would see them, but it would then see every other op too, which is slow.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch

_CALLS = {kind: vars(kind)["__call__"] for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod)}
_lock = threading.Lock()
_listeners: list[tuple[int, Callable[[str], object]]] = []


@contextlib.contextmanager
def noticing(listener: Callable[[str], object]) -> Iterator[None]:
    """`listener` gets the name of each script that this thread is about to run."""
    entry = threading.get_ident(), listener
    try:
        with _lock:
            _listeners.append(entry)
            _install()
        yield
    finally:
        with _lock:
            _listeners.remove(entry)
            _install()


def _install() -> None:
    for kind, call in _CALLS.items():
        kind.__call__ = _announced if _listeners else call


def _announced(script: torch.jit.ScriptFunction, /, *args: object, **keywords: object) -> object:
    for thread, listener in [*_listeners]:
        if thread == threading.get_ident():
            listener(f"the TorchScript function {script.name!r}")
    return _CALLS[type(script)](script, *args, **keywords)
