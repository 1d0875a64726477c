"""Notes what a call on device arrays would launch, for csrc/python/gpu_plan.h. Nothing runs.

The body of an op gets the arrays themselves. It can reach their elements and addresses only
through a backend or `choice.no_replay`, and so cannot do anything unnoticed.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from ..backends import choice, layout
from ..backends.base import Backend, Grid, Number, Tensor
from ..backends.cuda import loader
from ..backends.cuda.array import DeviceArray
from ..backends.cuda.backend import CudaBackend
from ..backends.cuda.base import GpuBackend
from ..backends.cuda.dry import Diverting, DryBackend
from ..backends.cuda.launches import Address, Start, value_of
from ..backends.cuda.pool import block_size
from ..codegen.cuda.cu import CudaSource
from ..ir.dtypes import NDArray
from ..ir.nodes import Function, Shape
from .plan import MAX_RESULTS, MAX_STEPS, Encoded, Unrepeatable, slot_for

# In the order of `gpu_head`.
_FUNCTIONS = "cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuLaunchKernel", "cuCtxPopCurrent_v2"


@dataclasses.dataclass(eq=False)
class _Allocation:
    array: DeviceArray
    first: int  # the steps from this one to the last may use it
    last: int = -1

    @property
    def size(self) -> int:
        return block_size(self.array.nbytes)


class _Recorder(DryBackend):
    """Takes the place of `real`, or raises `Unrepeatable`."""

    def __init__(
        self, real: CudaBackend, arrays: Sequence[DeviceArray], floats: Sequence[float]
    ) -> None:
        self.device, self.stream, self.allocator = real.device, real.stream, real.allocator
        self._real, self._arrays, self.floats = real, arrays, floats
        self._words = [real.device.context, real.stream, *map(real.device.driver.entry, _FUNCTIONS)]
        self._patches: list[tuple[int, int | _Allocation]] = []
        self._numbers: list[tuple[Number, int]] = []
        self._allocations: dict[object, _Allocation] = {}  # by owner
        self._steps = self._written = 0
        self.refused = False
        """Whether it has raised, in case the body caught that."""

    def close(self) -> None:
        """Its arrays refer to it, and that cycle would keep the caller's memory for a while."""
        self._allocations.clear()
        self._patches.clear()

    def no_replay(self, *args: Any, **keywords: Any) -> NoReturn:
        self.refused = True
        raise Unrepeatable

    transfer = read = duplicate = export = new_fault = no_replay

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        if self.stream and not self.allocator:  # the pool's memory is of another stream
            self.no_replay()
        array = super().allocate(shape, dtype)
        self._allocations[array._owner] = _Allocation(array, self._steps)
        return array

    def upload(self, host: NDArray, skip: int = 0) -> DeviceArray:
        if self.floats:  # it may have been made from one
            self.no_replay()
        return super().upload(host, skip)

    def prepare(self, function: Function) -> tuple[CudaSource, Sequence[int]]:
        return self._real.prepare(function)

    def start(self, function: Function, start: Start, written: Sequence[Tensor]) -> None:
        if self._steps == MAX_STEPS:
            self.no_replay()
        device = self._real.device
        entry = loader.load(function, device).entries[start.entry]
        device.allow_shared(entry, start.shared)
        head = entry, start.blocks, start.threads, start.shared
        self._words += 1 + len(head) + len(start.words), *head
        for word in start.words:
            value = value_of(word)
            if isinstance(word, Number):
                self._numbers.append((word, len(self._words)))
            elif isinstance(word, Address):
                value = self._relative(word.array, value) if word.array.size else 0
            self._words.append(value)
        for number, argument in enumerate(self._arrays):
            self._written |= any(layout.overlap(out, argument) for out in written) << number
        self._steps += 1

    def _relative(self, array: DeviceArray, address: int) -> int:
        """The next word, for an address in `array`. A patch adds the rest."""
        if array._place is self:
            allocation = self._allocations[array._owner]
            allocation.last = self._steps
            self._patches.append((len(self._words), allocation))
            return address - layout.address(allocation.array)
        # If several hold it, the key has their distances.
        for number, argument in enumerate(self._arrays, 1):
            if layout.lies_in(array, argument):
                self._patches.append((len(self._words), number))
                return address - layout.address(argument)
        self.no_replay()

    def encode(self, returned: object) -> Encoded:
        several = type(returned) is tuple
        values = cast(tuple[object, ...], returned if several else (returned,))
        if returned is None:
            values = ()
        elif not 0 < len({*map(id, values)}) == len(values):
            raise Unrepeatable
        new = {id(x): x for x in values if type(x) is DeviceArray and x._place is self}
        for array in new.values():
            self._allocations[array._owner].last = self._steps
        places, blocks = self._share_blocks()
        if self.refused or not self._steps or len(blocks) > MAX_RESULTS:
            raise Unrepeatable

        def result(value: object) -> int | tuple[object, ...]:
            if (array := new.get(id(value))) is not None and array.size:
                allocation = self._allocations[array._owner]
                offset = layout.address(array) - layout.address(allocation.array)
                fields = array.shape, array.strides, array.dtype, array._writable
                return places[allocation], offset, *fields
            for number, argument in enumerate(self._arrays, 1):
                if argument is value:
                    return number
            raise Unrepeatable

        device = self._real.device

        def raise_error(function: int, code: int) -> NoReturn:
            raise device.driver.error(_FUNCTIONS[function], code)

        return Encoded(
            steps=self._steps,
            words=self._words,
            patches=[(i, to if isinstance(to, int) else places[to]) for i, to in self._patches],
            slots=b"".join(slot_for(value, self._numbers) for value in self.floats),
            allocations=tuple((x.size, x.array.shape, x.array.dtype) for x in blocks),
            results=tuple(map(result, values)),
            written=self._written,
            several=several,
            uninterruptible=False,  # no handler runs between its launches
            owners=(None if self.allocator else device.pool.shelf, raise_error),
        )

    def _share_blocks(self) -> tuple[dict[_Allocation, int], list[_Allocation]]:
        """The number of each allocation's address, and the last allocation to have each.

        One takes over from another of its size that is done with, as in the pool. So a replay
        needs no block that the call in Python has not left there.
        """
        places, blocks = dict[_Allocation, int](), list[_Allocation]()
        for this in self._allocations.values():
            if this.last >= 0 and this.size:
                free = (
                    i for i, x in enumerate(blocks) if x.size == this.size and x.last < this.first
                )
                place = next(free, len(blocks))
                blocks[place : place + 1] = [this]
                places[this] = 1 + len(self._arrays) + place
        return places, blocks


class _Host(Diverting):
    """What the call does on the host follows from its signature, unless a float goes into it."""

    gpu: _Recorder

    def no_replay(self) -> NoReturn:
        self.gpu.no_replay()

    def on(self, other: Backend) -> Backend:
        return self.gpu if isinstance(other, GpuBackend) else self.no_replay()

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        if self.gpu.floats:
            self.no_replay()
        super().map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        if self.gpu.floats:
            self.no_replay()
        super().launch(function, grid, args)


def record(
    host: Backend, arrays: Sequence[Tensor], floats: Sequence[float], call: Callable[[], object]
) -> Encoded:
    """The plan of a call whose arrays are all of one place."""
    resident = cast(Sequence[DeviceArray], arrays)
    recorder = _Recorder(cast(CudaBackend, resident[0]._place), resident, floats)
    with contextlib.closing(recorder), choice.using(_Host(host, recorder)):
        return recorder.encode(call())
