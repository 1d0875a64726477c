"""The launches that calls would make on a card, which need not be here. Nothing runs."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from ...codegen.cuda.cu import CudaSource
from ...ir.dtypes import NDArray
from ...ir.nodes import Function
from .. import layout
from ..base import Tensor
from ..strides import is_aligned
from . import loader
from .array import DeviceArray
from .dry import DryBackend, Reserved
from .launches import Start

# The multiprocessors of a P100, GTX 1080 Ti, V100, T4, A100, RTX 3090, RTX 4090, H100, B200 and
# RTX 5090.
_PROCESSORS = {
    60: 56, 61: 28, 70: 80, 75: 40, 80: 108, 86: 82, 89: 128, 90: 132, 100: 148, 120: 170,
}  # fmt: skip


class Model(NamedTuple):
    """A `Card` that is not here."""

    arch: int
    processors: int
    ordinal: int = 0


def typical_card(arch: int) -> Model:
    return Model(arch, _PROCESSORS[max(known for known in _PROCESSORS if known <= arch)])


@dataclasses.dataclass(frozen=True)
class Launch:
    """One kernel that a call starts, from `sf.cuda.launches`."""

    name: str
    """Of the kernel, the program or the lane-wise op."""
    entry: str
    """The symbol in the cubin that is started."""
    arch: str
    """Such as "sm_90"."""
    grid: int
    """The number of blocks."""
    threads: int
    """In each block."""
    shared: int
    """The bytes of dynamic shared memory for each block."""
    source: str = dataclasses.field(repr=False)
    """The CUDA C++."""

    @functools.cached_property
    def cubin(self) -> bytes:
        """The machine code. It is compiled when first asked for, which takes NVRTC."""
        return loader.cubin(self.source, int(self.arch.removeprefix("sm_")))


class Lister(DryBackend):
    """Fills `launches`."""

    def __init__(self, card: Model) -> None:
        self.device, self.launches = card, list[Launch]()
        self._arguments: dict[int, tuple[NDArray, Reserved]] = {}

    def stand_in(self, array: Tensor) -> DeviceArray:
        """An array with the same layout, and the same overlap with earlier ones."""
        address = layout.address(array)
        if not isinstance(array, np.ndarray):
            memory = Reserved(address)
        elif not any(array.strides) or not is_aligned(address, array):
            dense = self.allocate(array.shape, array.dtype)
            dense._owner.content = functools.partial(np.ascontiguousarray, array)
            return dense
        else:
            root = array
            while isinstance(root.base, np.ndarray):
                root = root.base
            first, last = np.lib.array_utils.byte_bounds(root)
            if id(root) not in self._arguments:
                self._arguments[id(root)] = root, self.reserve(last - first)
                self._arguments[id(root)][1].content = lambda: root
            memory = self._arguments[id(root)][1]
            address += memory.address - first
        fields = array.shape, array.strides, array.dtype, self, memory, array.flags.writeable
        return DeviceArray(address, *fields)

    def transfer(self, to: DeviceArray, host: NDArray) -> None:
        pass

    def duplicate(self, to: DeviceArray, source: DeviceArray) -> None:
        pass

    def read(self, array: DeviceArray, low: int, high: int) -> NDArray:
        memory: Reserved = array._owner
        if memory.content is None:
            raise ValueError(
                "sf.cuda.launches runs nothing, so this call cannot read an array back; give "
                "what it reads as a host array, or list the calls before and after the read apart"
            )
        content = memory.content()
        first = np.lib.array_utils.byte_bounds(content)[0] + layout.address(array) - memory.address
        return np.frombuffer(bytearray(ctypes.string_at(first + low, high - low)), np.uint8)

    def export(self, array: DeviceArray, stream: int | None = None) -> NoReturn:
        raise TypeError("under sf.cuda.launches an array has no memory to share with a library")

    def prepare(self, function: Function) -> tuple[CudaSource, Sequence[int]]:
        source = loader.source_for(function, self.device.arch)
        return source, [0] * len(source.tables)

    def start(self, function: Function, start: Start, written: Sequence[Tensor]) -> None:
        for array in written:
            assert isinstance(array, DeviceArray)
            if array._place is self:
                array._owner.content = None
        text, arch = self.prepare(function)[0].text, f"sm_{self.device.arch}"
        shape = start.blocks, start.threads, start.shared
        self.launches.append(Launch(function.name, start.entry, arch, *shape, text))
