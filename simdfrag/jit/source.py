"""Generated code, for people to read."""

from __future__ import annotations

from ..backends.cpu.loader import ENTRY
from ..codegen.cpu import c
from ..ir.nodes import Function
from ..runtime.fp_mode import default_arithmetic
from ..targets import CPU_TARGETS, CUDA, TargetSpec, gpu, gpu_named


def target_named(name: str) -> TargetSpec:
    """Any CPU target or CUDA architecture, whether or not it runs here."""
    if name == CUDA:
        from ..backends.cuda import device, driver

        try:
            return gpu(device.get().arch)
        except driver.CudaError as error:
            advice = 'For source without a GPU, name an architecture, as in target="sm_80"'
            raise driver.CudaError(f"{error}. {advice}") from None
    if str(name).startswith("sm_"):
        return gpu_named(name)
    if name not in CPU_TARGETS:
        known = ", ".join(CPU_TARGETS)
        raise ValueError(f"no source for target {name!r}; use one of {known}, or sm_60 and later")
    return CPU_TARGETS[name]


def annotated(function: Function, target: TargetSpec) -> str:
    """With the Python lines as comments."""
    if target.is_gpu:
        from ..backends.cuda import loader

        return loader.generate(function, target, annotate=True).text
    with default_arithmetic():
        return f"{c.prelude(target)}\n{c.generate(function, target, ENTRY, annotate=True).text}"
