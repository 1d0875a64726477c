"""The steps of one call, made independent of its addresses, for csrc/python/plan.h."""

from __future__ import annotations

import struct
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ..backends import layout
from ..backends.base import Number, Tensor
from ..backends.cpu.steps import Input, Kind, Step
from ..ir.dtypes import NDArray
from .stand_ins import ScalarStandIn, array_of, is_plain_array

WORKSPACE = 0  # the number of its address
ALIGNMENT = 64
MAX_RESULTS = 64  # as in plan.h

MAX_STEPS = 64
MAX_TEMPORARY_BYTES = 1 << 20
"""Past either, a call does so much work that Python's share is small."""

HEAD = 2  # the words before the first step: the bytes of the workspace, and the elements of work
UNKNOWN_WORK = 1 << 40  # elements


class Unrepeatable(BaseException):
    """No plan can stand for this call. It passes through a body's `except Exception`."""


class Encoded(NamedTuple):
    """A plan as csrc/python/plan.h has it. All that depends on a size is among the words."""

    steps: int
    words: Sequence[int]
    patches: Sequence[tuple[int, int]]  # a word, and the number of the address to add to it
    slots: bytes  # where the floats go
    allocations: tuple[tuple[object, ...], ...]  # these two as plan.h or gpu_plan.h says
    results: tuple[int | tuple[object, ...], ...]
    written: int  # a bit for each argument
    several: bool
    uninterruptible: bool
    owners: tuple[object, ...]

    def packed(self) -> tuple[object, ...]:
        """For `store` in csrc/python/calls.c."""
        patches = [number for patch in self.patches for number in patch]
        return self.steps, pack(self.words), pack(patches), *self[3:]


@dataclass(eq=False)
class Region:
    """An argument or an allocation. The reference is weak, so temporaries die as they would."""

    array: Callable[[], NDArray | None]
    address: int
    low: int
    high: int
    accounted: bool = False  # whether a launch or a stand-in has had it

    @classmethod
    def of(cls, array: NDArray) -> Region:
        address, (low, high) = layout.address(array), layout.reach(array)
        return cls(weakref.ref(array), address, address + low, address + high)


class Plan:
    """For a call on `arrays`. It is to serve other values of `floats` too."""

    def __init__(self, arrays: Sequence[NDArray], floats: Sequence[float]) -> None:
        self.arrays, self.floats = arrays, floats
        self._arguments = [*map(self._region, arrays)]
        self._allocations: list[Region] = []
        self._words = [0] * HEAD
        self._patches: list[tuple[int, Region | None]] = []
        self._numbers: list[tuple[Number, int]] = []  # each with the word that holds it
        self._owners: list[object] = []
        self._written = 0
        self._work = 0

    def _region(self, array: NDArray) -> Region:
        return Region.of(array)

    def add_allocation(self, array: NDArray) -> None:
        self._allocations.append(self._region(array))

    def account_for(self, array: NDArray) -> None:
        """Says that any touch of this array's elements will be noticed."""
        self._find(array)

    def add_step(self, step: Step, written: Iterable[Tensor]) -> None:
        if len(self._owners) == MAX_STEPS:
            raise Unrepeatable
        self._owners.append(step.owner)
        self._work += UNKNOWN_WORK if step.elements is None else step.elements
        for out in written:
            for number, argument in enumerate(self.arrays):
                self._written |= layout.overlap(out, argument) << number
        start, constants = len(self._words), []
        self._words += (step.kind, 0, step.code, step.size, step.parts, step.large)
        for word in step.words:
            if isinstance(word, int):
                self._words.append(word)
                continue
            array = cast(NDArray, word.array if isinstance(word, Input) else word)
            region, offset = self._find(array)
            is_constant = isinstance(word, Input) and region is None and not array.ndim
            if isinstance(word, Input) and step.kind is Kind.LAUNCH:
                if not is_constant:  # an earlier launch computed it
                    raise Unrepeatable
                self._add_constant(array)
                continue
            if is_constant:
                constants.append((len(self._words), array))
            elif region is None and array.size:  # NumPy made it, from who knows what
                raise Unrepeatable
            self._patches.append((len(self._words), region))
            self._words.append(offset)
        for place, array in constants:
            self._words[place] = 8 * len(self._words)
            self._add_constant(array)
        self._words[start + 1] = len(self._words) - start

    def _add_constant(self, array: NDArray) -> None:
        if isinstance(array, Number):
            self._numbers.append((array, len(self._words)))
        self._words.append(self._word(array))

    def _word(self, array: NDArray) -> int:
        return layout.as_word(array)

    def _find(self, array: NDArray) -> tuple[Region | None, int]:
        """The region that holds an array, and how far into it the array starts."""
        own, found = Region.of(array), None
        for region in (*self._arguments, *self._allocations) if array.size else ():
            if region.low <= own.low and own.high <= region.high and region.array() is not None:
                region.accounted, found = True, region
        return found, own.address - found.address if found else 0

    def encode(self, returned: object) -> Encoded:
        if not self._owners or any(r.low < r.high and not r.accounted for r in self._arguments):
            raise Unrepeatable
        several = type(returned) is tuple
        values = cast(tuple[object, ...], returned if several else (returned,))
        if returned is None:
            values = ()
        elif not 0 < len(values) <= MAX_RESULTS:
            raise Unrepeatable
        new = self._new_arrays(values)
        arrays = [*self.arrays, *new.values()]
        words, patches, allocations = [*self._words], [*self._patches], []
        for array in new.values():
            allocations.append((array.dtype, array.ndim, len(words)))
            words += *array.shape, *array.strides
        results = tuple(self._result(value, arrays, words, patches) for value in values)
        places = {region: (i, 0) for i, region in enumerate([*self._arguments, *new], 1)}
        first = size = _aligned(8 * len(words))
        for region in self._allocations:
            if region not in places:
                places[region] = WORKSPACE, size
                size += _aligned(region.high - region.low)
        if size - first > MAX_TEMPORARY_BYTES:
            raise Unrepeatable
        words[:HEAD] = size, self._work
        bases = []
        for word, owner in patches:
            base, offset = places[owner] if owner else (WORKSPACE, 0)
            words[word] += offset
            bases.append((word, base))
        return Encoded(
            steps=len(self._owners),
            words=words,
            patches=bases,
            slots=b"".join(slot_for(value, self._numbers) for value in self.floats),
            allocations=tuple(allocations),
            results=results,
            written=self._written,
            several=several,
            uninterruptible=any(array_of(v) is out for v in values for out in self.arrays),
            owners=tuple(self._owners),
        )

    def _new_arrays(self, values: Iterable[object]) -> dict[Region, NDArray]:
        """The results that fill an allocation, as it was made or in another shape."""
        new: dict[Region, NDArray] = {}
        for array in map(array_of, values):
            if is_plain_array(array) and array.flags.writeable:
                for region in self._allocations:
                    if region.array() is array or self._fills(array, region):
                        new.setdefault(region, array)
        return new

    def _fills(self, array: NDArray, region: Region) -> bool:
        own, extent = Region.of(array), (region.low, region.high)
        dense = extent == (own.low, own.high) == (own.address, own.address + array.nbytes)
        return dense and array.size > 0 and region.array() is not None

    def _result(
        self,
        value: object,
        arrays: Sequence[NDArray],
        words: list[int],
        patches: list[tuple[int, Region | None]],
    ) -> int | tuple[np.dtype[Any], int]:
        """The number of an array, or the type of a scalar and a new word for its address."""
        if type(value) is ScalarStandIn:
            region, offset = self._find(value._array)
            if region:
                patches.append((len(words), region))
                words.append(offset)
                return value._array.dtype, len(words) - 1
        for number, array in enumerate(arrays, 1):
            if array is array_of(value):
                return number
        raise Unrepeatable


def slot_for(value: float, numbers: Iterable[tuple[Number, int]]) -> bytes:
    """Where a float goes, if it went to one word and nothing else depends on its value."""
    uses = [(number, word) for number, word in numbers if number.value is value]
    if len(uses) != 1 or uses[0][0].inspected:
        raise Unrepeatable
    number, word = uses[0]
    least = max(2.0**dtype.min_exponent for dtype in number.types)
    greatest = min(dtype.highest for dtype in number.types)
    own = number.types[0]
    return struct.pack("=4q2d", word, own.precision, own.min_exponent, own.size, least, greatest)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"={len(words)}q", *words)
