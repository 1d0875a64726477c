"""The schedules of a matrix product. Each gives an output one chain of macs, k ascending.

Arrays have two batch axes and then a matrix. `bias` has the accumulator's type, and is empty when
there is nothing to add. A `flipped` operand is passed as its transpose, so that loads follow its
memory; that is a run-time flag, so one compiled program serves all layouts.
"""

from __future__ import annotations

from typing import Any

from ..jit.program import program
from ..lang.control import Carry, loop, program_id, when
from ..lang.fragments import Array, Tile
from ..lang.math import add, mac, maximum, minimum, where
from ..lang.memory import scratch
from .accumulators import is_float
from .order import identity
from .views import LINE, pieces

ROWS, LANES = 6, 16  # the tile of sums fills twelve of AVX2's sixteen registers
WIDTH, DEPTH = 512, 512  # the most columns of one instance, and the most steps of k at a time
PACKED = 1 << 16  # elements of `b` converted at a time: half of a small second-level cache
KEPT = 1 << 17  # sums that an instance can hold from one piece of k to the next
TURN, AHEAD = 4, 16  # rows of `b` converted together, and how far below them the next are fetched
STRIP = 48  # rows of a flipped `a` packed at a time: whole tiles, and whole squares to transpose
SPAN = 4096  # the most outputs that one instance of a vector product keeps
STREAMS = 8  # rows of its matrix that are read together; more would evict each other
WARP = 64  # the lanes that a warp holds at a time


def _step(a: Any, b: Any, total: Any) -> Any:
    return total | (a & b) if total.dtype.kind == "b" else mac(a, b, total)


def _load(x: Any, row: Any, column: Any, lanes: Any, dtype: Any, fill: Any = 0) -> Any:
    """From this instance's matrix of the batch."""
    return x.load((program_id(2), program_id(1), row, column), lanes, fill=fill).astype(dtype)


def _store(out: Any, row: Any, column: Any, sums: Any, bias: Any) -> None:
    total = Carry(sums)
    with when(bias.shape[0] > 0):
        total.value = sums + bias.load(column, sums.shape[-1])
    out.store((program_id(2), program_id(1), row, column), total.value.astype(out.dtype))


def _corner(out: Any, height: Any, width: Any) -> tuple[Any, Any]:
    """The first row and column of this instance's block."""
    across = pieces(out.shape[3], width)
    return program_id(0) // across * height, program_id(0) % across * width


def _prefetch(x: Any, row: Any, column: Any) -> None:
    x.prefetch((program_id(2), program_id(1), row, column))


def _pack_panels(packed: Any, b: Any, flipped: Any, corner: Any, depth: Any, panels: Any) -> Any:
    """Converts `depth` rows of `b` into panels of LANES columns. Returns the panels' spacing."""
    (start, left), pitch = (
        corner,
        pieces(depth, LANES) * LANES + 1,
    )  # so they miss each other's sets
    with when(flipped):
        for p in loop(panels):
            for k in loop(0, depth, LANES):
                for j in range(LANES):
                    _prefetch(b, left + (p + 1) * LANES + j, start + k)
                piece = _load(b, left + p * LANES, start + k, (LANES, LANES), packed.dtype)
                packed.store((p * pitch + k, 0), piece.T, bounds_check=False)
    with when(~flipped):
        for k in loop(0, depth, TURN):
            for p in loop(panels):
                for j in range(TURN):
                    _prefetch(b, start + k + j + AHEAD, left + p * LANES)
                piece = _load(b, start + k, left + p * LANES, (TURN, LANES), packed.dtype)
                packed.store((p * pitch + k, 0), piece, bounds_check=False)
    return pitch


def _pack_rows(packed: Any, a: Any, flipped: Any, corner: Any, rows: Any, depth: Any) -> None:
    top, start = corner
    with when(flipped):
        for k in loop(0, depth, LANES):
            for i in loop(0, rows, LANES):
                piece = _load(a, start + k, top + i, (LANES, LANES), packed.dtype)
                packed.store((i, k), piece.T)
    with when(~flipped):
        for k in loop(0, depth, LANES):
            packed.store((0, k), _load(a, top, start + k, (ROWS, LANES), packed.dtype))


@program
def matmul_blocks(
    a: Any,
    b: Any,
    bias: Any,
    out: Any,
    a_flipped: Any,
    b_flipped: Any,
    count: Any,
    h: Any,
    w: Any,
    d: Any,
) -> None:
    """A block of `h` by `w` outputs, `d` steps of k at a time.

    The converted piece of `b` stays in the second-level cache while the rows of `a` go past it,
    each few of them converted into the first level just before they are used.
    """
    dtype = bias.dtype
    top, left = _corner(out, h, w)
    height = minimum(h, out.shape[2] - top)
    panels = pieces(minimum(w, out.shape[3] - left), LANES)
    sums = scratch(dtype, (KEPT // LANES, LANES), zeroed=False)  # tile after tile
    packed_a = scratch(dtype, (STRIP, DEPTH + LANES), zeroed=False)  # rows miss each other's sets
    packed_b = scratch(dtype, (PACKED // LANES + WIDTH // LANES, LANES), zeroed=False)
    strip = where(a_flipped, STRIP, ROWS)

    for start in loop(0, maximum(count, 1), d):
        depth = minimum(d, count - start)
        share = pieces(depth, panels)
        pitch = _pack_panels(packed_b, b, b_flipped, (start, left), depth, panels)
        for first in loop(0, height, strip):
            rows = minimum(strip, height - first)
            _pack_rows(packed_a, a, a_flipped, (top + first, start), rows, depth)
            for i in loop(0, rows, ROWS):
                for p in loop(panels):
                    place = (first + i) * panels + p * ROWS
                    tile = Carry(Tile[dtype, ROWS, LANES].zeros())
                    with when(start > 0):
                        tile.value = sums.load((place, 0), (ROWS, LANES), bounds_check=False)
                        for j in range(ROWS):
                            sums.prefetch((place + ROWS + j, 0))
                    with when(~a_flipped):  # the next rows arrive while these are multiplied
                        for k in loop(p * share, (p + 1) * share, LINE // a.dtype.itemsize):
                            for j in range(ROWS):
                                _prefetch(a, top + first + ROWS + j, start + k)
                    for k in loop(depth):
                        column = packed_a.load((i, k), (ROWS, 1), bounds_check=False)
                        row = packed_b.load((p * pitch + k, 0), LANES, bounds_check=False)
                        tile.value = _step(column, row, tile.value)
                    with when(start + d < count):
                        sums.store((place, 0), tile.value, bounds_check=False)
                    with when(start + d >= count):
                        _store(out, top + first + i, left + p * LANES, tile.value, bias)


@program
def matmul_vector(x: Any, b: Any, bias: Any, out: Any, flipped: Any, w: Any) -> None:
    """`w` outputs of one row times a matrix, which is read once and so is not worth packing."""
    dtype, count, left = bias.dtype, x.shape[3], program_id(0) * w
    width = minimum(w, out.shape[3] - left)
    sums = scratch(dtype, SPAN, zeroed=False)
    # Past the last k, -0 times +0 changes no sum. Sums of integers are never -0.
    x_fill, b_fill = identity(add, x.dtype), 0 if is_float(x.dtype) else identity(add, b.dtype)

    for j in loop(0, width, LANES):
        sums.store(j, Array[dtype, LANES].zeros())

    with when(flipped):
        factors = scratch(dtype, STREAMS, zeroed=False)  # a lane broadcasts faster from memory
        for j in loop(0, width, STREAMS):
            total = Carry(sums.load(j, STREAMS))
            for start in loop(0, count, STREAMS):
                factors.store(0, _load(x, 0, start, STREAMS, dtype, x_fill))
                columns = _load(b, left + j, start, (STREAMS, STREAMS), dtype, b_fill).T
                for k in range(STREAMS):
                    total.value = _step(factors[k], columns[k], total.value)
            sums.store(j, total.value)

    with when(~flipped):
        for start in loop(0, count, STREAMS):
            scales = [_load(x, 0, start + k, (), dtype, x_fill) for k in range(STREAMS)]
            for j in loop(0, width, LANES):
                rows = _load(b, start, left + j, (STREAMS, LANES), dtype, b_fill)
                partial = sums.load(j, LANES)
                for k, scale in enumerate(scales):
                    partial = _step(scale, rows[k], partial)
                sums.store(j, partial)

    for j in loop(0, width, LANES):
        _store(out, 0, left + j, sums.load(j, LANES), bias)


@program
def matmul_warps(a: Any, b: Any, bias: Any, out: Any, *, rows: int) -> None:
    """For a GPU: a warp keeps `rows` by WARP sums in its registers for the whole of k."""
    dtype = bias.dtype
    top, left = _corner(out, rows, WARP)
    tile = Carry(Tile[dtype, rows, WARP].zeros())
    for k in loop(a.shape[3]):
        column, row = _load(a, top, k, (rows, 1), dtype), _load(b, k, left, WARP, dtype)
        tile.value = _step(column, row, tile.value)
    _store(out, top, left, tile.value, bias)
