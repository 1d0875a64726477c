"""What the backends that run nothing have in common."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.nodes import Shape
from ..base import Backend, Wrapper
from .array import DeviceArray
from .base import GpuBackend

ALIGNMENT = 256  # of all that the driver, PyTorch and CuPy allocate
UNMAPPED = 1 << 60  # no memory has an address from here on


@dataclasses.dataclass(eq=False)
class Reserved:
    """The owner of addresses that have no memory."""

    address: int
    content: Callable[[], NDArray] | None = None  # that it would hold, if that is known


class DryBackend(GpuBackend):
    """Its arrays have addresses of their own, and no memory."""

    _end = UNMAPPED

    def reserve(self, size: int) -> Reserved:
        memory = Reserved(self._end)
        self._end += size + -size % ALIGNMENT
        return memory

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        memory = self.reserve(math.prod(shape) * dtype.itemsize)
        return DeviceArray(memory.address, shape, None, dtype, self, memory)


class Diverting(Wrapper):
    """Gives every call on device arrays to `gpu`, wherever those came from."""

    def __init__(self, inner: Backend, gpu: DryBackend) -> None:
        super().__init__(inner)
        self.gpu = gpu

    def on(self, other: Backend) -> Backend:
        return self.gpu if isinstance(other, GpuBackend) else super().on(other)
