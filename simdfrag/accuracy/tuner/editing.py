"""Traces a kernel or a program with some of its ops widened to float32 or fused into `mac`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...ir.dtypes import FLOAT32, FLOAT64
from ...ir.nodes import Function, Location, Node, walk
from ...ir.ops import OPS
from ...ir.passes.rewrite import remove_dead_code
from ...jit.converting.calls import in_place
from ...jit.kernel import Kernel
from ...jit.program import Program
from ...lang import caller
from ...lang import trace as tracing
from ...lang.caller import TraceError
from ...lang.fragments import Fragment
from ...lang.promotion import WEAK, narrow, plain
from ...lang.python_scalars import Narrowing
from ...lang.trace import Trace
from ...lang.traced import Traced, node_of
from ...lang.value import is_scalar
from ..shadow.steps import op_name, unit_of
from .editor import Editor, narrows_number

Tunable: TypeAlias = Kernel | Program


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


def with_body(model: Tunable, function: Callable[..., Any]) -> Tunable:
    """A kernel or a program, as `model` is, of another Python function."""
    return (
        Program(function, model._bounds_check, model._warps)
        if isinstance(model, Program)
        else Kernel(function)
    )


def survey(kernel: Tunable, inputs: Sequence[object], keywords: dict[str, object]) -> ChangeSet:
    """Every change that could be made to a kernel's trace for these arguments."""
    found: list[ChangeSet] = []

    def look(nodes: list[Node]) -> Sequence[Change]:
        sites = _sites(nodes)
        found.append(ChangeSet(_outline(sites), tuple(_possible(sites))))
        return ()

    @functools.wraps(kernel._python_function, updated=())
    def traced(*args: Any, **kwargs: Any) -> Any:
        return _call_and_edit(kernel, look, args, kwargs)

    with_body(kernel, traced)._specialize(inputs, keywords)
    return found[-1]


def edited(kernel: Tunable, change_set: ChangeSet) -> Callable[..., Any]:
    """The kernel's Python function with the changes applied.

    It closes over nothing but the two, so it is traced again exactly when the kernel would be.
    """

    @functools.wraps(kernel._python_function, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return _call_edited(kernel, change_set, args, kwargs)

    return function


def _call_edited(
    kernel: Tunable, change_set: ChangeSet, args: Sequence[object], kwargs: dict[str, object]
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
        return in_place(kernel._python_function)(*args, **kwargs)
    return _call_and_edit(kernel, changes, args, kwargs)


def _portable(site: Site) -> tuple[str, int, tuple[int, ...]]:
    """A site without its file, which may lie elsewhere for a kernel that was pickled."""
    return site.op, site.loc.line, site.operands


def _call_and_edit(
    kernel: Tunable,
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
        returned = in_place(kernel._python_function)(*lifted, **bound.kwargs)
    nodes = block[first:]
    sites, changes = _sites(nodes), choose(nodes)
    widen = {sites[change.site] for change in changes if change.product < 0}
    fuse = {sites[change.site]: change.product for change in changes if change.product >= 0}
    editor = Editor(trace, nodes, widen, fuse)
    several = isinstance(returned, tuple | list)
    values = [editor.result(value) for value in (returned if several else [returned])]
    block[first:] = _needed(editor.blocks[0], [v._node for v in values if isinstance(v, Traced)])

    narrowed = set(narrowings[first_narrowing:])
    narrowed |= {Narrowing(source, FLOAT32) for source, _ in narrowed}
    del narrowings[first_narrowing:]
    for node in walk(block[first:]):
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
    """A variable that was made before these nodes may be read after them."""
    variables = {node.args[0] for node in walk(nodes) if node.op == "set"}
    outer = variables.difference(walk(nodes))
    return remove_dead_code(Function("", [], nodes, [*results, *outer])).body


def _sites(nodes: list[Node]) -> list[Node]:
    """Ops in float64 are left out, since those on Python scalars are not always traced."""

    def is_site(node: Node) -> bool:
        if node.op == "cast":
            return node.dtype.is_narrow and not node.attr and not narrows_number(node)
        if node.op in OPS or node.kind.folds:
            return node.args[-1].dtype.is_float and node.args[-1].dtype is not FLOAT64
        return False

    return [*filter(is_site, walk(nodes))]


def _outline(sites: list[Node]) -> tuple[Site, ...]:
    numbers = {node: number for number, node in enumerate(sites)}
    return tuple(
        Site(op_name(node.op, node.attr), node.loc, tuple(numbers.get(x, -1) for x in node.args))
        for node in sites
    )


def _possible(sites: list[Node]) -> Iterator[Change]:
    inside = set(sites)
    for number, node in enumerate(sites):
        may_widen = (node,) if unit_of(node) else (node, *node.args)
        if any(value.dtype.is_narrow for value in may_widen):
            yield Change(number)
        if node.op in ("add", "subtract"):
            for place, arg in enumerate(node.args):
                if arg.op == "multiply" and arg in inside:
                    yield Change(number, place)
