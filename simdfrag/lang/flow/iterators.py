"""What can be told of Python's own iterators, whose state is hidden in C."""

from __future__ import annotations

import gc
import itertools
import operator
import types
from collections.abc import Iterator

from ..origins import is_library
from .variables import Lost

_PASSING = {filter, itertools.filterfalse, itertools.chain, itertools.starmap}
_SIDE_BY_SIDE = {map, zip}


def is_builtin(value: object) -> bool:
    kind = type(value)
    return kind is not Lost and hasattr(kind, "__next__") and is_library(kind)


def _inner(iterator: object) -> list[Iterator[object]]:
    """The iterators that it holds, alone or in a tuple."""
    held = (x if type(x) is tuple else (x,) for x in gc.get_referents(iterator))
    return [x for group in held for x in group if is_builtin(x)]


def position(iterator: object, depth: int = 8) -> tuple[object, ...]:
    """It differs once the iterator has given an item."""
    inner = tuple(position(x, depth - 1) for x in _inner(iterator)) if depth else ()
    if isinstance(iterator, types.GeneratorType):
        frame = iterator.gi_frame
        return frame and frame.f_lasti, frame and (*map(id, frame.f_locals.values()),), inner
    counted = isinstance(iterator, itertools.count)
    return repr(iterator) if counted else operator.length_hint(iterator), inner


def keeps_state(iterable: object) -> bool:
    """Whether it counts or keeps what passes through it, which a run-time loop does only once."""
    kind = type(iterable)
    if kind is types.GeneratorType or not is_builtin(iterable):
        return False
    inner = [x for x in _inner(iterable) if type(x) is not itertools.repeat]
    if kind in _PASSING or (kind in _SIDE_BY_SIDE and len(inner) == 1):
        return any(map(keeps_state, inner))
    return bool(inner)


def is_wrapped(iterator: object) -> bool:
    """Whether one that keeps state holds it. This looks through every object there is."""
    holders = gc.get_referrers(iterator)
    holders += [y for x in holders if type(x) is tuple for y in gc.get_referrers(x)]
    return any(map(keeps_state, holders))
