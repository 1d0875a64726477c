"""Notices when a value that a trace has built in has changed.

A trace holds the globals, closure variables and compile-time arguments that the function read.
Immutable ones are compared on each call. If the function can reach anything mutable, it is traced
again on each call, and only the compilation is reused.
"""

from __future__ import annotations

import dis
import enum
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .fragments import Fragment
from .replay import new_number

_MISSING = object()
_ATOMS = (bool, int, str, bytes, type(None), range, np.dtype, enum.Enum, type(...))
_TRUSTED = {"simdfrag", "numpy", "ml_dtypes", *sys.stdlib_module_names} - {"__main__"}


def _is_library(value: Any) -> bool:
    """Whether this is a module, function or class that nobody redefines while a program runs."""
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in _TRUSTED
    if isinstance(value, types.BuiltinFunctionType):  # but not a method of some list or dict
        return value.__self__ is None or _is_library(value.__self__)
    if isinstance(value, type | types.FunctionType):
        return str(value.__module__).partition(".")[0] in _TRUSTED
    return isinstance(value, np.ufunc)


def frozen(value: Any) -> tuple[Any, Any] | None:
    """A key that tells immutable values apart, 1 from 1.0 and 0.0 from -0.0; None for others."""
    if isinstance(value, _ATOMS) or _is_library(value):
        return type(value), value
    if isinstance(value, float | np.generic | Fragment):
        return type(value), np.asarray(value).tobytes()
    if isinstance(value, tuple):
        items = tuple(map(frozen, value))
        return None if None in items else (type(value), items)
    return None


class Captures:
    """What a function could read from outside itself when it was traced."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.mutable = False
        self.number = new_number()  # of the plans that hold while nothing changes
        self._names: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._seen: set[int] = set()
        self._function(function)

    def changed(self) -> bool:
        for namespace, name, value in self._names:
            if namespace.get(name, _MISSING) is not value:
                return True
        for cell, value in self._cells:  # noqa: SIM110 (a generator would double the cost of a call)
            if _contents(cell) is not value:
                return True
        return False

    def _function(self, function: Any) -> None:
        if id(function) in self._seen:
            return
        self._seen.add(id(function))
        if not isinstance(function, types.FunctionType):
            self.mutable = True
            return
        steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
        attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        self.mutable |= any(step.opname == "IMPORT_NAME" for step in steps)
        for name in {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}:
            self._name(function.__globals__, name, attributes)
        for cell in function.__closure__ or ():
            self._cells.append((cell, _contents(cell)))
            self._value(_contents(cell), attributes)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._value(default, attributes)

    def _name(self, namespace: dict[str, Any], name: str, attributes: set[str]) -> None:
        if not any(known is namespace and name == other for known, other, _ in self._names):
            value = namespace.get(name, _MISSING)
            self._names.append((namespace, name, value))
            self._value(value, attributes)

    def _value(self, value: Any, attributes: set[str]) -> None:
        if value is _MISSING or frozen(value) is not None:
            return
        if isinstance(value, types.ModuleType):
            # Its attributes may be read anywhere that it is passed, so only plain use is safe.
            self.mutable |= id(value) in self._seen or not attributes & vars(value).keys()
            self._seen.add(id(value))
            for name in attributes & vars(value).keys():
                self._name(vars(value), name, attributes)
        else:
            self._function(getattr(value, "_python_function", value))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING
