"""Notices when a value that a trace has built in has changed.

A trace holds the globals, closure variables and compile-time arguments that the function read.
Immutable ones are compared on each call. If the function can reach anything mutable, it is traced
again on each call, and only the compilation is reused.
"""

from __future__ import annotations

import builtins
import collections
import dis
import enum
import itertools
import os
import types
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

from ..replay.cache import new_number
from .immutables import PACKAGES, frozen, is_library

MUTABLE_CALLS = 64
"""After this many, the traces of a function that reaches something mutable are dropped. Each call
may have made a new one."""

Namespace: TypeAlias = Mapping[str, object]

_MISSING = object()
_FIELDS = (types.MemberDescriptorType, type(vars(collections.namedtuple("_", "a"))["a"]))
# These reach values that the code does not name.
_OPAQUE = (globals, vars, eval, exec, open, builtins.__import__, os.getenv)
# Any other module may answer the same question differently next time, or have an effect.
_PURE_MODULES = PACKAGES | {
    *("builtins", "math", "cmath", "operator", "_operator", "functools", "_functools", "itertools"),
    *("typing", "collections", "enum", "numbers", "fractions", "dataclasses", "contextlib"),
    "abc",
}
_IMPURE_NAMES = {
    *("random", "input", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "print"),
    *("type", "id", "geterr"),  # which answer differently in the dry run of a recording
}
# What Python and its standard modules put in a class for their own use.
_BOOKKEEPING = {
    "__dict__", "__weakref__", "__slots__", "__slotnames__", "__annotations__", "__orig_bases__",
    "__parameters__", "__abstractmethods__", "_abc_impl", "_field_defaults", "__objclass__",
    "_member_names_", "_member_map_", "_value2member_map_", "_unhashable_values_", "_new_member_",
    "_hashable_values_", "_unhashable_values_map_", "_generate_next_value_",
}  # fmt: skip


class Captures:
    """What a function could read from outside itself when it was traced.

    It is `impure` if it may read a clock, a file or a random generator, or rebind an outer name.
    """

    def __init__(self, function: object, called: bool = True) -> None:
        """Unless it is only `called`, its attributes count too."""
        self.mutable = self.impure = False
        self.number = new_number()  # of the plans that hold while nothing changes
        self._names: list[tuple[Namespace, str, object]] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._functions: list[tuple[types.FunctionType, types.CodeType, Any, Any]] = []
        self._sizes: list[tuple[Namespace, int]] = []
        self._constants: dict[int, tuple[object, Captures]] = {}
        self._seen: set[tuple[int, str]] = set()
        self._calls = 0
        self._has_classes = False
        if not called:
            self._value(function)
        elif not (isinstance(function, types.FunctionType) and is_library(function)):
            self._function(function)
        codes = [code for _, code, _, _ in self._functions]
        if called and not self._has_classes and not any(map(_probes_attributes, codes)):
            self._sizes.clear()  # a new attribute of a function could make no difference
        self.mutable |= self.impure and self._has_classes  # a method is asked again on each call

    def key(self, constant: object) -> Hashable | None:
        """`frozen`, for a compile-time argument, which may be a user's function or class too.

        What that reads is watched from now on.
        """
        if (key := frozen(constant)) is not None:
            return key
        if isinstance(constant, tuple) and not getattr(constant, "__dict__", None):
            keys = (*map(self.key, (type(constant), *constant)),)
            return None if None in keys else keys
        definition = getattr(constant, "_python_function", constant)
        if not isinstance(definition, (types.FunctionType, type, enum.Enum)):
            return None
        if (known := self._constants.get(id(constant))) is None:
            known = self._constants[id(constant)] = constant, Captures(constant, called=False)
        return None if known[1].mutable or known[1].impure else known[1].number

    def changed(self) -> bool:
        """Runs before each replay, where even a loop over nothing shows in the time."""
        for namespace, name, value in self._names:
            if namespace.get(name, _MISSING) is not value:
                return True
        if self._cells:
            try:
                for cell, value in self._cells:
                    if cell.cell_contents is not value:
                        return True
            except ValueError:  # one is empty
                if any(_contents(cell) is not value for cell, value in self._cells):
                    return True
        for function, code, defaults, keyword_defaults in self._functions:
            if (
                function.__code__ is not code  # as when a notebook reloads a module
                or function.__defaults__ is not defaults
                or function.__kwdefaults__ is not keyword_defaults
            ):
                return True
        if self._sizes:
            for namespace, size in self._sizes:
                if len(namespace) != size:
                    return True
        if self._constants:
            watched = [*self._constants.values()]
            if len(watched) > MUTABLE_CALLS or any(part.changed() for _, part in watched):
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
        for name in list(keywords or ()):
            self._value(self._name(keywords or {}, name))

    def _callable(self, value: object, attributes: tuple[str, ...]) -> None:
        """A function, a kernel, a program or an op. Any other object counts as mutable."""
        self._function(function := getattr(value, "_python_function", value))
        if function is not value:
            if attributes and attributes[0] in vars(value):
                self._value(self._name(vars(value), attributes[0]))
        elif isinstance(value, types.FunctionType) and self._is_new(value, "__dict__"):
            self._attributes(value, {"__wrapped__"})  # which is called, if at all, by another name

    def _class(self, kind: type) -> None:
        if not self._is_new(kind):
            return
        self._has_classes = True
        # A named tuple's constructor is generated, and only builds the tuple.
        self._attributes(kind, _BOOKKEEPING | ({"__new__"} if "_fields" in vars(kind) else set()))
        self._value((*kind.__bases__, *{type(kind)} - {type}))

    def _attributes(self, holder: object, skipped: Collection[str]) -> None:
        namespace = getattr(holder, "__dict__", {})
        self._sizes.append((namespace, len(namespace)))
        for name in list(namespace):
            value = self._name(namespace, name)
            if name in skipped or isinstance(value, _FIELDS):
                continue
            if type(value) in (staticmethod, classmethod):
                value = value.__func__
            self._value((value.fget, value.fset, value.fdel) if type(value) is property else value)

    def _name(self, namespace: Namespace, name: str) -> Any:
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
        elif value is _MISSING or frozen(value) is not None:
            return
        elif isinstance(value, type):
            self._class(value)
        elif not isinstance(value, (tuple, enum.Enum)):
            self._callable(value, attributes)
        elif self._is_new(value):
            self._value((type(value), *(value if isinstance(value, tuple) else ())))
            self._attributes(value, _BOOKKEEPING)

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


def _probes_attributes(code: types.CodeType) -> bool:
    """Whether the code sets an attribute, or may ask for one that is absent."""
    return (
        not {"getattr", "hasattr", "setattr", "AttributeError"}.isdisjoint(code.co_names)
        or any(step.opname == "STORE_ATTR" for step in dis.get_instructions(code))
        or any(_probes_attributes(c) for c in code.co_consts if isinstance(c, types.CodeType))
    )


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
