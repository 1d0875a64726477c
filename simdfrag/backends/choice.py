"""Which backend a call runs on."""

from __future__ import annotations

import functools
import os
import platform
from collections.abc import Iterable

import numpy as np

from ..runtime import compiler, native
from ..runtime.dynamo import untraced
from ..runtime.scopes import Scope, scope
from ..targets import CPU_TARGETS, CUDA, built_for, general, with_pairs
from .ambient import chosen as chosen
from .ambient import in_place_of_chosen
from .ambient import no_replay as no_replay
from .base import Backend, Tensor
from .cpu.backend import CpuBackend
from .reference import REFERENCE


def targets() -> list[str]:
    """The CPU targets that run here, best first. "scalar" and "reference" are always last."""
    supports = native.extension().lib.sf_cpu_supports
    names = [t.name for t in built_for(platform.machine()) if supports(t.name.encode())]
    return [*names, REFERENCE.target.name]


@functools.cache
def _cpu(name: str) -> CpuBackend:
    record = CPU_TARGETS[name]
    if native.extension().lib.sf_multiplies_pairs():
        record = with_pairs(record)
    if name in native.abridged_targets() and compiler.is_missing():
        record = general(record)
    return CpuBackend(record)


def named(name: str, origin: str = "target") -> Backend:
    """The backend of a target, if that runs here."""
    if name == CUDA:
        from .cuda.backend import staging_backend

        return staging_backend()
    if name == REFERENCE.target.name:
        return REFERENCE
    if name in targets():
        return _cpu(name)
    usable = ", ".join(targets())
    if isinstance(name, str) and name in CPU_TARGETS:
        needs = CPU_TARGETS[name].needs
        raise ValueError(f"{origin} {name!r} needs {needs}, which this is not; use one of {usable}")
    raise ValueError(f"{origin} {name!r} is unknown; use one of {usable}, or {CUDA}")


@functools.cache
def default() -> Backend:
    """That of `SIMDFRAG_TARGET`, or else of the best target that the extension was built for."""
    if name := os.environ.get("SIMDFRAG_TARGET"):
        return named(name, "SIMDFRAG_TARGET")
    return _cpu(next(name for name in targets() if name in native.built_targets()))


def current() -> Backend:
    return chosen.get() or default()


def backend_for(arrays: Iterable[Tensor]) -> Backend:
    """The current backend, or that of the GPU which some of these arrays are on."""
    resident = [array for array in arrays if not isinstance(array, np.ndarray)]
    if not resident:
        return chosen.get() or default()
    from .cuda.base import common_backend

    return in_place_of_chosen(common_backend(resident))


def using(backend: Backend) -> Scope:
    return scope(chosen, lambda: backend)


def current_target() -> str:
    """The name of the target that a call on host arrays would run on now.

    In traced code it is the target being compiled for, and the function is traced for each.
    """
    return current().target.name


@untraced
def target(name: str) -> Scope:
    """Runs the calls in a `with` block on one target. The choice is local to the thread or task.

    On "cuda", host arrays are copied to the GPU and back. Device arrays always run on their GPU.
    """
    backend = named(name)
    return scope(chosen, lambda: in_place_of_chosen(backend))
