"""`tune`: a copy of a model that meets a bound, with few modules in float32."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import nn

from .. import accuracy
from ..accuracy.models.checking import Baseline, plain_run
from ..accuracy.models.tensors import key_of
from ..accuracy.models.watching import Model
from ..accuracy.progress import STEPS, shown_unless
from ..accuracy.reports.wording import counted, module_name, percent
from ..runtime.fp_mode import in_default_mode
from .edits import Edits, sharing_weights, size_of
from .search import Search
from .trials import Trials


@dataclass(frozen=True)
class Tuning:
    """What `tune` did to a model, and what it measured. It is the result's `tuning`."""

    name: str
    max_error: float
    before: float
    after: float
    """The normwise error of all outputs together or of the first alone, whichever is greater."""
    bytes_before: int
    bytes_after: int
    edits: Edits
    reasons: Mapping[str, str]
    """For each module that computes in float32, what it was blamed for."""

    @property
    def code(self) -> str:
        """Plain PyTorch that makes the same edits to `model`, in place."""
        return self.edits.code()

    def explain(self) -> str:
        """The error and the size before and after, each edit with its reason, and the code."""
        verdict = "within" if self.after <= self.max_error else "NOT within"
        growth = self.bytes_after / max(self.bytes_before, 1) - 1
        lines = [
            f"{self.name}: {verdict} {percent(self.max_error)}, with "
            f"{counted(len(self.reasons), 'module')} in float32",
            f"  before: {percent(self.before)} off, {self.bytes_before:,} bytes",
            f"  after:  {percent(self.after)} off, {self.bytes_after:,} bytes (+{growth:.1%})",
        ]
        for name, reason in self.reasons.items():
            part = "" if name in self.edits.widened else ", but for its children"
            lines.append(f"  {module_name(name)}{part}: {reason}")
        return "\n".join([*lines, *["", "In plain PyTorch:", "", self.code] * bool(self.code)])


class TuneError(accuracy.TuneError):
    """No edits that `tune` tried meet the bound. `best` is the model that came closest."""

    def __init__(self, best: nn.Module) -> None:
        tuning: Tuning = best.tuning
        ValueError.__init__(
            self,
            f"nothing brings {tuning.name} within a normwise error of {tuning.max_error:g}, not "
            "even float32 for all its weights and tensor arguments, which leaves only the casts "
            f"that it makes itself. The best reached is {tuning.after:.3g}, which this error "
            "holds as .best",
        )
        self.best = best


@in_default_mode
def tune(
    model: nn.Module,
    /,
    *inputs: object,
    max_error: float = 1e-3,
    progress: Callable[[int, int], object] | None = None,
    **keywords: object,
) -> nn.Module:
    """A copy of a model that is within `max_error` of float64, normwise, on these inputs.

    Few of its modules are in float32, and the rest share their weights with `model`. It has
    `tuning` and `explain()`. Raises `TuneError`, which holds the closest as `.best`, if none is.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"tune edits a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(max_error, numbers.Real):
        raise TypeError(f"max_error must be a number, not {max_error!r}")
    if not 0 <= max_error < math.inf:
        raise ValueError(f"max_error must be finite and zero or more, not {max_error}")
    name = type(model).__name__
    with shown_unless(progress, f"tuning {name}") as update:
        baseline = Baseline(Model(model, inputs, keywords), lambda x: update(int(10 * x), STEPS))
        tape = baseline.tape
        copy = sharing_weights(model, lambda _: True)
        trials = Trials(copy, Model(copy, inputs, keywords), tape)
        search = Search(trials, baseline, max_error, lambda x: update(int(10 + 89 * x), STEPS))
        edits = search.run().edits
        assert edits is not None  # as the model runs with none
        with trials.applied(edits):
            after = search.error_of(plain_run(trials.model, tape))
        better = sharing_weights(model, lambda x: key_of(x) not in tape.made)
        edits.apply(better)
        update(STEPS, STEPS)
    reasons = {n: search.reasons.get(n, "rounding") for n in edits.wide_inputs}
    reasons |= {n: "it is given float32" for n in edits.widened if n not in reasons}
    errors, sizes = (search.error_of(baseline.actual), after), (size_of(model), size_of(better))
    better.tuning = Tuning(name, max_error, *errors, *sizes, edits, reasons)
    if not hasattr(type(better), "explain"):
        better.explain = better.tuning.explain
    if not after <= max_error:
        raise TuneError(better)
    return better
