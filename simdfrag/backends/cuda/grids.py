"""How the instances of a program are dealt out to blocks."""

from __future__ import annotations

from typing import NamedTuple

from ...codegen.cuda.cu import ARENA_LIMIT, BLOCK_WARPS, MAX_GRID, CudaSource
from ...targets import WARP, gpu

ARENA_WARPS = 16  # for each multiprocessor, when instances work in device memory


class ProgramShape(NamedTuple):
    """Of each launch of a program. There is one, unless the grid is vast."""

    blocks: int
    threads: int
    shared: int  # bytes of dynamic shared memory for each block
    arenas: int  # bytes of device memory for all of them, which then take the instances in turn
    firsts: range = range(1)  # the first instance of each launch


def program_shape(source: CudaSource, instances: int, arch: int, processors: int) -> ProgramShape:
    """`processors` is the card's number of multiprocessors."""
    together, blocks = 1, MAX_GRID
    if source.warps == 1:  # so long as each multiprocessor still gets several blocks
        together = max(1, min(BLOCK_WARPS, instances // (8 * processors)))
    if source.arena and source.shared:
        together = max(1, min(together, gpu(arch).l1_bytes // source.arena))
    elif source.arena:
        most = min(ARENA_WARPS * processors // source.warps, ARENA_LIMIT // source.arena)
        blocks = max(1, most // together)
    blocks = min(blocks, -(-instances // together))
    threads, size = together * source.warps * WARP, together * source.arena
    if source.shared:
        return ProgramShape(blocks, threads, size, 0, range(0, instances, blocks * together))
    return ProgramShape(blocks, threads, 0, size * blocks)
