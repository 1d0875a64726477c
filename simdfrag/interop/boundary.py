"""PyTorch or CuPy in, the same out: where a call's arrays become views, and its results theirs.

All below this works on NumPy arrays and DeviceArrays. A call on a library's arrays has no signature
that can be replayed, so it comes here, and is made again on views. A replayed call never comes here
if its arrays are NumPy's, or tensors that csrc/python/tensors.h can view.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..backends import choice, layout
from ..backends.base import Backend, Grid, Tensor, Wrapper
from ..ir.dtypes import BY_NUMPY, DType, NDArray
from ..ir.nodes import Function
from . import torch
from .arrays import adopt, has_cuda_interface, library_of
from .library import Foreign, Library
from .numpy import refuse_masked

plain_types: set[type] = {np.ndarray, bool, int, float, str, type, type(None), DType}
"""Classes whose instances need not be looked at, which keeps calls on them quick."""
plain_types.update(kind for dtype in BY_NUMPY for kind in (dtype.type, type(dtype)))


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to all that is not a list, a tuple or a dict, inside those too."""
    if type(value) in plain_types:
        return function(value)
    if type(value) is dict:
        return {key: map_nested(function, item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return function(value)
    items = [map_nested(function, item) for item in value]
    if isinstance(value, list):
        return items
    return value._make(items) if hasattr(value, "_make") else tuple(items)  # a named tuple stays


def is_foreign(values: Iterable[object]) -> bool:
    """Whether any of these, or anything nested in them, is for a `ForeignCall`."""
    for value in values:
        if type(value) in plain_types:
            continue
        if library_of(value) or torch.is_dtype(value):
            return True
        if isinstance(value, (list, tuple, dict)):
            if is_foreign(value.values() if isinstance(value, dict) else value):
                return True
        elif _is_unwrapped(value):
            return True
        else:
            refuse_masked(value)
    return False


def _is_unwrapped(value: object) -> bool:
    if not has_cuda_interface(value):
        return False
    from .cuda_interface import is_unwrapped

    return is_unwrapped(value)


class NotingWrites(Wrapper):
    """Calls `note` on what is written. csrc/python/calls.c replays under it, and does the same."""

    def __init__(self, inner: Backend, note: Callable[[Tensor], None]) -> None:
        super().__init__(inner)
        self.note = note

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        for out in outs:
            self.note(out)
        self.inner.map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        for number in function.written:
            self.note(args[number])
        self.inner.launch(function, grid, args)


class ForeignCall:
    """Converts the arguments and the results of one call on other libraries' arrays."""

    __slots__ = ("_given", "_host", "_views", "written")

    def __init__(self) -> None:
        self._given: dict[int, tuple[object, object]] = {}  # each array, by its converted form
        self._views: list[tuple[Tensor, Foreign, Library]] = []
        self._host: Library | None = None  # whose kind a new result on the host is
        self.written: list[Tensor] = []
        """The views that the call has written to."""

    def inward(self, value: Any) -> Any:
        """An argument with our arrays and NumPy's types in place of another library's."""
        converted = value
        if type(value) in plain_types:
            if type(value) is not np.ndarray:
                return value
        elif library := library_of(value):
            converted = library.view(value)
            self._views.append((converted, value, library))
            if type(converted) is np.ndarray:
                self._host = library
            choice.no_replay()  # of an op that has come by a library's array in its body
        elif isinstance(value, (list, tuple)) or type(value) is dict:
            return map_nested(self.inward, value)
        elif torch.is_dtype(value):
            return torch.numpy_dtype(value)
        elif _is_unwrapped(value):
            converted = adopt(value)
        else:
            refuse_masked(value)
        self._given[id(converted)] = converted, value
        return converted

    @property
    def has_host_tensors(self) -> bool:
        return self._host is torch.TORCH

    def noting_writes(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """Calls `function` in Python, and fills `written`."""
        with choice.using(NotingWrites(choice.current(), self._note_write)):
            return function(*args, **keywords)

    def _note_write(self, array: Tensor) -> None:
        self.written += (view for view, _, _ in self._views if layout.overlap(view, array))

    def report_writes(self) -> None:
        written = {*map(id, self.written)}
        for view, array, library in self._views:
            if id(view) in written:
                library.mark_written(array)

    def outward(self, result: Any) -> Any:
        """A result as the caller gets it. An argument that comes back is `out`."""
        if given := self._given.get(id(result)):
            return given[1]
        if isinstance(result, (np.ndarray, np.generic)):
            if self._host is None or choice.current().numpy_results:
                return result
            array = np.asarray(result)
            wrapped = self._host.wrap(array, None if array.base is None else self._base_of(array))
            return result if wrapped is None else wrapped
        if isinstance(result, (list, tuple)) or type(result) is dict:
            return map_nested(self.outward, result)
        if result is not None and has_cuda_interface(result):
            from .cuda_interface import handed_back

            return handed_back(result)
        return result

    def _base_of(self, result: NDArray) -> Foreign | None:
        """The argument whose memory a result on the host lies in."""
        for view, array, _ in self._views if result.size else ():
            if type(view) is np.ndarray and (result.base is view or layout.lies_in(result, view)):
                return array
        return None
