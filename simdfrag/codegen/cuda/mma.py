"""`mma.sync`: the layouts of its fragments, from the PTX manual, and the instructions themselves.

Here the second operand of an `mma` is transposed, so that both have k along their columns.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ...ir.dtypes import HALF
from ...ir.nodes import Node, Shape
from ...ir.tensor_cores import TensorCore
from ...targets import WARP
from .layouts import LOCAL, AxisLayout, ThreadLayout, bit_count
from .values import ThreadValues

_Bits = tuple[int, ...]
_L = LOCAL


class Instruction(NamedTuple):
    """One warp's product. Its layouts are given as those of AxisLayout are."""

    shape: str  # as PTX spells it
    a_rows: _Bits
    b_rows: _Bits
    steps: _Bits  # of k, in both
    c_rows: _Bits
    c_columns: _Bits
    c_order: tuple[tuple[int, int], ...] = ((0, 0), (0, 1), (1, 0), (1, 1))  # of a thread's lanes

    @property
    def sides(self) -> tuple[int, int, int]:
        """m, n and k."""
        return 1 << len(self.c_rows), 1 << len(self.c_columns), 1 << len(self.steps)


def instruction_for(unit: TensorCore) -> Instruction:
    if unit.generation == "volta":
        # It is four products of 8 x 8, which bits 2 and 3 of the thread arrange as one of 16 x 16.
        operands = "m8n8k4", (0, 1, 4, 2), (0, 1, 4, 3), (_L, _L)
        if unit.total is HALF:
            return Instruction(
                *operands, (0, 1, 4, 2), (_L, _L, _L, 3), (*((0, i) for i in range(8)),)
            )
        order = tuple((i >> 1 & 1, i & 1 | i >> 2 << 1) for i in range(8))
        return Instruction(*operands, (0, _L, 4, 2), (_L, 1, _L, 3), order)
    steps = (0, 1, _L) if unit.inputs == "tf32" else (_L, 0, 1, _L)
    steps = steps[:3] if unit.generation == "turing" else steps
    rows = 2, 3, 4, _L
    return Instruction(f"m16n8k{1 << len(steps)}", rows, rows[:3], steps, rows, (_L, 0, 1))


def sums_layout(unit: TensorCore, shape: Shape, threads: int, whole_rows: bool) -> ThreadLayout:
    """Each warp takes a part that is about square, or with `whole_rows` some rows if it can."""
    instruction = instruction_for(unit)
    axes = [[*instruction.c_rows], [*instruction.c_columns]]
    for bit in range(bit_count(WARP), bit_count(threads)):
        free = [bit_count(side) - len(bits) for side, bits in zip(shape, axes, strict=True)]
        if any(free):
            taller = free[0] + len(instruction.c_rows) >= free[1] + len(instruction.c_columns)
            axes[0 if free[0] and (taller or whole_rows or not free[1]) else 1].append(bit)
    return ThreadLayout(
        *(_extended(side, (*bits,)) for side, bits in zip(shape, axes, strict=True))
    )


def _extended(length: int, bits: _Bits) -> AxisLayout:
    return AxisLayout(length, bits + (LOCAL,) * (bit_count(length) - len(bits)))


def operand_layouts(node: Node, sums: ThreadLayout) -> list[ThreadLayout]:
    instruction = instruction_for(node.attr)
    steps = _extended(node.args[0].shape[1], instruction.steps)
    sides = zip(sums, (instruction.a_rows, instruction.b_rows), strict=True)
    factors = (axis._replace(bits=own + axis.bits[len(own) :]) for axis, own in sides)
    return [*(ThreadLayout(rows, steps) for rows in factors), sums]


def write_mma(values: ThreadValues, node: Node) -> None:
    unit, (a, b, c) = node.attr, node.args
    instruction, layout = instruction_for(unit), values.layout(node)
    a_rows, b_rows, steps, c_rows, c_columns = (1 << bits.count(LOCAL) for bits in instruction[1:6])
    inputs = "tf32" if unit.inputs == "tf32" else a.dtype.code
    types = ".".join([unit.total.code, inputs, inputs, unit.total.code])

    def registers(x: Node, places: list[tuple[int, int]], form: str = "{}") -> list[str]:
        """That hold these lanes of a thread's tile."""
        own, found = values.layout(x), []
        for row, column in places:
            chunk, position = own.place(row * own.columns + column)
            if x.dtype.size == 4:
                found.append(form.format(f"{values.chunk(x, chunk)}.{'xy'[position]}"))
            elif not position:
                found.append(f"{values.chunk(x, chunk)}.bits")
        return found

    def factor(x: Node, rows: range, first: int) -> list[str]:
        places = [(row, first + step) for step in range(steps) for row in rows]
        return [f'"r"({text})' for text in registers(x, places, "sf_bits_f32({})")]

    values.declare(node)
    for chunk in range(layout.chunks):
        values.out.line(f"{values.chunk(node, chunk)} = {values.chunk(c, chunk)};")
    tiles = range(layout.rows // c_rows), range(layout.columns // c_columns)
    for first, i, j in itertools.product(range(0, values.layout(a).columns, steps), *tiles):
        places = [(i * c_rows + r, j * c_columns + s) for r, s in instruction.c_order]
        sums = [f'"+{"r" if unit.total is HALF else "f"}"({x})' for x in registers(node, places)]
        left = factor(a, range(i * a_rows, (i + 1) * a_rows), first)
        right = factor(b, range(j * b_rows, (j + 1) * b_rows), first)
        numbers = itertools.count()
        lists = ["{" + ", ".join(f"%{next(numbers)}" for _ in x) + "}" for x in (sums, left, right)]
        text = (
            f"mma.sync.aligned.{instruction.shape}.row.col.{types} {', '.join([*lists, lists[0]])};"
        )
        values.out.line(f'asm volatile("{text}" : {", ".join(sums)} : {", ".join(left + right)});')
