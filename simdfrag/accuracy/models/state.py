"""Puts back what a run has changed in modules, in arguments and in what a function refers to."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, SimpleNamespace
from typing import TypeAlias

import torch
from torch import Tensor

from .tensors import state_of, unwatched

MOST_DEPTH = 6  # below a module or an argument
_PLAIN = {str, int, float, bool, type(None), set, FunctionType}
_Container: TypeAlias = dict[object, object] | list[object] | deque[object]


class State:
    """Attributes, and the memory and shape of each tensor. Elements are for the tape."""

    def __init__(self, function: object, *arguments: object) -> None:
        self._seen: dict[int, object] = {}
        self._kept: list[tuple[_Container, list[object]]] = []
        self._tensors: list[tuple[Tensor, Tensor]] = []
        for root in (function, *arguments, *_referents(function)):
            self.add(root)

    def add(self, value: object, depth: int = 0) -> None:
        if type(value) in _PLAIN or id(value) in self._seen:
            return
        depth = 0 if isinstance(value, torch.nn.Module) else depth
        if depth > MOST_DEPTH:
            return
        self._seen[id(value)] = value
        inside: list[object] = []
        if isinstance(value, Tensor):
            with unwatched():
                is_dense = value.layout == torch.strided and not value.is_nested
                if type(value) in (Tensor, torch.nn.Parameter) and is_dense:
                    self._tensors.append((value, value.data))
        elif isinstance(value, dict | list | deque):
            self._kept.append((value, inside := _contents(value)))
        elif isinstance(value, tuple):
            inside = [*value]
        elif isinstance(value, MethodType):
            inside = [value.__self__]
        elif isinstance(value, functools.partial):
            inside = [value.func, value.args, value.keywords]
        elif not _is_pythons(value) and (state := state_of(value)):
            inside = [state]
        for item in inside:
            self.add(item, depth + 1)

    def restore(self) -> None:
        for tensor, data in self._tensors:
            if _layout(tensor) != _layout(data):
                tensor.data = data
        for container, kept in self._kept:
            now = _contents(container)
            if len(now) != len(kept) or any(map(operator.is_not, now, kept)):
                container.clear()
                if isinstance(container, dict):
                    container.update(
                        zip(kept[: len(kept) // 2], kept[len(kept) // 2 :], strict=True)
                    )
                else:
                    container.extend(kept)


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _contents(container: _Container) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _is_pythons(value: object) -> bool:
    """Such as a logger or a thread, which is no part of a model."""
    package = str(type(value).__module__).partition(".")[0]
    return package in sys.stdlib_module_names and type(value) is not SimpleNamespace


def _referents(function: object) -> Iterator[object]:
    """The values of a function's closure, defaults and globals."""
    if isinstance(function, functools.partial):
        yield from _referents(function.func)
    elif isinstance(function, FunctionType):
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield cell.cell_contents
        yield from (function.__defaults__, function.__kwdefaults__)
        yield from map(function.__globals__.get, function.__code__.co_names)
