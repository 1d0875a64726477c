"""A kernel over arrays. Its elements are independent, so it is run on a block at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TypeGuard

import numpy as np

from ...backends.layout import blocks
from ...ir.dtypes import NDArray, as_dtype
from ...ir.nodes import Function
from ...jit.kernel import Kernel
from ...runtime.fp_mode import default_arithmetic
from ..shadow.bit_tricks import hinges_on_bits
from ..shadow.losses import Switch, gap
from ..shadow.machine import Machine
from ..shadow.run import BITS, HINGES, Run, Survey, Way
from .base import BLOCK, Call, Piece, Subject, given_truth, is_narrowed, narrowed, refusal


def is_array(value: object) -> TypeGuard[NDArray]:
    return isinstance(value, np.ndarray) and value.ndim > 0


def applies(call: Call) -> bool:
    named = [x for x in call.keywords.values() if is_array(x)]
    return isinstance(call.function, Kernel) and any(map(is_array, call.inputs)) and not named


class LanewiseSubject(Subject):
    batch = 1 << 15

    def __init__(self, call: Call, machine: Machine, survey: Survey) -> None:
        super().__init__(call, machine, survey)
        assert isinstance(call.function, Kernel)
        self._kernel = call.function
        arrays = [x for x in call.inputs if isinstance(x, np.ndarray)]
        self._shape = np.broadcast_shapes(*(x.shape for x in arrays))
        variant, self._data, _ = self._kernel._specialize(self._block((...,), 1), {**call.keywords})
        self._function = variant.function
        self.dtypes = [result.dtype for result in self._function.results]
        self.shapes = [self._shape] * len(self.dtypes)
        self._run = Run(machine, survey)
        self.untracked = self._run.lost

    def _block(
        self, block: tuple[int | slice | EllipsisType, ...], most: int | None = None
    ) -> list[object]:
        def part(x: object) -> object:
            if not is_array(x):
                return x
            lanes = np.broadcast_to(x, self._shape)[block]
            return lanes if most is None else narrowed(self.call, lanes.flat[:most])

        return [*map(part, self.call.inputs)]

    def _operands(self, inputs: Sequence[object]) -> list[NDArray]:
        """Those of the trace, with these arrays in place of the ones that it was made for."""
        arrays = (np.ravel(x) for x in inputs if is_array(x))
        return [next(arrays) if x.ndim else np.asarray(x) for x in self._data]

    def pieces(self) -> Iterator[Piece]:
        call, start = self.call, 0
        whole = None if callable(call.reference) else call.reference
        given = None if whole is None else given_truth(call, (), self.shapes)
        for block in blocks(self._shape, BLOCK):
            originals = self._block(block)
            inputs = [narrowed(call, x) for x in originals]
            returned = self._kernel(*inputs, **call.keywords)
            actual = returned if isinstance(returned, tuple) else (returned,)
            self._latest = self._operands(inputs)
            shadows = exact = shadow_results(self._run, self._function, self._latest)
            if given is not None:
                exact = [x[block] for x in given]
            elif call.reference is not None:
                exact = given_truth(call, inputs, [x.shape for x in actual])
            else:
                self._check_trust(shadows)
            moved = ideal = None
            if any(is_narrowed(call, x) for x in originals) and callable(call.reference):
                moved, ideal = exact, given_truth(call, originals, [x.shape for x in actual])
            elif any(is_narrowed(call, x) for x in originals):
                aside = Run(self.machine, Survey())
                moved = shadows
                ideal = shadow_results(aside, self._function, self._operands(originals))
            for i, result in enumerate(actual):
                narrowing = (moved[i].ravel(), ideal[i].ravel()) if moved and ideal else None
                yield Piece(i, start, result.ravel(), exact[i].ravel(), shadows[i], narrowing)
            start += math.prod(actual[0].shape)

    def _check_trust(self, shadows: Sequence[NDArray]) -> None:
        if self._run.doubt:
            raise refusal(*self._run.doubt)
        if loc := self._run.lost_for(BITS):
            aside = Run(self.machine, Survey(), Way(rounds_away=True))
            others = shadow_results(aside, self._function, self._latest)
            if any(map(hinges_on_bits, shadows, others, self.dtypes)):
                raise refusal(loc, HINGES)

    def pick(self, piece: Piece, places: NDArray) -> list[NDArray]:
        lanes = [x.take(places) for x in self._latest if x.ndim]
        return [np.full(len(places), piece.output), piece.shadow.take(places), *lanes]

    def probe(self, picks: Sequence[NDArray]) -> _Probe:
        return _Probe(self, picks)

    def experiment(self, lanes: Sequence[NDArray], switch: Switch) -> list[NDArray]:
        run = Run(self.machine, self.survey, switch=switch)
        return shadow_results(run, self._function, self._operands(lanes))


def shadow_results(run: Run, function: Function, operands: Sequence[NDArray]) -> list[NDArray]:
    """An operand may be float64 where the function has a narrower type."""
    pairs = zip(function.params, operands, strict=True)
    stored = [None if as_dtype(x.dtype) is param.dtype else param.dtype for param, x in pairs]
    stored += (node.dtype if node.dtype.is_float else None for node in function.results)
    count = next(len(x) for x in operands if x.ndim)
    outs = [np.empty(count, float if n.dtype.is_float else n.dtype.numpy) for n in function.results]
    with default_arithmetic():
        run.map(function, stored, operands, outs)
    return outs


class _Probe:
    def __init__(self, subject: LanewiseSubject, picks: Sequence[NDArray]) -> None:
        self._subject, self._picks = subject, picks

    def __len__(self) -> int:
        return len(self._picks[0])

    def result(self, switch: Switch) -> NDArray:
        outputs, _, *lanes = self._picks
        result, *others = self._subject.experiment(lanes, switch)
        for number, other in enumerate(others, 1):
            result = np.where(outputs == number, other, result)
        return result.astype(float, copy=False)

    def effect(self, switch: Switch) -> NDArray:
        return gap(self.result(switch), self._picks[1].astype(float, copy=False))

    def part(self, places: NDArray) -> _Probe:
        return _Probe(self._subject, [x.take(places) for x in self._picks])
