"""The system C compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .sources import CSRC
from .targets import Target

# These follow the words of CC, so they win over a flag there that would change results.
FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-tree-ter",  # or GCC undoes the interleaving of independent vectors
    "-Wno-ignored-optimization-argument",  # Clang has no such pass
    "-Wno-psabi",  # wide vectors are only passed to functions that are always inlined
)
_UNSAFE = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")


class CompileError(RuntimeError):
    """The C compiler could not build a kernel."""


def find() -> list[str] | None:
    """The command that compiles C: `CC` if that is set, else the first of cc, gcc and clang."""
    setting = shlex.split(os.environ.get("CC", ""))
    for name, *arguments in [setting] if setting else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            # Linking with one of these would turn on flush-to-zero for the whole process.
            return [path, *(word for word in arguments if word not in _UNSAFE)]
    return None


def identity(command: Sequence[str]) -> str:
    """Changes when the compiler does, and is cheaper to get than its version."""
    programs = [os.stat(path) for word in command if (path := shutil.which(word))]
    return repr([*command, *((status.st_size, status.st_mtime_ns) for status in programs)])


def version(command: Sequence[str]) -> str:
    done = subprocess.run([*command, "--version"], capture_output=True, text=True, check=False)
    return done.stdout.partition("\n")[0] or "unknown version"


def flags(target: Target) -> list[str]:
    return [*FLAGS, *target.flags]


def run(command: Sequence[str], source: str, output: Path, options: Sequence[str]) -> str:
    """Compiles source text with csrc/ on the include path. Returns the compiler's warnings."""
    words = [*command, f"-I{CSRC}", "-x", "c", "-", "-o", str(output), *options]
    done = subprocess.run(
        words, input=source, capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        raise CompileError(
            f"the C compiler failed with status {done.returncode}. Set CC to a working GCC or "
            f"Clang, or SIMDFRAG_TARGET to reference.\n{shlex.join(words)}\n{done.stderr[-4000:]}"
        )
    return done.stderr
