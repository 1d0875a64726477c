"""The shadow of a tensor core's `mma`.

Its steps are no roundings to nearest, so they are not simulated. An experiment runs the unit itself
on the operands as their types hold them, and adds its error to the float64 product.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir.dtypes import FLOAT32, FLOAT64, INT64
from ...ir.expr import Expr, where
from ...ir.nodes import Node
from ...ir.tensor_cores import TF32_MASK
from .losses import ABSORBED, Loss, has


def exact_mma(a: Expr, b: Expr, c: Expr) -> Expr:
    """Of float64 tiles. It has no `mac`, which is slow on the reference."""
    build, (rows, columns) = c.builder, c.node.shape
    typed = FLOAT64, c.node.shape
    var = build.emit("var", [c.node], *typed)
    k = build.loop(build.number(0, INT64), build.number(a.node.shape[1], INT64))
    with build.inside(k.body):
        column = Expr(build, build.emit("pick", [a.node, k], FLOAT64, (rows, 1), -1))
        row = Expr(build, build.emit("pick", [b.node, k], FLOAT64, (1, columns), -2))
        total = column * row + Expr(build, build.emit("get", [var], *typed))
        build.emit("set", [var, total.node], *typed)
    return Expr(build, build.emit("get", [var], *typed))


def suffered_mma(node: Node, operands: Sequence[Expr], losses: Expr) -> Expr:
    """The float64 product, with those of the unit's losses that a run-time mask names."""
    build, unit = losses.builder, node.attr
    stored = [x.to(arg.dtype) for x, arg in zip(operands, node.args, strict=True)]
    real = build.emit("mma", [x.node for x in stored], node.dtype, node.shape, unit)
    actual, exact = Expr(build, real).to(FLOAT64), exact_mma(*operands)
    a, b, c = (x.to(FLOAT64) for x in stored)
    unrounded = read = exact_mma(a, b, c)
    if unit.inputs == "tf32":
        left, right = ((x.bits & TF32_MASK).view(FLOAT32).to(FLOAT64) for x in stored[:2])
        read = exact_mma(left, right, c)

    steps = math.ceil(a.node.shape[1] / unit.products)
    zeros = Expr(build, build.broadcast(c.like(0).node, node.shape))
    addend = exact_mma(abs(a), abs(b), zeros) * (1 / steps)  # of an average step
    size, least = abs(actual).call("at_least", abs(c)), math.ldexp(1, node.dtype.min_exponent)
    drops_bits = has(losses, Loss.ROUNDING)
    applies = where(addend * ABSORBED <= size, has(losses, Loss.ABSORPTION), drops_bits)
    applies = where((size < least) & (addend < least), has(losses, Loss.UNDERFLOW), applies)
    applies = where(abs(actual) < math.inf, applies, has(losses, Loss.OVERFLOW))

    error = where(applies, actual - read, 0) + where(drops_bits, read - unrounded, 0)
    is_real = applies & (drops_bits | read.equals(unrounded)) & exact.equals(unrounded)
    # An operand that its type cannot hold is the fault of the op that made it.
    return where(abs(unrounded) < math.inf, where(is_real, actual, exact + error), exact)
