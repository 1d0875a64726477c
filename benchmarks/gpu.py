"""Tests and times simdfrag on this machine's GPU, and prints one table.

It installs nothing and needs no network. Imports come late, so that a missing package is named.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from verdicts import FAILED, NOT_RUN, PASSED, Row

ROOT = Path(__file__).resolve().parent.parent
REQUIRED = ("numpy", "cffi", "ml_dtypes", "rich", "setuptools", "pytest", "hypothesis")
# What only some tests need, and how they fail without it.
OPTIONAL = {
    **{name: f"No module named '{name}'" for name in ("gmpy2", "softfloatpy", "safetensors")},
    **{name: f"No module named '{name}'" for name in ("torch", "tokenizers", "huggingface_hub")},
    **{name: f"No module named '{name}'" for name in ("jax", "dask", "cloudpickle", "build")},
    "ruff": "'-m', 'ruff'",
    "MiniLM's weights": "LocalEntryNotFoundError",
    "nvidia-cuda-runtime-cu12": "No package metadata was found for nvidia-cuda-runtime-cu12",
    "NVRTC 12": "cannot compile for sm_60",
}
# What `make test` runs, and the further types, sizes and libraries.
CHOICE = "wide or not (slow or cross or sass or integration or install or sanitized)"
SANITIZED = (
    "tests/backends/cuda/test_cuda_hardware.py",
    "tests/jit/test_kernel.py",
    "tests/jit/test_program.py",
)
SANITIZER_TOOLS = ("memcheck", "racecheck")
SANITIZER_STATUS = 86  # none of pytest's


def python(*args: str, under: Sequence[str] = ()) -> int:
    """Runs this interpreter in the checkout. Its output goes to stderr, away from the table."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command, environment = [*under, sys.executable, *args], {**os.environ, "PYTHONPATH": path}
    environment["HF_HUB_OFFLINE"] = "1"  # MiniLM's tests run only if its weights are cached
    return subprocess.run(command, cwd=ROOT, env=environment, stdout=2, check=False).returncode


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def build() -> None:
    current = (
        "import warnings; warnings.simplefilter('ignore')\n"
        "from simdfrag.runtime import native\n"
        "try: raise SystemExit(not native.builtins_are_current())\n"
        "except ImportError: raise SystemExit(1)"
    )
    if python("-c", current) and python("setup.py", "--quiet", "build_ext", "--inplace"):
        raise SystemExit("The extension did not build; see docs/guide/building.md.")


def suite(args: Sequence[str], work: Path) -> Iterator[Row]:
    """Runs pytest, which adds the "cuda" target by itself when there is a GPU."""
    report = work / "suite.xml"
    options = ["-q", "-m", CHOICE, "--continue-on-collection-errors", f"--junitxml={report}"]
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if installed("xdist") else []
    status = python("-m", "pytest", *options, *workers, *args)
    if status not in (0, 1) or not report.exists():
        yield Row("Suite", f"pytest stopped with status {status}", FAILED)
        return
    passed, failed, skipped = set(), set(), 0
    lacking: dict[str, list[str]] = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = "::".join(filter(None, [case.get("classname"), case.get("name")]))
        problems = [part.text or "" for part in case if part.tag in ("failure", "error")]
        errors = "\n".join(re.findall(r"(?m)^E +.*", "\n".join(problems)))
        if absent := next((need for need, sign in OPTIONAL.items() if sign in errors), None):
            lacking.setdefault(absent, []).append(name.partition("::")[0].rpartition(".")[2])
        elif problems:
            failed.add(name)
        elif case.find("skipped") is not None:
            skipped += 1
        else:
            passed.add(name)
    on_cuda = sum(bool(re.search(r"[\[-]cuda[\]-]", name)) for name in passed)
    result = (
        f"{len(passed)} passed ({on_cuda} for cuda alone), {len(failed)} failed, {skipped} skipped"
    )
    yield Row("Suite", result, PASSED if on_cuda and not failed else FAILED)
    for package, names in sorted(lacking.items()):
        yield Row(f"Tests that need {package}", f"in {', '.join(sorted(set(names)))}", NOT_RUN)


def sanitizer() -> Iterator[Row]:
    program = shutil.which("compute-sanitizer")
    if program is None:
        yield Row("compute-sanitizer", "not on the path", NOT_RUN)
        return
    for tool in SANITIZER_TOOLS:
        # Tests of bad input make driver calls fail on purpose.
        under = [program, "--tool", tool, "--report-api-errors", "no"]
        under += ["--error-exitcode", str(SANITIZER_STATUS)]
        status = python("-m", "pytest", "-q", "-k", "cuda", *SANITIZED, under=under)
        meanings = {0: "clean", SANITIZER_STATUS: "reported errors"}
        result = meanings.get(status, f"the tests under it stopped with status {status}")
        yield Row(f"compute-sanitizer {tool}", result, FAILED if status else PASSED)


def speed(count: int) -> Iterator[Row]:
    import gpu_speed

    try:
        yield from gpu_speed.rows(count)
    except (RuntimeError, MemoryError) as error:  # the suite's rows are still worth printing
        yield Row("Benchmark", str(error), FAILED)


def show(title: str, rows: Sequence[Row]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("Check", "Result", "Verdict", title=title)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, width=None if sys.stdout.isatty() else 140).print(table)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=28, choices=range(1, 34), metavar="N",
                        help="time 2^N halves (default: 28)")  # fmt: skip
    parser.add_argument("--only", choices=("suite", "sanitizer", "speed"), help="run one part")
    parser.add_argument("tests", nargs="*", help="arguments for the suite's pytest, after --")
    options = parser.parse_args(argv)
    if missing := [name for name in REQUIRED if not installed(name)]:
        raise SystemExit(
            f"{sys.executable} lacks {', '.join(missing)}. Install them, or put them on PYTHONPATH."
        )
    if not installed("platformdirs"):  # which only finds the user's cache folder
        os.environ.setdefault("SIMDFRAG_CACHE_DIR", str(ROOT / "build" / "kernels"))
    sys.path.insert(0, str(ROOT))
    import simdfrag as sf

    if not sf.cuda.is_available():
        raise SystemExit(f"There is no GPU to run on. CUDA is {sf.cuda.describe()}")
    build()
    with tempfile.TemporaryDirectory() as work:
        parts = {
            "suite": suite(options.tests, Path(work)),
            "sanitizer": sanitizer(),
            "speed": speed(1 << options.size),
        }
        rows = [row for name, part in parts.items() if options.only in (None, name) for row in part]
    show(sf.cuda.describe(), rows)
    return int(any(row.verdict == FAILED for row in rows))


if __name__ == "__main__":
    sys.exit(main())
