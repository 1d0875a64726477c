"""The system C compiler."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..targets import TargetSpec
from . import children, faults, folders
from .sources import CSRC

# These follow the words of CC, so they win over a flag there that would change results.
FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-tree-ter",  # or GCC undoes the interleaving of independent vectors
    # These take a tenth of GCC's time, and find nothing that the generator has left. At -O1 or
    # with -fno-expensive-optimizations it omits vzeroupper, which slows the caller's SSE code.
    *("-fno-tree-vrp", "-fno-gcse"),
    "-Wno-ignored-optimization-argument",  # Clang has no such passes
    "-Wno-psabi",  # wide vectors are only passed to functions that are always inlined
)
_UNSAFE = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
_NAMES = ("cc", "gcc", "clang")
# What a compiler or its wrapper reads, if it can change the output.
_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *("CCC_OVERRIDE_OPTIONS", "SDKROOT", "DEVELOPER_DIR", "MACOSX_DEPLOYMENT_TARGET"),
    *("CCACHE_COMPILER", "CCACHE_CC", "CCACHE_PATH", "NIX_CFLAGS_COMPILE", "NIX_LDFLAGS"),
)
_SCRIPT_BYTES = 1 << 14  # of a wrapper, searched for the compiler that it runs
_HEADROOM = 1 << 20  # more than the files of most compiles
_REMEDY = "Set CC to a working GCC or Clang, or SIMDFRAG_TARGET to reference."


class CompileError(RuntimeError):
    """The C compiler could not build a kernel."""


def find() -> list[str] | None:
    """The command that compiles C: `CC` if that is set, else the first of cc, gcc and clang."""
    try:
        setting = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise CompileError(f"CC is {os.environ['CC']!r}, which is no command: {error}") from None
    for name, *arguments in [setting] if setting else [[name] for name in _NAMES]:
        if path := shutil.which(name):
            # Linking with one of these would turn on flush-to-zero for the whole process.
            return [path, *(word for word in arguments if word not in _UNSAFE)]
    return None


def is_missing() -> bool:
    try:
        return find() is None
    except CompileError:  # which is reported if anything has to be compiled
        return True


def identity(command: Sequence[str]) -> str:
    """Changes when the compiler does, or a file or variable that steers it. It runs nothing."""
    words = [*command, *_compilers_named_in(command[0])]
    # A wrapper such as ccache may go by a compiler's name, and run the next one on the path.
    names = sorted({os.path.basename(command[0]), *_NAMES, *words})
    paths = [os.path.join(folder, name) for folder in os.get_exec_path() for name in names]
    paths += [word.removeprefix("@").rpartition("=")[2] for word in command]  # files of options
    files = [(path, os.stat(path)) for path in dict.fromkeys(paths) if os.path.isfile(path)]
    stamps = sorted({(os.path.realpath(path), s.st_size, s.st_mtime_ns) for path, s in files})
    return repr([*command, stamps, *map(os.environ.get, _VARIABLES)])


def _compilers_named_in(program: str) -> list[str]:
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if (text := file.read(_SCRIPT_BYTES)).startswith(b"#!"):
            words = re.findall(r"[\w./+-]+", os.fsdecode(text))
            return [word for word in words if re.search(r"(cc|clang)[-.\d]*$", word)]
    return []


def version(command: Sequence[str]) -> str:
    done = subprocess.run([*command, "--version"], capture_output=True, check=False)
    return done.stdout.decode(errors="replace").partition("\n")[0] or "unknown version"


def flags(target: TargetSpec) -> list[str]:
    return [*FLAGS, *target.flags]


def run(command: Sequence[str], source: str, output: Path, options: Sequence[str]) -> str:
    """Compiles source text with csrc/ on the include path. Returns the compiler's warnings.

    All its files go beside `output`. If that folder or a shortage is why it failed, this raises
    OSError.
    """
    words = [*command, f"-I{CSRC}", "-x", "c", "-", "-o", str(output.absolute()), *options]
    with folders.working(output.parent) as work:
        (work / "source").write_bytes(source.encode())
        (work / "log").touch()
        status = _execute(words, work)
        log = (work / "log").read_text(errors="replace")
        if not status and output.exists():
            return log
        faults.raise_if_named(log, (*faults.FULL, *faults.SHORTAGES))
        (work / "source").write_bytes(bytes(_HEADROOM))  # a full disk may have left the log empty
    raise CompileError(
        f"the C compiler {_failure(status)}. {_REMEDY}\n{shlex.join(words)}\n{log[-4000:]}"
    )


def _failure(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"failed with status {status}" if status else "wrote nothing"


def _execute(words: list[str], work: Path) -> int:
    variables = {**os.environ, "TMPDIR": str(work), "LC_ALL": "C"}
    try:
        return children.run(words, variables, work / "source", work / "log")
    except OSError as error:
        if error.errno in faults.SHORTAGES or not work.exists():
            raise
        raise CompileError(
            f"cannot run the C compiler {words[0]}: {error.strerror}. {_REMEDY}"
        ) from None
