"""The emulated GPU rejects what a real one would, so a kernel that passes on it means something."""

import re
import threading

import numpy as np
import pytest
from support import emulation
from support.emulation import assembler, build, snippets
from support.emulation.ptx import PtxError

from simdfrag.backends.cuda import device, driver, nvrtc

pytestmark = pytest.mark.usefixtures("emulated_gpu")

MOST_SHARED = 97  # CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
SOUND = {
    "rotate": "s[t] = t; __syncwarp(); out[t] = s[t ^ 1];",
    "reverse": "s[t] = t; __syncthreads(); out[t] = s[blockDim.x - 1 - t];",
    "through_global": "out[t] = t; __syncthreads(); unsigned x = out[t ^ 32]; __syncthreads();"
    "out[t] = x;",
    "halves": "s[t] = t; unsigned mask = t & 16 ? 0xffff0000 : 0xffff; __syncwarp(mask);"
    "out[t] = s[t ^ 1] + __shfl_xor_sync(mask, t, 2);",
    "neighbours": "((char *)s)[t] = t; __syncthreads(); out[t] = ((char *)s)[t ^ 1];",
    "shuffles": "out[t] = __shfl_sync(~0u, t, 33) | __shfl_down_sync(~0u, t, 4) << 8"
    "| __shfl_xor_sync(~0u, t, 8) << 16 | __shfl_up_sync(~0u, t, 3) << 24;",
    "segments": "out[t] = __shfl_sync(~0u, t, 9, 8) | __shfl_down_sync(~0u, t, 3, 8) << 8"
    "| __shfl_xor_sync(~0u, t, 8, 8) << 16 | __shfl_up_sync(~0u, t, 3, 8) << 24;",
    "votes": "out[t] = __ballot_sync(~0u, t % 32 < 3) | __any_sync(~0u, t == 5) << 8"
    "| __all_sync(~0u, t != 5) << 9 | __uni_sync(~0u, t < 40) << 10;",
    "tally": "out[t] = __syncthreads_count(t % 3 == 0) + 100 * __syncthreads_or(t == 40)"
    "+ 1000 * __syncthreads_and(t != 40);",
    "collatz": "unsigned steps = 0; for (unsigned x = t + 1; x > 1; steps++) x = next(x);"
    "out[t] = __shfl_xor_sync(~0u, steps, 1);",
    "frames": "unsigned own[9]; fill(own, t, 9); out[t] = own[t % 9] + table[t % 4] + kept[t % 3];",
    "atomics": "if (!t) s[0] = s[1] = 0; __syncthreads(); atomicAdd(s, t); atomicMax(s + 1, t ^ 9);"
    "__syncthreads(); out[t] = s[t & 1];",
    "unwritten": "out[t] = s[t]; __syncthreads(); s[t] = 0;",
    "broadcast": "unsigned x = out[0]; __syncthreads(); out[t] = x;",
    "strided": "s[t * (out[t] + 1)] = t;",
    "fixed": "__shared__ unsigned own[256]; own[t] = t; s[t] = 1; __syncthreads();"
    "out[t] = own[t ^ 1] + s[t ^ 1];",
}
FAILED, ADDRESS = "LAUNCH_FAILED", "ILLEGAL_ADDRESS"
FAULTY = {
    "diverge": (
        'if (t < 16) asm volatile("bar.warp.sync -1;"); else __syncwarp();',
        *(FAILED, "warp diverges.* waits at line"),
    ),
    "leave": ("if (t) __syncwarp();", FAILED, "thread 0: the warp diverges.* exited"),
    "leave_block": ("if (t < 32) __syncthreads();", FAILED, "thread 32: the block diverges"),
    "two_barriers": (
        'if (t < 32) asm volatile("barrier.sync 0;"); else __syncthreads();',
        *(FAILED, "block diverges.* waits at line"),
    ),
    "skip_shuffle": ("if (t & 1) out[t] = __shfl_sync(~0u, t, 1);", FAILED, "warp diverges"),
    "outside_mask": ("__syncwarp(0xffff);", FAILED, "thread 16: .* not in its own mask"),
    "two_masks": ("__syncwarp(t & 1 ? ~0u : 3);", FAILED, "different masks"),
    "absent_source": (
        "if (t < 16) out[t] = __shfl_sync(0xffff, t, 20);",
        *(FAILED, "reads lane 20"),
    ),
    "trap": ("if (t == 37) __trap();", FAILED, "thread 37: the kernel traps"),
    "misalign": (
        "if (!t) *(uint4 *)(out + 2) = make_uint4(t, 1, 2, 3);",
        *("MISALIGNED_ADDRESS", r"16 bytes to global .*\nPTX line \d+: st\.global\.v4"),
    ),
    "misalign_shared": (
        "*(short *)((char *)s + 4 * t + 1) = 1;",
        "MISALIGNED",
        "2 bytes to shared",
    ),
    "read_past": ("s[t] = out[t + 1];", ADDRESS, "thread 63: .* out of bounds of global"),
    "read_before": ("s[t] = out[(int)t - 1];", ADDRESS, "thread 0: .* out of bounds of global"),
    "shared_past": ("s[t + 1] = t;", ADDRESS, "thread 63: .* out of bounds of shared"),
    "static_past": (
        "__shared__ unsigned own[63]; own[t] = t; __syncthreads(); out[t] = own[t / 2];",
        *(ADDRESS, "thread 63: .* out of bounds of shared"),
    ),
    "local_past": (
        "unsigned own[8]; fill(own, t, 8 + (t == 5)); out[t] = own[t % 8];",
        *(ADDRESS, "thread 5: .* out of bounds of local"),
    ),
    "table_past": ("out[t] = kept[t];", ADDRESS, "thread 3: .* out of bounds of global"),
    "constant_past": ("out[t] = table[t];", ADDRESS, "thread 4: .* out of bounds of constant"),
    "in_step": ("s[t] = t; out[t] = s[t ^ 1];", FAILED, "thread 0: two threads race on shared"),
    "shuffle_is_no_barrier": (
        "s[t] = t; unsigned x = __shfl_xor_sync(~0u, t, 1); out[t] = s[x];",
        *(FAILED, "two threads race on shared memory, which thread 1 wrote"),
    ),
    "overwrite": (
        "s[t] = t; __syncthreads(); out[t] = s[t ^ 1]; s[t] = 0;",
        *(FAILED, "two threads race on shared memory, which thread 1 read"),
    ),
    "one_place": ("s[t / 2] = t;", FAILED, "two threads race on shared"),
    "one_byte": ("s[t] = t; out[t] = ((char *)s)[7];", FAILED, "race"),
    "two_warps": ("s[t % 32] = t;", FAILED, "two warps race on shared"),
    "warp_barrier": ("s[t] = t; __syncwarp(); out[t] = s[t ^ 32];", FAILED, "two warps race"),
    "all_read": ("out[t] = s[0]; __syncwarp(); if (t == 63) s[0] = 1;", FAILED, "two warps race"),
    "half_barrier": (
        "s[t] = t; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); out[t] = s[t ^ 16];",
        *(FAILED, "two threads race on shared"),
    ),
    "global_threads": ("out[t] = out[t ^ 1] + 1;", FAILED, "two threads race on global"),
    "global_warps": ("out[t % 32] = t;", FAILED, "two warps race on global"),
    "early_total": ("atomicAdd(s, t); out[t] = s[0];", FAILED, "race on shared .* updated"),
}
PRELUDE = """
__constant__ unsigned table[4] = {100, 200, 300, 400};
__device__ unsigned kept[3] = {1000, 2000};
extern __shared__ unsigned s[];
__noinline__ __device__ unsigned next(unsigned x) { return x % 2 ? 3 * x + 1 : x / 2; }
__noinline__ __device__ void fill(unsigned *to, unsigned x, int n) {
    for (int i = 0; i < n; i++) to[i] = next(x + i);
}
extern "C" __global__ __launch_bounds__(64) void bounded(unsigned *out) { out[threadIdx.x] = 1; }
"""
SOURCE = PRELUDE + "".join(
    f'extern "C" __global__ void {name}(unsigned *out) {{\n'
    f"const unsigned t = threadIdx.x; out += blockIdx.x * blockDim.x; {body} }}\n"
    for name, body in {**SOUND, **{name: row[0] for name, row in FAULTY.items()}}.items()
)


def launch(name, block=64, shared=None, grid=1, fill=0, **options):
    out = np.full(grid * block, fill, np.uint32)
    entry = snippets.function(SOURCE, name) if isinstance(name, str) else name
    snippets.launch(entry, out, grid=grid, block=block, shared=shared or 4 * block, **options)
    return out.tolist()


def following(x):
    return 3 * x + 1 if x % 2 else x // 2


def steps(x):
    return 0 if x == 1 else 1 + steps(following(x))


def four_bytes(*values):
    return int.from_bytes(bytes(values), "little")


EXPECTED = {
    "rotate": lambda t: t ^ 1,
    "reverse": lambda t: 63 - t,
    "through_global": lambda t: t ^ 32,
    "halves": lambda t: (t ^ 1) + (t ^ 2),
    "neighbours": lambda t: t ^ 1,
    "shuffles": lambda t: four_bytes(
        t // 32 * 32 + 1, t + 4 * (t % 32 < 28), t ^ 8, t - 3 * (t % 32 >= 3)
    ),
    "segments": lambda t: four_bytes(
        t // 8 * 8 + 1, t + 3 * (t % 8 < 5), t & ~8, t - 3 * (t % 8 >= 3)
    ),
    "votes": lambda t: 7 | (0b101 if t < 32 else 0b010) << 8,
    "tally": lambda t: 122,
    "collatz": lambda t: steps((t ^ 1) + 1),
    "frames": lambda t: following(t + t % 9) + 100 * (t % 4 + 1) + [1000, 2000, 0][t % 3],
    "atomics": lambda t: 63 if t & 1 else sum(range(64)),
    "fixed": lambda t: (t ^ 1) + 1,
}


@pytest.fixture(params=[(60, 12), (120, 13)], ids=["sm_60", "sm_120"])
def gpu(request):
    """The oldest and the newest: their PTX comes from different generations of LLVM."""
    arch, major = request.param
    with emulation.using_nvrtc(major), emulation.installed(arch) as gpu:
        yield gpu


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sound_kernel_runs(gpu, name):
    assert launch(name, grid=3) == 3 * [EXPECTED[name](t) for t in range(64)]


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_kernel_fails(gpu, capfd, name):
    _, error, cause = FAULTY[name]
    with pytest.raises(driver.CudaError, match=error):
        launch(name)
    assert re.match(rf"{name}, block 0, (thread \d+: )?.*{cause}", gpu.fault())
    assert gpu.fault() in capfd.readouterr().err
    assert launch("rotate")[:2] == [1, 0]


def test_the_largest_block(emulated_gpu):
    assert launch("reverse", 1024, stream=7) == list(range(1024))[::-1]
    assert emulated_gpu.launches() == [("cuLaunchKernel", 0, 7, 4096, "reverse", 1, 1024)]


def test_shared_memory_starts_as_junk_in_every_block():
    assert all(launch("unwritten", grid=2))


def test_global_traffic_is_counted(emulated_gpu):
    launch("through_global", grid=3), launch("broadcast"), launch("frames")
    traffic = [(each.loaded, each.stored) for each in emulated_gpu.counters()]
    assert traffic == [(3 * 256, 2 * 3 * 256), (2 * 4, 256), (0, 256)]


@pytest.mark.parametrize(("stride", "conflicts"), [(1, 0), (2, 1), (8, 7), (32, 31), (33, 0)])
def test_bank_conflicts_are_counted(emulated_gpu, stride, conflicts):
    launch("strided", 32, shared=8192, fill=stride - 1)
    assert emulated_gpu.counters()[0].bank_conflicts == conflicts


@pytest.mark.parametrize(
    ("name", "block", "shared"),
    [
        ("rotate", 1056, None),
        ("rotate", 48, None),
        ("bounded", 96, None),
        ("rotate", 32, 48 * 1024 + 1),
        ("fixed", 32, 47 * 1024 + 1),
    ],
)
def test_launch_limits(name, block, shared):
    launch(name, 64, shared and shared - 1)
    with pytest.raises(driver.CudaError, match=r"cuLaunchKernel.*INVALID_VALUE"):
        launch(name, block, shared)


@pytest.mark.parametrize(("arch", "kib"), [(60, 48), (120, 99)])
def test_more_shared_memory_must_be_asked_for(arch, kib):
    with emulation.using_nvrtc(12 if arch == 60 else 13), emulation.installed(arch):
        entry = snippets.function(SOURCE, "strided")
        ask = "cuFuncSetAttribute", entry, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with pytest.raises(driver.CudaError, match="INVALID_VALUE"):
            device.get().call(*ask, kib * 1024 + 1)
        device.get().call(*ask, kib * 1024)
        launch(entry, 32, kib * 1024, fill=kib * 8)
        assert driver.load().get("int", "cuDeviceGetAttribute", MOST_SHARED, 0) == kib * 1024


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("membar.gl;", "unknown instruction `membar.gl`"),
        ("add.sat.s32 %r1, %r1, 1;", "unknown instruction `add.sat.s32`"),
        ("add.f16x2 %r1, %r1, %r1;", "unknown instruction `add.f16x2`"),
        ("bar.sync 1, 64;", "unknown form of `bar.sync`"),
        ("mov.u32 %r1, %clock;", "unknown operand `%clock`"),
        ("bra nowhere;", "unknown label `nowhere`"),
        ("call.uni vprintf, ();", "unknown function `vprintf`"),
        (".tex .u64 image;", "unknown directive `.tex`"),
    ],
)
def test_what_it_does_not_know_is_named(text, cause):
    source = f'extern "C" __global__ void f(int *p) {{ *p = threadIdx.x; asm("{text}"); }}'
    ptx = nvrtc.compile_ptx(source, 60)
    line = [line.strip() for line in ptx.splitlines()].index(text) + 1
    with pytest.raises(PtxError, match=f"{cause}.*\nPTX line {line}: {re.escape(text)}"):
        assembler.assemble(ptx, 60)


def test_recursion_is_refused():
    source = """__noinline__ __device__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }
        extern "C" __global__ void k(int *p) { *p = f(*p); }"""
    with pytest.raises(PtxError, match="is recursive"):
        build.compile_cubin(source, 60)


def test_a_context_belongs_to_one_thread(emulated_gpu):
    cuda, codes = driver.load(), []

    def allocate():
        with pytest.raises(driver.CudaError) as error:
            cuda.get("CUdeviceptr", "cuMemAlloc_v2", 1)
        codes.append(error.value.code)

    cuda.call("cuCtxPushCurrent_v2", cuda.get("CUcontext", "cuDevicePrimaryCtxRetain", 0))
    thread = threading.Thread(target=allocate)
    thread.start()
    thread.join()
    depth = emulated_gpu.context_depth()
    cuda.get("CUcontext", "cuCtxPopCurrent_v2")
    assert (codes, depth) == ([201], 1)


def test_an_injected_error_comes_once(emulated_gpu):
    emulated_gpu.fail("cuMemAlloc", driver.CUDA_ERROR_OUT_OF_MEMORY, after=1)
    launch("rotate")
    with pytest.raises(MemoryError):
        launch("rotate")
    launch("rotate")


def test_an_image_runs_only_on_its_architecture():
    image = build.compile_cubin('extern "C" __global__ void f() {}', 80)
    with pytest.raises(driver.CudaError, match="NO_BINARY_FOR_GPU"):
        device.get().get("CUmodule", "cuModuleLoadData", image)
