"""Many tiny matrices on a CPU. Their rows would not fill a vector, so each lane has a matrix."""

from __future__ import annotations

from ... import core as sf
from ..accumulators import DType
from .formats import mac
from .schedules import BatchSchedule


class _Elements:
    """Some matrices of a batch in scratch, where a row holds one element of each."""

    def __init__(
        self,
        batch: sf.Memory,
        transposed: sf.Scalar,
        shape: tuple[sf.Scalar, sf.Scalar],
        dtype: DType,
        schedule: BatchSchedule,
    ) -> None:
        self._batch, self._lanes = batch, schedule.lanes
        self._down, self._across = (
            sf.where(transposed, 1, shape[1]),
            sf.where(transposed, shape[0], 1),
        )
        self._rows = sf.scratch(dtype, (schedule.max_size, schedule.lanes), zeroed=False)

    def read(self, first: sf.Scalar) -> None:
        for e in sf.range(0, self._batch.shape[2], self._lanes):
            tile = self._batch.load((sf.program_id(1), first, e), (self._lanes, self._lanes))
            self._rows.store((e, 0), tile.T.astype(self._rows.dtype), bounds_check=False)

    def clear_end(self) -> None:
        """So that `write` finds numbers in all of its last tile."""
        last = (self._batch.shape[2] - 1) // self._lanes * self._lanes
        zeros = sf.Tile[self._rows.dtype, self._lanes, self._lanes].zeros()
        self._rows.store((last, 0), zeros, bounds_check=False)

    def write(self, first: sf.Scalar) -> None:
        for e in sf.range(0, self._batch.shape[2], self._lanes):
            tile = self._rows.load((e, 0), (self._lanes, self._lanes), bounds_check=False)
            self._batch.store((sf.program_id(1), first, e), tile.astype(self._batch.dtype).T)

    def _place(self, row: sf.Scalar, column: sf.Scalar) -> tuple[sf.Scalar, int]:
        return row * self._down + column * self._across, 0

    def __getitem__(self, index: tuple[sf.Scalar, sf.Scalar]) -> sf.Value:
        return self._rows.load(self._place(*index), self._lanes, bounds_check=False)

    def __setitem__(self, index: tuple[sf.Scalar, sf.Scalar], value: sf.Value) -> None:
        self._rows.store(self._place(*index), value, bounds_check=False)


@sf.program
def matmul_batches(
    a: sf.Memory,
    a_transposed: sf.Scalar,
    b: sf.Memory,
    b_transposed: sf.Scalar,
    out: sf.Memory,
    out_transposed: sf.Scalar,
    bias: sf.Memory,
    m: sf.Scalar,
    n: sf.Scalar,
    k: sf.Scalar,
    count: sf.Scalar,
    *,
    accumulator: DType,
    schedule: BatchSchedule,
) -> None:
    """`count` products. Arrays have two batch axes, and then the elements of a matrix."""
    left = _Elements(a, a_transposed, (m, k), accumulator, schedule)
    right = _Elements(b, b_transposed, (k, n), accumulator, schedule)
    results = _Elements(out, out_transposed, (m, n), accumulator, schedule)
    results.clear_end()
    start = sf.program_id(0) * count
    for first in sf.range(start, sf.minimum(start + count, out.shape[1]), schedule.lanes):
        left.read(first)
        right.read(first)
        for j in sf.range(0, n, schedule.sums):
            columns = [sf.minimum(j + offset, n - 1) for offset in range(schedule.sums)]
            for i in sf.range(m):
                zeros: sf.Value = sf.Array[accumulator, schedule.lanes].zeros()
                totals = (zeros,) * schedule.sums
                for step in sf.range(k):
                    factor = left[i, step]
                    chains = zip(columns, totals, strict=True)
                    totals = tuple(mac(factor, right[step, c], total) for c, total in chains)
                for column, total in zip(columns, totals, strict=True):
                    results[i, column] = total + bias[column] if bias.shape[0] > 0 else total
        results.write(first)
