"""A packed, register-tiled matrix product: halves in, a float32 accumulator, halves out."""

from typing import Any

import numpy as np

import simdfrag as sf
from simdfrag import float32

ROWS, LANES = 6, 16  # the tile of sums fills twelve of AVX2's sixteen registers
HEIGHT, WIDTH, DEPTH = 258, 256, 256  # one instance's block, sized for the caches


@sf.program
def gemm_blocks(a: Any, b: Any, out: Any) -> None:
    top, left = sf.program_id(0) * HEIGHT, sf.program_id(1) * WIDTH
    height = min(HEIGHT, a.shape[0] - top)
    panels = (min(WIDTH, b.shape[1] - left) + LANES - 1) // LANES
    sums = sf.scratch(float32, (HEIGHT, WIDTH))
    packed_a = sf.scratch(float32, (ROWS, DEPTH))
    packed_b = sf.scratch(float32, (WIDTH // LANES, DEPTH, LANES), zeroed=False)

    for start in range(0, a.shape[1], DEPTH):
        depth = min(DEPTH, a.shape[1] - start)
        # Widen each operand once, into the order in which the inner loop reads it.
        for k in range(depth):
            for p in range(panels):
                piece = b.load((start + k, left + p * LANES), LANES)
                packed_b.store((p, k, 0), piece.astype(float32))
        for i in range(0, height, ROWS):
            for k in range(0, depth, LANES):
                packed_a.store((0, k), a.load((top + i, start + k), (ROWS, LANES)).astype(float32))
            for p in range(panels):
                tile = sums.load((i, p * LANES), (ROWS, LANES))
                for k in range(depth):
                    column = packed_a.load((0, k), (ROWS, 1))
                    tile = sf.mac(column, packed_b.load((p, k, 0), LANES), tile)
                sums.store((i, p * LANES), tile)

    for i in range(height):
        for j in sf.range(0, WIDTH, LANES):
            out.store((top + i, left + j), sums.load((i, j), LANES).astype(out.dtype))


def gemm(a: Any, b: Any) -> Any:
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply the shapes {a.shape} and {b.shape}")
    out = np.empty((a.shape[0], b.shape[1]), a.dtype)
    gemm_blocks[-(-out.shape[0] // HEIGHT), -(-out.shape[1] // WIDTH)](a, b, out)
    return out


if __name__ == "__main__":
    x, y = np.random.default_rng(0).random((2, 300, 300)).astype(sf.half)
    errors = sf.accuracy.ulp_error(gemm(x, y), x.astype(float) @ y.astype(float))
    print(f"at most {errors.max():.4f} ulp from float64")
