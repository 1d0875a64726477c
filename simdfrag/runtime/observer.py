"""Lets the accuracy check take over the calls that a function makes."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from ..ir.dtypes import NDArray
from ..ir.nodes import Function


class Observer(Protocol):
    def lanewise(
        self, function: Function, inputs: Sequence[NDArray], outs: Sequence[NDArray]
    ) -> None:
        """Runs a lane-wise function. An input may overlap a result."""

    def launch(
        self, function: Function, grid: tuple[int, int, int], args: Sequence[NDArray]
    ) -> None:
        """Runs a program."""

    def narrowed(self, array: NDArray, number: float) -> None:
        """Says that `array` is a Python number, rounded."""

    def present(self, result: NDArray) -> Any:
        """A result as the observed function should get it."""


observing: ContextVar[Observer | None] = ContextVar("simdfrag_observer", default=None)
