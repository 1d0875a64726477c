"""Races PyTorch on bfloat16, awkward shapes, and shapes drawn at random. See cases.py."""

from __future__ import annotations

import argparse
import contextlib
import math
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import cases
import isolation
import timing
import torch
from floors import NOISE
from tables import PAGE, duration, filled, markdown, ratio_text, threads_text

import simdfrag as sf

PEER = "PyTorch"
RERUNS = 2  # of a case under its floor, by everyone: noise goes, and a real loss stays
HELD_TO = {  # so that a target meets the PyTorch of a CPU that has no more
    "avx2": {
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    }
}


class Result(NamedTuple):
    title: str
    op: str
    floor: float | None
    drawn: bool
    seconds: dict[str, float]  # for the target, for any narrower ones, and for PyTorch

    @property
    def ratio(self) -> float:
        return self.seconds[PEER] / next(iter(self.seconds.values()))


Runs: TypeAlias = dict[str, list[Result]]  # the same cases for each target, the widest first


def race(
    case: cases.Case, floor: float, targets: Sequence[str], seconds: float
) -> dict[str, float]:
    ours, theirs = case.calls()
    forms = {f"{PEER} {i}": form for i, form in enumerate(theirs)}
    trial = timing.race(forms, 0)
    calls = dict.fromkeys(targets, ours)
    calls |= {name: forms[name] for name in forms if trial[name] < 2 * min(trial.values())}
    times = dict.fromkeys([*targets, PEER], math.inf)
    with contextlib.ExitStack() as scopes:

        def prepare(name: str) -> None:
            scopes.close()
            if name in targets:
                scopes.enter_context(sf.target(name))

        timing.race(calls, 0, prepare)  # compiles, which would use up the time
        for _ in range(1 + RERUNS):
            for name, t in timing.race(calls, seconds, prepare).items():
                who = name if name in targets else PEER
                times[who] = min(t, times[who])
            ours_best = min(map(times.__getitem__, targets))
            if times[targets[0]] <= min(times[PEER] / floor, (1 + NOISE) * ours_best):
                break
    return times


def measure(
    only: str, seed: int, draws: int, targets: list[str], seconds: float
) -> Iterator[dict[str, object]]:
    for drawn, group in enumerate([cases.NAMED, cases.drawn(seed, draws)]):
        for case in (case for case in group if re.search(only, case.title)):
            floor = cases.OP_FLOOR if drawn else case.floor
            times = race(case, floor or 1, targets, seconds * (1 if drawn else 5))
            yield Result(case.title, case.op, floor, bool(drawn), times)._asdict()


def named_table(runs: Runs) -> str:
    def row(results: Sequence[Result]) -> list[str]:
        title, floor = results[0].title, results[0].floor
        cells = (
            f"{ratio_text(r.ratio, floor or 1)} ({duration(r.seconds[PEER])})" for r in results
        )
        return [title, *cells, f"{floor or ''}"]

    header = ["Work", *(f"`{name}`" for name in runs), "Floor"]
    return markdown(header, map(row, zip(*runs.values(), strict=True)))


def drawn_table(runs: Runs) -> str:
    def row(name: str, ops: Sequence[str], floor: float) -> Iterator[str]:
        yield name
        for results in runs.values():
            ratios = [r.ratio for r in results if r.op in ops]
            yield ratio_text(statistics.geometric_mean(ratios), floor)
            yield ratio_text(min(ratios), cases.OP_FLOOR)

    first = next(iter(runs.values()))
    ops = [*dict.fromkeys(r.op for r in first)]
    rows = [[*row(op, [op], cases.OP_FLOOR)] for op in ops]
    rows.append([*row(f"All {len(first)} cases", ops, cases.MEAN_FLOOR)])
    columns = (f"`{name}`, {figure}" for name in runs for figure in ("geometric mean", "least"))
    return markdown(["Op", *columns], rows)


def width_check(target: str, results: Sequence[Result]) -> str:
    slower = [
        f"{r.title} ({r.seconds[target] / best:.2f} times)"
        for r in results
        if r.seconds[target]
        > (1 + NOISE) * (best := min(t for n, t in r.seconds.items() if n != PEER))
    ]
    verdict = f"missed by {'; '.join(slower)}" if slower else f"met in all {len(results)} cases"
    return (
        f"No op is slower on `{target}` than on a narrower target, allowing {NOISE:.0%}: {verdict}."
    )


def sections(runs: Runs) -> Iterator[tuple[str, str]]:
    for drawn, (name, table) in enumerate({"named": named_table, "drawn": drawn_table}.items()):
        some = {target: [r for r in found if r.drawn == drawn] for target, found in runs.items()}
        if all(some.values()):
            yield name, table(some)
    if len(runs) > 1:
        yield "widths", width_check(*next(iter(runs.items())))


def main(arguments: list[str]) -> None:
    wide = [name for name in sf.targets() if name not in ("scalar", "reference")]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="that the titles of cases must have")
    add("--seed", type=int, default=0, help="of the shapes (default %(default)s)")
    add("--draws", type=int, default=4, help="for each op and type (default %(default)s)")
    add(
        "--targets",
        nargs="+",
        choices=sf.targets(),
        default=wide or ["scalar"],
        help="widest first",
    )
    add("--threads", type=int, default=1)
    add("--seconds", type=float, default=0.15, help="of racing a drawn case (default %(default)s)")
    add("--docs", action="store_true", help="rewrite the tables in docs/performance.md")
    o = parser.parse_args(arguments)
    runs: Runs = {target: [] for target in o.targets}
    for i, (target, results) in enumerate(runs.items()):
        plan = o.only, o.seed, o.draws, o.targets[i:], o.seconds
        for record in isolation.records(__file__, plan, o.threads, **HELD_TO.get(target, {})):
            results.append(r := Result(**record))
            print(f"{r.ratio:5.2f} {target} {r.title}", file=sys.stderr)
        if not results:
            parser.error(f"no case has {o.only!r} in its title")
    setting = (
        f"On {timing.processor()}, {threads_text(o.threads)}, against PyTorch {torch.__version__}, "
        f"with the seed {o.seed}."
    )
    texts = {"shapes setting": setting, **dict(sections(runs))}
    print(*texts.values(), sep="\n\n")
    if o.docs:
        PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), texts), encoding="utf-8")


if __name__ == "__main__":
    isolation.serve(measure)
    main(sys.argv[1:])
