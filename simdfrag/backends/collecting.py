"""Finds the functions that calls would run on a target, which need not run here."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ..ir.nodes import Function
from ..targets import TargetSpec
from .base import Grid, Tensor, Wrapper
from .choice import using
from .reference import REFERENCE


class Collector(Wrapper):
    """Poses as `target`, and lists the functions that it is given. The reference runs them."""

    def __init__(self, target: TargetSpec) -> None:
        super().__init__(REFERENCE)
        self._target = target
        self.functions: list[Function] = []

    @property
    def target(self) -> TargetSpec:
        return self._target

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        self.functions.append(function)
        super().map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        self.functions.append(function)
        super().launch(function, grid, args)


@contextlib.contextmanager
def collecting(target: TargetSpec) -> Iterator[list[Function]]:
    """Lists what the calls in the block run, as traced for `target`."""
    with using(collector := Collector(target)):
        yield collector.functions
