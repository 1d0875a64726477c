"""What `sf.range` and `sf.when` must refuse in a function that has not been converted.

Such a function has no source to read, or was called by C. Its jumps and its tests of identity then
happen in Python alone, so they are found in its bytecode.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Sequence
from types import CodeType, FrameType, ModuleType
from typing import TypeAlias

from ...ir.nodes import Location
from .. import caller
from ..caller import NO_SOURCE, TraceError
from .variables import Lost, Variable

Continuation: TypeAlias = list[tuple[str, object]]

_ITERATING = {"FOR_ITER", "SEND", "YIELD_FROM"}
_JUMPS = {"JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_CLEANING = {"POP_TOP", "POP_EXCEPT", "NOP", "NOT_TAKEN", "EXTENDED_ARG"}
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE")


def is_converted(code: CodeType) -> bool:
    """Such code has the module that it calls as a constant, which no source can spell."""
    return ModuleType in map(type, code.co_consts)


def _is_unconverted(frame: FrameType) -> bool:
    return not (caller.is_in_package(frame) or is_converted(frame.f_code))


@functools.lru_cache(maxsize=64)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return [*dis.get_instructions(code)]


def _after(code: CodeType, offset: int) -> list[dis.Instruction]:
    return [step for step in _steps(code) if step.offset > offset]


def _up_to(frame: FrameType) -> list[dis.Instruction]:
    return [step for step in _steps(frame.f_code) if step.offset <= frame.f_lasti]


def _line(frame: FrameType) -> Location:
    return Location(frame.f_code.co_filename, frame.f_lineno)


def _running(frame: FrameType) -> str:
    """The name of its current step. Python 3.10 stays at the prefix of a long one."""
    opcodes = frame.f_code.co_code[frame.f_lasti :: 2]
    return next(dis.opname[opcode] for opcode in opcodes if opcode != dis.EXTENDED_ARG)


def is_iterating(frame: FrameType) -> bool:
    """Whether what the frame waits for is the next item of a `for` or a `yield from`."""
    return _running(frame) in _ITERATING or _up_to(frame)[-1].opname in _ITERATING


def is_starting_a_for(frame: FrameType) -> bool:
    return _running(frame) in ("GET_ITER", "GET_YIELD_FROM_ITER")


def is_entering_a_with(frame: FrameType) -> bool:
    return _usual_exit(frame.f_code, frame.f_lasti) is not None


def _uncountable(frame: FrameType) -> TraceError:
    wrappers = "enumerate, zip and the like cannot count the trips of a run-time loop here"
    return TraceError(f"{wrappers}; count them in a variable. {NO_SOURCE}", _line(frame))


def check_loop(frames: Sequence[FrameType], wrapped: bool) -> None:
    """A run-time loop is starting in the first of these frames."""
    if wrapped:
        raise _uncountable(frames[0])
    if not is_iterating(frames[0]):
        raise TraceError("sf.range must be the iterable of a `for`: its trips cannot be collected")
    for frame, outer in itertools.zip_longest(frames, frames[1:]):
        code = frame.f_code
        if _is_unconverted(frame) and is_iterating(frame):
            before = _up_to(frame)[:-1][::-1]
            header = itertools.takewhile(
                lambda s: not s.opname.startswith(("STORE", "POP")), before
            )
            if {"enumerate", "zip"} & {s.argval for s in header if s.opname == "LOAD_GLOBAL"}:
                raise _uncountable(frame)
        if code.co_name == "<genexpr>" and outer and not is_iterating(outer):
            raise TraceError("the trips of a run-time loop cannot be collected; use a `for`")
        if not (outer and code.co_flags & inspect.CO_GENERATOR and is_iterating(outer)):
            return


def check_identity_tests(variable: Variable, lost: Lost) -> None:
    """`is` would not notice that a variable is lost."""
    frame, name = variable
    if _is_unconverted(frame):
        steps = _steps(frame.f_code)
        for load, test, then in zip(steps, steps[1:], steps[2:], strict=False):
            tested = "IS_OP" in (test.opname, then.opname) or test.opname.endswith("_NONE")
            if tested and load.opname.startswith("LOAD") and load.argval == name:
                lost.refuse()


class WithExits:
    """Tells whether the `with` statements that are being entered are later left by a jump."""

    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._entered = [(f, f.f_lasti, _line(f)) for f in frames if _is_unconverted(f)]

    def check(self) -> None:
        for frame, offset, loc in self._entered:
            code = frame.f_code
            if frame.f_lasti == offset or (usual := _usual_exit(code, offset)) is None:
                continue
            if _continuation(code, _after(code, frame.f_lasti)[0].offset) != usual:
                jumps = "`return`, `break` and `continue` cannot leave this sf.when"
                raise TraceError(f"{jumps}. {NO_SOURCE}", loc)


@functools.lru_cache(maxsize=256)
def _usual_exit(code: CodeType, entered: int) -> Continuation | None:
    """What follows a `with` statement, which is where its handler goes if all is well."""
    handler = _handler(code, entered)
    steps = [] if handler is None else _after(code, handler - 1)
    if "WITH_EXCEPT_START" not in [step.opname for step in steps[:2]]:
        return None
    return _continuation(code, next(step.argval for step in steps if "IF_TRUE" in step.opname))


def _handler(code: CodeType, entered: int) -> int | None:
    if sys.version_info < (3, 11):
        step = next(s for s in _after(code, entered - 1) if s.opcode != dis.EXTENDED_ARG)
        return step.argval if step.opname == "SETUP_WITH" else None
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    before, inside = (
        next((entry.target for entry in entries if entry.start <= offset < entry.end), None)
        for offset in (entered, _after(code, entered)[0].offset)
    )
    return None if inside == before else inside


def _continuation(code: CodeType, offset: int) -> Continuation:
    """The steps from here to the next choice. A compiler may have copied or moved them."""
    found: Continuation = []
    for _ in range(len(_steps(code))):  # which ends an endless loop
        for step in _after(code, offset - 1):
            if step.opname in _JUMPS:
                offset = step.argval
                break
            if step.opname not in _CLEANING:
                found.append((step.opname.removesuffix("_BORROW"), step.argrepr))
            if step.opname.startswith(_ENDS) or step.opcode in dis.hasjrel + dis.hasjabs:
                return found
    return found
