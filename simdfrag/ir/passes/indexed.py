"""Spells out a `take`, a `scatter` or an `atomic` as one access for each lane, in order."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ..builder import Builder, lane_numbers
from ..dtypes import INT64, DType
from ..nodes import Access, Node, Shape

KINDS = frozenset({"take", "scatter", "atomic"})
MAX_UNROLLED_LANES = 8


class IndexedAccesses:
    """Few lanes are picked one by one. More go through scratch memory, in a loop."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._buffers: dict[Hashable, Node] = {}

    def expand(self, op: str, args: Sequence[Node], shape: Shape, attr: Hashable) -> Node:
        build, (memory, *operands) = self._builder, args
        if not shape:
            return self._element(op, memory, operands, attr)
        if math.prod(shape) <= MAX_UNROLLED_LANES:
            (places,) = lane_numbers(shape)
            whole = [build.broadcast(x, shape) if x.shape else x for x in operands]
            lanes = [
                self._element(op, memory, [self._lane(x, place) for x in whole], attr)
                for place in places.flat
            ]
            return build.permute(lanes, places) if op == "take" else lanes[-1]
        buffers = [self._spill(x, shape, slot) if x.shape else x for slot, x in enumerate(operands)]
        result = self._buffer(memory.dtype, shape, len(operands)) if op == "take" else None
        with self._each_lane(shape) as at:
            scalars = [self._load(x, at, ()) if x.op == "scratch" else x for x in buffers]
            lane = self._element(op, memory, scalars, attr)
            if result:
                build.emit("store", [result, lane, *at], lane.dtype, (), Access.INSIDE)
        return self._load(result, self._origin(shape), shape) if result else lane

    def _element(self, op: str, memory: Node, operands: Sequence[Node], attr: Hashable) -> Node:
        build, dtype = self._builder, memory.dtype
        if op != "atomic":
            op = "load" if op == "take" else "store"
        elif memory.op == "scratch":  # which no other instance can reach
            value, *index = operands
            old = build.emit("load", [memory, value, *index], dtype, (), Access.CHECKED)
            operands = [build.lanewise(str(attr), [old, value], dtype), *index]
            op, attr = "store", Access.CHECKED
        return Builder.emit(build, op, [memory, *operands], dtype, (), attr)

    def _lane(self, x: Node, place: np.integer) -> Node:
        return self._builder.permute([x], np.asarray(place)) if x.shape else x

    def _buffer(self, dtype: DType, shape: Shape, slot: int) -> Node:
        """Like accesses share theirs, so it is declared ahead of everything."""
        if (key := (dtype, shape, slot)) not in self._buffers:
            self._buffers[key] = Node("scratch", (), dtype, (), (shape, False), self._builder.loc)
            self._builder.blocks[0].insert(0, self._buffers[key])
        return self._buffers[key]

    def _origin(self, shape: Shape) -> list[Node]:
        return [self._builder.number(0, INT64)] * len(shape)

    def _spill(self, x: Node, shape: Shape, slot: int) -> Node:
        buffer = self._buffer(x.dtype, shape, slot)
        args = [buffer, self._builder.broadcast(x, shape), *self._origin(shape)]
        self._builder.emit("store", args, x.dtype, shape, Access.INSIDE)
        return buffer

    def _load(self, buffer: Node, at: Sequence[Node], shape: Shape) -> Node:
        args = [buffer, self._builder.number(0, buffer.dtype), *at]
        return self._builder.emit("load", args, buffer.dtype, shape, Access.INSIDE)

    @contextlib.contextmanager
    def _each_lane(self, shape: Shape) -> Iterator[list[Node]]:
        build, counters = self._builder, []
        with contextlib.ExitStack() as loops:
            for length in shape:
                counters.append(build.loop(build.number(0, INT64), build.number(length, INT64)))
                loops.enter_context(build.inside(counters[-1].body))
            yield counters
