"""simdfrag::Array in CUDA: NVRTC's PTX on the emulated GPU, and what nvcc makes of it."""

import contextlib
import re

import fragments
import numpy as np
import pytest
from fragments import HERE, run, spelled
from support import ROOT, emulation, later
from support.emulation import snippets
from support.emulation.build import cuda_include

import simdfrag as sf
from simdfrag.backends.cuda import nvrtc
from simdfrag.runtime.compiler import CompileError
from tools import sass

CASES = [("half", 2, 512), ("half", 5, 2048), ("bfloat16", 5, 1024), ("float", 3, 256)]
KERNELS = (HERE / "operations.hpp").read_text() + "".join(
    f"""
    extern "C" __global__ void {name}_{lanes}(const Operands<{spelled(name)}, {lanes}> *in,
                                             Results<{spelled(name)}, {lanes}> *out, float *dots) {{
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        operate(in[i], out[i], dots + 2 * i);
    }}"""
    for name, lanes, _ in CASES
)


@pytest.mark.parametrize(("arch", "major"), [(60, 12), later(61, 12), later(80, 12), later(90, 13)])
def test_operations_on_the_emulator(arch, major):
    with contextlib.ExitStack() as stack:
        stack.enter_context(emulation.using_nvrtc(major))
        stack.enter_context(emulation.installed(arch))
        for name, lanes, count in CASES:
            results = fragments.blank_results(name, lanes, count)
            entry = snippets.function(KERNELS, f"{name}_{lanes}")
            given = fragments.operands(name, lanes, count).copy()
            snippets.launch(entry, given, *results, grid=count // 32)
            fragments.check(name, *results)


@pytest.mark.wide
def test_nvrtc_refuses_to_flush_subnormals(monkeypatch):
    monkeypatch.setattr(nvrtc, "OPTIONS", ("--std=c++17", "--ftz=true"))
    with pytest.raises(CompileError, match="simdfrag_forbids_use_fast_math_and_ftz"):
        nvrtc.compile_cubin(KERNELS, 75)


@pytest.mark.wide
@pytest.mark.parametrize("first", ["simd_sm60.cu", "simdfrag/array.hpp"])
def test_nvrtc_gives_no_warning(first, monkeypatch):
    options = "--std=c++17", f"--include-path={cuda_include()}"
    monkeypatch.setattr(nvrtc, "OPTIONS", options)
    text = f"#include <{first}>\n{documented()}{INSTRUCTIONS}{KERNELS}"
    assert "warning" not in nvrtc.compile_verbosely(text, 75).log


@pytest.mark.wide
@pytest.mark.parametrize("order", [1, -1])
def test_beside_an_exported_kernel(order):
    x = np.zeros(8, sf.half)
    header = sf.export(sf.kernel(lambda x: sf.mac(x, x, x)), x, target="sm_75", name="square")
    assert "warning" not in nvrtc.compile_verbosely("\n".join([header, KERNELS][::order]), 75).log


def documented():
    return re.findall(r"(?s)```cuda\n(.*?)```", (ROOT / "docs/guide/cpp.md").read_text())[0]


def nvcc(text, folder, *options, arch=60, fails=False):
    (folder / "user.cu").write_text(text)
    flags = [f"-arch=sm_{arch}", "-std=c++17", "-Wno-deprecated-gpu-targets"]
    flags += ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra", f"-I{sf.get_include()}"]
    return run("nvcc", *flags, *options, folder / "user.cu", "-o", folder / "out", fails=fails)


def opcodes(text, folder):
    nvcc(text, folder, "-cubin")
    functions = sass.disassemble((folder / "out").read_bytes())
    return {name: sass.opcodes(code.instructions) for name, code in functions.items()}


INSTRUCTIONS = """
#include <simdfrag/array.hpp>
#include "simd_sm60.cu"
using Half8 = simdfrag::Array<simdfrag::half, 8>;
using Float2 = simdfrag::Array<float, 2>;
extern "C" __global__ void fused(Half8 *x) { x[0] = mac(x[1], x[2], x[3]); }
extern "C" __global__ void unfused(Half8 *x) { x[0] = x[1] * x[2] + x[3]; }
extern "C" __global__ void floats(Float2 *x, float a) { x[0] = x[1] * x[2] + x[3] + a * a; }
extern "C" __global__ void beside(simdfrag::HalfArray<4> *x) { x[0] = mac(x[1], x[2], x[3]); }
"""


@pytest.mark.sass
def test_instructions(tmp_path):
    """nvcc's default is to fuse whatever it may."""
    found = opcodes(documented() + INSTRUCTIONS, tmp_path)
    assert [found["fused"][op] for op in ("HFMA2", "LDG", "STG")] == [4, 3, 1]
    assert [found["unfused"][op] for op in ("HFMA2", "HMUL2", "HADD2")] == [0, 4, 4]
    assert [found["floats"][op] for op in ("FFMA", "FMUL", "FADD")] == [0, 3, 4]
    assert (found["axpy"]["HFMA2"], found["beside"]["HFMA2"]) == (1, 2)


@pytest.mark.sass
def test_nvcc_refuses_fast_math(tmp_path):
    errors = nvcc(INSTRUCTIONS, tmp_path, "-cubin", "--use_fast_math", fails=True)
    assert "simdfrag_forbids_use_fast_math_and_ftz" in errors


ONE_SOURCE = """
#include "simd_sm60.cu"
#include <simdfrag/array.hpp>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdio.h>

template <class T, class Single, class Pair> __host__ __device__ float both(Single s, Pair p) {
    const simdfrag::Array<T, 2> a = p;
    const simdfrag::Array<T, 19> wide(s);
    p = mac(a, s, a);
    s = (wide * wide)[7];
    const Single sum = dot(a, a, s);
    return float(p.x) + 100 * float(p.y) + 10000 * float(sum);
}

__global__ void kernel(float *x, __half2 h, __nv_bfloat162 b) {
    *x = both<simdfrag::half>(h.x, h) + both<simdfrag::bfloat16>(b.x, b);
}

int main() {
    printf("%g %g", both<simdfrag::half>(__half(3), __half2(1, 2)),
           both<simdfrag::bfloat16>(__nv_bfloat16(3), __nv_bfloat162(1, 2)));
}
"""


@pytest.mark.sass
def test_one_source_for_host_and_device(tmp_path):
    """Only the host's side runs."""
    nvcc(ONE_SOURCE, tmp_path, "-Xcompiler=-march=native", arch=80)
    assert run(tmp_path / "out").split() == [str(4 + 100 * 8 + 10000 * 14).encode()] * 2
