"""Names and storage for the values of one function, and loops over their chunks."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterable, Iterator

from ..ir.nodes import EACH, Function, Node
from .lanes import is_literal, literal
from .layout import Chunk, Index, Layout, carrier, linear
from .writer import Writer

MAX_UNROLLED_CHUNKS = 32  # the most registers that any target has
MAX_UNROLLED_STATEMENTS = 512
MAX_TERSE_CHUNKS = 2


class Values:
    """A value of one chunk is a C variable, and a larger one an array.

    Small arrays are only ever indexed by constants, so the C compiler keeps them in registers.
    """

    BUNDLE = 4  # chunks that go through a long chain side by side
    ALIGNMENT = 128  # of the widest vector: sixteen float64 lanes
    STACK_ARRAY = 2048
    STACK_TOTAL = 128 << 10

    def __init__(self, function: Function, widths: tuple[int, ...], out: Writer) -> None:
        self.widths = widths
        self.lanes = widths[-1]
        self.step = self.lanes  # elements in one trip of a kernel's loop
        self.spread = 1  # the registers of a float32 chunk; fewer such chunks go side by side
        self.out = out
        self.arena = 0
        self.local: set[Node] = set()  # values that exist one chunk at a time
        self.places: dict[Node, str] = {}  # declarations of those that parts share where they lie
        self.terse = False  # whether less code matters more than faster code, just now
        self._bundled = False
        self._stack = 0
        self._is_kernel = bool(function.results)
        self._names = {node: f"v{i}" for i, node in enumerate(function.nodes())}
        self._names.update({node: f"arg{i}" for i, node in enumerate(function.params)})

    def name(self, node: Node) -> str:
        """The value's variable, or the literal for a constant of one lane."""
        if is_literal(node):
            return literal(node.constant.flat[0], node.dtype)
        return self._names[node]

    def of_routine(self, function: Function, width: int) -> Values:
        """Those of a lane-wise function that works on one chunk of this width."""
        values = type(self)(function, self.widths, self.out)
        values.step = width
        return values

    def with_names(self, names: dict[Node, str]) -> Values:
        """These values and a few more, for writing a routine."""
        values = copy.copy(self)
        values._names = self._names | names
        return values

    def index(self, node: Node) -> Index:
        """An integer scalar, as a number if it is a constant."""
        return int(node.constant) if is_literal(node) else self.name(node)

    def layout(self, node: Node) -> Layout:
        return Layout.of((self.step,) if node.shape == (EACH,) else node.shape, self.widths)

    def type(self, node: Node) -> str:
        return f"{self.layout(node).prefix}_{carrier(node.dtype)}"

    def primitive(self, op: str, node: Node) -> str:
        """The name of a primitive that moves lanes of this value's type and width."""
        return f"{self.layout(node).prefix}_{op}_{carrier(node.dtype)}"

    def chunk(self, node: Node, index: Index) -> str:
        name = self.name(node)
        if self.layout(node).chunks == 1:
            return name
        if node in self.local:
            return f"{name}_{index}" if self._bundled else name
        return f"{name}[{index}]"

    def at(self, node: Node, chunk: Chunk, width: int) -> str:
        """What `node` gives to one chunk of a result whose chunks have `width` lanes."""
        layout = self.layout(node)
        row = chunk.row if layout.rows > 1 else 0
        column = chunk.column if layout.columns > 1 else 0
        text = self.chunk(node, linear((row, layout.per_row), (column, 1)))
        if width == layout.width:
            return text
        return f"{Layout.of((width,), self.widths).prefix}_splat_{carrier(node.dtype)}({text})"

    def declare(self, node: Node) -> None:
        layout = self.layout(node)
        if node in self.places:
            self.out.line(self.places[node])
        elif layout.chunks == 1:
            self.out.line(f"{self.type(node)} {self.name(node)};")
        else:
            self.array(self.type(node), self.name(node), layout.chunks, self.chunk_bytes(node))

    def chunk_bytes(self, node: Node) -> int:
        width = self.layout(node).width
        return width * (4 if node.dtype.kind == "b" and width > 1 else node.dtype.size)

    def begin_function(self) -> None:
        self._stack = 0

    def frame(self, ctype: str, size: int) -> None:
        """Declares `frame`, which points to the struct that the parts of a function share."""
        if self._is_kernel:
            self.out.line(f"{ctype} frame[1];")
        else:
            self.in_arena(ctype, "frame", size + -size % self.ALIGNMENT)

    def array(self, ctype: str, name: str, count: int, item_size: int) -> None:
        """Declares an array on the stack, or in the arena if it would strain the stack."""
        size = count * item_size
        fits = size <= self.STACK_ARRAY and self._stack + size <= self.STACK_TOTAL
        if fits or self._is_kernel:  # whose arrays are a few vectors, and which has no arena
            self._stack += size
            self.out.line(f"{ctype} {name}[{count}];")
        else:
            self.in_arena(ctype, name, size)

    def in_arena(self, ctype: str, name: str, size: int) -> None:
        self.out.line(f"{ctype} *const {name} = ({ctype} *)({self.reserve(size)});")

    def lasting_place(self, scratch: Node) -> str:
        """An address for scratch memory that outlasts the C function that declares it."""
        return self.reserve(math.prod(scratch.attr[0]) * scratch.dtype.size)

    def reserve(self, size: int) -> str:
        """The address of that many more bytes of the arena."""
        start = self.arena
        self.arena += -(-size // self.ALIGNMENT) * self.ALIGNMENT
        return f"arena + {start}"

    def table(self, ctype: str, name: str, items: Iterable[object]) -> None:
        """Declares a constant array."""
        self.out.line(f"static const {ctype} {name}[] = {{{', '.join(map(str, items))}}};")

    @contextlib.contextmanager
    def written(self, terse: bool) -> Iterator[None]:
        outer, self.terse = self.terse, terse
        yield
        self.terse = outer

    def unrolls(self, layout: Layout, statements: int) -> bool:
        chunks, most = layout.chunks, MAX_TERSE_CHUNKS if self.terse else MAX_UNROLLED_CHUNKS
        few = chunks <= most and chunks * statements <= MAX_UNROLLED_STATEMENTS
        return chunks == 1 or (few and self.lanes > 1)

    def each_bundle(self, layout: Layout, statements: int, together: bool) -> Iterator[list[Chunk]]:
        """As `each_chunk`, but several chunks at a time if `together` and they are unrolled."""
        if not (together and self.BUNDLE > 1 and self.unrolls(layout, statements)):
            yield from ([chunk] for chunk in self.each_chunk(layout, statements))
            return
        chunks = list(self.each_chunk(layout))
        self._bundled = True
        count = self.BUNDLE // self.spread
        for first in range(0, len(chunks), count):
            yield chunks[first : first + count]
        self._bundled = False

    def each_chunk(self, layout: Layout, statements: int = 1) -> Iterator[Chunk]:
        """Visits every chunk, each in a scope of its own: one by one if few, else in C loops."""
        full, rest = divmod(layout.columns, layout.width)
        if self.unrolls(layout, statements):
            for row, column in itertools.product(range(layout.rows), range(layout.per_row)):
                scoped = statements > 1 and layout.chunks > 1
                with self.out.block() if scoped else contextlib.nullcontext():
                    yield Chunk(row, column, layout.width if column < full else rest)
            return
        with self.counting("r", layout.rows) as index:
            if full:
                with self.counting("k", full) as across:
                    yield Chunk(index, across, layout.width)
            if rest:
                with self.out.block():
                    yield Chunk(index, full, rest)

    @contextlib.contextmanager
    def counting(self, name: str, count: int) -> Iterator[Index]:
        """A scope that runs `count` times."""
        with self.out.block(f"for (int {name} = 0; {name} < {count}; {name}++)" * (count > 1)):
            yield name if count > 1 else 0
