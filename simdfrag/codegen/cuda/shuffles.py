"""A `permute` that needs no memory: each lane comes from the thread's own warp."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.nodes import Node
from ...targets import WARP
from ..layout import Chunk, Index, linear
from .layouts import THREAD, ThreadLayout, as_function_of_thread, lanes_held, weighted_bits
from .values import ThreadValues

MAX_SHUFFLES = 128


class Origin(NamedTuple):
    """Where one lane comes from, for some threads of each warp."""

    source: int
    local: int  # its place in the tile of the thread that holds it
    holder: Index | None  # that thread, unless each holds its own
    threads: int  # a bit for each


Plan: TypeAlias = list[list[Origin]]
"""The origins of each lane of a thread's tile."""


@functools.lru_cache(maxsize=256)
def _holders(layout: ThreadLayout, threads: int) -> NDArray:
    """For each lane: its place in a thread's tile, the first such thread, and the bits in use."""
    held = lanes_held(layout, threads)
    thread, local = np.nonzero(held >= 0)
    found = np.full((3, layout.rows.length * layout.columns.length), layout.used)
    found[:2, held[thread, local]] = local, thread & layout.used
    return found


@functools.lru_cache(maxsize=256)
def plan_shuffles(
    places: tuple[int, ...], sources: tuple[ThreadLayout, ...], layout: ThreadLayout, threads: int
) -> Plan | None:
    """None if a lane has to change warps, or if a trip through memory would be cheaper."""
    held, thread = lanes_held(layout, threads), np.arange(threads)
    tables = [_holders(source, threads) for source in sources]
    numbers = np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables])
    source, local, first, used = np.vstack([numbers, np.hstack(tables)])[:, np.array(places)[held]]
    holder, real = thread[:, None] & ~used | first, held >= 0
    if (holder // WARP != thread[:, None] // WARP)[real].any():
        return None
    plan: Plan = []
    spare = 3 * held.shape[1] + 2 * WARP  # origins
    for lane, keys in enumerate((source * (local.max() + 1) + local).T):
        plan.append([])
        for key in np.unique(keys[real[:, lane]]):
            takers = real[:, lane] & (keys == key)
            one, in_warp = takers.argmax(), takers.reshape(-1, WARP).any(0)
            if (spare := spare - 1) < 0 or (in_warp[thread % WARP] != takers)[real[:, lane]].any():
                return None
            moves = (holder[:, lane] != thread)[takers].any()
            text = _thread_text(holder[:, lane] % WARP, takers) if moves else None
            if moves and text is None:
                return None
            mask = int(in_warp @ (1 << np.arange(WARP, dtype=np.int64)))
            plan[-1].append(Origin(int(source[one, lane]), int(local[one, lane]), text, mask))
    shuffles = {origin[:3] for origins in plan for origin in origins if origin.holder is not None}
    return plan if len(shuffles) <= MAX_SHUFFLES else None


def _thread_text(holders: NDArray, cares: NDArray) -> Index | None:
    """A shuffle takes this modulo the size of a warp."""
    steps = np.unique((holders - np.arange(len(holders)))[cares] % WARP)
    if len(steps) == 1:
        return f"{THREAD} + {steps[0]}"
    if found := as_function_of_thread(holders, cares):
        return linear((weighted_bits(THREAD, found[1]), 1), (found[0], 1))
    return None


def write_shuffles(values: ThreadValues, node: Node, plan: Plan) -> None:
    """Every thread takes part in every shuffle, so those come before any choice among them."""
    shuffled: dict[tuple[str, Index], str] = {}

    def fetched(origin: Origin) -> str:
        source = node.args[origin.source]
        layout = values.layout(source)
        chunk, position = layout.place(origin.local)
        text, half = values.chunk(source, chunk), values.half(layout, position)
        if origin.holder is None:
            return text + half
        if source.dtype.size >= 4:  # otherwise both lanes move in one register
            text, half = text + half, ""
        if (text, origin.holder) not in shuffled:
            name = shuffled[text, origin.holder] = f"s{len(shuffled)}"
            values.out.line(f"const auto {name} = sf_shuffle({text}, {origin.holder});")
        return shuffled[text, origin.holder] + half

    def chosen(origins: Sequence[Origin]) -> str:
        *others, last = origins
        choices = (f"sf_among({origin.threads:#x}u) ? {fetched(origin)} : " for origin in others)
        return "".join(choices) + fetched(last)

    layout = values.layout(node)
    values.declare(node)
    with values.out.block():
        for row in range(layout.rows):
            for first in range(0, layout.columns, layout.width):
                lanes = plan[row * layout.columns :][first : min(first + 2, layout.columns)]
                chunk = Chunk(row, first // layout.width, len(lanes))
                values.assign(node, chunk, [*map(chosen, lanes)])
