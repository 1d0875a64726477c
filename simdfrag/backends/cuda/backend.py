"""The backends of GPUs: one for device arrays, and one that takes host arrays there and back."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...codegen.cuda.cu import CudaSource
from ...ir.dtypes import NDArray
from ...ir.eval.interpreter import fault_error
from ...ir.nodes import Function, Shape
from ...runtime import interrupts
from ...targets import TargetSpec, gpu
from ..base import Grid, HostBackend, Tensor
from . import device, loader, nvrtc
from .array import Allocator, DeviceArray
from .base import GpuBackend
from .device import DEFAULT_STREAM, Block, Device
from .launches import Start, value_of


@dataclasses.dataclass(frozen=True)
class CudaBackend(GpuBackend):
    """The one that runs its launches."""

    device: Device
    stream: int = DEFAULT_STREAM
    allocator: Allocator | None = None

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        size = math.prod(shape) * dtype.itemsize
        if self.allocator:
            address, owner = self.allocator.allocate(size, self.device.ordinal)
            return DeviceArray(address, shape, None, dtype, self, owner)
        # Someone else's stream may be destroyed before the new array is.
        block = Block(self.device.pool, size)
        return DeviceArray(block.address, shape, None, dtype, CudaBackend(self.device), block)

    def write(self, to: DeviceArray, host: int) -> None:
        self.device.upload(to.address, host, to.nbytes, to._place.stream)

    def read(self, array: DeviceArray, low: int, high: int) -> NDArray:
        content = np.empty(high - low, np.uint8)
        self.device.download(content, array.address + low, self.stream)
        return content

    def duplicate(self, to: DeviceArray, source: DeviceArray) -> None:
        words = (to.address, source.address, source.nbytes, source._place.stream)
        self.device.call("cuMemcpyDtoDAsync_v2", *words)

    def export(self, array: DeviceArray) -> None:
        if isinstance(array._owner, Block):
            array._owner.export()

    def prepare(self, function: Function) -> tuple[CudaSource, Sequence[int]]:
        loaded = loader.load(function, self.device)
        return loaded.source, loaded.tables

    def start(self, function: Function, start: Start, written: Sequence[Tensor]) -> None:
        """It runs after the work on the streams of its arrays, and before their later work."""
        entry = loader.load(function, self.device).entries[start.entry]
        others = {array._place.stream for array in start.arrays} - {self.stream}
        interrupts.launching()
        for stream in others:
            self.device.order(stream, self.stream)
        shape = start.blocks, start.threads, start.shared
        self.device.launch(entry, *shape, self.stream, [*map(value_of, start.words)])
        for stream in others:
            self.device.order(self.stream, stream)

    def new_fault(self) -> DeviceArray:
        fault = super().new_fault()
        self.device.call("cuMemsetD8Async", fault.address, 0, fault.nbytes, fault._place.stream)
        return fault

    def fault_error(self, source: CudaSource, fault: DeviceArray) -> Exception | None:
        site, index, rows = fault.numpy().tolist()
        return fault_error(index, rows, source.faults[site - 1]) if site else None


class StagingBackend(HostBackend):
    """Runs calls on host arrays on the thread's current GPU."""

    @property
    def target(self) -> TargetSpec:
        return gpu(device.get().arch)

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        CudaBackend(device.get()).map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        CudaBackend(device.get()).launch(function, grid, args)


def staging_backend() -> StagingBackend:
    """Raises CudaError unless there is a GPU, and an NVRTC that serves it."""
    nvrtc.check_arch(device.get().arch)
    return StagingBackend()
