"""The record of one run of a Python function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from ..ir.builder import Builder
from ..ir.dtypes import DType
from ..ir.nodes import Function, Location, Node, Shape
from ..ir.ops import is_lanewise
from ..runtime.scopes import Scope, scope
from . import caller
from .caller import TraceError
from .python_scalars import PythonScalars

Result = TypeVar("Result")

MAX_NODES = 10_000
"""The longest trace. Beyond it the C compiler takes many seconds."""

current: ContextVar[Trace | None] = ContextVar("simdfrag_trace", default=None)


class NeedsLanes(BaseException):
    """A kernel traced lane by lane turns out to work across lanes. Never reaches the user."""

    def __init__(self) -> None:
        self.loc = caller.location()


class Trace(Builder):
    """Builds the nodes of a kernel or a program, each with the line that asked for it."""

    def __init__(self, name: str, *, is_program: bool = False, lanewise: bool = False) -> None:
        super().__init__()
        self.name = name
        self.is_program = is_program
        self.is_lanewise = lanewise
        self.bounds_check = True
        self.loc = caller.location()
        self.params: list[Node] = []
        self.shapes: dict[Node, Shape] = {}  # of the arguments of the call being traced
        self.guards: dict[tuple[int, int], int] = {}  # (argument, axis): a length built in
        self.scalars = PythonScalars(self)
        self.literals: dict[Node, float] = {}
        self.scratch_bytes = 0
        self.failure: Exception | None = None
        self._count = 0

    def param(self, op: str, dtype: DType, shape: Shape, attr: Any = None) -> Node:
        node = Node(op, (), dtype, shape, attr, self.loc)
        self.params.append(node)
        return node

    def emit(
        self, op: str, args: Sequence[Node], dtype: DType, shape: Shape, attr: Any = None
    ) -> Node:
        if self.is_lanewise and not (is_lanewise(op) or (op == "const" and not shape)):
            raise NeedsLanes
        self._count += 1
        if self._count > MAX_NODES:
            raise TraceError(
                f"{self.name} has more than {MAX_NODES} operations. A Python loop is unrolled "
                "into the trace; write a long one as `for i in sf.range(...)`, with sf.Carry for "
                "the values it updates"
            )
        self.loc = caller.location()
        return super().emit(op, args, dtype, shape, attr)

    def recording(self) -> Scope:
        return scope(current, lambda: self)

    def call(self, function: Callable[..., Result], /, *args: object, **keywords: object) -> Result:
        """Runs the user's function, while recording."""
        try:
            return function(*args, **keywords)
        except TypeError as error:
            if "'Traced' does not support ufuncs" not in str(error):
                raise
            advice = "NumPy's functions cannot be traced; use simdfrag's, such as sf.exp for np.exp"
            raise TraceError(advice, caller.raised_at(error)) from error

    def finish(self, results: Sequence[Node] = ()) -> Function:
        if self.failure:
            raise self.failure
        if len(self.blocks) > 1:
            raise unfinished_loop(self.blocks[-2][-1].loc)
        return Function(self.name, self.params, self.blocks[0], list(results), self.literals)


def unfinished_loop(loc: Location) -> TraceError:
    return TraceError(
        "a run-time loop must run to its end: `break` and `return` cannot leave it. "
        "Shorten its range, or skip work with sf.when",
        loc,
    )


def active(what: str) -> Trace:
    """The trace being recorded, which `what` needs."""
    trace = current.get()
    if trace is None:
        raise TraceError(f"{what} works only inside an @sf.program")
    return trace


def check_scope(trace: Trace, block: list[Node], what: str, loc: Location) -> None:
    """Raises if something made in `block` of `trace` cannot be used now."""
    if trace is not current.get():
        raise TraceError(
            f"{what} from {loc} escaped from {trace.name}, which it was traced in; "
            "return or store results instead of keeping them"
        )
    if not any(block is open_block for open_block in trace.blocks):
        raise TraceError(
            f"{what} from {loc} escaped from its run-time loop or sf.when block; make an sf.Carry "
            "before the loop and assign to its .value inside"
        )
