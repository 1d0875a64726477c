"""`simdfrag check` finds a function wherever Python would."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import simdfrag as sf
from simdfrag.cli import main as cli

BODY = "\ndef f(x):\n    return x * GAIN\n"
PACKAGE = {"pkg/__init__.py": "", "pkg/consts.py": "GAIN = 3"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sf.save("x.npy", np.ones(1, sf.half))
    with sf.target("reference"):
        yield


def run(place, files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    search, modules = sys.path[:], dict(sys.modules)
    status = cli.main(["check", f"{place}:f", "--input", "x.npy", "--json", "r.json"])
    assert sys.path == search
    assert modules.items() <= sys.modules.items()
    assert not {"pkg", "consts", "__simdfrag_check__"} & {*sys.modules}
    return status


def gain(place, files):
    assert run(place, files) == 0
    return json.loads(Path("r.json").read_text())["worst_elements"][0]["actual"]


@pytest.mark.parametrize(
    ("file", "start", "others"),
    [
        ("pkg/k.py", "from .consts import GAIN", PACKAGE),
        ("pkg/k.py", "from pkg.consts import GAIN", PACKAGE),
        ("pkg/k.py", "from consts import GAIN", PACKAGE),
        ("pkg/k.py", "from . import GAIN", {"pkg/__init__.py": "GAIN = 3"}),
        ("pkg/a/k.py", "from ..consts import GAIN", {**PACKAGE, "pkg/a/__init__.py": ""}),
        ("pkg/a/b/k.py", "from ...consts import GAIN", PACKAGE),
        ("pkg/a/k.py", "from pkg.consts import GAIN", PACKAGE),
        ("pkg/__init__.py", "from .consts import GAIN", PACKAGE),
        ("pkg/k.py", "from .consts import GAIN", {"pkg/consts.py": "GAIN = 3"}),
        ("pkg/k.py", "from pkg.consts import GAIN", {"pkg/consts.py": "GAIN = 3"}),
        ("k.py", "from consts import GAIN", {"consts.py": "GAIN = 3"}),
        # Names that are taken, or that no import statement could hold.
        ("pkg/json.py", "import json; GAIN = json.loads('3')", PACKAGE),
        ("numpy.py", "import numpy; GAIN = int(numpy.sqrt(9))", {}),
        ("pkg/k.py", "from colorsys import ONE_THIRD as t; GAIN = 1 / t",
         {**PACKAGE, "pkg/colorsys.py": ""}),
        ("json/k.py", "from .consts import GAIN",
         {"json/__init__.py": "", "json/consts.py": "GAIN = 3"}),
        ("my.pkg-1/k.py", "from .consts import GAIN", {"my.pkg-1/consts.py": "GAIN = 3"}),
        ("pkg/k.v2.py", "from .consts import GAIN", PACKAGE),
        ("pkg/k.py", "from .consts import GAIN", {**PACKAGE, "pkg/k/__init__.py": "1 / 0"}),
        ("pkg/k", "from .consts import GAIN", PACKAGE),
    ],
)  # fmt: skip
def test_a_file(file, start, others):
    assert gain(file, {**others, file: start + BODY}) == 3


@pytest.mark.parametrize("start", ["from .consts import GAIN", "from pkg.consts import GAIN"])
def test_from_any_folder_and_through_links(start):
    files = {f"src/{name}": text for name, text in {**PACKAGE, "pkg/k.py": start + BODY}.items()}
    Path("link.py").symlink_to("src/pkg/k.py")
    for place in (Path("src/pkg/k.py").absolute(), "src/pkg/../pkg/k.py", "link.py"):
        assert gain(place, files) == 3


@pytest.mark.parametrize("place", ["pkg.k", "pkg", "pkg/", "pkg/k.py"])
def test_a_module_that_its_package_imports_runs_once(place):
    start = "from . import consts; consts.GAIN += 1; GAIN = consts.GAIN"
    files = {**PACKAGE, "pkg/__init__.py": "from .k import f", "pkg/k.py": start + BODY}
    assert gain(place, files) == 4


def test_an_import_inside_the_function():
    text = "def f(x):\n    from .consts import GAIN\n    return x * GAIN"
    assert gain("pkg/k.py", {**PACKAGE, "pkg/k.py": text}) == 3


def test_an_installed_module():
    assert cli.main(["check", "simdfrag:softmax", "--input", "x.npy"]) == 0


def test_a_script_does_not_hide_what_the_command_imports_later(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "rich"]:
        monkeypatch.delitem(sys.modules, name)
    assert gain("tools/rich.py", {"tools/rich.py": "GAIN = 3" + BODY}) == 3


@pytest.mark.parametrize(
    ("place", "changed", "cause"),
    [
        ("pkg/k.py", {"pkg/consts.py": "\n1 / 0"}, "pkg/consts.py:2: ZeroDivisionError"),
        ("pkg.k", {"pkg/__init__.py": "raise SystemExit(1)"}, "pkg/__init__.py:1: SystemExit"),
        ("pkg/k.py", {"pkg/__init__.py": "("}, "__init__.py, line 1"),
        ("pkg/k.py", {"pkg/k.py": "from .gone import f"}, "k.py:1: ModuleNotFoundError"),
        ("pkg.gone", {}, "No module named 'pkg.gone'"),
        ("pkg.k", {"pkg/k.py": "def g(): pass"}, "pkg.k has no 'f'; it defines g"),
    ],
)
def test_errors_name_their_place(place, changed, cause, capsys):
    assert run(place, {**PACKAGE, "pkg/k.py": "from .consts import GAIN" + BODY, **changed}) == 2
    assert cause in capsys.readouterr().err
