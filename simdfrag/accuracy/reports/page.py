"""A report as HTML that needs nothing else: no script, and no other file."""

from __future__ import annotations

import html
import linecache
import math
import re
from collections.abc import Iterable, Iterator

from . import plots, wording
from .results import Contents, Finding

CONTEXT = 2
"""The lines shown on each side of one that ran."""

# In a notebook, the rules must stay inside the report and suit a light or a dark theme.
_RULES = {
    "": "font:15px/1.45 system-ui,sans-serif;max-width:960px;overflow-wrap:anywhere",
    "h1": "font-size:1.6em;margin:0",
    "h2": "font-size:1.15em;margin:1.5em 0 .5em",
    "p": "margin:.3em 0",
    "code": "font:13px/1.6 ui-monospace,monospace;white-space:pre-wrap;background:none",
    ".quiet": "opacity:.7",
    ".figures": "display:grid;grid-template-columns:repeat(3,1fr);gap:8px;margin:10px 0",
    ".figures .wide": "grid-column:span 2",
    ".figures div": "background:#8881;border-radius:6px;padding:6px 12px",
    ".figures span": "display:block;font-size:.85em",
    ".finding": "border-left:4px solid #d9480f;background:#8881;padding:6px 14px;margin:10px 0",
    ".partial": "border-left:4px solid #f0b000;background:#8881;padding:6px 14px;margin:10px 0",
    "mark": "background:#d9480f;color:white;border-radius:3px;padding:0 2px",
    "table": "border-collapse:collapse;margin:0;font-size:inherit;table-layout:auto",
    "td": "padding:1px 16px 1px 0;text-align:left;vertical-align:baseline",
    "td:first-child": "white-space:nowrap;opacity:.7",
    ".source": "width:100%;background:#8881;margin-bottom:10px",
    ".source td:first-child": "width:1%;padding-left:12px;text-align:right",
    ".source .blamed": "background:#d9480f30",
    ".source .rounded": "background:#f0b00028",
    ".note": "font-size:.85em;font-weight:600",
    ".plots": "display:grid;grid-template-columns:repeat(auto-fit,minmax(300px,1fr));gap:0 24px",
    "svg": "width:100%;height:auto",
    "text": "font-size:12px;fill:currentColor",
    ".rule": "stroke:#8884",
    ".good": "color:#2f7fd1;fill:currentColor",
    ".bad": "color:#d9480f;fill:currentColor",
    ".dots": "stroke:currentColor;stroke-width:4;stroke-linecap:round;opacity:.75",
}
_STYLE = "".join(f".simdfrag-report {selector}{{{rule}}}" for selector, rule in _RULES.items())
_OP = re.compile(r"\w+|[-+*/%@<>=!]+|.")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def document(report: Contents) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width,initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>Accuracy of {_escape(report.name)}</title></head>\n"
        '<body style="max-width:960px;margin:24px auto;padding:0 16px">\n'
        f"{fragment(report)}\n</body></html>\n"
    )


def fragment(report: Contents) -> str:
    body = "\n".join(_sections(report))
    # The other two classes stop a notebook from typesetting what lies between dollar signs.
    classes = "simdfrag-report tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_STYLE}</style>\n{body}\n</div>'


def _escape(text: str) -> str:
    return html.escape(wording.printable(text))


def _tag(name: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{name}{attribute}>{_escape(text)}</{name}>"


def _table(rows: Iterable[Iterable[str]]) -> str:
    cells = ("".join(_tag("td", cell) for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def _sections(report: Contents) -> Iterator[str]:
    yield _tag("h1", report.name) + _tag("p", wording.subject(report), "quiet")
    if not report.errors.count:
        return
    yield '<div class="figures">'
    for label, value in wording.statistics(report.errors):
        style = "wide" if label == "percentiles" else ""
        yield f'<div class="{style}">{_tag("span", label, "quiet")}{_tag("b", value)}</div>'
    yield "</div>"
    if report.narrowing:
        yield _tag("p", f"{wording.NARROWING}: {wording.narrowing(report.narrowing)}")
    yield from (
        _tag("p", f"{label.capitalize()}: {text}") for label, text in wording.outputs(report)
    )
    yield from _layers(report)
    yield from _findings(report)
    yield from _source(report)
    yield from _plots(report)
    yield _tag("h2", "Worst elements")
    yield _table((f"{wording.ulps(e.ulp)} ulp", str(e)) for e in report.errors.worst_elements)


def _layers(report: Contents) -> Iterator[str]:
    if not report.layers:
        return
    blamed = {finding.module for finding in report.findings}
    names = [_escape(wording.module_name(layer.module)) for layer in report.layers]
    marks = [layer.module in blamed for layer in report.layers]
    errors, rooms = ([getattr(x, name) for x in report.layers] for name in ("error", "headroom"))
    yield _tag("h2", "Layer by layer")
    yield f'<div class="plots"><div>{plots.by_layer("normwise error", errors, names, marks)}'
    yield _tag("p", "The error of each module's result. Orange ones have a finding.", "quiet")
    tight = [room < 1 for room in rooms]
    yield f"</div><div>{plots.by_layer('headroom to overflow', rooms, names, tight)}"
    yield _tag("p", "How far its values could grow. Orange ones overflow.", "quiet")
    rows = [("Module", "Class", "Error", "Headroom", "Effect on the output")]
    rows += (
        (
            wording.module_name(x.module),
            x.kind,
            wording.percent(x.error),
            f"{x.headroom:.3g}",
            f"{x.effect:.1e}",
        )
        for x in report.layers
    )
    summary = _tag("summary", f"All {wording.counted(len(report.layers), 'module')}")
    yield f"</div></div><details>{summary}{_table(rows)}</details>"


def _findings(report: Contents) -> Iterator[str]:
    yield _tag("h2", "Findings")
    if report.untracked:
        lines = "".join(_tag("p", line, "quiet") for line in wording.untracked(report))
        yield f'<div class="partial">{_tag("b", wording.PARTIAL)}{lines}</div>'
    if not report.findings:
        yield _tag("p", wording.no_findings(report))
    for finding in report.findings:
        title = _tag("b", wording.title(finding))
        yield f'<div class="finding"><p>{title}: {_escape(wording.extent(finding))}</p>'
        yield _tag("p", wording.place(finding), "quiet")
        yield f"<p>{_marked(finding)}</p>"
        yield f"{_table(wording.details(finding))}</div>"
    if report.roundings:
        yield _tag("h2", wording.roundings_heading(report))
        yield from (_tag("p", line) for line in wording.roundings(report))


def _marked(finding: Finding) -> str:
    """The source, with the op picked out."""
    source, start = finding.source.strip(), wording.marker(finding)
    if start is None or not (op := _OP.match(source, start)):
        return _tag("code", source.expandtabs(4))
    before, after = (_escape(part.expandtabs(4)) for part in (source[:start], source[op.end() :]))
    return f"<code>{before}{_tag('mark', op[0])}{after}</code>"


def _source(report: Contents) -> Iterator[str]:
    marked = (*report.findings, *report.roundings)
    sites = [*report.sites, *((f.file, f.line) for f in marked)]
    if sites:
        yield _tag("h2", "Source")
    for file in dict.fromkeys(file for file, _ in sites):
        ran = {line for name, line in sites if name == file}
        near = {line + step for line in ran for step in range(-CONTEXT, CONTEXT + 1)}
        texts = {n: text for n in near if (text := linecache.getline(file, n))}
        last = None
        yield f'{_tag("p", file, "quiet")}<table class="source">'
        for number in sorted(ran | texts.keys()):
            here = [f for f in marked if (f.file, f.line) == (file, number)]
            text = texts.get(number) or (here and here[0].source) or "(source not available)"
            if last is not None and number > last + 1:
                yield "<tr><td>&#8942;</td><td></td></tr>"
            last = number
            style = "" if number in ran else "quiet"
            if here:
                style = "rounded" if here[0].kind == "rounding" else "blamed"
            code = _tag("code", text.rstrip().expandtabs(4))
            notes = "".join(
                _tag("div", f"{wording.title(f)}: {wording.extent(f)}", "note") for f in here
            )
            yield f'<tr class="{style}"><td>{number}</td><td>{code}{notes}</td></tr>'
        yield "</table>"


def _plots(report: Contents) -> Iterator[str]:
    shown = sum(math.isfinite(value) for value, _ in report.errors.samples)
    caption = (
        f"{shown:,} of {wording.counted(report.errors.count, 'element')}. The input is the first "
        "argument that lines up with the result, or else the reference."
    )
    if left_out := len(report.errors.samples) - shown:
        caption += f" Left out: {left_out:,} whose input is not finite."
    yield f'<div class="plots"><div>{_tag("h2", "Error against input")}'
    yield f"{plots.scatter(report.errors.samples)}{_tag('p', caption, 'quiet')}</div>"
    yield f"<div>{_tag('h2', 'Histogram of ulps')}{plots.histogram(report.errors.histogram)}"
    yield f"{_tag('p', 'All elements. Orange is more than 1 ulp off.', 'quiet')}</div></div>"
