"""The `simdfrag` command."""

from __future__ import annotations

import argparse
import io
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .. import __version__, cuda
from ..accuracy.reports.wording import printable
from ..backends.choice import current_target, targets
from ..runtime import cache, compiler, folders
from ..runtime.threads import get_num_threads
from . import check_command, demo, export_command

USAGE_ERROR = 2


def show_info(options: argparse.Namespace) -> int:
    command = compiler.find()
    facts = {
        "version": __version__,
        "targets": ", ".join(targets()),
        "in use": current_target(),
        "compiler": f"{shlex.join(command)}, {compiler.version(command)}"
        if command
        else "none found; new kernels run on the reference target",
        "cuda": cuda.describe(),
        "threads": get_num_threads(),
        "cache": f"{cache.directory()}, {_cache_contents()}",
    }
    _print_facts(facts)
    return 0


def show_cache(options: argparse.Namespace) -> int:
    if options.clear or options.action == "clear":
        print(printable(f"removed {_amount(cache.clear())} from {cache.directory()}"))
        return 0
    limit = f"{cache.limit() / 2**20:.1f} MiB"
    _print_facts({"folder": cache.directory(), "holds": _cache_contents(), "limit": limit})
    return 0


def _cache_contents() -> str:
    try:
        if os.path.lexists(cache.directory()):
            folders.private(cache.directory())
        return _amount(cache.entries(cache.directory()))
    except OSError as error:
        return f"nothing that is used: {error.strerror or error}"


def _amount(entries: Sequence[cache.Entry]) -> str:
    noun = "entry" if len(entries) == 1 else "entries"
    return f"{len(entries)} {noun}, {sum(entry.size for entry in entries) / 2**20:.1f} MiB"


def _print_facts(facts: Mapping[str, object]) -> None:
    for name, fact in facts.items():
        print(printable(f"{name:<9} {fact}"))


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="simdfrag", description="SIMD fragments for half precision.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    info = commands.add_parser("info", help="show the targets, compiler, GPUs, threads and cache")
    info.set_defaults(run=show_info)
    cached = commands.add_parser("cache", help="show or clear the cache of compiled kernels")
    cached.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    cached.add_argument("--clear", dest="clear", action="store_true", help="the same as clear")
    cached.set_defaults(run=show_cache)
    shown = commands.add_parser("demo", help="time, compare, check and repair a small kernel")
    shown.add_argument(
        "--weights", type=Path, metavar="FILE.safetensors", help="use these instead of seeded data"
    )
    shown.set_defaults(run=demo.run)
    checked = commands.add_parser(
        "check",
        help="measure a function against float64, and name the lines that lose bits",
        epilog="Exits with 0 within the bound, 1 outside it, and 2 for bad usage or input.",
    )
    check_command.add_arguments(checked)
    checked.set_defaults(run=check_command.run)
    exported = commands.add_parser(
        "export", help="write a kernel or a program as a C or CUDA header"
    )
    export_command.add_arguments(exported)
    exported.set_defaults(run=export_command.run)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    # A name that the encoding lacks is written as an escape, as Python does on standard error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (OSError, ValueError, ImportError, compiler.CompileError, cuda.CudaError) as error:
        lines = map(printable, f"simdfrag: {error}".split("\n"))
        print(*lines, sep="\n", file=sys.stderr)
        return USAGE_ERROR
