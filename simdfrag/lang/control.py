"""Control flow in a program: the grid, run-time loops and branches, and the values they carry."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ..ir.dtypes import BOOL, INT64
from ..ir.nodes import Node, common_shape
from . import trace as tracing
from .caller import TraceError
from .memory import index_node
from .trace import Trace
from .traced import Traced, as_mask, node_as, node_of
from .value import Value, compute, lanes_or_scalars, typed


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


@contextlib.contextmanager
def _body_of(trace: Trace, node: Node) -> Iterator[None]:
    """Traces into the body of a `loop` or an `if`, which must be left by its end."""
    outer = trace.scalars.conditions
    with trace.inside(node.body):
        trace.scalars.conditions = (*outer, node.args[-1])  # its trips, or its condition
        try:
            yield
        except GeneratorExit:
            trace.failure = tracing.unfinished_loop(node.loc)
            raise
        finally:
            trace.scalars.conditions = outer
        if trace.blocks[-1] is not node.body:
            raise TraceError("run-time loops must nest; they cannot be zipped", node.loc)


def loop(
    start: int | np.integer | Value,
    stop: int | np.integer | Value | None = None,
    step: int | np.integer | Value = 1,
) -> Iterator[Value]:
    """A run-time loop, with the arguments of Python's `range`. Its body is traced once.

    Values that change from trip to trip live in an `sf.Carry`. A run-time step of 0 makes no trips.
    """
    trace = tracing.active("sf.range")
    if type(step) is int and step == 0:
        raise ValueError("the step of sf.range must not be zero")
    start, stop = (0, start) if stop is None else (start, stop)
    first, last, stride = (
        Traced(trace, index_node(bound, "an argument of sf.range"), weak=True)
        for bound in (start, stop, step)
    )
    if type(step) is int and step == 1:
        trips = last - first
    else:  # not `//`, which for a step of 0 raises
        trips = -compute("floor_divide", (first - last, stride))

    def once() -> Iterator[Value]:
        count = node_of(trips)
        counter = trace.loop(trace.number(0, INT64), count)
        with _body_of(trace, counter):
            yield first + Traced(trace, counter, weak=True) * stride

    return once()


range = loop  # pickles of 0.1 know it as `loop`


@contextlib.contextmanager
def when(condition: Value | bool | np.bool_) -> Iterator[None]:
    """`with sf.when(condition):` runs its stores and its updates of carried values only if true."""
    trace = tracing.active("sf.when")
    node = node_of(as_mask(condition))
    if node.dtype is not BOOL or node.shape:
        raise TraceError(
            "sf.when takes one bool; reduce lanes with sf.any or sf.all, or use sf.where"
        )
    with _body_of(trace, trace.branch(node)):
        yield


class Carry:
    """A variable that a run-time loop can update: read and assign its `value`.

    The first value fixes its type and shape.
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
