"""Any function. It is run whole: once as it is, and then beside its shadow.

If the shadow's thread is lost, it is run again with the float64 values going where the check cannot
follow. Should that raise a doubt, it gets float64 inputs too, and at last plain arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...ir.dtypes import NDArray, as_dtype
from ...lang import caller
from ...runtime.fp_mode import default_arithmetic
from ..shadow.bit_tricks import hinges_on_bits
from ..shadow.losses import Switch, gap
from ..shadow.machine import Machine
from ..shadow.run import BITS, HINGES, Mode, Survey, Way
from .attempts import Attempt, Attempts
from .base import BLOCK, Call, Piece, Subject, given_truth, is_narrowed, refusal

_SLIGHT, _MILD, _GREAT = 2.0**-36, 2.0**-7, 1 - 2.0**-10
"""The nudges: one that no narrow type feels, one that half does, and one that ends an overflow."""


class WholeSubject(Subject):
    batch = math.inf

    def __init__(self, call: Call, machine: Machine, survey: Survey) -> None:
        super().__init__(call, machine, survey)
        self.attempts = attempts = Attempts(call, machine, survey)
        real, first = attempts.really(), attempts.make(Way())
        self._actual = attempts.results(*real)
        self.written = attempts.written_inputs
        self.shapes = [x.shape for x in self._actual]
        self.dtypes = [as_dtype(x.dtype) for x in self._actual]
        if not (first.failed or _same(first.actual, self._actual)):
            first = self._strayed(first)
        self._views = [] if first.failed else [first]
        self._trusted = self._trustworthy(first)
        if self._trusted and self._trusted is not first:
            self._views.append(self._trusted)

    def _attempt(
        self, way: Way, switch: Switch | None = None, starts: Sequence[object] | None = None
    ) -> Attempt:
        attempt = self.attempts.make(way, switch, starts)
        if attempt.failed or [x.shape for x in attempt.exact] == self.shapes:
            return attempt
        attempt.run.distrust("in float64 its results have other shapes", self.attempts.start)
        return attempt._replace(failed=True)

    def _strayed(self, attempt: Attempt) -> Attempt:
        with caller.muted():
            if not _same(self.attempts.results(*self.attempts.really()), self._actual):
                raise ValueError(
                    "the function gives other results each time, so it cannot be checked. Seed "
                    "what is random, and write every element that is returned"
                )
        attempt.run.distrust("it takes another path when it is watched", self.attempts.start)
        return attempt._replace(failed=True)

    def _trustworthy(self, first: Attempt) -> Attempt | None:
        """The attempt whose float64 results are the truth. With a reference there need be none."""
        run, attempts = first.run, [first]
        self.untracked = dict(run.lost)
        if first.failed and run.doubt:
            self.untracked.setdefault(*run.doubt)
        if not (run.has_escapes or self._is_doubted(first)):
            return first
        ways = [Way(Mode.EXACT), Way(Mode.EXACT, True)] * (not first.failed)
        for way in (*ways, Way(Mode.PLAIN, True)):
            latest = attempts[-1]
            if latest.run.is_hopeless or (way.mode is Mode.PLAIN and not latest.failed):
                break
            attempts.append(latest := self._attempt(way))
            is_unseen = first.failed or run.lost or latest.failed or latest.run.lost
            if not (is_unseen or latest.run.has_left_range) and _same(latest.exact, first.exact):
                return first  # nothing that went out has come back
            self.untracked |= run.maybe_lost
            if not latest.run.doubt and self._is_rounded_unseen(latest):
                reason = "what leaves the check here comes back rounded"
                latest.run.distrust(reason, next(iter(self.untracked), self.attempts.start))
            if not self._is_doubted(latest):
                return latest
        if self.call.reference is None:
            doubts = [x.run.doubt for x in attempts[len(attempts) > 1 :] if x.run.doubt]
            raise refusal(*doubts[0])
        return None

    def _is_doubted(self, attempt: Attempt) -> bool:
        run = attempt.run
        if not run.doubt and (loc := run.lost_for(BITS)):
            other = self._attempt(run.way._replace(rounds_away=True))
            if any(map(hinges_on_bits, attempt.exact, other.exact, self.dtypes)):
                run.distrust(HINGES, loc, hopeless=True)
        return bool(run.doubt)

    def _is_rounded_unseen(self, attempt: Attempt) -> bool:
        """Tells by how the results follow changes of the values that go out.

        A path through a narrow type does not feel a slight one. So the slope that it gives differs
        from that of larger ones, by more than curvature explains.
        """
        nudges = _SLIGHT, _MILD, 2 * _MILD, _GREAT
        others = [self._attempt(attempt.run.way._replace(nudge=nudge)) for nudge in nudges]
        for i in (i for i, dtype in enumerate(self.dtypes) if dtype.is_float):
            exact, *moved = ((attempt if x.failed else x).exact[i] for x in (attempt, *others))
            if _same([exact], moved[:1]) and not _same([exact], moved[-1:]):
                return True
            with default_arithmetic():
                slight, near, far, _ = ((x - exact) / n for x, n in zip(moved, nudges, strict=True))
                allowed = 2 * abs(near - far) + abs(slight) / 50 + abs(exact) / 1000
                if 10 * np.count_nonzero(abs(2 * near - far - slight) > allowed) > exact.size:
                    return True
        return False

    def pieces(self) -> Iterator[Piece]:
        call, trusted = self.call, self._trusted
        shadows = exact = trusted.exact if trusted else None
        if call.reference is not None:
            exact = given_truth(call, self.attempts.inputs, self.shapes)
        assert exact is not None
        moved, ideal = exact, None
        if any(is_narrowed(call, x) for x in call.inputs):
            if callable(call.reference):
                ideal = given_truth(call, call.inputs, self.shapes)
            elif (
                trusted and not (again := self._attempt(trusted.run.way, None, call.inputs)).failed
            ):
                moved, ideal = trusted.exact, again.exact
        for i, actual in enumerate(self._actual):
            flat = [np.ravel(x[i]) for x in (exact, shadows or exact, moved, ideal or exact)]
            for start in range(0, actual.size, BLOCK):
                truth, shadow, after, before = (x[start : start + BLOCK] for x in flat)
                lanes = actual.flat[start : start + BLOCK]
                yield Piece(i, start, lanes, truth, shadow, (after, before) if ideal else None)

    def pick(self, piece: Piece, places: NDArray) -> list[NDArray]:
        return [np.full(len(places), piece.output), piece.start + places]

    def probe(self, picks: Sequence[NDArray]) -> _Probe:
        return _Probe(self._views, self._attempt, *picks)


class _Probe:
    """Past the place where a thread is lost, errors show only in a run of another mode."""

    def __init__(
        self,
        views: Sequence[Attempt],
        attempt: Callable[[Way, Switch], Attempt],
        outputs: NDArray,
        places: NDArray,
    ) -> None:
        self._views, self._attempt, self._outputs, self._places = views, attempt, outputs, places

    def __len__(self) -> int:
        return len(self._places)

    def _picked(self, results: Sequence[NDArray]) -> NDArray:
        picked = np.zeros(len(self._places))
        for number, result in enumerate(results):
            chosen = self._outputs == number
            picked[chosen] = np.ravel(result)[self._places[chosen]]
        return picked

    def _under(self, view: Attempt, switch: Switch) -> NDArray:
        attempt = self._attempt(view.run.way, switch)
        return self._picked((view if attempt.failed else attempt).exact)

    def result(self, switch: Switch) -> NDArray:
        return self._under(self._views[0], switch) if self._views else self._picked(())

    def effect(self, switch: Switch) -> NDArray:
        effects = [gap(self._under(view, switch), self._picked(view.exact)) for view in self._views]
        return np.asarray(np.max([self._picked(()), *effects], axis=0))

    def part(self, places: NDArray) -> _Probe:
        return _Probe(self._views, self._attempt, self._outputs[places], self._places[places])


def _same(first: Sequence[NDArray], second: Sequence[NDArray]) -> bool:
    """NaNs are alike, whatever their bits."""

    def alike(a: NDArray, b: NDArray) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        return a.tobytes() == b.tobytes() or not gap(a.astype(float), b.astype(float)).any()

    with default_arithmetic():
        return len(first) == len(second) and all(map(alike, first, second))
