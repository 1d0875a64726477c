"""Runs pytest, which adds the "cuda" target by itself when there is a GPU, and gives rows."""

from __future__ import annotations

import ast
import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from gpu_pool import ROOT, environment
from verdicts import FAILED, NOT_RUN, PASSED, Job, Row

# What only some tests need, and how they fail without it.
OPTIONAL = {
    **{name: f"No module named '{name}'" for name in ("gmpy2", "softfloatpy", "safetensors")},
    **{name: f"No module named '{name}'" for name in ("torch", "tokenizers", "huggingface_hub")},
    **{name: f"No module named '{name}'" for name in ("jax", "dask", "cloudpickle", "build")},
    **{name: f"No module named '{name}'" for name in ("cupy", "grimp", "transformers")},
    "ruff": "'-m', 'ruff'",
    "MiniLM's weights": "LocalEntryNotFoundError",
    "nvidia-cuda-runtime-cu12": "No package metadata was found for nvidia-cuda-runtime-cu12",
    "NVRTC 12": "CUDA 13 dropped Pascal",
    "both NVRTC wheels": "NVRTC, the CUDA compiler, was not found",
}
# What `make test` runs, and the further types, sizes and libraries.
CHOICE = "wide or not (slow or cross or sass or integration or install or sanitized)"
FRAMEWORKS = "tests/interop/test_cuda_frameworks.py"
TEST_SECONDS = 300


def run(check: str, args: Sequence[str], needs_cuda: bool = False) -> Iterator[Row]:
    """A row for each failure, one for the whole, and one for each package that tests lack.

    With `needs_cuda`, the run fails unless a test of that target passed.
    """
    with tempfile.TemporaryDirectory() as work:
        report = Path(work, "report.xml")
        options = ["-q", "-m", CHOICE, "--continue-on-collection-errors", f"--junitxml={report}"]
        command = [sys.executable, "-m", "pytest", "--tb=short", *options, *args]
        status = subprocess.call(
            command, cwd=ROOT, env=environment(), stdin=subprocess.DEVNULL, stdout=2
        )
        if status not in (0, 1) or not report.exists():
            yield Row(check, f"pytest stopped with status {status}", FAILED)
            return
        cases = list(ElementTree.parse(report).iter("testcase"))
    passed, failed, skipped = set(), set(), 0
    lacking: dict[str, set[str]] = {}
    for case in cases:
        name = "::".join(filter(None, [case.get("classname"), case.get("name")]))
        module = name.partition("::")[0].rpartition(".")[2]
        problems = [part.text or "" for part in case if part.tag in ("failure", "error")]
        errors = "\n".join(re.findall(r"(?m)^E +(.*)", "\n".join(problems)))
        if absent := next((need for need, sign in OPTIONAL.items() if sign in errors), None):
            lacking.setdefault(absent, set()).add(module)
        elif problems:
            failed.add(name)
            yield Row(f"{module} {case.get('name')}", errors or problems[0], FAILED)
        elif case.find("skipped") is not None:
            skipped += 1
        else:
            passed.add(name)
    on_cuda = sum(bool(re.search(r"[\[-]cuda[\]-]", name)) for name in passed)
    result = f"{len(passed)} passed{f' ({on_cuda} for cuda alone)' * needs_cuda}"
    result += f", {len(failed)} failed, {skipped} skipped"
    bad = failed or (needs_cuda and not on_cuda)
    yield Row(check, result, FAILED if bad else PASSED if passed else NOT_RUN)
    for package, modules in sorted(lacking.items()):
        yield Row(f"Tests that need {package}", f"in {', '.join(sorted(modules))}", NOT_RUN)


def framework_jobs(options: Sequence[str]) -> list[Job]:
    """Each test of real PyTorch and CuPy arrays has a process, since it may spoil the context."""
    body = ast.parse((ROOT / FRAMEWORKS).read_text()).body
    names = [f.name for f in body if isinstance(f, ast.FunctionDef) and f.name.startswith("test_")]
    return [Job(name, run, (name, [*options, f"{FRAMEWORKS}::{name}"])) for name in names]


def suite(args: Sequence[str], workers: int) -> Iterator[Row]:
    options = ["-n", str(workers)] if importlib.util.find_spec("xdist") and workers > 1 else []
    if importlib.util.find_spec("pytest_timeout"):  # a signal cannot end a wait for the GPU
        options += [f"--timeout={TEST_SECONDS}", "--timeout-method=thread"]
    return run("The whole suite", [*options, *args], needs_cuda=True)
