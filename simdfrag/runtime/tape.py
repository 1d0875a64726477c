"""Notes the native launches of one call, and makes of them a plan for csrc/python/plan.h."""

from __future__ import annotations

import itertools
import struct
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..ir.dtypes import BY_NUMPY, DType, NDArray
from . import native

LAUNCH, MAP, MAP_DENSE = range(3)
WORKSPACE = 0  # the number of its address
ALIGNMENT = 64

MAX_STEPS = 64
MAX_TEMPORARY_BYTES = 1 << 20
"""Past either, a call does so much work that Python's share is small."""

BRIEF_ELEMENTS = 1 << 11
"""Maps over no more than this keep the GIL: to hand it over could cost more than they do."""

Word = int | NDArray | tuple[NDArray]
"""A number, the address of an array, or in a tuple an input that may be a constant.

A program takes such a constant by value, and a map by its address.
"""


@dataclass(eq=False)
class _Region:
    """An argument or an allocation. The reference is weak, so temporaries die as they would."""

    array: weakref.ref[NDArray]
    address: int
    low: int
    high: int
    used: bool = False

    @classmethod
    def of(cls, array: NDArray) -> _Region:
        low = high = address = native.calls().address(array)
        if array.size:
            reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
            low += sum(reach for reach in reaches if reach < 0)
            high += sum(reach for reach in reaches if reach > 0) + array.itemsize
        return cls(weakref.ref(array), address, low, high)


@dataclass
class _Number:
    """A Python float, the array made of it, the types that it meets and the words that hold it."""

    value: float
    array: NDArray
    types: list[DType]
    words: list[int]


class Tape:
    """The launches of a call on `arrays`. The plan is to serve other values of `floats` too."""

    def __init__(self, arrays: Sequence[NDArray], floats: Sequence[float]) -> None:
        self._arguments = [*map(_Region.of, arrays)]
        self._allocations: list[_Region] = []
        self._floats = floats
        self._numbers: list[_Number] = []
        self._scalars: list[tuple[Any, _Region, int]] = []
        self._words: list[int] = []
        self._patches: list[tuple[int, _Region | None]] = []
        self._owners: list[Any] = []
        self._brief = True
        self._refused = False

    def refuse(self) -> None:
        """Says that the call did something that its launches would not repeat."""
        self._refused = True

    def refuse_shared(self, suspect: Callable[[NDArray], bool]) -> None:
        """Refuses if an argument that may be read on the host overlaps another.

        An array that was read on the host is noticed by no launch having used it. A launch on the
        other would hide that.
        """
        for a, b in itertools.permutations(self._arguments, 2):
            array = a.array()
            if array is not None and suspect(array) and a.low < b.high and b.low < a.high:
                self.refuse()

    def allocated(self, array: NDArray) -> None:
        if not self._refused:
            self._allocations.append(_Region.of(array))

    def converted(self, value: float, array: NDArray) -> None:
        """Says that `array` is a Python number, rounded."""
        if any(value is given for given in self._floats):
            self._numbers.append(_Number(value, array, [BY_NUMPY[array.dtype]], []))

    def checked(self, array: NDArray | None, dtype: DType) -> None:
        """Says that a scalar had to fit in `dtype`. None is one that was computed from others."""
        self._refused |= array is None and bool(self._floats)
        for number in self._numbers:
            if number.array is array:
                number.types.append(dtype)

    def read(self, scalar: Any, array: NDArray) -> None:
        """Says that `scalar` was taken out of `array`, to be returned."""
        region, offset = self._find(array)
        if region is None:
            self.refuse()
        else:
            self._scalars.append((scalar, region, offset))

    def step(
        self, head: tuple[int, int, int, bool], words: Sequence[Word], owner: Any, elements: float
    ) -> None:
        """Notes a launch. `head` is its kind, code, size and whether threads could share it."""
        # Once a scalar is on the host, it may be the source of what looks like a constant.
        self._refused |= bool(self._scalars) or len(self._owners) == MAX_STEPS
        if self._refused:
            return
        self._owners.append(owner)
        self._brief &= elements <= BRIEF_ELEMENTS
        start, constants = len(self._words), []
        self._words += (head[0], 0, *head[1:])
        for word in words:
            if isinstance(word, int):
                self._words.append(word)
                continue
            array = word[0] if isinstance(word, tuple) else word
            region, offset = self._find(array)
            constant = region is None and array is not word and not array.ndim
            if array is not word and head[0] == LAUNCH:
                self._refused |= not constant
                self._constant(array)
                continue
            if constant:
                constants.append((len(self._words), array))
            elif region is None and array.size:  # NumPy made it, from who knows what
                self.refuse()
            self._patches.append((len(self._words), region))
            self._words.append(offset)
        for place, array in constants:
            self._words[place] = 8 * len(self._words)
            self._constant(array)
        self._words[start + 1] = len(self._words) - start

    def _constant(self, array: NDArray) -> None:
        for number in self._numbers:
            if number.array is array:
                number.words.append(len(self._words))
        self._words.append(int.from_bytes(array.tobytes().ljust(8, b"\0"), "little", signed=True))

    def _find(self, array: NDArray) -> tuple[_Region | None, int]:
        """The region that holds an array, and how far into it the array starts."""
        own, found = _Region.of(array), None
        for region in (*self._arguments, *self._allocations) if array.size else ():
            if region.low <= own.low and own.high <= region.high and region.array() is not None:
                region.used, found = True, region
        return found, own.address - found.address if found else 0

    def plan(self, returned: Any) -> tuple[Any, ...]:
        """What csrc/python/calls.c stores after the key: nothing, if there can be no replay."""
        unused = any(region.low < region.high and not region.used for region in self._arguments)
        slots = self._slots()
        if self._refused or unused or slots is None or not self._owners:
            return ()
        several = type(returned) is tuple
        values = returned if several else () if returned is None else (returned,)
        new = [r for r in self._allocations if any(r.array() is v is not None for v in values)]
        places = {region: (i, 0) for i, region in enumerate([*self._arguments, *new], 1)}
        first = size = _aligned(8 * len(self._words))
        for region in self._allocations:
            if region not in places:
                places[region] = WORKSPACE, size
                size += _aligned(region.high - region.low)
        results = self._results(values, places)
        if results is None or size - first > MAX_TEMPORARY_BYTES:
            return ()
        words = list(self._words)
        patches: list[int] = []
        for word, owner in self._patches:
            base, offset = places[owner] if owner else (WORKSPACE, 0)
            words[word] += offset
            patches += (word, base)
        arrays: list[Any] = [region.array() for region in new]
        allocations = tuple((a.dtype, _pack([*a.shape, *a.strides])) for a in arrays)
        code = len(self._owners), _pack(words), _pack(patches), slots, size
        return *code, allocations, results, several, self._brief, tuple(self._owners)

    def _results(
        self, values: Sequence[Any], places: dict[_Region, tuple[int, int]]
    ) -> tuple[Any, ...] | None:
        results: list[Any] = []
        scalars = list(self._scalars)
        for value in values:
            if scalars and value is scalars[0][0]:
                _, region, offset = scalars.pop(0)
                results.append((value.dtype, places[region][0], places[region][1] + offset))
            elif found := [base for r, (base, _) in places.items() if base and r.array() is value]:
                results.append(found[0])
            else:
                return None
        return None if scalars else tuple(results)

    def _slots(self) -> bytes | None:
        """Where each float goes, if it went to one word and nothing else depends on its value."""
        slots = b""
        for value in self._floats:
            numbers = [number for number in self._numbers if number.value is value]
            if len(numbers) != 1 or len(numbers[0].words) != 1:
                return None
            (word,), types = numbers[0].words, numbers[0].types
            least = max(2.0**dtype.min_exponent for dtype in types)
            greatest = min(dtype.highest for dtype in types)
            own = types[0].precision, types[0].min_exponent, types[0].size
            slots += struct.pack("=4q2d", word, *own, least, greatest)
        return slots


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"={len(words)}q", *words)


taping: ContextVar[Tape | None] = ContextVar("simdfrag_tape", default=None)


def refuse() -> None:
    """Keeps the call in progress from being replayed."""
    if tape := taping.get():
        tape.refuse()


def fresh(array: NDArray) -> NDArray:
    """Marks a host array as new and unwritten, so that a replay can make its like."""
    if tape := taping.get():
        tape.allocated(array)
    return array
