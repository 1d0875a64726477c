"""Looks for few modules whose float32 brings a model within a bound."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from ..accuracy.models.checking import Baseline
from ..accuracy.models.diagnosis import Diagnosis, normwise
from ..accuracy.models.tape import record
from .edits import Edits, cast, size_of
from .trials import Choice, Trials, is_within

MOST_ROUNDS = 8
MOST_PRUNINGS = 32
MARGIN = 0.8  # of the bound, which a round aims at


class Candidate(NamedTuple):
    chosen: tuple[Choice, ...]
    edits: Edits | None
    error: float
    outputs: Mapping[str, Tensor]


class Search:
    """Each round widens what a diagnosis blames. Then whatever can go is dropped, dearest first."""

    def __init__(
        self, trials: Trials, baseline: Baseline, bound: float, advance: Callable[[float], object]
    ) -> None:
        self._trials, self._baseline, self._bound, self._advance = trials, baseline, bound, advance
        self.reasons: dict[str, str] = {}

    def error_of(self, outputs: Mapping[str, Tensor]) -> float:
        """Of all together or of the first alone, lest a large cache hide the logits' error."""
        actual, truth = [*outputs.values()], self._baseline.truth
        if [x.shape for x in actual] != [x.shape for x in truth]:
            return math.inf
        return max(normwise(actual, truth), normwise(actual[:1], truth[:1]))

    def run(self) -> Candidate:
        best = latest = self._try(())
        for number in range(MOST_ROUNDS):
            if latest.error <= self._bound or latest.edits is None:
                break
            if not (more := self._blamed(latest, self._diagnose(latest), number)):
                break
            tried = self._try([*latest.chosen, *more])
            if tried.edits is None:  # a module has raised on float32 arguments
                tried = self._try([*latest.chosen, *(Choice(name, True) for name, _ in more)])
            best = min(best, latest := tried, key=lambda candidate: candidate.error)
            self._advance(0.6 * (number + 1) / MOST_ROUNDS)
        if best.error > self._bound:
            best = min(best, self._try([Choice("", True)]), key=lambda candidate: candidate.error)
        return self._with_usual_output(self._pruned(best)) if best.error <= self._bound else best

    def _try(self, chosen: Sequence[Choice]) -> Candidate:
        if (fitted := self._trials.fit(chosen)) is None:
            return Candidate(tuple(chosen), None, math.inf, {})
        edits, outputs = fitted
        kept = tuple(Choice(name, name in edits.widened) for name in edits.wide_inputs)
        return Candidate(kept, edits, self.error_of(outputs), outputs)

    def _diagnose(self, candidate: Candidate) -> Diagnosis:
        tape, outputs = self._baseline.tape, self._baseline.watched
        if candidate.chosen and candidate.edits:
            with self._trials.applied(candidate.edits):
                tape, outputs = record(self._trials.model, tape)
        return Diagnosis(tape, [*outputs.values()], self._baseline.truth)

    def _cost(self, choice: Choice) -> int:
        return size_of(self._trials.modules[choice.module]) * choice.is_whole

    def _children(self, name: str) -> list[str]:
        return [child for child, parent in self._trials.parents.items() if parent == name]

    def _next(self, name: str, chosen: Sequence[Choice]) -> Choice | None:
        """What is left to do for a module. Its own ops come first, as they cost no bytes."""
        if name not in self._trials.parents or any(w and is_within(name, n) for n, w in chosen):
            return None
        has_weights = any(p.ndim > 1 for p in self._trials.modules[name].parameters(recurse=False))
        return Choice(name, has_weights or not self._children(name) or (name, False) in chosen)

    def _blamed(self, latest: Candidate, diagnosis: Diagnosis, number: int) -> list[Choice]:
        reasons = {f.module or "": f"{f.kind} in {f.op}" for f in diagnosis.faults}
        reasons = {twin: why for name, why in reasons.items() for twin in self._alike(name)}
        if not any(self._next(name, latest.chosen) for name in reasons):
            reasons = dict.fromkeys(self._cheapest(latest, diagnosis, number), "rounding")
        more = [*filter(None, (self._next(name, latest.chosen) for name in reasons))]
        self.reasons = {name: reasons[name] for name, _ in more} | self.reasons
        return more

    def _alike(self, name: str) -> Iterable[str]:
        """The first overflow hides later ones, but float64 has shown which layers have them."""
        yield name
        for other, (_, _, fill) in self._baseline.layers.items():
            if fill > 1 and other.rpartition(".")[2] == name.rpartition(".")[2]:
                yield other

    def _cheapest(self, latest: Candidate, diagnosis: Diagnosis, number: int) -> Iterable[str]:
        """The modules with the most error for their bytes, until their shares should suffice."""
        options = {
            name: effect / (self._cost(choice) + 1024)
            for name, effect in diagnosis.effects.items()
            if effect > 0 and (choice := self._next(name, latest.chosen))
        }
        needed = diagnosis.error * (1 - (MARGIN * self._bound / latest.error) ** 2)
        # While rounds are left, the dearest wait: mending the rest changes all the shares.
        needed = min(needed, diagnosis.error * (1 - 0.3 * 0.7**number))
        for name in sorted(options, key=lambda name: -options[name]):
            yield name
            if (needed := needed - diagnosis.effects[name]) <= 0:
                return

    def _pruned(self, best: Candidate) -> Candidate:
        """Tries to drop groups of choices, and splits a group or a module that has to stay."""
        groups, last = [sorted(best.chosen, key=self._cost)], self._trials.runs + MOST_PRUNINGS
        while groups and self._trials.runs < last:
            groups.sort(key=lambda group: sum(map(self._cost, group)) / math.sqrt(len(group) or 1))
            if not (group := [choice for choice in groups.pop() if choice in best.chosen]):
                continue
            rest = [choice for choice in best.chosen if choice not in group]
            if rest and (tried := self._try(rest)).error <= self._bound:
                best = tried
            elif len(group) > 1:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
            elif self._cost(group[0]) and (children := self._children(group[0].module)):
                parts = sorted((Choice(name, True) for name in children), key=self._cost)
                tried = self._try([*rest, Choice(group[0].module, False), *parts])
                if tried.error <= self._bound:
                    best = tried
                    groups.append(parts)
            self._advance(1 - 0.4 * max(last - self._trials.runs, 0) / MOST_PRUNINGS)
        return best

    def _with_usual_output(self, best: Candidate) -> Candidate:
        """The output gets its old type back, if the bound allows."""
        usual = [x.dtype for x in self._baseline.actual.values()]
        edits, first = best.edits, next(iter(best.outputs.values()))
        if edits is None or first.dtype == usual[0] or set(usual) != {edits.dtype}:
            return best
        narrowed = {path: cast(x, edits.dtype) for path, x in best.outputs.items()}
        if self.error_of(narrowed) > self._bound:
            return best
        return best._replace(
            edits=dataclasses.replace(edits, narrow_outputs=(*edits.narrow_outputs, ""))
        )
