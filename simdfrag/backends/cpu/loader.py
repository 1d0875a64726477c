"""From a traced function to machine code: built in, cached, or compiled now."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable
from typing import NamedTuple

from ...codegen.abi import Source
from ...codegen.cpu import c
from ...ir.dtypes import BY_NAME
from ...ir.dump import fingerprint
from ...ir.eval import reference
from ...ir.nodes import Function
from ...runtime import cache, compiler, native, sources
from ...runtime.fp_mode import default_arithmetic
from ...runtime.notices import warn_once
from ...targets import TargetSpec

ENTRY = "sf_main"
MAX_KEPT = 256
"""Functions that stay loaded after their last user has gone, in case another comes."""


class Loaded(NamedTuple):
    """A function that is ready to call."""

    address: native.Pointer
    source: Source
    tables: list[native.Pointer]


_loaded: dict[str, Loaded] = {}


def builtin_symbol(function: Function, target: TargetSpec) -> str:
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


def load(function: Function, target: TargetSpec) -> Loaded | None:
    """The function on a CPU target; None, after a warning, if it cannot be compiled here."""
    symbol = builtin_symbol(function, target)
    # Gathers report the lines of their own function, so those are not shared by fingerprint.
    loaded = _loaded.pop(symbol, None)
    if loaded is None or loaded.source.gathers:
        address, known = (loaded.address, "") if loaded else native.builtin(symbol)
        with default_arithmetic():  # lowering computes constants, and tables are computed too
            source = _from_summary(known) if known else c.generate(function, target, ENTRY)
            contents = [reference.table(*table) for table in source.tables]
        address = address or _compile(c.prelude(target) + source.text, target)
        if address is None:
            return None
        tables = [*map(native.extension().ffi.from_buffer, contents)]
        loaded = Loaded(address, source, tables)
    _loaded[symbol] = loaded  # as the newest
    for oldest in list(_loaded)[:-MAX_KEPT]:
        _loaded.pop(oldest, None)
    return loaded


def _compile(text: str, target: TargetSpec) -> native.Pointer | None:
    command = compiler.find()
    if command is None:
        setting = os.environ.get("CC")
        cause = f"CC is {setting!r}, which was not found" if setting else "no C compiler was found"
        _warn_of_reference(cause, cause, "install GCC or Clang, or point CC at one")
        return None
    options = [*compiler.flags(target), "-shared", "-lm"]
    # The CPU counts because CC, or a wrapper that it names, may say -march=native.
    makers = compiler.identity(command), native.cpu_features(), *options
    try:
        return cache.load(
            cache.entry_name("so", text, sources.header_stamp(), *makers),
            lambda draft: compiler.run(command, text, draft, options),
            lambda path: native.load(path, ENTRY),
        )
    except cache.Unavailable as error:
        remedy = "set SIMDFRAG_CACHE_DIR to a folder of your own that has room and may hold code"
        _warn_of_reference(("unavailable", cache.directory()), str(error), remedy)
        return None


def _warn_of_reference(key: Hashable, cause: str, remedy: str) -> None:
    effect = "kernels that are not built in run on the slow reference target"
    warn_once(key, f"{cause}, so {effect}; {remedy}")
