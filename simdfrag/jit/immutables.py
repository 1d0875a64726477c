"""The values that cannot change while a program runs, so that nothing has to watch them."""

from __future__ import annotations

import enum
import itertools
import os
import sys
import types
from typing import Any

import numpy as np

from ..lang.fragments import Fragment
from ..targets import Target

_ATOMS = (bool, int, str, bytes, type(None), range, np.dtype, enum.Enum, type(...), Target)
PACKAGES = {"simdfrag", "numpy", "ml_dtypes"}
_STANDARD = os.path.dirname(types.__file__) + os.sep
_IMMUTABLE_TYPE = 1 << 8  # in __flags__


def _is_library_module(name: Any) -> bool:
    top = str(name).partition(".")[0]
    if top not in sys.stdlib_module_names or top == "__main__":
        return top in PACKAGES
    # A user's file may have the name of a standard module.
    return (getattr(sys.modules.get(top), "__file__", None) or _STANDARD).startswith(_STANDARD)


def is_library(value: Any) -> bool:
    """Whether this is a module, function or class that nobody redefines while a program runs."""
    if isinstance(value, types.ModuleType):
        return _is_library_module(value.__name__) and sys.modules.get(value.__name__) is value
    if isinstance(value, types.BuiltinFunctionType):  # but not a method of some list or dict
        return value.__self__ is None or is_library(value.__self__)
    if isinstance(value, types.FunctionType):  # functools.wraps copies __module__
        return all(map(_is_library_module, (value.__module__, value.__globals__.get("__name__"))))
    if isinstance(value, type):
        if value.__flags__ & _IMMUTABLE_TYPE or str(value.__module__).partition(".")[0] in PACKAGES:
            return True
        # A class that a standard module made for the user may claim to belong to that module.
        listed = getattr(sys.modules.get(value.__module__), value.__name__, None) is value
        return listed and _is_library_module(value.__module__)
    return isinstance(value, np.ufunc) and not value.__name__.endswith("(vectorized)")


def _is_only_a_value(value: Any) -> bool:
    """Whether the user's own kind of number, tuple or enum adds no attribute that could change."""
    kind = type(value)
    if is_library(kind):
        return True
    spaces = [vars(base) for base in kind.__mro__ if not is_library(base)]
    names = {*itertools.chain(*spaces, getattr(value, "__dict__", ()))}
    names -= {*getattr(kind, "_fields", ()), *getattr(kind, "__members__", ())}
    fixed = not isinstance(value, enum.Enum) or frozen(value.value) is not None
    return fixed and all(name.startswith("_") for name in names)


# The keys of the library's own records, such as schedules, which come again on every launch.
_records: dict[int, tuple[object, tuple[Any, Any]]] = {}
_MOST_RECORDS = 1024


def frozen(value: Any) -> tuple[Any, Any] | None:
    """A key that tells immutable values apart, 1 from 1.0 and 0.0 from -0.0; None for others."""
    if known := _records.get(id(value)):
        return known[1]
    if isinstance(value, _ATOMS):
        return (type(value), value) if _is_only_a_value(value) else None
    if is_library(value):
        return type(value), value
    if isinstance(value, float | np.generic | Fragment) and not isinstance(value, np.void):
        return (type(value), np.asarray(value).tobytes()) if _is_only_a_value(value) else None
    if isinstance(value, tuple) and _is_only_a_value(value):
        items = tuple(map(frozen, value))
        if None in items:
            return None
        if type(value) is not tuple and is_library(type(value)) and len(_records) < _MOST_RECORDS:
            _records[id(value)] = value, (type(value), items)
        return type(value), items
    return None
