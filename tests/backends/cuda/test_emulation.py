"""The emulated GPU rejects what a real one would, so a kernel that passes on it means something."""

import threading

import numpy as np
import pytest
from support import emulation
from support.emulation import build

from simdfrag.backends.cuda import driver

BODIES = {
    "rotate": "s[t] = t; __syncwarp(); out[t] = s[t ^ 1];",
    "unsynced": "out[t] = 0; __syncwarp(); out[t] = out[t ^ 1] + 1;",
    "hazard": "s[t] = t; __shfl_sync(~0u, t, 0); out[t] = s[t ^ 1];",
    "shuffles": "out[t] = __shfl_sync(~0u, t, 33) + 100 * __shfl_down_sync(~0u, t, 4)"
    " + 10000 * __shfl_xor_sync(~0u, t, 8);",
    "diverge": "if (t < 16) __syncwarp();\n else __syncwarp();",
    "leave": "if (t) __syncwarp();",
    "misalign": "*(Wide *)(out + 2) = Wide{{t, t, t, t}};",
    "read_past": "s[t] = out[t + 1];",
    "copy_past": "memcpy(out + 1, s, 4 * blockDim.x);",
    "shared_past": "s[t + 1] = t;",
    "race": "s[t % 32] = t;",
}
SOURCE = "struct Words { unsigned *out; }; struct __align__(16) Wide { unsigned at[4]; };\n"
SOURCE += "".join(
    f'extern "C" __global__ void {name}(Words w) {{ const unsigned t = threadIdx.x;\n'
    f"unsigned *out = w.out, *s = (unsigned *)ptx_shared_memory(); {body} }}\n"
    for name, body in BODIES.items()
)


@pytest.fixture
def cuda(emulated_gpu):
    cuda = driver.load()
    cuda.call("cuCtxPushCurrent_v2", cuda.get("CUcontext", "cuDevicePrimaryCtxRetain", 0))
    yield cuda
    cuda.get("CUcontext", "cuCtxPopCurrent_v2")


def launch(cuda, name, block=32, shared=None):
    module = cuda.get("CUmodule", "cuModuleLoadData", build.compile_cubin(SOURCE, 60))
    function = cuda.get("CUfunction", "cuModuleGetFunction", module, name.encode())
    out = np.empty(block, np.uint32)
    words = cuda.ffi.new("CUdeviceptr *", cuda.get("CUdeviceptr", "cuMemAlloc_v2", out.nbytes))
    try:
        shape = (1, 1, 1, block, 1, 1, shared or out.nbytes)
        cuda.call("cuLaunchKernel", function, *shape, 7, [words], cuda.ffi.NULL)
        cuda.call("cuMemcpyDtoHAsync_v2", cuda.ffi.from_buffer(out), words[0], out.nbytes, 7)
    finally:
        cuda.call("cuMemFree_v2", words[0])
    return out.tolist()


def test_barriers_and_shuffles(cuda, emulated_gpu):
    assert launch(cuda, "rotate", 64) == [t ^ 1 for t in range(64)]
    assert emulated_gpu.launches() == [("cuLaunchKernel", 0, 7, 256, "rotate", 1, 64)]
    assert len({tuple(launch(cuda, "unsynced")) for _ in range(8)}) > 1
    expected = [1 + 100 * (t + 4 if t < 28 else t) + 10000 * (t ^ 8) for t in range(32)]
    assert launch(cuda, "shuffles") == expected


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [
        ("diverge", "LAUNCH_FAILED", "diverges"),
        ("leave", "LAUNCH_FAILED", "diverges"),
        ("misalign", "MISALIGNED_ADDRESS", "misaligned"),
        ("read_past", "ILLEGAL_ADDRESS", "thread 63: an access is out of bounds"),
        ("copy_past", "ILLEGAL_ADDRESS", "out of bounds"),
        ("shared_past", "ILLEGAL_ADDRESS", "thread 63: an access is out of bounds"),
        ("hazard", "LAUNCH_FAILED", "two threads race"),
        ("race", "LAUNCH_FAILED", "two warps race"),
    ],
)
def test_a_faulty_kernel_fails(cuda, capfd, name, error, cause):
    with pytest.raises(driver.CudaError, match=error):
        launch(cuda, name, 64)
    assert cause in capfd.readouterr().err


@pytest.mark.parametrize(("block", "shared"), [(1056, None), (48, None), (32, 48 * 1024 + 1)])
def test_launch_limits(cuda, block, shared):
    with pytest.raises(driver.CudaError, match=r"cuLaunchKernel.*INVALID_VALUE"):
        launch(cuda, "rotate", block, shared)


def test_a_context_belongs_to_one_thread(cuda, emulated_gpu):
    codes = []

    def allocate():
        with pytest.raises(driver.CudaError) as error:
            cuda.get("CUdeviceptr", "cuMemAlloc_v2", 1)
        codes.append(error.value.code)

    thread = threading.Thread(target=allocate)
    thread.start()
    thread.join()
    assert (codes, emulated_gpu.context_depth()) == ([201], 1)


def test_an_injected_error_comes_once(cuda, emulated_gpu):
    emulated_gpu.fail("cuMemAlloc", driver.CUDA_ERROR_OUT_OF_MEMORY, after=1)
    launch(cuda, "rotate")
    with pytest.raises(MemoryError):
        launch(cuda, "rotate")
    launch(cuda, "rotate")


def test_an_image_runs_only_on_its_architecture(cuda):
    with emulation.installed(80), pytest.raises(driver.CudaError, match="NO_BINARY_FOR_GPU"):
        launch(cuda, "rotate")
