"""Compiles the stand-in driver, and CUDA source for it to run."""

import functools
import importlib.metadata
import os
import re
import subprocess
from pathlib import Path

from simdfrag.runtime import cache

HERE = Path(__file__).resolve().parent
CSRC = HERE.parent.parent / "csrc"

FLAGS = ("-shared", "-fPIC", "-pipe", "-ffp-contract=off")
KERNEL_FLAGS = (
    *("-std=c++17", "-nostdinc++", "-fno-exceptions", "-O0", "-fno-strict-aliasing"),
    # These checks call the hooks in runner.c, and need no runtime library.
    "-fsanitize=kernel-address,alignment",
    "-fno-sanitize-address-use-after-scope",
    "--param=asan-instrumentation-with-call-threshold=0",
    *("--param=asan-stack=0", "--param=asan-globals=0"),
    *("-nostdlib", "-Wl,--wrap=memcpy,-Bsymbolic"),
)
ENVIRONMENT = dict(os.environ)  # some tests empty PATH, to take the product's compiler away
ENTRY = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((\d+)[^)]*\)\s*)?(\w+)\(")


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
    return cache.key(*(path.read_text() for path in sorted(files)))


def cuda_include():
    files = importlib.metadata.files("nvidia-cuda-runtime-cu12")
    return next(Path(path.locate()).parent for path in files if path.name == "cuda.h")


@functools.cache
def driver():
    """The path of the stand-in driver, of which a process loads only one."""

    def build(path):
        sources = sorted(HERE.glob("*.c"))
        options = ("-O2", "-fno-semantic-interposition", "-isystem", cuda_include())
        warnings = ("-Wall", "-Wextra", "-Werror")
        run("gcc", *FLAGS, *options, *warnings, *sources, "-o", path, "-lm", "-ldl", "-pthread")

    return cache.fetch(f"driver-{digest()}.so", build)


def compile_cubin(text, arch):
    """Stands in for NVRTC. The image is the path of a library that runs on the CPU."""
    exports = "".join(f"EXPORT({name}, {most or 1024})\n" for most, name in ENTRY.findall(text))
    source = f'{text}\n{exports}extern "C" const int module_arch = {arch};\n'

    def build(path):
        options = (f"-D__CUDA_ARCH__={arch}0", "-include", HERE / "shim.h", "-I", CSRC)
        inputs = ("-x", "c++", "-", "-x", "none", driver(), "-lm", "-lc", "-lgcc")
        run("g++", *FLAGS, *KERNEL_FLAGS, *options, *inputs, "-o", path, source=source)

    return bytes(cache.fetch(f"{cache.key(str(driver()), source)}.so", build)) + b"\0"
