"""The forms that `matmul_blocks` packs its operands in. Neither changes a result."""

from __future__ import annotations

import numpy as np

from ... import core as sf
from ..accumulators import DType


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


class Paired:
    """Two steps of bfloat16 in each element, for a CPU that takes both in one instruction.

    That instruction reads and writes subnormals as zeros. So this notes the least magnitude that
    it packs, other than zero, from which `is_exact` tells whether one can have come up.
    """

    steps = 2
    dtype = np.dtype(np.uint32)
    mac = staticmethod(sf.mac_pairs)

    def __init__(self, lanes: int) -> None:
        self._least = sf.Carry(sf.Array[np.uint16, lanes].full(0xFFFF))

    def pack(self, tile: sf.Value, axis: int) -> sf.Value:
        bits = tile.bitcast(np.uint16)
        lanes = len(self._least.value)
        keys = bits + bits - 1  # without the sign, and with zero wrapped to the top
        self._least.value = sf.minimum(self._least.value, keys.reshape(-1, lanes).min(axis=0))
        first, second = (bits[:, 0::2], bits[:, 1::2]) if axis else (bits[0::2], bits[1::2])
        return first.astype(self.dtype) << 16 | second.astype(self.dtype)

    def least_exponent(self) -> sf.Scalar:
        """No more than the biased exponent of any element so far, zeros apart."""
        return self._least.value.min() >> 8


def is_exact(a: Paired, b: Paired) -> sf.Scalar:
    """Whether no operand was subnormal, and every sum is a multiple of the least normal float32.

    A bfloat16 of the biased exponent e is a multiple of 2 ** (e - 134).
    """
    first, second = a.least_exponent(), b.least_exponent()
    return (sf.minimum(first, second) > 0) & (first + second >= 2 * 134 - 126)
