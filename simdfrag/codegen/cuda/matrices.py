"""`ldmatrix`: a load from shared memory in the layout that a tensor core wants.

It reads up to four matrices of 8 rows of 16 bytes. Each thread names one row, and gets four bytes
of each matrix, or of its transpose.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.nodes import Access, Function, Node
from ..layout import Chunk, is_transpose, linear
from ..memory import axes_of
from .layouts import LOCAL, THREAD, VECTOR_BYTES, AxisLayout, weighted_bits
from .values import ThreadValues
from .windows import byte_offset

_DOWN = 2, 3, 4
_ALONG = {2: (LOCAL, 0, 1), 4: (0, 1)}  # by the size of an element
_Place = tuple[int, int]  # of a matrix's first lane in a thread's tile


def matrix_loads(function: Function) -> dict[Node, bool]:
    """The loads that give an `mma` its factors, and whether its registers go down them first."""
    found = {}
    for node in function.nodes():
        for x, down in zip(node.args if node.op == "mma" else (), (True, False), strict=False):
            source, turns = x, 0
            while source.op == "permute" and is_transpose(source):
                source, turns = source.args[0], turns + 1
            if source.op == "load" and source.memory.op == "scratch" and len(source.shape) == 2:
                found[source] = down ^ bool(turns % 2)
    return found


def write_matrix_load(values: ThreadValues, node: Node, down_first: bool, aligned: int) -> bool:
    """Says whether it could. The access starts on a multiple of `aligned` elements of a row."""
    size, (rows, columns) = node.dtype.size, values.over_threads(node)
    along, (*_, down, across) = _ALONG[size], axes_of(values, node)
    turned = size == 2 and (rows.bits[:3], columns.bits[:3]) == (along, _DOWN)
    if not (turned or (rows.bits[:3], columns.bits[: len(along)]) == (_DOWN, along)):
        return False
    whole = not (rows.is_real(rows.held - 1) or columns.is_real(columns.held - 1))
    misfit = (aligned * size | int(down.stride)) % VECTOR_BYTES
    if node.attr is Access.CHECKED or misfit or not whole:
        return False

    def first(axis: AxisLayout) -> str:
        """Of the thread's warp."""
        return f"({axis.first(f'{THREAD} & -32')})" if axis.first() else "0"

    def distance(place: _Place) -> int:
        return int(linear((rows.offset(place[0]), down.stride), (columns.offset(place[1]), size)))

    origin = byte_offset((axis.start, axis.stride) for axis in axes_of(values, node))
    own = f"({first(rows)} + ({THREAD} & 7)) * {down.stride} + {first(columns)} * {across.stride}"
    pair = (2, 1) if turned else (1, 4 // size)
    lanes: dict[_Place, str] = {}
    values.declare(node)
    with values.out.block():
        values.out.line(
            f"const char *const at = {values.name(node.memory)} + (int)({origin}) + {own};"
        )
        starts = (
            range(0, axis.held, step) for axis, step in zip((rows, columns), pair, strict=True)
        )
        for number, group in enumerate(_groups(*starts, down_first=down_first)):
            steps = {3 + i: distance(p) - distance(group[0]) for i, p in enumerate(group[1:3])}
            offset = linear((weighted_bits(THREAD, steps), 1), (distance(group[0]), 1))
            call = f"ptx_ldmatrix<{len(group)}, {'true' if turned else 'false'}>(at + {offset})"
            values.out.line(f"const auto m{number} = {call};")
            for i, (row, column) in enumerate(group):
                word = f"m{number}.word[{i}]"
                if size == 4:
                    lanes[row, column] = f"sf_view_f32({word})"
                else:
                    lanes[row, column] = f"sfv_u16{{{word}}}.low()"
                    lanes[row + pair[0] - 1, column + pair[1] - 1] = f"sfv_u16{{{word}}}.high()"
        width = values.layout(node).width
        for row in range(rows.held):
            for column in range(0, columns.held, width):
                held = [lanes[row, c] for c in range(column, min(column + width, columns.held))]
                values.assign(node, Chunk(row, column // width, len(held)), held)
    return True


def _groups(rows: range, columns: range, *, down_first: bool) -> Iterator[list[_Place]]:
    """Squares of two by two, where there are as many."""
    for i in range(0, len(rows), 2):
        for j in range(0, len(columns), 2):
            square = [(row, column) for row in rows[i : i + 2] for column in columns[j : j + 2]]
            yield sorted(square, key=lambda place: place[::-1]) if down_first else square
