"""The program that gives each element its bits, and maps them to a value."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ... import core as sf
from ..schedules import GRAIN_SIZE, LANES
from .threefry import Stream, draw, stream_key


@sf.program
def sample(
    x: sf.Memory | None,
    out: sf.Memory,
    seed: sf.Scalar,
    start: sf.Scalar,
    a: sf.Scalar | None,
    b: sf.Scalar | None,
    c: sf.Scalar | None,
    *,
    stream: Stream,
    mapping: Callable[..., sf.Value],
) -> None:
    """Fills `out`, whose first element has the index `start`.

    `mapping` is one of distributions.py. It is given the elements of `x`, and its parameters `a`,
    `b` and `c`, leaving out those that are None.
    """
    key = stream_key(seed, stream)
    first = sf.program_id() * GRAIN_SIZE
    for i in sf.range(first, sf.minimum(first + GRAIN_SIZE, out.shape[0]), LANES):
        lanes = None if x is None else x.load(i, LANES).astype(np.float64)
        operands = [operand for operand in (lanes, a, b, c) if operand is not None]
        out.store(
            i, mapping(draw(key, start + i, (LANES,)), out.dtype, *operands).astype(out.dtype)
        )
