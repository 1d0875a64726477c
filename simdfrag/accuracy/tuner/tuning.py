"""`tune`: mends a kernel by widening or fusing a few of its ops."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backends.choice import current_target, target
from ...backends.layout import blocks
from ...interop.arrays import as_array, element_type, to_host
from ...ir.dtypes import FLOAT64, HALF, NDArray, as_dtype
from ...ir.rounding import cast
from ...jit.kernel import Kernel
from ...lang import caller
from ...lang.fragments import Fragment
from ...lang.promotion import plain
from ...lang.value import is_scalar
from ...runtime.fp_mode import default_arithmetic, in_default_mode
from ..shadow.session import exact_results
from ..ulps import ulp_error
from .editing import ChangeSet, edited, survey
from .search import Changes, Score, Search
from .tuned import Edit, Measurement, TunedKernel, TuneError, Tuning

SAMPLE = 1024
"""How many of the worst elements join the search after each run over all the inputs."""

_BLOCK = 1 << 16
_TIMED_CALLS = 5


@in_default_mode
def tune(
    kernel: Kernel, /, *inputs: Any, max_ulp: float = 1, dtype: Any = HALF.numpy, **keywords: Any
) -> TunedKernel:
    """A kernel like this one, with few ops widened to float32 or fused so that a bound holds.

    On these inputs, and the current target, no result is more than `max_ulp` from float64. Raises
    `TuneError`, which holds the closest kernel as `.best`, if it finds no such edits. As in
    `check`, float64 arrays are first narrowed to `dtype`.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"tune takes an @sf.kernel, not {kernel!r}")
    if not isinstance(max_ulp, numbers.Real):
        raise TypeError(f"max_ulp must be a number, not {max_ulp!r}")
    if not 0 <= max_ulp < math.inf:
        raise ValueError(f"max_ulp must be finite and zero or more, not {max_ulp}")
    if "out" in keywords:
        raise TypeError("tune compares the values that a kernel returns, so it takes no out=")
    if not element_type(dtype).is_float:
        raise TypeError(f"dtype must be a float type, not {element_type(dtype)}")
    original = kernel.original if isinstance(kernel, TunedKernel) else kernel
    # Candidates may lose numbers, and the result gives its own warnings of those.
    with default_arithmetic(), caller.muted():
        tuned = _tune(original, [_prepared(x, dtype) for x in inputs], keywords, float(max_ulp))
    if tuned.after.max_ulp > max_ulp:
        raise TuneError(tuned)
    return tuned


def _prepared(value: Any, dtype: Any) -> Any:
    if value is None or isinstance(value, Fragment) or is_scalar(plain(value)):
        return value
    array = as_array(to_host(value))
    with default_arithmetic():
        return cast(array, element_type(dtype)) if as_dtype(array.dtype) is FLOAT64 else array


def _tune(kernel: Kernel, inputs: list[Any], keywords: dict[str, Any], bound: float) -> TunedKernel:
    all_cases = _Cases(inputs, keywords, _exact(kernel, inputs, keywords))
    errors = all_cases.errors(kernel)
    before = Measurement(_largest(errors), all_cases.seconds(kernel))
    if before.max_ulp <= bound:
        return TunedKernel(
            kernel, ChangeSet((), ()), Tuning(bound, current_target(), (), before, before)
        )
    possible = survey(kernel, inputs, keywords)

    def change_set(changes: Changes) -> ChangeSet:
        return ChangeSet(possible.sites, tuple(sorted(changes)))

    def search_on(cases: _Cases) -> Search:
        def score(changes: Changes) -> Score:
            with target("reference"):
                return _score(cases.errors(Kernel(edited(kernel, change_set(changes)))))

        return Search(possible, score)

    changes: Changes = frozenset()
    candidate = kernel
    best = _score(errors), changes, candidate
    chosen = np.arange(0, errors.size, max(errors.size // SAMPLE, 1))
    search, reachable = search_on(all_cases), bound
    # Search on a sample, run the answer on everything, and add the elements that it gets wrong.
    while _largest(errors) > reachable:
        wrong = np.flatnonzero(errors > reachable)
        if len(wrong) > SAMPLE:
            wrong = wrong[np.argpartition(errors[wrong], -SAMPLE)[-SAMPLE:]]
        if candidate is not kernel and np.isin(wrong, chosen).all():
            break  # the target differs from the reference, as libm may
        chosen = np.union1d(chosen, wrong)
        search = search_on(all_cases.sample(chosen))
        changes = search.run(bound)
        reachable = max(bound, _ulps(search.score(changes)))
        candidate = Kernel(edited(kernel, change_set(changes)))
        errors = all_cases.errors(candidate)
        if (score := _score(errors)) < best[0]:
            best = score, changes, candidate

    score, changes, candidate = best
    edits = []
    for change in sorted(changes):
        op, loc, _ = possible.sites[change.site]
        without = _ulps(search.score(changes - {change}))
        edits.append(Edit("widen" if change.product < 0 else "fuse", op, *loc, loc.text, without))
    after = Measurement(_ulps(score), all_cases.seconds(candidate)) if changes else before
    tuning = Tuning(bound, current_target(), tuple(edits), before, after)
    return TunedKernel(kernel, change_set(changes), tuning)


def _exact(kernel: Kernel, inputs: list[Any], keywords: dict[str, Any]) -> list[NDArray]:
    """The float64 results, made a block at a time because the shadow takes much memory."""
    returned = kernel(*inputs, **keywords)
    results = returned if isinstance(returned, tuple) else (returned,)
    exact = [np.empty(np.shape(result)) for result in results]
    shape = exact[0].shape
    for block in blocks(shape, _BLOCK) if any(map(_is_array, inputs)) else [(...,)]:
        args = [np.broadcast_to(x, shape)[block] if _is_array(x) else x for x in inputs]
        for result, part in zip(exact, exact_results(kernel, *args, **keywords), strict=True):
            result[block] = part
    return exact


def _largest(errors: NDArray) -> float:
    return float(errors.max(initial=0))


def _score(errors: NDArray) -> Score:
    infinite = np.isinf(errors)
    return Score(int(infinite.sum()), float(errors.max(initial=0, where=~infinite)))


def _ulps(score: Score) -> float:
    return math.inf if score.infinite else score.largest


class _Cases:
    """Arguments, and the exact results for them."""

    def __init__(
        self, inputs: Sequence[Any], keywords: dict[str, Any], exact: Sequence[NDArray]
    ) -> None:
        self._inputs, self._keywords = inputs, keywords
        self._shape = np.shape(exact[0])
        self._exact = [np.ravel(values) for values in exact]
        self._over_arrays = any(map(_is_array, inputs))

    def sample(self, places: NDArray) -> _Cases:
        """Only these elements. The lanes of fragments may depend on each other, and all stay."""
        if not self._over_arrays:
            return self
        index = np.unravel_index(places, self._shape)
        inputs = [np.broadcast_to(x, self._shape)[index] if _is_array(x) else x
                  for x in self._inputs]  # fmt: skip
        return _Cases(inputs, self._keywords, [values[places] for values in self._exact])

    def errors(self, kernel: Kernel) -> NDArray:
        """The ulps of each element, in its worst result; for fragments, of each lane of each."""
        returned = kernel(*self._inputs, **self._keywords)
        results = returned if isinstance(returned, tuple) else (returned,)
        errors = []
        for result, exact in zip(results, self._exact, strict=True):
            got, ulps = as_array(result).ravel(), np.empty(len(exact))
            for first in range(0, len(exact), _BLOCK):
                block = slice(first, first + _BLOCK)
                ulps[block] = ulp_error(got[block], exact[block])
            errors.append(ulps)
        worst: NDArray = np.max(errors, axis=0) if self._over_arrays else np.concatenate(errors)
        return worst

    def seconds(self, kernel: Kernel) -> float:
        """The least time of a few calls of a kernel that has run before."""
        times = []
        for _ in range(_TIMED_CALLS):
            start = time.perf_counter()
            kernel(*self._inputs, **self._keywords)
            times.append(time.perf_counter() - start)
        return min(times)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0
