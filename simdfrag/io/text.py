"""Arrays as text."""

from __future__ import annotations

import builtins
import sys
from typing import Any

import numpy as np

from ..interop.arrays import adopt, to_host
from ..ir.dtypes import as_dtype
from ..runtime.fp_mode import default_arithmetic

_BITS_PER_DIGIT = {"b": 1, "x": 4, "X": 4}


def format(x: Any, spec: str = "") -> str:
    """The values of an array, fragment or scalar as text, or with "x" or "b" their bits.

    "x", "X" and "b" give every digit of the bit pattern, after a prefix if "#" comes first. Any
    other `spec` is Python's, such as ".3f", and formats each value. No element is left out.
    """
    if not isinstance(spec, str):
        raise TypeError(f"spec must be a str such as '.3f' or 'x', not {spec!r}")
    array = to_host(adopt(x))
    floats, base = as_dtype(array.dtype).is_float, spec.removeprefix("#")
    # NumPy lays out the bit patterns, as it does not know how to print every type here.
    patterns = array.view(f"u{array.itemsize}")

    def text(pattern: Any) -> str:
        if base in _BITS_PER_DIGIT:
            prefix = "" if base == spec else f"0{base}"
            return f"{prefix}{int(pattern):0{8 * array.itemsize // _BITS_PER_DIGIT[base]}{base}}"
        value = pattern.view(array.dtype)
        return builtins.format(float(value) if floats else int(value), spec) if spec else str(value)

    try:
        text(patterns.dtype.type(0))
    except ValueError as error:
        raise ValueError(f"cannot format {array.dtype} with {spec!r}: {error}") from None
    with default_arithmetic():  # a caller who flushes subnormals would see zeros
        return np.array2string(patterns, formatter={"int": text}, threshold=sys.maxsize)
