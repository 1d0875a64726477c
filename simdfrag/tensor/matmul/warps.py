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

from ... import core as sf
from ..accumulators import DType
from .formats import mac
from .operands import Matrix, corner, finish
from .schedules import WarpSchedule


@sf.program
def matmul_warps(
    a: sf.Memory,
    b: sf.Memory,
    b_packed: sf.Scalar,
    bias: sf.Memory,
    out: sf.Memory,
    *,
    accumulator: DType,
    schedule: WarpSchedule,
) -> None:
    """A warp keeps one tile of sums in its registers. Each step adds a column times a row."""
    rows, lanes = schedule
    top, left = corner(out, rows, lanes)
    sums: sf.Value = sf.Tile[accumulator, rows, lanes].zeros()
    panel = Matrix(b).from_column(left, b_packed)
    for k in sf.range(a.shape[3]):
        column = Matrix(a).load(top, k, (rows, 1)).astype(accumulator)
        row = panel.load(k, 0, lanes).astype(accumulator)
        sums = mac(column, row, sums)
    finish(out, top, left, sums, bias)
