"""`find_package(simdfrag)`, and the example that uses it."""

import sys

import pytest
from fragments import WARNINGS, run
from packaging.version import Version
from support import ROOT, cmake

import simdfrag as sf

pytestmark = pytest.mark.wide
MAJOR, MINOR, PATCH = Version(sf.__version__).release


@pytest.mark.parametrize(
    ("wanted", "is_found"),
    [
        ("", True),
        (f"{MAJOR}.{MINOR}", True),
        (f"{sf.__version__} EXACT", True),
        (f"0.0...{sf.__version__}", True),
        (f"0.0...<{sf.__version__}", False),
        (f"{MAJOR}.{MINOR}.{PATCH + 1}", False),
        ("0.0.1", False),
    ],
)
def test_versions(wanted, is_found, tmp_path):
    found = cmake.found_version(sf.get_include(), tmp_path / "project", wanted)
    assert found == (sf.__version__ if is_found else None)


def test_the_example_builds_and_runs(tmp_path):
    flags = " ".join(flag for flag in WARNINGS if flag != "-Wpedantic")
    settings = f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_CXX_FLAGS={flags}"
    cmake.run("-S", ROOT / "examples/cmake", "-B", tmp_path, *settings)
    cmake.run("--build", tmp_path)
    x, y = sf.half(999 / 7), sf.half(100 - 999 / 3)
    with sf.target("reference"):
        last = float(sf.mac(y - x, 0.3, x))
    assert run(tmp_path / "blend").decode() == f"1000 of 1000 are equal; the last is {last:g}\n"
