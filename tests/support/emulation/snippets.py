"""Runs hand-written CUDA on the emulated GPU, through the driver's own functions."""

import contextlib
import functools

import numpy as np

from simdfrag.backends.cuda import device, nvrtc

from . import build


@functools.cache
def _image(source, arch, compiler):
    return build.compile_cubin(source, arch)


def function(source, name):
    gpu = device.get()
    module = gpu.get("CUmodule", "cuModuleLoadData", _image(source, gpu.arch, nvrtc.load(gpu.arch)))
    return gpu.get("CUfunction", "cuModuleGetFunction", module, name.encode())


def launch(entry, *args, grid=1, block=32, shared=0, stream=0):
    """Arrays go to the device, each in an allocation of its exact size, and are then updated.

    Any other argument is a NumPy scalar.
    """
    gpu = device.get()
    ffi, values, arrays = gpu.driver.ffi, [], []
    with contextlib.ExitStack() as stack:
        for arg in args:
            if isinstance(arg, np.ndarray):
                address = gpu.get("CUdeviceptr", "cuMemAlloc_v2", arg.nbytes)
                stack.callback(gpu.call, "cuMemFree_v2", address)
                host = ffi.cast("void *", arg.ctypes.data)
                gpu.call("cuMemcpyHtoDAsync_v2", address, host, arg.nbytes, stream)
                arrays.append((host, address, arg.nbytes))
                arg = np.uint64(address)
            values.append(ffi.from_buffer(arg.tobytes()))
        shape = (grid, 1, 1, block, 1, 1)
        gpu.call("cuLaunchKernel", entry, *shape, shared, stream, values, ffi.NULL)
        for array in arrays:
            gpu.call("cuMemcpyDtoHAsync_v2", *array, stream)
