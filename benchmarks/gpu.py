"""Tests and times simdfrag on this machine's GPU, from the most telling check to the least.

It installs nothing and needs no network. See docs/guide/testing-a-gpu.md.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import importlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence

import gpu_tests
from gpu_pool import ROOT, Pool, environment
from verdicts import FAILED, NOT_RUN, PASSED, Job, Row

# The package and what imports it come late, so that a missing one of these is named.
REQUIRED = ("numpy", "cffi", "ml_dtypes", "rich", "setuptools", "pytest", "hypothesis")

FIRST_PARTS = ("conformance", "ops", "libraries", "sizes", "speed")
PARTS = (*FIRST_PARTS, "sanitizer", "suite")
SIZE, EMULATED_SIZE = 27, 13
SANITIZED_SIZE = 19  # matrices of a few tiles
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
SANITIZER_STATUS = 86  # none of Python's
SANITIZER_SLOWDOWN = 5
WORKER_BYTES = 2 << 30  # of the card's memory and of the host's, with arrays of the usual size
RESULT_WIDTH = 400

HAS_EXTENSION = "from simdfrag.runtime import native; native.extension()"
HAS_BUILTINS = """
from simdfrag.api import builtins
from simdfrag.backends.cpu import loader
from simdfrag.runtime import native
from simdfrag.targets import CPU_TARGETS, general, with_pairs
target = with_pairs(CPU_TARGETS[native.built_targets()[0]])
symbols = (loader.builtin_symbol(f, target) for f in builtins.functions(general(target)))
assert native.builtin(next(symbols))[0]
"""


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def build(builtins: bool) -> Iterator[Row]:
    """Only the suite needs the CPU's built-in ops, which take nearly all of a build's time."""
    probe = [sys.executable, "-c", HAS_BUILTINS if builtins else HAS_EXTENSION]
    if subprocess.run(probe, cwd=ROOT, env=environment(), capture_output=True).returncode:
        command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        variables = environment() if builtins else environment(SIMDFRAG_BUILTINS="0")
        if subprocess.call(command, cwd=ROOT, env=variables, stdout=2):
            raise SystemExit("The extension did not build; see docs/guide/building.md.")
        yield Row("Build", f"the extension, with{'out' * (not builtins)} built-in ops", PASSED)


def worker_count() -> int:
    from simdfrag.backends.cuda import device

    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    room = min(host, device.get().memory()[0]) // WORKER_BYTES
    return max(1, min(len(os.sched_getaffinity(0)), room))


class Run:
    """Each part is a method that yields rows."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.limit = options, options.limit
        self.size = options.size or (EMULATED_SIZE if options.emulate else SIZE)
        self.workers = options.jobs or worker_count()
        self.pool = Pool(self.workers, options.emulate)
        self.pytest = [f"--emulate-cuda={options.emulate}"] if options.emulate else []
        modules = map(importlib.import_module, ("gpu_checks", "gpu_speed", "gpu_units"))
        self.checks, self.timings, self.units = modules

    def chosen(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if self.options.match.search(job.check)]

    def conformance(self) -> Iterator[Row]:
        return self.pool.run(self.chosen(self.checks.vector_jobs()), self.limit)

    def ops(self) -> Iterator[Row]:
        return self.pool.run(self.chosen(self.checks.op_jobs()), self.limit)

    def libraries(self) -> Iterator[Row]:
        jobs = [*self.checks.library_jobs(), *gpu_tests.framework_jobs(self.pytest)]
        return self.pool.run(self.chosen(jobs), self.limit)

    def sizes(self) -> Iterator[Row]:
        jobs = [*self.timings.size_jobs(self.size), *self.units.unit_jobs(self.size)]
        return self.pool.run(self.chosen(jobs), self.limit)

    def speed(self) -> Iterator[Row]:
        self.pool.close()
        with contextlib.closing(Pool(1, self.options.emulate)) as alone:
            yield from alone.run(self.chosen(self.timings.speed_jobs(self.size)), self.limit)

    def sanitizer(self) -> Iterator[Row]:
        if (program := shutil.which("compute-sanitizer")) is None:
            yield Row("compute-sanitizer", "not on the path", NOT_RUN)
            return
        self.pool.close()
        sizes = self.timings.size_jobs(min(self.size, SANITIZED_SIZE))
        jobs = self.chosen([*sizes, *self.checks.op_jobs(), *self.checks.vector_jobs()])
        for tool in SANITIZER_TOOLS if jobs else ():
            # The library checks each driver call itself, and recovers from some failures.
            under = [program, "--tool", tool, "--report-api-errors", "no"]
            under += ["--error-exitcode", str(SANITIZER_STATUS)]
            verdicts = collections.Counter[str]()
            with contextlib.closing(Pool(self.workers, self.options.emulate, under)) as pool:
                for row in pool.run(jobs, SANITIZER_SLOWDOWN * self.limit):
                    verdicts[row.verdict] += 1
                    if row.verdict != PASSED:
                        yield row._replace(check=f"{row.check} under {tool}")
                statuses = set(pool.close()) - {0}
            if SANITIZER_STATUS in statuses:
                yield Row(tool, "reported errors, which are on stderr", FAILED)
            elif statuses or verdicts.keys() != {PASSED}:
                yield Row(tool, f"{verdicts[PASSED]} of {len(jobs)} passed, not cleanly", FAILED)
            else:
                yield Row(tool, f"clean on {len(jobs)} checks", PASSED)

    def suite(self) -> Iterator[Row]:
        self.pool.close()
        yield from build(builtins=True)
        yield from gpu_tests.suite([*self.pytest, *self.options.tests], self.workers)


class Table:
    """Prints each row at once, and at the end repeats those that matter."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._lines: list[str] = []
        self._counts: dict[str, collections.Counter[str]] = {}

    def add(self, part: str, rows: Iterable[Row]) -> None:
        for check, result, verdict in rows:
            result = " ".join(result.split())[:RESULT_WIDTH]
            line = f"{part:<11}  {verdict:<11}  {check:<28}  {result}".rstrip()
            print(f"{time.monotonic() - self._start:4.0f} s  {line}", flush=True)
            self._counts.setdefault(part, collections.Counter())[verdict] += 1
            if verdict != PASSED:
                self._lines.append(line)

    def summarise(self) -> None:
        print(f"\nAfter {time.monotonic() - self._start:.0f} s:", *self._lines, sep="\n")
        for part, counts in self._counts.items():
            if totals := [f"{n} {verdict}" for verdict, n in counts.items() if verdict]:
                print(f"{part}: {', '.join(totals)}")
        print(flush=True)

    def has_failure(self) -> bool:
        return any(counts[FAILED] for counts in self._counts.values())


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    def pattern(text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None

    def architecture(text: str) -> int:
        return int(text.removeprefix("sm_"))

    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=FIRST_PARTS, metavar="PART",
        help=f"any of {', '.join(PARTS)} (default: the first five)")  # fmt: skip
    add("--all", dest="only", action="store_const", const=PARTS, help="every part")
    add("--match", type=pattern, default="", metavar="REGEX", help="only rows with such a name")
    add("--size", type=int, choices=range(9, 32), metavar="N",
        help=f"2^N halves in a long array, from 9 to 31 (default: {SIZE})")  # fmt: skip
    add("--jobs", type=positive, help="processes (default: one a core, if memory allows)")
    add("--limit", type=positive, default=60, help="seconds for one row (default: 60)")
    add("--emulate", type=architecture, metavar="ARCH", help="rehearse on an emulated GPU")
    add("tests", nargs="*", help="arguments for the suite's pytest, after --")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    options, table = parse(argv), Table()
    if missing := [name for name in REQUIRED if not installed(name)]:
        raise SystemExit(
            f"{sys.executable} lacks {', '.join(missing)}. Install them, or put them on PYTHONPATH."
        )
    if not installed("platformdirs"):  # which only finds the user's cache folder
        os.environ.setdefault("SIMDFRAG_CACHE_DIR", str(ROOT / "build" / "kernels"))
    sys.path[:0] = [str(ROOT), str(ROOT / "tests")]
    import simdfrag as sf

    with contextlib.ExitStack() as stack:
        if options.emulate:
            emulation = importlib.import_module("support.emulation")
            stack.enter_context(emulation.installed(options.emulate, devices=1))
        if not sf.cuda.is_available():
            raise SystemExit(f"There is no GPU to run on. CUDA is {sf.cuda.describe()}")
        caveat = "; its times say nothing about a real GPU" if options.emulate else ""
        table.add("setup", [Row("GPU", sf.cuda.describe() + caveat)])
        table.add("setup", build(builtins=False))
        run = Run(options)
    with contextlib.closing(run.pool):
        try:
            for part in (part for part in PARTS if part in options.only):
                with contextlib.closing(getattr(run, part)()) as rows:
                    table.add(part, rows)
                if part == "speed" and {*options.only} - {*FIRST_PARTS}:
                    table.summarise()
        finally:
            table.summarise()
    return int(table.has_failure())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers end too
    sys.exit(main())
