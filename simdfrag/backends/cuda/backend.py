"""The backends of GPUs: one for device arrays, and one that takes host arrays there and back."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...codegen.cuda.cu import VECTOR_BYTES, CudaSource
from ...ir.dtypes import NDArray
from ...ir.eval.interpreter import fault_error
from ...ir.nodes import Function, Shape
from ...runtime import interrupts, native
from ...targets import TargetSpec, gpu
from ..ambient import current_streams, no_replay
from ..base import Grid, HostBackend, Tensor
from . import device, graphs, loader, nvrtc, probes
from .array import Allocator, DeviceArray
from .base import GpuBackend
from .device import Device
from .driver import DEFAULT_STREAM
from .launches import Start, value_of

_IDENTITY = struct.Struct("=3Q")


class CudaBackend(GpuBackend):
    """The one that runs its launches. What it does unseen by a recording says `no_replay`."""

    device: Device
    probes_first = True

    def __init__(
        self,
        device: Device,
        stream: int = DEFAULT_STREAM,
        allocator: Allocator | None = None,
        stream_owner: object = None,
    ) -> None:
        self.device, self.stream, self.allocator = device, stream, allocator
        self.identity = _IDENTITY.pack(device.serial, stream, id(allocator))
        self._stream_owner = stream_owner  # which would destroy the stream when it goes

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        if self.allocator:
            address, owner = self.allocator.allocate(shape, dtype, self.device.ordinal)
            if not self.allocator.knows_graphs and self.device.captures(self.stream):
                graphs.keep(owner)
            return DeviceArray(address, shape, None, dtype, self, owner)
        graphs.forbid_other_streams(self.device, [self.stream])
        # Someone else's stream may be destroyed before the new array is.
        block = self.device.pool.take(math.prod(shape) * dtype.itemsize)
        return DeviceArray(block.address, shape, None, dtype, CudaBackend(self.device), block)

    def transfer(self, to: DeviceArray, host: NDArray) -> None:
        no_replay()
        if host.size:
            graphs.forbid_waiting(self.device, self.stream)
            self.device.upload(to._address, host.ctypes.data, host.nbytes, to._place.stream)

    def read(self, array: DeviceArray, low: int, high: int) -> NDArray:
        no_replay()
        graphs.forbid_waiting(self.device, self.stream)
        content = np.empty(high - low, np.uint8)
        self.device.download(content, array._address + low, self.stream)
        return content

    def duplicate(self, to: DeviceArray, source: DeviceArray) -> None:
        self.check_stream()
        words = (to._address, source._address, source.nbytes, source._place.stream)
        self.device.call("cuMemcpyDtoDAsync_v2", *words)

    def export(self, array: DeviceArray, stream: int | None = None) -> None:
        no_replay()
        if isinstance(array._owner, native.calls().Block):
            array._owner.exported = True
        if stream is not None and stream != self.stream:
            graphs.forbid_other_streams(self.device, [self.stream, stream])
            self.device.order(self.stream, stream)

    def prepare(self, function: Function) -> tuple[CudaSource, Sequence[int]]:
        _allow_replays()
        loaded = loader.load(function, self.device, self.stream)
        for unit in loaded.source.units if self.probes_first else ():
            probes.check(_Prober(self.device, self.stream), self.device, unit)
        return loaded.source, loaded.tables

    def check_stream(self) -> None:
        """Raises if work on this stream would miss the graph that a library is capturing."""
        for ask in current_streams:  # every replay runs this
            stream = ask(self.device.ordinal)
            if stream and stream != self.stream and self.device.captures(stream):
                graphs.forbid_other_streams(self.device, [stream])

    def start(self, function: Function, start: Start, written: Sequence[Tensor]) -> None:
        """It runs after the work on the streams of its arrays, and before their later work."""
        entry = loader.load(function, self.device).entries[start.entry]
        if others := {array._place.stream for array in start.arrays} - {self.stream}:
            graphs.forbid_other_streams(self.device, [self.stream, *others])
        else:
            self.check_stream()
        interrupts.launching()
        for stream in others:
            self.device.order(stream, self.stream)
        shape = start.blocks, start.threads, start.shared
        self.device.launch(entry, *shape, self.stream, [*map(value_of, start.words)])
        for stream in others:
            self.device.order(self.stream, stream)

    def new_fault(self) -> DeviceArray:
        graphs.forbid_waiting(self.device, self.stream)
        fault = super().new_fault()
        self.device.call("cuMemsetD8Async", fault._address, 0, fault.nbytes, fault._place.stream)
        return fault

    def fault_error(self, source: CudaSource, fault: DeviceArray) -> Exception | None:
        site, index, rows = fault.numpy().tolist()
        return fault_error(index, rows, source.faults[site - 1]) if site else None


@functools.cache
def _allow_replays() -> None:
    native.calls().accept_device_arrays(DeviceArray, VECTOR_BYTES)


class WaitingBackend(CudaBackend):
    """For a call that waits in any case, and so need not compile a kernel to upload."""

    carries = False


class _Prober(WaitingBackend):
    probes_first = False


class StagingBackend(HostBackend):
    """Runs calls on host arrays on the thread's current GPU."""

    @property
    def target(self) -> TargetSpec:
        return gpu(device.get().arch)

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        WaitingBackend(device.get()).map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        WaitingBackend(device.get()).launch(function, grid, args)


def staging_backend() -> StagingBackend:
    """Raises CudaError unless there is a GPU, and an NVRTC that serves it."""
    nvrtc.check_arch(device.get().arch)
    return StagingBackend()
