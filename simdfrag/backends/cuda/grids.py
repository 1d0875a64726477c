"""How the instances of a program are dealt out to blocks."""

from __future__ import annotations

from typing import NamedTuple

from ...codegen.cuda.cu import CudaSource
from ...targets import WARP, gpu

BLOCK_WARPS = 4
MAX_BLOCKS = 1 << 20  # kernels loop over whatever is beyond
ARENA_WARPS = 16  # for each multiprocessor, when instances work in device memory
ARENA_LIMIT = 1 << 28


class ProgramShape(NamedTuple):
    """Of one launch."""

    blocks: int
    threads: int
    shared: int  # bytes of dynamic shared memory for each block
    arenas: int  # bytes of device memory for all of them


def program_shape(source: CudaSource, instances: int, arch: int, processors: int) -> ProgramShape:
    """`processors` is the card's number of multiprocessors."""
    warps, blocks = min(BLOCK_WARPS, instances), MAX_BLOCKS
    if source.arena and source.shared:
        warps = min(warps, gpu(arch).l1_bytes // source.arena)
    elif source.arena:
        most = min(ARENA_WARPS * processors, ARENA_LIMIT // source.arena)
        blocks = max(1, most // warps)
    blocks = min(blocks, -(-instances // warps))
    size = source.arena * warps
    if source.shared:
        return ProgramShape(blocks, warps * WARP, size, 0)
    return ProgramShape(blocks, warps * WARP, 0, size * blocks)
