"""A GPU emulated on the CPU, which runs NVRTC's PTX. See docs/internals/emulator.md."""

import contextlib
import functools
import inspect
from collections import namedtuple

import cffi
import pytest

from simdfrag.backends.cuda import device, driver, nvrtc

from . import build

Call = namedtuple("Call", "name device stream size entry grid block")
Counters = namedtuple(
    "Counters", "loaded stored bank_conflicts instructions mmas ldmatrices async_copies"
)

_library_paths = nvrtc.library_paths

ffi = cffi.FFI()
ffi.cdef((build.HERE / "control.h").read_text())


@functools.cache
def library():
    return ffi.dlopen(str(build.driver()))


class Gpu:
    """The controls of the stand-in driver. `control` has the fields that control.h lists."""

    def __init__(
        self, arch, memory=1 << 32, devices=2, multiprocessors=2, version=12080, rounds_as=0
    ):
        self.control = control = library().control
        control.arch = [arch, arch] if isinstance(arch, int) else list(arch)
        control.memory, control.devices = memory, devices
        control.multiprocessors, control.version = multiprocessors, version
        control.failing, control.rounds_as = b"\0", rounds_as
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

    def counters(self):
        """What each of `launches()` did. control.h says what is counted."""
        log = (self.control.calls[i] for i in range(self.control.call_count))
        return [
            Counters(*(getattr(call.counters, name) for name in Counters._fields))
            for call in log
            if _text(call.name) == "cuLaunchKernel"
        ]

    def fault(self):
        """Why the last launch failed, with the thread and the line of PTX."""
        return _text(self.control.fault)

    def clear_calls(self):
        self.control.call_count = 0

    def fail(self, name, code, after=0):
        """Makes one call to the function return `code`, once `after` calls have succeeded."""
        self.control.failing = name.encode() + b"\0"
        self.control.failure, self.control.spared = code, after

    @contextlib.contextmanager
    def capture(self, stream):
        """Gives a function that runs the launches which the block has made on the stream."""

        def run():
            assert not library().run_graph(), self.fault()

        self.control.capturing, self.control.captured = stream, 0
        try:
            yield run
        finally:
            self.control.capturing = 0

    def context_depth(self):
        return library().context_depth()


def _text(pointer):
    return ffi.string(pointer).decode()


def forget_devices():
    """Makes the product find its driver and devices again."""
    driver._open.cache_clear()


@contextlib.contextmanager
def using_nvrtc(major):
    """Hides every NVRTC but version 12 or 13."""
    paths = [path for path in _library_paths() if f"libnvrtc.so.{major}" in path]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nvrtc, "library_paths", lambda: iter(paths))
        patch.setattr(nvrtc, "load", functools.cache(nvrtc.load.__wrapped__))
        yield


@contextlib.contextmanager
def installed(arch=60, **settings):
    """Puts emulated GPUs in place of any others. `arch` is one number, or one for each."""
    outer = ffi.new("Control *", library().control)
    gpu, devices = Gpu(arch, **settings), []

    def remember(*args, open_device=device._open.__wrapped__):
        devices.append(open_device(*args))
        return devices[-1]

    with pytest.MonkeyPatch.context() as patch:
        # These images have the keys of real cubins, so they are kept apart.
        patch.setenv("SIMDFRAG_CACHE_DIR", str(build.driver().with_suffix("")))
        patch.setattr(driver, "library_path", lambda: str(build.driver()))
        patch.setattr(driver, "_open", functools.cache(driver.Driver))
        patch.setattr(device, "_open", functools.cache(remember))
        patch.setattr(nvrtc, "compile_cubin", build.compile_cubin)
        try:
            yield gpu
        finally:
            gpu.control.failing = b"\0"
            for each in devices:
                each.pool.trim(0)
            Gpu(**{name: getattr(outer, name) for name in inspect.signature(Gpu).parameters})
