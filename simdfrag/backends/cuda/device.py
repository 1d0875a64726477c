"""One GPU: its primary context, memory, streams and loaded code."""

from __future__ import annotations

import functools
import itertools
import struct
import threading
from collections.abc import Sequence
from typing import Any

from ...codegen.cuda.cu import PLAIN_SHARED
from ...ir.dtypes import NDArray
from . import driver
from .driver import CudaError, Driver
from .pool import Pool

_serial_numbers = itertools.count()


class Device:
    """Calls run in the primary context, as CuPy's and PyTorch's do, and restore the caller's."""

    def __init__(self, library: Driver, ordinal: int) -> None:
        self.driver, self.ordinal = library, ordinal
        handle = library.get("CUdevice", "cuDeviceGet", ordinal)
        major, minor, self.processors = (
            library.get("int", "cuDeviceGetAttribute", attribute, handle)
            for attribute in (
                driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                driver.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )
        )
        self.arch = 10 * major + minor
        name = library.ffi.new("char[256]")
        library.call("cuDeviceGetName", name, len(name), handle)
        self.name: str = library.ffi.string(name).decode(errors="replace")
        self._handle, self.serial = handle, next(_serial_numbers)
        self._modules: dict[bytes, int] = {}
        self._allowed: dict[int, int] = {}  # the shared memory of entries that have asked for more
        self._lock = threading.Lock()
        self.pool = Pool(self)

    @functools.cached_property
    def context(self) -> int:
        return self.driver.get("CUcontext", "cuDevicePrimaryCtxRetain", self._handle)

    def call(self, name: str, *args: Any) -> None:
        self.driver.call("cuCtxPushCurrent_v2", self.context)
        try:
            self.driver.call(name, *args)
        finally:
            self.driver.get("CUcontext", "cuCtxPopCurrent_v2")

    def get(self, kind: str, name: str, *args: Any) -> int:
        value = self.driver.ffi.new(f"{kind} *")
        self.call(name, value, *args)
        return int(value[0])

    def memory(self) -> tuple[int, int]:
        """The free and the total bytes."""
        sizes = self.driver.ffi.new("size_t[2]")
        self.call("cuMemGetInfo_v2", sizes, sizes + 1)
        return sizes[0], sizes[1]

    def upload(self, to: int, host: int, size: int, stream: int) -> None:
        """Waits for the copy, because the host memory may be pinned, and then is read late."""
        if size:
            self.call(
                "cuMemcpyHtoDAsync_v2", to, self.driver.ffi.cast("void *", host), size, stream
            )
            self.call("cuStreamSynchronize", stream)

    def download(self, host: NDArray, source: int, stream: int) -> None:
        """Fills a contiguous array."""
        if host.size:
            to = self.driver.ffi.cast("void *", host.ctypes.data)
            self.call("cuMemcpyDtoHAsync_v2", to, source, host.nbytes, stream)
            self.call("cuStreamSynchronize", stream)

    def captures(self, stream: int) -> bool:
        """Whether a stream is being captured in a graph, which the default one cannot be."""
        if not stream:
            return False
        status = self.driver.ffi.new("int *")
        self.call("cuStreamIsCapturing", stream, status)
        return bool(status[0])

    def order(self, earlier: int, later: int) -> None:
        """Makes one stream wait for the work now on another. The host does not wait."""
        event = self.get("CUevent", "cuEventCreate", driver.CU_EVENT_DISABLE_TIMING)
        try:
            self.call("cuEventRecord", event, earlier)
            self.call("cuStreamWaitEvent", later, event, 0)
        finally:
            self.call("cuEventDestroy_v2", event)

    def function(self, cubin: bytes, name: str) -> int:
        """An entry point of a cubin, which stays loaded."""
        if cubin not in self._modules:
            self._modules[cubin] = self.get("CUmodule", "cuModuleLoadData", cubin)
        return self.get("CUfunction", "cuModuleGetFunction", self._modules[cubin], name.encode())

    def allow_shared(self, entry: int, size: int) -> None:
        """Lets an entry be launched with this many bytes of dynamic shared memory, from now on."""
        with self._lock:
            if size > self._allowed.get(entry, PLAIN_SHARED):
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self.call("cuFuncSetAttribute", entry, attribute, size)
                self._allowed[entry] = size

    def launch(
        self, entry: int, blocks: int, threads: int, shared: int, stream: int, words: Sequence[int]
    ) -> None:
        """Starts a kernel whose one parameter is a structure of 64-bit words."""
        self.allow_shared(entry, shared)
        ffi = self.driver.ffi
        packed = ffi.from_buffer(struct.pack(f"={len(words)}q", *words))
        shape = (blocks, 1, 1, threads, 1, 1)
        self.call("cuLaunchKernel", entry, *shape, shared, stream, [packed], ffi.NULL)


def count() -> int:
    return driver.load().get("int", "cuDeviceGetCount")


def get(ordinal: int | None = None) -> Device:
    """A device by its number. The default is that of the thread's context, or else the first."""
    library = driver.load()
    if ordinal is None:
        has_context = library.get("CUcontext", "cuCtxGetCurrent")
        ordinal = library.get("CUdevice", "cuCtxGetDevice") if has_context else 0
    return _open(library, ordinal)


@functools.cache
def _open(library: Driver, ordinal: int) -> Device:
    if not 0 <= ordinal < count():
        raise CudaError(
            f"there is no CUDA device {ordinal}, as the driver sees {count()}; "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return Device(library, ordinal)
