"""Nodes that move lanes about: `permute` and `pick`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...ir.dtypes import BOOL
from ...ir.nodes import Node
from ..layout import Layout, carrier, is_transpose, linear
from ..values import MAX_UNROLLED_CHUNKS, Values

MAX_SHUFFLES = 128


class Origin(NamedTuple):
    """Where a lane comes from."""

    source: Node
    chunk: int
    position: int


def pick(values: Values, node: Node) -> None:
    """A row of a tile, a column of it, or one lane of a fragment, chosen at run time."""
    source, index = node.args[0], values.index(node.args[1])
    old, new = values.layout(source), values.layout(node)
    if isinstance(index, int):
        column, lane = map(str, divmod(index, old.width))
    else:
        column, lane = f"{index} / {old.width}", f"(int)({index} % {old.width})"
    values.declare(node)
    for chunk in values.each_chunk(new):
        if node.attr == -2:
            text = values.at(source, chunk._replace(row=index), old.width)
        else:
            text = values.at(source, chunk._replace(column=column), old.width)
            if old.width > 1:
                text = f"{values.primitive('lane', source)}({text}, {lane})"
        values.out.line(f"{values.at(node, chunk, new.width)} = {text};")


def permute(values: Values, node: Node) -> None:
    """Takes the cheapest way: whole chunks, a transpose, shuffles, or a trip through memory."""
    values.declare(node)
    copies, mixed = _sort_chunks(values, node)
    shuffles = sum(len({lane[:2] for lane in lanes}) for lanes in mixed.values())
    if mixed and is_transpose(node):
        _transpose(values, node)
    elif shuffles > MAX_SHUFFLES:
        _through_memory(values, node)
    else:
        for source, pairs in copies.items():
            _copy_chunks(values, node, source, pairs)
        for target, lanes in mixed.items():
            values.out.line(f"{values.chunk(node, target)} = {_shuffle(values, node, lanes)};")


def _sort_chunks(
    values: Values, node: Node
) -> tuple[dict[Node, list[tuple[int, int]]], dict[int, list[Origin]]]:
    """The chunks that are plain copies, by source, and the origins of the lanes of the rest."""
    copies: dict[Node, list[tuple[int, int]]] = {}
    mixed: dict[int, list[Origin]] = {}
    for target, lanes in enumerate(_origins(values, node)):
        source, chunk, _ = lanes[0]
        in_place = lanes == [(source, chunk, position) for position in range(len(lanes))]
        if in_place and values.layout(source).width == values.layout(node).width:
            copies.setdefault(source, []).append((target, chunk))
        else:
            mixed[target] = lanes
    return copies, mixed


def _origins(values: Values, node: Node) -> list[list[Origin]]:
    """For each chunk of a `permute`, where each of its lanes comes from."""
    places: list[Origin] = []
    for source in node.args:
        place = values.layout(source).place
        places += (Origin(source, *place(lane)) for lane in range(source.lanes))
    layout = values.layout(node)
    chunks: list[list[Origin]] = [[] for _ in range(layout.chunks)]
    for lane, taken in enumerate(node.attr):
        chunks[layout.place(lane)[0]].append(places[taken])
    return chunks


def _copy_chunks(
    values: Values, node: Node, source: Node, pairs: Sequence[tuple[int, int]]
) -> None:
    """Assigns chunks of `source` to chunks of `node`, given as (to, from)."""
    if len(pairs) <= MAX_UNROLLED_CHUNKS:
        for target, chunk in pairs:
            values.out.line(f"{values.chunk(node, target)} = {values.chunk(source, chunk)};")
        return
    with values.out.block():
        indices = []
        for name, column in zip(("to", "from"), zip(*pairs, strict=True), strict=True):
            if column == tuple(range(column[0], column[0] + len(column))):
                indices.append(linear(("i", 1), (column[0], 1)))
            else:
                values.table("sf_u16", name, column)
                indices.append(f"{name}[i]")
        with values.counting("i", len(pairs)):
            target_text = values.chunk(node, indices[0])
            values.out.line(f"{target_text} = {values.chunk(source, indices[1])};")


def _shuffle(values: Values, node: Node, lanes: Sequence[Origin]) -> str:
    """One chunk, built by merging in its source chunks one at a time."""
    width = values.layout(node).width
    if width == 1:
        source, chunk, position = lanes[0]
        return f"{values.primitive('lane', source)}({values.chunk(source, chunk)}, {position})"
    work = _widest(values, [node, *(lane.source for lane in lanes)])
    bits = "u32" if node.dtype is BOOL else node.dtype.bits.code
    text = ""
    for source, chunk in dict.fromkeys(lane[:2] for lane in lanes):
        vector = _to_work(values, source, values.chunk(source, chunk), work)
        order = list(range(work.width))
        for i, lane in enumerate(lanes):
            if lane[:2] == (source, chunk):
                order[i] = lane.position + (work.width if text else 0)
        operands = [f"{work.prefix}_{bits}", text or vector, vector, *map(str, order)]
        text = f"SFV_SHUFFLE({', '.join(operands)})"
    return _from_work(values, node, text, work)


def _widest(values: Values, nodes: Sequence[Node]) -> Layout:
    return max(map(values.layout, nodes), key=lambda layout: layout.width)


def _moved_as(node: Node) -> str:
    return "u32" if node.dtype is BOOL else carrier(node.dtype)


def _to_work(values: Values, node: Node, chunk: str, work: Layout) -> str:
    """A chunk of `node` as a vector of the width of `work`, whose lanes can be moved."""
    layout = values.layout(node)
    if layout.width == 1:
        chunk, layout = f"{work.prefix}_splat_{carrier(node.dtype)}({chunk})", work
    if node.dtype is BOOL:
        chunk = f"{layout.prefix}_words_of({chunk})"
    return chunk if layout.width == work.width else f"SFV_WIDEN({_moved_as(node)}, {chunk})"


def _from_work(values: Values, node: Node, vector: str, work: Layout) -> str:
    """The reverse of `_to_work`."""
    layout = values.layout(node)
    if layout.width < work.width:
        vector = f"SFV_NARROW({_moved_as(node)}, {vector})"
    return f"{layout.prefix}_mask_of_words({vector})" if node.dtype is BOOL else vector


def _transpose(values: Values, node: Node) -> None:
    """Square blocks, one vector wide. A block that is short of rows repeats its last."""
    source, out = node.args[0], values.out
    old, new = values.layout(source), values.layout(node)
    work = _widest(values, [source, node])
    width = work.width
    blocks = work._replace(rows=new.per_row, columns=old.per_row * width)
    for down, across, _ in values.each_chunk(blocks, statements=4 * width):
        with out.block():
            out.line(f"{work.prefix}_{_moved_as(node)} rows[{width}];")
            for i in range(width):
                row = linear((down, width), (i, 1))
                if old.rows % width:
                    row = f"sf_minimum_i32({row}, {old.rows - 1})"
                chunk = values.chunk(source, linear((f"({row})", old.per_row), (across, 1)))
                out.line(f"rows[{i}] = {_to_work(values, source, chunk, work)};")
            out.line(f"{work.prefix}_transpose_{_moved_as(node)}(rows);")
            for i in range(width):
                row = linear((across, width), (i, 1))
                if isinstance(row, int) and row >= new.rows:
                    break
                guard = f"if ({row} < {new.rows}) " * bool(new.rows % width)
                chunk = values.chunk(node, linear((f"({row})", new.per_row), (down, 1)))
                out.line(f"{guard}{chunk} = {_from_work(values, node, f'rows[{i}]', work)};")


def spill(values: Values, node: Node, address: str) -> None:
    """Stores a value's lanes in C order. The last store may run a vector past their end."""
    layout = values.layout(node)
    for chunk in values.each_chunk(layout):
        offset = linear((chunk.row, layout.columns), (chunk.column, layout.width))
        vector = values.at(node, chunk, layout.width)
        values.out.line(f"{values.primitive('store', node)}({address} + {offset}, {vector});")


def _through_memory(values: Values, node: Node) -> None:
    out, layout, size = values.out, values.layout(node), node.dtype.size
    lane = f"sf_{carrier(node.dtype)}"
    with out.block():
        values.array(lane, "before", sum(arg.lanes for arg in node.args) + values.lanes, size)
        values.array(lane, "after", node.lanes + values.lanes, size)
        start = 0
        for source in node.args:
            spill(values, source, f"before + {start}")
            start += source.lanes
        values.table("sf_u32", "order", [*node.attr, *[0] * values.lanes])
        with values.counting("i", node.lanes + values.lanes):
            out.line("after[i] = before[order[i]];")
        for chunk in values.each_chunk(layout):
            offset = linear((chunk.row, layout.columns), (chunk.column, layout.width))
            loaded = f"{values.primitive('load', node)}(after + {offset})"
            out.line(f"{values.at(node, chunk, layout.width)} = {loaded};")
