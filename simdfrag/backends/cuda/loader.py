"""From a traced function to CUDA source, a cached cubin, and code on a device."""

from __future__ import annotations

import functools
import weakref
from typing import NamedTuple

from ...codegen.cuda import cu
from ...ir.dtypes import DType
from ...ir.eval import reference
from ...ir.nodes import Function
from ...runtime import cache, sources
from ...runtime.fp_mode import default_arithmetic
from ...runtime.notices import warn_once
from ...targets import TargetSpec, gpu
from . import graphs, nvrtc
from .device import Device
from .driver import DEFAULT_STREAM, CudaError
from .pool import Block


def generate(function: Function, target: TargetSpec, annotate: bool = False) -> cu.CudaSource:
    with default_arithmetic():  # lowering computes constants
        return cu.generate(function, target, annotate)


_sources: weakref.WeakKeyDictionary[Function, dict[int, cu.CudaSource]]
_sources = weakref.WeakKeyDictionary()


def source_for(function: Function, arch: int) -> cu.CudaSource:
    known = _sources.setdefault(function, {})
    if arch not in known:
        known[arch] = generate(function, gpu(arch))
    return known[arch]


def _entry_name(text: str, arch: int) -> str:
    stamps = (sources.header_stamp(), sources.cuda_stamp(), repr(nvrtc.version(arch)))
    return cache.entry_name("cubin", text, f"sm_{arch}", *stamps, *nvrtc.OPTIONS)


def cubin(text: str, arch: int) -> bytes:
    """The compiled source, from the kernel cache if it is there."""
    image = functools.cache(lambda: nvrtc.compile_cubin(text, arch))
    try:
        return cache.load(
            _entry_name(text, arch),
            lambda draft: draft.write_bytes(image()),
            lambda path: path.read_bytes(),
        )
    except cache.Unavailable as error:
        warn_once(("cubins", cache.directory()), f"{error}, so cubins are kept only in memory")
        return image()


@functools.cache
def _table(device: Device, op: str, dtype: DType) -> Block:
    with default_arithmetic():
        content = reference.table(op, dtype)
    block = device.pool.take(content.nbytes)
    device.upload(block.address, content.ctypes.data, content.nbytes, DEFAULT_STREAM)
    return block


class Loaded(NamedTuple):
    """A function that is ready to launch on one device."""

    source: cu.CudaSource
    entries: dict[str, int]
    tables: list[int]  # as addresses


_loaded: weakref.WeakKeyDictionary[Function, dict[Device, Loaded]] = weakref.WeakKeyDictionary()


def load(function: Function, device: Device, stream: int = DEFAULT_STREAM) -> Loaded:
    """`stream` is the one that it is about to be launched on."""
    known = _loaded.setdefault(function, {})
    if device not in known:
        graphs.forbid(device, [stream], "the loading of code", "make the call once beforehand")
        source = source_for(function, device.arch)
        image = cubin(source.text, device.arch)
        names = ("sf_dense", "sf_strided") if function.results else ("sf_grid",)
        try:
            entries = {name: device.function(image, name) for name in names}
        except CudaError as error:
            if not isinstance(error, MemoryError):  # the cubin may be junk
                cache.discard(_entry_name(source.text, device.arch))
            raise
        known[device] = Loaded(source, entries, [_table(device, *t).address for t in source.tables])
    return known[device]
