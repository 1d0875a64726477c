"""NVRTC, which compiles CUDA source to a cubin or to PTX, and needs no GPU."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size);
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx);
"""

NVRTC_ERROR_COMPILATION = 6
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
UNLIMITED_THREADS = 256  # so few on a multiprocessor can each have all the registers there are
SMALL_SPILL = 256  # bytes, which a third more registers may mend
_BOUNDS = re.compile(r"__launch_bounds__\((\d+), (\d+)\)")
_SPILLS = re.compile(r"for sf_grid\n.* ([1-9]\d*) bytes spill stores")
_MAJORS = (12, 13)  # 12 first, because it serves more cards and older drivers


def library_paths() -> Iterator[str]:
    """Where NVRTC may be, best first. A wheel was installed on purpose, so it beats a toolkit."""
    names = [f"libnvrtc.so.{major}" for major in _MAJORS]
    wheels = [Path(top, "nvidia", p, "lib") for top in sys.path for p in ("cuda_nvrtc", "cu13")]
    for name in names:
        yield from (str(folder / name) for folder in wheels if (folder / name).exists())
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        found = load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, RuntimeError):
        found = None
    if found:
        yield found
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [Path(top, "lib64") for top in toolkits if top]
    for name in names:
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
        """The log, the PTX or the cubin of a program."""
        size = self.ffi.new("size_t *")
        self.call(f"{getter}Size", program, size)
        content = self.ffi.new("char[]", size[0])
        self.call(getter, program, content)
        return bytes(self.ffi.buffer(content))


_open = functools.cache(Library)


@functools.cache
def load(arch: int | None = None) -> Library:
    """The first NVRTC, or the first that knows an architecture. Failing that, the nearest to it."""
    cause = None
    others: dict[str, Library] = {}
    for path in library_paths():
        if Path(path).name in others:  # a process has room for one library of each name
            continue
        try:
            library = _open(path)
        except OSError as error:
            # A later path may hold another version, which would then stay for the process.
            faults.raise_if_named(str(error), faults.SHORTAGES)
            cause = error
            continue
        if arch is None or arch in library.architectures:
            return library
        others[Path(path).name] = library
    if arch is not None and others:
        return max(others.values(), key=lambda library: _nearest(library, arch))
    raise CudaError(
        "NVRTC, the CUDA compiler, was not found; install simdfrag's `cuda12` extra (sm_60 and "
        "later) or `cuda13` extra (sm_75 and later), or set CUDA_HOME to a CUDA toolkit"
    ) from cause


def _nearest(library: Library, arch: int) -> int:
    """The newest architecture that it knows whose PTX runs on `arch`, or 0."""
    return max((known for known in library.architectures if known <= arch), default=0)


def version(arch: int | None = None) -> tuple[int, int]:
    return load(arch).version


def check_arch(arch: int) -> None:
    """Raises unless some NVRTC compiles for an architecture."""
    if arch < OLDEST_ARCH:
        raise CudaError(f"sm_{arch} has no half arithmetic; use a GPU of sm_60 (Pascal) or later")
    if not _nearest(load(arch), arch):
        remedy = "CUDA 13 dropped Pascal and Volta, so install the `cuda12` extra"
    elif arch >= 10 * OLDEST_ARCH:  # as __CUDA_ARCH__ spells them
        remedy = f"if you do not mean sm_{arch // 10}, install a newer NVRTC"
    else:
        return
    raise CudaError("NVRTC {}.{} cannot compile for sm_{}; {}".format(*version(arch), arch, remedy))


class Compiled(NamedTuple):
    image: bytes
    log: str


def _compile(text: str, arch: int, *extra: str, ptx: bool = False) -> Compiled:
    """Compiles source text with csrc/ on the include path."""
    check_arch(arch)
    library = load(arch)
    ffi, known = library.ffi, _nearest(library, arch)
    ptx = ptx or known != arch
    target = f"--gpu-architecture={'compute' if ptx else 'sm'}_{known}"
    words = [*OPTIONS, *extra, target, f"--include-path={CSRC}"]
    if library.version >= (12, 9):  # or it starts the driver, which a forked child then cannot use
        words.append("--no-cache")
    options = [ffi.new("char[]", os.fsencode(word)) for word in words]
    program = ffi.new("nvrtcProgram *")
    source = text.encode(errors="replace")
    library.call("nvrtcCreateProgram", program, source, b"kernel.cu", 0, ffi.NULL, ffi.NULL)
    try:
        succeeded = library.compile(program[0], options)
        log = library.read("nvrtcGetProgramLog", program[0]).rstrip(b"\0").decode(errors="replace")
        if not succeeded:
            raise CompileError(f"NVRTC failed for sm_{arch}:\n{log[:4000]}")
        return Compiled(library.read("nvrtcGetPTX" if ptx else "nvrtcGetCUBIN", program[0]), log)
    finally:
        library.call("nvrtcDestroyProgram", program)


def compile_cubin(text: str, arch: int) -> bytes:
    """What the driver loads. For a card that no NVRTC here knows it is PTX, ending in a NUL."""
    return compile_verbosely(text, arch).image


def compile_verbosely(text: str, arch: int) -> Compiled:
    """The same, with a log in which ptxas gives each function's registers, stack and spills.

    While the entry point spills, its launch bounds ask for fewer blocks, and so more registers.
    """
    while True:
        compiled, bounds = _compile(text, arch, "--ptxas-options=-v"), _BOUNDS.search(text)
        if not (bounds and (spilled := _SPILLS.search(compiled.log))):
            return compiled
        threads, blocks = map(int, bounds.groups())
        if blocks == 1 or threads * blocks <= UNLIMITED_THREADS:
            return compiled
        blocks = blocks * 3 // 4 if int(spilled[1]) <= SMALL_SPILL else blocks // 2
        text = text.replace(bounds[0], f"__launch_bounds__({threads}, {blocks})")


def compile_ptx(text: str, arch: int) -> str:
    return _compile(text, arch, ptx=True).image.rstrip(b"\0").decode()
