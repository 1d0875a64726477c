"""The integer arithmetic of one recording, as a program for csrc/python/general.h."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import TypeAlias

from .plan import Unrepeatable

MAX_LENGTH = 1 << 13
"""Of the instructions, so that a loop over a size ends, and a register's number fits 16 bits."""

Register: TypeAlias = int
"""The number of an input, a constant or a result. The inputs come first."""


class Op(enum.IntEnum):
    """Each has Python's meaning. The program fails if a result is not an int64."""

    # Guards, which have no result and fail unless they hold.
    EQUAL = 0
    NOT_EQUAL = enum.auto()
    LESS = enum.auto()
    LESS_EQUAL = enum.auto()

    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    REMAINDER = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    LEFT_SHIFT = enum.auto()
    RIGHT_SHIFT = enum.auto()
    ABSOLUTE = enum.auto()
    BIT_LENGTH = enum.auto()
    TO_FLOAT = enum.auto()  # the bits of the nearest float, in the format of the second operand


class Tape:
    """Straight-line code, in which nothing is computed or asked twice."""

    def __init__(self, inputs: Iterable[int]) -> None:
        self.values = [*inputs]
        """Of each register, in the call that is being recorded."""
        self._constants: dict[int, Register] = {}
        self._code: dict[tuple[Op, Register, Register], Register] = {}

    def constant(self, value: int) -> Register:
        register = self._constants.setdefault(value, len(self.values))
        if register == len(self.values):
            self.values.append(value)
        return register

    def compute(self, op: Op, a: Register, b: Register, value: int) -> Register:
        register = self._add(op, a, b, len(self.values))
        if register == len(self.values):
            self.values.append(value)
        return register

    def guard(self, op: Op, a: Register, b: Register) -> None:
        self._add(op, a, b, 0)

    def _add(self, op: Op, a: Register, b: Register, result: Register) -> Register:
        if len(self._code) == MAX_LENGTH:
            raise Unrepeatable
        return self._code.setdefault((op, a, b), result)

    def code(self, wanted: Iterable[Register]) -> list[int]:
        """The guards, and what they and `wanted` need. Each is an op, a result and two operands."""
        live, backwards = {*wanted}, list[int]()
        for (op, a, b), result in reversed(self._code.items()):
            if op < Op.ADD or result in live:
                live.update((a, b))
                backwards += b, a, result, op
        return backwards[::-1]
