"""The forms that `matmul_blocks` packs its operands in. Neither changes a result."""

from __future__ import annotations

import numpy as np

from ... import core as sf
from ..accumulators import DType
from ..schedules import MIN_TILE_LANES

_BOTH = 0x10001  # repeats a number in the two halves of a pair


def mac(a: sf.Value, b: sf.Value, total: sf.Value) -> sf.Value:
    """One step of a chain. The product of bools is logical, as in NumPy."""
    return total | (a & b) if total.dtype == np.bool_ else sf.mac(a, b, total)


class Widened:
    """Each element of one operand, in the accumulator's type."""

    steps = 1  # of k, in a packed element
    mac = staticmethod(mac)

    def __init__(self, accumulator: DType) -> None:
        self.dtype = accumulator

    def pack(self, tile: sf.Value, axis: int) -> sf.Value:
        """`axis` is that of k."""
        return tile.astype(self.dtype)

    def transposed(self, tile: sf.Value) -> sf.Value:
        """For k along the rows. Narrow lanes are cheaper to move, so they are widened last."""
        return tile.T.astype(self.dtype)


class Paired:
    """Two steps of bfloat16 in each element, for a CPU that takes both in one instruction.

    That instruction reads and writes subnormals as zeros. So each operand is watched as it is
    packed, for elements that are small enough to bring one about.
    """

    steps = 2
    dtype = np.dtype(np.uint32)
    mac = staticmethod(sf.mac_pairs)

    def pack(self, tile: sf.Value, axis: int) -> sf.Value:
        bits = tile.bitcast(np.uint16)
        first, second = (bits[:, 0::2], bits[:, 1::2]) if axis else (bits[0::2], bits[1::2])
        pairs = first.astype(self.dtype) << 16 | second.astype(self.dtype)
        for row in pairs.reshape(-1, MIN_TILE_LANES):
            self._watch(row)
        return pairs

    def transposed(self, tile: sf.Value) -> sf.Value:
        return self.pack(tile, 1).T

    def _watch(self, pairs: sf.Value) -> None:
        raise NotImplementedError


class PairedRows(Paired):
    """For `a`, which is packed first. It notes the least magnitude other than zero."""

    def __init__(self) -> None:
        self._least = sf.Carry(sf.Array[self.dtype, MIN_TILE_LANES].full(0xFFFFFFFF))

    def _watch(self, pairs: sf.Value) -> None:
        for magnitude in (pairs >> 16 << 17, pairs << 17):
            self._least.value = sf.minimum(self._least.value, magnitude - 1)  # zero wraps

    def least_exponent(self) -> sf.Scalar:
        """No more than the biased exponent of any element so far, zeros apart."""
        return (self._least.value.min() >> 24).astype(np.int32)


class PairedPanels(Paired):
    """For `b`, which has far more elements. It only compares them with a bound."""

    def __init__(self) -> None:
        self._small, self._lift = (
            sf.Carry(sf.Array[self.dtype, MIN_TILE_LANES].zeros()) for _ in range(2)
        )

    def suit(self, a: PairedRows) -> None:
        """Sets the bound so that each product is a multiple of the least normal float32.

        A bfloat16 of the biased exponent e is a multiple of 2 ** (e - 134). If `a` has a subnormal,
        every element but zero is too small.
        """
        exponent = a.least_exponent()
        bound = sf.where(exponent > 0, sf.maximum(2 * 134 - 126 - exponent, 1), 256)
        lift = (0x8000 - (bound << 7)).astype(self.dtype) * _BOTH
        self._lift.value = sf.Array[self.dtype, MIN_TILE_LANES].full(lift)

    def _watch(self, pairs: sf.Value) -> None:
        """A sum carries into the place of the sign if the magnitude is large enough."""
        magnitudes = pairs & 0x7FFF * _BOTH
        self._small.value |= (magnitudes + 0x7FFF * _BOTH) & ~(magnitudes + self._lift.value)

    def is_exact(self) -> sf.Scalar:
        """Whether no operand and no sum has been subnormal."""
        return (self._small.value & 0x8000 * _BOTH).max() == 0
