"""The order of a long reduction, which is part of its result.

Elements are cut into blocks of BLOCK. In a block, element i goes to chain i mod CHAINS, and the
chains fold by halves. Neighbouring blocks then combine in pairs, round after round.
"""

from __future__ import annotations

import functools
from typing import Protocol, TypeVar

import ml_dtypes
import numpy as np

from .. import core as sf
from .accumulators import DType, is_float

# PART OF THE RESULT, on every target. These two are not for tuning.
CHAINS = 64  # one warp of half2 pairs, and enough to hide the latency of a CPU's adder
BLOCK = 4096  # long enough that the fold costs little, short enough to keep the error small

Operand = TypeVar("Operand", sf.Value, sf.Tensor)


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


def greater_of(peak: sf.Value, values: sf.Value) -> sf.Value:
    """A running maximum that passes over NaN in `values`, which makes it one instruction."""
    return sf.where(peak < values, values, peak)


def peak_of(lanes: sf.Value) -> sf.Scalar:
    """The greatest lane. If there is a NaN, that or the greatest of some other lanes."""
    while (half := len(lanes) // 2) > 0:
        lanes = greater_of(lanes[:half], lanes[half:])
    return lanes[0]


def fold(op: Combine, chains: sf.Value) -> sf.Scalar:
    """Chains that are the lanes of a fragment, folded by halves."""
    if op is sf.add:
        return chains.sum()
    if op is sf.multiply:
        return chains.prod()
    return chains.max() if op is sf.maximum else chains.min()


def in_pairs(op: Combine, values: sf.Value) -> sf.Scalar:
    """Neighbouring lanes joined in pairs, round after round."""
    while len(values) > 1:
        values = op(values[0::2], values[1::2])
    return values[0]


class ColumnChains:
    """The chains of many reductions side by side, one in each lane. A chain is a row of scratch."""

    def __init__(self, dtype: DType, lanes: int) -> None:
        self._lanes = lanes
        self._rows = sf.scratch(dtype, (CHAINS, lanes), zeroed=False)

    def __getitem__(self, chain: sf.Scalar | int) -> sf.Value:
        return self._rows.load((chain, 0), self._lanes, bounds_check=False)

    def __setitem__(self, chain: sf.Scalar, value: sf.Value) -> None:
        self._rows.store((chain, 0), value, bounds_check=False)

    def fold(self, op: Combine, count: sf.Scalar) -> sf.Value:
        """Folds by halves a block of `count` elements. A chain that took none is skipped."""
        for level in sf.range(CHAINS.bit_length() - 1):
            half = CHAINS // 2 >> level
            for chain in sf.range(sf.minimum(half, count - half)):
                self[chain] = op(self[chain], self[chain + half])
        return self[0]
