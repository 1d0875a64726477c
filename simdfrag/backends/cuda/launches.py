"""The grid and the words of each launch, as data. codegen/cuda/ defines the words."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ...codegen.cuda.cu import BLOCK_THREADS, MAX_BLOCKS, MAX_RANK, VECTOR_BYTES, CudaSource
from ...ir.nodes import Function
from ...targets import WARP
from .. import layout, strides
from ..base import Grid, Tensor
from .array import DeviceArray
from .grids import ProgramShape

STRIDED_ELEMENTS = 2  # for each thread


class Address(NamedTuple):
    """So many bytes past the first element of an array."""

    array: DeviceArray
    offset: int = 0


Word: TypeAlias = int | Address | Tensor
"""A host array has no axes, and stands for its bits."""


class Start(NamedTuple):
    """What the driver is told to start one kernel."""

    entry: str
    blocks: int
    threads: int
    shared: int
    words: Sequence[Word]

    @property
    def arrays(self) -> list[DeviceArray]:
        return [word.array for word in self.words if isinstance(word, Address)]


def value_of(word: Word) -> int:
    if isinstance(word, Address):
        return layout.address(word.array) + word.offset
    return word if isinstance(word, int) else layout.as_word(word)


def of_map(
    function: Function, source: CudaSource, tables: Sequence[int], operands: Sequence[Tensor]
) -> Iterator[Start]:
    """`operands` are the inputs and then the results. Only scalars are on the host."""
    inputs = operands[: len(function.params)]
    arrays = [x for x in operands if isinstance(x, DeviceArray)]
    axes = _axes(arrays)
    inner, outer = axes[:MAX_RANK], axes[MAX_RANK:]
    count = math.prod(length for length, _ in inner)
    contiguous = len(axes) == 1 and axes[0][1] == [array.itemsize for array in arrays]
    if contiguous and not any(layout.address(array) % VECTOR_BYTES for array in arrays):
        entry, elements, walk = "sf_dense", source.elements, []
    else:
        entry, elements = "sf_strided", STRIDED_ELEMENTS
        padded = inner + [(0, [0] * len(arrays))] * (MAX_RANK - len(inner))
        walk = [len(inner), *(length for length, _ in padded)]
        walk += [steps[i] for i in range(len(arrays)) for _, steps in padded]
    warps = -(-count // (elements * WARP))
    threads = min(BLOCK_THREADS, warps * WARP)
    blocks = min(MAX_BLOCKS, -(-warps * WARP // threads))
    for index in itertools.product(*(range(length) for length, _ in outer)):
        at = (
            Address(array, sum(map(operator.mul, index, (steps[i] for _, steps in outer))))
            for i, array in enumerate(arrays)
        )
        words = [next(at) if isinstance(x, DeviceArray) else x for x in inputs]
        yield Start(entry, blocks, threads, 0, [count, *words, *tables, *at, *walk])


def _axes(arrays: Sequence[DeviceArray]) -> list[strides.Axis]:
    """The fewest axes, innermost first, that walk the last array in memory order."""
    shape = arrays[-1].shape
    steps = [layout.broadcast_strides(array, len(shape)) for array in arrays]
    axes = [(length, [own[axis] for own in steps]) for axis, length in enumerate(shape)]
    axes.sort(key=lambda axis: abs(axis[1][-1]))
    return strides.join(axes) or [(1, [array.itemsize for array in arrays])]


def of_program(
    grid: Grid,
    shape: ProgramShape,
    tables: Sequence[int],
    args: Sequence[Tensor],
    fault: DeviceArray | None,
    arenas: DeviceArray | None,
    first: int,
) -> Start:
    words: list[Word] = [*grid]
    for arg in args:
        words += (Address(arg), *arg.shape, *arg.strides) if isinstance(arg, DeviceArray) else [arg]
    words += (*tables, *(0 if x is None else Address(x) for x in (fault, arenas)), first)
    return Start("sf_grid", shape.blocks, shape.threads, shape.shared, words)
