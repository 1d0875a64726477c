"""The cffi extension. It loads on first use, because the build imports the package without it."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import struct
import weakref
from typing import Any, TypeAlias

from . import faults, sources
from .notices import warn_once
from .threads import unforked

Pointer: TypeAlias = Any
"""One of cffi's, whose fields no type checker can know."""

NO_STACK = "this thread's stack is small, and a larger one cannot be allocated"
_REMEDY = "run `make build` in the checkout, or reinstall simdfrag"
_ELF_HEADER = struct.Struct("=5s35xQ10xHH")  # magic and class, e_shoff, e_shentsize, e_shnum


@functools.cache
def extension() -> Any:
    """The module, with `ffi` and `lib`."""
    try:
        with unforked:
            module = importlib.import_module("simdfrag._native")
    except ImportError as error:
        # Callers take an ImportError to mean that there is no extension, and remember that.
        faults.raise_if_named(str(error), faults.SHORTAGES)
        raise ImportError(f"simdfrag's extension did not load ({error}); {_REMEDY}") from error
    if module.ffi.string(module.lib.sf_runtime_stamp()).decode() != sources.runtime_stamp():
        raise ImportError(f"simdfrag's extension is older than csrc/runtime; {_REMEDY}")
    return module


@functools.cache
def calls() -> Any:
    """The module of csrc/python, which lies in the same file."""
    spec = importlib.util.spec_from_file_location("simdfrag._calls", extension().__file__)
    assert spec is not None
    with unforked:
        return importlib.util.module_from_spec(spec)


@functools.cache
def builtins_are_current() -> bool:
    """Whether the generator, as it is now, would make the functions in the extension."""
    module = extension()
    if module.ffi.string(module.lib.sf_generator_stamp()).decode() == sources.generator_stamp():
        return True
    message = f"simdfrag's built-in ops are stale, so each is compiled on first use; {_REMEDY}"
    warn_once("stale", message)
    return False


def built_targets() -> list[str]:
    """The targets that the build took on, even if it left out the ops of all."""
    names: bytes = extension().ffi.string(extension().lib.sf_built_targets())
    return names.decode().split()


def abridged_targets() -> list[str]:
    """Those of them whose programs for special shapes it left out."""
    names: bytes = extension().ffi.string(extension().lib.sf_abridged_targets())
    return names.decode().split()


def builtin(symbol: str) -> tuple[Pointer | None, str]:
    """The address of a function built into the extension, and the summary of its source."""
    if not builtins_are_current():
        return None, ""
    ffi, lib = extension().ffi, extension().lib
    summary = ffi.new("const char **")
    code = lib.sf_builtin(symbol.encode(), summary)
    return (code, ffi.string(summary[0]).decode()) if code else (None, "")


def address(pointer: Pointer) -> int:
    return int(extension().ffi.cast("intptr_t", pointer))


@functools.cache
def cpu_features() -> str:
    """Differs between CPUs for which a compiler might make different code."""
    words = extension().ffi.new("uint64_t[16]")
    return repr(list(words)[: extension().lib.sf_cpu_features(words)])


def load(path: str | os.PathLike[str], symbol: str) -> Pointer:
    """The address of a function in a shared library, which stays loaded while that object lives."""
    ffi, lib = extension().ffi, extension().lib
    _check_whole(path)
    library = ffi.new("void **")
    with unforked:
        try:
            address = lib.sf_load(os.fsencode(path), symbol.encode(), library)
            if not address:
                message = ffi.string(lib.sf_load_error()).decode(errors="replace")
                faults.raise_if_named(message, faults.SHORTAGES)
                raise OSError(message)
        except BaseException:
            if library[0]:  # or the loader would give it again for any later file at this path
                lib.sf_unload(library[0])
            raise
    # At exit, a daemon thread may still be running the code.
    weakref.finalize(address, _unload, library[0]).atexit = False
    return address


def _check_whole(path: str | os.PathLike[str]) -> None:
    """The loader refuses other junk, but maps an ELF file that is cut short, and then crashes."""
    with open(path, "rb") as file:
        header, size = file.read(_ELF_HEADER.size), os.fstat(file.fileno()).st_size
    if len(header) == _ELF_HEADER.size:
        magic, sections, each, count = _ELF_HEADER.unpack(header)
        if magic == b"\x7fELF\2" and sections + each * count > size:  # their table comes last
            raise OSError(f"{path}: the library is truncated")


def _unload(library: Pointer) -> None:
    with unforked:
        extension().lib.sf_unload(library)
