"""The k greatest elements of each row, and their columns. Ties go to the first; NaN never wins."""

import numpy as np
from numpy.typing import NDArray

import simdfrag as sf
from simdfrag import Array, Memory, int64


@sf.program
def top_k_rows(x: Memory, values: Memory, columns: Memory, *, k: int, lanes: int = 32) -> None:
    row, before = sf.program_id(), [0, *range(k - 1)]
    best, where = Array[x.dtype, k].full(-np.inf), Array[int64, k].full(-1)  # the greatest first
    for start in range(0, x.shape[1], lanes):
        part = x.load((row, start), lanes, fill=-np.inf)
        part = sf.where(sf.isnan(part), -np.inf, part)
        while (peak := part.max()) > best[k - 1]:  # for most parts, not once
            lane, stays = part.argmax(), best >= peak
            enters = stays.shuffle(before).replace(0, True)  # the rest move down by one
            best = sf.where(stays, best, sf.where(enters, peak, best.shuffle(before)))
            where = sf.where(stays, where, sf.where(enters, start + lane, where.shuffle(before)))
            part = sf.where(Array[int64, lanes].iota() == lane, -np.inf, part)
    values.store((row, 0), best)
    columns.store((row, 0), where)


@sf.op
def top_k(x: NDArray[np.floating], k: int) -> tuple[sf.Tensor, sf.Tensor]:
    """A row with fewer than k elements above -inf ends in -inf, at the column -1."""
    values, columns = (sf.empty((len(x), k), dtype, like=x) for dtype in (x.dtype, int64))
    top_k_rows[len(x)](x, values, columns, k=k)
    return values, columns


if __name__ == "__main__":
    print(*top_k(sf.normal((2, 50_000), seed=0), 5), sep="\n")
