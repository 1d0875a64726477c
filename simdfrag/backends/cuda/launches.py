"""The grid and the words of each launch. codegen/cuda/ defines the words."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import cast

import numpy as np

from ...codegen.cuda.cu import MAX_RANK, VECTOR_BYTES
from ...ir.eval.interpreter import fault_error
from ...ir.nodes import Function
from ...runtime import interrupts
from ...targets import WARP
from .. import strides
from ..base import Grid, Tensor
from ..layout import as_word, broadcast_strides
from . import loader
from .array import DeviceArray, Place
from .grids import MAX_BLOCKS, program_shape

BLOCK_THREADS = 256  # of a lane-wise function
STRIDED_ELEMENTS = 2  # for each thread


def _launch(
    place: Place,
    arrays: Sequence[DeviceArray],
    entry: int,
    shape: tuple[int, int, int],
    words: Sequence[int],
) -> None:
    """Runs a kernel after the work on the streams of its arrays, and before their later work."""
    others = {array._place.stream for array in arrays} - {place.stream}
    interrupts.launching()
    for stream in others:
        place.device.order(stream, place.stream)
    place.device.launch(entry, *shape, place.stream, words)
    for stream in others:
        place.device.order(place.stream, stream)


def run_map(place: Place, function: Function, operands: Sequence[Tensor]) -> None:
    """`operands` are the inputs and then the results. Only scalars are on the host."""
    loaded = loader.load(function, place.device)
    inputs = operands[: len(function.params)]
    arrays = [x for x in operands if isinstance(x, DeviceArray)]
    axes = _axes(arrays)
    inner, outer = axes[:MAX_RANK], axes[MAX_RANK:]
    count = math.prod(length for length, _ in inner)
    contiguous = len(axes) == 1 and axes[0][1] == [array.itemsize for array in arrays]
    if contiguous and not any(array.address % VECTOR_BYTES for array in arrays):
        entry, elements, walk = loaded.entries["sf_dense"], loaded.source.elements, []
    else:
        entry, elements = loaded.entries["sf_strided"], STRIDED_ELEMENTS
        padded = inner + [(0, [0] * len(arrays))] * (MAX_RANK - len(inner))
        walk = [len(inner), *(length for length, _ in padded)]
        walk += [steps[i] for i in range(len(arrays)) for _, steps in padded]
    warps = -(-count // (elements * WARP))
    threads = min(BLOCK_THREADS, warps * WARP)
    shape = (min(MAX_BLOCKS, -(-warps * WARP // threads)), threads, 0)
    for index in itertools.product(*(range(length) for length, _ in outer)):
        at = (
            array.address + sum(map(operator.mul, index, (steps[i] for _, steps in outer)))
            for i, array in enumerate(arrays)
        )
        words = [next(at) if isinstance(x, DeviceArray) else as_word(x) for x in inputs]
        _launch(place, arrays, entry, shape, [count, *words, *loaded.tables, *at, *walk])


def _axes(arrays: Sequence[DeviceArray]) -> list[strides.Axis]:
    """The fewest axes, innermost first, that walk the last array in memory order."""
    shape = arrays[-1].shape
    steps = [broadcast_strides(array, len(shape)) for array in arrays]
    axes = [(length, [own[axis] for own in steps]) for axis, length in enumerate(shape)]
    axes.sort(key=lambda axis: abs(axis[1][-1]))
    return strides.join(axes) or [(1, [array.itemsize for array in arrays])]


def run_program(
    place: Place, function: Function, grid: Grid, args: Sequence[Tensor]
) -> Exception | None:
    """Returns the error of a gather or an assert. Only a program that has one is waited for."""
    loaded, instances = loader.load(function, place.device), math.prod(grid)
    source, words = loaded.source, list(grid)
    for arg in args:
        if isinstance(arg, DeviceArray):
            words += (arg.address, *arg.shape, *arg.strides)
        else:
            words.append(as_word(arg))

    shape = program_shape(source, instances, place.device.arch, place.device.processors)
    fault = arena = None
    if source.faults:
        fault = place.empty((3,), np.dtype(np.int64))
        place.device.call("cuMemsetD8Async", fault.address, 0, fault.nbytes, fault._place.stream)
    if shape.arenas:
        arena = place.empty((shape.arenas,), np.dtype(np.uint8))
    words += (*loaded.tables, *(0 if x is None else x.address for x in (fault, arena)))
    used = [x for x in (*args, fault, arena) if isinstance(x, DeviceArray)]
    _launch(place, used, loaded.entries["sf_grid"], shape[:3], words)
    if fault is None:
        return None
    site, index, rows = cast(list[int], fault.numpy().tolist())
    return fault_error(index, rows, source.faults[site - 1]) if site else None
