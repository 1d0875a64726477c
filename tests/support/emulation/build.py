"""Compiles the stand-in driver, and CUDA source for it to run."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from simdfrag.runtime import cache, compiler

HERE = Path(__file__).resolve().parent
CSRC = HERE.parents[2] / "csrc"

FLAGS = ("-shared", "-fPIC", "-pipe", "-ffp-contract=off")
KERNEL_FLAGS = (
    *("-std=c++17", "-nostdinc++", "-fno-exceptions", "-O0", "-fno-strict-aliasing"),
    "-fno-gnu-unique",  # or all kernels would share the first one's constant tables
    # These checks call the hooks in runner.c, and need no runtime library.
    "-fsanitize=kernel-address,alignment",
    "-fno-sanitize-address-use-after-scope",
    "--param=asan-instrumentation-with-call-threshold=0",
    *("--param=asan-stack=0", "--param=asan-globals=0"),
)
LINK_FLAGS = ("-nostdlib", "-Wl,--wrap=memcpy,-Bsymbolic", "-lm", "-lc", "-lgcc")
ENVIRONMENT = dict(os.environ)  # some tests empty PATH, to take the product's compiler away
ENTRY = re.compile(r"__global__\s+void\s+(\w+)\(")


def run(*command, source=None):
    done = subprocess.run(
        list(map(str, command)), input=source, env=ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[:4000]}")


@functools.cache
def digest():
    """Of everything but the kernel's own source that a built file depends on."""
    files = [*HERE.glob("*.[ch]"), Path(__file__), *CSRC.glob("*.h"), *CSRC.glob("*.cu")]
    return cache.key(
        compiler.identity([shutil.which("g++", path=ENVIRONMENT["PATH"])]),
        *(path.read_text() for path in sorted(files)),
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
        sources = sorted(HERE.glob("*.c"))
        options = ("-O2", "-fno-semantic-interposition", "-isystem", cuda_include())
        warnings = ("-Wall", "-Wextra", "-Werror")
        run("gcc", *FLAGS, *options, *warnings, *sources, "-o", path, "-lm", "-ldl", "-pthread")

    return cache.fetch(f"driver-{digest()}.so", build)


def kernel_flags(arch):
    return *FLAGS, *KERNEL_FLAGS, f"-D__CUDA_ARCH__={arch}0", "-I", HERE, "-I", CSRC


@functools.cache
def prelude(arch):
    """The shim and the primitives, precompiled: parsing them would take most of a kernel's time."""

    def build(path):
        header = path.with_name("prelude.h")
        header.write_text('#include "shim.h"\n#include "simd_sm60.cu"\n')
        run("g++", *kernel_flags(arch), "-c", "-x", "c++-header", header, "-o", path)

    return cache.fetch(f"prelude-{digest()}-{arch}.h.gch", build).with_suffix("")


def compile_cubin(text, arch):
    """Stands in for NVRTC. The image is a shared library that runs on the CPU."""
    exports = "".join(f"EXPORT({name})\n" for name in ENTRY.findall(text))
    source = f'{text}\n{exports}extern "C" const int module_arch = {arch};\n'

    def build(path):
        inputs = ("-include", prelude(arch), "-x", "c++", "-", "-x", "none", driver())
        run("g++", *kernel_flags(arch), *inputs, *LINK_FLAGS, "-o", path, source=source)

    return cache.fetch(f"{cache.key(str(driver()), source)}.so", build).read_bytes()
