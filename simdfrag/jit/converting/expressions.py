"""What converted operators call, and the built-in functions that take run-time scalars."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, cast

from ...ir.dtypes import BOOL, FLOAT64, INT64, UINT64
from ...lang import control
from ...lang import trace as tracing
from ...lang.caller import TraceError
from ...lang.control import Range
from ...lang.flow.constructs import Branch
from ...lang.flow.merging import Mismatch, form_of
from ...lang.flow.variables import Lost
from ...lang.math import where
from ...lang.traced import Traced, check_condition, node_of, python_type, trace_of
from .statements import asserted, failed

__all__ = ["both", "chain", "choose", "either", "identical", "matched", "negate", "truth"]

Held = TypeVar("Held")
Later: TypeAlias = Callable[[], object]


def known(value: Held) -> Held:
    if type(value) is Lost:
        cast(Lost, value).refuse()
    return value


def matched(subject: Held) -> Held:
    if type(known(subject)) is Traced:
        raise TraceError("`match` cannot take a run-time value; write `if` and `elif`")
    return subject


def truth(value: object = False, /) -> Traced | bool:
    """`bool(value)`, which for a run-time scalar is one too."""
    if type(value) is not Traced:
        return bool(value)
    check_condition(value)
    node = node_of(value if value._type is BOOL else value != 0)
    value._trace.scalars.check_not_inverted(node)
    return Traced(value._trace, node, weak=True)


def negate(condition: Traced | bool) -> Traced | bool:
    return condition ^ True


def choose(condition: Traced | bool, then: Later, otherwise: Later) -> object:
    if not isinstance(condition, Traced):
        return then() if condition else otherwise()
    branch = Branch(trace_of([condition]), node_of(condition))
    try:
        branch.otherwise(then())
        last = otherwise()
    except Exception as error:
        failed(branch, error)
        raise
    return branch.finish(last)


def both(first: object, *rest: Later) -> object:
    if not rest:
        return first
    return choose(truth(first), lambda: both(rest[0](), *rest[1:]), lambda: first)


def either(first: object, *rest: Later) -> object:
    if not rest:
        return first
    return choose(truth(first), lambda: first, lambda: either(rest[0](), *rest[1:]))


def chain(
    left: object, test: Callable[[object, object], object], right: Later, *rest: Any
) -> object:
    """`a < b < c`. Each link is a comparison and its right operand."""
    result = test(left, middle := right())
    return both(result, lambda: chain(middle, *rest)) if rest else result


def identical(a: object, b: object, wanted: bool) -> object:
    """`a is b`, or unless `wanted` its opposite."""
    kinds = [python_type(x) if type(x) is Traced else type(known(x)) for x in (a, b)]
    if kinds == [bool, bool]:
        return a == b if wanted else a != b
    return (a is b) is wanted


def _any_traced(values: Iterable[object]) -> bool:
    return Traced in map(type, values)


def _range(*bounds: Any) -> Range | range:
    if not _any_traced(bounds):
        return range(*bounds)
    if _any_traced(bounds[2:]):  # where Python raises, sf.range would make no trips
        asserted(truth(bounds[2]))
    return control.loop(*bounds)


def _enumerate(iterable: Iterable[object], start: Any = 0) -> Iterable[tuple[object, object]]:
    if type(iterable) is not Range:
        return enumerate(iterable, start)
    first = start if type(start) is Traced else operator.index(start)
    return iterable.once(lambda k: (first + k, iterable.item(k)))


def _extreme(
    original: Callable[..., object], beats: Callable[[Any, Any], Any]
) -> Callable[..., object]:
    def better(best: Any, other: Any) -> object:
        if not isinstance(wins := truth(beats(other, best)), Traced):
            return other if wins else best
        try:
            form_of([best, other], tracing.active(original.__name__).blocks)
        except Mismatch as mismatch:
            raise TraceError(f"the {original.__name__} of these {mismatch}") from None
        return where(wins, other, best)

    def extreme(*args: Any, **options: object) -> object:
        if len(args) == 1:
            args = ([*args[0]],)
        values = args[0] if len(args) == 1 else args
        if options or not _any_traced(values):
            return original(*args, **options)
        return functools.reduce(better, values)

    return extreme


def _number(kind: type[int | float]) -> Callable[..., object]:
    dtype = INT64 if kind is int else FLOAT64

    def convert(*args: Any, **options: Any) -> object:
        value = args[0] if len(args) == 1 and not options else None
        if type(value) is not Traced or value._node.shape:
            return kind(*args, **options)
        if kind is int and (value._type.is_float or value._type is UINT64):
            raise TraceError(f"int() of a run-time {value._type} may not fit; use astype")
        if value._weak:
            return value + 0 if kind is int else value * 1.0
        return Traced(value._trace, node_of(value, dtype), weak=True)

    return convert


def _type(*args: Any, **options: object) -> type:
    if len(args) != 1:
        return builtins.type(*args, **options)
    return python_type(args[0]) if type(args[0]) is Traced else type(known(args[0]))


def _hasattr(owner: object, name: str) -> bool:
    known(getattr(owner, name, None))
    return hasattr(owner, name)


BUILTINS: dict[int, Callable[..., object]] = {
    id(bool): truth,
    id(int): _number(int),
    id(float): _number(float),
    id(type): _type,
    id(hasattr): _hasattr,
    id(range): _range,
    id(enumerate): _enumerate,
    id(min): _extreme(min, operator.lt),
    id(max): _extreme(max, operator.gt),
}
"""What converted code calls in their place."""
