"""Where an op writes its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..lang.arrays import check_out, empty, finish, overlap
from ..lang.math import astype


def copy_into(target: Any, source: Any) -> None:
    """Copies or casts `source`, which broadcasts."""
    astype(source, target.dtype, out=target)


class Output:
    """`array` is safe to write while the inputs are read. `done()` gives what the op returns.

    Making one checks `out`, so do that before any work.
    """

    def __init__(self, shape: Sequence[int], dtype: Any, out: Any, inputs: Sequence[Any]) -> None:
        self._given = out
        self._target = None if out is None else check_out(out, dtype, tuple(shape))
        if self._target is None or any(overlap(self._target, x) for x in inputs):
            self.array = empty(tuple(shape), dtype, like=inputs[0])
        else:
            self.array = self._target

    def done(self) -> Any:
        if self._target is None:
            return finish(self.array)
        if self.array is not self._target:
            copy_into(self._target, self.array)
        return self._given
