"""One record for each target: all that the generator, the compiler and the schedules know of it.

Import names from this module, not the module itself: `simdfrag.targets` is the public function.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from .ir.dtypes import ALL, BFLOAT16, FLOAT32, HALF, INT8, UINT8, DType
from .ir.ops import PORTABLE, Native
from .ir.tensor_cores import GENERATIONS

WARP = 32
OLDEST_ARCH = 60  # the first with half2 arithmetic at full rate


def _generation(arch: int) -> str:
    return next((name for name, archs in GENERATIONS.items() if arch in archs), "")


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """What a schedule may be chosen from. `sf.target_of(x)` gives one. No field changes a result.

    The sizes are those of a typical machine of the kind, not of this one, so that a built-in op
    needs one schedule for each target. On a GPU a register is one of each thread in a warp.
    """

    name: str
    """As `sf.current_target()` gives it. Every GPU is "cuda"."""
    lanes: Mapping[np.dtype[Any], int]
    """For each `numpy.dtype`, the elements that one arithmetic instruction works on."""
    registers: int
    """How many vector registers there are."""
    l1_bytes: int
    """The first-level cache; on a GPU, the shared memory that any card gives a block."""
    l2_bytes: int
    """The second-level cache."""
    line_bytes: int = 64
    """What one prefetch brings."""
    arch: int = 0
    """Of a GPU, such as 80 for sm_80; else 0."""
    multiplies_pairs: bool = False
    """Whether `sf.mac_pairs` is one instruction, and faster than two `mac`s, on this machine."""
    holds_factors: bool = False
    """Whether each lane of a column that multiplies a row takes a vector register, all at once."""
    general_only: bool = False
    """Whether nothing can be compiled, and programs for special shapes are not built in."""

    @property
    def shared_bytes(self) -> int:
        """The most scratch that an instance keeps in a GPU's shared memory; 0 for a CPU."""
        return _SHARED_KIB.get(self.arch, 48 if self.arch < 80 else 99) * _KIB * self.is_gpu

    @property
    def tensor_core(self) -> str | None:
        """The generation of a GPU's own tensor cores, as `tensor_core=` names it."""
        return _generation(self.arch) or None

    @property
    def is_gpu(self) -> bool:
        """Whether an instance of a program is one or more warps."""
        return bool(self.arch)

    def __repr__(self) -> str:
        return f"<simdfrag target {f'sm_{self.arch}' if self.arch else self.name}>"


@dataclass(frozen=True, eq=False, repr=False)
class TargetSpec(Target):
    """The whole record: the public fields, and those for the generator and the compiler."""

    header: str = ""
    """The file of primitives in csrc/."""
    native: Native = PORTABLE
    """What the header can do, beyond what every one can."""
    flags: tuple[str, ...] = ()
    """For the C compiler."""
    machines: tuple[str, ...] = ()
    """As `platform.machine()` names them. Empty means any."""
    needs: str = ""
    """The hardware, in words."""
    optional: bool = False
    """Whether a build leaves out its ops unless it is asked for them, or its own CPU runs it."""
    balanced: bool = False
    """Whether its CPUs gain from moving additions to the multipliers."""
    shuffles_halves: bool = False
    """Whether the header has `high_half` and `as_high_half`."""
    rounds_down: bool = False
    """Whether the header has a faster half and bfloat16 `mac` for the mode that rounds down."""
    masks: bool = False
    """Whether the header has masked loads and stores."""
    may_multiply_pairs: bool = False
    """Whether the header has `mac_pairs`, which only some of the target's CPUs can run."""
    narrow_lanes: int = 0
    """Of a second, narrower kind of vector, for values with few columns."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The lanes of the header's vector types. A wide type takes several registers for them."""
        return *filter(None, [self.narrow_lanes]), max(self.lanes.values())


def _lanes(count: int, *, wide: int | None = None) -> Mapping[np.dtype[Any], int]:
    """Types of up to 32 bits have float32's lanes, so that a conversion is one instruction."""
    return MappingProxyType({t.numpy: wide or count if t.size == 8 else count for t in ALL})


_KIB = 1 << 10
# What a block may ask for. The other architectures give 48 before sm_80, and 99 or more after.
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
_X86_NATIVE = Native(frozenset({("mac", BFLOAT16)}), simd=True, sums_tile=(2, 16))
_NEON_HALF_OPS = (
    *("divide", "sqrt", "minimum", "maximum", "ceil", "floor", "trunc", "rint"),
    *("equal", "less", "less_equal"),
)
_NEON_NATIVE = Native(
    frozenset({("mac", BFLOAT16), *((op, HALF) for op in _NEON_HALF_OPS)}),
    simd=True,
    half=True,
    sums_tile=(2, 16),
)

# Best first.
CPU_TARGETS = {
    target.name: target
    for target in (
        TargetSpec(
            "avx512",
            _lanes(16, wide=8),
            registers=32,
            l1_bytes=32 * _KIB,
            l2_bytes=1024 * _KIB,
            header="simd_avx512.h",
            flags=("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"),
            machines=("x86_64",),
            needs="an x86-64 CPU with AVX-512 F, BW, DQ and VL",
            native=dataclasses.replace(_X86_NATIVE, sums_tile=(4, 32)),
            balanced=True,
            shuffles_halves=True,
            optional=True,
            masks=True,
            may_multiply_pairs=True,
            narrow_lanes=8,
        ),
        TargetSpec(
            "avx2",
            _lanes(8, wide=4),
            registers=16,
            l1_bytes=32 * _KIB,
            l2_bytes=512 * _KIB,
            header="simd_avx2.h",
            flags=("-mavx2", "-mfma", "-mf16c"),
            machines=("x86_64",),
            needs="an x86-64 CPU with AVX2, FMA and F16C",
            native=_X86_NATIVE,
            balanced=True,
            shuffles_halves=True,
            rounds_down=True,
        ),
        TargetSpec(
            "neon",
            MappingProxyType({t.numpy: min(8, 16 // t.size) for t in ALL}),
            registers=32,
            l1_bytes=64 * _KIB,
            l2_bytes=512 * _KIB,
            header="simd_neon.h",
            flags=("-march=armv8.2-a+fp16",),
            machines=("aarch64", "arm64"),
            needs="an ARMv8.2 CPU with half arithmetic",
            native=_NEON_NATIVE,
            narrow_lanes=4,
            holds_factors=True,
        ),
        TargetSpec(
            "scalar",
            _lanes(1),
            registers=16,
            l1_bytes=32 * _KIB,
            l2_bytes=512 * _KIB,
            header="simd_scalar.h",
            native=Native(sums_tile=(1, 4)),
        ),
    )
}

REFERENCE = TargetSpec(
    "reference", _lanes(8), registers=16, l1_bytes=32 * _KIB, l2_bytes=512 * _KIB
)
"""NumPy has no registers. These sizes only give it schedules, and so tails, like a CPU's."""

CUDA = "cuda"

_GPU_NATIVE: dict[int, list[tuple[str, DType]]] = {  # by the least architecture
    61: [("dot", INT8), ("dot", UINT8)],
    80: [
        *((op, HALF) for op in ("minimum", "maximum")),
        *((op, BFLOAT16) for op in ("add", "subtract", "multiply", "mac")),
    ],
}


@functools.cache
def gpu(arch: int) -> TargetSpec:
    """The record for one CUDA architecture, such as 60 or 90."""
    native = frozenset(p for least, pairs in _GPU_NATIVE.items() if arch >= least for p in pairs)
    paired = {HALF, *(dtype for op, dtype in native if op == "mac")}
    return TargetSpec(
        CUDA,
        MappingProxyType({t.numpy: 2 * WARP if t in paired else WARP for t in ALL}),
        registers=255,
        l1_bytes=48 * _KIB,  # what every architecture gives a block without being asked
        l2_bytes=4096 * _KIB,
        line_bytes=128,
        arch=arch,
        header="simd_sm60.cu",
        native=Native(native, threads=True, tensor_core=_generation(arch)),
    )


def gpu_named(name: str) -> TargetSpec:
    """The record for a name like "sm_60"."""
    match = re.fullmatch(r"sm_([1-9]\d{1,2})", name) if isinstance(name, str) else None
    if not match or int(match[1]) < OLDEST_ARCH:
        raise ValueError(f"a CUDA architecture is 'sm_60' or a later one, not {name!r}")
    return gpu(int(match[1]))


@functools.cache
def with_pairs(target: TargetSpec) -> TargetSpec:
    """The record for those of the target's CPUs that have a fast `sf.mac_pairs`."""
    if not target.may_multiply_pairs:
        return target
    native = dataclasses.replace(
        target.native, pairs=target.native.pairs | {("mac_pairs", FLOAT32)}
    )
    return dataclasses.replace(target, multiplies_pairs=True, native=native)


@functools.cache
def general(target: TargetSpec) -> TargetSpec:
    """The record whose schedules need only what every build has for each of its targets."""
    return dataclasses.replace(target, general_only=True)


def built_for(machine: str) -> list[TargetSpec]:
    """The CPU targets that this kind of machine may have."""
    return [t for t in CPU_TARGETS.values() if not t.machines or machine in t.machines]
