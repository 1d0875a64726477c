"""Notices when a value that a trace has built in has changed.

A trace holds the globals, closure variables and compile-time arguments that the function read.
Immutable ones are compared on each call. If the function can reach anything mutable, it is traced
again on each call, and only the compilation is reused.
"""

from __future__ import annotations

import builtins
import dis
import enum
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..lang.fragments import Fragment
from ..replay.cache import new_number
from ..targets import Target

MUTABLE_CALLS = 64
"""After this many, the traces of a function that reaches something mutable are dropped. Each call
may have made a new one."""

_MISSING = object()
_ATOMS = (bool, int, str, bytes, type(None), range, np.dtype, enum.Enum, type(...), Target)
_PACKAGES = {"simdfrag", "numpy", "ml_dtypes"}
_STANDARD = os.path.dirname(types.__file__) + os.sep
_IMMUTABLE_TYPE = 1 << 8  # in __flags__
# These reach values that the code does not name.
_OPAQUE = (globals, vars, eval, exec, open, builtins.__import__, os.getenv)
# Any other module may answer the same question differently next time, or have an effect.
_PURE_MODULES = _PACKAGES | {
    *("builtins", "math", "cmath", "operator", "_operator", "functools", "_functools", "itertools"),
    *("typing", "collections", "enum", "numbers", "fractions", "dataclasses", "contextlib"),
}
_IMPURE_NAMES = {"random", "input", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save"}


def _is_library_module(name: Any) -> bool:
    top = str(name).partition(".")[0]
    if top not in sys.stdlib_module_names or top == "__main__":
        return top in _PACKAGES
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
        if (
            value.__flags__ & _IMMUTABLE_TYPE
            or str(value.__module__).partition(".")[0] in _PACKAGES
        ):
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


class Captures:
    """What a function could read from outside itself when it was traced.

    It is `impure` if it may read a clock, a file or a random generator, or rebind an outer name.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.mutable = self.impure = False
        self.number = new_number()  # of the plans that hold while nothing changes
        self._names: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._functions: list[tuple[types.FunctionType, types.CodeType, Any, Any]] = []
        self._seen: set[tuple[int, str]] = set()
        self._calls = 0
        if not (isinstance(function, types.FunctionType) and is_library(function)):
            self._function(function)

    def changed(self) -> bool:
        for namespace, name, value in self._names:
            if namespace.get(name, _MISSING) is not value:
                return True
        for cell, value in self._cells:
            if _contents(cell) is not value:
                return True
        for function, code, defaults, keyword_defaults in self._functions:
            if (
                function.__code__ is not code  # as when a notebook reloads a module
                or function.__defaults__ is not defaults
                or function.__kwdefaults__ is not keyword_defaults
            ):
                return True
        if self.mutable:
            self._calls += 1
            return self._calls > MUTABLE_CALLS
        return False

    def _is_new(self, holder: Any, name: str = "") -> bool:
        count = len(self._seen)
        self._seen.add((id(holder), name))
        return len(self._seen) > count

    def _function(self, function: Any) -> None:
        if not isinstance(function, types.FunctionType):
            self.mutable = True
            return
        if not self._is_new(function):
            return
        code, defaults, keywords = function.__code__, function.__defaults__, function.__kwdefaults__
        self._functions.append((function, code, defaults, keywords))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._cells += [(cell, _contents(cell)) for cell in cells.values()]
        self.impure |= _rebinds(code, code.co_freevars)
        for step, attributes in _reads(code):
            name = step.argval
            if step.opname == "IMPORT_NAME":
                self.mutable = True
            elif "DEREF" in step.opname:
                self._value(_contents(cells[name]) if name in cells else None, attributes)
            elif (value := self._name(function.__globals__, name)) is not _MISSING:
                self._value(value, attributes)
            elif not is_library(value := getattr(builtins, name, _MISSING)):
                self._value(self._name(vars(builtins), name), attributes)
            else:
                self._value(value)
        self._value(defaults)
        for namespace in (keywords or {}, vars(function)):
            for name in list(namespace):
                value = self._name(namespace, name)
                if name != "__wrapped__":  # which is called, if at all, by another name
                    self._value(value)

    def _name(self, namespace: dict[str, Any], name: str) -> Any:
        value = namespace.get(name, _MISSING)
        if self._is_new(namespace, name):
            self._names.append((namespace, name, value))
        return value

    def _value(self, value: Any, attributes: tuple[str, ...] = ()) -> None:
        """Notes a value, of which the code at once reads this chain of attributes."""
        self.impure |= is_library(value) and not _is_pure(value, attributes)
        if isinstance(value, types.ModuleType):
            self._module(value, attributes)
        elif _is_opaque(value):
            self.mutable = True
        elif type(value) is tuple:
            for item in value:
                self._value(item)
        elif value is not _MISSING and frozen(value) is None:
            self._function(getattr(value, "_python_function", value))

    def _module(self, module: types.ModuleType, attributes: tuple[str, ...]) -> None:
        if is_library(module):
            value = vars(module).get(attributes[0]) if attributes else None
            if not callable(value) or _is_opaque(value):  # such as os.environ
                self._value(value, attributes[1:])
        elif attributes and attributes[0] in vars(module):
            self._value(self._name(vars(module), attributes[0]), attributes[1:])
        else:  # wherever it is passed, any of its attributes may be read
            self.mutable = True


def _is_opaque(value: Any) -> bool:
    return any(value is function for function in _OPAQUE)


def _is_pure(value: Any, attributes: tuple[str, ...]) -> bool:
    """Of a library's module, function or class, and the attributes that are read from it."""
    origin = "" if isinstance(value, types.ModuleType) else getattr(value, "__module__", "numpy")
    path = f"{origin}.{value.__name__}".lstrip(".").split(".")
    return path[0] in _PURE_MODULES and _IMPURE_NAMES.isdisjoint((*path, *attributes))


def _rebinds(code: types.CodeType, outer: tuple[str, ...]) -> bool:
    """Whether the code assigns to a global, or to one of these closure variables."""
    for step in dis.get_instructions(code):
        if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in outer):
            return True
    return any(_rebinds(c, outer) for c in code.co_consts if isinstance(c, types.CodeType))


def _reads(code: types.CodeType) -> Iterator[tuple[dis.Instruction, tuple[str, ...]]]:
    """The imports and the reads of outer names, each with the attributes that follow it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        if step.opname.startswith(("LOAD_", "IMPORT_")) and step.opname.endswith(
            ("GLOBAL", "GLOBALS", "NAME", "DEREF")
        ):
            rest = map(steps.__getitem__, range(i + 1, len(steps)))
            chain = itertools.takewhile(lambda s: s.opname in ("LOAD_ATTR", "LOAD_METHOD"), rest)
            yield step, tuple(link.argval for link in chain)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _reads(constant)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING
