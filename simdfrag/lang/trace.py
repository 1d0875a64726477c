"""The record of one run of a Python function."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, Protocol, TypeVar

from ..ir.builder import Builder
from ..ir.dtypes import DType, NDArray
from ..ir.nodes import Function, Location, Node, Shape
from ..ir.ops import is_lanewise
from ..runtime.scopes import Scope, scope
from . import caller
from .caller import TraceError
from .python_scalars import PythonScalars

Result = TypeVar("Result")

MAX_NODES = 10_000
"""The longest trace. Beyond it the C compiler takes many seconds."""

ONE_AT_A_TIME = (
    "over arrays, a kernel sees one element at a time, so it has no lanes to count, index, reduce "
    "or loop over, and no branches. Choose with sf.where, call it on fragments, or write an "
    "@sf.program"
)

current: ContextVar[Trace | None] = ContextVar("simdfrag_trace", default=None)


class NeedsLanes(BaseException):
    """A kernel traced lane by lane turns out to work across lanes. Never reaches the user."""

    def __init__(self) -> None:
        self.loc = caller.location()


class Numbered(Protocol):
    """A loop, a branch or a region of flow/constructs.py, or a jump to one."""

    serial: int


class Opened(Numbered, Protocol):
    loc: Location
    frames: list[FrameType]


class Trace(Builder):
    """Builds the nodes of a kernel or a program, each with the line that asked for it."""

    is_eager = False
    """Whether each node is evaluated as it is made, as under `sf.debug`."""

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
        self.warps = 1
        self.failure: Exception | None = None
        self.abandoned: Location | None = None  # a loop or a branch that Python has jumped out of
        self.root: FrameType | None = None  # which called the traced function
        self.given: dict[str, object] = {}  # that function, and its keyword-only arguments
        self.constructs: list[Opened] = []  # one for each open block but the first
        self.jumps: list[Numbered] = []
        self.serials = itertools.count()
        self.effects = 0  # the stores and the like, and the assignments to an sf.Carry
        self.skipping = 0  # the false `sf.when`s that an eager trace is in
        self._ended: list[list[Node]] = []  # the open blocks whose end no path reaches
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
                "into the trace; write a long one as `for i in sf.range(...)`"
            )
        self.loc = caller.location()
        node = super().emit(op, args, dtype, shape, attr)
        self.effects += node.kind.observable
        return node

    def value_of(self, node: Node) -> NDArray:
        """In an eager trace."""
        raise NotImplementedError

    def check_index(self, node: Node) -> None:
        """Python is about to count or index with it."""

    def shown(self, node: Node) -> object:
        """The same as a fragment or a NumPy scalar."""
        raise NotImplementedError

    @property
    def is_reached(self) -> bool:
        """Whether some path gets to where the next node would go."""
        return not any(block is self.blocks[-1] for block in self._ended)

    def end_path(self) -> None:
        still_open = (b for b in self._ended if any(b is block for block in self.blocks))
        self._ended = [*still_open, self.blocks[-1]]

    def checkpoint(self) -> Callable[[], None]:
        """A way to forget what is noted from now on, for nodes that are then thrown away."""
        scalars, counts = self.scalars, (self._count, self.scratch_bytes)
        logs: list[list[Any]] = [scalars.formulas, scalars.uses, scalars.narrowings, self.jumps]
        lengths = [*map(len, logs)]

        def undo() -> None:
            self._count, self.scratch_bytes = counts
            for log, length in zip(logs, lengths, strict=True):
                del log[length:]

        return undo

    def recording(self) -> Scope:
        return scope(current, lambda: self)

    def call(self, function: Callable[..., Result], /, *args: object, **keywords: object) -> Result:
        """Runs the user's function, while recording."""
        self.root, self.given = sys._getframe(), {self.name: function, **keywords}
        try:
            return function(*args, **keywords)
        except RecursionError:
            if not self.constructs:
                raise
            advice = "a function cannot call itself under a run-time condition; write a `while`"
            raise TraceError(advice, self.constructs[-1].loc) from None
        except TypeError as error:
            if "'Traced' does not support ufuncs" not in str(error):
                raise
            advice = "NumPy's functions cannot be traced; use simdfrag's, such as sf.exp for np.exp"
            raise TraceError(advice, caller.raised_at(error)) from error
        finally:
            self.root, self.given = None, {}

    def finish(self, results: Sequence[Node] = ()) -> Function:
        if self.failure:
            raise self.failure
        if loc := self.abandoned or (self.constructs and self.constructs[-1].loc):
            raise TraceError(
                "a run-time loop must run to its end here: `break` and `return` can leave one "
                "only in a function whose source can be read, and that is called directly",
                loc,
            )
        body = self.blocks[0]
        return Function(self.name, self.params, body, list(results), self.literals, self.warps)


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
            f"{what} from {loc} escaped from its run-time loop or branch; keep it in a local "
            "variable or an sf.Carry that has a value before that"
        )
