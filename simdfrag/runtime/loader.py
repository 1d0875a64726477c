"""From a traced function to machine code: built in, cached, or compiled now."""

from __future__ import annotations

import functools
import json
import os
import warnings
from typing import Any, NamedTuple

from ..codegen import c
from ..codegen.abi import Source
from ..ir import reference
from ..ir.dtypes import BY_NAME
from ..ir.dump import fingerprint
from ..ir.nodes import Function
from . import cache, compiler, native, sources
from .reference import default_arithmetic
from .targets import CPU_TARGETS, CUDA, Target

ENTRY = "sf_main"


class Loaded(NamedTuple):
    """A function that is ready to call."""

    address: Any
    source: Source
    tables: list[Any]  # as pointers


_loaded: dict[str, Loaded] = {}


def builtin_symbol(function: Function, target: Target) -> str:
    return f"sf_{target.name}_{fingerprint(function)}"


def summary(source: Source) -> str:
    """All of a source but its text, so that a built-in need not be generated again.

    It is empty if there are gathers, whose lines are those of the function that is being loaded.
    """
    tables = [(op, dtype.name) for op, dtype in source.tables]
    return "" if source.gathers else json.dumps({**source._asdict(), "text": "", "tables": tables})


def _from_summary(text: str) -> Source:
    fields = json.loads(text)
    fields["tables"] = [(op, BY_NAME[name]) for op, name in fields["tables"]]
    return Source(**fields)


def source_text(function: Function, name: str) -> str:
    """The source for any CPU target or CUDA architecture, with the Python lines as comments."""
    if name == CUDA or str(name).startswith("sm_"):
        from .cuda import device, loader

        arch = device.get().arch if name == CUDA else loader.parse_arch(name)
        return loader.generate(function, arch, annotate=True).text
    if name not in CPU_TARGETS:
        known = ", ".join(CPU_TARGETS)
        raise ValueError(f"no source for target {name!r}; use one of {known}, or sm_60 and later")
    dialect = CPU_TARGETS[name].dialect
    with default_arithmetic():
        return f"{dialect.prelude()}\n{c.generate(function, dialect, ENTRY, annotate=True).text}"


def load(function: Function, name: str) -> Loaded | None:
    """The function on a CPU target; None if that takes a compiler and there is none."""
    target = CPU_TARGETS[name]
    symbol = builtin_symbol(function, target)
    # Gathers report the lines of their own function, so those are not shared by fingerprint.
    if symbol not in _loaded or _loaded[symbol].source.gathers:
        address, known = native.builtin(symbol)
        with default_arithmetic():  # lowering computes constants, and tables are computed too
            source = _from_summary(known) if known else c.generate(function, target.dialect, ENTRY)
            contents = [reference.table(*table) for table in source.tables]
        address = address or _compile(target.dialect.prelude() + source.text, target)
        if address is None:
            return None
        tables = [*map(native.extension().ffi.from_buffer, contents)]
        _loaded[symbol] = Loaded(address, source, tables)
    return _loaded[symbol]


def _compile(text: str, target: Target) -> Any | None:
    command = compiler.find()
    if command is None:
        _warn_once(os.environ.get("CC"))
        return None
    options = [*compiler.flags(target), "-shared", "-lm"]
    key = cache.key(text, sources.header_stamp(), compiler.identity(command), *options)
    path = cache.fetch(f"{key}.so", lambda draft: compiler.run(command, text, draft, options))
    return native.load(str(path), ENTRY)


@functools.cache
def _warn_once(setting: str | None) -> None:
    cause = f"CC is {setting!r}, which was not found" if setting else "no C compiler was found"
    warnings.warn(
        f"{cause}, so kernels that are not built in run on the slow reference target; "
        "install GCC or Clang, or point CC at one",
        RuntimeWarning,
        stacklevel=2,
    )
