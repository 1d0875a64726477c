"""The trace of one instance, in which every node has its value."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from ...backends.base import Grid
from ...ir.dtypes import DType, NDArray
from ...ir.eval.interpreter import Interpreter
from ...ir.nodes import Node, Shape, rows_and_columns
from ...lang import caller
from ...lang.fragments import from_array
from ...lang.trace import Trace
from ...runtime.fp_mode import default_arithmetic
from .hazards import Launch, Watch

_ACTIVE = np.ones((1, 1, 1), bool)


class EagerTrace(Trace):
    """It holds no loop and no branch, since Python takes those."""

    is_eager = True

    def __init__(self, name: str, launch: Launch | None = None, instance: int = 0) -> None:
        super().__init__(name, is_program=launch is not None)
        self.values: dict[Node, NDArray] = {}
        grid: Grid = launch.grid if launch else (1, 1, 1)
        self._machine = Interpreter(grid, np.full((1, 1, 1), instance), self.values)
        self._watch = Watch(self._machine, launch, instance)
        self.arguments: Sequence[NDArray] = ()

    def param(self, op: str, dtype: DType, shape: Shape, attr: Hashable = None) -> Node:
        node = super().param(op, dtype, shape, attr)
        self.values[node] = self.arguments[len(self.params) - 1]
        self.shapes[node] = self.values[node].shape
        self._watch.numbers[node] = len(self.params) - 1
        return node

    def emit(
        self, op: str, args: Sequence[Node], dtype: DType, shape: Shape, attr: Hashable = None
    ) -> Node:
        self._count = 0  # nothing is compiled, so there is no limit
        node = super().emit(op, args, dtype, shape, attr)
        if op == "scratch":  # each trip of a loop may make its own
            self.scratch_bytes = 0
        if not (node.kind.hint or (self.skipping and node.kind.writes)):
            self._evaluate(node)
        return node

    def _evaluate(self, node: Node) -> None:
        for arg in node.args:
            if arg not in self.values:  # as a tuned kernel's edits are not
                self._evaluate(arg)
        args = [self.values[arg] for arg in node.args]
        with default_arithmetic():
            if node.kind.touches_memory and not self.skipping:
                self._watch.access(node, args, caller.user_location())
            self._machine.step(node, args, _ACTIVE & (not self.skipping))
            self._watch.follow(node)

    def value_of(self, node: Node) -> NDArray:
        if node not in self.values:
            self._evaluate(node)
        lanes = np.broadcast_to(self.values[node], (1, *rows_and_columns(node.shape)))
        return lanes.reshape(node.shape).copy()

    def check_index(self, node: Node) -> None:
        self._watch.check_not_wrapped(node, caller.user_location())

    def shown(self, node: Node) -> object:
        if node.op in ("array", "scratch"):
            return self.values[node][0] if node.op == "scratch" else self.values[node]
        return from_array(self.value_of(node))
