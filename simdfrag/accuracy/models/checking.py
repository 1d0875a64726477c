"""`check` for a PyTorch module, or any function of tensors."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ...interop.arrays import as_array
from ...ir.dtypes import as_dtype
from ...runtime.fp_mode import default_arithmetic
from ..progress import STEPS, shown_unless
from ..reports.report import Report
from ..reports.results import Errors, Layer, Untracked
from ..reports.wording import percent
from ..shadow.machine import Machine
from ..subjects.base import BLOCK, Call, Measured, Piece
from ..tally import Tally
from .diagnosis import Diagnosis, matched, normwise, type_name
from .refusals import NO_TRUTH, refuse_lost, weights_of
from .tape import Tape, record
from .tensors import MASKING, distance, key_of, leaves, magnitude, widened
from .truth import run_in_float64
from .watching import Model

MOST_FINDINGS, LEAST_SHARE = 10, 0.02


class Baseline:
    """A model's outputs as it is and in float64, with the tape and the error of each layer."""

    def __init__(self, model: Model, advance: Callable[[float], object]) -> None:
        self.tape, self.watched = record(model)
        if not any(x.numel() for x in self.watched.values()):
            raise ValueError("the model's output holds no floats, so there is no error to measure")
        used = self.tape.outside
        refuse_lost((name, x) for name, x in weights_of(model.modules) if key_of(x)[0] in used)
        advance(0.4)
        self.actual = self._unwatched(model)
        self.layers: dict[str, list[float]] = {}  # each one's error, norm and peak
        self.truth = matched(self.actual, run_in_float64(model, self.tape, self._compare))
        if any(x.isnan().any() for x in self.truth):
            refuse_lost(leaves((*model.args, model.keywords), "inputs"), may_mask=True)
        if not any(x.isfinite().any() for x in self.truth):
            raise ValueError(f"{NO_TRUTH}: even in float64, no element of the output is finite")
        advance(1)

    def _unwatched(self, model: Model) -> dict[str, Tensor]:
        """PyTorch leaves out some fused paths for a model that is watched."""
        actual = plain_run(model, self.tape)
        if not _same(actual, self.watched):
            if not _same(actual, plain_run(model, self.tape)):
                raise ValueError("the model gives other results each time, so it cannot be checked")
            if [*actual] != [*self.watched]:
                return self.watched
        return actual

    def _compare(self, name: str, call: int, exact: Tensor) -> None:
        real = self.tape.layers.get((name, call))
        if real is not None and real.shape == exact.shape and real.numel():
            error, size, peak = self.layers.get(name, (0, 0, 0))
            sizes = exact.abs()
            if not (top := float(sizes.max())) < MASKING:
                top = float(sizes.masked_fill(~(sizes < MASKING), 0).max())
            self.layers[name] = [
                math.hypot(error, distance(widened(real), exact)),
                math.hypot(size, magnitude(exact)),
                max(peak, top / torch.finfo(real.dtype).max),
            ]


def plain_run(model: Model, tape: Tape) -> dict[str, Tensor]:
    """The outputs. The tape of the same call knows which tensors to put back."""
    try:
        with model.running(), tape.same_noise():
            return {path: tensor.detach().clone() for path, tensor in leaves(model.call())}
    finally:
        tape.put_back()


def _same(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return [(path, x.shape) for path, x in first.items()] == [
        (path, x.shape) for path, x in second.items()
    ] and not any(distance(widened(x), widened(second[path])) for path, x in first.items())


def check_model(
    function: Callable[..., object],
    inputs: Sequence[object],
    keywords: Mapping[str, object],
    progress: Callable[[int, int], object] | None,
) -> Report:
    name = getattr(function, "__name__", type(function).__name__)
    with shown_unless(progress, f"checking {name}") as update:
        return _check(name, Model(function, inputs, keywords), update)


def _check(name: str, model: Model, progress: Callable[[int, int], object]) -> Report:
    baseline = Baseline(model, lambda share: progress(int(40 * share), STEPS))
    tape, actual, truth = baseline.tape, [*baseline.actual.values()], baseline.truth
    watched = [*baseline.watched.values()]
    diagnosis = Diagnosis(tape, watched, truth, lambda share: progress(int(40 + 59 * share), STEPS))
    errors = _errors(model.function, actual, truth)
    ranked = sorted([*diagnosis.faults, *diagnosis.roundings], key=lambda f: -(f.effect or 0))
    is_sound = errors.normwise <= diagnosis.epsilon / 2
    least = LEAST_SHARE * min(diagnosis.error, 1)
    notable = [f for i, f in enumerate(ranked[:MOST_FINDINGS]) if i < 3 or (f.effect or 0) >= least]
    findings = [f for f in notable if f in diagnosis.faults or not is_sound]
    progress(STEPS, STEPS)
    return Report(
        **vars(errors),
        name=name,
        target=f"PyTorch {actual[0].device.type}",
        dtypes=tuple(map(type_name, actual)),
        findings=tuple(findings),
        roundings=tuple(f for f in notable if f not in findings),
        narrowing=None,
        sites=tuple(dict.fromkeys((f.file, f.line) for f in notable)),
        untracked=tuple(_unexplained(tape, diagnosis, errors.normwise) if not is_sound else ()),
        layers=tuple(_layers(model, baseline, diagnosis)),
        outputs={
            path: normwise([x], [t])
            for (path, x), t in zip(baseline.actual.items(), truth, strict=True)
        },
    )


def _errors(
    function: Callable[..., object], actual: Sequence[Tensor], truth: Sequence[Tensor]
) -> Errors:
    arrays = [(as_array(x.cpu()), as_array(t.cpu())) for x, t in zip(actual, truth, strict=True)]
    subject = Measured(Call(function, (), {}), Machine())
    subject.shapes = [x.shape for x, _ in arrays]
    subject.dtypes = [as_dtype(x.dtype) for x, _ in arrays]
    tally = Tally(sum(x.size for x, _ in arrays))
    with default_arithmetic():
        for number, pair in enumerate(arrays):
            real, exact = map(np.ravel, pair)
            for start in range(0, len(real), BLOCK):
                part = exact[start : start + BLOCK]
                tally.add(
                    subject, Piece(number, start, real[start : start + BLOCK], part, part, None)
                )
    errors = dataclasses.replace(tally.errors(), normwise=normwise(actual, truth))
    if errors.normwise < math.inf or errors.max_ulp == math.inf:
        return errors
    # An output that its type cannot hold is of no use, however rightly it is rounded.
    count = sum(
        int((x.isinf() & (t.abs() < MASKING)).sum()) for x, t in zip(actual, truth, strict=True)
    )
    return dataclasses.replace(errors, max_ulp=math.inf, max_abs=math.inf, new_infs=count)


def _unexplained(tape: Tape, diagnosis: Diagnosis, error: float) -> Iterator[Untracked]:
    if error > 4 * diagnosis.error:
        reason = (
            f"while its ops are followed, the model is only {percent(diagnosis.error)} off. "
            "Otherwise it takes a fused path, whose results differ"
        )
    elif not diagnosis.explained > 0.5:
        reason = (
            "the ops that ran explain under half of the error. In float64 the model takes other "
            "steps or picks other indices, or its values pass through code outside PyTorch"
        )
    else:
        return
    for loc in [*tape.decisions.floats, *(step.loc for step in tape.steps[-1:])][:1]:
        yield Untracked(*loc, loc.text, reason)


def _layers(model: Model, baseline: Baseline, diagnosis: Diagnosis) -> Iterator[Layer]:
    """In the order in which they first end."""
    fills = {name: peak for name, (_, _, peak) in baseline.layers.items()}
    for step in baseline.tape.steps:
        if step.module in fills and 0 < step.peak < math.inf:
            dtype = next(x.dtype for x in step.values if x.is_floating_point())
            if (fill := step.peak / torch.finfo(dtype).max) < 0.98:  # else it is a bound or a mask
                fills[step.module] = max(fills[step.module], fill)
    for name, (error, size, _) in baseline.layers.items():
        room = min(
            1 / fills[name] if fills[name] else math.inf, diagnosis.overflows.get(name, math.inf)
        )
        relative = error / size if size else math.inf if error else 0.0
        yield Layer(
            name,
            type(model.modules[name]).__name__,
            relative,
            room,
            diagnosis.effects.get(name, 0.0),
        )
