"""A run's results as Markdown, and their place in a page."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from contenders import LIBRARIES, OURS
from floors import ALONE, FLOORS, MET, MISSED, NOISE, Timing, judge, slowdowns
from workloads import WORKS

LEGEND = """\
A cell is the best time, the normwise relative error against float64, and the share of the ceiling.
The ceiling is the time to copy as many bytes as the inputs and the result hold, between buffers
that exist already, or for products the time of their FMAs if that is longer. Work that mostly
reads can pass 100%. The lead is the fastest peer's time over simdfrag's, and a loss is in bold.

Each thread count is a process of its own, run minutes from the other, so their rows do not compare.
The gain does: it is simdfrag's time on one thread over that on all, in the same race."""


class Run(NamedTuple):
    command: str
    machine: str
    versions: dict[str, str]
    absent: list[str]
    ceilings: list[dict[str, Any]]
    timings: list[Timing]


def duration(seconds: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next((pair for pair in units if seconds >= pair[0]), (1e-9, "ns"))
    return f"{_figure(seconds / scale)} {unit}"


def power(size: int) -> str:
    return f"2^{size.bit_length() - 1}"


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _error(error: float) -> str:
    return f"{error:.1e}".replace("e-0", "e-") if error else "0"


def _share(t: Timing) -> str:
    if t.share is None:
        return ""
    return f"{t.share:.0%}" if t.share >= 0.01 else "<1%"


def _cell(t: Timing | None) -> str:
    return " · ".join(filter(None, [duration(t.seconds), _error(t.error), _share(t)])) if t else ""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _case(t: Timing) -> str:
    size = "" if WORKS[t.work].size else f" at {power(t.size)}"
    return WORKS[t.work].title + t.contender.removeprefix(OURS) + size


def setting(run: Run) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    text = f"From `{run.command}` on {run.machine}, with {versions}."
    if run.absent:
        text += f" Not installed, and so left out: {', '.join(run.absent)}."
    sets = [f"Copy within {power(int(size))} bytes" for size in run.ceilings[0]["copy"]]
    rows = (
        [str(found["threads"]), f"{found['fma'] / 1e9:.0f} GFLOP/s"]
        + [f"{rate / 1e9:.0f} GB/s" for rate in found["copy"].values()]
        for found in run.ceilings
    )
    return f"{text}\n\n{_table(['Threads', 'Float32 FMA', *sets], rows)}"


def floor_table(timings: Sequence[Timing]) -> str:
    rows, works = [], {t.work for t in timings}
    for floor, word, ours, peer in (judge(f, timings) for f in FLOORS if f.work in works):
        title = WORKS[floor.work].title + floor.ours.removeprefix(OURS)
        goal = f"{floor.ratio:g}" + " (an aim)" * floor.aim
        against = " or ".join(floor.peers)
        if not (ours and peer):
            threads = "all" if floor.parallel else "1"
            rows.append([title, threads, against, "", "", "", "", "", goal, word])
            continue
        if len(floor.peers) > 1:
            others = " and ".join(name for name in floor.peers if name != peer.contender)
            against = f"{peer.contender} (faster than {others})"
        ulps = " / ".join(
            f"{t.ulps:.4g}" if t.ulps < 100 else f"{t.ulps:.0f}" for t in (ours, peer)
        )
        errors = f"{_error(ours.error)} / {_error(peer.error)}"
        times = f"{duration(ours.seconds)} / {duration(peer.seconds)}"
        ratio, verdict = _figure(peer.seconds / ours.seconds), _bold(word, word == MISSED)
        row = [title, str(ours.threads), against, times, errors, ulps, _share(ours)]
        rows.append([*row, ratio, goal, verdict])
    header = ["Work", "Threads", "Against", "Time, ours / theirs", "Normwise error", "Max ulp"]
    return _table([*header, "Our share of the ceiling", "Ratio", "Floor", "Verdict"], rows)


def _bold(text: str, loss: bool) -> str:
    return f"**{text}**" if loss else text


def thread_check(timings: Sequence[Timing]) -> str:
    found = list(slowdowns(timings))
    claim = f"No size is slower on several threads than on one, allowing {NOISE:.0%} for noise"
    if not found:
        return f"{claim}: not run."
    slower = [f"- {_case(t)}: {x:.2f} times as long" for t, x in found if x > 1 + NOISE]
    if slower:
        return f"{claim}: **{MISSED}** in {len(slower)} of {len(found)} cases.\n\n" + "\n".join(
            slower
        )
    return f"{claim}: {MET} in all {len(found)} cases."


def _lead(case: Sequence[Timing]) -> str:
    ours = next(t.seconds for t in case if t.contender == OURS)
    peers = [t.seconds for t in case if not t.contender.startswith(OURS)]
    return _bold(_figure(min(peers) / ours), min(peers) < ours) if peers else ""


def size_tables(timings: Sequence[Timing]) -> str:
    parts, titles = [LEGEND], [library.title for library in LIBRARIES.values()]
    gain = {
        (t.work, t.threads, t.size): _bold(_figure(1 / ratio), ratio > 1 + NOISE)
        for t, ratio in slowdowns(timings)
        if t.contender == OURS
    }
    for name, work in WORKS.items():
        cases: dict[tuple[int, int], dict[str, Timing]] = {}
        for t in timings:
            if t.work == name and not t.contender.endswith(ALONE):
                cases.setdefault((t.threads, t.size), {})[t.contender] = t
        if not cases:
            continue
        columns = sorted(
            {contender for case in cases.values() for contender in case},
            key=lambda contender: (titles.index(contender.split(",")[0]), contender),
        )
        keys = sorted(cases)
        leads = [_lead(list(cases[key].values())) for key in keys]
        gains = [gain.get((name, *key), "") for key in keys]
        cells = [[_cell(cases[key].get(contender)) for contender in columns] for key in keys]
        if work.size:  # few cases and many contenders
            header = ["Threads", *(str(threads) for threads, _ in keys)]
            summary = ["Lead", *leads], ["Gain", *gains]
            table = _table(header, [*summary, *zip(columns, *cells, strict=True)])
        else:
            rows = zip(keys, zip(leads, gains, strict=True), cells, strict=True)
            table = _table(
                ["Threads", "Size", "Lead", "Gain", *columns],
                ([str(threads), power(size), *two, *row] for (threads, size), two, row in rows),
            )
        parts.append(f"### {work.title}\n\n{table}")
    return "\n\n".join(parts)


def sections(run: Run) -> dict[str, str]:
    return {
        "setting": setting(run),
        "floors": f"{floor_table(run.timings)}\n\n{thread_check(run.timings)}",
        "sizes": size_tables(run.timings),
    }


def filled(page: str, texts: dict[str, str]) -> str:
    """The page, with each text between its `<!-- name -->` and `<!-- /name -->`."""
    for name, text in texts.items():
        found = re.search(f"<!-- {name} -->(.*?)<!-- /{name} -->", page, re.DOTALL)
        if not found:
            raise ValueError(f"the page has no <!-- {name} --> and <!-- /{name} --> markers")
        page = f"{page[: found.start(1)]}\n\n{text}\n\n{page[found.end(1) :]}"
    return page
