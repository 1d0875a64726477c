"""The table of node kinds: what each one means, and what a pass may assume about it.

Passes ask a node's kind about its effects, and name a kind only to give it a rule of its own.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, eq=False)
class Kind:
    """One kind of node. With no flag set, it gives a value that depends on its operands alone."""

    name: str
    operands: str  # their names; the one called `memory` or `var` is what it reads or writes
    doc: str

    # Effects
    reads: bool = False  # the contents of its memory or variable
    writes: bool = False
    may_fault: bool = False  # it can end the launch with an error
    jumps: bool = False  # the rest of its list does not run
    hint: bool = False  # it changes no value, but is there to be executed
    declares: bool = False  # each such node is a parameter, memory or variable of its own
    gives_value: bool = True
    blocks: int = 0  # how many lists of nodes it holds
    repeats: bool = False  # it may run a block more than once

    # How its lanes depend on its operands'
    lanewise: bool = False  # each on the same lane of operands that broadcast
    moves_lanes: bool = False  # each is a copy of an operand's
    folds: bool = False  # each is a series of lane-wise steps, which lowering spells out
    access: bool = False  # they are a window of its memory at `index`; attr: an Access
    chunked: bool = False  # not lane-wise, but it too can be done one vector at a time

    @cached_property
    def memory(self) -> int | None:
        """Which operand is an `array` or a `scratch`."""
        return self._operand("memory")

    @cached_property
    def variable(self) -> int | None:
        """Which operand is a `var`."""
        return self._operand("var")

    @cached_property
    def touches_memory(self) -> bool:
        return self.memory is not None and (self.reads or self.writes)

    @cached_property
    def writes_memory(self) -> bool:
        return self.memory is not None and self.writes

    @cached_property
    def observable(self) -> bool:
        """Whether it must run even if nothing uses it."""
        return self.writes_memory or self.may_fault or self.hint

    @cached_property
    def pure(self) -> bool:
        """Whether any two with the same operands are interchangeable, wherever they stand."""
        acts = self.observable or self.reads or self.writes or self.jumps
        return not (acts or self.declares or self.blocks)

    def _operand(self, name: str) -> int | None:
        names = self.operands.split()
        return names.index(name) if name in names else None


# fmt: off
_INPUTS = [
    Kind("param", "", "A parameter: a scalar, or with the shape `(EACH,)` a lane of any array.",
         declares=True),
    Kind("array", "", "A parameter that is memory. attr: its number of axes.", declares=True),
    Kind("const", "", "A constant. attr: its bytes.", chunked=True),
    Kind("program_id", "", "The instance's place in the grid. attr: the axis."),
    Kind("num_programs", "", "A length of the grid. attr: the axis."),
]

_CONVERSIONS = [
    Kind("cast", "x", "The nearest value of another type. attr: whether it saturates.",
         lanewise=True),
    Kind("truncate", "x", "A cast of a float that is known to fit its integer.", lanewise=True),
    Kind("high_half", "x", "The high half of a uint32, as a uint16.", lanewise=True),
    Kind("as_high_half", "x", "A uint16 as the high half of a uint32.", lanewise=True),
    Kind("bitcast", "x", "The same bits as another type.", lanewise=True),
    Kind("lookup", "x", "An op of a narrow float, read from its table. attr: the op.",
         lanewise=True),
]

_LANES = [
    Kind("mac_pairs", "a b c", "Two `mac`s of the bfloat16 halves of uint32s, with no subnormals.",
         lanewise=True),
    Kind("broadcast", "x", "`x` repeated to a larger shape.", lanewise=True, moves_lanes=True),
    Kind("permute", "*sources", "attr: for each lane, its place in the sources laid end to end.",
         moves_lanes=True),
    Kind("pick", "x index", "A slice of length one, chosen at run time. attr: its axis.",
         moves_lanes=True),
    Kind("pairs", "x", "Each two uint16 lanes as one uint32, with the first in its low half."),
    Kind("tail_mask", "count", "True in the lanes before an int64 scalar."),
    Kind("reduce", "x", "`x` folded by halves. attr: (op, axis).", folds=True),
    Kind("dot", "a b accum", "A chain of `mac`s along two fragments.", folds=True),
    Kind("mma", "a b c", "A chain for each lane of a product. attr: any TensorCore.", folds=True),
]

_MEMORY = [
    Kind("scratch", "", "An instance's own memory. attr: (shape, whether it starts as zeros).",
         declares=True),
    Kind("dim", "memory", "A length of an array. attr: the axis."),
    Kind("dense", "memory", "Whether an array's rows are contiguous, in aligned runs of attr."),
    Kind("load", "memory fill *index", "The elements from `index` on; `fill` outside the memory.",
         reads=True, access=True, chunked=True),
    Kind("store", "memory value *index", "Writes the lanes that fall inside the memory.",
         writes=True, gives_value=False, access=True, chunked=True),
    Kind("take", "memory fill *index", "An element for each lane of `index`. attr: an Access.",
         reads=True),
    Kind("scatter", "memory value *index", "Writes each lane, in order. attr: an Access.",
         writes=True, gives_value=False),
    Kind("atomic", "memory value *index", "Combines each lane with an element. attr: the op.",
         reads=True, writes=True, gives_value=False),
    Kind("gather", "memory rows column", "Rows of a table, from `column` on. A bad row is a fault.",
         reads=True, may_fault=True),
    Kind("prefetch", "memory *index", "Asks for elements. attr: (how many, the cache level).",
         hint=True, gives_value=False),
]

_CONTROL = [
    Kind("var", "initial", "A variable, by which a value leaves a block or a trip.",
         declares=True, chunked=True),
    Kind("get", "var", "The variable's value now.", reads=True, chunked=True),
    Kind("set", "var value", "Assigns to the variable.",
         writes=True, gives_value=False, chunked=True),
    Kind("loop", "start stop", "Runs its block for each count. attr: whether it is a `while`.",
         blocks=1, repeats=True),
    Kind("if", "condition", "Runs its first block if a scalar bool is true, and else its second.",
         blocks=2, gives_value=False),
    Kind("block", "", "Runs its block once. Its value only names it.", blocks=1),
    Kind("leave", "block", "Goes on after a `block` that it is in.", jumps=True, gives_value=False),
    Kind("assert", "condition", "A fault, unless a scalar bool is true.",
         may_fault=True, gives_value=False),
]
# fmt: on

SECTIONS = {
    "Inputs": _INPUTS,
    "Conversions": _CONVERSIONS,
    "Lanes": _LANES,
    "Memory": _MEMORY,
    "Control": _CONTROL,
}

KINDS = {kind.name: kind for section in SECTIONS.values() for kind in section}
"""Every kind by name. The op table, which is built on nodes, adds a lane-wise one for each row."""


def kind_of(name: str) -> Kind:
    try:
        return KINDS[name]
    except KeyError:
        raise ValueError(
            f"{name!r} is not a kind of node; give it a row in ir/kinds.py, or in ir/ops.py if it "
            "is a lane-wise op"
        ) from None


def no_rule(consumer: str, kind: Kind) -> NotImplementedError:
    """The error of a consumer of the IR that meets a kind it has not been taught."""
    return NotImplementedError(f"{consumer} has no rule for a node of the kind {kind.name!r}")
