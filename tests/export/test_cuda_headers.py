"""Headers for GPUs: run from NVRTC's PTX on the emulator, and built by nvcc."""

import ctypes
import re
import subprocess

import numpy as np
import pytest
from support import assert_same_bits, later, normal, random_programs
from support.exported import compile_text, for_kernel, for_program

import simdfrag as sf
from simdfrag import Array, float32, half
from simdfrag.backends.cuda import device, loader

to_device = sf.cuda.to_device
HALVES, FIVE = np.zeros(1, half), Array[half, 5].zeros()


@sf.kernel
def blend(x, keep, weight):
    return sf.where(keep, sf.sin(x), x) * weight, x.astype(float32) / 3 * x + 0.1


@sf.kernel
def centred(a, b):
    return sf.tanh(a - a.max()), sf.dot(a, b, float32(0))


@sf.program(warps=4)
def product(a, b, out, *, tensor_core=None, room=1):
    sums = sf.mma(
        a.load((0, 0), (32, 16)), b.gather(Array[np.int32, 16].iota(), 32), tensor_core=tensor_core
    )
    out.store((32 * sf.program_id(), 0), sums + sf.scratch(float32, room)[0])


def launch(header, name, arguments, blocks, threads, shared=0):
    card = device.get()
    entry = card.function(loader.cubin(header, card.arch), name)
    places = [card.driver.ffi.cast("void *", ctypes.addressof(x)) for x in arguments]
    card.call(
        "cuLaunchKernel",
        entry,
        blocks,
        1,
        1,
        threads,
        1,
        1,
        shared,
        0,
        places,
        card.driver.ffi.NULL,
    )


def launch_program(header, name, arguments, instances):
    threads, shared = map(int, re.search(r"(\d+) threads, with (\d+) bytes", header).groups())
    launch(header, name, [*arguments, *map(ctypes.c_int64, (0, 0, 0))], instances, threads, shared)


def blanks(expected):
    return [to_device(np.zeros_like(x)) for x in expected]


def assert_all_same(outs, expected):
    for actual, right in zip(outs, expected, strict=True):
        assert_same_bits(actual.numpy(), right)


@pytest.mark.parametrize("emulated_gpu", [60, later(90)], indirect=True)
def test_a_kernel_and_its_device_function(emulated_gpu):
    arch = f"sm_{device.get().arch}"
    header = (
        sf.export(blend, HALVES, np.zeros(1, bool), 0.5, target=arch)
        + """
    struct Three { uint16_t lanes[3]; };
    extern "C" __global__ void mine(int64_t, Three *x, bool (*keep)[3], double w,
                                    Three *a, float (*b)[3]) {
        const int i = threadIdx.x;
        blend_device(x[i], keep[i], w, a[i], b[i]);
    }"""
    )
    for name, n, skipped in (("blend_kernel", 1003, 0), ("blend_kernel", 70, 1), ("mine", 96, 0)):
        x, keep = normal(0, n + skipped), normal(1, n + skipped) > 0
        expected = blend(x[skipped:], keep[skipped:], 0.3)
        outs, inputs = blanks(expected), [to_device(each)[skipped:] for each in (x, keep)]
        launch(header, name, for_kernel(n, *inputs, 0.3, *outs), 1, 32)
        assert_all_same(outs, expected)


@pytest.mark.wide
def test_a_kernel_across_lanes(emulated_gpu):
    header = (
        sf.export(centred, FIVE, FIVE, target="sm_60")
        + """
    typedef uint16_t Five[5];
    extern "C" __global__ void mine(int64_t, Five *a, Five *b, Five *c, float *d) {
        const int i = threadIdx.x;
        centred_device(a[i], b[i], c[i], d[i]);
    }"""
    )
    a, b = normal(0, (2, 32, 5))
    each = [centred(type(FIVE)(x), type(FIVE)(y)) for x, y in zip(a, b, strict=True)]
    expected = [np.array([np.asarray(pair[i]) for pair in each]) for i in (0, 1)]
    inputs, outs, others = [to_device(a), to_device(b)], blanks(expected), blanks(expected)
    launch_program(header, "centred_kernel", for_kernel(32, *inputs, *outs), 32)
    launch(header, "mine", for_kernel(32, *inputs, *others), 1, 32)
    assert_all_same(outs + others, expected + expected)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("x, x, x", "no pointer"),
        ("2.0f, *two, *two", "must be half lanes"),
        ("x[0], *two, *two", "one length"),
        ("*two, *two, *fixed", "out is written"),
    ],
)
def test_a_device_function_takes_only_fragments(arguments, reason):
    header = sf.export(sf.kernel(lambda a, b: a * b), HALVES, HALVES, target="sm_75", name="mul")
    user = "__global__ void f(uint16_t *x, uint16_t (*two)[2], const uint16_t (*fixed)[2])"
    with pytest.raises(sf.CompileError, match=reason):
        loader.cubin(f"{header}{user} {{ mul_device({arguments}); }}", 75)


@pytest.mark.parametrize(
    "seed", [later(0), later(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 30))]
)
def test_random_programs(emulated_gpu, seed):
    program, grid, arguments = random_programs.make(seed)
    with sf.target("reference"):
        args, expected = arguments(), arguments()
        program[grid](*expected)
    header = sf.export(program, *args, target="sm_60")
    moved = [to_device(x) if np.ndim(x) else x for x in args]
    launch_program(header, "body_kernel", for_program([grid], *moved), grid)
    assert_all_same(moved[-2:], expected[-2:])


MATRICES = np.zeros((1, 1), half), np.zeros((1, 1), half), np.zeros((1, 1), float32)

# Stands in for the CUDA runtime, and prints what a launcher asks of it.
RUNTIME = """
#include <cstdint>
#include <cstdio>
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidDevice, cudaErrorAssert };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaMemcpyDeviceToHost };
enum { cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
typedef int cudaStream_t;
static int64_t memory[3], fault, card[2] = {9, 0};
#define CALL(name, body, ...) \\
    [[maybe_unused]] static cudaError_t name(__VA_ARGS__) { body; return cudaSuccess; }
CALL(cudaGetLastError, , void)
CALL(cudaGetDevice, , int *)
CALL(cudaDeviceGetAttribute, *value = card[which], int *value, int which, int)
CALL(allow, printf("allow %d\\n", size), int, int size)
CALL(cudaMallocAsync, *p = memory; printf("allocate %zu\\n", size), void **p, size_t size, int)
CALL(cudaMemsetAsync, , void *, int, size_t, int)
CALL(cudaMemcpyAsync, *to = fault, int64_t *to, void *, size_t, int, int)
CALL(cudaFreeAsync, puts("free"), void *, int)
CALL(cudaStreamSynchronize, puts("wait"), int)
CALL(start, printf("start %u %d %d %d\\n", blocks, threads, shared, on),
     unsigned blocks, int threads, int shared, int on)
"""


@pytest.mark.wide
def test_what_the_launchers_ask_of_the_runtime(tmp_path):
    constants = {"large": {"room": 20000, "tensor_core": "hopper"}, "vast": {"room": 1 << 18}}
    headers = [sf.export(blend, HALVES, np.zeros(1, bool), 0.5, target="sm_90")]
    headers += (
        sf.export(product, *MATRICES, target="sm_90", name=n, **c) for n, c in constants.items()
    )
    text = RUNTIME + "".join(
        dict.fromkeys(re.findall(r"(?m)^typedef struct \{ .* \*data.*\n", "".join(headers)))
    )
    for header in headers:
        launcher = re.search(r"(?s)#ifndef __CUDACC_RTC__\n(.*?)#endif", header)[1]
        launcher = re.sub(r"\w+_kernel<<<(.*)>>>.*", r"start(\1);", launcher)
        text += re.sub(r"cudaFuncSetAttribute\(\w+<>, ", "allow(", launcher)
    text += """int main() {
        printf("%d\\n", blend(5000, 0, 0, 0.5, 0, 0, 7));
        printf("%d\\n", large(3, 2, 1, {}, {}, {}, 7));
        fault = 1;
        printf("%d\\n", vast(1000, 1, 1, {}, {}, {}));
        card[0] = 10;
        printf("%d %d\\n", large(3, 2, 1, {}, {}, {}), large(-1, 1, 1, {}, {}, {}));
    }"""
    done, program = compile_text(tmp_path, text, "g++")
    assert done.stderr == ""
    (large,) = sf.cuda.launches(product[6], *MATRICES, arch="sm_90", **constants["large"])
    arena = int(re.search(r"with (\d+) bytes", headers[2])[1])
    assert subprocess.check_output([program], text=True).splitlines() == [
        *("start 2 256 0 7", "0"),
        *(
            f"allow {large.shared}",
            "allocate 24",
            f"start 6 128 {large.shared} 7",
            "free",
            "wait",
            "0",
        ),
        *(
            "allocate 24",
            f"allocate {256 * arena}",
            "start 256 128 0 0",
            "free",
            "free",
            "wait",
            "3",
        ),
        "2 1",
    ]


def nvcc(folder, name, text, *flags):
    (source := folder / f"{name}.cu").write_text(text)
    words = ["nvcc", *flags, "-c", source, "-o", source.with_suffix(".o")]
    return subprocess.run(words, capture_output=True, text=True, timeout=300)


USER = """
#include <cuda_fp16.h>
static __global__ void mine(__half2 *x, bool (*keep)[2], float2 *y) {
    blend_device(x[0], keep[0], 2, x[1], y[0]);
}
cudaError_t NAME(uint16_t *x, float *y, simdfrag_half_2d a, simdfrag_float32_2d c) {
    mine<<<1, 1>>>(0, 0, 0);
    blend(10, x, 0, 0.5, x, y), centred(10, x, x, x, y);
    return product(1, 1, 1, a, a, c);
}
"""


@pytest.mark.sass
def test_nvcc_takes_several_headers_in_several_files(tmp_path):
    text = sf.export(blend, HALVES, np.zeros(1, bool), 0.5, target="sm_60")
    text += sf.export(centred, FIVE, FIVE, target="sm_75")
    text += sf.export(product, *MATRICES, target="sm_80", tensor_core="ampere")
    for name in ("first", "second"):
        flags = "-arch=sm_86", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror,-fPIC"
        done = nvcc(tmp_path, name, text + USER.replace("NAME", name), *flags)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr[:3000]
    objects = [tmp_path / f"{name}.o" for name in ("first", "second")]
    assert compile_text(tmp_path, "", "g++", "-shared", *objects)[0].stderr == ""
    for flags, reason in [
        (("-arch=sm_75",), "for sm_80 and later"),
        (("-arch=sm_90",), "tensor cores of ampere"),
        (("-arch=sm_80", "--use_fast_math"), "use_fast_math_and_ftz_would_change_the_results"),
    ]:
        done = nvcc(tmp_path, "bad", text + USER, *flags)
        assert done.returncode
        assert reason in done.stderr


@pytest.mark.sass
def test_nvcc_takes_what_nvrtc_does(tmp_path):
    """Its integer types are the system's. A header for the host may stand in the same file."""

    @sf.program
    def atomics(*arrays):
        for x in arrays:
            x.atomic_add(0, x[1]), x.atomic_min(0, x[1]), x.atomic_max(0, x[1])

    integers = [np.zeros(1, f"{kind}{size}") for kind in "iu" for size in (1, 4, 8)]
    text = sf.export(atomics, *integers, target="sm_75") + "void *used = (void *)atomics<>;\n"
    for seed in range(3):
        program, _, arguments = random_programs.make(seed)
        text += sf.export(program, *arguments(), target="sm_75", name=f"body{seed}")
        text += f"void *used{seed} = (void *)body{seed}<>;\n"
    text += sf.export(blend, HALVES, np.zeros(1, bool), 0.5, target="scalar")
    done = nvcc(tmp_path, "all", text, "-arch=sm_75", "-Werror=all-warnings")
    assert (done.returncode, done.stderr) == (0, ""), done.stderr[:3000]
