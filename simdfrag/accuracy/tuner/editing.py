"""Traces a function with some of its ops widened to float32 or fused into `mac`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...ir.builder import Builder
from ...ir.dtypes import FLOAT32, FLOAT64, INT64
from ...ir.nodes import Location, Node
from ...ir.ops import OPS
from ...jit.kernel import Kernel
from ...lang import caller
from ...lang import trace as tracing
from ...lang.caller import TraceError
from ...lang.fragments import Fragment
from ...lang.promotion import WEAK, narrow, plain
from ...lang.python_scalars import Narrowing
from ...lang.trace import Trace
from ...lang.traced import Traced, node_of
from ...lang.value import is_scalar


class Site(NamedTuple):
    """An op that an edit could apply to."""

    op: str
    loc: Location
    operands: tuple[int, ...]  # the sites that feed it; -1 for anything else


class Change(NamedTuple):
    """An edit of the site with this number."""

    site: int
    product: int = -1  # the operand to fuse into it; -1 widens it instead


class ChangeSet(NamedTuple):
    """Changes, and the sites of the only trace in which their numbers have a meaning."""

    sites: tuple[Site, ...]
    changes: tuple[Change, ...]


def survey(kernel: Kernel, inputs: Sequence[object], keywords: dict[str, object]) -> ChangeSet:
    """Every change that could be made to a kernel's trace for these arguments."""
    found: list[ChangeSet] = []

    def look(nodes: list[Node]) -> Sequence[Change]:
        sites = _sites(nodes)
        found.append(ChangeSet(_outline(sites), tuple(_possible(sites))))
        return ()

    @functools.wraps(kernel._python_function, updated=())
    def traced(*args: Any, **kwargs: Any) -> Any:
        return _call_and_edit(kernel, look, args, kwargs)

    Kernel(traced)._specialize(inputs, keywords)
    return found[-1]


def edited(kernel: Kernel, change_set: ChangeSet) -> Callable[..., Any]:
    """The kernel's Python function with the changes applied.

    It closes over nothing but the two, so it is traced again exactly when the kernel would be.
    """

    @functools.wraps(kernel._python_function, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return _call_edited(kernel, change_set, args, kwargs)

    return function


def _call_edited(
    kernel: Kernel, change_set: ChangeSet, args: Sequence[object], kwargs: dict[str, object]
) -> Any:
    def changes(nodes: list[Node]) -> Sequence[Change]:
        sites = _outline(_sites(nodes))
        if not sites:  # all in float64
            return ()
        if [_portable(site) for site in sites] != [_portable(site) for site in change_set.sites]:
            raise TraceError(
                f"{kernel.__name__} now traces to other ops than those it was tuned on, so its "
                "edits do not apply. A type, a lane count, a keyword or a global has changed; "
                "tune it again for this call"
            )
        return change_set.changes

    if not change_set.changes or tracing.current.get() is None:
        return kernel._python_function(*args, **kwargs)
    return _call_and_edit(kernel, changes, args, kwargs)


def _portable(site: Site) -> tuple[str, int, tuple[int, ...]]:
    """A site without its file, which may lie elsewhere for a kernel that was pickled."""
    return site.op, site.loc.line, site.operands


def _call_and_edit(
    kernel: Kernel,
    choose: Callable[[list[Node]], Sequence[Change]],
    args: Sequence[object],
    kwargs: dict[str, object],
) -> Any:
    """Calls a kernel in the current trace, then replaces the nodes that the call has added."""
    trace = tracing.active("a tuned kernel")
    bound = inspect.signature(kernel._python_function).bind(*args, **kwargs)
    bound.apply_defaults()
    lifted = [_lift(trace, arg) for arg in bound.args]
    block, narrowings = trace.blocks[-1], trace.scalars.narrowings
    first, first_narrowing = len(block), len(narrowings)
    with caller.muted():  # the warnings are given below, for the numbers that stay narrow
        returned = kernel._python_function(*lifted, **bound.kwargs)
    nodes = block[first:]
    for node in nodes:
        if not node.kind.pure:
            raise TraceError(
                "tune cannot edit a kernel that uses sf.range, sf.when, sf.Carry or memory; "
                "tune the arithmetic as a kernel of its own, and call that here",
                node.loc,
            )

    editor = _Editor(trace)
    editor.edit(nodes, choose(nodes))
    several = isinstance(returned, tuple | list)
    values = [editor.result(value) for value in (returned if several else [returned])]
    block[first:] = _needed(editor.blocks[0], [v._node for v in values if isinstance(v, Traced)])

    narrowed = set(narrowings[first_narrowing:])
    narrowed |= {Narrowing(source, FLOAT32) for source, _ in narrowed}
    del narrowings[first_narrowing:]
    for node in block[first:]:
        if node in trace.literals:
            narrow(trace.literals[node], node.dtype)
        elif node.op == "cast" and Narrowing(node.args[0], node.dtype) in narrowed:
            narrowings.append(Narrowing(node.args[0], node.dtype))
    if not several:
        return values[0]
    return values if isinstance(returned, list) else tuple(values)


def _lift(trace: Trace, arg: object) -> object:
    """An argument as a traced value. On a known one, ops would run at once and escape editing."""
    arg = plain(arg)
    if isinstance(arg, Fragment) or is_scalar(arg):
        return Traced(trace, node_of(arg), weak=type(arg) in WEAK)
    return arg


def _needed(nodes: list[Node], results: list[Node]) -> list[Node]:
    live = set(results)
    for node in reversed(nodes):
        if node in live:
            live.update(node.args)
    return [node for node in nodes if node in live]


def _narrows_number(node: Node) -> bool:
    """Whether this is a Python scalar argument, or a value made of such, meeting a narrow type."""
    if node.op != "cast" or node.attr or node.shape or not node.dtype.is_narrow:
        return False
    return node.args[0].dtype in (FLOAT64, INT64)


def _sites(nodes: list[Node]) -> list[Node]:
    """Ops in float64 are left out, since those on Python scalars are not always traced."""

    def is_site(node: Node) -> bool:
        if node.op == "cast":
            return node.dtype.is_narrow and not node.attr and not _narrows_number(node)
        if node.op in OPS or node.kind.folds:
            return node.args[-1].dtype.is_float and node.args[-1].dtype is not FLOAT64
        return False

    return [*filter(is_site, nodes)]


def _outline(sites: list[Node]) -> tuple[Site, ...]:
    numbers = {node: number for number, node in enumerate(sites)}
    return tuple(
        Site(_name(node), node.loc, tuple(numbers.get(arg, -1) for arg in node.args))
        for node in sites
    )


def _name(node: Node) -> str:
    if node.op == "reduce":
        return {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}[node.attr[0]]
    return "astype" if node.op == "cast" else node.op


def _possible(sites: list[Node]) -> Iterator[Change]:
    inside = set(sites)
    for number, node in enumerate(sites):
        if any(value.dtype.is_narrow for value in (node, *node.args)):
            yield Change(number)
        if node.op in ("add", "subtract"):
            for place, arg in enumerate(node.args):
                if arg.op == "multiply" and arg in inside:
                    yield Change(number, place)


class _Editor(Builder):
    """Builds each value in its own type, and also in float32 where more bits of it are known.

    A widened op reads the float32 forms and any other op the narrow ones, so a chain of widened
    ops rounds once. Whatever is not read is dropped afterwards.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._own: dict[Node, Node] = {}
        self._wide: dict[Node, Node] = {}
        self._upcast: dict[Node, Node] = {}

    def edit(self, nodes: list[Node], changes: Sequence[Change]) -> None:
        sites = _sites(nodes)
        widen = {sites[change.site] for change in changes if change.product < 0}
        fuse = {sites[change.site]: change.product for change in changes if change.product >= 0}
        for node in nodes:
            self.loc = node.loc
            if node in widen:
                value = self._compute(node, self._as_wide, fuse.get(node))
                if node.dtype.is_narrow:
                    self._wide[node], value = value, self.cast(value, node.dtype)
            elif node in fuse:
                value = self._compute(node, self._as_own, fuse[node])
            else:
                value = self._unedited(node, widen)
            self._own[node] = value

    def result(self, value: object) -> object:
        if not isinstance(value, Traced):
            return value
        return Traced(self._trace, self._as_own(value._checked()), value._weak)

    def _as_own(self, node: Node) -> Node:
        return self._own.get(node, node)

    def _as_wide(self, node: Node) -> Node:
        if node in self._wide or not node.dtype.is_narrow:
            return self._wide.get(node) or self._as_own(node)
        if node not in self._upcast:
            self._upcast[node] = self.cast(self._as_own(node), FLOAT32)
        return self._upcast[node]

    def _compute(self, node: Node, read: Callable[[Node], Node], product: int | None) -> Node:
        if node.op == "cast":
            return self.cast(read(node.args[0]), FLOAT32)
        if product is None:
            args = [*map(read, node.args)]
            dtype = args[-1].dtype if node.dtype.is_float else node.dtype
            return self.emit(node.op, args, dtype, node.shape, node.attr)
        a, b, c = map(read, (*node.args[product].args, node.args[1 - product]))
        if node.op == "subtract" and product:
            a = self.lanewise("negative", [a], a.dtype)
        elif node.op == "subtract":
            c = self.lanewise("negative", [c], c.dtype)
        return self.lanewise("mac", [a, b, c], c.dtype)

    def _unedited(self, node: Node, wide: set[Node]) -> Node:
        literals = self._trace.literals
        if node in literals and node.dtype.is_narrow:
            with caller.muted():
                self._wide[node] = self.constant(narrow(literals[node], FLOAT32))
            literals[self._wide[node]] = literals[node]
        elif _narrows_number(node):
            self._wide[node] = self.cast(self._as_own(node.args[0]), FLOAT32)
        elif any(arg in self._wide for arg in node.args):
            if node.kind.moves_lanes:
                self._wide[node] = self._compute(node, self._as_wide, None)
                if not wide.isdisjoint(node.args):
                    wide.add(node)
            elif node.op == "cast" and node.dtype in (FLOAT32, FLOAT64) and node.args[0] in wide:
                return self.cast(self._wide[node.args[0]], node.dtype, node.attr)
        args = tuple(map(self._as_own, node.args))
        if args != node.args:
            return self.emit(node.op, args, node.dtype, node.shape, node.attr)
        self.blocks[0].append(node)  # itself, so that what the trace knows of it still holds
        return node
