"""What no edit can mend: results that their own type cannot hold.

In ulps, a result that underflows to zero is right. If it is state, the next step still starts from
zero, so an update step that is within any bound may be useless.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import DType, NDArray
from ...ir.nodes import Function, Node
from ...ir.ops import EXACT
from ...ir.rounding import round_to
from ...jit.program import Program
from ..shadow.losses import SUMS
from ..subjects.base import parameter_names
from .cases import Cases
from .editing import Tunable

GRAVE_SHARE = 0.01
_HANDS_ON = {"cast", "broadcast", *EXACT}
_EFFECTS = {
    "underflow": "are so small that {} keeps under half of their bits, or none",
    "overflow": "are too large for {}",
    "rounding": "are rounded to {} and may be read back",
}


class Limit(NamedTuple):
    """A result whose stored type loses what no edit of the arithmetic can keep."""

    result: str
    dtype: str
    kind: str  # "underflow" or "overflow"; or "rounding", for state that keeps a bound out of reach
    elements: int
    total: int
    is_state: bool  # whether it updates an input, and so is the next step's input

    @property
    def is_grave(self) -> bool:
        """Whether `tune` raises for it."""
        return self.is_state and self.elements >= GRAVE_SHARE * self.total

    def __str__(self) -> str:
        return (
            f"{self.elements:,} of {self.total:,} values of {self.result} "
            f"{_EFFECTS[self.kind].format(self.dtype)}. The stored type is the limit: "
            f"keep {'this state' if self.is_state else 'it'} in a wider type"
            + ", or scaled"
            * (self.kind != "rounding")
        )


def limits_of(original: Tunable, cases: Cases, is_within: bool) -> tuple[Limit, ...]:
    subject, limits = cases.subject, []
    function = original._specialize(cases.inputs, {**subject.call.keywords})[0].function
    given = original._signature.bind(*cases.inputs, **subject.call.keywords)
    given.apply_defaults()
    names = parameter_names(subject.call._replace(inputs=given.args))
    names = tuple(name for name, x in zip(names, given.args, strict=True) if x is not None)
    is_program = isinstance(original, Program)
    for number, (dtype, exact) in enumerate(zip(subject.dtypes, cases.exact, strict=True)):
        updated = _updated(function, number, is_program)
        if is_program:
            name = f"`{names[function.written[number]]}`"
        else:
            name = f"result {number}" + (f", the new `{names[updated[0]]}`," if updated else "")
        counts = dict(_lost(exact, dtype)) if dtype.is_float else {}
        if is_program and updated and dtype.is_narrow and not is_within:
            counts["rounding"] = len(exact)
        for kind, count in counts.items():
            if count and (updated or count >= GRAVE_SHARE * len(exact)):
                limits.append(Limit(name, dtype.name, kind, count, len(exact), bool(updated)))
    return tuple(limits)


def _lost(exact: NDArray, dtype: DType) -> Iterator[tuple[str, int]]:
    error, size = np.abs(round_to(exact, dtype).astype(float) - exact), np.abs(exact)
    is_small = size < math.ldexp(1, dtype.min_exponent - dtype.precision // 2)
    yield "underflow", int(np.count_nonzero(is_small & (error > 0)))
    yield "overflow", int(np.count_nonzero(np.isfinite(exact) & ~np.isfinite(error)))


def _updated(function: Function, number: int, is_program: bool) -> list[int]:
    """The parameters of which a result is the next value.

    That is an array that is read and written, or else an input of the result's type that is at most
    scaled before something is added to it, as in `beta * v + (1 - beta) * g * g`.
    """
    if function.results:
        values = [function.results[number]]
    else:  # a kernel that works across lanes stores its results too
        place = function.written[number]
        accesses = [n for n in function.nodes() if n.kind.touches_memory]
        own = [node for node in accesses if node.memory is function.params[place]]
        if is_program and any(node.kind.reads for node in own):
            return [place]
        values = [node.args[1] for node in own]
    sources = {source for value in values for source in _summands(function, value)}
    return [i for i, p in enumerate(function.params) if p in sources and p.dtype is values[0].dtype]


def _summands(function: Function, value: Node) -> Iterator[Node]:
    """The arrays that reach a value through scalings and at least one sum with other data."""
    varying = {param for param in function.params if param.op == "array" or param.shape}
    for node in function.nodes():
        if node.op == "get" or (node.op != "dim" and not varying.isdisjoint(node.args)):
            varying.add(node)
    seen, pending = set[tuple[Node, bool]](), [(value, False)]
    while pending:
        node, is_summed = state = pending.pop()
        if state in seen or node not in varying:
            continue
        seen.add(state)
        is_scaling = not varying.issuperset(node.args[:2])
        if node.op in ("param", "load") and is_summed:
            yield node.memory if node.op == "load" else node
        elif node.op in SUMS:
            terms = node.args[2:] if node.op == "mac" and not is_scaling else node.args
            is_update = sum(arg in varying for arg in node.args) > 1
            pending += ((term, is_summed or is_update) for term in terms)
        elif node.op in _HANDS_ON or (node.op == "multiply" and is_scaling):
            pending += ((arg, is_summed) for arg in node.args if arg.dtype.is_float)
        elif node.op == "divide" and node.args[1] not in varying:
            pending.append((node.args[0], is_summed))
