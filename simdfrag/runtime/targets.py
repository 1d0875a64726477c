"""The CPU targets, and which one is in use."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from ..codegen.c import Dialect
from . import native

REFERENCE = "reference"
CUDA = "cuda"


@dataclass(frozen=True)
class Target:
    """A header of primitives and the flags to compile it with."""

    name: str
    dialect: Dialect
    flags: tuple[str, ...] = ()
    machines: tuple[str, ...] = ()  # as platform.machine() names them; none means any
    needs: str = ""
    proven: bool = True  # has passed the test suite, and so may be chosen automatically


# Best first.
CPU_TARGETS = {
    target.name: target
    for target in (
        Target(
            "avx512",
            Dialect("simd_avx512.h", 16),
            ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"),
            ("x86_64",),
            "an x86-64 CPU with AVX-512 F, BW, DQ and VL",
            proven=False,
        ),
        Target(
            "avx2",
            Dialect("simd_avx2.h", 8, balanced=True, rounds_down=True),
            ("-mavx2", "-mfma", "-mf16c"),
            ("x86_64",),
            "an x86-64 CPU with AVX2, FMA and F16C",
        ),
        Target(
            "neon",
            Dialect("simd_neon.h", 4),
            ("-march=armv8.2-a+fp16",),
            ("aarch64", "arm64"),
            "an ARMv8.2 CPU with half arithmetic",
        ),
        Target("scalar", Dialect("simd_scalar.h", 1)),
    )
}

chosen: ContextVar[str | None] = ContextVar("simdfrag_target", default=None)


def built_for(machine: str) -> list[Target]:
    """The targets that this kind of machine may have."""
    return [t for t in CPU_TARGETS.values() if not t.machines or machine in t.machines]


def targets() -> list[str]:
    """The CPU targets that run here, best first. "scalar" and "reference" are always last."""
    supports = native.extension().lib.sf_cpu_supports
    names = [t.name for t in built_for(platform.machine()) if supports(t.name.encode())]
    return [*names, REFERENCE]


def check(name: str, origin: str = "target") -> str:
    """Returns `name` if that target runs here."""
    if name == CUDA:
        from .cuda import device, nvrtc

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
