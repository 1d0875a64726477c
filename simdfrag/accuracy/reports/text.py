"""A report as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from . import wording
from .results import Contents, Finding


def render(report: Contents) -> str:
    return "\n".join(map(wording.printable, _lines(report)))


def _table(rows: Sequence[tuple[str, str]], indent: int) -> list[str]:
    width = max(len(label) for label, _ in rows)
    return [f"{'':{indent}}{label:<{width}}  {value}" for label, value in rows]


def _lines(report: Contents) -> Iterator[str]:
    yield f"{report.name} {wording.subject(report)}"
    if not report.errors.count:
        return
    worst = "worst", str(report.errors.worst)
    yield from _table([*wording.statistics(report.errors), worst, *wording.outputs(report)], 2)
    if report.narrowing:
        yield from ("", f"{wording.NARROWING}: {wording.narrowing(report.narrowing)}")
    if report.untracked:
        yield from ("", f"{wording.PARTIAL}:")
        yield from (f"  {line}" for line in wording.untracked(report))
    if not report.findings:
        yield from ("", wording.no_findings(report))
    for finding in report.findings:
        yield ""
        yield from placed(finding)
        yield from _table(wording.details(finding), 2)
    if report.roundings:
        yield from ("", f"{wording.roundings_heading(report)}:")
        yield from (f"  {line}" for line in wording.roundings(report))


def placed(finding: Finding) -> Iterator[str]:
    """What it is, its line, and a mark under the op."""
    yield f"{wording.place(finding)}: {wording.title(finding)}, {wording.extent(finding)}"
    if finding.source:
        yield f"  > {finding.source.strip().expandtabs(4)}"
    if (place := wording.marker(finding)) is not None:
        before = wording.printable(finding.source[:place].expandtabs(4))
        yield f"    {'':{cell_len(before)}}^"
