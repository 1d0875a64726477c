"""Finds the op to blame for each spoiled element, by experiment.

The float64 run is repeated with one op's losses switched on. An element goes to the op that moves
it furthest, and the causes are ranked by how much of the whole error their elements hold.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..ir.dtypes import NDArray
from .columns import place_of
from .reports.results import Element, Finding
from .shadow.losses import MILD, OWN, Loss, Site, Switch, Traits, gap
from .subjects.base import Piece, Probe, Subject

TIE = 1.001  # of two ops that move an element alike, the first has lost what the second would
MANY_CALLS = 4  # more runs of one sum than this make a running sum
CANCELLING_SHARE = 0.4
GRAVE_ULPS, GRAVE_SHARE = 16, 0.01
"""Plain rounding is a finding if it is this far off somewhere, and spoils this share of all."""

Progress: TypeAlias = Callable[[float], None]

_CODES = 2 * Loss.INVALID.value  # of a site, one for each kind
_KINDS = Loss.ROUNDING, Loss.ABSORPTION, Loss.UNDERFLOW, Loss.OVERFLOW
_MAY_BE_INVALID = {"add", "subtract", "multiply", "mac", "divide", "pow", "sqrt", "rsqrt", "log"}
_MAY_BE_INVALID |= {"log2", "log10", "log1p", "remainder", "arcsin", "arccos", "arccosh", "arctanh"}


class _Inquiry:
    """The experiments on one batch of spoiled elements. `site` numbers each one's, or is -1."""

    def __init__(
        self, sites: Mapping[Site, Traits], probe: Probe, actual: NDArray, progress: Progress
    ) -> None:
        self.sites, self._traits = [*sites], [*sites.values()]
        self._probe, self._actual, self._progress = probe, actual, progress
        self._best, self.site = self._furthest(probe, range(len(sites)), OWN)
        self.kind = np.full(len(actual), Loss.ROUNDING.value, np.int8)
        for number in np.flatnonzero(np.bincount(self.site + 1)[1:]).tolist():
            self._tell_kinds(number, np.flatnonzero(self.site == number))
        self._find_joint_faults()
        self._find_cancellations()

    def _furthest(self, probe: Probe, numbers: range | list[int], losses: Loss) -> list[NDArray]:
        best, site = np.zeros(len(probe)), np.zeros(len(probe), np.int32)
        for number in numbers:
            effect = probe.effect(Switch(self.sites[number], losses))
            site = np.maximum(site, (effect > best * TIE) * np.int32(number + 1))
            best = np.maximum(best, effect)
            if losses == OWN:
                self._progress((number + 1) / (len(numbers) + 1))
        return [best, site - 1]

    def _tell_kinds(self, number: int, places: NDArray) -> None:
        """Stops for an element once one kind of loss does half of what all do."""
        top = np.zeros(len(places))
        for kind in (kind for kind in _KINDS if kind & self._traits[number].losses):
            effect = self._probe.part(places).effect(Switch(self.sites[number], kind))
            if kind is not Loss.ROUNDING:  # which is where all start
                self.kind[places[effect > top]] = kind
            top = np.maximum(top, effect)
            left = np.flatnonzero(2 * top < self._best[places])
            places, top = places[left], top[left]
            if not len(places):
                break

    def _find_joint_faults(self) -> None:
        """For an infinity or a NaN that comes of ordinary roundings, which may have to add up."""
        places = np.flatnonzero(~np.isfinite(self._actual))
        places = places[(self.kind[places] & MILD.value != 0) | (self._best[places] < np.inf)]
        if not len(places):
            return
        has_range = np.isfinite(self._probe.part(places).result(Switch(None, MILD, MILD)))
        trials = [
            (places[has_range], Loss.OVERFLOW, MILD),
            (places[has_range], Loss.UNDERFLOW, MILD),
            (places[np.isnan(self._actual[places]) & ~has_range], Loss.INVALID, OWN),
        ]
        for left, kind, others in trials:
            left = left[self.kind[left] & MILD.value != 0]
            for number, site in enumerate(self.sites):
                if len(left) and (kind is not Loss.INVALID or site.op in _MAY_BE_INVALID):
                    result = self._probe.part(left).result(Switch(site, others | kind, others))
                    found = ~np.isnan(result) if kind is Loss.INVALID else ~np.isfinite(result)
                    self.site[left[found]], self.kind[left[found]] = number, kind
                    left = left[~found]

    def _find_cancellations(self) -> None:
        """A difference takes the blame where merely storing its operands costs about as much.

        No one earlier op can then be repaired to any effect. Many small roundings keep theirs.
        """
        runs = [t.accumulates or t.calls > MANY_CALLS for t in self._traits]
        sums = [i for i, t in enumerate(self._traits) if t.losses & Loss.CANCELLATION]
        sums = [i for i in sums if not runs[i]]
        is_single = ~np.array([*runs, True]).take(self.site)
        places = np.flatnonzero((self.kind == Loss.ROUNDING.value) & is_single)
        if not (sums and len(places)):
            return
        effect, site = self._furthest(self._probe.part(places), sums, Loss.CANCELLATION)
        is_felt = effect > CANCELLING_SHARE * self._best[places]
        for number in sums:
            mine = np.flatnonzero(site == number)
            if 2 * np.count_nonzero(is_felt[mine]) > len(mine):
                mine = places.take(mine)
                self.site[mine], self.kind[mine] = number, Loss.CANCELLATION


@dataclass
class _Cause:
    example: Element
    count: int = 0
    infinite: int = 0
    squares: float = 0  # of the finite errors
    ulps: float = 0


class Blame:
    """Takes the spoiled elements of one subject after another."""

    def __init__(self) -> None:
        self._causes: dict[tuple[Site, Loss], _Cause] = {}
        self._waiting: list[list[NDArray]] = []

    def add(self, subject: Subject, piece: Piece, ulps: NDArray) -> None:
        places = np.flatnonzero(ulps > 1)
        actual, exact = (
            x.take(places).astype(float, copy=False) for x in (piece.actual, piece.exact)
        )
        if piece.shadow is not piece.exact and subject.call.reference is not None:
            # No op is to blame for a formula that differs from the reference's.
            shadow = piece.shadow.take(places).astype(float)
            ours = np.flatnonzero((gap(actual, shadow) >= gap(shadow, exact)) | np.isnan(actual))
            places, actual, exact = places[ours], actual[ours], exact[ours]
        if len(places):
            numbers = [np.full(len(places), piece.output), piece.start + places]
            self._waiting.append(
                [*numbers, actual, exact, ulps[places], *subject.pick(piece, places)]
            )
        if sum(len(batch[0]) for batch in self._waiting) >= subject.batch:
            self.settle(subject)

    def settle(self, subject: Subject, progress: Progress = lambda share: None) -> None:
        if not self._waiting:
            return
        outputs, places, actual, exact, ulps, *picks = map(
            np.concatenate, zip(*self._waiting, strict=True)
        )
        self._waiting = []
        inquiry = _Inquiry(subject.survey.sites, subject.probe(picks), actual, progress)
        codes = (inquiry.site + 1) * np.intp(_CODES) + inquiry.kind
        counts, is_finite = np.bincount(codes), np.isfinite(ulps)
        worst, errors = np.zeros(len(counts)), actual - exact
        np.maximum.at(worst, codes, ulps)
        weights = [np.square(errors, out=errors), ulps]
        if not is_finite.all():
            weights = [*(np.where(is_finite, x, 0) for x in weights), ~is_finite]
        sums = np.array([np.bincount(codes, x) for x in weights])
        for code in (np.flatnonzero(counts[_CODES:]) + _CODES).tolist():
            key = inquiry.sites[code // _CODES - 1], Loss(code % _CODES)
            cause = self._causes.get(key)
            if cause is None or worst[code] > cause.example.ulp:
                i = np.argmax((ulps == worst[code]) & (codes == code))
                values = actual[i].item(), exact[i].item(), ulps[i].item()
                if not subject.dtypes[outputs[i]].is_float and math.isfinite(values[1]):
                    values = int(values[0]), int(values[1]), values[2]
                example = subject.element(int(outputs[i]), int(places[i]), values)
                cause = self._causes.setdefault(key, _Cause(example))
                cause.example = example
            cause.count += int(counts[code])
            cause.squares += sums[0, code]
            cause.ulps += sums[1, code]
            cause.infinite += int(sums[2:, code].sum())

    def findings(self, count: int) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
        """The findings and the lesser roundings, among `count` elements in all."""
        ranked = [*self._ranked()]
        grave = [
            i
            for i, found in enumerate(ranked)
            if found.kind != "rounding"
            or (found.example.ulp > GRAVE_ULPS and found.count >= GRAVE_SHARE * count)
        ]
        # A rounding that matters more than the first of those comes before it.
        chosen = {*grave, *range(min(grave, default=0))}
        return (
            tuple(found for i, found in enumerate(ranked) if i in chosen),
            tuple(found for i, found in enumerate(ranked) if i not in chosen),
        )

    def _ranked(self) -> Iterator[Finding]:
        """By line, then by op, then by kind. Infinite errors count before all others."""
        causes = self._causes
        squares, ulps = (
            sum(getattr(c, name) for c in causes.values()) for name in ("squares", "ulps")
        )
        places = {key: place_of(key[0]) for key in causes}
        weights = defaultdict[object, NDArray](lambda: np.zeros(2))
        for key, cause in causes.items():
            parts = [
                p / whole for p, whole in ((cause.squares, squares), (cause.ulps, ulps)) if whole
            ]
            for group in (places[key][0], key[0], key):
                weights[group] += cause.infinite, np.nansum(parts)

        def rank(key: tuple[Site, Loss]) -> list[list[float]]:
            return [(-weights[group]).tolist() for group in (places[key][0], key[0], key)]

        for key in sorted(causes, key=rank):
            (site, kind), (loc, column), cause = key, places[key], causes[key]
            name = str(kind.name).lower()
            found = name, site.op, *loc, loc.text, cause.count, cause.example, column
            yield Finding(*found, tensor_core=site.unit)
