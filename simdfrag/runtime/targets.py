"""The CPU targets, and which one is in use."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
from collections.abc import Iterator
from contextvars import ContextVar

from ..targets import CPU_TARGETS, built_for
from . import native

REFERENCE = "reference"
CUDA = "cuda"

chosen: ContextVar[str | None] = ContextVar("simdfrag_target", default=None)


def targets() -> list[str]:
    """The CPU targets that run here, best first. "scalar" and "reference" are always last."""
    supports = native.extension().lib.sf_cpu_supports
    names = [t.name for t in built_for(platform.machine()) if supports(t.name.encode())]
    return [*names, REFERENCE]


def check(name: str, origin: str = "target") -> str:
    """Returns `name` if that target runs here."""
    if name == CUDA:
        from ..backends.cuda import device, nvrtc

        nvrtc.check_arch(device.get().arch)
        return name
    if name == REFERENCE or name in targets():
        return name
    usable = ", ".join(targets())
    if isinstance(name, str) and name in CPU_TARGETS:
        needs = CPU_TARGETS[name].needs
        raise ValueError(f"{origin} {name!r} needs {needs}, which this is not; use one of {usable}")
    raise ValueError(f"{origin} {name!r} is unknown; use one of {usable}, or {CUDA}")


@functools.cache
def default() -> str:
    """`SIMDFRAG_TARGET`, or else the best proven target."""
    if name := os.environ.get("SIMDFRAG_TARGET"):
        return check(name, "SIMDFRAG_TARGET")
    return next(name for name in targets() if CPU_TARGETS[name].proven)


def current_target() -> str:
    """The name of the target that a call made now would run on."""
    return chosen.get() or default()


def target(name: str) -> contextlib.AbstractContextManager[None]:
    """Runs the calls in a `with` block on one target. The choice is local to the thread or task.

    On "cuda", host arrays are copied to the GPU and back. Device arrays always run on their GPU.
    """
    return _using(check(name))


@contextlib.contextmanager
def _using(name: str) -> Iterator[None]:
    token = chosen.set(name)
    try:
        yield
    finally:
        chosen.reset(token)
