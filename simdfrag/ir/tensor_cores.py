"""How each generation of NVIDIA's tensor cores rounds: one record for each pair of types.

docs/reference/tensor-cores.md has the rule that these are the parameters of, and the evidence.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .dtypes import BFLOAT16, E4M3, E5M2, FLOAT32, HALF, DType, as_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

TF32_MASK = 0xFFFFE000
"""The bits of a float32 that a tensor core reads."""

_INPUTS = {HALF: "half", BFLOAT16: "bfloat16", FLOAT32: "tf32", E4M3: "float8", E5M2: "float8"}


@dataclass(frozen=True)
class TensorCore:
    """One generation's arithmetic for one kind of input and one accumulator."""

    generation: str
    """As `tensor_core=` names it."""
    inputs: str
    """"half", "bfloat16", "tf32" for float32, or "float8" for either kind, or one of each."""
    accumulator: str
    """"float32" or "half"."""
    products: int
    """How many are summed in one step."""
    fraction_bits: int
    """That each term keeps, below the greatest exponent of its step."""
    least_exponent: int
    """That a step aligns its terms to."""

    @staticmethod
    def of(generation: str, a: DTypeLike, b: DTypeLike, accumulator: DTypeLike) -> TensorCore:
        """The record for operands of these types. Raises if the generation has no such unit."""
        if not isinstance(generation, str) or generation not in GENERATIONS:
            names = ", ".join(map(repr, GENERATIONS))
            raise ValueError(f"tensor_core is None or one of {names}, not {generation!r}")
        left, right, total = map(as_dtype, (a, b, accumulator))
        own = [unit for unit in UNITS if unit.generation == generation]
        for unit in own:
            if unit.inputs == _INPUTS.get(left) == _INPUTS.get(right) and unit.total is total:
                return unit
        pairs = ", ".join(f"{unit.inputs} into {unit.accumulator}" for unit in own)
        given = left if left is right else f"{left} by {right}"
        raise TypeError(
            f"a {generation} tensor core does not multiply {given} into {total}; it has "
            + pairs.replace("tf32", "float32 (as tf32)")
        )

    @property
    def total(self) -> DType:
        """The accumulator's type, as the compiler's record. `total.numpy` is NumPy's."""
        return HALF if self.accumulator == HALF.name else FLOAT32

    @property
    def result_bits(self) -> int:
        """The fraction bits of a float32 result."""
        return min(self.fraction_bits, FLOAT32.precision - 1)


def _units(
    generation: str, inputs: str, products: int, bits: int, wide: int, narrow: int | None = None
) -> list[TensorCore]:
    floors = {FLOAT32.name: wide, HALF.name: narrow}
    return [TensorCore(generation, inputs, t, products, bits, e) for t, e in floors.items() if e]


def _three(generation: str, products: int, bits: int, wide: int, narrow: int) -> list[TensorCore]:
    return [
        *_units(generation, "half", products, bits, wide, narrow),
        *_units(generation, "bfloat16", products, bits, wide),
        *_units(generation, "tf32", products // 2, bits, wide),
    ]


UNITS = (
    *_units("volta", "half", 4, 23, -131, -19),
    *_units("turing", "half", 8, 24, -132, -20),
    *_three("ampere", 8, 24, -132, -20),
    *_three("ada", 8, 24, -132, -20),
    *_units("ada", "float8", 16, 13, -132, -21),
    *_three("hopper", 16, 25, -133, -21),
    *_units("hopper", "float8", 32, 13, -133, -21),
    *_three("blackwell", 16, 25, -133, -21),
    *_units("blackwell", "float8", 32, 25, -133, -21),
)

GENERATIONS = {
    "volta": (70, 72),
    "turing": (75,),
    "ampere": (80, 86, 87),
    "ada": (89,),
    "hopper": (90,),
    "blackwell": (100, 103, 120, 121),
}
"""With the architectures of their cards."""
