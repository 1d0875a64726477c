"""From a model's real run and its float64 outputs to the causes of the error."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ...interop.torch import numpy_dtype
from ...ir.dtypes import as_dtype
from ..columns import place_of
from ..reports.results import Element, Finding
from ..shadow.losses import ABSORBED, Site
from . import faults, shares
from .refusals import NO_TRUTH
from .tape import Step, Tape
from .tensors import MASKING, distance, magnitude, widened

HARMLESS = 0.02
"""A fault whose effect is under this share of the error, or an eighth of an ulp, does no harm."""
DOMINANT = 0.7
"""If faults explain this much, the run after them says nothing of the roundings of a mended one."""
NOTABLE = 1e-3


def normwise(actual: Sequence[Tensor], truth: Sequence[Tensor]) -> float:
    error = math.hypot(*map(distance, map(widened, actual), truth))
    size = math.hypot(*map(magnitude, truth))
    return error / size if size else math.inf if error else 0.0


def type_name(tensor: Tensor) -> str:
    return as_dtype(numpy_dtype(tensor.dtype)).name


class Diagnosis:
    def __init__(
        self,
        tape: Tape,
        actual: Sequence[Tensor],
        truth: Sequence[Tensor],
        advance: Callable[[float], object] = lambda share: None,
    ) -> None:
        self._tape, self.error = tape, normwise(actual, truth)
        self._size = math.hypot(*map(magnitude, truth)) or 1
        self.epsilon = max(torch.finfo(x.dtype).eps for x in actual)
        self.faults: list[Finding] = []
        """The harmful ones, worst first."""
        self.roundings: list[Finding] = []
        """One for each module with a notable share, at its worst op. Worst first."""
        self.effects = defaultdict[str, float](float)
        """Each module's part of the normwise error."""
        self.overflows = defaultdict[str, float](float)
        """For a module with one, harmful or not, its headroom."""
        self.explained = 1.0
        try:
            with torch.no_grad(), torch._C._DisableAutocast():
                self._diagnose(actual, truth, advance)
        finally:
            tape.seek(0)

    def _diagnose(
        self, actual: Sequence[Tensor], truth: Sequence[Tensor], advance: Callable[[float], object]
    ) -> None:
        candidates = [*faults.candidates(self._tape)]
        for fault in (fault for fault in candidates if fault.kind == "overflow"):
            step = self._tape.steps[fault.place]
            room = torch.finfo(step.values[fault.number].dtype).max / float(
                fault.exact[fault.mask].abs().max()
            )
            self.overflows[step.module] = min(self.overflows.get(step.module, room), room)
        least = max(HARMLESS * self.error if self.error < 1 else HARMLESS, self.epsilon / 8)
        found = faults.harmful(self._tape, candidates, least * self._size, lambda: advance(0.3))
        found.sort(key=lambda fault: (-fault.effect, fault.place))
        self.faults = [*map(self._of_fault, found)]
        for finding in self.faults:
            self.effects[finding.module or ""] += finding.effect or 0
        joint = math.hypot(*(fault.effect for fault in found)) / self._size
        if not 0 < self.error < math.inf or joint >= DOMINANT * self.error:
            self.explained = float(bool(found) or not self.error)
            return
        errors = [(widened(x) - exact) for x, exact in zip(actual, truth, strict=True)]
        for i, error in enumerate(errors):
            error -= sum(fault.change[i] for fault in found)
            error.masked_fill_(~(error.abs() < MASKING / 2), 0)
        self._share_out(errors, lambda share: advance(0.3 + 0.7 * share))

    def _of_fault(self, fault: faults.Fault) -> Finding:
        step = self._tape.steps[fault.place]
        real = step.values[fault.number]
        example = _example(real, fault.exact, fault.exact.abs().masked_fill(~fault.mask, -1))
        effect = fault.effect / self._size
        effect = effect if effect < math.inf else self.error
        origin = self._tape.steps[fault.origin]
        return _finding(origin, fault.kind, int(fault.mask.sum()), example, effect)

    def _share_out(self, errors: Sequence[Tensor], advance: Callable[[float], object]) -> None:
        error = math.hypot(*map(magnitude, errors)) / self._size
        totals, worst = defaultdict[str, float](float), dict[str, Finding]()
        for rounding in shares.roundings(self._tape, errors, advance):
            module = rounding.step.module
            totals[module] += rounding.share
            if rounding.share > (worst[module].effect or 0 if module in worst else NOTABLE):
                worst[module] = _of_rounding(rounding)
        self.explained = sum(totals.values())
        for module, share in totals.items():
            self.effects[module] += share * error
        for module in sorted(worst, key=lambda module: -totals[module]):
            if totals[module] > NOTABLE:
                self.roundings.append(
                    dataclasses.replace(worst[module], effect=totals[module] * error)
                )


def _of_rounding(rounding: shares.Rounding) -> Finding:
    step, real, exact, parts, share = rounding
    kinds = {"underflow": exact.abs() < torch.finfo(real.dtype).smallest_normal}
    if step.name in ("add", "subtract"):
        terms = [torch.as_tensor(x).abs() for x in step.arguments[0][:2]]
        kinds["absorption"] = (terms[0] * ABSORBED <= terms[1]) | (terms[1] * ABSORBED <= terms[0])
    whole = float(parts.sum())
    kind = next(
        (k for k, mask in kinds.items() if float((parts * mask).sum()) > 0.75 * whole), "rounding"
    )
    return _finding(step, kind, int(parts.count_nonzero()), _example(real, exact, parts), share)


def _example(real: Tensor, exact: Tensor, weights: Tensor) -> Element:
    index = tuple(map(int, torch.unravel_index(weights.argmax(), weights.shape)))
    actual, reference, kind = float(real[index]), float(exact[index]), torch.finfo(real.dtype)
    size = min(max(abs(reference), kind.smallest_normal), kind.max)
    ulps = abs(actual - reference) / math.ldexp(kind.eps, math.frexp(size)[1] - 1)
    return Element(
        0, index, actual, reference, ulps if ulps >= 0 else math.inf, (), type_name(real)
    )


def _finding(step: Step, kind: str, count: int, example: Element, effect: float) -> Finding:
    loc, column = place_of(Site.at(step.loc, step.name))
    return Finding(kind, step.name, *loc, loc.text, count, example, column, step.module, effect)


def matched(actual: Mapping[str, Tensor], truth: Mapping[str, Tensor]) -> list[Tensor]:
    """The float64 outputs, in the order of the real ones."""
    for path, tensor in actual.items():
        if path not in truth or truth[path].shape != tensor.shape:
            raise ValueError(
                f"{NO_TRUTH}: in float64, {path} is missing or has another shape, so the model "
                "has taken another branch"
            )
    return [truth[path] for path in actual]
