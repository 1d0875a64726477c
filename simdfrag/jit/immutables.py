"""What cannot change while a program runs, so that nothing has to watch it."""

from __future__ import annotations

import enum
import types
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ..lang.fragments import Fragment
from ..lang.origins import PACKAGES, is_library
from ..replay.sizes import pinned
from ..targets import Target
from .bytecode import INTROSPECTION

_ATOMS = (bool, int, str, bytes, type(None), np.dtype, enum.Enum, type(...), Fraction, Target)

# Any other module may answer the same question differently next time.
_PURE_MODULES = PACKAGES | {
    "abc", "array", "base64", "binascii", "bisect", "builtins", "cmath", "collections", "colorsys",
    "contextlib", "copy", "dataclasses", "enum", "fractions", "functools", "hashlib", "heapq",
    "itertools", "json", "math", "numbers", "operator", "re", "statistics", "string", "struct",
    "textwrap", "types", "typing", "zlib",
}  # fmt: skip
_IMPURE_NAMES = {
    *("globals", "vars", "eval", "exec", "__import__"),  # which reach what the code does not name
    *("open", "input", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap"),
    *("open_memmap", "random", "datetime64", "geterr", "get_num_threads"),
}
_EFFECTS = {
    *("print", "pprint", "warnings", "logging", "traceback", "breakpoint", "pdb"),
    *("save", "savez", "savez_compressed", "savetxt", "set_num_threads"),
    *("type", "id"),  # which answer differently in the dry run of a recording
}


class Purity(enum.Enum):
    """What a call of a library's function may do."""

    PURE = enum.auto()
    INTROSPECTIVE = enum.auto()  # pure, but it tells a symbolic size from an int
    EFFECT = enum.auto()  # that a replay would leave out
    IMPURE = enum.auto()  # it may read a clock, a file or a random generator


def purity(value: Any, attributes: Sequence[str] = ()) -> Purity:
    """Of a library's module, with the attributes that are read from it, or function or class."""
    if isinstance(value, types.ModuleType):
        path = [*value.__name__.split("."), *attributes]
    elif isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
        path = [*(value.__module__ or "builtins").split("."), value.__name__]
        if path[0] == "simdfrag":  # whose random ops say for themselves when they draw a seed
            del path[1:-1]
    else:
        return Purity.PURE
    path[0] = path[0].lstrip("_")  # as `_struct` holds what `struct` lists
    if not _EFFECTS.isdisjoint(path):
        return Purity.EFFECT
    if path[0] not in _PURE_MODULES or not _IMPURE_NAMES.isdisjoint(path):
        return Purity.IMPURE
    return Purity.PURE if INTROSPECTION.isdisjoint(path) else Purity.INTROSPECTIVE


# The keys of the library's own records, such as schedules, which come again on every launch.
_records: dict[int, tuple[object, tuple[type, object]]] = {}
_MOST_RECORDS = 1024


def frozen(value: Any) -> tuple[type, object] | None:
    """A key that tells immutable values apart, 1 from 1.0 and 0.0 from -0.0; None for others.

    A user's own kind of number, tuple or enum is not one of them, as its class may change.
    """
    if known := _records.get(id(value)):
        return known[1]
    value = pinned(value)
    kind = type(value)
    if isinstance(value, _ATOMS):
        return (kind, value) if is_library(kind) else None
    if is_library(value):
        return None if purity(value) is Purity.IMPURE else (kind, value)
    if isinstance(value, np.void) or not is_library(kind):
        return None
    if isinstance(value, float | complex | np.generic | Fragment):
        return kind, np.asarray(value).tobytes()
    if isinstance(value, range | slice):  # range(0) equals range(2, 2)
        value = value.start, value.stop, value.step
    elif not isinstance(value, tuple | frozenset):
        return None
    items = tuple(map(frozen, value))
    if None in items:
        return None
    if hasattr(kind, "_fields") and len(_records) < _MOST_RECORDS:
        _records[id(value)] = value, (kind, items)
    return kind, items
