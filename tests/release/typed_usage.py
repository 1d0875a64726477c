"""A user's code, for test_types.py to check. An ignore that is not needed fails that test."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import simdfrag as sf
from simdfrag import Array, Tile, float32, half

a = Array[half, 2]([1.5, 2])
assert_type(a, Array)
assert_type((a * a + 1).astype(float32), Array)
assert_type(-a < 2 * a, Array)
assert_type(sf.mac(a, a, a), Array)
assert_type(Tile[half, 2, 2].zeros().T, Tile)

x = np.ones((2, 3), half)
assert_type(sf.softmax(sf.exp(x), axis=0), NDArray[Any])
assert_type(sf.accuracy.check(sf.exp, x).max_ulp, float)
assert_type(sf.targets(), list[str])


@sf.program
def double(x: sf.Memory, out: sf.Memory) -> None:
    with sf.when(sf.program_id() < x.shape[0]):
        out.store((sf.program_id(), 0), x.load((sf.program_id(), 0), 4) * 2)


double[2](x, x)


def mistakes(memory: sf.Memory) -> None:
    sf.softmax(x, dim=0)  # type: ignore[call-overload]
    sf.add(x)  # type: ignore[call-overload]
    sf.sum(x, axis="rows")  # type: ignore[arg-type]
    sf.matmul(x, x, out=[])  # type: ignore[arg-type]
    a.to_list()  # type: ignore[attr-defined]
    memory.read(0)  # type: ignore[attr-defined]
    sf.sofmax(x)  # type: ignore[attr-defined]
