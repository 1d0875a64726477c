"""The CUDA driver library, with every return code checked."""

from __future__ import annotations

import functools
from typing import Any

# Handles and device addresses are plain 64-bit words here, which the C ABI passes alike.
DECLARATIONS = """
typedef uintptr_t CUcontext, CUmodule, CUfunction, CUstream, CUevent;
typedef unsigned long long CUdeviceptr;
typedef int CUresult, CUdevice, CUdevice_attribute, CUpointer_attribute, CUfunction_attribute;
typedef int CUstreamCaptureStatus;

CUresult cuInit(unsigned int flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorName(CUresult error, const char **name);
CUresult cuGetErrorString(CUresult error, const char **text);
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetName(char *name, int length, CUdevice device);
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxGetDevice(CUdevice *device);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxSynchronize(void);
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemGetInfo_v2(size_t *free, size_t *total);
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream);
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream);
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address);
CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value);
CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
    unsigned int grid_z, unsigned int block_x, unsigned int block_y, unsigned int block_z,
    unsigned int shared_bytes, CUstream stream, void **parameters, void **extra);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status);
CUresult cuEventCreate(CUevent *event, unsigned int flags);
CUresult cuEventRecord(CUevent event, CUstream stream);
CUresult cuEventDestroy_v2(CUevent event);
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags);
"""

CUDA_ERROR_INVALID_VALUE = 1
CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_NOT_INITIALIZED = 3
CUDA_ERROR_STUB_LIBRARY = 34
CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_INVALID_IMAGE = 200
CUDA_ERROR_ILLEGAL_ADDRESS = 700
CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803
CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
CU_EVENT_DISABLE_TIMING = 2

DEFAULT_STREAM = 0
LEGACY_STREAM = 1  # its name in `__cuda_array_interface__` and DLPack

_REMEDIES = {
    CUDA_ERROR_OUT_OF_MEMORY: "free some device arrays, or work on smaller pieces",
    CUDA_ERROR_NOT_INITIALIZED: "CUDA does not survive a fork, so start workers with 'spawn'",
    CUDA_ERROR_STUB_LIBRARY: "install the NVIDIA driver, and take stubs/ off the library path",
    CUDA_ERROR_NO_DEVICE: "check nvidia-smi and CUDA_VISIBLE_DEVICES",
    CUDA_ERROR_INVALID_IMAGE: "update the NVIDIA driver, or install simdfrag's `cuda12` extra",
    CUDA_ERROR_ILLEGAL_ADDRESS: "run any program with bounds_check=False on the reference target",
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: "the driver was updated while in use, so reboot",
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: "a DeviceArray's stream cannot be captured in a graph",
}


class CudaError(RuntimeError):
    """CUDA is missing or unfit, or one of its calls failed. `code` is the driver's, or None."""

    code: int | None = None


class OutOfMemoryError(CudaError, MemoryError):
    """A device has too little free memory."""


def library_path() -> str:
    return "libcuda.so.1"


@functools.cache
def _ffi() -> Any:
    import cffi

    ffi = cffi.FFI()
    ffi.cdef(DECLARATIONS)
    return ffi


class Driver:
    """The library, loaded and initialised."""

    def __init__(self, path: str) -> None:
        self.ffi = _ffi()
        try:
            self._library = self.ffi.dlopen(path)
        except OSError as error:
            raise CudaError(
                f"the NVIDIA driver ({path}) did not load; install it, or in a container "
                "pass the GPU through, and check with nvidia-smi"
            ) from error
        # The garbage collector frees device memory, and may do so while this thread holds one of
        # cffi's locks. A first lookup of a function or a type takes those, so none is left for it.
        for name in dir(self._library):
            getattr(self._library, name, None)
        for ctype in ("CUcontext *", "size_t[2]", "int *", "const char **"):
            self.ffi.typeof(ctype)
        self.call("cuInit", 0)

    def call(self, name: str, *args: Any) -> None:
        if code := getattr(self._library, name)(*args):
            raise self.error(name, code)

    def get(self, kind: str, name: str, *args: Any) -> int:
        """The value of C type `kind` that a function writes through its first parameter."""
        value = self.ffi.new(f"{kind} *")
        self.call(name, value, *args)
        return int(value[0])

    def entry(self, name: str) -> int:
        """The address of a function."""
        return int(self.ffi.cast("uintptr_t", getattr(self._library, name)))

    def error(self, name: str, code: int) -> CudaError:
        name = name.removesuffix("_v2")
        text, words = self.ffi.new("const char **"), []
        for describe in (self._library.cuGetErrorName, self._library.cuGetErrorString):
            if not describe(code, text):
                words.append(self.ffi.string(text[0]).decode(errors="replace"))
        message = f"{name} failed with {': '.join(words) or f'error {code}'}"
        kind = OutOfMemoryError if code == CUDA_ERROR_OUT_OF_MEMORY else CudaError
        error = kind(f"{message}; {_REMEDIES[code]}" if code in _REMEDIES else message)
        error.code = code
        return error


_open = functools.cache(Driver)


def load() -> Driver:
    return _open(library_path())
