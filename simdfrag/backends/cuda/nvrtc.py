"""NVRTC, which compiles CUDA source to a cubin and needs no GPU."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...runtime import faults, native
from ...runtime.compiler import CompileError
from ...runtime.sources import CSRC
from ...targets import OLDEST_ARCH
from .driver import CudaError

DECLARATIONS = """
typedef uintptr_t nvrtcProgram;
typedef int nvrtcResult;

const char *nvrtcGetErrorString(nvrtcResult result);
nvrtcResult nvrtcVersion(int *major, int *minor);
nvrtcResult nvrtcGetNumSupportedArchs(int *count);
nvrtcResult nvrtcGetSupportedArchs(int *architectures);
nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
    int headers, const char *const *contents, const char *const *names);
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program);
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options);
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log);
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin);
"""

NVRTC_ERROR_COMPILATION = 6
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_MAJORS = (12, 13)  # 12 first, because it serves more cards and older drivers


def library_paths() -> Iterator[str]:
    """Where NVRTC may be, best first."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        found = load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, RuntimeError):
        found = None
    if found:
        yield found
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [Path(top, "nvidia", p, "lib") for top in sys.path for p in ("cuda_nvrtc", "cu13")]
    folders += [Path(top, "lib64") for top in toolkits if top]
    for name in (f"libnvrtc.so.{major}" for major in _MAJORS):
        yield name
        yield from (str(folder / name) for folder in folders if (folder / name).exists())


class Library:
    """NVRTC, loaded."""

    def __init__(self, path: str) -> None:
        import cffi

        self.ffi: Any = cffi.FFI()
        self.ffi.cdef(DECLARATIONS)
        self._library: Any = self.ffi.dlopen(path)
        numbers = self.ffi.new("int[2]")
        self.call("nvrtcVersion", numbers, numbers + 1)
        self.version: tuple[int, int] = (numbers[0], numbers[1])
        # NVRTC opens this by its bare name, which finds it in a wheel only if it is loaded.
        builtins = Path(path).with_name("libnvrtc-builtins.so.{}.{}".format(*self.version))
        self._builtins = (
            self.ffi.dlopen(str(builtins)) if os.sep in path and builtins.exists() else None
        )
        self.call("nvrtcGetNumSupportedArchs", numbers)
        architectures = self.ffi.new("int[]", numbers[0])
        self.call("nvrtcGetSupportedArchs", architectures)
        self.architectures: list[int] = list(architectures)

    def call(self, name: str, *args: Any) -> None:
        self._check(name, getattr(self._library, name)(*args))

    def _check(self, name: str, code: int) -> None:
        if code:
            reason = self.ffi.string(self._library.nvrtcGetErrorString(code)).decode()
            raise CudaError(f"{name} failed with {reason}")

    def compile(self, program: int, options: Sequence[native.Pointer]) -> bool:
        """Whether the source was right."""
        code: int = native.extension().lib.sf_compile_with_room(
            self._library.nvrtcCompileProgram, program, len(options), options
        )
        if code < 0:
            raise MemoryError(native.NO_STACK)
        if code != NVRTC_ERROR_COMPILATION:
            self._check("nvrtcCompileProgram", code)
        return not code

    def read(self, getter: str, program: int) -> bytes:
        """The log or the cubin of a program."""
        size = self.ffi.new("size_t *")
        self.call(f"{getter}Size", program, size)
        content = self.ffi.new("char[]", size[0])
        self.call(getter, program, content)
        return bytes(self.ffi.buffer(content))


@functools.cache
def load() -> Library:
    cause = None
    for path in library_paths():
        try:
            return Library(path)
        except OSError as error:
            # A later path may hold another version, which would then stay for the process.
            faults.raise_if_named(str(error), faults.SHORTAGES)
            cause = error
    raise CudaError(
        "NVRTC, the CUDA compiler, was not found; install simdfrag's `cuda12` extra (sm_60 and "
        "later) or `cuda13` extra (sm_75 and later), or set CUDA_HOME to a CUDA toolkit"
    ) from cause


def version() -> tuple[int, int]:
    return load().version


def check_arch(arch: int) -> None:
    """Raises unless this NVRTC compiles for an architecture."""
    known = [number for number in load().architectures if number >= OLDEST_ARCH]
    if arch in known:
        return
    if arch < OLDEST_ARCH:
        raise CudaError(f"sm_{arch} has no half arithmetic; use a GPU of sm_60 (Pascal) or later")
    if arch < min(known):
        remedy = "CUDA 13 dropped Pascal and Volta, so install the `cuda12` extra instead"
    elif arch > max(known):
        remedy = "install a newer NVRTC, as in the `cuda13` extra"
    else:
        remedy = f"use one of {', '.join(f'sm_{number}' for number in known)}"
    raise CudaError("NVRTC {}.{} cannot compile for sm_{}; {}".format(*version(), arch, remedy))


def compile_cubin(text: str, arch: int) -> bytes:
    """Compiles source text with csrc/ on the include path."""
    check_arch(arch)
    library = load()
    ffi = library.ffi
    words = (*OPTIONS, f"--gpu-architecture=sm_{arch}", f"--include-path={CSRC}")
    options = [ffi.new("char[]", os.fsencode(word)) for word in words]
    program = ffi.new("nvrtcProgram *")
    source = text.encode(errors="replace")
    library.call("nvrtcCreateProgram", program, source, b"kernel.cu", 0, ffi.NULL, ffi.NULL)
    try:
        if not library.compile(program[0], options):
            log = library.read("nvrtcGetProgramLog", program[0]).rstrip(b"\0")
            raise CompileError(
                f"NVRTC failed for sm_{arch}:\n{log.decode(errors='replace')[:4000]}"
            )
        return library.read("nvrtcGetCUBIN", program[0])
    finally:
        library.call("nvrtcDestroyProgram", program)
