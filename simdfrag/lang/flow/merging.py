"""The one form that several values of a variable can share, and the IR variables that hold it."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ...ir.dtypes import BY_NUMPY, DType
from ...ir.nodes import Node, Shape
from ..fragments import Fragment
from ..promotion import WEAK, Typed, common_type
from ..trace import Trace
from ..traced import Traced, node_of
from ..value import typed
from .variables import Lost


class Lanes(NamedTuple):
    """The form of numbers: an IR variable holds them."""

    dtype: DType
    shape: Shape
    weak: bool

    def __str__(self) -> str:
        if self.weak:
            return f"a Python {self.dtype.numpy.type(0).item().__class__.__name__}"
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"


class Items(NamedTuple):
    """That of tuples of one class and length."""

    kind: type[tuple[object, ...]]
    forms: tuple[Form, ...]


class Fixed:
    """That of a value which is the same on every path."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Fixed and same(self.value, other.value)

    __hash__ = None  # type: ignore[assignment]


Form: TypeAlias = "Lanes | Items | Fixed"


class Mismatch(Exception):
    """Why some values share no form. It ends a sentence that begins with a variable's name."""


def same(a: object, b: object) -> bool:
    """Whether nothing but `is` could tell two values apart."""
    kind = type(a)
    if a is b or kind is not type(b) or kind is Lost:
        return a is b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, np.generic | Fragment):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if kind is float:
        return struct.pack("d", a) == struct.pack("d", b)
    return isinstance(a, int | str | bytes | range | np.dtype) and kind is not Traced and a == b


def lanes_of(value: object) -> Lanes | None:
    """The form of a number, a fragment or a traced value."""
    kind = type(value)
    if kind in WEAK:
        return Lanes(WEAK[kind], (), weak=True)
    if isinstance(value, Traced | Fragment | np.generic) and value.dtype in BY_NUMPY:
        return Lanes(typed(value).dtype, value.shape, typed(value).weak)
    return None


def form_of(values: Sequence[object], blocks: Sequence[list[Node]]) -> Form:
    """`blocks` are those that are open where the form is to be used."""
    first = values[0]
    for value in values:
        if type(value) is Lost:
            raise Mismatch(value)
    if all(same(first, value) for value in values) and not is_inside(first, blocks):
        return Fixed(first)
    if isinstance(first, tuple):
        tuples = [v for v in values if isinstance(v, tuple) and type(v) is type(first)]
        plain = type(first) is tuple or hasattr(first, "_make")
        if plain and len(tuples) == len(values) and {*map(len, tuples)} == {len(first)}:
            columns = zip(*tuples, strict=True)
            return Items(type(first), tuple(form_of(column, blocks) for column in columns))
    forms = [form for value in values if (form := lanes_of(value))]
    if len(forms) < len(values):
        kinds = " or ".join(dict.fromkeys(map(_describe, values)))
        raise Mismatch(
            f"is {kinds} by the path taken. Only numbers, fragments, and tuples of those of one "
            "length, can differ"
        )
    return _common_lanes(forms)


def _common_lanes(forms: Sequence[Lanes]) -> Lanes:
    """A Python number takes the type and the shape of the others."""
    strong = {form for form in forms if not form.weak}
    dtype = common_type([Typed(form.dtype, form.weak) for form in forms])
    if not strong:
        return Lanes(dtype, (), weak=True)
    if len(strong) > 1 or (form := strong.pop()).dtype is not dtype:
        kinds = " or ".join(dict.fromkeys(map(str, forms)))
        raise Mismatch(
            f"is {kinds} by the path taken. Give it one type and shape, with astype or "
            "Array[T, N].full"
        )
    return form


def check_shapes(form: Form, values: Sequence[object], start: object) -> None:
    """Only the number that a variable starts as may stand for lanes, as in `total = 0`."""
    for value in values:
        for lanes, part in zip(_leaves(form), _parts(form, value), strict=True):
            if lanes.shape and typed(part).weak and not _holds(start, part):
                raise Mismatch(
                    f"is {lanes} or a Python number by the path taken. Use Array[T, N].full"
                )


def _holds(whole: object, part: object) -> bool:
    return whole is part or (issubclass(type(whole), tuple) and any(_holds(x, part) for x in whole))  # type: ignore[attr-defined]


def _describe(value: object) -> str:
    if isinstance(value, tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return str(lanes_of(value) or ("None" if value is None else f"some {type(value).__name__}"))


def is_inside(value: object, blocks: Sequence[list[Node]]) -> bool:
    """Whether a traced value, or one in a tuple, was made in a block that is not among these."""
    if type(value) is Traced:
        return not any(value._block is block for block in blocks)
    return issubclass(type(value), tuple) and any(is_inside(x, blocks) for x in value)  # type: ignore[attr-defined]


class Holder:
    """The IR variables for one form."""

    def __init__(self, trace: Trace, form: Form, *initial: object) -> None:
        """Declares them, with zeros unless a first value is given."""
        self._trace, self._form = trace, form
        if initial:
            nodes = self._nodes(*initial)
        else:
            nodes = [trace.broadcast(trace.number(0, f.dtype), f.shape) for f in _leaves(form)]
        self._vars = [trace.emit("var", [node], node.dtype, node.shape) for node in nodes]

    def _nodes(self, value: object) -> list[Node]:
        pairs = zip(_leaves(self._form), _parts(self._form, value), strict=True)
        return [self._trace.broadcast(node_of(x, form.dtype), form.shape) for form, x in pairs]

    def set(self, value: object) -> None:
        for var, node in zip(self._vars, self._nodes(value), strict=True):
            self._trace.emit("set", [var, node], var.dtype, var.shape)

    def get(self) -> object:
        trace, variables = self._trace, iter(self._vars)

        def build(form: Form) -> object:
            if isinstance(form, Items):
                return tuple.__new__(form.kind, map(build, form.forms))
            if isinstance(form, Fixed):
                return form.value
            var = next(variables)
            return Traced(trace, trace.emit("get", [var], var.dtype, var.shape), form.weak)

        return build(self._form)


def _leaves(form: Form) -> Iterator[Lanes]:
    if isinstance(form, Items):
        for item in form.forms:
            yield from _leaves(item)
    elif isinstance(form, Lanes):
        yield form


def _parts(form: Form, value: object) -> Iterator[object]:
    if isinstance(form, Items) and isinstance(value, tuple):
        for item, part in zip(form.forms, value, strict=True):
            yield from _parts(item, part)
    elif isinstance(form, Lanes):
        yield value
