"""The backends of GPUs: one for device arrays, and one that takes host arrays there and back."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ...ir.dtypes import NDArray, as_dtype
from ...ir.nodes import EACH, Function, Location, Node, Shape
from ...targets import TargetSpec, gpu
from ..base import Backend, Grid, HostBackend, Tensor
from . import device, launches, nvrtc
from .array import Allocator, DeviceArray
from .device import DEFAULT_STREAM, Block, Device
from .staging import Staging


@dataclasses.dataclass(frozen=True)
class CudaBackend(Backend):
    """One stream of one GPU. It is the `Place` of the arrays that it makes."""

    device: Device
    stream: int = DEFAULT_STREAM
    allocator: Allocator | None = None

    @property
    def target(self) -> TargetSpec:
        return gpu(self.device.arch)

    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> DeviceArray:
        if model is not None:
            order = sorted(range(len(shape)), key=lambda axis: -abs(model.strides[axis]))
            if order != sorted(order):
                dense = self.empty(tuple(shape[axis] for axis in order), dtype)
                return dense.transpose(np.argsort(order))
        size = math.prod(shape) * dtype.itemsize
        if self.allocator:
            address, owner = self.allocator.allocate(size, self.device.ordinal)
            return DeviceArray(address, shape, None, dtype, self, owner)
        # Someone else's stream may be destroyed before the new array is.
        block = Block(self.device.pool, size)
        return DeviceArray(block.address, shape, None, dtype, CudaBackend(self.device), block)

    def upload(self, host: NDArray) -> DeviceArray:
        packed = np.asarray(host, order="C")
        array = self.empty(packed.shape, packed.dtype)
        self.device.upload(array.address, packed.ctypes.data, array.nbytes, array._place.stream)
        return array

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        if outs[0].size:
            results = range(len(inputs), len(inputs) + len(outs))
            staging = Staging(self, [*inputs, *outs], [*function.arrays, *results], results)
            launches.run_map(self, function, staging.operands)
            staging.bring_back()

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        if math.prod(grid):
            staging = Staging(self, args, function.arrays, function.written)
            fault = launches.run_program(self, function, grid, staging.operands)
            staging.bring_back()
            if fault:
                raise fault

    def copy(self, array: Tensor) -> DeviceArray:
        """In C order."""
        source, new = cast(DeviceArray, array), self.empty(array.shape, array.dtype)
        if not source.flags.c_contiguous or new._place.stream != source._place.stream:
            bits = as_dtype(source.dtype).bits.numpy
            self.map(_identity(bits), [source.view(bits)], [new.view(bits)])
        elif source.size:
            words = (new.address, source.address, source.nbytes, source._place.stream)
            self.device.call("cuMemcpyDtoDAsync_v2", *words)
        return new


@functools.cache
def _identity(dtype: np.dtype[Any]) -> Function:
    lanes = Node("param", (), as_dtype(dtype), (EACH,), None, Location(__file__, 0))
    return Function("copy", [lanes], [], [lanes])


def common_backend(arrays: Sequence[Tensor]) -> CudaBackend:
    """For a call on these device arrays: that of the first with an allocator, or a stream."""
    backends = [cast(CudaBackend, cast(DeviceArray, array)._place) for array in arrays]
    if len(ordinals := {backend.device.ordinal for backend in backends}) > 1:
        numbers = " and ".join(map(str, sorted(ordinals)))
        raise ValueError(
            f"the arrays of one call are on CUDA devices {numbers}; move them to one, "
            "as with sf.cuda.to_device(x, device=0)"
        )
    return max(backends, key=lambda b: 2 if b.allocator else b.stream != DEFAULT_STREAM)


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
