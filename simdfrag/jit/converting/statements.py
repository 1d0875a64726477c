"""What converted statements call. A jump is an exception, which goes as far as Python may skip."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, TypeVar

from ...ir.dtypes import BOOL
from ...lang import caller
from ...lang import trace as tracing
from ...lang.caller import TraceError
from ...lang.control import Range
from ...lang.flow import constructs, iterators, unconverted, variables
from ...lang.flow.constructs import Branch, Construct, Jump, Region
from ...lang.trace import Trace
from ...lang.traced import Traced, node_of

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    *("Arms", "Function", "Guard", "Loop", "UNCAUGHT", "While"),
    *("asserted", "over", "unrolled", "yielding"),
]

UNCAUGHT = Jump, TraceError
"""No `except` of the user's may catch these, as Python would not have raised them."""

Item = TypeVar("Item")


def _trace() -> Trace:
    """A converted closure may outlive its trace. It then meets no traced value."""
    return tracing.current.get() or Trace("Python")


def _take(jump: Jump) -> None:
    """Makes a jump a node, where Python is to go on with the other paths."""
    if jump.target:
        jump.target.leave(*jump.result)


class _Statement:
    """A context manager that sees the jumps and the errors of its body."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if error is None or isinstance(error, Jump):
            return self._end(error)
        self._fail(error)
        return False

    def _end(self, jump: Jump | None) -> bool:
        """Says whether the jump stops here."""
        raise NotImplementedError

    def _fail(self, error: BaseException) -> None:
        pass


def failed(construct: Construct, error: BaseException) -> None:
    """An error of the user's own was raised on a path that a run may never take."""
    loc = caller.raised_at(error)
    if not isinstance(error, Exception) or caller.is_ours(loc) or construct.trace.failure:
        return construct.fail(error)
    refusal = TraceError(
        f"{type(error).__name__} was raised in {construct.what} at {construct.loc}, whose every "
        f"path is traced: {error}. To stop a program as it runs, use `assert`",
        loc,
    )
    construct.fail(refusal)
    raise refusal from error


class Arms(_Statement):
    """An `if` with its `elif`s and `else`."""

    def __init__(self) -> None:
        self._branches: list[Branch] = []  # each in the second arm of the one before
        self._taken = False  # for certain

    def test(self, condition: Traced | bool) -> bool:
        if isinstance(condition, Traced):
            self._branches.append(Branch(_trace(), node_of(condition)))
            self._taken = False
            return True
        self._taken = condition
        return condition

    def remains(self) -> bool:
        if self._taken:
            return False
        self._taken = True  # until a test says otherwise
        return True

    def _end(self, jump: Jump | None) -> bool:
        if not self._branches:
            return False
        if jump:
            _take(jump)
        if not self._taken:
            self._branches[-1].otherwise()
        return True

    def _fail(self, error: BaseException) -> None:
        if self._branches:
            failed(self._branches[-1], error)

    def close(self) -> None:
        for branch in self._branches[:0:-1]:
            with contextlib.suppress(Jump):
                branch.finish()
        if self._branches:
            self._branches[0].finish()


class _Target(_Statement):
    """What a jump goes to the end of."""

    def __init__(self, frame: FrameType, what: str, returns: bool = False) -> None:
        self._frame = frame
        self._region = Region(_trace(), frame, what, returns)
        self.result: object = None

    def jump(self, *result: object) -> Jump:
        return Jump(self._region, *result)

    def _end(self, jump: Jump | None) -> bool:
        arrives = jump is None or jump.target is self._region
        if jump and not arrives:
            if not (self._region.is_open or self._holds_back()):
                return False
            _take(jump)
        try:
            self.result = self._region.finish(*jump.result if jump and arrives else ())
        except Jump:
            if not self._holds_back():
                raise
        return True

    def _holds_back(self) -> bool:
        """Whether Python must go on after this, even if no path does."""
        return False

    def _fail(self, error: BaseException) -> None:
        if self._region.is_open:
            self._region.fail(error)


class Function(_Target):
    def __init__(self) -> None:
        super().__init__(sys._getframe(1), "the function with a run-time `return`", returns=True)


class Loop(_Target):
    """A `for` that holds a jump."""

    def __init__(self) -> None:
        super().__init__(sys._getframe(1), "the loop with a run-time `break`")

    def trip(self) -> _Trip:
        return _Trip(self._frame, self._region)


class _Trip(_Target):
    def __init__(self, frame: FrameType, loop: Region) -> None:
        super().__init__(frame, "the loop with a run-time `continue`")
        self._loop = loop

    def _holds_back(self) -> bool:
        """The iterator has to close what it has opened."""
        between = range(self._loop.serial + 1, self._region.serial)
        return any(construct.serial in between for construct in self._region.trace.constructs)


class While(Loop):
    """It is unrolled until its test, or a jump out of it, depends on a run-time value."""

    def __init__(self, updated: tuple[str, ...], endless: bool) -> None:
        _Target.__init__(self, sys._getframe(1), "the `while` with a run-time `break`")
        self._updated, self._endless = updated, endless
        self._passes: Iterator[None] | None = None
        self._effects = self._region.trace.effects

    def test(self, condition: Traced | bool) -> bool:
        """Comes before the first trip and after each, as in Python."""
        trace = self._region.trace
        if self._passes is None:
            is_busy = self._endless and trace.effects > self._effects
            is_left = self._region.is_open or self._region.was_left()
            if condition is False or (condition is True and not (is_busy or is_left)):
                return condition
            self._ending = Region(trace, self._frame, "the run-time `while`")
            self._end_unless(condition)
            self._passes = constructs.Loop(trace, None).passes(self._updated)
        else:
            self._end_unless(condition)
        for _ in self._passes:
            return True
        if self._ending.is_open or self._region.is_open or self._region.was_left():
            trace.end_path()
            self._ending.finish()
        return False

    def _end_unless(self, condition: Traced | bool) -> None:
        if condition is False:
            self._ending.leave()
        elif isinstance(condition, Traced) and self._region.trace.is_reached:
            branch = Branch(self._region.trace, node_of(condition))
            branch.otherwise()
            self._ending.leave()
            branch.finish()

    def _fail(self, error: BaseException) -> None:
        if self._passes or self._region.is_open:
            self._region.fail(error)


class Guard(_Statement):
    """The body of a `with` or a `try`, whose clean-up a compiled jump would skip."""

    def __init__(self) -> None:
        self._span = Construct(_trace())
        self._jump: Jump | None = None
        self._effects = self._span.trace.effects

    def _end(self, jump: Jump | None) -> bool:
        trace = self._span.trace
        self._jump = jump  # a context manager must see no exception, as with Python's own jumps
        if jump and any(construct.serial > self._span.serial for construct in trace.constructs):
            _take(jump)
            self._jump = None
        self._effects = trace.effects
        return True

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, TraceError):  # which the context manager may swallow
            self._span.fail(error)

    def close(self) -> None:
        if self._span.was_left() and self._span.trace.effects > self._effects:
            raise TraceError("a run-time jump cannot leave a `with` that stores as it ends")
        if self._jump:
            raise self._jump

    def check_finally(self) -> None:
        if self._span.was_left():
            raise TraceError("a run-time `return`, `break` or `continue` cannot pass a `finally`")


def over(iterable: Iterable[Item], updated: tuple[str, ...] = ()) -> Iterable[Item]:
    """What a `for` or a `yield from` iterates."""
    if type(iterable) is Range:
        return iterable.carrying(updated)
    return unrolled(iterable) if iterators.keeps_state(iterable) else iterable


def unrolled(iterable: Iterable[Item]) -> Iterator[Item]:
    """The items, for a consumer that has to be given each one."""
    trace = _trace()
    start = next(trace.serials)
    for item in iterable:
        if trace.constructs and trace.constructs[-1].serial > start:
            raise _collected(trace.constructs[-1].loc)
        yield item


def yielding(value: Item) -> Item:
    """From inside a run-time loop or branch, only a `for` or a `with` may take it."""
    frame = sys._getframe(1)
    for construct in _trace().constructs:
        if frame in construct.frames:
            for inner, outer in itertools.pairwise(variables.frames_from(frame, None)):
                direct = inner.f_back and inner.f_back.f_code.co_filename
                if (
                    not inner.f_code.co_flags & inspect.CO_GENERATOR
                    or direct == contextlib.__file__
                ):
                    break
                if not unconverted.is_iterating(outer):
                    raise _collected(construct.loc)
    return value


def _collected(loc: object) -> TraceError:
    return TraceError(
        f"the items of the run-time loop or branch at {loc} cannot be collected, counted or "
        "zipped. Take them with a `for` statement, and count them in a variable"
    )


def asserted(condition: Traced | bool) -> bool:
    if isinstance(condition, Traced):
        _trace().emit("assert", [node_of(condition)], BOOL, ())
        return True
    return condition
