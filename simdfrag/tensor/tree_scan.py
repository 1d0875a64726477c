"""Running sums in the order of a binary tree, which is PART OF THE RESULT.

Cut the first n elements into runs by the binary digits of n, the longest first. Each run is summed
in pairs, round after round, and the runs are added from left to right. So a prefix owes nothing to
what follows it, or to the sizes below, which only have to be powers of two.

A long row takes three steps, all in parallel: the total of each block, the running sums of those
in this same order, and the sums within each block.
"""

from __future__ import annotations

from collections.abc import Iterator

from .. import core as sf
from .accumulators import DType
from .order import identity, in_pairs
from .schedules import LANES, by_columns

SPAN = LANES * LANES  # the elements of one instance: a fragment of the totals of fragments
_LEVELS = SPAN.bit_length()


def _scan_lanes(values: sf.Value, start: sf.Scalar, end: sf.Scalar) -> sf.Value:
    """The running sums of a fragment, given the one before its first lane and that of its last."""
    if len(values) == 1:
        return values.replace(0, end)
    even = values[0::2]
    odd_sums = _scan_lanes(even + values[1::2], start, end)
    before = odd_sums.shuffle([0, *range(len(even) - 1)]).replace(0, start)
    return sf.interleave(before + even, odd_sums)


@sf.program
def tree_rows(x: sf.Memory, totals: sf.Memory, ends: sf.Memory, out: sf.Memory) -> None:
    """Stores each block's total, and its running sums. `ends` has those at the ends of blocks.

    A step leaves empty the arrays that it has no use for, so that one program serves every step.
    """
    block, inner, outer = map(sf.program_id, range(3))
    first, wide = block * SPAN, totals.dtype
    nothing = identity(sf.add, wide)

    def fragments(array: sf.Memory) -> Iterator[tuple[sf.Scalar, sf.Value]]:
        for i in sf.range(sf.cdiv(sf.minimum(SPAN, array.shape[2] - first), LANES)):
            yield i, x.load((outer, inner, first + i * LANES), LANES).astype(wide)

    sums = sf.scratch(wide, 1 + LANES)  # before each fragment, and after the last
    for i, values in fragments(x):
        sums[1 + i] = in_pairs(sf.add, values)
    parts = sums.load(1, LANES)
    totals[outer, inner, block] = total = in_pairs(sf.add, parts)
    sums[0] = start = ends.load((outer, inner, block - 1), fill=nothing)
    sums.store(1, _scan_lanes(parts, start, ends.load((outer, inner, block), fill=total)))
    for i, values in fragments(out):
        running = _scan_lanes(values, sums[i], sums[i + 1])
        out.store((outer, inner, first + i * LANES), running.astype(out.dtype))


@sf.program
def tree_columns(x: sf.Memory, totals: sf.Memory, ends: sf.Memory, out: sf.Memory) -> None:
    """The same for many sums side by side, down the middle axis.

    As in a binary counter, a stack holds one run for each set bit in the count so far.
    """
    left, block, outer = sf.program_id(0) * LANES, sf.program_id(1), sf.program_id(2)
    first, wide = block * SPAN, totals.dtype
    runs, sums = (sf.scratch(wide, (_LEVELS, LANES), zeroed=False) for _ in range(2))
    sums.store((0, 0), ends.load((outer, block - 1, left), LANES, fill=identity(sf.add, wide)))
    depth: sf.Scalar | int = 0
    for i in sf.range(sf.minimum(SPAN, x.shape[1] - first)):
        run = x.load((outer, first + i, left), LANES).astype(wide)
        carries = i & ~(i + 1)  # the bits that adding 1 clears
        while carries:
            depth, carries = depth - 1, carries >> 1
            run = runs.load((depth, 0), LANES) + run
        running = sums.load((depth, 0), LANES) + run
        runs.store((depth, 0), run)
        depth += 1
        sums.store((depth, 0), running)
        if first + i < out.shape[1]:
            out.store((outer, first + i, left), running.astype(out.dtype))
    if block < totals.shape[1]:
        totals.store((outer, block, left), runs.load((0, 0), LANES))
    if block < ends.shape[1]:  # this run is longer than the block
        end = ends.load((outer, block, left), LANES)
        out.store((outer, first + SPAN - 1, left), end.astype(out.dtype))


def scan_tree(x: sf.Tensor, out: sf.Tensor, wide: DType) -> None:
    """Along the last axis of (outer, inner, length), accumulating in `wide`."""
    outer, inner, length = x.shape

    def for_blocks(count: int, dtype: DType = wide) -> sf.Tensor:
        return sf.empty((outer, count, inner), dtype, like=x).transpose(0, 2, 1)

    def launch(blocks: int, *arrays: sf.Tensor) -> None:
        if by_columns(x):
            views = (array.transpose(0, 2, 1) for array in (x, *arrays))
            tree_columns[sf.cdiv(inner, LANES), blocks, outer](*views)
        else:
            tree_rows[blocks, inner, outer](x, *arrays)

    ends = unused = for_blocks(0)
    if length > SPAN:
        totals, ends = for_blocks(length // SPAN), for_blocks(length // SPAN)
        launch(length // SPAN, totals, unused, for_blocks(0, out.dtype))
        scan_tree(totals, ends, wide)
    launch(sf.cdiv(length, SPAN), for_blocks(0), ends, out)
