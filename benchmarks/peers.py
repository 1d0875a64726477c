"""Times simdfrag beside NumPy, PyTorch, torch.compile, NumKong and JAX, and judges the floors."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import itertools
import json
import os
import platform
import shlex
import sys
from pathlib import Path

import tables
from contenders import LIBRARIES, OURS
from floors import Timing
from measuring import Plan, in_new_process
from tables import Run
from timing import processor
from workloads import SIZES, WORKS

import simdfrag as sf
from simdfrag.runtime import compiler

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
PEERS = [name for name in LIBRARIES if name != OURS]


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def parse(arguments: list[str]) -> argparse.Namespace:
    cores, powers = len(os.sched_getaffinity(0)), [size.bit_length() - 1 for size in SIZES]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKS, default=list(WORKS), metavar="WORK", help="%(choices)s")
    add("--sizes", nargs="+", type=int, default=powers, metavar="POWER", help="of two, 10 to 26")
    add(
        "--threads", nargs="+", type=int, default=[1, cores], metavar="N", help="default: 1 and all"
    )
    add("--peers", nargs="*", choices=PEERS, default=PEERS, metavar="PEER", help="%(choices)s")
    add("--seconds", type=float, default=0.15, help="of racing for each case (default %(default)s)")
    add("--save", type=Path, metavar="JSON", help="write the results to this file")
    add("--load", type=Path, metavar="JSON", help="report saved results, and time nothing")
    add("--docs", action="store_true", help="rewrite the tables and plot of docs/performance.md")
    options = parser.parse_args(arguments)
    if not all(powers[0] <= power <= powers[-1] for power in options.sizes):
        parser.error(f"a size is a power of two, from {powers[0]} to {powers[-1]}")
    if not all(1 <= count <= cores for count in options.threads):
        parser.error(f"threads must be from 1 to {cores}, the cores open to this process")
    if options.save and not options.save.parent.is_dir():
        parser.error(f"there is no folder {options.save.parent} to save in")
    if options.load and not options.load.is_file():
        parser.error(f"there is no file {options.load} to load")
    if options.docs and not installed("matplotlib"):
        parser.error("--docs needs matplotlib")
    return options


def measure(options: argparse.Namespace, command: str) -> Run:
    wanted = [name for name in LIBRARIES if name == OURS or name in options.peers]
    libraries = [name for name in wanted if installed(LIBRARIES[name].package)]
    absent = [LIBRARIES[name].title for name in wanted if name not in libraries]
    works = []
    for name in dict.fromkeys(options.only):
        if lacking := [package for package in WORKS[name].needs if not installed(package)]:
            absent.append(f"{' and '.join(lacking)} for {name}")
        else:
            works.append(name)
    for name in absent:
        print(f"not installed, and so left out: {name}", file=sys.stderr)

    versions = {"Python": platform.python_version(), OURS: sf.__version__}
    for package in (LIBRARIES[name].package for name in libraries[1:]):
        versions[package] = importlib.metadata.version(package)
    cc = compiler.find()
    if cc is None:
        raise SystemExit("the benchmark needs a C compiler: install one, or set CC")
    versions["and"] = compiler.version(cc)
    machine = f"{processor()} ({os.cpu_count()} cores, target `{sf.current_target()}`)"
    run = Run(command, machine, versions, absent, [], [])

    sizes = [1 << power for power in set(options.sizes)]
    for threads in sorted(set(options.threads)):
        records = in_new_process(Plan(works, sizes, libraries, threads, options.seconds))
        for work, group in itertools.groupby(records, lambda record: record.get("work")):
            if work:
                print(f"threads {threads}: {work}", file=sys.stderr)
                run.timings.extend(Timing(**record) for record in group)
            else:
                run.ceilings.extend(group)
    return run


def save(run: Run, path: Path) -> None:
    fields = run._asdict() | {"timings": [timing._asdict() for timing in run.timings]}
    path.write_text(json.dumps(fields, indent=1) + "\n")


def load(path: Path) -> Run:
    run = Run(**(fields := json.loads(path.read_text())))
    return run._replace(timings=[Timing(**timing) for timing in fields["timings"]])


def command_line(options: argparse.Namespace) -> str:
    """The command that repeats the measurements, less the options that say where they go."""
    words, defaults = ["python", "benchmarks/peers.py"], parse([])
    for name in ("only", "sizes", "threads", "peers", "seconds"):
        if (value := getattr(options, name)) != getattr(defaults, name):
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(words)


def main(arguments: list[str]) -> None:
    options = parse(arguments)
    run = load(options.load) if options.load else measure(options, command_line(options))
    if options.save:
        save(run, options.save)
    sections = tables.sections(run)
    print(*(sections[name] for name in ("setting", "sizes", "floors")), sep="\n\n")
    if options.docs:
        import plot

        picture = PAGE.with_suffix(".png")
        sections["sizes"] = f"![Each library's rate by size]({picture.name})\n\n{sections['sizes']}"
        page = tables.filled(PAGE.read_text(encoding="utf-8"), sections)
        plot.draw(run.timings, picture)
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
