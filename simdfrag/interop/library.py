"""What simdfrag needs of a library whose arrays it both takes and gives back."""

from __future__ import annotations

import abc
import sys
from typing import Any, TypeAlias

import numpy as np

from ..backends.base import Tensor
from ..ir.nodes import Shape

Foreign: TypeAlias = Any
"""An object of a library that is never imported here, and so has no type to check against."""


class Library(abc.ABC):
    """Whoever holds one of its arrays has imported it, so it is found among the loaded modules."""

    name: str
    array_class: str
    knows_graphs: bool

    @property
    def module(self) -> Foreign:
        return sys.modules[self.name]

    def owns(self, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get(self.name), self.array_class, ()))

    @abc.abstractmethod
    def view(self, array: Foreign) -> Tensor:
        """The same memory, writable, as a NumPy array or a DeviceArray."""

    @abc.abstractmethod
    def allocate(self, shape: Shape, dtype: np.dtype[Any], ordinal: int) -> tuple[int, object]:
        """The address and the owner of new memory on a GPU, for use on the current stream."""

    @abc.abstractmethod
    def current_stream(self, ordinal: int) -> int:
        """The handle of this thread's stream on a GPU. It is 0 if the library is not in use."""

    @abc.abstractmethod
    def wrap(self, result: Tensor, base: Foreign | None) -> Foreign | None:
        """A result as the library's array; None if it lacks the element type.

        `base` is the argument that the result is a view of, if it is one on the host.
        """

    def mark_written(self, array: Foreign) -> None:  # noqa: B027
        """Tells the library of a write that it did not see."""
