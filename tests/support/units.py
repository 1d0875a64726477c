"""The published table of tensor cores, kept apart from the product's own."""

from typing import NamedTuple

import numpy as np
import pytest

import simdfrag as sf
from support import later

ARCHS = {"volta": 70, "turing": 75, "ampere": 80, "ada": 89, "hopper": 90, "blackwell": 100}
TYPES = {
    "f16": np.dtype(sf.half),
    "bf16": np.dtype(sf.bfloat16),
    "tf32": np.dtype(sf.float32),
    "f32": np.dtype(sf.float32),
    "e4m3": np.dtype(sf.float8_e4m3fn),
    "e5m2": np.dtype(sf.float8_e5m2),
}


class Unit(NamedTuple):
    generation: str
    inputs: str
    sums: str
    length: int  # L
    fraction: int  # F
    floor: int

    def __str__(self):
        return "-".join(self[:3])

    @property
    def total(self):
        return TYPES[self.sums]

    @property
    def types(self):
        """Of a and b. float8 gets one of each kind, in the other order for each accumulator."""
        if self.inputs != "f8":
            return (TYPES[self.inputs],) * 2
        return (TYPES["e4m3"], TYPES["e5m2"])[:: 1 if self.sums == "f32" else -1]

    def mma(self, a, b, c):
        return sf.mma(a, b, c, tensor_core=self.generation)


_ROWS = [
    ("volta", "f16", 4, 23, {"f32": -131, "f16": -19}),
    ("turing ampere ada", "f16", 8, 24, {"f32": -132, "f16": -20}),
    ("ampere ada", "bf16", 8, 24, {"f32": -132}),
    ("ampere ada", "tf32", 4, 24, {"f32": -132}),
    ("ada", "f8", 16, 13, {"f32": -132, "f16": -21}),
    ("hopper blackwell", "f16", 16, 25, {"f32": -133, "f16": -21}),
    ("hopper blackwell", "bf16", 16, 25, {"f32": -133}),
    ("hopper blackwell", "tf32", 8, 25, {"f32": -133}),
    ("hopper", "f8", 32, 13, {"f32": -133, "f16": -21}),
    ("blackwell", "f8", 32, 25, {"f32": -133, "f16": -21}),
]
UNITS = {
    f"{generation}-{inputs}-{sums}": Unit(generation, inputs, sums, length, fraction, floor)
    for generations, inputs, length, fraction, floors in _ROWS
    for generation in generations.split()
    for sums, floor in floors.items()
}
REAL = [name for name, unit in UNITS.items() if unit.inputs != "f8"]
"""Those that a card of the generation runs as `mma.sync`."""
DISTINCT = [*{unit[1:]: name for name, unit in reversed(UNITS.items())}.values()][::-1]
"""The oldest with each rule."""


def tiered(values, quick=(), wide=None):
    """Parameters for `make test`, for `make test-integration`, and the others for `test-slow`."""
    return [
        value if value in quick
        else later(*row) if wide is None or value in wide
        else pytest.param(*row, marks=pytest.mark.slow)
        for value in values
        for row in [value if type(value) is tuple else (value,)]
    ]  # fmt: skip
