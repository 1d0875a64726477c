"""The two programs behind every reduction, and what each reduction gives them to do.

Both see an array as (outer, inner, reduced) and give one result for each block. They follow the
order in order.py, so which of them runs is a matter of speed alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..jit.program import program
from ..lang.control import Carry, loop, program_id
from ..lang.fragments import Array
from ..lang.math import add, mac, maximum, minimum, multiply, where
from ..lang.memory import scratch
from .order import BLOCK, LANES, Combine, first_lanes, fold, identity

PANEL = 128  # columns for each instance: their 64 chains of float32 fill a first-level cache


class Lanes(NamedTuple):
    """What a step sees: elements, their place in the block, and whether each is in the array."""

    values: Any
    place: Any
    inside: Any
    given: Any  # a result of an earlier pass, such as the mean


class Reducer(NamedTuple):
    """`op` joins two partial results. `step` takes elements into one, if `op` alone will not do."""

    op: Combine
    step: Callable[[Any, Lanes], Any] | None = None
    locates: bool = False  # whether the result is a position

    def start(self, result: np.dtype[Any], lanes: int) -> Any:
        # Within a block a position fits int32, which has twice the lanes.
        dtype = np.dtype(np.int32) if self.locates else result
        return Array[dtype, lanes].full(identity(self.op, dtype))

    def take(self, total: Any, lanes: Lanes) -> Any:
        if self.step:
            return self.step(total, lanes)
        return self.op(total, lanes.values.astype(total.dtype))

    def end(self, total: Any, first: Any) -> Any:
        if not self.locates:
            return total
        nowhere = identity(minimum, np.dtype(np.int64))
        return where(total < BLOCK, total.astype(np.int64) + first, nowhere)


def _square(total: Any, lanes: Lanes) -> Any:
    values = lanes.values.astype(total.dtype)
    return mac(values, values, total)


def _squared_deviation(total: Any, lanes: Lanes) -> Any:
    deviation = where(lanes.inside, lanes.values.astype(total.dtype) - lanes.given, 0)
    return mac(deviation, deviation, total)


def _first_match(total: Any, lanes: Lanes) -> Any:
    # If there is a NaN then it is the extreme, and it equals nothing.
    values = lanes.values.astype(lanes.given.dtype)
    found = (values == lanes.given) | (values != values)
    return minimum(total, where(found, lanes.place, total))


SUM, PRODUCT = Reducer(add), Reducer(multiply)
GREATEST, LEAST = Reducer(maximum), Reducer(minimum)
SQUARES = Reducer(add, _square)
DEVIATIONS = Reducer(add, _squared_deviation)
FIRST_MATCH = Reducer(minimum, _first_match, locates=True)


@program
def along_rows(x: Any, given: Any, offset: Any, partials: Any, *, reducer: Reducer) -> None:
    """The lanes run along the reduced axis."""
    block, b, a = map(program_id, range(3))
    first = block * BLOCK
    count = minimum(BLOCK, x.shape[2] - first)
    known = None if given is None else given[a, b]
    total = Carry(reducer.start(partials.dtype, LANES))
    for i in loop(0, count, LANES):
        values = x.load((a, b, first + i), LANES, fill=identity(reducer.op, x.dtype))
        place = Array[np.int32, LANES].iota() + i
        total.value = reducer.take(total.value, Lanes(values, place, first_lanes(count - i), known))
    partials[a, b, block] = reducer.end(fold(reducer.op, total.value), offset + first)


@program
def along_columns(x: Any, given: Any, offset: Any, partials: Any, *, reducer: Reducer) -> None:
    """The lanes run along the inner axis, which comes last here. Each chain is a row of scratch."""
    left, block, a = program_id(0) * PANEL, program_id(1), program_id(2)
    first = block * BLOCK
    count = minimum(BLOCK, x.shape[1] - first)
    known = None if given is None else given.load((a, left), PANEL)
    initial = reducer.start(partials.dtype, PANEL)
    chains = scratch(initial.dtype, (LANES, PANEL), zeroed=False)

    def chain(number: Any) -> Any:
        return chains.load((number, 0), PANEL, bounds_check=False)

    def update(number: Any, value: Any) -> None:
        chains.store((number, 0), value, bounds_check=False)

    for number in loop(maximum(1, minimum(count, LANES))):
        update(number, initial)
    for i in loop(count):
        lanes = Lanes(x.load((a, first + i, left), PANEL), i.astype(np.int32), True, known)
        update(i % LANES, reducer.take(chain(i % LANES), lanes))
    for level in loop(LANES.bit_length() - 1):
        half = LANES // 2 >> level
        for number in loop(minimum(half, count - half)):  # a chain that took nothing is skipped
            update(number, reducer.op(chain(number), chain(number + half)))
    partials.store((a, block, left), reducer.end(chain(0), offset + first))
