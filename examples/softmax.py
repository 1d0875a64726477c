"""A softmax over the rows of a half matrix, computed in float32 and rounded once."""

from typing import Any

import numpy as np

import simdfrag as sf
from simdfrag import Array, float32


@sf.program
def softmax_rows(x: Any, out: Any, *, lanes: int = 64) -> None:
    row, width = sf.program_id(0), x.shape[1]

    def load(j: Any) -> Any:
        # Past the end of the row, -inf changes neither the maximum nor the sum.
        return x.load((row, j), lanes, fill=-np.inf).astype(float32)

    peaks = Array[float32, lanes].full(-np.inf)
    for j in range(0, width, lanes):
        peaks = sf.maximum(peaks, load(j))
    peak = sf.max(peaks)  # taking it off keeps exp from overflowing

    sums = Array[float32, lanes].zeros()
    for j in range(0, width, lanes):
        sums += sf.exp(load(j) - peak)
    scale = 1 / sf.sum(sums)

    for j in range(0, width, lanes):
        out.store((row, j), (sf.exp(load(j) - peak) * scale).astype(out.dtype))


def softmax(x: Any) -> Any:
    out = np.empty(x.shape, x.dtype)
    softmax_rows[len(x)](x, out)
    return out


if __name__ == "__main__":
    scores = np.random.default_rng(0).normal(0, 4, (100, 1000)).astype(sf.half)
    exact = np.exp(scores.astype(float))
    errors = sf.accuracy.ulp_error(softmax(scores), exact / exact.sum(1, keepdims=True))
    print(f"at most {errors.max():.4f} ulp from float64")
