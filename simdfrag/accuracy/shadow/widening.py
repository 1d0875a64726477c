"""The shadow of a traced function: the same function in float64, as IR.

It has its own values, so its own branches and indices too, and runs on arrays of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import FLOAT32, FLOAT64, INT32, DType
from ...ir.expr import Expr, where
from ...ir.kinds import SECTIONS, no_rule
from ...ir.nodes import EACH, Access, Function, Location, Node, is_endless
from ...ir.ops import OPS
from ...ir.passes.rewrite import remove_dead_code
from ...lang import caller
from .bit_tricks import BitTricks
from .losses import OWN, Loss, suffered
from .steps import Steps
from .tensor_cores import exact_mma, suffered_mma

MOST_TRIPS = 1 << 26
"""Of a `while`. One that ends in a narrow type need not end in float64."""

_ONLY_RETYPED = {
    *(kind.name for section in ("Inputs", "Memory", "Control") for kind in SECTIONS[section]),
    *("broadcast", "permute", "pick", "tail_mask"),
}


class Form(NamedTuple):
    """What a shadow is made for."""

    stored: tuple[DType | None, ...]
    """For each parameter, then each result: if it comes as float64, the float type that it stands
    for. That of an integer says that its lanes are the bits of such floats."""
    checked: bool = True  # whether an index may differ from the real one
    switched: Loss = Loss.NONE  # the losses that can be switched on
    rounds_away: bool = False  # to the farther neighbour, where bits are read


class Shadow(NamedTuple):
    """After its own parameters, a switched one takes a site's number, its losses and the others'.

    With `tricks`, a kernel has a result for each, and a program a last array with an element for
    each. These are `Misread`s.
    """

    function: Function
    tricks: Sequence[Location]


def widen(steps: Steps, form: Form) -> Shadow:
    return _Widening(steps, form).shadow()


class _Widening(BitTricks):
    def __init__(self, steps: Steps, form: Form) -> None:
        # A tensor op reads the bits of a float only to choose a scale.
        trusted = steps.is_ours and len(steps.function.body) > 1
        super().__init__(steps.function, trusted, form.rounds_away)
        self._steps, self._form = steps, form
        self._numbers = {site: number for number, site in enumerate(steps.traits)}
        self._switch = [self._param("param", INT32) for _ in range(3 if form.switched else 0)]

    def _param(self, op: str, dtype: DType) -> Node:
        return Node(op, (), dtype, (), None, self.loc)

    def shadow(self) -> Shadow:
        function, stored = self._steps.function, self._form.stored
        params = [*map(self._take, function.params, stored)]
        self.visit_block(function.body)
        results = [
            self.operand(node)
            if dtype is None or node.dtype.is_float
            else self.as_float(node, dtype)
            for node, dtype in zip(function.results, stored[len(params) :], strict=True)
        ]
        params += self._switch
        if function.results:
            results = [self.broadcast(node, (EACH,)) for node in (*results, *self.misread.values())]
        elif self.misread:
            params.append(self.flags)
        widened = remove_dead_code(Function(function.name, params, self.blocks[0], results))
        return Shadow(widened, [*self.misread])

    def _take(self, old: Node, stored: DType | None) -> Node:
        new = Node(old.op, (), FLOAT64 if stored else old.dtype, old.shape, old.attr, old.loc)
        self.replaced[old] = new if old.op == "array" else self._widened(new)
        if stored and not old.dtype.is_float:
            self.holds_bits(old, stored)
        return new

    def _widened(self, node: Node) -> Node:
        return self.cast(node, FLOAT64) if node.dtype.is_float else node

    def visit_control(self, node: Node, args: Sequence[Node]) -> None:
        super().visit_control(node, [*map(self.operand, node.args)])
        if node.op not in _ONLY_RETYPED:
            raise no_rule("the accuracy check", node.kind)
        if is_endless(node):
            loop = self.current(node)
            with self.inside(loop.body):
                self.loc, goes_on = node.loc, Expr(self, loop) < MOST_TRIPS
                self.emit("assert", [goes_on.node], goes_on.dtype, ())

    def visit_node(self, node: Node, args: Sequence[Node]) -> Node:
        if node.kind.hint or (node.op == "assert" and not caller.is_ours(node.loc)):
            return node
        if node.kind.touches_memory:
            return self._access(node)
        if (bits := self.on_bits(node)) is not None:
            return bits
        operands = [Expr(self, self.operand(arg)) for arg in node.args]
        compute = functools.partial(self._compute, node)
        if not (self._switch and node in self._steps.sites):
            return compute(*operands).node
        chosen, own, others = (Expr(self, param) for param in self._switch)
        losses = where(chosen.equals(self._numbers[self._steps.sites[node]]), own, others)
        if node.op == "mma":
            is_felt = self._form.switched & OWN
            return (suffered_mma(node, operands, losses) if is_felt else compute(*operands)).node
        result = suffered(node.op, compute, operands, node.dtype, losses, self._form.switched)
        return self.broadcast(result.node, node.shape)

    def _compute(self, node: Node, *operands: Expr) -> Expr:
        is_float = node.dtype.is_float
        if node.op == "const" and is_float:
            exact = self._steps.literals.get(node, node.constant)
            return Expr(self, self.constant(np.full(node.shape, exact, float)))
        if node.op == "cast" and is_float:
            x = operands[0].to(FLOAT64)
            return x.call("clip", node.dtype.lowest, node.dtype.highest) if node.attr else x
        if node.op == "mac" and is_float and node.dtype is not FLOAT64:
            return operands[0] * operands[1] + operands[2]  # far quicker on the reference
        if node.op == "mma":
            return exact_mma(*operands)
        if node.op == "mac_pairs":
            *pairs, total = operands
            for shift in (0, 16):
                a, b = ((x << shift & 0xFFFF0000).view(FLOAT32).to(FLOAT64) for x in pairs)
                total = a * b + total
            return total
        if not (node.op in OPS or node.op == "cast" or node.op in _ONLY_RETYPED):
            raise no_rule("the accuracy check", node.kind)
        args, dtype = [x.node for x in operands], FLOAT64 if is_float else node.dtype
        return Expr(self, self.emit(node.op, args, dtype, node.shape, node.attr))

    def _access(self, node: Node) -> Node:
        memory, bits = self.current(node.memory), self.bits_of(node.memory)
        rest = [*node.args[1:]]
        lanes = []
        if node.op != "gather":  # the value to store, or the fill
            old = rest.pop(0)
            lanes = [self.as_float(old, bits) if bits else self.operand(old)]
        args = [memory, *(self.cast(x, memory.dtype) for x in lanes), *map(self.operand, rest)]
        attr = Access.CHECKED if self._form.checked and isinstance(node.attr, Access) else node.attr
        if bits and node.kind.gives_value:
            self.holds_bits(node, bits)
        access = self.emit(node.op, args, memory.dtype, node.shape, attr)
        return self._widened(access) if node.kind.gives_value else access
