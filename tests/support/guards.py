"""Arrays that touch an inaccessible page, so that an access one byte too far ends the process."""

import ctypes
import mmap

import numpy as np

MOAT = 1 << 20  # wide enough to catch an access that is whole rows too far
FILLER = 0xA5

_protect = ctypes.CDLL(None, use_errno=True).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

SIDES = ("end", "start")
LAYOUTS = ("dense", "reversed", "stepped", "transposed", "padded")


def _strides(shape, size, layout):
    strides, stride = [0] * len(shape), size * (3 if layout == "stepped" else 1)
    for axis in range(len(shape)) if layout == "transposed" else reversed(range(len(shape))):
        strides[axis] = -stride if layout == "reversed" else stride
        stride = stride * shape[axis] + size * (layout == "padded")
    return strides


class Island:
    """Whole pages of memory between two moats. It holds one array at a time."""

    def __init__(self, capacity=1 << 23):
        everything = np.frombuffer(mmap.mmap(-1, capacity + 2 * MOAT), np.uint8)
        for moat in (everything[:MOAT], everything[-MOAT:]):
            assert _protect(moat.ctypes.data, MOAT, 0) == 0, ctypes.get_errno()
        self._bytes = everything[MOAT:-MOAT]

    def place(self, values, side, layout="dense"):
        """A copy whose last byte is the island's last, or whose first is its first."""
        strides = _strides(values.shape, values.itemsize, layout)
        reaches = [(n - 1) * stride for n, stride in zip(values.shape, strides, strict=True)]
        span = sum(map(abs, reaches)) + values.itemsize if values.size else 0
        first = -sum(reach for reach in reaches if reach < 0) if values.size else 0
        size = span + mmap.PAGESIZE
        assert size <= len(self._bytes)
        self._used = self._bytes[-size:] if side == "end" else self._bytes[:size]
        self._used[:] = FILLER
        offset = first + (size - span if side == "end" else 0)
        self._array = np.ndarray(values.shape, values.dtype, self._used, offset, strides)
        self._array[...] = values
        return self._array

    def is_untouched_around_its_array(self):
        """Between the elements, and on the side that has no moat. This wipes the array."""
        unsigned = np.dtype(f"u{self._array.itemsize}")
        self._array.view(unsigned)[...] = int.from_bytes([FILLER] * unsigned.itemsize, "little")
        return bool((self._used == FILLER).all())
