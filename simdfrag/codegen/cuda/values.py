"""A thread's share of each value: a small tile, in pairs of lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...ir.dtypes import BOOL
from ...ir.nodes import Function, Node
from ..layout import Chunk, Index, Layout, carrier, linear
from ..values import Values
from ..writer import Writer
from .layouts import UNIFORM, ThreadLayout

PAIR = (2,)
MAX_UNROLLED_LANES = 256  # a thread has 255 registers
MAX_TERSE_LANES = 4
MAX_UNROLLED_STATEMENTS = 4096


class ThreadValues(Values):
    """Values belong to their thread. The arena belongs to the instance."""

    BUNDLE = 1  # other warps hide the latency

    def __init__(self, function: Function, widths: tuple[int, ...], out: Writer) -> None:
        super().__init__(function, widths, out)
        self.layouts: dict[Node, ThreadLayout] = {}
        self.offsets: dict[Node, int] = {}  # of each scratch in the arena

    def over_threads(self, node: Node) -> ThreadLayout:
        return self.layouts.get(node, UNIFORM)

    def layout(self, node: Node) -> Layout:
        if node not in self.layouts:
            return super().layout(node)
        return Layout.of(tuple(axis.held for axis in self.layouts[node]), self.widths)

    def array(self, ctype: str, name: str, count: int, item_size: int) -> None:
        self.out.line(f"{ctype} {name}[{count}];")

    def frame(self, ctype: str, size: int) -> None:
        self.array(ctype, "frame", 1, size)

    def lasting_place(self, scratch: Node) -> str:
        return f"arena + {self.offsets[scratch]}"

    def unrolls(self, layout: Layout, statements: int) -> bool:
        """A tile that a loop indexes lies in local memory."""
        most = MAX_TERSE_LANES if self.terse else MAX_UNROLLED_LANES
        few = layout.rows * layout.columns <= most
        return layout.chunks == 1 or (few and layout.chunks * statements <= MAX_UNROLLED_STATEMENTS)

    @staticmethod
    def half(layout: Layout, position: int) -> str:
        """What follows a chunk to give one of its lanes."""
        return (".low()", ".high()")[position] if layout.width > 1 else ""

    def lanes_of(self, node: Node, chunk: Chunk) -> Iterator[tuple[Index, str]]:
        """Each lane of a chunk, as its column in the thread's tile and its `half`."""
        layout = self.layout(node)
        for position in range(chunk.lanes):
            yield linear((chunk.column, layout.width), (position, 1)), self.half(layout, position)

    def assign(self, node: Node, chunk: Chunk, lanes: Sequence[str], loaded: bool = False) -> None:
        layout, text = self.layout(node), lanes[0]
        if layout.width > 1:
            text = f"{self.type(node)}::of({lanes[0]}, {lanes[1] if lanes[1:] else 0})"
        text = as_loaded(node, layout.prefix, text) if loaded else text
        self.out.line(f"{self.at(node, chunk, layout.width)} = {text};")


def lane_type(node: Node) -> str:
    return f"sf_{carrier(node.dtype)}"


def as_loaded(node: Node, prefix: str, text: str) -> str:
    return f"{prefix}_truth({text})" if node.dtype is BOOL else text
