"""A matrix product in which `sf.mma` takes each tile through all of k, as for a tensor core.

Past the last step there are zeros, which change no sum. So the tiles change no result, provided
that each begins on a whole step of every unit.
"""

from __future__ import annotations

import numpy as np

from ... import core as sf
from ..order import filled
from ..schedules import RUN_BYTES, Index
from .operands import Matrix, corner, finish
from .schedules import TileSchedule
from .tiles import Operand, padded

STEPS = 16  # of k for each `mma` on a real unit: a whole number of its steps


class Staged:
    """Some steps of an operand in shared memory, as they are stored."""

    def __init__(
        self, operand: Operand, dtype: np.dtype[np.generic], depth: int, side: int
    ) -> None:
        self._operand, self._depth, self._side = operand, depth, side
        rows, columns = (side, depth) if operand.along_k else (depth, side)
        spare = RUN_BYTES // dtype.itemsize  # staggers the banks
        self._scratch = sf.scratch(dtype, (rows, columns + spare), zeroed=False)

    def copy(self, k: Index) -> None:
        """Where the card can, this goes on behind the threads' backs until the next barrier."""
        tile = self._operand.fetch(k, self._depth, self._side)
        self._scratch.store((0, 0), tile, bounds_check=False)

    def steps(self, first: Index) -> sf.Value:
        """With a row for each."""

        def load(row: Index, column: Index, shape: tuple[int, int]) -> sf.Value:
            return self._scratch.load((row, column), shape, bounds_check=False)

        own = Operand(load, 0, self._operand.along_k)
        return own.by_steps(own.fetch(first, STEPS, self._side))


@sf.program
def matmul_units(
    a: sf.Memory,
    b: sf.Memory,
    c: sf.Memory | None,
    bias: sf.Memory,
    out: sf.Memory,
    *,
    a_transposed: bool,
    b_transposed: bool,
    packed: bool,
    tensor_core: str | None,
    is_real: bool,
    schedule: TileSchedule,
) -> None:
    """The chains start from `c`, or from zero. `is_real` says that the target has the unit."""
    rows, columns, depth, warps = schedule
    sf.use_warps(warps)
    top, left = corner(out, rows, columns)
    matrix, weights = (Matrix(a), Matrix(b)) if tensor_core else padded(a, b)
    if packed:
        weights = weights.from_column(left, np.True_)
    first = Operand(matrix.load, top, not a_transposed)
    second = Operand(weights.load, 0 if packed else left, b_transposed)
    steps, shape = a.shape[2 if a_transposed else 3], (rows, columns)
    sums = filled(bias.dtype, shape, 0) if c is None else Matrix(c).load(top, left, shape)
    if is_real:
        stages = [
            (Staged(first, a.dtype, depth, rows), Staged(second, b.dtype, depth, columns))
            for _ in range(2)
        ]
        for operand in stages[0]:
            operand.copy(0)
        for k in sf.range(0, steps, 2 * depth):
            for turn, (x, y) in enumerate(stages):
                for operand in stages[1 - turn]:
                    operand.copy(k + (turn + 1) * depth)
                for step in sf.range(0, depth, STEPS):
                    sums = sf.mma(x.steps(step).T, y.steps(step), sums, tensor_core=tensor_core)
    else:
        for k in sf.range(0, steps, depth):
            tile = first.fetch(k, depth, rows)
            factors = tile if first.along_k else tile.T
            others = second.by_steps(second.fetch(k, depth, columns))
            sums = sf.mma(factors, others, sums, tensor_core=tensor_core)
    finish(out, top, left, sums, bias)
