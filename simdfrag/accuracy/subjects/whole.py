"""Any function. It is run whole: once as it is, and then beside its shadow.

If the shadow's thread is lost, it is run again with the float64 values going where the check cannot
follow. Should that raise a doubt, it gets float64 inputs too, and at last plain arrays.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...backends import choice
from ...interop.arrays import as_array, to_host
from ...interop.boundary import map_nested
from ...ir.dtypes import NDArray, as_dtype
from ...ir.nodes import Location
from ...jit.kernel import Kernel
from ...jit.program import Program
from ...lang import caller
from ...lang.fragments import Fragment, from_array
from ...runtime.fp_mode import default_arithmetic
from ..shadow.arrays import ShadowArray, handed_out
from ..shadow.backend import OnHost, ShadowBackend
from ..shadow.hooks import watching
from ..shadow.losses import Switch, gap
from ..shadow.machine import Machine
from ..shadow.run import Mode, Run, Survey
from .base import (
    BLOCK,
    Call,
    Piece,
    Subject,
    given_truth,
    is_narrowed,
    narrowed,
    refusal,
    traced_function,
)

_SLIGHT, _GREAT = 2.0**-36, 1 - 2.0**-10


class _Way(NamedTuple):
    mode: Mode
    widened: bool = False  # whether the inputs are float64
    nudge: float = 0.0


class _Attempt(NamedTuple):
    way: _Way
    run: Run
    actual: list[NDArray]
    exact: list[NDArray]
    written: list[int]
    failed: bool = False


class WholeSubject(Subject):
    batch = math.inf

    def __init__(self, call: Call, machine: Machine, survey: Survey) -> None:
        super().__init__(call, machine, survey)
        self._inputs = [narrowed(call, x) for x in call.inputs]
        returned, args = self._really()
        first = self._attempt(_Way(Mode.REAL))
        self.written = first.written
        if first.failed:
            self.written = [i for i, x in enumerate(args) if _differ(x, self._inputs[i])]
        self._actual = _results(returned, args, self.written)
        self.shapes = [x.shape for x in self._actual]
        self.dtypes = [as_dtype(x.dtype) for x in self._actual]
        if not (first.failed or _same(first.actual, self._actual)):
            first = self._strayed(first)
        self._views = [] if first.failed else [first]
        self._trusted = self._trustworthy(first)
        if self._trusted and self._trusted is not first:
            self._views.append(self._trusted)

    def _really(self) -> tuple[object, list[object]]:
        args, keywords = map_nested(_private, ([*self._inputs], {**self.call.keywords}))
        # NumPy's warnings are left out, as the report says it better.
        with default_arithmetic(), choice.using(OnHost(choice.current())):
            return self.call.function(*args, **keywords), args

    def _strayed(self, attempt: _Attempt) -> _Attempt:
        with caller.muted():
            if not _same(_results(*self._really(), self.written), self._actual):
                raise ValueError(
                    "the function gives other results each time, so it cannot be checked. Seed "
                    "what is random, and write every element that is returned"
                )
        attempt.run.distrust("it takes another path when it is watched", _start_of(self.call))
        return attempt._replace(failed=True)

    def _trustworthy(self, first: _Attempt) -> _Attempt | None:
        """The attempt whose float64 results are the truth. With a reference there need be none."""
        run, attempts = first.run, [first]
        self.untracked = dict(run.lost)
        if first.failed and run.doubt:
            self.untracked.setdefault(*run.doubt)
        if not (run.has_escapes or run.doubt):
            return first
        for way in (_Way(Mode.EXACT), _Way(Mode.EXACT, True), _Way(Mode.PLAIN, True)):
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
                latest.run.distrust(reason, next(iter(self.untracked), _start_of(self.call)))
            if not latest.run.doubt:
                return latest
        if self.call.reference is None:
            doubts = [x.run.doubt for x in attempts[len(attempts) > 1 :] if x.run.doubt]
            raise refusal(*doubts[0])
        return None

    def _is_rounded_unseen(self, attempt: _Attempt) -> bool:
        """Whether results follow a great change of the values that go out, but not a slight one."""

        def changed(nudge: float) -> list[bool]:
            other = self._attempt(attempt.way._replace(nudge=nudge))
            pairs = zip(attempt.exact, other.exact, strict=False)
            return [not other.failed and not _same([a], [b]) for a, b in pairs] or [False] * count

        count = len(self.dtypes)
        still = [t.is_float and not c for t, c in zip(self.dtypes, changed(_SLIGHT), strict=True)]
        return any(still) and any(map(operator.and_, still, changed(_GREAT)))

    def _attempt(
        self, way: _Way, switch: Switch | None = None, starts: Sequence[object] | None = None
    ) -> _Attempt:
        """`starts` has what the float64 run takes for each input, if that is not the real one."""
        is_first = way.mode is Mode.REAL and starts is None
        survey = self.survey if is_first or switch else Survey(constants=self.survey.constants)
        run = Run(self.machine, survey, way.mode, switch)
        run.nudge = way.nudge
        try:
            actual, exact, written = self._shadowed(run, way.widened, starts or self._inputs)
        except Exception as error:
            if isinstance(error, MemoryError):
                raise
            reason = f"watched, it raises {type(error).__name__}: {error}".partition("\n")[0]
            run.distrust(reason, caller.raised_by_user(error) or _start_of(self.call))
            return _Attempt(way, run, [], [], [], failed=True)
        finally:
            run.finish()
        failed = not is_first and [x.shape for x in exact] != self.shapes
        if failed:
            run.distrust("in float64 its results have other shapes", _start_of(self.call))
        return _Attempt(way, run, actual, exact, written, failed)

    def _shadowed(
        self, run: Run, widened: bool, starts: Sequence[object]
    ) -> tuple[list[NDArray], list[NDArray], list[int]]:
        def hold(value: object, start: object = None) -> object:
            start = value if start is None else start
            if isinstance(value, Fragment):
                return (
                    from_array(np.asarray(value, float)) if widened and _is_float(value) else value
                )
            if not _can_hold(value):
                return value
            if widened and _is_float(value):
                value = start = np.asarray(start, float)[() if np.isscalar(value) else ...]
            array = np.array(value, order="K")
            run.adopt(array, None if start is value else np.asarray(start))
            arrays.append(array)
            return handed_out(run, array, isinstance(value, np.generic))

        function, arrays = self.call.function, list[NDArray]()
        has_fragments = any(isinstance(x, Fragment) for x in self._inputs)
        if has_fragments and not (
            widened or isinstance(traced_function(function), Program | Kernel)
        ):
            function = Kernel(function)  # a fragment has no address to keep a shadow under
        with default_arithmetic():
            args = [
                hold(x, start) if isinstance(x, np.ndarray) else map_nested(hold, x)
                for x, start in zip(self._inputs, starts, strict=True)
            ]
            keywords = {
                name: hold(x) if isinstance(x, np.ndarray) else x
                for name, x in self.call.keywords.items()
            }
        with choice.using(ShadowBackend(choice.current(), run)), caller.muted(), watching(run):
            returned = function(*args, **keywords)
        written = self.written
        if run.mode is Mode.REAL and not run.switch and starts is self._inputs:
            given = zip(args, self._inputs, strict=True)
            written = [i for i, (arg, x) in enumerate(given) if _is_written(run, arg, x)]
        with default_arithmetic():
            actual = _results(returned, args, written)
            return actual, [*map(run.exact, actual)], [*written]

    def pieces(self) -> Iterator[Piece]:
        call, trusted = self.call, self._trusted
        shadows = exact = trusted.exact if trusted else None
        if call.reference is not None:
            exact = given_truth(call, self._inputs, self.shapes)
        assert exact is not None
        moved, ideal = exact, None
        if any(is_narrowed(call, x) for x in call.inputs):
            if callable(call.reference):
                ideal = given_truth(call, call.inputs, self.shapes)
            elif trusted and not (again := self._attempt(trusted.way, None, call.inputs)).failed:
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
        views: Sequence[_Attempt],
        attempt: Callable[[_Way, Switch], _Attempt],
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

    def _under(self, view: _Attempt, switch: Switch) -> NDArray:
        attempt = self._attempt(view.way, switch)
        return self._picked((view if attempt.failed else attempt).exact)

    def result(self, switch: Switch) -> NDArray:
        return self._under(self._views[0], switch) if self._views else self._picked(())

    def effect(self, switch: Switch) -> NDArray:
        effects = [gap(self._under(view, switch), self._picked(view.exact)) for view in self._views]
        return np.asarray(np.max([self._picked(()), *effects], axis=0))

    def part(self, places: NDArray) -> _Probe:
        return _Probe(self._views, self._attempt, self._outputs[places], self._places[places])


def _private(value: object) -> object:
    """A copy of an array, in case the function writes to it. Anything else is left as it is."""
    return np.array(value, order="K") if type(value) is np.ndarray else value


def _can_hold(value: object) -> bool:
    is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
    return is_numpy and ShadowArray.can_hold(np.asarray(value))


def _is_float(value: object) -> bool:
    return as_dtype(np.asarray(value).dtype).is_float


def _differ(first: object, second: object) -> bool:
    return isinstance(first, np.ndarray) and first.tobytes() != np.asarray(second).tobytes()


def _is_written(run: Run, arg: object, given: object) -> bool:
    if not (type(arg) is ShadowArray and isinstance(given, np.ndarray)):
        return False
    array = np.asarray(ShadowArray.real(arg))
    storage = run.memory.find(array)
    return bool(storage and storage.written) or _differ(array, given)


def _same(first: Sequence[NDArray], second: Sequence[NDArray]) -> bool:
    """NaNs are alike, whatever their bits."""

    def alike(a: NDArray, b: NDArray) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        return a.tobytes() == b.tobytes() or not gap(a.astype(float), b.astype(float)).any()

    with default_arithmetic():
        return len(first) == len(second) and all(map(alike, first, second))


def _results(returned: object, args: Sequence[object], written: Sequence[int]) -> list[NDArray]:
    """What a function returned, or else the arguments that it stored to."""
    if returned is None:
        if not written:
            raise TypeError("the function neither returned a result nor stored to an argument")
        returned = tuple(args[i] for i in written)
    several = returned if isinstance(returned, tuple | list) else (returned,)
    if any(isinstance(x, tuple | list) for x in several):
        several = [np.array(x) if isinstance(x, tuple | list) else x for x in several]
    return [as_array(to_host(ShadowArray.real(x))) for x in several]


def _start_of(call: Call) -> Location:
    function = traced_function(call.function)
    with contextlib.suppress(AttributeError):
        code = getattr(function, "_python_function", function).__code__
        if not caller.is_ours(start := Location(code.co_filename, code.co_firstlineno)):
            return start
    return caller.user_location()
