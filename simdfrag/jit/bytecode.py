"""What a function's code does with the names outside it, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

_PROBES = {"getattr", "hasattr", "setattr", "dir", "AttributeError", "__dict__", "attrgetter"}
_HANDLERS = {"PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH"}  # the last two in Python 3.10
_SINGLETONS = bool, type(None), type(...)

INTROSPECTION = frozenset({*_PROBES, "is_", "is_not", "methodcaller"})
"""The functions that ask what an object is, and not what it equals."""


class Read(NamedTuple):
    """A read of an outer name."""

    name: str
    is_cell: bool  # or else a global
    attributes: tuple[str, ...]  # that are read from it at once, as in `np.random.rand`


class Outline(NamedTuple):
    """Of a function, and of those that it defines."""

    reads: tuple[Read, ...]
    imports: tuple[str, ...]
    rebinds: bool  # whether it assigns to an outer name
    probes: bool  # whether it sets an attribute, or may ask for one that is absent
    introspects: bool  # whether it could tell a symbolic size from an int, and carry on


@functools.lru_cache(maxsize=256)
def outline(code: CodeType) -> Outline:
    reads: list[Read] = []
    imports: list[str] = []
    rebinds = probes = introspects = False
    for part in _nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        probes |= not _PROBES.isdisjoint(part.co_names)
        introspects |= _introspects(part, steps)
        for i, step in enumerate(steps):
            op, name = step.opname, step.argval
            is_cell = op.endswith("DEREF")
            if is_cell and name not in code.co_freevars:
                continue
            probes |= op == "STORE_ATTR"
            rebinds |= op in ("STORE_GLOBAL", "STORE_DEREF")
            if op == "IMPORT_NAME":
                imports.append(name)
            elif op.startswith("LOAD_") and (is_cell or op.endswith(("GLOBAL", "GLOBALS", "NAME"))):
                rest = map(steps.__getitem__, range(i + 1, len(steps)))
                chain = itertools.takewhile(_reads_attribute, rest)
                reads.append(Read(name, is_cell, tuple(link.argval for link in chain)))
    return Outline(tuple(dict.fromkeys(reads)), tuple(imports), rebinds, probes, introspects)


def _introspects(code: CodeType, steps: Sequence[dis.Instruction]) -> bool:
    """Neither `n is BLOCK` nor `(1).__eq__(n)` asks `n`, and a handler may hide its TypeError."""
    if any(name in INTROSPECTION or name.startswith("__") for name in code.co_names):
        return True
    for before, step in itertools.pairwise(steps):
        if step.opname in _HANDLERS or step.opname == "STORE_ATTR":  # which may keep a size
            return True
        is_singleton = before.opname == "LOAD_CONST" and isinstance(before.argval, _SINGLETONS)
        if step.opname == "IS_OP" and (step.is_jump_target or not is_singleton):
            return True
    return False


def _reads_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
