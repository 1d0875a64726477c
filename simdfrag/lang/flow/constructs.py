"""Branches, loops and regions that can be left. Each makes its node, and merges Python's variables.

A variable that differs between the paths into a point gets an IR variable, which each path sets.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Collection, Iterator, Sequence
from types import FrameType
from typing import NamedTuple

from ...ir.dtypes import BOOL, INT64
from ...ir.nodes import Node
from .. import caller
from ..caller import TraceError
from ..python_scalars import Conditions
from ..trace import Trace
from . import iterators, unconverted, variables
from .heap import Heap
from .merging import Fixed, Form, Holder, Mismatch, check_shapes, form_of, is_inside, lanes_of, same
from .variables import Lost, State, Variable

RESULT = "the result"
"""The name under which the value of an expression or a `return` is merged."""

MAX_PASSES = 64
_UNBOUND = Lost("", unassigned=True)


class Jump(BaseException):
    """Unwinds Python to where a `break`, `continue` or `return` takes effect.

    With no target, every path has jumped already.
    """

    def __init__(self, target: Region | None = None, *result: object) -> None:
        self.target, self.result = target, result


class Edge(NamedTuple):
    """One path into a point."""

    blocks: list[list[Node]]  # that are open at its end
    before: Node | None  # where it ends in the last of them, if not at the end
    conditions: Conditions
    state: State


class Construct:
    """Its block is open in `trace.blocks` while it is in `trace.constructs`."""

    what: str  # for messages
    node: Node
    frames: list[FrameType]
    _starts: State  # where its first path begins
    _before: State  # the variables that need no merging if they are still so

    def __init__(self, trace: Trace) -> None:
        self.trace, self.serial, self.loc = trace, next(trace.serials), caller.location()
        self._outer = trace.scalars.conditions
        self._first_jump = len(trace.jumps)

    def _find_frames(self, start: FrameType | None) -> None:
        self.frames = variables.frames_from(start, self.trace.root)

    def _open(self, block: list[Node], condition: Node) -> None:
        trace = self.trace
        trace.blocks.append(block)
        trace.constructs.append(self)
        trace.scalars.conditions = (*self._outer, condition)

    def _close(self) -> None:
        trace = self.trace
        if not trace.constructs or trace.constructs[-1] is not self:
            raise TraceError("run-time loops must nest; they cannot be zipped", self.loc)
        trace.blocks.pop()
        trace.constructs.pop()
        trace.scalars.conditions = self._outer

    def _snapshot(self, state: State, advancing: bool = True) -> Heap:
        return Heap(self.trace.given, state, advancing)

    def _edge(self, heap: Heap, *result: object, before: Node | None = None) -> Edge:
        trace, state = self.trace, variables.read(self.frames)
        heap.settle(state, self.what, self.loc)
        if result:
            (state[self.frames[0], RESULT],) = result
        return Edge([*trace.blocks], before, trace.scalars.conditions, state)

    def was_left(self) -> bool:
        """Whether a path inside it has jumped to beyond its end."""
        return any(jump.serial < self.serial for jump in self.trace.jumps[self._first_jump :])

    @contextlib.contextmanager
    def _at(self, edge: Edge) -> Iterator[None]:
        """Nodes go to the end of a path."""
        trace, added = self.trace, list[Node]()
        here = trace.blocks, trace.scalars.conditions
        trace.blocks, trace.scalars.conditions = [*edge.blocks, added], edge.conditions
        try:
            yield
        finally:
            trace.blocks, trace.scalars.conditions = here
        block = edge.blocks[-1]
        place = len(block)
        while edge.before and (place == len(block) or block[place] is not edge.before):
            place -= 1
        block[place:place] = added

    def _entry(self, state: State) -> Edge:
        """The path up to its node, once it is closed."""
        return Edge([*self.trace.blocks], self.node, self._outer, state)

    def _lost(self, variable: Variable, mismatch: Exception) -> Lost:
        (cause,) = mismatch.args
        name = variable[1] if variable[1] == RESULT else f"`{variable[1]}`"
        if type(cause) is Lost:
            return Lost(cause.reason)
        if not isinstance(mismatch, Mismatch):
            cause = f"has a value that its type cannot hold: {cause}"
        lost = Lost(f"{name}, through {self.what} at {self.loc}, {cause}")
        unconverted.check_identity_tests(variable, lost)
        return lost

    def _unassigned(self, variable: Variable) -> Lost:
        return Lost(
            f"`{variable[1]}` may have no value here, as it escaped from {self.what} at "
            f"{self.loc}. Give it one before that",
            unassigned=True,
        )

    def _merge(self, edges: Sequence[Edge], settled: Collection[Variable] = ()) -> State:
        """The state after it, once it is closed."""
        merged = {**edges[0].state} if edges else {}
        differing = {
            variable: None
            for edge in edges
            for variable, value in edge.state.items()
            if self._before.get(variable, _UNBOUND) is not value and variable not in settled
        }
        for variable in differing:
            values = [edge.state.get(variable, _UNBOUND) for edge in edges]
            bound = [v for v in values if not (type(v) is Lost and v.unassigned)]
            try:
                if len(bound) == len(values):
                    merged[variable] = self._join(edges, values, self._starts.get(variable))
                elif bound and isinstance(form := form_of(bound, self.trace.blocks), Fixed):
                    merged[variable] = form.value  # on any other path, Python would raise
                else:
                    merged[variable] = self._unassigned(variable) if bound else _any(values)
            except (Mismatch, OverflowError) as mismatch:
                merged[variable] = self._lost(variable, mismatch)
        return merged

    def _join(self, edges: Sequence[Edge], values: Sequence[object], start: object) -> object:
        if all(value is values[0] for value in values) and not is_inside(
            values[0], self.trace.blocks
        ):
            return values[0]
        if isinstance(form := form_of(values, self.trace.blocks), Fixed):
            return form.value
        check_shapes(form, values, start)
        if any(map(is_inside, values, (edge.blocks for edge in edges))):
            raise Mismatch("has a value that escaped from a run-time loop or branch")
        first = [value for value in values if not is_inside(value, self.trace.blocks)][:1]
        with self._at(self._entry({})):
            holder = Holder(self.trace, form, *first)
        for edge, value in zip(edges, values, strict=True):
            if not (first and value is first[0]):
                with self._at(edge):
                    holder.set(value)
        return holder.get()

    def _go_on(self, edges: Sequence[Edge], state: State) -> object:
        """Sets Python's variables for what follows, and gives the result."""
        if not edges:
            self.trace.end_path()
            raise Jump
        if self.was_left():
            sure = len(edges) == 1 and isinstance(self, Branch)
            self.trace.scalars.conditions = (
                edges[0].conditions if sure else (*self._outer, self.node)
            )
        result = state.pop((self.frames[0], RESULT), None)
        self._assign(state)
        return result.refuse() if type(result) is Lost else result

    def _assign(self, state: State, now: State | None = None) -> None:
        now = now or variables.read(self.frames)
        variables.write({v: x for v, x in state.items() if now.get(v, _UNBOUND) is not x})

    def _restore(self, state: State) -> State:
        """Goes back to an earlier state. A variable that was not in it cannot be unbound again."""
        now = variables.read(self.frames)
        self._assign(
            state := {**state, **{v: self._unassigned(v) for v in now.keys() - state}}, now
        )
        return state

    def fail(self, error: BaseException | None) -> None:
        """An exception is leaving its block. No compiled code can catch that, so it is final."""
        if isinstance(error, Exception):
            self.trace.failure = self.trace.failure or error


def _any(values: Sequence[object]) -> object:
    return next(value for value in values if value is not _UNBOUND)


class Branch(Construct):
    """An `if`. It starts in its first arm."""

    what = "the run-time branch"

    def __init__(self, trace: Trace, condition: Node) -> None:
        super().__init__(trace)
        self._find_frames(sys._getframe(1))
        self._condition, self._edges = condition, list[Edge]()
        self._before = self._starts = variables.read(self.frames)
        self._heap = self._snapshot(self._before)
        self.node = trace.branch(condition)
        self._open(self.node.body, condition)

    def _end_arm(self, *result: object) -> None:
        self._edges += [self._edge(self._heap, *result)][: self.trace.is_reached]
        self._close()

    def otherwise(self, *result: object) -> None:
        """Ends the first arm, with its result if this is an expression, and starts the second."""
        self._end_arm(*result)
        self._heap = self._snapshot(self._restore(self._before))
        self._open(self.node.blocks[1], self.trace.scalars.negation(self._condition))

    def finish(self, *result: object) -> object:
        self._end_arm(*result)
        return self._go_on(self._edges, self._merge(self._edges))


class Loop(Construct):
    """A `loop`. Its body is traced again until every variable that it changes is carried."""

    what = "the run-time loop"

    def __init__(self, trace: Trace, trips: Node | None, sure: bool = False) -> None:
        """With no `trips` it is endless. It is `sure` if it makes at least one."""
        super().__init__(trace)
        self._find_frames(sys._getframe(1))
        self._sure = sure or trips is None
        stop = trace.number(INT64.highest, INT64) if trips is None else trips
        self.node = trace.emit("loop", [trace.number(0, INT64), stop], INT64, (), not trips or None)

    def passes(self, updated: Collection[str] = ()) -> Iterator[None]:
        """Trace the body at each step. The variables that it names are carried from the first."""
        trace = self.trace
        before = self._before = self._starts = variables.read(self.frames)
        outside = [*trace.blocks]
        forms: dict[Variable, Form | Lost] = {
            variable: form
            for variable, value in before.items()
            if variable[0] is self.frames[0] and variable[1] in updated
            if type(value) is not Lost and not is_inside(value, outside)
            if (form := lanes_of(value))
        }
        for _ in range(MAX_PASSES):
            undo, declarations = trace.checkpoint(), list[Node]()
            with self._at(Edge([*outside, declarations], None, self._outer, before)):
                holders = self._holders(forms, before)
            self.node.blocks = ([],)
            self._open(self.node.body, self.node.args[1])
            start = {**before, **forms, **{v: holder.get() for v, holder in holders.items()}}
            heap = self._snapshot(self._restore(start))
            yield
            ends = [self._edge(heap)][: trace.is_reached]
            self._close()
            wanted = self._forms(forms, before, start, ends[0].state) if ends else forms
            if not heap.has_lost and _same_forms(wanted, forms):
                self._finish(before, declarations, holders, ends)
                return
            forms = wanted
            undo()
        raise TraceError("the types of this loop's variables keep changing", self.loc)

    def _holders(self, forms: dict[Variable, Form | Lost], before: State) -> dict[Variable, Holder]:
        holders = {}
        for variable, form in forms.items():
            if type(form) is not Lost:
                try:
                    holders[variable] = Holder(self.trace, form, before[variable])  # type: ignore[arg-type]
                except OverflowError as error:
                    forms[variable] = self._lost(variable, error)
        return holders

    def _forms(
        self, forms: dict[Variable, Form | Lost], before: State, start: State, end: State
    ) -> dict[Variable, Form | Lost]:
        wanted = dict(forms)
        for variable, first in before.items():
            now, last = start[variable], end.get(variable, _UNBOUND)
            if now is last or type(now) is Lost or same(now, last):
                continue
            try:
                if is_inside(first, self.trace.blocks):
                    raise Mismatch("has a value that escaped from an earlier loop or branch")
                last = self._unassigned(variable) if last is _UNBOUND else last
                if not isinstance(form := form_of([first, last], self.trace.blocks), Fixed):
                    check_shapes(form, [last], first)
                    wanted[variable] = form
            except Mismatch as mismatch:
                wanted[variable] = self._lost(variable, mismatch)
        return wanted

    def _finish(
        self,
        before: State,
        declarations: list[Node],
        holders: dict[Variable, Holder],
        ends: list[Edge],
    ) -> None:
        entry = self._entry(before)
        with self._at(entry):
            self.trace.blocks[-1] += declarations
        for end in ends:
            with self._at(end):
                for variable, holder in holders.items():
                    holder.set(end.state[variable])
        if self.node.attr:  # only a jump ends it
            return
        edges = [*[entry] * (not self._sure), *ends]
        state = self._merge(edges, holders)
        self._go_on(edges, {**state, **{v: holder.get() for v, holder in holders.items()}})


def _same_forms(a: dict[Variable, Form | Lost], b: dict[Variable, Form | Lost]) -> bool:
    def equal(x: Form | Lost, y: Form | Lost) -> bool:
        return x is y or (type(x) is type(y) and type(x) is not Lost and x == y)

    return a.keys() == b.keys() and all(equal(a[variable], b[variable]) for variable in a)


class Region(Construct):
    """What a `break`, a `continue` or a `return` skips the rest of.

    It is nothing until a jump is taken under a run-time condition. Then a `block` is put around
    what has been opened since it began, and stays open until it ends.
    """

    def __init__(self, trace: Trace, frame: FrameType, what: str, returns: bool = False) -> None:
        super().__init__(trace)
        self.what, self._frame, self._returns = what, frame, returns
        self._edges: list[tuple[object, Edge]] = []  # each with its entry in `trace.jumps`
        self._heap: Heap | None = None
        self._before = {}

    @property
    def is_open(self) -> bool:
        return self._heap is not None

    def _enclose(self) -> None:
        trace = self.trace
        self._find_frames(self._frame)
        later = [i for i, other in enumerate(trace.constructs) if other.serial > self.serial]
        depth = later[0] if later else len(trace.constructs)
        self.node = Node("block", (), BOOL, (), None, self.loc)
        parent = trace.blocks[depth]
        self.node.body.extend([parent.pop()] if later else [])
        parent.append(self.node)
        trace.blocks.insert(depth + 1, self.node.body)
        trace.constructs.insert(depth, self)
        state = self._lasting(variables.read(self.frames))
        self._heap, self._starts = self._snapshot(state, advancing=False), state
        # An unrolled loop goes on through its iterator, which is wrong only if that is used again.
        self._positions = {
            v: iterators.position(x) for v, x in state.items() if iterators.is_builtin(x)
        }

    def _lasting(self, state: State) -> State:
        """After a `return`, only closures can reach the function's variables."""
        if not self._returns:
            return state
        kept = (*self._frame.f_code.co_cellvars, RESULT)
        return {v: x for v, x in state.items() if v[0] is not self._frame or v[1] in kept}

    def _arrive(self, result: Sequence[object], before: Node | None = None) -> Edge:
        assert self._heap
        edge = self._edge(self._heap, *result, before=before)
        self._heap.add((RESULT, value) for value in result)
        return edge._replace(state=self._lasting(edge.state))

    def leave(self, *result: object) -> None:
        """Ends the current path with a jump to the end of this."""
        trace = self.trace
        if not trace.is_reached:
            return
        if not self.is_open:
            self._enclose()
        edge = self._arrive(result, trace.emit("leave", [self.node], BOOL, ()))
        trace.jumps.append(mark := _Mark(self.serial))
        self._edges.append((mark, edge))
        trace.end_path()

    def finish(self, *result: object) -> object:
        """Ends it, where the current path arrives too unless that has jumped."""
        if not self.is_open:
            if not self.trace.is_reached:
                raise Jump
            return result[0] if result else None
        kept = {*map(id, self.trace.jumps)}  # a loop takes back those of its earlier passes
        edges = [edge for mark, edge in self._edges if id(mark) in kept]
        if self.trace.is_reached:
            edges.append(self._arrive(result))
        self._close()
        state = self._merge(edges)
        for variable, position in self._positions.items():
            iterator = state.get(variable)
            if iterator is self._starts[variable] and iterators.position(iterator) != position:
                state[variable] = self._lost(variable, Mismatch("is advanced by the path taken"))
        return self._go_on(edges, state)


class _Mark:
    """A jump that was taken to the region of this serial number."""

    def __init__(self, serial: int) -> None:
        self.serial = serial
