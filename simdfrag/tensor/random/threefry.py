"""The random bits: 64 for each element, from its seed, its stream and its index in C order.

docs/reference/random.md defines them. Stored seeds depend on every constant here.
"""

from __future__ import annotations

import enum
from typing import TypeAlias

import numpy as np

from ... import core as sf

Words: TypeAlias = tuple[sf.Value, sf.Value]
"""64 bits as two uint32 values, the low word first."""

# PART OF THE RESULT, as are the numbers of the streams.
ROUNDS = 20
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
PARITY = 0x1BD11BDA


class Stream(enum.IntEnum):
    """Each op has its own, so that two ops given one seed are independent."""

    UNIFORM = 0
    NORMAL = 1
    DROPOUT = 2
    ROUNDING = 3


def threefry(key: Words, counter: Words | tuple[int, int]) -> Words:
    """Threefry-2x32-20. Its adds, rotations and xors are cheap in the lanes of every target."""
    keys = (*key, key[0] ^ key[1] ^ PARITY)
    a, b = sf.add(counter[0], keys[0]), sf.add(counter[1], keys[1])  # NumPy's + warns as it wraps
    for done in range(1, ROUNDS + 1):
        rotation = ROTATIONS[(done - 1) % len(ROTATIONS)]
        a = sf.add(a, b)
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        if done % 4 == 0:
            n = done // 4
            a, b = sf.add(a, keys[n % 3]), sf.add(b, sf.add(keys[(n + 1) % 3], n))
    return a, b


def split(value: sf.Scalar) -> Words:
    """The words of a 64-bit integer."""
    return value.astype(np.uint32), (value >> 32).astype(np.uint32)


def stream_key(seed: sf.Scalar, stream: Stream) -> Words:
    return threefry(split(seed), (int(stream), 0))


def draw(key: Words, first: sf.Scalar, shape: tuple[int, ...]) -> Words:
    """The bits of a fragment or a tile of elements, from index `first` on."""
    low, high = split(first)
    lows = (sf.Tile if shape[1:] else sf.Array)[(np.uint32, *shape)].iota() + low
    return threefry(key, (lows, (lows < low).astype(np.uint32) + high))
