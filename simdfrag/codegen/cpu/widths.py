"""Which of a target's vectors a function uses. The widest are not always the fastest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...ir.dtypes import HALF
from ...ir.nodes import Function, Node
from ...targets import TargetSpec

BESIDE_LOOKUP = 4  # ops that hide behind one read of a table


def widths_for(function: Function, target: TargetSpec) -> tuple[int, ...]:
    """For a lowered function. On x86, two kinds of work lose by sixteen lanes.

    A table is read a lane at a time, and more lanes only take longer to join. And Zen 4 widens
    sixteen halves more slowly than twice eight, which shows in a loop that does little else.
    """
    if function.results:
        ops = _count(function.body)
        narrow = 0 < ops.total() <= ops["lookup"] * (1 + BESIDE_LOOKUP)
    else:
        loops = [node.body for node in function.nodes() if node.kind.repeats]
        narrow = bool(loops) and all(map(_only_sums_halves, loops))
    return target.widths[:1] if narrow and target.masks else target.widths


def _count(nodes: Sequence[Node]) -> Counter[str]:
    work = (node for node in nodes if node.shape and node.kind.lanewise)
    return Counter(
        "widen" if node.op == "cast" and node.args[0].dtype is HALF else node.op for node in work
    )


def _only_sums_halves(loop: Sequence[Node]) -> bool:
    ops = _count(loop)
    plain = not any(node.blocks or node.kind.writes_memory for node in loop)
    return plain and 0 < ops["add"] + ops["mac"] == ops.total() - ops["widen"] <= ops["widen"]
