"""The arguments that candidates are tried on, with the float64 results for them."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...backends import choice
from ...backends.reference import REFERENCE
from ...interop.arrays import as_array
from ...ir.dtypes import NDArray
from ...jit.program import Program
from ..checking import subject_of
from ..shadow.machine import Machine
from ..shadow.run import Survey
from ..subjects.base import BLOCK, Call, Subject, grid_of, narrowed
from ..subjects.lanewise import LanewiseSubject, is_array
from ..subjects.whole import WholeSubject
from ..ulps import ulp_error
from .editing import Tunable

_TIMED_CALLS = 5


@dataclass(frozen=True)
class Cases:
    subject: Subject
    inputs: Sequence[object]
    exact: Sequence[NDArray]  # each result, flat

    @classmethod
    def of(cls, call: Call) -> Cases:
        inputs = [narrowed(call, x) for x in call.inputs]
        subject = subject_of(call._replace(inputs=inputs, narrow=None), Machine(), Survey())
        exact = [np.empty(math.prod(shape)) for shape in subject.shapes]
        for piece in subject.pieces():
            exact[piece.output][piece.start : piece.start + len(piece.exact)] = piece.exact
        return cls(subject, inputs, exact)

    @property
    def _is_lanewise(self) -> bool:
        return isinstance(self.subject, LanewiseSubject)

    def sample(self, places: NDArray) -> Cases:
        """Only these elements. Those of programs and fragments depend on each other, so stay."""
        if not self._is_lanewise:
            return self
        shape = self.subject.shapes[0]
        index = np.unravel_index(places, shape)
        inputs = [np.broadcast_to(x, shape)[index] if is_array(x) else x for x in self.inputs]
        return dataclasses.replace(self, inputs=inputs, exact=[x[places] for x in self.exact])

    def _prepared(self, function: Tunable) -> Callable[[], Sequence[object]]:
        """A call that gives the results. It has its own copy of each array that it writes."""
        subject, grid = self.subject, grid_of(self.subject.call.function)
        launch = function[grid] if isinstance(function, Program) else function
        if isinstance(subject, WholeSubject):
            whole = subject.attempts.prepared(launch)
            return lambda: subject.attempts.results(*whole())

        def call() -> Sequence[object]:
            returned = launch(*self.inputs, **subject.call.keywords)
            return returned if isinstance(returned, tuple) else (returned,)

        return call

    def errors(self, function: Tunable) -> NDArray:
        """The ulps of each element: if lane-wise in its worst result, and else of each result."""
        errors = []
        for result, exact in zip(self._prepared(function)(), self.exact, strict=True):
            got, ulps = as_array(result).ravel(), np.empty(len(exact))
            for first in range(0, len(exact), BLOCK):
                block = slice(first, first + BLOCK)
                ulps[block] = ulp_error(got[block], exact[block])
            errors.append(ulps)
        return np.asarray(np.max(errors, axis=0) if self._is_lanewise else np.concatenate(errors))

    def trial(self, function: Tunable) -> NDArray:
        """The same for a function that runs once, which is compiled only if its work is large."""
        elements = sum(x.size for x in self.inputs if is_array(x))
        is_small = self._is_lanewise or not isinstance(function, Program)
        with choice.using(REFERENCE if is_small else self.subject.machine.for_size(elements)):
            return self.errors(function)

    def seconds(self, function: Tunable) -> float:
        """The least time of a few calls of a function that has run before."""
        times = []
        for _ in range(_TIMED_CALLS):
            call, start = self._prepared(function), time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return min(times)
