"""Notices when a value that a trace has built in has changed.

A trace holds the globals, closure variables and compile-time arguments that the function read.
Immutable ones are compared on each call. If the function can reach anything mutable, it is traced
again on each call, and only the compilation is reused.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import types
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from ..lang.origins import is_library
from ..replay.cache import new_number
from .bytecode import outline
from .immutables import Purity, frozen, purity

Namespace: TypeAlias = Mapping[str, object]

MISSING = object()
_FIELDS = (types.MemberDescriptorType, type(vars(collections.namedtuple("_", "a"))["a"]))
_VALUES = (int, float, complex, str, bytes, tuple, enum.Enum)
# What Python and its standard modules put in a class or a function for their own use.
_BOOKKEEPING = {
    "__dict__", "__weakref__", "__slots__", "__slotnames__", "__annotations__", "__orig_bases__",
    "__parameters__", "__abstractmethods__", "_abc_impl", "_field_defaults", "__objclass__",
    "_member_names_", "_member_map_", "_value2member_map_", "_unhashable_values_", "_new_member_",
    "_hashable_values_", "_unhashable_values_map_", "_generate_next_value_", "_value_repr_",
}  # fmt: skip
_WRAPPING = {*functools.WRAPPER_ASSIGNMENTS, "__wrapped__", "_python_function"}


class Captures:
    """What a function could read from outside itself when it was traced."""

    def __init__(self, function: object, name: str, called: bool = True) -> None:
        """Unless it is only `called`, any attribute that is added to it counts too."""
        self.mutable = ""
        """If it may give another result although nothing has `changed`, the reason."""
        self.has_effects = False
        """Whether it may print, say, or rebind an outer name."""
        self.introspects = False
        """Whether its code, outside kernels and programs, can tell a symbolic size from an int."""
        self.number = new_number()  # of the plans that hold while nothing changes
        self.parts: list[Captures] = []
        """Those of its compile-time arguments."""
        self._names: list[tuple[Namespace, str, object]] = []
        self._cells: list[tuple[types.CellType, str, object]] = []
        self._functions: list[tuple[types.FunctionType, types.CodeType, object, object]] = []
        self._sizes: list[tuple[Namespace, str, int]] = []
        self._seen: set[tuple[int, str]] = set()
        self._traced: list[tuple[object, str]] = []  # the kernels and programs still to be read
        self._may_probe = not called  # for an attribute that is absent now
        if not (called and isinstance(function, types.FunctionType)):
            self._value(function, name)
        elif not is_library(function):
            self._function(function, name)
        introspects = self.introspects
        while self._traced:  # last, as an op may share a helper with one
            self._value(*self._traced.pop(0))
        self.introspects = introspects
        if not self._may_probe:
            self._sizes.clear()

    @property
    def functions(self) -> list[types.FunctionType]:
        """The user's, that it can reach."""
        return [function for function, *_ in self._functions]

    def reaches(self, function: types.FunctionType) -> bool:
        return (id(function), "") in self._seen

    def changed(self) -> str:
        """The name of something that has changed, if there is one.

        Runs before each replay, where even a loop over nothing shows in the time.
        """
        for namespace, name, value in self._names:
            if namespace.get(name, MISSING) is not value:
                return name
        if self._cells:
            for cell, name, value in self._cells:
                try:
                    if cell.cell_contents is not value:
                        return name
                except ValueError:  # it is empty
                    if value is not MISSING:
                        return name
        for function, code, defaults, keyword_defaults in self._functions:
            if (
                function.__code__ is not code  # as when a notebook reloads a module
                or function.__defaults__ is not defaults
                or function.__kwdefaults__ is not keyword_defaults
            ):
                return code.co_name
        if self._sizes:
            for namespace, name, size in self._sizes:
                if len(namespace) != size:
                    return name
        if self.parts:
            for part in self.parts:
                if name := part.changed():
                    return name
        return ""

    def _is_new(self, holder: object, name: str = "") -> bool:
        count = len(self._seen)
        self._seen.add((id(holder), name))
        return len(self._seen) > count

    def _give_up(self, reason: str) -> None:
        self.mutable = self.mutable or reason

    def _name(self, namespace: Namespace, name: str) -> Any:
        value = namespace.get(name, MISSING)
        if self._is_new(namespace, name):
            self._names.append((namespace, name, value))
        return value

    def _value(self, value: Any, name: str, attributes: tuple[str, ...] = ()) -> None:
        """Notes a value, of which the code at once reads this chain of attributes."""
        if isinstance(value, types.ModuleType):
            self._module(value, name, attributes)
        elif is_library(value):
            self._library(purity(value), name)
        elif type(value) is tuple:
            for i, item in enumerate(value):
                self._value(item, f"{name}[{i}]")
        elif value is MISSING or frozen(value) is not None:
            return
        elif isinstance(value, types.MethodType):
            self._value(value.__func__, name)
            self._value(value.__self__, f"{name}.__self__")
        elif self._is_new(value, "__dict__"):
            self._object(value, name)

    def _object(self, value: Any, name: str) -> None:
        if isinstance(value, type):
            return self._class(value)
        if (function := _definition(value)) is not value:
            if not is_library(function):
                if isinstance(value, types.FunctionType):  # an op
                    self._value(function, name)
                else:
                    self._traced.append((function, name))
            return self._namespace(vars(value), name, _WRAPPING)
        if isinstance(value, types.FunctionType):
            self._function(value, name)
        elif type(value) is functools.partial:
            self._may_probe = True
            self._value(value.func, f"{name}.func")
            self._value(value.args, f"{name}.args")
            self._namespace(value.keywords, f"{name}.keywords")
        elif isinstance(value, _VALUES) and not _has_slots(type(value)):
            self._value(type(value), type(value).__name__)
            self._value((*tuple.__iter__(value),) if isinstance(value, tuple) else (), name)
        else:
            return self._give_up(f"`{name}` is a mutable {type(value).__name__}")
        self._namespace(getattr(value, "__dict__", {}), name, _BOOKKEEPING)

    def _function(self, function: types.FunctionType, name: str) -> None:
        if not self._is_new(function):
            return
        code, defaults, keywords = function.__code__, function.__defaults__, function.__kwdefaults__
        self._functions.append((function, code, defaults, keywords))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._cells += [(cell, variable, contents(cell)) for variable, cell in cells.items()]
        reads, imports, rebinds, probes, introspects = outline(code)
        self.has_effects |= rebinds
        self.introspects |= introspects
        self._may_probe |= probes
        for module in imports:
            self._give_up(f"`{name}` imports {module} in its body")
        for variable, is_cell, attributes in reads:
            if is_cell:
                value = contents(cells[variable])
            elif (value := self._name(function.__globals__, variable)) is MISSING:
                value = self._name(vars(builtins), variable)
            self._value(value, variable, attributes)
        positional = code.co_varnames[: code.co_argcount]
        for parameter, default in zip(positional[::-1], (defaults or ())[::-1], strict=False):
            self._value(default, parameter)
        for parameter in list(keywords or ()):
            self._value(self._name(keywords or {}, parameter), parameter)

    def _class(self, kind: type) -> None:
        self._may_probe = True
        # A named tuple's constructor is generated, and only builds the tuple.
        skipped = _BOOKKEEPING | ({"__new__"} if "_fields" in vars(kind) else set())
        self._namespace(vars(kind), kind.__name__, skipped)
        if "_fields" in vars(kind):
            self._value(getattr(kind.__new__, "__defaults__", None), kind.__name__)
        for other in (*kind.__bases__, *{type(kind)} - {type}):
            self._value(other, other.__name__)
        for name, member in vars(kind).get("_member_map_", {}).items():
            self._value(member, f"{kind.__name__}.{name}")

    def _namespace(self, namespace: Namespace, owner: str, skipped: Collection[str] = ()) -> None:
        self._sizes.append((namespace, owner, len(namespace)))
        for name in list(namespace):
            if name in skipped or isinstance(value := self._name(namespace, name), _FIELDS):
                continue
            if type(value) in (staticmethod, classmethod):
                value = value.__func__
            elif isinstance(value, (property, types.DynamicClassAttribute)):
                value = (value.fget, value.fset, value.fdel) if is_library(type(value)) else value
            self._value(value, f"{owner}.{name}")

    def _module(self, module: types.ModuleType, name: str, attributes: tuple[str, ...]) -> None:
        namespace, ours = vars(module), module.__name__.partition(".")[0] == "simdfrag"
        if not is_library(module):
            if not (attributes and attributes[0] in namespace):
                return self._give_up(f"any attribute of the module `{name}` may be read")
        elif not attributes:
            return self._library(purity(module), name)
        elif (value := namespace.get(attributes[0], MISSING)) is MISSING or callable(value):
            self._library(purity(module, attributes), ".".join((name, *attributes)))
            if ours and is_library(value):  # a kernel names many, and each would slow its calls
                return None
        self._value(self._name(namespace, attributes[0]), f"{name}.{attributes[0]}", attributes[1:])

    def _library(self, kind: Purity, name: str) -> None:
        self.has_effects |= kind is Purity.EFFECT
        self.introspects |= kind is Purity.INTROSPECTIVE
        if kind is Purity.IMPURE:
            self._give_up(f"`{name}` may answer differently each time")


def _definition(value: Any) -> Any:
    """The Python function of a kernel, a program or an op. Anything else is its own."""
    if isinstance(value, types.FunctionType):  # functools.wraps copies attributes
        ours = str(value.__globals__.get("__name__")).startswith("simdfrag.")
    else:
        ours = is_library(type(value)) and hasattr(type(value), "_python_function")
    return getattr(value, "_python_function", value) if ours else value


def contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _has_slots(kind: type) -> bool:
    return any(vars(base).get("__slots__") for base in kind.__mro__)
