"""Control flow in a program: the grid, run-time loops and branches, and the values they carry."""

from __future__ import annotations

import builtins
import math
import sys
import weakref
from collections.abc import Callable, Collection, Generator, Iterator
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from ..ir.dtypes import BOOL, INT64
from ..ir.nodes import Node, common_shape
from . import trace as tracing
from .caller import TraceError
from .flow import iterators, unconverted
from .flow.constructs import Branch, Jump, Loop
from .flow.skipping import Skip
from .memory import index_node
from .traced import Traced, as_mask, node_as, node_of
from .value import Value, compute, lanes_or_scalars, typed

WARPS = (1, 2, 4, 8, 16, 32)  # a block has at most 1024 threads


def _grid_value(op: str, axis: int) -> Value:
    trace = tracing.active(f"sf.{op}")
    if not trace.is_program:
        raise TraceError(f"sf.{op} works only inside an @sf.program; a kernel has no grid")
    if type(axis) is not int or axis not in (0, 1, 2):
        raise ValueError(f"the grid has the axes 0, 1 and 2, not {axis!r}")
    return Traced(trace, trace.emit(op, (), INT64, (), axis), weak=True)


def program_id(axis: int = 0) -> Value:
    """This instance's index along an axis of the grid."""
    return _grid_value("program_id", axis)


def num_programs(axis: int = 0) -> Value:
    """The length of an axis of the grid."""
    return _grid_value("num_programs", axis)


def checked_warps(warps: int) -> int:
    if isinstance(warps, bool) or not isinstance(warps, int | np.integer):
        raise TypeError(f"warps is an int that is known when tracing, not {warps!r}")
    if warps not in WARPS:
        raise ValueError(f"warps is one of {', '.join(map(str, WARPS))}, not {warps}")
    return int(warps)


def use_warps(warps: int) -> None:
    """As `@sf.program(warps=)`, for a number that depends on the program's keyword arguments.

    It holds for the whole program, wherever it stands. Of several, the greatest counts.
    """
    trace = tracing.active("sf.use_warps")
    if not trace.is_program:
        raise TraceError("sf.use_warps works only inside an @sf.program")
    trace.warps = max(trace.warps, checked_warps(warps))


class Range:
    """The items of a run-time loop: `item(k)` for each k below `trips`."""

    def __init__(self, trips: Traced, item: Callable[[Any], Any], sure: bool) -> None:
        self.trips, self.item, self.sure = trips, item, sure
        self.uses = math.inf  # that are left. The result of enumerate or reversed has one

    def __iter__(self) -> Iterator[Any]:
        own: list[Callable[[], object]] = []
        trips = self.carrying((), own)
        if not unconverted.is_starting_a_for(sys._getframe(1)):
            own.append(weakref.ref(trips))
        return trips

    def __bool__(self) -> NoReturn:
        raise TraceError("a run-time range has no truth value; compare its bounds")

    def __reversed__(self) -> Range:
        return self.once(lambda k: self.item(self.trips - 1 - k))

    def once(self, item: Callable[[Any], Any]) -> Range:
        """An iterator over as many other items."""
        self._use()
        other = Range(self.trips, item, self.sure)
        other.uses = 1
        return other

    def _use(self) -> None:
        self.uses -= 1
        if self.uses < 0:
            raise TraceError("this iterator over a run-time range has been used; make it again")

    def carrying(
        self, updated: Collection[str], own: Collection[Callable[[], object]] = ()
    ) -> Generator[Any, None, None]:
        """`updated` names variables that the body is known to change, which saves it a pass.

        `own` refers to this very generator, if something other than a `for` may hold it.
        """
        self._use()
        trace, count = tracing.active("sf.range"), node_of(self.trips)
        if trace.is_eager:
            for k in builtins.range(self.trips):
                yield self.item(Traced(trace, trace.number(k, INT64), weak=True))
            return
        construct = Loop(trace, count, self.sure)
        unconverted.check_loop(construct.frames, any(iterators.is_wrapped(ref()) for ref in own))
        try:
            for _ in construct.passes(updated):
                yield self.item(Traced(trace, construct.node, weak=True))
        except GeneratorExit:
            trace.abandoned = trace.abandoned or construct.loc
            raise


def loop(
    start: int | np.integer | Value,
    stop: int | np.integer | Value | None = None,
    step: int | np.integer | Value = 1,
) -> Range:
    """A loop that is never unrolled, with the arguments of Python's `range`.

    Python's own gives the same if an argument is a run-time value. A run-time step of 0 makes no
    trips.
    """
    trace = tracing.active("sf.range")
    if type(step) is int and step == 0:
        raise ValueError("the step of sf.range must not be zero")
    bounds: tuple[Any, ...] = (0, start, step) if stop is None else (start, stop, step)
    first, last, stride = (
        Traced(trace, index_node(bound, "an argument of sf.range"), weak=True) for bound in bounds
    )
    if type(step) is int and step == 1:
        trips = last - first
    else:  # not `//`, which for a step of 0 raises
        trips = -compute("floor_divide", (first - last, stride))
    sure = all(type(bound) is int for bound in bounds) and bool(builtins.range(*bounds))
    return Range(trips, lambda k: first + k * stride, sure)


range = loop  # pickles of 0.1 know it as `loop`


class _When:
    def __init__(self, condition: Value | bool | np.bool_) -> None:
        self._condition = condition

    def __enter__(self) -> None:
        trace = self._trace = tracing.active("sf.when")
        node = node_of(as_mask(self._condition))
        if node.dtype is not BOOL or node.shape:
            raise TraceError(
                "sf.when takes one bool; reduce lanes with sf.any or sf.all, or use sf.where"
            )
        if trace.is_eager:
            self._skip = None if trace.value_of(node) else Skip(trace)
            if self._skip:
                self._skip.arm()
        else:
            self._branch = Branch(trace, node)
            self._exits = unconverted.WithExits(self._branch.frames)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self._trace.is_eager:
            return bool(self._skip and self._skip.end(error))
        if isinstance(error, GeneratorExit):
            self._trace.abandoned = self._trace.abandoned or self._branch.loc
        if error and not (isinstance(error, Jump) and not error.target):
            self._branch.fail(error)
            return False
        if not error:
            self._exits.check()
        self._branch.otherwise()
        self._branch.finish()
        return True

    def __call__(self, function: Callable[..., None]) -> Callable[..., None]:
        """As a decorator."""

        def guarded(*args: object, **keywords: object) -> None:
            with _When(self._condition):
                return function(*args, **keywords)
            return None

        return guarded


def when(condition: Value | bool | np.bool_) -> _When:
    """`with sf.when(condition):` means `if condition:`, and needs no source to be read."""
    return _When(condition)


class Carry:
    """A variable that can live anywhere, as in a list or an attribute: read and assign its `value`.

    The first value fixes its type and shape. A plain local variable is carried without one.
    """

    __slots__ = ("_block", "_trace", "_var", "_weak")

    def __init__(self, initial: Any) -> None:
        self._trace = tracing.active("sf.Carry")
        self._block = self._trace.blocks[-1]
        node = node_of(initial)
        self._weak = typed(*lanes_or_scalars([initial])).weak
        self._var = self._trace.emit("var", [node], node.dtype, node.shape)

    def _checked(self) -> Node:
        tracing.check_scope(self._trace, self._block, "an sf.Carry", self._var.loc)
        return self._var

    def _not_a_value(self, other: object) -> NoReturn:
        raise TraceError("an sf.Carry is a variable: compute with its .value, and assign to that")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _not_a_value

    @property
    def value(self) -> Any:
        """The current value."""
        var = self._checked()
        return Traced(self._trace, self._trace.emit("get", [var], var.dtype, var.shape), self._weak)

    @value.setter
    def value(self, new: Any) -> None:
        var = self._checked()
        node = node_as(new, var.dtype, "the sf.Carry")
        if common_shape([var.shape, node.shape]) != var.shape:
            raise TraceError(f"the sf.Carry has shape {var.shape}, but the value has {node.shape}")
        self._trace.emit("set", [var, node], var.dtype, var.shape)
        self._trace.effects += 1
