"""`tune`: mends a kernel or a program by widening or fusing a few of its ops."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends.choice import current_target
from ...interop.arrays import element_type
from ...ir.dtypes import FLOAT64, HALF, NDArray
from ...ir.nodes import Location
from ...jit.kernel import Kernel
from ...jit.program import Program
from ...lang import caller
from ...runtime.fp_mode import default_arithmetic, in_default_mode
from ..checking import call_of, where_they_are
from ..subjects.base import Call, grid_of, traced_function
from .cases import Cases
from .editing import ChangeSet, Tunable, edited, survey, with_body
from .limits import limits_of
from .search import Changes, Score, Search
from .tuned import Edit, Measurement, TunedKernel, TunedProgram, TuneError, Tuning

SAMPLE = 1024
"""How many of the worst elements join the search after each run over all the inputs."""


@in_default_mode
def tune(
    kernel: Callable[..., object],
    /,
    *inputs: Any,
    max_ulp: float = 1,
    dtype: Any = HALF.numpy,
    **keywords: Any,
) -> TunedKernel | TunedProgram:
    """A kernel, or `program[grid]`, with few ops widened to float32 or fused so that a bound holds.

    On these inputs, and the current target, no result is more than `max_ulp` from float64. Raises
    `TuneError`, which holds the closest as `.best`, if it finds no such edits, or if a type cannot
    hold the state that is stored in it. `dtype` and `reference=` are as in `check`.
    """
    traced = traced_function(kernel)
    if isinstance(kernel, TunedProgram):
        kernel = kernel[kernel._grid]
    elif isinstance(kernel, Program):
        raise TypeError(f"a program needs a grid: tune {kernel.__name__}[grid]")
    if not isinstance(traced, Kernel | Program):
        raise TypeError(f"tune takes an @sf.kernel or program[grid], not {kernel!r}")
    if not isinstance(max_ulp, numbers.Real):
        raise TypeError(f"max_ulp must be a number, not {max_ulp!r}")
    if not 0 <= max_ulp < math.inf:
        raise ValueError(f"max_ulp must be finite and zero or more, not {max_ulp}")
    if "out" in keywords:
        raise TypeError("tune compares the values that a kernel returns, so it takes no out=")
    if not element_type(dtype).is_float:
        raise TypeError(f"dtype must be a float type, not {element_type(dtype)}")
    original = traced.original if isinstance(traced, TunedKernel | TunedProgram) else traced
    narrow, grid = element_type(dtype), grid_of(kernel)
    is_ours = "reference" not in original._signature.parameters
    reference = keywords.pop("reference", None) if is_ours else None
    call = call_of(original[grid] if isinstance(original, Program) else original, inputs, keywords)
    # Candidates may lose numbers, and the result gives its own warnings of those.
    with default_arithmetic(), caller.muted(), where_they_are([*inputs, *keywords.values()]):
        call = call._replace(narrow=None if narrow is FLOAT64 else narrow, reference=reference)
        found = _tune(original, call, float(max_ulp))
    if isinstance(original, Program):
        tuned: TunedKernel | TunedProgram = TunedProgram(original, *found, grid)
    else:
        tuned = TunedKernel(original, *found)
    if not tuned._tuning.is_safe:
        raise TuneError(tuned)
    return tuned


def _tune(original: Tunable, call: Call, bound: float) -> tuple[ChangeSet, Tuning]:
    all_cases = Cases.of(call)
    errors = all_cases.errors(original)
    before = after = Measurement(_largest(errors), all_cases.seconds(original))
    chosen, edits = ChangeSet((), ()), list[Edit]()
    if before.max_ulp > bound:
        possible = survey(original, all_cases.inputs, {**call.keywords})
        sites = tuple(site._replace(loc=Location(*site.loc)) for site in possible.sites)

        @functools.lru_cache(4)
        def candidate(changes: Changes) -> Tunable:
            return with_body(original, edited(original, ChangeSet(sites, tuple(changes))))

        def search_on(cases: Cases) -> Search:
            return Search(possible, lambda changes: _score(cases.trial(candidate(changes))))

        score, changes, search = _best(all_cases, errors, bound, candidate, search_on)
        without = {c: _ulps(search.score(changes - g)) for g in search.groups(changes) for c in g}
        for change in sorted(changes):
            (op, loc, _), kind = sites[change.site], "widen" if change.product < 0 else "fuse"
            edits.append(Edit(kind, op, *loc, loc.text, without[change]))
        if changes:
            chosen = ChangeSet(sites, tuple(sorted(changes)))
            after = Measurement(_ulps(score), all_cases.seconds(candidate(changes)))
    limits = limits_of(original, all_cases, is_within=after.max_ulp <= bound)
    notes = tuple(f"{loc}: {why}" for loc, why in all_cases.subject.untracked.items())
    if after.max_ulp > bound:
        notes += tuple(
            f"{site.loc}: no edit takes {site.op} off the {site.unit.generation} tensor core, "
            f"or widens its {site.unit.inputs} operands"
            for site in all_cases.subject.survey.sites
            if site.unit
        )
    return chosen, Tuning(bound, current_target(), tuple(edits), before, after, limits, notes)


def _best(
    all_cases: Cases,
    errors: NDArray,
    bound: float,
    candidate: Callable[[Changes], Tunable],
    search_on: Callable[[Cases], Search],
) -> tuple[Score, Changes, Search]:
    """Searches on a sample, runs the answer on everything, and adds what that gets wrong."""
    best: tuple[Score, Changes] = _score(errors), frozenset()
    chosen = np.arange(0, errors.size, max(errors.size // SAMPLE, 1))
    cases, search, reachable = None, search_on(all_cases), bound
    while _largest(errors) > reachable:
        wrong = np.flatnonzero(errors > reachable)
        if len(wrong) > SAMPLE:
            wrong = wrong[np.argpartition(errors[wrong], -SAMPLE)[-SAMPLE:]]
        if cases is all_cases or (cases and np.isin(wrong, chosen).all()):
            break  # the target differs from the reference, as libm may
        chosen = np.union1d(chosen, wrong)
        search = search_on(cases := all_cases.sample(chosen))
        changes = search.run(bound)
        reachable = max(bound, _ulps(search.score(changes)))
        errors = all_cases.errors(candidate(changes))
        if (score := _score(errors)) < best[0]:
            best = score, changes
    return *best, search


def _largest(errors: NDArray) -> float:
    return float(errors.max(initial=0))


def _score(errors: NDArray) -> Score:
    infinite = np.isinf(errors)
    return Score(int(infinite.sum()), float(errors.max(initial=0, where=~infinite)))


def _ulps(score: Score) -> float:
    return math.inf if score.infinite else score.largest
