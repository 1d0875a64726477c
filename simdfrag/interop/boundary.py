"""PyTorch or CuPy in, the same out: where a call's arrays become views, and its results theirs.

All below this works on NumPy arrays and DeviceArrays. A call on a library's arrays has no signature
that can be replayed, so it comes here, and is made again on views. A replayed call on NumPy arrays
never comes here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from ..backends import choice, layout
from ..backends.base import Backend, Grid, Tensor, Wrapper
from ..ir.dtypes import BY_NUMPY, DType
from ..ir.nodes import Function
from . import torch
from .arrays import adopt, has_cuda_interface, library_of
from .library import Foreign, Library
from .numpy import refuse_masked

Callee = TypeVar("Callee", bound=Callable[..., Any])

plain_types: set[type] = {np.ndarray, bool, int, float, str, type, type(None), DType}
"""Classes whose instances need not be looked at, which keeps calls on them quick."""
plain_types.update(kind for dtype in BY_NUMPY for kind in (dtype.type, type(dtype)))


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to all that is not a list, a tuple or a dict, inside those too."""
    if type(value) is dict:
        return {key: map_nested(function, item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return function(value)
    items = [map_nested(function, item) for item in value]
    if isinstance(value, list):
        return items
    return value._make(items) if hasattr(value, "_make") else tuple(items)  # a named tuple stays


def is_foreign(values: Iterable[object]) -> bool:
    """Whether any of these, or anything nested in them, is for a `Crossing`."""
    for value in values:
        if type(value) in plain_types:
            continue
        if isinstance(value, (list, tuple, dict)):
            if is_foreign(value.values() if isinstance(value, dict) else value):
                return True
        elif library_of(value) or torch.is_dtype(value) or _is_unwrapped(value):
            return True
        else:
            refuse_masked(value)
    return False


def _is_unwrapped(value: object) -> bool:
    if not has_cuda_interface(value):
        return False
    from .cuda_interface import is_unwrapped

    return is_unwrapped(value)


class _NotingWrites(Wrapper):
    def __init__(self, inner: Backend, note: Callable[[Tensor], None]) -> None:
        super().__init__(inner)
        self._note = note

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        for out in outs:
            self._note(out)
        self.inner.map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        for number in function.written:
            self._note(args[number])
        self.inner.launch(function, grid, args)


class Crossing:
    """One call's way in and back."""

    __slots__ = ("_given", "_views", "written")

    def __init__(self) -> None:
        self._given: dict[int, tuple[object, object]] = {}  # each argument, by its converted form
        self._views: list[tuple[Tensor, Foreign, Library]] = []
        self.written: list[Tensor] = []
        """The views that the call has written to."""

    def call(
        self, function: Callable[..., Any], args: Sequence[object], keywords: Mapping[str, object]
    ) -> Any:
        """`function` on views. It has to fill `written`, as `noting_writes` does."""
        views = [self.inward(arg) for arg in args]
        named = {name: self.inward(value) for name, value in keywords.items()}
        if self._views:
            choice.no_replay()  # of an op that has come by a library's array in its body
        try:
            return map_nested(self._outward, function(*views, **named))
        finally:
            for view, array, library in self._views if self.written else ():
                if any(view is written for written in self.written):
                    library.mark_written(array)

    def noting_writes(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        with choice.using(_NotingWrites(choice.current(), self._note_write)):
            return function(*args, **keywords)

    def _note_write(self, array: Tensor) -> None:
        self.written += (view for view, _, _ in self._views if layout.overlap(view, array))

    def inward(self, value: object) -> Any:
        """An argument with our arrays and NumPy's types in place of another library's."""
        return map_nested(self._inward, value)

    def _inward(self, value: object) -> object:
        converted = value
        if type(value) in plain_types:
            if type(value) is not np.ndarray:
                return value
        elif library := library_of(value):
            converted = library.view(value)
            self._views.append((converted, value, library))
        elif torch.is_dtype(value):
            return torch.numpy_dtype(value)
        elif _is_unwrapped(value):
            converted = adopt(value)
        else:
            refuse_masked(value)
        self._given[id(converted)] = converted, value
        return converted

    def _outward(self, result: Any) -> object:
        """A result as the caller gets it. An argument that comes back is `out`."""
        if id(result) in self._given:
            return self._given[id(result)][1]
        if isinstance(result, (np.ndarray, np.generic)):
            library = next(
                (own for view, _, own in self._views if not layout.is_device(view)), None
            )
            if library is None or choice.current().numpy_results:
                return result
            array = np.asarray(result)
            wrapped = library.wrap(array, None if array.base is None else self._base_of(array))
            return result if wrapped is None else wrapped
        if has_cuda_interface(result):
            from .cuda_interface import handed_back

            return handed_back(result, self._base_of(result))
        return result

    def _base_of(self, result: Tensor) -> Foreign | None:
        for view, array, _ in self._views:
            alike = type(view) is type(result) and view.dtype == result.dtype
            if alike and result.size and layout.address(view) == layout.address(result):
                return array
        return None


def guarded(
    function: Callable[..., Any], cross: Callable[[Sequence[Any], dict[str, Any]], Any]
) -> Callable[..., Any]:
    """`function`, except that the arguments of a call on a library's arrays go to `cross`."""

    def guard(*args: Any, **keywords: Any) -> Any:
        if is_foreign(args) or (keywords and is_foreign(keywords.values())):
            return cross(args, keywords)
        return function(*args, **keywords)

    return guard


def crossing(function: Callee) -> Callee:
    """A function of arrays that is not replayed, made to take and give any library's."""

    def cross(args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        way = Crossing()
        return way.call(functools.partial(way.noting_writes, function), args, keywords)

    return cast(Callee, functools.wraps(function)(guarded(function, cross)))
