"""A tensor core's `mma` in lane-wise ops, for every target that does not have that unit.

The operands go to scratch, each beside the powers of two of its exponents. A step then finds its
greatest power, scales its terms so that the cut falls on their units, and adds their integer parts.
That is exact in 32-bit lanes if no operand is vast or tiny, and otherwise it is done in float64.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..builder import Builder, lane_numbers
from ..dtypes import BOOL, FLOAT32, FLOAT64, HALF, INT32, INT64, DType
from ..expr import Expr, where
from ..nodes import Access, Node, Shape
from ..tensor_cores import TF32_MASK, TensorCore

# The exponents that 32-bit lanes take. With the least, the greatest scale is 2 ** 126.
_FACTORS = -38, 38
_SUMS = -101, 100
_LOW_BITS = 8  # without these, an int32 is a float32
_STAGGER = 16  # elements after each row of scratch, so that rows fall in different cache sets


def _exponent_field(x: Expr) -> Expr:
    """The power of two at or below a normal number's magnitude."""
    fraction = x.dtype.precision - 1
    return (x.bits & (1 << 8 * x.dtype.size - 1) - (1 << fraction)).view(x.dtype)


def _power(x: Expr, stored: DType) -> Expr:
    """2 to the exponent that `x` has in its own type: 0 for a zero, and finite for any other."""
    power = _exponent_field(x).call("at_least", math.ldexp(1, stored.min_exponent))
    return where(x.equals(0), 0, power.call("at_most", 2.0**127))


def _over(numerator: float, power: Expr) -> Expr:
    """The quotient of two powers of two."""
    bits = power.like(numerator).bits + power.like(1).bits
    return (bits - power.bits).view(power.dtype)


class _Operand(NamedTuple):
    values: Node
    powers: Node


class Expansion:
    """Emits one `mma`. The sums are taken through all the steps a `tile` at a time."""

    def __init__(self, builder: Builder, unit: TensorCore, tile: Shape | None) -> None:
        self._build, self._unit, self._tile = builder, unit, tile

    def expand(self, a: Node, b: Node, c: Node) -> Node:
        build, unit, (rows, columns) = self._build, self._unit, c.shape
        self._shape = height, width = (*map(min, self._tile or c.shape, c.shape),)
        depth = a.shape[1] + -a.shape[1] % unit.products
        down, across = rows + -rows % height, columns + -columns % width
        left, right, start = (Expr(build, x).to(FLOAT32) for x in (a, b, c))
        if unit.inputs == "tf32":
            left, right = ((x.bits & TF32_MASK).view(FLOAT32) for x in (left, right))
        self._a, self._b = (
            _Operand(self._stored(x, shape), self._stored(_power(x, old.dtype), shape))
            for x, old, shape in ((left, a, (down, depth)), (right, b, (depth, across)))
        )
        sums = self._stored(start, (down, across))
        wild = self._outside(left, *_FACTORS) | self._outside(right, *_FACTORS)
        if unit.total is FLOAT32:
            wild |= self._outside(start, *_SUMS)
        for block, work in zip(build.branch(wild.node).blocks, (FLOAT64, FLOAT32), strict=True):
            with (
                build.inside(block),
                self._counting(across, width) as j,
                self._counting(down, height) as i,
            ):
                total = self._through_steps(self._load(sums, i, j, self._shape), i, j, depth, work)
                args = [sums, total.node, i.node, j.node]
                build.emit("store", args, FLOAT32, self._shape, Access.INSIDE)
        zero = Expr(build, build.number(0, INT64))
        return self._load(sums, zero, zero, c.shape).to(unit.total).node

    def _stored(self, x: Expr, shape: Shape) -> Node:
        """Scratch that has `x`, and zeros to fill `shape`."""
        build, zero = self._build, self._build.number(0, INT64)
        room = shape[0], shape[1] + (_STAGGER if self._tile else 1)
        scratch = build.emit("scratch", (), FLOAT32, (), (room, shape != x.node.shape))
        build.emit("store", [scratch, x.node, zero, zero], FLOAT32, x.node.shape, Access.INSIDE)
        return scratch

    def _load(self, scratch: Node, row: Expr, column: Expr, shape: Shape) -> Expr:
        args = [scratch, self._build.number(0, FLOAT32), row.node, column.node]
        return Expr(self._build, self._build.emit("load", args, FLOAT32, shape, Access.INSIDE))

    def _outside(self, x: Expr, low: int, high: int) -> Expr:
        """Whether any lane is not finite, or has an exponent beyond these."""
        build, size = self._build, abs(x)
        beyond = ~(size < math.ldexp(2, high)) | (size < math.ldexp(1, low)) & (size > 0)
        node = beyond.to(INT32).node
        row = build.emit("reduce", [node], INT32, (1, node.shape[1]), ("maximum", -2))
        lanes = build.permute([row], *lane_numbers(row.shape[1:]))
        return Expr(build, build.emit("reduce", [lanes], INT32, (), ("maximum", -1))) > 0

    @contextlib.contextmanager
    def _counting(self, stop: int, step: int = 1) -> Iterator[Expr]:
        build = self._build
        counter = build.loop(build.number(0, INT64), build.number(stop // step, INT64))
        with build.inside(counter.body):
            yield Expr(build, counter) * step

    def _folded(
        self, start: Expr, stop: int, step: int, update: Callable[[Expr, Expr], Expr]
    ) -> Expr:
        """What a loop makes of a tile, given a function of the tile and the count."""
        build, typed = self._build, (start.dtype, self._shape)
        var = build.emit("var", [build.broadcast(start.node, self._shape)], *typed)
        with self._counting(stop, step) as count:
            new = update(Expr(build, build.emit("get", [var], *typed)), count)
            build.emit("set", [var, build.broadcast(new.node, self._shape)], *typed)
        return Expr(build, build.emit("get", [var], *typed))

    def _through_steps(self, total: Expr, i: Expr, j: Expr, depth: int, work: DType) -> Expr:
        (height, width), unit = self._shape, self._unit

        def products(a: Node, b: Node, k: Expr) -> Expr:
            column, row = self._load(a, i, k, (height, 1)), self._load(b, k, j, (1, width))
            return column.to(work) * row.to(work)

        def step(c: Expr, first: Expr) -> Expr:
            def greater(top: Expr, k: Expr) -> Expr:
                return top.call("at_least", products(self._a.powers, self._b.powers, first + k))

            c, is_plain = c.to(work), work is FLOAT32 and unit.total is FLOAT32
            floor = max(unit.least_exponent, _SUMS[0] if work is FLOAT32 else -math.inf)
            own = _exponent_field(c) if is_plain else _power(c, unit.total)
            top = self._folded(own.call("at_least", 2.0**floor), unit.products, 1, greater)
            add = self._add_in_float64 if work is FLOAT64 else self._add_in_integers
            total = add(c, lambda k: products(self._a.values, self._b.values, first + k), top)
            return total if is_plain else total.to(unit.total).to(FLOAT32) + 0  # which is not -0

        return self._folded(total, depth, unit.products, step)

    def _add_in_float64(self, c: Expr, product: Callable[[Expr], Expr], top: Expr) -> Expr:
        """Infinities and NaN look after themselves."""
        unit, scale = self._unit, _over(2.0**self._unit.fraction_bits, top)

        def add(total: Expr, k: Expr) -> Expr:
            return total + (product(k) * scale).call("trunc")

        total = self._folded((c * scale).call("trunc"), unit.products, 1, add) * _over(1, scale)
        if unit.total is HALF:
            return total
        last = _power(total, FLOAT32).call("at_least", 2.0**-126) * 2.0**-unit.result_bits
        return (total * _over(1, last)).call("trunc") * last

    def _add_in_integers(self, c: Expr, product: Callable[[Expr], Expr], top: Expr) -> Expr:
        """A float32 is cut toward zero, and what is to be a half rounded to odd."""
        unit, scale = self._unit, _over(2.0**self._unit.fraction_bits, top)
        overflowed = ~(abs(c) < math.inf) if unit.total is HALF else None

        def cut(term: Expr) -> Expr:
            return (term * scale).call("truncate", dtype=INT32)

        # A term is below 2 ** (fraction_bits + 2), so that the sum of so many and c fits.
        count = min(unit.products, 1 << 28 - unit.fraction_bits)
        start = cut(c if overflowed is None else where(overflowed, 0, c))
        high = low = start.like(0)
        for first in range(0, unit.products, count):

            def add(total: Expr, k: Expr, first: int = first) -> Expr:
                return total + cut(product(k + first))

            part = self._folded(start.like(0) if first else start, count, 1, add)
            high, low = high + (part >> _LOW_BITS), low + (part & (1 << _LOW_BITS) - 1)

        upper, lower = high.to(FLOAT32), low.to(FLOAT32)
        nearest = upper.mac(1 << _LOW_BITS, lower)
        error = upper.mac(1 << _LOW_BITS, nearest * -1) + lower
        bits = where(error * nearest < 0, nearest.bits - 1, nearest.bits)
        if overflowed is not None:
            odd = where(error.call("equal", 0, dtype=BOOL), bits, bits | 1)
            return where(overflowed, c, odd.view(FLOAT32) * _over(1, scale))
        if dropped := FLOAT32.precision - 1 - unit.result_bits:
            bits = bits >> dropped << dropped
        return bits.view(FLOAT32) * _over(1, scale)
