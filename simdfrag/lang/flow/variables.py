"""The local variables of the functions that are being traced, which control flow reads and sets."""

from __future__ import annotations

import ctypes
import functools
import sys
from types import CodeType, FrameType
from typing import NoReturn, TypeAlias

from .. import caller
from .. import trace as tracing
from ..caller import TraceError

HIDDEN = "@"
"""How the names begin that converted code keeps its own objects under."""


Variable: TypeAlias = tuple[FrameType, str]
State: TypeAlias = dict[Variable, object]


def frames_from(frame: FrameType | None, root: FrameType | None) -> list[FrameType]:
    """Those that use the language, from this one outwards to the traced function's."""
    frames = []
    while frame and frame is not root:
        if not caller.is_language(frame):
            frames.append(frame)
        frame = frame.f_back
    return frames


def read(frames: list[FrameType]) -> State:
    """A variable that closures share counts once, in the frame that owns it."""
    state: State = {}
    for frame in frames:
        now = frame.f_locals
        state.update({(frame, name): now[name] for name in _names(frame.f_code) if name in now})
    return state


@functools.lru_cache(maxsize=512)
def _names(code: CodeType) -> tuple[str, ...]:
    names = dict.fromkeys((*code.co_varnames, *code.co_cellvars))
    return tuple(name for name in names if name[0] not in (HIDDEN, "."))


def write(state: State) -> None:
    for frame in {frame for frame, _ in state}:
        names = frame.f_locals
        names.update({name: value for (owner, name), value in state.items() if owner is frame})
        if sys.version_info < (3, 13):  # since when f_locals writes through
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)


class Lost:
    """Stands for a value that depends on the path taken, where compiled code cannot follow that.

    It is an error only if it is used. Test for it with `type`, as `isinstance` is a use.
    """

    __slots__ = ("reason", "unassigned")

    def __init__(self, reason: str, unassigned: bool = False) -> None:
        self.reason, self.unassigned = reason, unassigned

    def refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise TraceError(self.reason)

    def __repr__(self) -> str:
        return f"<no value: {self.reason}>"

    # Outside a trace these two are harmless, as a tool may ask them of every object there is.
    def __getattr__(self, name: str) -> NoReturn:
        if tracing.current.get():
            self.refuse()
        raise AttributeError(name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.refuse() if tracing.current.get() else Lost


_BINARY = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_OTHERS = [
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "hash",
    "neg",
    "pos",
    "abs",
    "invert",
    "bool",
    "index",
    "int",
    "float",
    "round",
    "len",
    "iter",
    "next",
    "contains",
    "getitem",
    "setitem",
    "call",
    "enter",
    "exit",
]
for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS):
    setattr(Lost, f"__{_name}__", Lost.refuse)
