"""Compiles the stand-in driver, and CUDA source for it to run."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from simdfrag.backends.cuda import nvrtc
from simdfrag.runtime import cache, compiler

from .assembler import assemble

HERE = Path(__file__).resolve().parent

FLAGS = (
    *("-shared", "-fPIC", "-pipe", "-O2", "-fno-semantic-interposition", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-frounding-math", "-fno-math-errno", "-Wall", "-Wextra", "-Werror"),
    "-Wl,-Bsymbolic",
)
ENVIRONMENT = dict(os.environ)  # some tests empty PATH, to take the product's compiler away


@functools.cache
def digest():
    """Of all that the driver, and an image beyond its PTX, are made from."""
    return cache.key(
        compiler.identity([shutil.which("gcc", path=ENVIRONMENT["PATH"])]),
        *(path.read_text() for path in sorted([*HERE.glob("*.[ch]"), *HERE.glob("*.py")])),
    )


def cuda_include():
    """The folder of cuda.h, in a wheel or a toolkit."""
    roots = [Path(top, "nvidia", name) for name in ("cuda_runtime", "cu13") for top in sys.path]
    for root in [*roots, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]:
        if (root / "include" / "cuda.h").exists():
            return root / "include"
    raise FileNotFoundError("cuda.h is missing; install simdfrag's `test` extra")


@functools.cache
def driver():
    """The path of the stand-in driver, of which a process loads only one."""

    def build(path):
        command = ["gcc", *FLAGS, "-isystem", cuda_include(), *sorted(HERE.glob("*.c"))]
        command += ["-o", path, "-lm", "-pthread"]
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"gcc failed:\n{done.stderr[:4000]}")

    return cache.fetch(f"driver-{digest()}.so", build)


def compile_cubin(text, arch):
    """Stands in for `nvrtc.compile_cubin`: NVRTC's PTX, with assembler.py in place of ptxas."""
    return assemble(nvrtc.compile_ptx(text, arch), arch)
