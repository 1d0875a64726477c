"""The arrays that a function is not given, but finds: in attributes, globals and closures."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from ...ir.dtypes import BY_NUMPY, NDArray
from ...lang.origins import is_library
from ..shadow import hooks
from ..shadow.memory import address_of, root_of

MOST_VISITS, MOST_DEPTH = 50_000, 24
_NUMBERS = {int, float, *(dtype.type for dtype in BY_NUMPY)}


class Surroundings:
    """For the time of a run, each such place holds something else. Then all is as it was."""

    def __init__(self, *roots: object) -> None:
        self.arrays: dict[int, NDArray] = {}
        self.numbers: set[float] = set()
        self._places: list[tuple[Callable[[object], object], object]] = []
        self._states: list[tuple[dict[object, object] | list[object], object]] = []
        self._seen: dict[int, tuple[object, bool]] = {}
        for root in roots:
            self._visit(root, 0)

    @contextlib.contextmanager
    def replaced(self, stand_ins: dict[int, object], constructors: bool = False) -> Iterator[None]:
        """`stand_ins` has one for each of `arrays`."""

        def stand_in(value: object) -> object:
            return stand_ins.get(id(value), hooks.hooked(value) if constructors else value)

        try:
            for put, value in self._places:
                put(_in_tuples(stand_in, value))
            yield
        finally:
            for put, value in self._places:
                with contextlib.suppress(IndexError):  # a list has shrunk
                    put(value)
            for container, contents in self._states:
                container.clear()
                getattr(container, "update" if isinstance(container, dict) else "extend")(contents)

    def copies(self) -> dict[int, NDArray]:
        """Arrays that share memory still do. One that cannot be written is not copied."""
        roots: dict[int, NDArray] = {}

        def private(array: NDArray) -> NDArray:
            root = root_of(array)
            if not array.flags.writeable:
                return array
            if not (root.flags.c_contiguous and array.size):
                return np.array(array, order="K")
            if id(root) not in roots:
                roots[id(root)] = np.array(root)
            offset, raw = address_of(array) - address_of(root), roots[id(root)]
            return np.ndarray(
                array.shape, array.dtype, raw.reshape(-1).view("u1"), offset, array.strides
            )

        return {key: private(array) for key, array in self.arrays.items()}

    def _place(self, put: Callable[[object], object], value: object, depth: int) -> bool:
        """Gives whether there are arrays in it, or beyond."""
        items: list[object] = []
        _in_tuples(items.append, value)
        arrays = {id(x): x for x in items if _is_floats(x)}
        self.arrays |= arrays  # type: ignore[arg-type]
        if arrays or any(hooks.hooked(x) is not x for x in items):
            self._places.append((put, value))
        return any([bool(arrays), *(self._visit(x, depth + 1) for x in items)])

    def _visit(self, value: object, depth: int) -> bool:
        if type(value) in _NUMBERS:
            with contextlib.suppress(OverflowError):
                self.numbers.add(float(value))  # type: ignore[arg-type]
            return False
        if id(value) not in self._seen and depth < MOST_DEPTH and len(self._seen) < MOST_VISITS:
            self._seen[id(value)] = value, False
            self._seen[id(value)] = value, any([*self._inside(value, depth)])
        return self._seen.get(id(value), (None, False))[1]

    def _inside(self, value: object, depth: int) -> Iterator[bool]:
        if isinstance(value, dict | list):
            pairs = [*(value.items() if isinstance(value, dict) else enumerate(value))]
            put = functools.partial(functools.partial, operator.setitem, value)
            if any([self._place(put(key), x, depth) for key, x in pairs]):  # noqa: C419
                self._states.append((value, copy.copy(value)))
                yield True
        elif isinstance(value, MethodType):
            yield from (self._visit(x, depth + 1) for x in (value.__self__, value.__func__))
        elif isinstance(value, functools.partial):
            yield self._visit(value.func, depth + 1)
            yield self._place(functools.partial(_set_arguments, value), value.args, depth)
            yield self._visit(value.keywords, depth + 1)
        elif isinstance(value, FunctionType):
            yield from self._in_function(value, depth)
        elif isinstance(value, type):
            for name, x in [*vars(value).items()] if _is_users(value) else ():
                inner = x.__func__ if isinstance(x, staticmethod | classmethod) else x
                inner = x.fget if isinstance(x, property) else inner
                yield self._place(functools.partial(setattr, value, name), inner, depth)
        elif _is_users(type(value)) and not isinstance(value, ModuleType):
            yield self._visit(getattr(value, "__dict__", None), depth + 1)
            for name in (
                n for kind in type(value).__mro__ for n in vars(kind).get("__slots__", ())
            ):
                assign = functools.partial(object.__setattr__, value, name)
                yield name != "__dict__" and self._place(assign, getattr(value, name, None), depth)
            yield from (self._visit(kind, depth + 1) for kind in type(value).__mro__)

    def _in_function(self, function: FunctionType, depth: int) -> Iterator[bool]:
        if not _is_users(function):
            return
        space = function.__globals__
        for name in sorted(_names(function.__code__) & space.keys()):
            yield self._place(functools.partial(operator.setitem, space, name), space[name], depth)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                put = functools.partial(setattr, cell, "cell_contents")
                yield self._place(put, cell.cell_contents, depth)
        put = functools.partial(setattr, function, "__defaults__")
        yield self._place(put, function.__defaults__, depth)
        yield self._visit(function.__kwdefaults__, depth + 1)


def _in_tuples(function: Callable[[object], object], value: object) -> object:
    """A tuple cannot be changed, so it is replaced whole."""
    make = tuple if type(value) is tuple else getattr(type(value), "_make", None)
    if make and isinstance(value, tuple):
        return make([_in_tuples(function, item) for item in value])
    return function(value)


def _is_floats(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype in BY_NUMPY and BY_NUMPY[value.dtype].is_float


def _is_users(value: type | FunctionType) -> bool:
    return not (is_library(value) or str(value.__module__).startswith("torch"))


def _names(code: CodeType) -> set[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


def _set_arguments(partial: functools.partial[object], args: object) -> None:
    state = partial.func, args, partial.keywords, vars(partial)
    partial.__setstate__(state)  # type: ignore[attr-defined]
