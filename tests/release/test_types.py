"""What an editor and a type checker see of the package."""

import ast
import runpy
import subprocess
import sys

import pytest
from support import ROOT

from tools import generate_stub

USAGE = ROOT / "tests" / "release" / "typed_usage.py"


def test_the_stub_is_current():
    texts = generate_stub.STUB.read_text(), generate_stub.render()
    current = len({ast.dump(ast.parse(text)) for text in texts}) == 1  # in any version's layout
    assert current, "simdfrag/__init__.pyi is stale: run `python tools/generate_stub.py`"


def test_the_typed_code_runs():
    names = runpy.run_path(str(USAGE))
    assert names["x"].tolist() == [[2] * 3] * 2


@pytest.mark.integration
def test_a_checker_infers_results_and_catches_mistakes(tmp_path):
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}", str(USAGE)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
