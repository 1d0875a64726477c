"""Finds the roundings of a traced function, and the site that each belongs to."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...ir.builder import Builder
from ...ir.dtypes import FLOAT64, DType
from ...ir.kinds import kind_of
from ...ir.nodes import Function, Node, Shape, walk
from ...ir.ops import EXACT, OPS
from ...ir.passes.lower import Lowering
from ...ir.tensor_cores import TensorCore
from ...lang import caller
from .losses import OWN, SUMS, Loss, Site, Traits

_FOLDS = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}


def op_name(op: str, attr: Hashable) -> str:
    """A kind of node, as the user writes it."""
    if op == "reduce" and isinstance(attr, tuple):
        return _FOLDS.get(attr[0], str(attr[0]))
    return {"cast": "astype", "const": "constant"}.get(op, op)


def unit_of(node: Node) -> TensorCore | None:
    """The tensor core of an `mma` that names one."""
    return node.attr if node.op == "mma" else None


class Steps(Lowering):
    """Spells out reductions, `dot` and `mma`, so that each rounding is a node. Changes no other.

    A tensor core's `mma` stays whole, as its expansion is a model of the unit and not arithmetic.
    """

    def __init__(self, function: Function) -> None:
        super().__init__()
        self._folds: dict[Node, str] = {}  # the op that a step belongs to
        self._within: str | None = None
        self.function = self.rewrite(function)
        self.literals = {self.current(n): number for n, number in function.literals.items()}
        nodes = [*self.function.nodes()]
        self.is_ours = all(caller.is_ours(node.loc) for node in nodes)
        self.lines = [*dict.fromkeys(n.loc for n in nodes if n.kind.lanewise or unit_of(n))]
        self.sites = {
            node: Site.at(node.loc, self._folds.get(node) or op_name(node.op, None), unit_of(node))
            for node in filter(self._rounds, nodes)
        }
        repeated = {inner for node in nodes if node.kind.repeats for inner in walk(node.body)}
        self.running_sums = [n for n in self.sites if n.op in SUMS and self._runs(n, n in repeated)]
        self.running_sums += filter(unit_of, nodes)
        self.unit = next(filter(None, map(unit_of, nodes)), None)  # a tensor op has at most one
        self.traits = {site: Traits(OWN ^ Loss.ABSORPTION) for site in self.sites.values()}
        for node in self.running_sums:
            self.traits[self.sites[node]].accumulates = True
        for node, site in self.sites.items():
            if node.op in SUMS:
                self.traits[site].losses |= Loss.ABSORPTION | Loss.CANCELLATION
            elif site.unit:
                self.traits[site].losses |= Loss.ABSORPTION

    def emit(
        self, op: str, args: Sequence[Node], dtype: DType, shape: Shape, attr: Hashable = None
    ) -> Node:
        if kind_of(op).folds and not isinstance(attr, TensorCore):
            self._within = op_name(op, attr)
            node = super().emit(op, args, dtype, shape, attr)
            self._within = None
            return node
        node = Builder.emit(self, op, args, dtype, shape, attr)
        if self._within:
            self._folds[node] = self._within
        return node

    def _rounds(self, node: Node) -> bool:
        if not node.dtype.is_float or node.dtype is FLOAT64:
            return False
        if node.op == "const":
            return node in self.literals and bool(
                abs(node.constant.astype(float) - self.literals[node]).max() > 0
            )
        if node.op == "cast":
            return not node.dtype.holds(node.args[0].dtype)
        return node.op in ("mac_pairs", "mma") or (node.op in OPS and node.op not in EXACT)

    def _runs(self, node: Node, repeated: bool) -> bool:
        """Whether a sum takes in an earlier result of its own."""
        carried = repeated and any(arg.op == "get" for arg in node.args)
        unrolled = any(self.sites.get(arg) == self.sites[node] for arg in node.args)
        return node in self._folds or carried or unrolled
