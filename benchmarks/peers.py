"""Times simdfrag beside NumPy, PyTorch, torch.compile, NumKong and JAX, and judges the floors."""

from __future__ import annotations

import argparse
import csv
import importlib.metadata
import importlib.util
import itertools
import json
import os
import platform
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tables
from contenders import LIBRARIES, OURS
from floors import Timing
from measuring import Plan, in_new_process
from tables import PAGE, Run
from timing import processor
from workloads import SIZES, WORKS

import simdfrag as sf
from simdfrag.runtime import compiler

PEERS = [name for name in LIBRARIES if name != OURS]
# The columns of a CSV file. A row of the kind "time" has Timing's fields, in their order.
TIMED = ("name", "size", "threads", "library", "seconds", "normwise_error", "max_ulp", "of_ceiling")
COLUMNS = ("kind", *TIMED, "value")
FMA, COPY = "float32 FLOP/s", "copied bytes/s"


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
    add("--save", type=Path, metavar="FILE", help="write the results as JSON, or as CSV to a .csv")
    add("--load", type=Path, metavar="FILE", help="report saved results, and time nothing")
    add("--against", type=Path, metavar="FILE", help="compare our times with those of a saved run")
    add("--docs", action="store_true", help="rewrite docs/performance.{csv,png} and md's tables")
    options = parser.parse_args(arguments)
    if not all(powers[0] <= power <= powers[-1] for power in options.sizes):
        parser.error(f"a size is a power of two, from {powers[0]} to {powers[-1]}")
    if not all(1 <= count <= cores for count in options.threads):
        parser.error(f"threads must be from 1 to {cores}, the cores open to this process")
    if options.save and not options.save.parent.is_dir():
        parser.error(f"there is no folder {options.save.parent} to save in")
    for path in (options.load, options.against):
        if path and not path.is_file():
            parser.error(f"there is no file {path} to load")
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


def _rows(run: Run) -> Iterator[dict[str, Any]]:
    for timing in run.timings:
        yield {"kind": "time", **dict(zip(TIMED, timing, strict=True))}
    for found in run.ceilings:
        ceiling = {"kind": "ceiling", "threads": found["threads"]}
        yield ceiling | {"name": FMA, "value": found["fma"]}
        for size, rate in found["copy"].items():
            yield ceiling | {"name": COPY, "size": size, "value": rate}
    yield {"kind": "setting", "name": "command", "value": run.command}
    yield {"kind": "setting", "name": "machine", "value": run.machine}
    for name, version in run.versions.items():
        yield {"kind": "version", "name": name, "value": version}
    for name in run.absent:
        yield {"kind": "absent", "name": name}


def _from_rows(rows: list[dict[str, str]]) -> Run:
    def values(kind: str) -> dict[str, str]:
        return {row["name"]: row["value"] for row in rows if row["kind"] == kind}

    timings, ceilings = [], dict[str, dict[str, Any]]()
    for row in rows:
        work, size, threads, library, seconds, error, ulps, share = (row[name] for name in TIMED)
        if row["kind"] == "time":
            figures = float(seconds), float(error), float(ulps), float(share) if share else None
            timings.append(Timing(work, int(size), int(threads), library, *figures))
        elif row["kind"] == "ceiling":
            found = ceilings.setdefault(threads, {"threads": int(threads), "copy": {}})
            if row["name"] == FMA:
                found["fma"] = float(row["value"])
            else:
                found["copy"][size] = float(row["value"])
    command, machine = values("setting")["command"], values("setting")["machine"]
    return Run(
        command, machine, values("version"), [*values("absent")], [*ceilings.values()], timings
    )


def save(run: Run, path: Path) -> None:
    """Either format holds the whole run, at full precision."""
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".csv":
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(_rows(run))
        else:
            fields = run._asdict() | {"timings": [timing._asdict() for timing in run.timings]}
            print(json.dumps(fields, indent=1), file=file)


def load(path: Path) -> Run:
    try:
        # A spreadsheet may have added a byte order mark.
        with path.open(encoding="utf-8-sig", newline="") as file:
            if path.suffix.lower() == ".csv":
                return _from_rows(list(csv.DictReader(file)))
            run = Run(**(fields := json.load(file)))
        return run._replace(timings=[Timing(**timing) for timing in fields["timings"]])
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise SystemExit(f"{path} is not a run that --save or --docs wrote: {error!r}") from None


def publish(run: Run) -> None:
    # The data goes first, so that a failure below does not cost the run.
    save(run, PAGE.with_suffix(".csv"))
    page = tables.filled(PAGE.read_text(encoding="utf-8"), tables.sections(run))
    PAGE.write_text(page, encoding="utf-8")

    import plot

    plot.draw(run.timings, PAGE.with_suffix(".png"))


def command_line(options: argparse.Namespace) -> str:
    """The command that repeats the measurements, less the options that say where they go."""
    words, defaults = ["python", "benchmarks/peers.py"], parse([])
    for name in ("only", "sizes", "threads", "peers", "seconds"):
        if (value := getattr(options, name)) != getattr(defaults, name):
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(words)


def main(arguments: list[str]) -> None:
    options = parse(arguments)
    # Read first: a bad file should not cost a run, and --save or --docs may overwrite it.
    old = load(options.against) if options.against else None
    run = load(options.load) if options.load else measure(options, command_line(options))
    if options.save:
        save(run, options.save)
    if old:
        print(tables.comparison(run, old))
    else:
        setting, *verdicts = tables.sections(run).values()
        print(setting, tables.size_tables(run.timings), *verdicts, sep="\n\n")
    if options.docs:
        publish(run)


if __name__ == "__main__":
    main(sys.argv[1:])
