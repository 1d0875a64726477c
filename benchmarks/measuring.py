"""Races the contenders at one thread count, in a process made for it: JAX's pool cannot change."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import ceilings
import first_call
import isolation
import numpy as np
from contenders import LIBRARIES, OURS, Call, entries
from floors import ALONE, FLOORS, NOISE, Timing
from timing import race
from workloads import USUAL_SIZE, WORKS, checker

import simdfrag as sf

# A peer that takes longer than this, and is far behind, is timed once unless a floor names it.
SLOW_SECONDS, FAR_BEHIND = 0.1, 4
# A case with a floor is raced this many times as long.
FLOOR_EFFORT = 6
# A case that threads seem to slow is raced again, by everyone: noise goes, and a real loss stays.
RERUNS = 3


class Plan(NamedTuple):
    works: list[str]
    sizes: list[int]
    libraries: list[str]
    threads: int
    seconds: float


def in_new_process(plan: Plan) -> Iterator[dict[str, Any]]:
    """Each record is a timing or the ceilings."""
    return isolation.records(__file__, plan, plan.threads)


def _once(call: Call) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def measure(name: str, size: int, plan: Plan) -> Iterator[Timing]:
    work, threads = WORKS[name], plan.threads
    inputs = work.inputs(size)
    check = checker(work, inputs)
    working_set = sum(x.nbytes for x in inputs)
    calls, errors, times = {}, {}, {}
    sf.set_num_threads(threads)
    for library in plan.libraries:
        for contender, entry in entries(library, name).items():
            call = calls[contender] = entry(*inputs)
            result, times[contender] = _once(call)
            errors[contender] = check(result)
            if contender == OURS:
                working_set += np.asarray(result).nbytes
            del result
            if LIBRARIES[library].compiles:
                times[contender] = _once(call)[1]

    floors = [f for f in FLOORS if (f.work, f.size, f.parallel) == (name, size, threads > 1)]
    ours = [contender for contender in calls if contender.startswith(OURS)]
    needed = {*ours, *(peer for floor in floors for peer in floor.peers)}
    limit = max(SLOW_SECONDS, FAR_BEHIND * min(times.values()))
    calls = {c: call for c, call in calls.items() if c in needed or times[c] <= limit}
    for contender in ours if threads > 1 else ():
        calls[contender + ALONE], errors[contender + ALONE] = calls[contender], errors[contender]

    def prepare(contender: str) -> None:
        sf.set_num_threads(1 if contender.endswith(ALONE) else threads)

    times |= race(calls, plan.seconds * (FLOOR_EFFORT if floors else 1), prepare)
    for _ in range(RERUNS if threads > 1 else 0):
        if any(times[c] > times[c + ALONE] * (1 + NOISE) for c in ours):
            times |= {c: min(t, times[c]) for c, t in race(calls, plan.seconds, prepare).items()}

    least = ceilings.least_seconds(working_set, work.flops(size), threads)
    for contender, seconds in times.items():
        share = None if name == "fragment" or contender.endswith(ALONE) else least / seconds
        yield Timing(name, size, threads, contender, seconds, *errors[contender], share)


def timings(plan: Plan) -> Iterator[Timing]:
    # torch.compile specialises on the first size that it sees, and then compiles once for any
    # size, choosing its threads by the second. So the floors' size is first, and the largest next.
    sizes = sorted(plan.sizes, key=lambda size: (size != USUAL_SIZE, -size))
    for name in plan.works:
        if plan.threads > 1 and name in ("fragment", "first_call"):
            continue
        if name == "first_call":
            for library in (key for key in plan.libraries if LIBRARIES[key].compiles):
                seconds, error, ulps = first_call.measure(library)
                title = LIBRARIES[library].title
                yield Timing(name, USUAL_SIZE, 1, title, seconds, error, ulps, None)
        else:
            only = WORKS[name].size
            for size in [only] if only else sizes:
                yield from measure(name, size, plan)


def _records(plan: Plan) -> Iterator[dict[str, Any]]:
    yield from (timing._asdict() for timing in timings(plan))
    copy = {size: ceilings.copy_rate(size, plan.threads) for size in (1 << 14, 1 << 22, 1 << 28)}
    yield {"threads": plan.threads, "fma": ceilings.fma_rate(plan.threads), "copy": copy}


if __name__ == "__main__":
    isolation.serve(lambda *plan: _records(Plan(*plan)))
