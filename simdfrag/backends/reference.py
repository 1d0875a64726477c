"""The backend that evaluates functions in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ir.eval.interpreter import run_program
from ..ir.eval.reference import evaluate_lanewise
from ..ir.nodes import Function
from ..runtime import interrupts
from ..runtime.fp_mode import default_arithmetic
from ..targets import REFERENCE as REFERENCE_TARGET
from ..targets import TargetSpec
from .base import Grid, HostBackend, Tensor
from .layout import blocks

BLOCK = 1 << 14  # elements at a time, so that the float64 temporaries stay small


class ReferenceBackend(HostBackend):
    @property
    def target(self) -> TargetSpec:
        return REFERENCE_TARGET

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        shape = outs[0].shape
        arrays = [np.broadcast_to(x, shape) if x.ndim else x for x in map(np.asarray, inputs)]
        interrupts.launching()
        with default_arithmetic():
            for block in blocks(shape, BLOCK):
                args = [array[block] if array.ndim else array for array in arrays]
                # A result may be an argument itself, which an earlier result overwrites.
                results = [np.array(result) for result in evaluate_lanewise(function, args)]
                for out, result in zip(outs, results, strict=True):
                    np.asarray(out)[block] = result

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        interrupts.launching()
        with default_arithmetic():
            run_program(function, grid, [np.asarray(arg) for arg in args])


REFERENCE = ReferenceBackend()
