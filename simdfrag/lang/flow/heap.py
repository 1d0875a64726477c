"""Notices a change to a list, an attribute or a global in code that may run any number of times.

No variable carries such a change, so an element that was overwritten becomes `Lost`, and any other
change is refused. What outlives the trace may still grow, as a log or a cache does.
"""

from __future__ import annotations

import array
import collections
import functools
import itertools
import operator
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...ir.nodes import Location
from .. import caller
from ..caller import TraceError
from ..origins import PACKAGES, is_library
from ..traced import Traced
from . import iterators
from .merging import same
from .variables import Lost, State

MAX_WATCHED_BYTES = 1 << 20  # of an array from outside the program, which may be a model's weights
_ATOMS = frozenset({bool, int, float, str, type(None), Traced, Lost})
_SEQUENCES = list, collections.deque
_BUFFERS = np.ndarray, bytearray, array.array
_MISSING = object()


class _Cell(NamedTuple):
    cell: types.CellType
    name: str


class _Globals(NamedTuple):
    namespace: dict[str, object]
    names: tuple[str, ...]


class _Attributes(NamedTuple):
    owner: object


_NAMED = _Attributes, _Globals


class _Watched(NamedTuple):
    holder: Any
    path: str
    outlives: bool  # the trace
    before: Mapping[Hashable, object]


class Heap:
    """The contents of all that some roots can reach, as they are now."""

    def __init__(self, outer: Mapping[str, object], state: State, advancing: bool) -> None:
        """`outer` is what the trace was given. With `advancing`, iterators count too."""
        self.has_lost = False  # a value that might have been read
        self._watched: list[_Watched] = []
        self._seen: dict[Hashable, object] = {}
        self._advancing, self._state = advancing, state
        users = {
            frame for frame in {frame for frame, _ in state} if not caller.is_in_package(frame)
        }
        self.add(outer.items(), outlives=True)
        self.add((name, x) for (frame, name), x in state.items() if frame in users)

    def add(self, roots: Iterable[tuple[str, object]], outlives: bool = False) -> None:
        pending = [(path, value, outlives) for path, value in roots][::-1]
        while pending:
            path, value, outlives = pending.pop()
            if type(value) in _ATOMS or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            pending += ((path, part, outlives) for part in _fixed_parts(value))
            for holder in self._holders(value, outlives):
                lasting = outlives or type(holder) is _Globals
                self._watched.append(_Watched(holder, path, lasting, before := _contents(holder)))
                if isinstance(value, types.ModuleType):  # from which all else can be reached
                    continue
                inner = ((key, x) for key, x in before.items() if type(x) not in _ATOMS)
                pending += ((_path(holder, path, key), x, lasting) for key, x in inner)

    def _holders(self, value: object, outlives: bool) -> Iterator[object]:
        if isinstance(value, types.FunctionType):
            if not is_library(value):
                yield from map(_Cell, value.__closure__ or (), value.__code__.co_freevars)
                yield _Globals(value.__globals__, _names(value.__code__))
                yield _Attributes(value)
            return
        if isinstance(value, (*_SEQUENCES, dict, set)):
            yield value
        elif isinstance(value, _BUFFERS):
            yield from [value] * (not outlives or np.asarray(value).nbytes <= MAX_WATCHED_BYTES)
        elif iterators.is_builtin(value):
            yield from [value] * (self._advancing and not getattr(value, "gi_running", False))
        if isinstance(value, type | types.ModuleType):
            yield from [_Attributes(value)] * (not is_library(value))
        elif not is_library(type(value)) or _is_plain_record(value, outlives):
            yield _Attributes(value)

    def settle(self, state: State, what: str, loc: Location) -> None:
        """Deals with each change since then."""
        for holder, path, outlives, before in self._watched:
            for key, old, new in _changes(before, _contents(holder)):
                may_appear = _is_cached(holder, key) or (
                    outlives and not isinstance(holder, _NAMED)
                )
                if (old is _MISSING and may_appear) or self._is_variable(holder, old, new, state):
                    continue
                reason = (
                    f"`{_path(holder, path, key)}` changes in {what} at {loc}, and only a local "
                    "variable can carry a change. Use one, or a tuple, an sf.Carry or sf.scratch"
                )
                resized = new is _MISSING or (old is _MISSING and type(holder) is not _Attributes)
                must_stay = resized or (outlives and type(new) is not Traced)
                if must_stay or not _replace(holder, key, Lost(reason)):
                    raise TraceError(reason, loc)
                self.has_lost |= type(old) is not Lost

    def _is_variable(self, holder: object, old: object, new: object, state: State) -> bool:
        """Whether this is a cell that one of the frames owns."""
        if not isinstance(holder, _Cell):
            return False
        owners = ((frame, holder.name) for frame, _ in state)
        return any(
            self._state.get(v, _MISSING) is old and state.get(v, _MISSING) is new for v in owners
        )


def _is_plain_record(value: object, outlives: bool) -> bool:
    """Of the standard library. One from outside may be a logger, say, with a life of its own."""
    ours = type(value).__module__.partition(".")[0] in PACKAGES
    return (hasattr(value, "__dict__") and not (ours or outlives)) or type(
        value
    ) is types.SimpleNamespace


def _changes(
    before: Mapping[Hashable, object], after: Mapping[Hashable, object]
) -> Iterator[tuple[Hashable, object, object]]:
    if [*before] == [*after] and all(map(operator.is_, before.values(), after.values())):
        return
    for key in {**before, **after}:
        old, new = before.get(key, _MISSING), after.get(key, _MISSING)
        if not (same(old, new) or type(new) is Lost):
            yield key, old, new


@functools.lru_cache(maxsize=256)
def _names(code: types.CodeType) -> tuple[str, ...]:
    inner = (_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return tuple(dict.fromkeys(itertools.chain(code.co_names, *inner)))


def _fixed_parts(value: object) -> Iterable[object]:
    """What an object holds for good."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, functools.partial):
        return value.func, value.args, *value.keywords.values()
    if isinstance(value, types.FunctionType):
        return () if is_library(value) else (value.__defaults__, value.__kwdefaults__)
    if isinstance(value, type):
        return () if is_library(value) else value.__bases__
    return (
        (type(value), getattr(value, "_python_function", None))
        if callable(value)
        else [type(value)]
    )


def _contents(holder: Any) -> Mapping[Hashable, object]:
    if type(holder) is _Cell:
        try:
            return {holder.name: holder.cell.cell_contents}
        except ValueError:
            return {}
    if type(holder) is _Globals:
        return {name: holder.namespace[name] for name in holder.names if name in holder.namespace}
    if type(holder) is _Attributes:
        return _attributes(holder.owner)
    if isinstance(holder, _SEQUENCES):
        return dict(enumerate(holder))
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, set):
        return dict.fromkeys(holder, True)
    if isinstance(holder, _BUFFERS):
        return {...: np.asarray(holder).tobytes()}
    return {...: iterators.position(holder)}


def _attributes(owner: object) -> dict[Hashable, object]:
    found: dict[Hashable, object] = {**getattr(owner, "__dict__", {})}
    for kind in () if isinstance(owner, type) else type(owner).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(slot) is types.MemberDescriptorType and hasattr(owner, name):
                found[name] = getattr(owner, name)
    return found


def _is_cached(holder: object, key: Hashable) -> bool:
    kind = type(holder.owner) if isinstance(holder, _Attributes) else None
    if kind and key == "__slotnames__":  # which `copy` and `pickle` leave on a class
        return True
    return isinstance(getattr(kind, str(key), None), functools.cached_property)


def _path(holder: object, path: str, key: Hashable) -> str:
    if isinstance(holder, _Cell | _Globals):
        return str(key)
    if isinstance(holder, _Attributes):
        return f"{path}.{key}"
    return f"{path}[{key!r}]" if isinstance(holder, (*_SEQUENCES, dict)) else path


def _replace(holder: Any, key: Any, lost: Lost) -> bool:
    if type(holder) is _Cell:
        holder.cell.cell_contents = lost
    elif type(holder) is _Globals:
        holder.namespace[key] = lost
    elif type(holder) is _Attributes:
        (type if isinstance(holder.owner, type) else object).__setattr__(holder.owner, key, lost)
    elif isinstance(holder, (*_SEQUENCES, dict)):
        holder[key] = lost
    else:
        return False
    return True
