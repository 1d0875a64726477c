"""Reports as text, JSON and HTML. They are built by hand, so every figure is known."""

import dataclasses
import json
import os
import re
from html.parser import HTMLParser
from math import inf, nan

import pytest

from simdfrag.accuracy.reports import plots
from simdfrag.accuracy.reports.report import Report
from simdfrag.accuracy.reports.results import KINDS, Element, Errors, Finding

WORST = Element(0, (7,), -inf, 300.0, inf, (nan, None))
ERRORS = {
    "count": 100_000,
    "max_ulp": inf,
    "mean_ulp": 0.375,
    "percentiles": {50.0: 0.25, 99.9: 12.5},
    "correctly_rounded": 0.99999,
    "max_abs": 0.125,
    "normwise": 0.0625,
    "new_nans": 3,
    "new_infs": 4,
    "worst_elements": (WORST,),
    "histogram": ((0.5, 99_990), (1.0, 0), (2.0, 3), (4.0, 0), (inf, 7)),
    "samples": ((0.0, 0.0), (1.0, 2.0), (2.0, inf), (nan, 0.0)),
}
MARKUP = "</title><img src=x>&amp;\x1b[2J\x9b\r\u202e\udc80"


def report_on(file, source="y = x * x", name="square", op="multiply"):
    file = str(file)
    return Report(
        **ERRORS,
        name=name,
        target="scalar",
        dtypes=("half",),
        findings=(Finding("overflow", op, file, 5, source, 1234, WORST),),
        roundings=tuple(Finding("rounding", "add", file, 20, "", 1, WORST) for _ in range(7)),
        narrowing=Errors(**ERRORS | {"max_ulp": 41.5}),
        sites=((file, 4), (file, 5), (file, 20)),
    )


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_text():
    report = report_on("f.py")
    text = str(report)
    assert repr(report) == text
    for words in (
        "square on scalar, 100,000 elements of half",
        "0.375 ulp",
        "50%: 0.25, 99.9%: 12.5",
        "99.99%",
        str(WORST),
        "apart from the above: max 41.5 ulp",
        "f.py:5: overflow in multiply, 1,234 elements",
        "> y = x * x",
        "too large",
        "f.py:20: add, 1 element,",
        "and 2 more",
    ):
        assert words in text
    sound = str(dataclasses.replace(report, findings=(), roundings=(), narrowing=None))
    assert "No findings" in sound
    assert "Narrowing" not in sound
    assert "roundings" not in sound


def test_each_kind_has_its_own_cause_and_hint():
    findings = tuple(Finding(kind, "add", "f.py", 1, "", 1, WORST) for kind in KINDS)
    text = str(dataclasses.replace(report_on("f.py"), findings=findings))
    assert len(set(re.findall(r"(?m)^  (?:cause|hint) +(.+)", text))) == 2 * len(KINDS)


def test_json_is_strict_and_whole(tmp_path):
    text = report_on("f.py", name=MARKUP).to_json(tmp_path / "r.json")
    assert (tmp_path / "r.json").read_text() == text
    data = json.loads(text, parse_constant=pytest.fail)
    fields = {field.name for field in dataclasses.fields(Report)}
    assert data.keys() == {"format", "version", "blame", *fields}
    assert (data["version"], data["name"], data["max_ulp"]) == (1, MARKUP, "Infinity")
    assert data["percentiles"] == {"50": 0.25, "99.9": 12.5}
    example = data["findings"][0]["example"]
    assert (example["actual"], example["inputs"]) == ("-Infinity", ["NaN", None])
    assert data["narrowing"]["max_ulp"] == 41.5


def test_page_annotates_the_source_and_stands_alone(tmp_path):
    source = tmp_path / "f.py"
    source.write_text("".join(f"line_{n}_\n" for n in range(1, 22)))
    report = report_on(source)
    text = report.to_html(tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text() == text
    assert report._repr_html_() in text
    assert [*map(int, re.findall(r"line_(\d+)_", text))] == [*range(2, 8), *range(18, 22)]
    assert re.search(r'class="blamed"><td>5<.*line_5_.*overflow in multiply', text)
    page = Page(text)
    assert page.tags.count("svg") == 2
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert "url(" not in text
    assert "Left out: 1 " in page.text


def test_names_and_source_are_escaped(tmp_path):
    shown = r"</title><img src=x>&amp;\x1b[2J\x9b\r\u202e\udc80"
    report = report_on(MARKUP, MARKUP, MARKUP, MARKUP)
    page = Page(report.to_html(tmp_path / "r.html"))
    assert page.tags == Page(report_on("missing.py").to_html()).tags
    for text in (str(report), page.text):
        assert text.replace("\n", "").isprintable()
        assert text.count(shown) >= 4
    (tmp_path / "f.py").write_text("# <img src=x>\x1b\n" * 9)
    page = Page(report_on(tmp_path / "f.py").to_html())
    assert "img" not in page.tags
    assert r"# <img src=x>\x1b" in page.text


@pytest.mark.parametrize("method", [Report.to_json, Report.to_html])
def test_a_failed_write_keeps_the_old_file(method, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left")

    (path := tmp_path / "r").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        method(report_on("f.py"), path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def dots(svg):
    paths = re.findall(r'class="dots (\w+)" d="(.*?)"', svg)
    return sorted(
        (int(x), int(y), tone) for tone, d in paths for x, y in re.findall(r"M(\S+) (\S+?)h0", d)
    )


def test_scatter_puts_larger_errors_higher():
    xs, ys, tones = zip(*dots(plots.scatter(ERRORS["samples"])), strict=True)
    assert xs[1] - xs[0] == xs[2] - xs[1] > 0
    assert ys[0] > ys[1] > ys[2]
    assert tones == ("good", "bad", "bad")


@pytest.mark.parametrize(
    "inputs",
    [[0], [3, 3], [5e-324, 1e-320], [-1.7e308, 1.7e308], [-1e308, 1e-300, 1], [1, 1 + 2**-52]],
)
@pytest.mark.parametrize("ulps", [0, 0.5, 21, 1.7e308, inf])
def test_scatter_keeps_extremes_in_the_frame(inputs, ulps):
    found = dots(plots.scatter([(x, ulps) for x in inputs]))
    assert found
    assert all(
        plots.LEFT <= x <= plots.RIGHT and plots.TOP <= y <= plots.BOTTOM for x, y, _ in found
    )


def test_histogram_merges_bins_and_loses_no_element():
    bins = [*((2.0**e, e + 2) for e in range(-1, 60)), (inf, 5)]
    counts = [*map(int, re.findall(r"ulp: (\d+)<", plots.histogram(bins)))]
    assert len(counts) <= plots.BARS
    assert sum(counts) == sum(count for _, count in bins)
    assert counts[:2] == [1, 2]
    assert counts[-1] == 5
