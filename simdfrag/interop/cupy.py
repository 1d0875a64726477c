"""CuPy's arrays, without a copy."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from ..backends.base import Tensor
from ..ir.nodes import Shape
from .library import Foreign, Library


class CuPy(Library):
    name, array_class, knows_graphs = "cupy", "ndarray", False

    def view(self, array: Foreign) -> Tensor:
        from .cuda_interface import device_array

        with array.device:
            stream = self.module.cuda.get_current_stream()
        layout = array.shape, array.strides, array.dtype
        place = array.device.id, stream.ptr, self, stream
        return device_array(array, array.data.ptr, *layout, *place)

    def allocate(self, shape: Shape, dtype: np.dtype[Any], ordinal: int) -> tuple[int, object]:
        with self.module.cuda.Device(ordinal):
            array = self.module.empty(math.prod(shape) * dtype.itemsize, np.uint8)
        return array.data.ptr, array

    def current_stream(self, ordinal: int) -> int:
        """That of CuPy's current device, which is the one that it can be capturing."""
        cuda = getattr(sys.modules.get(self.name), "cuda", None)
        return int(cuda.get_current_stream().ptr) if cuda else 0

    def wrap(self, result: Any, base: Foreign | None) -> Foreign | None:
        cupy, memory = self.module, result._owner.data
        with result._owner.device:
            try:
                if not result.size:
                    return cupy.empty(result.shape, result.dtype)
                start = memory + (result._address - memory.ptr)
                return cupy.ndarray(result.shape, result.dtype, start, result.strides)
            except (TypeError, ValueError):
                if result.dtype.type.__module__ == "numpy":
                    raise
                return None  # bfloat16 or float8, which not every CuPy has


CUPY = CuPy()
