"""From a traced function to machine code: built in, cached, or compiled now."""

from __future__ import annotations

import json
import os
import time
import weakref
from typing import NamedTuple

from ...codegen.abi import Source
from ...codegen.cpu import c
from ...ir.dtypes import BY_NAME
from ...ir.dump import fingerprint
from ...ir.eval import reference
from ...ir.nodes import Function
from ...runtime import cache, compiler, native, sources
from ...runtime.fp_mode import default_arithmetic
from ...targets import TargetSpec
from .setbacks import SEARCH_SECONDS, NotCompiled, Setback

ENTRY = "sf_main"
MAX_KEPT = 256
"""Functions that stay loaded after their last user has gone, in case another comes."""


class Loaded(NamedTuple):
    """A function that is ready to call."""

    address: native.Pointer
    source: Source
    tables: list[native.Pointer]


_loaded: dict[str, Loaded] = {}
_setbacks: weakref.WeakKeyDictionary[Function, dict[str, Setback]] = weakref.WeakKeyDictionary()


def builtin_symbol(function: Function, target: TargetSpec) -> str:
    return f"sf_{target.name}_{fingerprint(function)}"


def summary(source: Source) -> str:
    """All of a source but its text, so that a built-in need not be generated again.

    It is empty if there can be faults, whose lines are those of the function that is being loaded.
    """
    tables = [(op, dtype.name) for op, dtype in source.tables]
    return "" if source.faults else json.dumps({**source._asdict(), "text": "", "tables": tables})


def _from_summary(text: str) -> Source:
    fields = json.loads(text)
    fields["tables"] = [(op, BY_NAME[name]) for op, name in fields["tables"]]
    return Source(**fields)


def load(function: Function, target: TargetSpec) -> Loaded | None:
    """The function on a CPU target; None, after a warning, if it cannot be compiled just now."""
    setback = _setbacks.get(function, {}).get(target.name)
    if not (setback and setback.stands()):
        begun = time.monotonic()
        try:
            loaded = _load(function, target)
        except NotCompiled as failure:
            setback = (setback or Setback()).after(failure, time.monotonic() - begun)
            _setbacks.setdefault(function, {})[target.name] = setback
        except Exception:
            _setbacks.setdefault(function, {}).setdefault(target.name, Setback())
            raise
        else:
            if setback:  # a call that was recorded meanwhile is known as one with no plan
                native.calls().forget()
                _setbacks[function].pop(target.name, None)
            return loaded
    setback.warn()
    return None


def _load(function: Function, target: TargetSpec) -> Loaded:
    symbol = builtin_symbol(function, target)
    # Gathers report the lines of their own function, so those are not shared by fingerprint.
    loaded = _loaded.pop(symbol, None)
    if loaded is None or loaded.source.faults:
        address, known = (loaded.address, "") if loaded else native.builtin(symbol)
        with default_arithmetic():  # lowering computes constants, and tables are computed too
            source = _from_summary(known) if known else c.generate(function, target, ENTRY)
            contents = [reference.table(*table) for table in source.tables]
        address = address or _compile(c.prelude(target) + source.text, target)
        tables = [*map(native.extension().ffi.from_buffer, contents)]
        loaded = Loaded(address, source, tables)
    _loaded[symbol] = loaded  # as the newest
    for oldest in list(_loaded)[:-MAX_KEPT]:
        _loaded.pop(oldest, None)
    return loaded


def _find_compiler() -> list[str]:
    if command := compiler.find():
        return command
    setting = os.environ.get("CC")
    cause = f"CC is {setting!r}, which was not found" if setting else "no C compiler was found"
    raise NotCompiled(cause, cause, "install GCC or Clang, or point CC at one", SEARCH_SECONDS)


def _compile(text: str, target: TargetSpec) -> native.Pointer:
    command = _find_compiler()
    options = [*compiler.flags(target), "-shared", "-lm"]
    # The CPU counts because CC, or a wrapper that it names, may say -march=native.
    makers = compiler.identity(command), native.cpu_features(), *options
    try:
        return cache.load(
            cache.entry_name("so", text, sources.header_stamp(), *makers),
            lambda draft: compiler.run(command, text, draft, options),
            lambda path: native.load(path, ENTRY),
        )
    except cache.Shortage as error:
        raise NotCompiled(str(error), str(error), "the next call will try again") from None
    except cache.Unavailable as error:
        remedy = "set SIMDFRAG_CACHE_DIR to a folder of your own that has room and may hold code"
        raise NotCompiled(("unavailable", cache.directory()), str(error), remedy) from None
