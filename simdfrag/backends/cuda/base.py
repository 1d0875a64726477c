"""What a GPU backend does with a call, whether it then runs, lists or records the launches."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ...codegen.cuda.cu import CudaSource
from ...ir.dtypes import NDArray, as_dtype
from ...ir.nodes import Function, Shape
from ...targets import TargetSpec, gpu
from ..base import Backend, Grid, Tensor
from . import launches, plumbing
from .array import Allocator, Card, DeviceArray
from .driver import DEFAULT_STREAM
from .grids import program_shape
from .launches import Start
from .staging import Staging

MOST_CARRIED = 4096  # the bytes from the host that may go in the arguments of launches


class GpuBackend(Backend):
    """One stream of one GPU. It is the `Place` of the arrays that it makes."""

    device: Card
    stream: int = DEFAULT_STREAM
    allocator: Allocator | None = None
    identity: bytes | None = None
    """Those three, for the key of a replay; or None if its calls are not to be replayed."""
    carries = True
    """Whether a small upload goes in launches, which need no wait and can be captured."""

    @abc.abstractmethod
    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        """A new array in C order."""

    @abc.abstractmethod
    def transfer(self, to: DeviceArray, host: NDArray) -> None:
        """Fills a new contiguous array from one on the host, and waits."""

    @abc.abstractmethod
    def read(self, array: DeviceArray, low: int, high: int) -> NDArray:
        """The bytes between two offsets from an array's address, once they are computed."""

    @abc.abstractmethod
    def duplicate(self, to: DeviceArray, source: DeviceArray) -> None:
        """Fills a new contiguous array from another on its stream."""

    @abc.abstractmethod
    def export(self, array: DeviceArray, stream: int | None = None) -> None:
        """Readies an array for another library, and for work on its `stream` if that is known."""

    @abc.abstractmethod
    def prepare(self, function: Function) -> tuple[CudaSource, Sequence[int]]:
        """The source of a function, and the addresses of its tables."""

    @abc.abstractmethod
    def start(self, function: Function, start: Start, written: Sequence[Tensor]) -> None:
        """Starts one kernel."""

    def new_fault(self) -> DeviceArray:
        """Where a program that gathers or asserts is to report."""
        return self.allocate((3,), np.dtype(np.int64))

    def fault_error(self, source: CudaSource, fault: DeviceArray) -> Exception | None:
        """What the program has reported."""
        return None

    @property
    def target(self) -> TargetSpec:
        return gpu(self.device.arch)

    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> DeviceArray:
        if model is not None:
            order = sorted(range(len(shape)), key=lambda axis: -abs(model.strides[axis]))
            if order != sorted(order):
                dense = self.allocate(tuple(shape[axis] for axis in order), dtype)
                return dense.transpose(np.argsort(order))
        return self.allocate(shape, dtype)

    def upload(self, host: NDArray, skip: int = 0) -> DeviceArray:
        """A copy in C order, which starts `skip` bytes into its allocation."""
        packed = np.asarray(host, order="C")
        size = skip + packed.nbytes
        if self.carries and 0 < size <= MOST_CARRIED:
            memory = self._carry(bytes(skip) + packed.tobytes())
        else:
            memory = self.allocate((size,), np.dtype(np.uint8))
            self.transfer(memory[skip:], packed)
        fields = packed.shape, None, packed.dtype, memory._place, memory._owner
        return DeviceArray(memory._address + skip, *fields)

    def _carry(self, content: bytes) -> DeviceArray:
        count, step = -(-len(content) // 8), plumbing.PUT_WORDS
        words = np.frombuffer(content.ljust(8 * (count + step), b"\0"), np.int64)
        memory = self.allocate((count,), words.dtype)
        for first in range(0, count, step):
            scalars = (words[i, ...] for i in range(first, first + step))
            self.launch(plumbing.put(), (1, 1, 1), [memory[first:], *scalars])
        return memory

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        if outs[0].size:
            results = range(len(inputs), len(inputs) + len(outs))
            staging = Staging(self, [*inputs, *outs], [*function.arrays, *results], results)
            for start in launches.of_map(function, *self.prepare(function), staging.operands):
                self.start(function, start, staging.operands[len(inputs) :])
            staging.bring_back()

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        if not (instances := math.prod(grid)):
            return
        staging = Staging(self, args, function.arrays, function.written)
        source, tables = self.prepare(function)
        shape = program_shape(source, instances, self.device.arch, self.device.processors)
        fault = self.new_fault() if source.faults else None
        arenas = self.allocate((shape.arenas,), np.dtype(np.uint8)) if shape.arenas else None
        for first in shape.firsts:
            start = launches.of_program(grid, shape, tables, staging.operands, fault, arenas, first)
            self.start(function, start, [staging.operands[i] for i in function.written])
        error = None if fault is None else self.fault_error(source, fault)
        staging.bring_back()
        if error:
            raise error

    def copy(self, array: Tensor) -> DeviceArray:
        """In C order."""
        source, new = cast(DeviceArray, array), self.allocate(array.shape, array.dtype)
        if not source.flags.c_contiguous or new._place.stream != source._place.stream:
            bits = as_dtype(source.dtype).bits.numpy
            self.map(plumbing.identity(bits), [source.view(bits)], [new.view(bits)])
        elif source.size:
            self.duplicate(new, source)
        return new


def common_backend(arrays: Sequence[Tensor]) -> GpuBackend:
    """For a call on these device arrays: that of the first with an allocator, or a stream."""
    backends = [cast(GpuBackend, cast(DeviceArray, array)._place) for array in arrays]
    if len(ordinals := {backend.device.ordinal for backend in backends}) > 1:
        numbers = " and ".join(map(str, sorted(ordinals)))
        raise ValueError(
            f"the arrays of one call are on CUDA devices {numbers}; move them to one, "
            "as with sf.cuda.to_device(x, device=0)"
        )
    return max(backends, key=lambda b: 2 if b.allocator else b.stream != DEFAULT_STREAM)
