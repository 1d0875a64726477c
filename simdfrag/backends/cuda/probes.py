"""Checks a card's tensor cores against the model, before the first program that uses them."""

from __future__ import annotations

import weakref

import numpy as np

from ...ir.dtypes import BFLOAT16, FLOAT32, HALF, NDArray, as_dtype
from ...ir.eval import tensor_cores as model
from ...ir.product import mma_program
from ...ir.rounding import cast
from ...ir.tensor_cores import TensorCore
from ...runtime.fp_mode import default_arithmetic
from .base import GpuBackend
from .device import Device
from .driver import CudaError

SIDE, DEPTH = 16, 32  # two steps of the longest kind

_TYPES = {"half": HALF, "bfloat16": BFLOAT16, "tf32": FLOAT32}
_passed: weakref.WeakKeyDictionary[Device, set[TensorCore]] = weakref.WeakKeyDictionary()


def probes(unit: TensorCore) -> tuple[NDArray, NDArray, NDArray]:
    """a, b and c. The terms span so many binades that the cut and the length of a step show.

    In the first row, the greatest term has a subnormal factor, whose exponent then sets the cut.
    The lower rows end in two large terms that cancel, so that the cut shows even in a half.
    """
    dtype, count = _TYPES[unit.inputs], np.arange(1, 1 + (2 * DEPTH + SIDE) * SIDE)
    mixed = count**3 * 2654435761 % (1 << 32)
    values = np.ldexp((mixed >> 8 & 4095) - 2047.5, (mixed >> 20) % 9 - 16)
    a, b, c = np.split(values, [SIDE * DEPTH, 2 * SIDE * DEPTH])
    a, b, c = a.reshape(SIDE, DEPTH), b.reshape(DEPTH, SIDE), c.reshape(SIDE, SIDE)
    least = 2.0**dtype.min_exponent
    a[0], a[:, 0], c[0], b[0], b[1] = 0, 0, 0, 2.0**15, (1 + 2.0**-7) * 2.0**-14
    a[0, :2] = least * 2.0**-7, least * (1 + 2.0**-7)
    a[:, -2:], b[-2:] = 0, 2.0 ** (np.arange(SIDE) // 2)
    a[SIDE // 2 :, -2:] = 2.0**15, -(2.0**15)
    return cast(a, dtype), cast(b, dtype), cast(c, unit.total)


def check(backend: GpuBackend, device: Device, unit: TensorCore) -> None:
    """Raises unless the card does as `unit` says. `backend` must not check it in turn."""
    passed = _passed.setdefault(device, set())
    if unit in passed:
        return
    with default_arithmetic(), np.errstate(all="ignore"):
        a, b, c = probes(unit)
        program = mma_program(unit, *((as_dtype(x.dtype), x.shape) for x in (a, b)))
        expected = model.mma(unit, a[None], b[None], c[None])[0]
    backend.launch(program, (1, 1, 1), [a, b, c, actual := np.empty_like(c)])
    if wrong := np.count_nonzero(actual.view(f"u{c.itemsize}") != expected.view(f"u{c.itemsize}")):
        raise CudaError(
            f"the tensor cores of {device.name} (sm_{device.arch}) do not round {unit.inputs} into "
            f"{unit.accumulator} as tensor_core={unit.generation!r} says: {wrong} of {c.size} "
            "probes differ. Run the call on a CPU to get the model's result"
        )
    passed.add(unit)
