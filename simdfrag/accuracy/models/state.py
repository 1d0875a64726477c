"""Puts back the attributes of modules and of arguments, such as caches, that a run has changed."""

from __future__ import annotations

import functools
import operator
from types import FunctionType, MethodType

import torch

from .tensors import state_of

MOST_DEPTH = 6  # below a module or an argument


class State:
    """The elements of tensors are for the tape to put back."""

    def __init__(self, *roots: object) -> None:
        self._seen: dict[int, object] = {}
        self._kept: list[tuple[dict[object, object] | list[object], list[object]]] = []
        for root in roots:
            self.add(root)

    def add(self, value: object, depth: int = 0) -> None:
        if type(value) in _PLAIN or id(value) in self._seen:
            return
        depth = 0 if isinstance(value, torch.nn.Module) else depth
        if depth > MOST_DEPTH:
            return
        self._seen[id(value)] = value
        inside: list[object] = []
        if isinstance(value, dict | list):
            self._kept.append((value, inside := _contents(value)))
        elif isinstance(value, tuple):
            inside = [*value]
        elif isinstance(value, MethodType):
            inside = [value.__self__]
        elif isinstance(value, functools.partial):
            inside = [value.func, value.args, value.keywords]
        elif state := state_of(value):
            inside = [state]
        for item in inside:
            self.add(item, depth + 1)

    def restore(self) -> None:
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


_PLAIN = {str, int, float, bool, type(None), set, torch.Tensor, torch.nn.Parameter, FunctionType}


def _contents(container: dict[object, object] | list[object]) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]
