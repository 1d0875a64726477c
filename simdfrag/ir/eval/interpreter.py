"""Runs a program in NumPy: the definition of loops, branches, carried values and memory.

Instances run side by side along the first axis of every value. Where their loops differ in length
or their branches part, a mask keeps the idle ones from writing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..dtypes import NDArray
from ..kinds import no_rule
from ..nodes import Access, Function, Location, Node, access_extent, rows_and_columns
from . import reference

LANES_AT_ONCE = 1 << 18


ASSERTED = -1
"""What a failed `assert` reports as the rows of its table."""


def fault_error(index: int, rows: int, loc: Location) -> Exception:
    if rows == ASSERTED:
        return AssertionError(f"this failed as the program ran\n  at {loc}: {loc.text}")
    return IndexError(f"gather index {index} is out of range for a table of {rows} rows ({loc})")


def run_program(function: Function, grid: tuple[int, int, int], args: Sequence[NDArray]) -> None:
    """Runs every instance of the grid. Scalar arguments come as arrays without axes."""
    for instances in batches(function, grid):
        machine = Interpreter(grid, instances, dict(zip(function.params, args, strict=True)))
        machine.run(function.body, np.ones(instances.shape, bool))


def batches(function: Function, grid: tuple[int, int, int]) -> Iterator[NDArray]:
    """The numbers of the instances, as many at a time as keep memory small."""
    lanes = [math.prod(n.attr[0] if n.op == "scratch" else n.shape) for n in function.nodes()]
    batch = max(1, LANES_AT_ONCE // max(lanes, default=1))
    count = math.prod(grid)
    for first in range(0, count, batch):
        yield np.arange(first, min(first + batch, count)).reshape(-1, 1, 1)


class Interpreter:
    """The state of one batch of instances."""

    def __init__(
        self, grid: tuple[int, int, int], instances: NDArray, values: dict[Node, NDArray]
    ) -> None:
        self.grid = grid
        self.ids = np.unravel_index(instances.ravel(), grid, order="F")
        self.slots = np.arange(len(instances)).reshape(-1, 1, 1)
        self.values = values
        self._left: dict[Node, NDArray] = {}  # the instances that wait at the end of each `block`

    def run(self, block: Sequence[Node], active: NDArray) -> NDArray:
        """Gives the instances that reach its end."""
        for node in block:
            if node.op == "leave":
                self._left[node.args[0]] = self._left[node.args[0]] | active
                return np.zeros_like(active)
            args = [self.values[arg] for arg in node.args]
            if node.blocks:
                if not (active := self._control(node, args, active)).any():
                    break
            elif node.op == "assert":
                if (active & ~args[0]).any():
                    raise fault_error(0, ASSERTED, node.loc)
            elif not node.kind.hint:
                self.step(node, args, active)
        return active

    def _control(self, node: Node, args: list[NDArray], active: NDArray) -> NDArray:
        match node.op:
            case "loop":
                counter, stop = args
                while (running := active & (counter < stop)).any():
                    self.values[node] = counter
                    active = (active & ~running) | self.run(node.body, running)
                    counter = np.asarray(counter + 1)
                return active
            case "if":
                arms = zip(node.blocks, (active & args[0], active & ~args[0]), strict=True)
                first, second = (self.run(arm, mask) if mask.any() else mask for arm, mask in arms)
                return np.asarray(first | second)
            case "block":
                self._left[node] = np.zeros_like(active)
                return np.asarray(self.run(node.body, active) | self._left[node])
        raise no_rule("the reference", node.kind)

    def step(self, node: Node, args: list[NDArray], active: NDArray) -> None:
        if node.op == "set":
            self.values[node.args[0]] = np.where(active, args[1], args[0])
        elif node.kind.writes_memory:
            op = node.attr if node.op == "atomic" else None
            write(args[0], *self._places(node, args, active), value=args[1], op=op)
        else:
            self.values[node] = self._value(node, args, active)

    def _value(self, node: Node, args: list[NDArray], active: NDArray) -> NDArray:
        match node.op:
            case "var" | "get":
                return args[0]
            case "program_id":
                return np.asarray(self.ids[node.attr], np.int64).reshape(-1, 1, 1)
            case "num_programs":
                return np.array(self.grid[node.attr], np.int64)
            case "dim":
                return np.array(args[0].shape[node.attr], np.int64)
            case "dense":
                return np.array(args[0].strides[-1] == args[0].itemsize)
            case "scratch":
                return np.zeros((len(self.slots), *node.attr[0]), node.dtype.numpy)
            case "load" | "take":
                return read(args[0], *self._places(node, args, active), fill=args[1])
            case "gather":
                return self._gather(node, args, active)
        return reference.evaluate(node, args)

    def _owner(self, node: Node) -> list[NDArray]:
        """Scratch memory has a first axis that tells the instances apart."""
        return [self.slots] if node.memory.op == "scratch" else []

    def lanes_of(self, node: Node, args: list[NDArray]) -> tuple[list[NDArray], NDArray]:
        """The index of each lane of an access, and which lanes are inside the memory."""
        if node.op == "gather":  # whose rows have a check of their own
            count, lanes = rows_and_columns(node.shape)
            rows = np.broadcast_to(args[1], (len(self.slots), 1, count)).swapaxes(1, 2)
            columns = args[2] + np.arange(lanes)
            return [*self._owner(node), rows, columns], (columns >= 0) & (
                columns < args[0].shape[-1]
            )
        memory, _, *starts = args
        index, inside = self._owner(node), np.ones((1, 1, 1), bool)
        extents = access_extent(node) if node.kind.access else (1,) * len(starts)
        for axis, (start, extent) in enumerate(zip(starts, extents, strict=True)):
            steps = np.arange(extent)
            place = start + (steps if axis == len(starts) - 1 else steps[:, None])
            inside = inside & (place >= 0) & (place < memory.shape[len(index)])
            index.append(place)
        return index, inside

    def _places(
        self, node: Node, args: list[NDArray], active: NDArray
    ) -> tuple[list[NDArray], NDArray]:
        index, inside = self.lanes_of(node, args)
        if node.attr in (Access.INSIDE, Access.DIRECT) and (active & ~inside).any():
            raise IndexError(f"a {node.op} with bounds_check=False left its array ({node.loc})")
        return index, inside & active

    def _gather(self, node: Node, args: list[NDArray], active: NDArray) -> NDArray:
        memory, (index, inside) = args[0], self._places(node, args, active)
        rows, height = index[-2], memory.shape[-2]
        bad = active & ((rows < -height) | (rows >= height))
        if bad.any():
            raise fault_error(int(rows[bad][0]), height, node.loc)
        return read(memory, index, inside, fill=np.zeros((), memory.dtype))


def read(memory: NDArray, index: list[NDArray], inside: NDArray, fill: NDArray) -> NDArray:
    if memory.size == 0:
        return np.where(inside, fill, fill)
    return np.where(inside, memory[tuple(np.where(inside, axis, 0) for axis in index)], fill)


def write(
    memory: NDArray, index: list[NDArray], inside: NDArray, value: NDArray, op: str | None = None
) -> None:
    """Of lanes with one index the last stays, or with `op` all are combined with the element."""
    if not index:
        memory, index = memory[None], [np.array(0)]
    value, inside, *index = np.broadcast_arrays(value, inside, *index)
    places = tuple(axis[inside] for axis in index)
    if op:
        getattr(np, op).at(memory, places, value[inside])
    else:
        memory[places] = value[inside]
