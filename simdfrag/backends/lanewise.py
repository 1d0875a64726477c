"""What a lane-wise call does on every backend: broadcasting, results, and the checks of `out`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..ir.nodes import Function, Shape
from ..ir.ops import OPS
from ..runtime.interrupts import defer_sigint
from . import layout
from .base import Backend, Tensor
from .cpu.kernels import LEAST_GRAIN, MAX_OPERANDS

_TABULATED = frozenset(name for name, op in OPS.items() if op.tabulated)


def check_operands(function: Function) -> None:
    """Holds every target to the CPU's limit, so that what runs on one runs on all."""
    operands = len(function.params) + len(function.results)
    operands += len({(n.op, n.dtype) for n in function.body if n.op in _TABULATED})
    if operands > MAX_OPERANDS:
        raise ValueError(
            f"{function.name} has {operands} arguments, results and lookup tables; "
            f"the limit is {MAX_OPERANDS}"
        )


def run(
    backend: Backend,
    function: Function,
    inputs: Sequence[Tensor],
    outs: Sequence[Tensor | None] = (),
) -> list[Tensor]:
    """The results, in `outs` where those are given. All checks come before any write."""
    operands = [inputs[i] for i in function.arrays]
    shape = operands[0].shape if len(operands) == 1 else _broadcast([x.shape for x in operands])
    given = [out for out in outs if out is not None] if outs else []
    if given:
        if layout.stretches(shape, given[0].shape):
            shape = given[0].shape
        for out, result in zip(outs, function.results, strict=True):
            if out is not None:
                layout.check_out(out, result.dtype, shape)
        layout.check_apart(given)
    if len(operands) + len(given) > 1:  # a number on the host may join device arrays
        layout.check_together([x for x in operands if x.ndim or layout.is_device(x)] + given)

    model = None  # a new result takes the memory order of an input, so that all are walked in step
    for operand in operands:
        if operand.shape == shape and 0 not in operand.strides:
            model = operand
            break
    results = []
    for result, out in itertools.zip_longest(function.results, outs):
        results.append(backend.empty(shape, result.dtype.numpy, model) if out is None else out)
    if given:
        inputs = [backend.copy(x) if _is_overwritten(x, given) else x for x in inputs]
    if given and given[0].size > LEAST_GRAIN:  # no backend stops in the middle of a smaller one
        defer_sigint(backend.map, function, inputs, results)
    else:
        backend.map(function, inputs, results)
    return results


def _is_overwritten(array: Tensor, outs: Sequence[Tensor]) -> bool:
    """Whether writing `outs` lane by lane could change an element before it is read."""
    return any(
        array is not out and layout.overlap(array, out) and not layout.same_elements(array, out)
        for out in outs
    )


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    """`numpy.broadcast_shapes`, which is slower, and would pin a symbolic length."""
    common: Shape = ()
    for shape in shapes:
        if len(shape) > len(common):
            shape, common = common, shape
        extra = len(common) - len(shape)
        if shape != common[extra:]:
            pairs = zip(common[extra:], shape, strict=True)
            common = (*common[:extra], *(m if n == 1 else n for n, m in pairs))
            if not layout.stretches(shape, common):
                raise ValueError(f"shapes {', '.join(map(str, shapes))} do not broadcast")
    return common
