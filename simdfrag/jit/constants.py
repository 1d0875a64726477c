"""Keys for keyword-only arguments, which may be a user's functions, classes and records too."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..lang.origins import is_library
from ..replay.cache import new_number
from .captures import Captures, contents
from .immutables import frozen


class Mutable(Exception):
    """Why a constant has no key."""


class Constants:
    """Tells apart the compile-time arguments of one function, and has what they read watched.

    A function counts by its code and the values that it closes over, so a lambda that is made anew
    for each call is traced once.
    """

    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._known: dict[Hashable, tuple[object, Captures]] = {}
        self._numbers: dict[Hashable, int] = {}

    def number(self, functions: Mapping[str, object]) -> int | None:
        """What the plans of calls with these arguments are kept under, if they can have any."""
        if self._captures.mutable or self._captures.changed():
            return None
        try:
            keys = (*functions, *map(self.key, functions.values(), functions))
        except Mutable:
            return None
        return self._numbers.setdefault(keys, new_number())

    def key(self, constant: object, name: str) -> Hashable:
        """Equal keys give equal traces for as long as the captures have not changed."""
        if (key := frozen(constant)) is not None:
            return key
        if isinstance(constant, tuple) and not getattr(constant, "__dict__", None):
            items = type(constant), *tuple.__iter__(constant)
            return tuple(self.key(item, name) for item in items)
        structure = self._structure(constant, ())
        if (known := self._known.get(structure)) is None:
            model = _snapshot(constant) if self._is_plain(constant) else constant
            if (watched := Captures(model, name, called=False)).mutable:
                raise Mutable(watched.mutable)
            self._captures.parts.append(watched)
            known = self._known[structure] = constant, watched
        return known[1].number

    def _is_plain(self, value: Any) -> bool:
        """Whether this is a function that can be told from its twins by nothing that it does."""
        if not isinstance(value, types.FunctionType):
            return False
        return not (vars(value) or is_library(value) or self._captures.reaches(value))

    def _structure(self, value: Any, outer: tuple[int, ...]) -> Hashable:
        """What `value` is made of, down to immutable values and the identities of the others."""
        if (key := frozen(value)) is not None:
            return key
        label: object = type(value)
        if id(value) in outer or getattr(value, "__dict__", None) or isinstance(value, enum.Enum):
            return id(value)
        parts: Sequence[object]
        if self._is_plain(value):
            keywords = value.__kwdefaults__ or {}
            label = id(value.__code__), id(value.__globals__), value.__name__, *keywords
            parts = value.__defaults__, *keywords.values(), *map(contents, value.__closure__ or ())
        elif type(value) is functools.partial:
            label = label, *value.keywords
            parts = value.func, value.args, *value.keywords.values()
        elif isinstance(value, types.MethodType):
            parts = value.__func__, value.__self__
        elif isinstance(value, tuple):
            parts = (*tuple.__iter__(value),)
        elif isinstance(value, int | float):
            parts = (int.__pos__(value) if isinstance(value, int) else float.__pos__(value),)
        else:
            return id(value)
        return label, *(self._structure(part, (*outer, id(value))) for part in parts)


def is_function(constant: object) -> bool:
    return callable(constant) and not isinstance(constant, type)


def _snapshot(function: Any) -> types.FunctionType:
    """A twin with cells of its own: a loop may move on the variable that the first closes over."""
    cells = tuple(types.CellType(contents(cell)) for cell in function.__closure__ or ())
    twin = types.FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
    )
    twin.__kwdefaults__ = function.__kwdefaults__ and dict(function.__kwdefaults__)
    return twin
