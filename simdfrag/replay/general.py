"""A plan for all the calls that differ from one only in sizes, and pass the same guards."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ..backends import choice, layout
from ..backends.base import Tensor
from ..backends.cpu.backend import CpuBackend
from ..ir.dtypes import DType, NDArray
from ..ir.nodes import Shape
from . import sizes, views
from .plan import Encoded, Plan, Region, Unrepeatable, pack
from .recorder import Recorder
from .symbolic import Buffer, SymbolicArray, SymbolicNumber
from .views import View


class Family(NamedTuple):
    """What csrc/python/calls.c knows of a call's sizes, which are in the order of its key."""

    values: tuple[int, ...]
    varied: bytes  # whether each has differed from one call to another
    pairs: bytes  # the numbers of each two arrays whose extents meet


class General(NamedTuple):
    """What `store` in csrc/python/calls.c takes besides a plan."""

    registers: bytes
    code: bytes
    fills: bytes  # pairs of a word and the register that goes there


class _Plan(Plan):
    def _region(self, array: NDArray) -> Region:
        region = Region(lambda: array, 0, 0, 0, accounted=True)
        self._buffers[cast(SymbolicArray, array)._buffer] = region
        return region

    def __init__(self, arrays: Sequence[NDArray], floats: Sequence[float]) -> None:
        self._buffers: dict[Buffer, Region] = {}
        super().__init__(arrays, floats)

    def add_allocation(self, array: NDArray) -> None:
        super().add_allocation(array)
        self._allocations[-1].high = array.nbytes

    def _find(self, array: NDArray) -> tuple[Region | None, int]:
        if type(x := cast(object, array)) is not SymbolicArray or not x.size:
            return None, 0
        return self._buffers[x._buffer], x._offset

    def _fills(self, array: NDArray, region: Region) -> bool:
        found, offset = self._find(array)
        if found is not region or offset:
            return False
        return layout.reach(array) == (0, array.nbytes) == (0, region.high)

    def _word(self, array: NDArray) -> int:
        return array._word if isinstance(array, SymbolicNumber) else super()._word(array)


class SymbolicRecorder(Recorder):
    """Records a call on the symbolic twins of its arguments."""

    def __init__(self, cpu: CpuBackend, family: Family) -> None:
        super().__init__(cpu, Plan((), ()), may_trace=False)
        self._inputs, self._pairs = sizes.Inputs(family.values, family.varied), family.pairs
        self._given: list[NDArray] = []
        self._twins: dict[int, SymbolicArray] = {}

    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> Tensor:
        array = SymbolicArray(self, Buffer(), views.new(shape, dtype.itemsize, model), dtype)
        self._plan.add_allocation(array._for_launch())
        return array._for_launch()

    def expose(self, array: Tensor) -> Tensor:
        return array if isinstance(array, SymbolicArray) else super().expose(array)

    def twins(
        self, args: tuple[object, ...], keywords: dict[str, object], plan: Plan
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        """The arguments to record on, in place of those that `plan` was recorded on."""
        args = tuple(map(self._twin, args))
        keywords = {name: self._twin(value) for name, value in keywords.items()}
        if [*map(id, self._given)] != [*map(id, plan.arrays)]:
            raise Unrepeatable
        arrays = [self._twins[id(array)] for array in self._given]
        for i, j in zip(self._pairs[::2], self._pairs[1::2], strict=True):
            distance, first, second = self._inputs.take(), arrays[i]._buffer, arrays[j]._buffer
            first.distances[second], second.distances[first] = distance, -distance
        self._plan = _Plan([array._for_launch() for array in arrays], plan.floats)
        return args, keywords

    def _twin(self, value: object) -> object:
        """This meets the sizes in the order of `put_value` in csrc/python/key.h."""
        if type(value) is int and -(1 << 63) <= value < 1 << 63:
            return self._inputs.take(value)
        if type(value) is tuple or type(value) is list:
            return type(value)(map(self._twin, value))
        if type(value) is not np.ndarray:
            return value
        take = self._inputs.take
        view = View(tuple(map(take, value.shape)), tuple(map(take, value.strides)))
        self._given.append(value)
        twin = SymbolicArray(self, Buffer(), view, value.dtype, value.flags.writeable)
        return self._twins.setdefault(id(value), twin)

    def generalize(self, returned: object, exact: Encoded) -> tuple[Encoded, General]:
        """The plan and its program, if for this call they come to `exact`."""
        encoded, tape = self._plan.encode(returned), self._inputs.tape
        fills = {i: sizes.register_of(x) for i, x in enumerate(encoded.words) if sizes.is_open(x)}
        encoded = encoded._replace(words=[*map(sizes.value_of, encoded.words)])
        if self.refused or self._resolved(encoded) != self._resolved(exact):
            raise Unrepeatable
        code = tape.code(fills.values())
        places = [number for fill in fills.items() for number in fill]
        return encoded, General(pack(tape.values), _pack_shorts(code), pack(places))

    def _resolved(self, plan: Encoded) -> Encoded:
        """With the addresses of the arguments put in, as a view may lie in more than one."""
        words, patches = [*plan.words], []
        for word, base in plan.patches:
            if 0 < base <= len(self._given):
                words[word] += layout.address(self._given[base - 1])
            else:
                patches.append((word, base))
        return plan._replace(words=words, patches=patches)

    def close(self) -> None:
        self._inputs.close()


def symbolic_number(size: int, rounded: NDArray, dtype: DType) -> NDArray:
    """A `Size` in an element type, where `rounded` is that for the call being recorded."""
    recording = cast(Recorder, choice.current())
    return SymbolicNumber(recording, rounded, sizes.word_of(size, rounded, dtype))._for_launch()


def _pack_shorts(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"={len(numbers)}H", *numbers)
