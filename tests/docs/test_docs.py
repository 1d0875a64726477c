"""The Python blocks of each page run, in order, as one script, and the op page is current."""

import inspect
import re
import runpy

import pytest
from support import ROOT, later
from support.pages import script_of

import simdfrag as sf
from simdfrag.backends.cpu.kernels import MAX_OPERANDS
from simdfrag.lang.memory import MAX_SCRATCH_BYTES
from simdfrag.lang.trace import MAX_NODES
from simdfrag.lang.value import MAX_LANES
from tools import generate_ops

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def is_heavy(page):
    """Whether it needs a large library, or takes as long as all the other pages together."""
    libraries = re.search(r"(?m)^\s*(import|from) (torch|jax|dask)\b", script_of(page))
    return libraries or page.name == "sweeps.md"


EXAMPLES = [later(page) if is_heavy(page) else page for page in PAGES if script_of(page).strip()]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / f"{page.stem}.py"
    script.write_text(script_of(page))
    runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_op_page_is_current():
    current = generate_ops.PAGE.read_text() == generate_ops.render()
    assert current, "docs/reference/ops.md is stale: run `python tools/generate_ops.py`"


def test_op_page_has_every_public_function():
    first_cells = re.findall(r"(?m)^\| (.*?) \|", generate_ops.PAGE.read_text())
    listed = set(re.findall(r"`([\w.]+)", " ".join(first_cells)))
    public = {
        prefix + name
        for prefix, module in [("", sf), ("accuracy.", sf.accuracy)]
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    assert public - listed == set(), "add these to a section in tools/generate_ops.py"


def test_stated_limits_are_the_real_ones():
    table = (ROOT / "docs/reference/limits.md").read_text()
    stated = [int(cell.replace(",", "")) for cell in re.findall(r"\| ([\d,]+) \|", table)]
    assert stated == [MAX_LANES, MAX_NODES, MAX_SCRATCH_BYTES, MAX_OPERANDS]


def test_every_environment_variable_is_listed():
    sources = [ROOT / "setup.py", *(ROOT / "simdfrag").rglob("*.py")]
    read = {name for p in sources for name in re.findall(r'"(SIMDFRAG_\w+)"', p.read_text())}
    assert read == set(re.findall(r"SIMDFRAG_\w+", (ROOT / "docs/reference/limits.md").read_text()))


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\((docs/[\w/-]+\.md)", PAGES[0].read_text()))
    assert linked == {str(page.relative_to(ROOT)) for page in PAGES[1:]}
