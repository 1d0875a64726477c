"""CuPy's arrays, without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.base import Tensor
from .library import Foreign, Library


class CuPy(Library):
    name, array_class = "cupy", "ndarray"

    def view(self, array: Foreign) -> Tensor:
        from .cuda_interface import device_array

        with array.device:
            stream = self.module.cuda.get_current_stream().ptr
        layout = array.shape, array.strides, array.dtype
        return device_array(array, array.data.ptr, *layout, array.device.id, stream, self)

    def allocate(self, size: int, ordinal: int) -> tuple[int, object]:
        with self.module.cuda.Device(ordinal):
            array = self.module.empty(size, np.uint8)
        return array.data.ptr, array

    def wrap(self, result: Any, base: Foreign | None) -> Foreign | None:
        cupy, memory = self.module, result._owner.data
        with result._owner.device:
            try:
                if not result.size:
                    return cupy.empty(result.shape, result.dtype)
                start = memory + (result.address - memory.ptr)
                return cupy.ndarray(result.shape, result.dtype, start, result.strides)
            except (TypeError, ValueError):
                if result.dtype.type.__module__ == "numpy":
                    raise
                return None  # bfloat16 or float8, which not every CuPy has


CUPY = CuPy()
