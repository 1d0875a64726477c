"""Launches lane-wise functions and programs. codegen/cuda.py defines the words that they take."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...codegen.cuda.cu import MAX_RANK, VECTOR_BYTES
from ...ir.dtypes import BY_NAME, NDArray
from ...ir.eval.interpreter import bad_index
from ...ir.nodes import EACH, Function, Location, Node
from ...runtime.arrays import broadcast_strides
from ...targets import WARP, gpu
from . import device, layout
from .array import DeviceArray, Place, common_place
from .loader import Loaded
from .staging import Staging

BLOCK_THREADS = 256  # of a lane-wise function
BLOCK_WARPS = 4  # of a program
MAX_BLOCKS = 1 << 20  # kernels loop over whatever is beyond
STRIDED_ELEMENTS = 2  # for each thread
ARENA_WARPS = 16  # for each multiprocessor, when instances work in device memory
ARENA_LIMIT = 1 << 28


class Runner:
    """A function on whichever device its arrays are."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._is_array = [param.op == "array" or bool(param.shape) for param in function.params]
        self._loaded: dict[device.Device, Loaded] = {}

    def _prepare(
        self, arrays: Sequence[Any], written: Collection[int]
    ) -> tuple[Place, Loaded, Staging]:
        resident = [array for array in arrays if isinstance(array, DeviceArray)]
        place = common_place(resident) if resident else Place(device.get())
        if place.device not in self._loaded:
            self._loaded[place.device] = Loaded(self._function, place.device)
        return place, self._loaded[place.device], Staging(place, arrays, written)


def _launch(
    place: Place,
    arrays: Sequence[DeviceArray],
    entry: int,
    shape: tuple[int, int, int],
    words: Sequence[int],
) -> None:
    """Runs a kernel after the work on the streams of its arrays, and before their later work."""
    others = {array._place.stream for array in arrays} - {place.stream}
    for stream in others:
        place.device.order(stream, place.stream)
    place.device.launch(entry, *shape, place.stream, words)
    for stream in others:
        place.device.order(place.stream, stream)


def _bits(scalar: NDArray) -> int:
    return int.from_bytes(scalar.tobytes().ljust(8, b"\0"), "little", signed=True)


class LanewiseRunner(Runner):
    def run(self, inputs: Sequence[Any], outs: Sequence[Any], dense: bool) -> None:
        if not outs[0].size:
            return
        given = [*itertools.compress(inputs, self._is_array), *outs]
        place, loaded, staging = self._prepare(given, range(len(given) - len(outs), len(given)))
        arrays = staging.arrays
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
            walk += [strides[i] for i in range(len(arrays)) for _, strides in padded]
        warps = -(-count // (elements * WARP))
        threads = min(BLOCK_THREADS, warps * WARP)
        shape = (min(MAX_BLOCKS, -(-warps * WARP // threads)), threads, 0)
        for index in itertools.product(*(range(length) for length, _ in outer)):
            at = (
                array.address + sum(map(operator.mul, index, (steps[i] for _, steps in outer)))
                for i, array in enumerate(arrays)
            )
            pairs = zip(inputs, self._is_array, strict=True)
            words = [next(at) if is_array else _bits(arg) for arg, is_array in pairs]
            _launch(place, arrays, entry, shape, [count, *words, *loaded.tables, *at, *walk])
        staging.bring_back()


def _axes(arrays: Sequence[DeviceArray]) -> list[layout.Axis]:
    """The fewest axes, innermost first, that walk the last array in memory order."""
    shape = arrays[-1].shape
    strides = [broadcast_strides(array, len(shape)) for array in arrays]
    axes = [(length, [steps[axis] for steps in strides]) for axis, length in enumerate(shape)]
    axes.sort(key=lambda axis: abs(axis[1][-1]))
    return layout.join(axes) or [(1, [array.itemsize for array in arrays])]


class ProgramRunner(Runner):
    def __init__(self, function: Function, written: Collection[int]) -> None:
        super().__init__(function)
        self._written = [sum(self._is_array[:i]) for i in written]

    def run(self, grid: tuple[int, int, int], args: Sequence[Any]) -> None:
        instances = math.prod(grid)
        if not instances:
            return
        given = [*itertools.compress(args, self._is_array)]
        place, loaded, staging = self._prepare(given, self._written)
        source, arrays = loaded.source, iter(staging.arrays)
        words = list(grid)
        for arg, is_array in zip(args, self._is_array, strict=True):
            if is_array:
                array = next(arrays)
                words += (array.address, *array.shape, *array.strides)
            else:
                words.append(_bits(arg))

        warps, blocks = min(BLOCK_WARPS, instances), MAX_BLOCKS
        if source.arena and source.shared:
            warps = min(warps, gpu(place.device.arch).l1_bytes // source.arena)
        elif source.arena:
            most = min(ARENA_WARPS * place.device.processors, ARENA_LIMIT // source.arena)
            blocks = max(1, most // warps)
        blocks = min(blocks, -(-instances // warps))
        shared = source.arena * warps if source.shared else 0

        fault = arena = None
        if source.gathers:
            fault = place.empty((3,), np.int64)
            place.device.call(
                "cuMemsetD8Async", fault.address, 0, fault.nbytes, fault._place.stream
            )
        if source.arena and not source.shared:
            arena = place.empty((source.arena * warps * blocks,), np.uint8)
        words += (*loaded.tables, *(0 if x is None else x.address for x in (fault, arena)))
        used = [*staging.arrays, *(x for x in (fault, arena) if x is not None)]
        _launch(place, used, loaded.entries["sf_grid"], (blocks, warps * WARP, shared), words)
        staging.bring_back()
        if fault is not None:
            site, index, rows = fault.numpy().tolist()
            if site:
                raise bad_index(index, rows, source.gathers[site - 1])


def copy(array: DeviceArray) -> DeviceArray:
    """A new array in C order."""
    new = array._place.empty(array.shape, array.dtype)
    if not array.flags.c_contiguous or new._place.stream != array._place.stream:
        bits = f"uint{8 * array.itemsize}"
        _copier(bits).run([array.view(bits)], [new.view(bits)], dense=False)
    elif array.size:
        words = (new.address, array.address, array.nbytes, array._place.stream)
        array._place.device.call("cuMemcpyDtoDAsync_v2", *words)
    return new


@functools.cache
def _copier(bits: str) -> LanewiseRunner:
    lanes = Node("param", (), BY_NAME[bits], (EACH,), None, Location(__file__, 0))
    return LanewiseRunner(Function("copy", [lanes], [], [lanes]))
