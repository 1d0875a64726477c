"""Ops that have one form for fragments and another for arrays."""

from __future__ import annotations

from typing import Any

from ..lang import products
from ..lang.value import family
from ..tensor import dot as tensor_dot


def dot(a: Any, b: Any, accum: Any = 0, *, lanes: int | None = None) -> Any:
    """The sum of `a[i] * b[i]` and `accum`, computed and returned in the type of `accum`.

    `half(0)` asks for a half accumulator and `float32(0)` for a float one. A Python number means
    float32, or the operands' type if that is wider.

    Fragments make one chain of `mac`s, i ascending. Arrays are summed in blocks of 64 chains, on
    all threads; `lanes=L` replays a hand-written loop of L chains instead.
    """
    if not family((a, b)):
        return tensor_dot.dot(a, b, accum, lanes)
    if lanes not in (None, 1):
        raise TypeError("lanes= is for arrays; the dot of two fragments is always one chain")
    return products.dot(a, b, accum)
