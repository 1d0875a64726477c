"""A GPU emulated on the CPU: the product's own CUDA source and launch path, with no GPU.

shim.h, runner.c and ptx.c run a kernel. driver.c stands in for the driver library. They check
bounds, alignment, barriers and launch limits. They say nothing about NVIDIA's compiler or hardware.
"""

import contextlib
import functools
import sys
from collections import namedtuple

import cffi
import pytest

from simdfrag.runtime.cuda import driver, nvrtc

from . import build

Call = namedtuple("Call", "name device stream size entry grid block")

ffi = cffi.FFI()


@functools.cache
def library():
    ffi.cdef((build.HERE / "control.h").read_text())
    return ffi.dlopen(str(build.driver()))


class Gpu:
    """The controls of the stand-in driver. `control` has the fields that control.h lists."""

    def __init__(self, arch, memory=1 << 32, devices=2, multiprocessors=2, version=12080):
        self.control = control = library().control
        control.arch = [arch, arch] if isinstance(arch, int) else list(arch)
        control.memory, control.devices = memory, devices
        control.multiprocessors, control.version = multiprocessors, version
        control.failing = b"\0"
        self.clear_calls()

    def calls(self, *names):
        """The driver calls so far, or those to the functions named."""
        log = [
            Call(_text(c.name), c.device, c.stream, c.size, _text(c.entry), c.grid, c.block)
            for c in (self.control.calls[i] for i in range(self.control.call_count))
        ]
        return [call for call in log if not names or call.name in names]

    def launches(self):
        return self.calls("cuLaunchKernel")

    def clear_calls(self):
        self.control.call_count = 0

    def fail(self, name, code, after=0):
        """Makes one call to the function return `code`, once `after` calls have succeeded."""
        self.control.failing = name.encode() + b"\0"
        self.control.failure, self.control.spared = code, after

    def context_depth(self):
        return library().context_depth()


def _text(pointer):
    return ffi.string(pointer).decode()


def forget_devices():
    """Makes the product find its driver and devices again."""
    for name, module in list(sys.modules.items()):
        if name.startswith("simdfrag.runtime.cuda"):
            for value in list(vars(module).values()):
                if hasattr(value, "cache_clear") and value.__module__ == name:
                    value.cache_clear()


@contextlib.contextmanager
def installed(arch=60, **settings):
    """Puts emulated GPUs in place of any real ones. `arch` is one number, or one for each."""
    before = ffi.new("Control *", library().control) if library.cache_info().currsize else None
    gpu = Gpu(arch, **settings)
    with pytest.MonkeyPatch.context() as patch:
        # These images have the keys of real cubins, so they are kept apart.
        patch.setenv("SIMDFRAG_CACHE_DIR", str(build.driver().with_suffix("")))
        patch.setattr(driver, "library_path", lambda: str(build.driver()))
        patch.setattr(nvrtc, "compile_cubin", build.compile_cubin)
        forget_devices()
        try:
            yield gpu
        finally:
            forget_devices()
            if before:
                Gpu(before.arch, before.memory, before.devices, before.multiprocessors)
