"""A run's results as Markdown, and their place in a page."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from contenders import LIBRARIES, OURS
from floors import ALONE, FLOORS, MET, MISSED, NOISE, Timing, judge, ratios, slowdowns
from workloads import SIZES, USUAL_SIZE, WORKS

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"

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


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _title(work: str, ours: str) -> str:
    """A saved run may hold a work that has since gone."""
    return (WORKS[work].title if work in WORKS else work) + ours.removeprefix(OURS)


def _case(t: Timing) -> str:
    size = "" if t.work in WORKS and WORKS[t.work].size else f" at {power(t.size)}"
    return _title(t.work, t.contender) + size


def threads_text(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def ratio_text(ratio: float, limit: float = 1) -> str:
    """In bold if it is under the limit, and then never rounded up to it."""
    text = _figure(ratio)
    return _bold(f"<{limit:g}" if ratio < limit <= float(text) else text, ratio < limit)


def setting(run: Run) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    lines = [f"From `{run.command}` on {run.machine}, with {versions}."]
    if run.absent:
        lines.append(f"Not installed, and so left out: {', '.join(run.absent)}.")
    ceilings = []
    for found in run.ceilings:
        rates = " / ".join(f"{rate / 1e9:.0f}" for rate in found["copy"].values())
        fma = f"{found['fma'] / 1e9:.0f} GFLOP/s"
        ceilings.append(f"{fma} and {rates} GB/s on {threads_text(found['threads'])}")
    sets = " / ".join(power(int(size)) for size in run.ceilings[0]["copy"])
    lines.append(
        f"Ceilings, for float32 FMAs and copies within {sets} bytes: {'; '.join(ceilings)}."
    )
    return "\n".join(lines)


def summary(timings: Sequence[Timing]) -> str:
    """A row for each work: our times on the fewest threads, and each peer's range of ratios."""
    spans: dict[str, dict[str, list[float]]] = {}
    for ours, peer, ratio in ratios(timings):
        if ours.contender == OURS:
            spans.setdefault(ours.work, {}).setdefault(peer.contender, []).append(ratio)
    raced = {contender.split(",")[0] for span in spans.values() for contender in span}
    peers = [library.title for library in LIBRARIES.values() if library.title in raced]

    def cell(work: str, peer: str) -> str:
        parts = []
        for contender, found in sorted(spans.get(work, {}).items()):
            library, _, variant = contender.partition(", ")
            if library == peer:
                ends = dict.fromkeys([ratio_text(min(found)), ratio_text(max(found))])
                parts.append(f"{variant} {' to '.join(ends)}".strip())
        return "; ".join(parts)

    threads = min((t.threads for t in timings), default=1)
    own = {(t.work, t.size): t for t in timings if (t.contender, t.threads) == (OURS, threads)}
    rows = []
    for name, work in WORKS.items():
        if any(t.work == name for t in timings):
            small = None if work.size else own.get((name, SIZES[0]))
            usual = own.get((name, work.size or USUAL_SIZE))
            times = [duration(t.seconds) if t else "" for t in (small, usual)]
            share = _share(usual) if usual else ""
            rows.append([work.title, *times, share, *(cell(name, peer) for peer in peers)])
    header = [
        f"Work, timed on {threads_text(threads)}",
        f"At {power(SIZES[0])}",
        "At the usual size",
    ]
    return markdown([*header, "Of the ceiling", *peers], rows)


def floor_table(timings: Sequence[Timing]) -> str:
    """A floor that holds both on one thread and on all has one row."""
    rows: dict[tuple[str, str, str], list[str]] = {}
    works = {t.work for t in timings}
    for floor, word, ours, peer in (judge(f, timings) for f in FLOORS if f.work in works):
        goal = f"{floor.ratio:g}" + " (an aim)" * floor.aim
        key = (_title(floor.work, floor.ours), " or ".join(floor.peers), goal)
        cell = word
        if ours and peer:
            ratio = ratio_text(peer.seconds / ours.seconds, floor.ratio)
            cell = f"{ratio}, {_bold(word, word == MISSED)}"
        rows.setdefault(key, ["", ""])[floor.parallel] = cell
    most = max((t.threads for t in timings), default=1)
    header = [
        "Work",
        "Against",
        "Floor",
        threads_text(1),
        threads_text(most) if most > 1 else "All threads",
    ]
    return markdown(header, ([*key, *cells] for key, cells in rows.items()))


def losses(timings: Sequence[Timing]) -> str:
    """Every case in which any peer beats any variant of ours, by however little."""
    found = list(ratios(timings))
    if not found:
        return "No peer was run."
    lost: dict[str, list[tuple[Timing, Timing, float]]] = {}
    for ours, peer, ratio in found:
        if ratio < 1:
            lost.setdefault(_title(ours.work, ours.contender), []).append((ours, peer, ratio))
    if not lost:
        return "No peer is faster in any case."
    counts, rows = sorted({t.threads for t in timings}), []
    for title, cases in lost.items():
        cases.sort(key=lambda case: case[2])
        worst, _, least = cases[0]
        places = []
        for count in counts:
            sizes = sorted({ours.size for ours, _, _ in cases if ours.threads == count})
            fixed = sizes and WORKS[worst.work].size
            places.append("loses" if fixed else ", ".join(map(power, sizes)))
        winners = "; ".join(dict.fromkeys(peer.contender for _, peer, _ in cases))
        rows.append([title, *places, ratio_text(least).strip("*"), winners])
    header = ["Work", *(f"On {threads_text(count)}" for count in counts), "Worst ratio"]
    return markdown([*header, "Loses to, worst first"], rows)


def _bold(text: str, loss: bool) -> str:
    return f"**{text}**" if loss else text


def thread_check(timings: Sequence[Timing]) -> str:
    found = list(slowdowns(timings))
    claim = f"No size is slower on several threads than on one, allowing {NOISE:.0%} for noise"
    if not found:
        return f"{claim}: not run."
    if slower := [f"{_case(t)}: {x:.2f} times as long" for t, x in found if x > 1 + NOISE]:
        return (
            f"{claim}: **{MISSED}** in {len(slower)} of {len(found)} cases ({'; '.join(slower)})."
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
            table = markdown(header, [*summary, *zip(columns, *cells, strict=True)])
        else:
            rows = zip(keys, zip(leads, gains, strict=True), cells, strict=True)
            table = markdown(
                ["Threads", "Size", "Lead", "Gain", *columns],
                ([str(threads), power(size), *two, *row] for (threads, size), two, row in rows),
            )
        parts.append(f"### {work.title}\n\n{table}")
    return "\n\n".join(parts)


def comparison(new: Run, old: Run) -> str:
    """Our time now over our time then, for each row that both runs have, worst first."""
    then = {t.key: t.seconds for t in old.timings}
    shared = [(t.seconds / then[t.key], t) for t in new.timings if t.key in then]
    ours = sorted((pair for pair in shared if pair[1].ours), reverse=True)
    if not ours:
        return f"The two runs share no row of {OURS}'s."
    rows = [
        [_case(t), str(t.threads), duration(then[t.key]), duration(t.seconds), f"{ratio:.3f}", mark]
        for ratio, t in ours
        for mark in ["**slower**" if ratio > 1 + NOISE else ""]
    ]
    slower = sum(bool(row[-1]) for row in rows)
    notes = [f"{slower} of {len(rows)} rows are more than {NOISE:.0%} slower."]
    if drift := [ratio for ratio, t in shared if not t.ours]:
        median = statistics.median(drift)
        notes.append(f"As a control, the peers' median time now over then is {median:.3f}.")
    if old.machine != new.machine:
        notes.append(f"The machines differ: {old.machine} then, {new.machine} now.")
    table = markdown(["Work", "Threads", "Then", "Now", "Now / then", "Verdict"], rows)
    return f"{table}\n\n{' '.join(notes)}"


def sections(run: Run) -> dict[str, str]:
    """The generated parts of the page."""
    return {
        "setting": setting(run),
        "summary": summary(run.timings),
        "floors": floor_table(run.timings),
        "losses": f"{losses(run.timings)}\n\n{thread_check(run.timings)}",
    }


def filled(page: str, texts: dict[str, str]) -> str:
    """The page, with each text between its `<!-- name -->` and `<!-- /name -->`."""
    for name, text in texts.items():
        found = re.search(f"<!-- {name} -->(.*?)<!-- /{name} -->", page, re.DOTALL)
        if not found:
            raise ValueError(f"the page has no <!-- {name} --> and <!-- /{name} --> markers")
        page = f"{page[: found.start(1)]}\n{text}\n\n{page[found.end(1) :]}"
    return page
