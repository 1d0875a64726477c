"""Keeps freed memory, since the driver's allocator is slow and stalls the whole device."""

from __future__ import annotations

import gc
import os
import threading
from typing import Any, Protocol

from ...runtime import native
from . import graphs
from .driver import DEFAULT_STREAM, OutOfMemoryError

IDLE_SHARE = 8  # idle blocks take at most an eighth of the device's memory


class Block(Protocol):
    """Device memory that goes back to its pool when nothing refers to it. See blocks.h."""

    address: int
    exported: bool
    """Whether another library may use it, on streams of its own."""


class Memory(graphs.Card, Protocol):
    """What a pool needs of its `Device`."""

    def call(self, name: str, *args: Any) -> None: ...
    def get(self, kind: str, name: str, *args: Any) -> int: ...
    def memory(self) -> tuple[int, int]: ...


def block_size(size: int) -> int:
    return size + -size % 4  # an atomic on a small integer swaps its whole word


class Pool:
    """All work on an idle block is ordered with the default stream, so no new user need wait."""

    def __init__(self, device: Memory) -> None:
        self._device = device
        self.shelf = native.calls().Shelf(self._spill)
        # The addresses and sizes of those that cannot be idle before the whole device has been.
        self._unsettled: list[tuple[int, int]] = []
        self._process = os.getpid()
        self._lock = threading.RLock()  # a garbage collection may spill while this thread takes

    def take(self, size: int) -> Block:
        size = block_size(size)
        block: Block | None = self.shelf.take(size) if 0 < size <= self.shelf.limit else None
        if block is None and any(size == other for _, other in self._unsettled):
            self._settle()
            block = self.shelf.take(size)
        return block or self.shelf.adopt(size and self._allocate(size), size)

    def _allocate(self, size: int) -> int:
        if not self.shelf.limit:
            self.shelf.limit = self._device.memory()[1] // IDLE_SHARE
        try:
            return self._device.get("CUdeviceptr", "cuMemAlloc_v2", size)
        except OutOfMemoryError:
            gc.collect()  # cycles may hold arrays, as the frames of a trace do
            self.trim(0)
        try:
            return self._device.get("CUdeviceptr", "cuMemAlloc_v2", size)
        except OutOfMemoryError as error:
            free, total = self._device.memory()
            error.args = (
                f"device {self._device.ordinal} cannot allocate {size:,} bytes, with {free:,} of "
                f"{total:,} free: {error}",
            )
            raise

    def _spill(self, address: int, size: int, exported: bool) -> None:
        """Takes a freed block that is exported, or for which the shelf has no room."""
        if os.getpid() != self._process:  # a forked child cannot call CUDA
            return
        with self._lock:
            if not (exported or graphs.is_capturing(self._device)):
                return self._keep(address, size)
            self._unsettled.append((address, size))
            unused = self.shelf.bytes + sum(size for _, size in self._unsettled)
            if unused > self.shelf.limit and not graphs.is_capturing(self._device):
                self._settle()

    def _settle(self) -> None:
        with self._lock:
            blocks, self._unsettled = self._unsettled, []
            try:
                if blocks:
                    self._device.call("cuCtxSynchronize")
            except BaseException:
                self._unsettled += blocks
                raise
            for address, size in blocks:
                self._keep(address, size)

    def _keep(self, address: int, size: int) -> None:
        if size > self.shelf.limit:
            return self._free(address)
        while not self.shelf.keep(address, size):
            self._free(self.shelf.evict())

    def _free(self, address: int) -> None:
        if address:
            self._device.call("cuStreamSynchronize", DEFAULT_STREAM)
            self._device.call("cuMemFree_v2", address)

    def trim(self, limit: int) -> None:
        """Frees the oldest unused blocks, until at most `limit` bytes are left."""
        self._settle()
        while self.shelf.bytes > limit:
            self._free(self.shelf.evict())
