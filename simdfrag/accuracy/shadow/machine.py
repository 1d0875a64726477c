"""Interprets a kernel or a program with a float64 shadow beside every value.

Loops, branches, indices and tail masks follow the real values, so that both runs touch the same
elements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.builder import Builder
from ...ir.dtypes import DType, NDArray
from ...ir.eval import interpreter, reference
from ...ir.eval.interpreter import Interpreter
from ...ir.kinds import kind_of, no_rule
from ...ir.nodes import Function, Location, Node, Shape, walk
from ...ir.passes.lower import Lowering
from . import blame
from .blame import Shadow

SiteOf = Callable[[Location, str], int]

_FOLDS = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}


class Steps(Lowering):
    """Spells out reductions, `dot` and `mma`, so that each rounding is a node. Changes no other."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.names: dict[Node, str] = {}  # of the op that a step belongs to
        self._within: str | None = None
        self.function = self.rewrite(function)
        self.literals = {self.current(n): number for n, number in function.literals.items()}
        loops = (node for node in self.function.nodes() if node.kind.repeats)
        repeated = (node for loop in loops for block in loop.blocks for node in walk(block))
        self.chained = {*self.names, *repeated}  # the steps of a fold or of a loop

    def emit(
        self, op: str, args: Sequence[Node], dtype: DType, shape: Shape, attr: Any = None
    ) -> Node:
        if kind_of(op).folds or op == "mac_pairs":
            self._within = _FOLDS.get(attr[0], attr[0]) if op == "reduce" else op
            node = super().emit(op, args, dtype, shape, attr)
            self._within = None
            return node
        node = Builder.emit(self, op, args, dtype, shape, attr)
        if self._within:
            self.names[node] = self._within
        return node

    def value(self, node: Node, args: Sequence[Shadow], site_of: SiteOf) -> Shadow:
        """The shadow of a node that touches no memory."""
        if node.op == "const":
            value = reference.evaluate(node, ())
            if node not in self.literals:
                return Shadow(value)
            return blame.rounded(value, self.literals[node], site_of(node.loc, "constant"))
        if node.op == "broadcast":
            return args[0]
        if node.kind.lanewise:
            name = self.names.get(node, "astype" if node.op == "cast" else node.op)
            return blame.follow(node, args, site_of(node.loc, name), node in self.chained)
        if node.op == "tail_mask":
            return Shadow(reference.evaluate(node, [args[0].value]))
        if not node.kind.moves_lanes:
            raise no_rule("the accuracy check", node.kind)
        if all(arg.exact is None for arg in args):
            return Shadow(reference.evaluate(node, [arg.value for arg in args]))
        moved = len(args) - (node.op == "pick")
        index = [arg.value for arg in args[moved:]]
        planes = zip(*(np.broadcast_arrays(*arg.planes()) for arg in args[:moved]), strict=True)
        return Shadow(*(reference.evaluate(node, [*plane, *index]) for plane in planes))

    def run_lanewise(self, args: Sequence[Shadow], site_of: SiteOf) -> list[Shadow]:
        function = self.function
        shadows = dict(zip(function.params, args, strict=True))
        last_use = {arg: node for node in function.body for arg in node.args}
        for node in function.body:
            shadows[node] = self.value(node, [shadows[arg] for arg in node.args], site_of)
            for arg in node.args:
                if last_use[arg] is node and arg not in function.results:
                    shadows.pop(arg, None)
        return [shadows[result] for result in function.results]

    def run_program(
        self, grid: tuple[int, int, int], args: Sequence[Shadow], site_of: SiteOf
    ) -> None:
        """Each array comes with all its planes at full size, and they are updated in place."""
        for instances in interpreter.batches(self.function, grid):
            shadows = dict(zip(self.function.params, args, strict=True))
            machine = _Machine(self, grid, instances, shadows, site_of)
            machine.run(self.function.body, np.ones(instances.shape, bool))


class _Machine(Interpreter):
    def __init__(
        self,
        steps: Steps,
        grid: tuple[int, int, int],
        instances: NDArray,
        shadows: dict[Node, Shadow],
        site_of: SiteOf,
    ) -> None:
        super().__init__(grid, instances, {node: s.value for node, s in shadows.items()})
        self._steps, self._shadows, self._site_of = steps, shadows, site_of

    def step(self, node: Node, values: list[NDArray], active: NDArray) -> None:
        args = [self._shadows.get(a) or Shadow(v) for a, v in zip(node.args, values, strict=True)]
        if node.op == "atomic":  # of integers, which have no line to blame
            places = self._places(node, values, active)
            for memory, lanes in zip(args[0].planes()[:2], args[1].planes(), strict=False):
                interpreter.write(memory, *places, value=lanes, op=node.attr)
            return
        if node.kind.writes_memory:
            places = self._places(node, values, active)
            for memory, lanes in zip(args[0].planes(), args[1].planes(), strict=True):
                interpreter.write(memory, *places, value=lanes)
            return
        target = node.args[0] if node.op == "set" else node
        shadow = self._shadows[target] = self._shadow(node, args, values, active)
        self.values[target] = shadow.value

    def _shadow(
        self, node: Node, args: list[Shadow], values: list[NDArray], active: NDArray
    ) -> Shadow:
        match node.op:
            case "var" | "get":
                return args[0]
            case "set":
                if args[0].exact is None and args[1].exact is None:
                    return Shadow(np.where(active, values[1], values[0]))
                pairs = zip(args[1].planes(), args[0].planes(), strict=True)
                return Shadow(*(np.where(active, new, old) for new, old in pairs))
            case "load" | "take":
                places = self._places(node, values, active)
                pairs = zip(args[0].planes(), args[1].planes(), strict=True)
                return Shadow(*(interpreter.read(m, *places, fill=fill) for m, fill in pairs))
            case "gather":
                return Shadow(
                    *(self._gather(node, [m, *values[1:]], active) for m in args[0].planes())
                )
            case "scratch":
                zeros = self._value(node, values, active)
                return Shadow(zeros, *(np.zeros(zeros.shape, t) for t in ("f8", "i4", "f4")))
            case "program_id" | "num_programs" | "dim" | "dense":
                return Shadow(self._value(node, values, active))
        return self._steps.value(node, args, self._site_of)
