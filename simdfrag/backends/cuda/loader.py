"""From a traced function to CUDA source, a cached cubin, and code on a device."""

from __future__ import annotations

import functools

from ...codegen.cuda import cu as cuda
from ...ir.dtypes import DType
from ...ir.eval import reference
from ...ir.nodes import Function
from ...runtime import cache, sources
from ...runtime.notices import warn_once
from ...runtime.reference import default_arithmetic
from ...targets import gpu, gpu_named
from . import nvrtc
from .array import DeviceArray, Place
from .device import Device


def parse_arch(name: str) -> int:
    return gpu_named(name).arch


def generate(function: Function, arch: int, annotate: bool = False) -> cuda.CudaSource:
    with default_arithmetic():  # lowering computes constants
        return cuda.generate(function, gpu(arch), annotate)


def cubin(text: str, arch: int) -> bytes:
    """The compiled source, from the kernel cache if it is there."""
    stamps = (sources.header_stamp(), sources.cuda_stamp(), repr(nvrtc.version()))
    image = functools.cache(lambda: nvrtc.compile_cubin(text, arch))
    try:
        return cache.load(
            cache.entry_name("cubin", text, f"sm_{arch}", *stamps, *nvrtc.OPTIONS),
            lambda draft: draft.write_bytes(image()),
            lambda path: path.read_bytes()[: -cache.DIGEST_SIZE],
        )
    except cache.Unavailable as error:
        warn_once(("cubins", cache.directory()), f"{error}, so cubins are kept only in memory")
        return image()


@functools.cache
def _table(device: Device, op: str, dtype: DType) -> DeviceArray:
    with default_arithmetic():
        content = reference.table(op, dtype)
    return Place(device).upload(content)


class Loaded:
    """A function that is ready to launch on one device."""

    def __init__(self, function: Function, device: Device) -> None:
        self.source = generate(function, device.arch)
        image = cubin(self.source.text, device.arch)
        names = ("sf_dense", "sf_strided") if function.results else ("sf_grid",)
        self.entries = {name: device.function(image, name) for name in names}
        self.tables = [_table(device, *table).address for table in self.source.tables]
