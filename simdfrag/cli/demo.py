"""`simdfrag demo`: a fused kernel and both dots, timed beside NumPy and checked against float64."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..accuracy import ulp_error
from ..api.forms import dot
from ..io.files import opened
from ..ir.dtypes import NDArray, as_dtype
from ..jit.kernel import kernel
from ..lang.math import astype
from .inputs import reading

SEEDED_LENGTH = 1 << 20
SECONDS_PER_TIMING = 0.2


class Row(NamedTuple):
    """One line of the demo's table. Errors are in ulps, as (maximum, mean)."""

    work: str
    numpy_form: str
    seconds: float
    numpy_seconds: float
    error: tuple[float, float]
    numpy_error: tuple[float, float]


def blend(x: Any, y: Any, z: Any) -> Any:
    return (x * y + z) * (x - y) + z


def seeded_data() -> NDArray:
    return np.random.default_rng(0).standard_normal((3, SEEDED_LENGTH)).astype(np.float16)


def weights_data(path: Path) -> NDArray:
    """A file's float tensors in name order, as half, cut into three vectors of one length."""
    with reading(path), opened(path) as contents:
        entries = contents.read(sorted(contents.names)).values()
    floats = [x for x in entries if isinstance(x, np.ndarray) and as_dtype(x.dtype).is_float]
    length = sum(x.size for x in floats) // 3
    if not length:
        raise ValueError(f"{path} holds fewer than three floating-point values")
    values = np.concatenate([astype(x.ravel(), np.float16) for x in floats])
    return values[: 3 * length].reshape(3, length)


def best_time(call: Callable[[], Any]) -> float:
    """The fastest of at least three calls."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS_PER_TIMING:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(data: NDArray) -> list[Row]:
    x, y, z = data
    wide = data.astype(np.float64)
    fused = kernel(blend)

    def row(
        work: str, form: str, ours: Callable[[], Any], theirs: Callable[[], Any], exact: Any
    ) -> Row:
        errors = [np.asarray(ulp_error(call(), exact)) for call in (ours, theirs)]
        mine, numpys = ((float(e.max()), float(e.mean())) for e in errors)
        return Row(work, form, best_time(ours), best_time(theirs), mine, numpys)

    with np.errstate(all="ignore"):
        exact_dot = np.sum(wide[0] * wide[1])
        return [
            row(
                "(x*y + z)*(x - y) + z",
                "the same expression",
                lambda: fused(x, y, z),
                lambda: blend(x, y, z),
                blend(*wide),
            ),
            row(
                "dot, float accumulator",
                "dot of float32 copies",
                lambda: dot(x, y, np.float32(0)),
                lambda: np.dot(x.astype(np.float32), y.astype(np.float32)),
                exact_dot,
            ),
            row(
                "dot, half accumulator",
                "dot of halves, which sums in float32",
                lambda: dot(x, y, np.float16(0)),
                lambda: np.dot(x, y),
                exact_dot,
            ),
        ]
