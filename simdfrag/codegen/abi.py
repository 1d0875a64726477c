"""What a generated function takes besides its parameters. See csrc/abi.h."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..ir.dtypes import DType
from ..ir.nodes import Function, Location, Node

GRID_WORDS = 3
KERNEL_STEP = 64  # SF_KERNEL_STEP
CREDIT = 1 << 20  # SF_CREDIT


class Source(NamedTuple):
    """A generated function, and what the runtime must supply to call it."""

    text: str
    tables: list[tuple[str, DType]]  # as op and type, in the order they are passed
    faults: list[Location]  # by fault site, from 1
    arena: int  # bytes for each thread
    cost: int  # lane-wise nodes, as a measure of the work for each element


def tables_of(lowered: Function) -> list[tuple[str, DType]]:
    return tables_in(lowered.nodes())


def tables_in(nodes: Iterable[Node]) -> list[tuple[str, DType]]:
    lookups = (node for node in nodes if node.op == "lookup")
    return list(dict.fromkeys((node.attr, node.dtype) for node in lookups))
