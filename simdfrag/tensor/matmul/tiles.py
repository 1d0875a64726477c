"""A matrix product on a GPU, and the program to read first. Every one computes this, bit for bit:

    for i in range(m):
        for j in range(n):
            total = accumulator.type(0)
            for step in range(k):
                x, y = a[i, step].astype(accumulator), b[step, j].astype(accumulator)
                total = sf.mac(x, y, total)
            if len(bias):
                total += bias[j]
            out[i, j] = total.astype(out.dtype)

An output is one chain of macs, which cannot be reordered. So the speed comes from running many
chains side by side, and from using each element that is loaded in many of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import core as sf
from ..accumulators import DType, is_float
from ..order import filled, identity
from ..schedules import RUN_BYTES, Index
from .formats import mac
from .operands import Matrix, corner, finish
from .schedules import TileSchedule


class Operand(NamedTuple):
    """Some rows of `a`, or some columns of `b`."""

    load: Callable[[Index, Index, tuple[int, int]], sf.Value]  # from a row and a column
    first: Index  # of those rows or columns
    along_k: bool  # whether k is the last axis, as stored

    def fetch(self, k: Index, depth: int, side: int) -> sf.Value:
        if self.along_k:
            return self.load(self.first, k, (side, depth))
        return self.load(k, self.first, (depth, side))

    def by_steps(self, tile: sf.Value) -> sf.Value:
        """What `fetch` gave, with a row for each step of k."""
        return tile.T if self.along_k else tile


def padded(a: sf.Memory, b: sf.Memory) -> tuple[Matrix, Matrix]:
    """Past the last step the product is -0 times +0, which changes no sum, not even -0.

    Only a float has -0. With two integer operands no sum is -0 either.
    """
    zero = identity(sf.add, a.dtype), np.dtype(b.dtype).type(0)
    if not is_float(a.dtype):
        zero = zero[0], identity(sf.add, b.dtype)
    return Matrix(a, zero[0]), Matrix(b, zero[1])


class Stage:
    """Some steps of both operands in shared memory, converted once for all the threads."""

    def __init__(self, sums: sf.Value, depth: int) -> None:
        self._depth, spare = depth, RUN_BYTES // sums.dtype.itemsize  # staggers the banks
        self._a, self._b = (
            sf.scratch(sums.dtype, (depth, side + spare), zeroed=False) for side in sums.shape
        )

    def put_rows(self, a: sf.Value) -> None:
        """Those of `a`, transposed: there is a row for each step."""
        self._a.store((0, 0), a.astype(self._a.dtype), bounds_check=False)

    def put_columns(self, b: sf.Value) -> None:
        self._b.store((0, 0), b.astype(self._b.dtype), bounds_check=False)

    def add_to(self, sums: sf.Value) -> sf.Value:
        """Each step adds a column times a row."""
        rows, columns = sums.shape
        for step in sf.range(self._depth):
            column = self._a.load((step, 0), rows, bounds_check=False).reshape(rows, 1)
            sums = mac(column, self._b.load((step, 0), columns, bounds_check=False), sums)
        return sums


def _chains(a: Operand, b: Operand, steps: sf.Scalar, sums: sf.Value, depth: int) -> sf.Value:
    """Carries a tile of sums through all the steps, `depth` at a time.

    There are two stages. While the threads work on one, the next steps are on their way to the
    other, and one barrier is enough for each turn.
    """
    rows, columns = sums.shape

    def fetch(k: Index) -> tuple[sf.Value, sf.Value]:
        return a.fetch(k, depth, rows), b.fetch(k, depth, columns)

    def put(stage: Stage, tiles: tuple[sf.Value, sf.Value]) -> None:
        stage.put_rows(a.by_steps(tiles[0]))
        stage.put_columns(b.by_steps(tiles[1]))

    stages = Stage(sums, depth), Stage(sums, depth)
    put(stages[0], fetch(0))
    for k in sf.range(0, steps, 2 * depth):
        for turn in (0, 1):
            ahead = fetch(k + (turn + 1) * depth)
            sums = stages[turn].add_to(sums)
            put(stages[1 - turn], ahead)
    return sums


@sf.program
def matmul_tiles(
    a: sf.Memory,
    b: sf.Memory,
    bias: sf.Memory,
    out: sf.Memory,
    *,
    a_transposed: bool,
    b_transposed: bool,
    packed: bool,
    accumulator: DType,
    schedule: TileSchedule,
) -> None:
    """A block of threads keeps one tile of sums in its registers."""
    rows, columns, depth, warps = schedule
    sf.use_warps(warps)
    top, left = corner(out, rows, columns)
    first, second = padded(a, b)
    if packed:
        second = second.from_column(left, np.True_)
    sums = _chains(
        Operand(first.load, top, not a_transposed),
        Operand(second.load, 0 if packed else left, b_transposed),
        a.shape[2 if a_transposed else 3],
        filled(accumulator, (rows, columns), 0),
        depth,
    )
    finish(out, top, left, sums, bias)


@sf.program
def matmul_row(
    a: sf.Memory,
    b: sf.Memory,
    bias: sf.Memory,
    out: sf.Memory,
    *,
    b_transposed: bool,
    packed: bool,
    accumulator: DType,
    schedule: TileSchedule,
) -> None:
    """One row times a matrix, a thread for each output.

    That is few threads, so each asks for much of `b` at once, and a turn ahead. It goes to shared
    memory as it is stored, where each thread finds its own steps.
    """
    _, lanes, depth, _ = schedule
    left, run = sf.program_id(0) * lanes, RUN_BYTES // b.dtype.itemsize
    row, matrix = padded(a, b)
    if packed:
        matrix = matrix.from_column(left, np.True_)
    weights = Operand(matrix.load, 0 if packed else left, b_transposed)
    factors = sf.scratch(accumulator, depth, zeroed=False)
    shape = (lanes, depth + run) if b_transposed else (depth, lanes)
    staged = sf.scratch(b.dtype, shape, zeroed=False)

    def steps(first: sf.Scalar) -> list[sf.Value]:
        if b_transposed:
            return [*staged.load((0, first), (lanes, run), bounds_check=False).T]
        return [staged.load((first + i, 0), lanes, bounds_check=False) for i in range(run)]

    sums = filled(accumulator, (lanes,), 0)
    part, tile = row.load(0, 0, depth), weights.fetch(0, depth, lanes)
    for k in sf.range(0, a.shape[3], depth):
        factors.store(0, part.astype(accumulator), bounds_check=False)
        staged.store((0, 0), tile, bounds_check=False)
        part, tile = row.load(0, k + depth, depth), weights.fetch(k + depth, depth, lanes)
        for first in sf.range(0, depth, run):
            for i, step in enumerate(steps(first)):
                factor = factors.load(first + i, bounds_check=False)
                sums = mac(factor, step.astype(accumulator), sums)
    finish(out, 0, left, sums, bias)
