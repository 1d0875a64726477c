"""The random ops, which give an array, or with a `counter` a fragment."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..backends.base import Tensor
from ..lang.value import Value
from ..replay.cache import replayed
from ..tensor.random import lanes, ops

COUNTER = """

With `counter=` and a `seed` it works on fragments, in traced code too. A lane with the
counter i gets what element i of an array would. Give the first lane's counter, or one for each.
"""


def check_fragment_form(name: str, option: str, value: object) -> None:
    if value is not None:
        raise TypeError(f"with counter=, {name} gives a fragment, so it takes no {option}=")


@replayed
def uniform(
    shape: int | Sequence[int],
    low: float = 0.0,
    high: float = 1.0,
    *,
    seed: Any = None,
    dtype: DTypeLike | None = np.float16,
    like: Tensor | None = None,
    counter: Value | int | None = None,
) -> Any:
    if counter is None:
        return ops.uniform(shape, low, high, seed=seed, dtype=dtype, like=like)
    check_fragment_form("uniform", "like", like)
    return lanes.uniform(shape, low, high, seed, dtype, counter)


@replayed
def normal(
    shape: int | Sequence[int],
    mean: Any = 0.0,
    std: Any = 1.0,
    *,
    seed: Any = None,
    dtype: DTypeLike | None = np.float16,
    like: Tensor | None = None,
    counter: Value | int | None = None,
) -> Any:
    if counter is None:
        return ops.normal(shape, mean, std, seed=seed, dtype=dtype, like=like)
    check_fragment_form("normal", "like", like)
    return lanes.normal(shape, mean, std, seed, dtype, counter)


@replayed
def dropout(
    x: Any,
    p: Any,
    *,
    seed: Any = None,
    rescale: bool = True,
    out: Tensor | None = None,
    counter: Value | int | None = None,
) -> Any:
    if counter is None:
        return ops.dropout(x, p, seed=seed, rescale=rescale, out=out)
    check_fragment_form("dropout", "out", out)
    return lanes.dropout(as_lanes(x), p, seed, rescale, counter)


def as_lanes(x: Any) -> Value:
    if not isinstance(x, Value | np.generic):
        raise TypeError("counter= is for fragments; the elements of an array count from 0")
    return x  # type: ignore[return-value]


for _function in (uniform, normal, dropout):
    _function.__doc__ = f"{inspect.getdoc(getattr(ops, _function.__name__))}{COUNTER}"
