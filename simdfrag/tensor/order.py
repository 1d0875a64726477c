"""The order of a long reduction, which is part of its result.

Elements are cut into blocks of BLOCK. In a block, element i goes to chain i mod CHAINS, and the
chains fold by halves. Neighbouring blocks then combine in pairs, round after round.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol, TypeAlias, TypeVar

import ml_dtypes
import numpy as np

from .. import core as sf
from .accumulators import DType, is_float

# PART OF THE RESULT, on every target. These two are not for tuning.
CHAINS = 64  # one warp of half2 pairs, and enough to hide the latency of a CPU's adder
BLOCK = 4096  # long enough that the fold costs little, short enough to keep the error small

TILE_LANES = 16  # the chains of one row that a tile holds at a time; any divisor would do
_LEVELS = 64 - BLOCK.bit_length()  # the bits in the number of a block

Operand = TypeVar("Operand", sf.Value, sf.Tensor)

Take: TypeAlias = Callable[[sf.Value, sf.Scalar], sf.Value]
"""A function that takes the elements at a place of a block into their chains."""


class Combine(Protocol):
    """`sf.add`, `sf.multiply`, `sf.minimum` or `sf.maximum`."""

    def __call__(
        self,
        a: Operand,
        b: sf.Value | sf.Tensor | np.generic | float,
        /,
        *,
        out: sf.Tensor | None = None,
    ) -> Operand: ...


@functools.cache
def _limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of a type: its infinities, if it has them."""
    if dtype == np.bool_:
        return False, True
    if not is_float(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    greatest = float(ml_dtypes.finfo(dtype).max) if dtype == ml_dtypes.float8_e4m3fn else np.inf
    return -greatest, greatest


def identity(op: Combine, dtype: DType) -> np.generic:
    """The value that `op` leaves others alone with. For a sum that is -0: +0 would change a -0."""
    least, greatest = _limits(dtype)
    value: float
    if op is sf.add:
        value = -0.0 if is_float(dtype) else 0
    elif op is sf.multiply:
        value = 1
    else:
        value = least if op is sf.maximum else greatest
    return dtype.type(value)


def filled(dtype: DType, shape: tuple[int, ...], value: np.generic | float) -> sf.Value:
    """A fragment or a tile."""
    return (sf.Tile if len(shape) > 1 else sf.Array)[(dtype, *shape)].full(value)


def greater_of(peak: sf.Value, values: sf.Value) -> sf.Value:
    """A running maximum that passes over NaN in `values`, which makes it one instruction."""
    return sf.where(peak < values, values, peak)


def peak_of(lanes: sf.Value) -> sf.Value:
    """The greatest lane, of each row for a tile. If there is a NaN, that or some other lane."""
    while (half := lanes.shape[-1] // 2) > 0:
        lanes = greater_of(lanes[..., :half], lanes[..., half:])
    return lanes if len(lanes.shape) > 1 else lanes[0]


def fold(op: Combine, chains: sf.Value) -> sf.Value:
    """Chains that are the lanes of a fragment, or of each row of a tile, folded by halves."""
    methods = {sf.add: "sum", sf.multiply: "prod", sf.maximum: "max", sf.minimum: "min"}
    folded: sf.Value = getattr(chains, methods[op])(-1, keepdims=len(chains.shape) > 1)
    return folded


def in_pairs(op: Combine, values: sf.Value) -> sf.Scalar:
    """Neighbouring lanes joined in pairs, round after round."""
    while len(values) > 1:
        values = op(values[0::2], values[1::2])
    return values[0]


def sum_of_blocks(
    dtype: DType,
    lanes: int,
    block_sum: Callable[[sf.Scalar, sf.Scalar], sf.Value],
    start: sf.Scalar | int,
    stop: sf.Scalar,
) -> sf.Value:
    """Adds `block_sum(first, count)` of neighbouring blocks in pairs, as a binary counter carries.

    The stack holds one finished subtree for each set bit in the number of the current block.
    """
    stack = sf.scratch(dtype, (_LEVELS + 1, lanes), zeroed=False)
    total: sf.Value = sf.Array[dtype, lanes].zeros()
    depth: sf.Scalar | int = 0
    blocks = sf.cdiv(stop - start, BLOCK)
    for block in sf.range(blocks):
        first = start + block * BLOCK
        total = block_sum(first, sf.minimum(BLOCK, stop - first))
        # Adding 1 clears the bits that carry. The last block takes in all that is left.
        ready = sf.where(block == blocks - 1, block, block & ~(block + 1))
        while ready:
            depth, ready = depth - 1, ready & (ready - 1)
            total = stack.load((depth, 0), lanes, bounds_check=False) + total
        stack.store((depth, 0), total, bounds_check=False)
        depth += 1
    return total


def reduce_tiles(op: Combine, start: sf.Value, take: Take, count: sf.Scalar) -> sf.Value:
    """A block of `count` elements for each row of the tile `start`, which holds identities.

    The tile's lanes are only some of the chains. Those are finished before the next are begun.
    """

    def folded(first: sf.Scalar | int, stride: int) -> sf.Value:
        """The groups of chains at `first`, `first + stride` and so on."""
        total = sf.Carry(start)
        if stride == CHAINS:
            for i in sf.range(first, count, CHAINS):
                total.value = take(total.value, i)
        else:
            for half in sf.range(first, sf.minimum(count, first + 2 * stride), stride):
                total.value = op(total.value, folded(half, 2 * stride))
        return total.value

    return fold(op, folded(0, TILE_LANES))


class ColumnChains:
    """The chains of many reductions side by side, one in each lane. A chain is a row of scratch."""

    def __init__(self, dtype: DType, lanes: int) -> None:
        self._lanes = lanes
        self._rows = sf.scratch(dtype, (CHAINS + 1, lanes), zeroed=False)

    def _get(self, chain: sf.Scalar | int, begun: sf.Scalar) -> sf.Value:
        """The last row holds identities, and stands in for a chain that has taken nothing."""
        return self._rows.load((sf.where(begun, chain, CHAINS), 0), self._lanes, bounds_check=False)

    def _set(self, chain: sf.Scalar | int, value: sf.Value) -> None:
        self._rows.store((chain, 0), value, bounds_check=False)

    def reduce(self, op: Combine, take: Take, count: sf.Scalar) -> sf.Value:
        """A block of `count` elements. Stores are dear, so it finishes one chain before it begins
        the next, and folds two levels at a time.
        """
        dtype = self._rows.dtype
        self._set(CHAINS, start := filled(dtype, (self._lanes,), identity(op, dtype)))
        for chain in sf.range(sf.minimum(count, CHAINS)):
            total = start
            for i in sf.range(chain, count, CHAINS):
                total = take(total, i)
            self._set(chain, total)
        for level in sf.range(0, CHAINS.bit_length() - 1, 2):
            quarter = CHAINS // 4 >> level
            for chain in sf.range(sf.minimum(quarter, count - quarter)):
                places = (chain + n * quarter for n in range(4))
                a, b, c, d = (self._get(place, place < count) for place in places)
                self._set(chain, op(op(a, c), op(b, d)))
        return self._get(0, count > 0)
