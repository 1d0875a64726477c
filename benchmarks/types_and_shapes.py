"""Races PyTorch on bfloat16, awkward shapes, and shapes drawn at random. See cases.py."""

from __future__ import annotations

import argparse
import contextlib
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cases
import isolation
import timing
import torch
from tables import PAGE, duration, filled, markdown, ratio_text, threads_text

import simdfrag as sf

PEER = "PyTorch"
RERUNS = 2  # of a case under its floor, by everyone: noise goes, and a real loss stays


class Result(NamedTuple):
    title: str
    op: str
    floor: float | None
    drawn: bool
    seconds: dict[str, float]  # for PyTorch, and for each of our targets, the chosen one first

    @property
    def ratios(self) -> dict[str, float]:
        return {name: self.seconds[PEER] / t for name, t in self.seconds.items() if name != PEER}

    @property
    def ratio(self) -> float:
        return next(iter(self.ratios.values()))


def race(
    case: cases.Case, floor: float, targets: Sequence[str], seconds: float
) -> dict[str, float]:
    ours, theirs = case.calls()
    forms = {f"{PEER} {i}": form for i, form in enumerate(theirs)}
    trial = timing.race(forms, 0)
    calls = dict.fromkeys(targets, ours)
    calls |= {name: forms[name] for name in forms if trial[name] < 2 * min(trial.values())}
    times: dict[str, float] = {}
    with contextlib.ExitStack() as scopes:

        def prepare(name: str) -> None:
            scopes.close()
            if name in targets:
                scopes.enter_context(sf.target(name))

        timing.race(calls, 0, prepare)  # compiles, which would use up the time
        for _ in range(1 + RERUNS):
            for name, t in timing.race(calls, seconds, prepare).items():
                who = name if name in targets else PEER
                times[who] = min(t, times.get(who, t))
            if times[PEER] >= floor * times[targets[0]]:
                break
    return times


def measure(
    only: str, seed: int, draws: int, targets: list[str], seconds: float
) -> Iterator[dict[str, object]]:
    for drawn, group in enumerate([cases.NAMED, cases.drawn(seed, draws)]):
        for case in (case for case in group if re.search(only, case.title)):
            floor = cases.OP_FLOOR if drawn else case.floor
            times = race(case, floor or 0, targets, seconds * (1 if drawn else 5))
            yield Result(case.title, case.op, floor, bool(drawn), times)._asdict()


def named_table(results: Sequence[Result]) -> str:
    def row(r: Result) -> list[str]:
        ratios = [ratio_text(ratio, r.floor or 1) for ratio in r.ratios.values()]
        return [r.title, duration(r.seconds[PEER]), *ratios, f"{r.floor or ''}"]

    targets = [f"`{name}`" for name in results[0].ratios]
    return markdown(["Work", "PyTorch's time", *targets, "Floor"], map(row, results))


def drawn_table(results: Sequence[Result]) -> str:
    def row(name: str, some: Sequence[Result], floor: float) -> list[str]:
        worst = min(some, key=lambda r: r.ratio)
        means = [statistics.geometric_mean(r.ratios[t] for r in some) for t in worst.ratios]
        least = ratio_text(worst.ratio, cases.OP_FLOOR)
        return [name, *(ratio_text(mean, floor) for mean in means), f"{least}: {worst.title}"]

    ops = dict.fromkeys(r.op for r in results)
    rows = [row(op, [r for r in results if r.op == op], cases.OP_FLOOR) for op in ops]
    rows.append(row(f"All {len(results)} cases", results, cases.MEAN_FLOOR))
    means = [f"Geometric mean, `{name}`" for name in results[0].ratios]
    return markdown(["Op", *means, "Least"], rows)


def main(arguments: list[str]) -> None:
    wide = [name for name in sf.targets() if name not in ("scalar", "reference")]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="that the titles of cases must have")
    add("--seed", type=int, default=0, help="of the shapes (default %(default)s)")
    add("--draws", type=int, default=4, help="for each op and type (default %(default)s)")
    add("--targets", nargs="+", choices=sf.targets(), default=wide or ["scalar"])
    add("--threads", type=int, default=1)
    add("--seconds", type=float, default=0.15, help="of racing a drawn case (default %(default)s)")
    add("--docs", action="store_true", help="rewrite the tables in docs/performance.md")
    o = parser.parse_args(arguments)
    results = []
    plan = o.only, o.seed, o.draws, o.targets, o.seconds
    for record in isolation.records(__file__, plan, o.threads):
        results.append(r := Result(**record))
        figures = *(f"{ratio:5.2f}" for ratio in r.ratios.values()), duration(r.seconds[PEER])
        print(*figures, r.title, sep="  ", file=sys.stderr)
    if not results:
        parser.error(f"no case has {o.only!r} in its title")
    setting = (
        f"On {timing.processor()}, {threads_text(o.threads)}, against PyTorch {torch.__version__} "
        f"({torch.backends.cpu.get_cpu_capability()}), with the seed {o.seed}."
    )
    texts = {"shapes setting": setting}
    for drawn, (name, table) in enumerate({"named": named_table, "drawn": drawn_table}.items()):
        if some := [r for r in results if r.drawn == drawn]:
            texts[name] = table(some)
    print(*texts.values(), sep="\n\n")
    if o.docs:
        PAGE.write_text(filled(PAGE.read_text(encoding="utf-8"), texts), encoding="utf-8")


if __name__ == "__main__":
    isolation.serve(measure)
    main(sys.argv[1:])
