"""What NVRTC and nvcc make of the CUDA source: no warnings, and the intended instructions."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from support import ROOT, random_programs
from support.conformance import across_lanes, every_cast, every_op

import simdfrag as sf
from examples.gemm import gemm_blocks
from examples.softmax import softmax_rows
from simdfrag.backends.cuda import nvrtc
from simdfrag.codegen.cuda import cu as cuda
from simdfrag.ir.dtypes import ALL, BFLOAT16, FLOAT32, FLOAT64, HALF, INT8
from simdfrag.ir.ops import OPS
from simdfrag.runtime.fp_mode import default_arithmetic
from simdfrag.runtime.sources import CSRC
from simdfrag.targets import gpu
from simdfrag.tensor import dot, indexing
from simdfrag.tensor.reduce.programs import combine_pairs
from tools import sass
from tools.sass import opcodes

pytestmark = pytest.mark.sass

on_each_arch = pytest.mark.parametrize("arch", [60, 75, 80, 90])
HALVES = np.zeros(8, np.float16)
HARMLESS = r"^\s*$|prior to '<compute/sm>_75'|^ptxas info|bytes spill stores"


def run(name, *args):
    path = shutil.which(name) or pytest.fail(
        f"{name} is missing. `make test-sass` installs it from conda-forge"
    )
    done = subprocess.run([path, *map(str, args)], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), f"{name} must be CUDA 12's: {done.stderr}"
    return done.stdout


def compile_text(text, arch):
    """The cubin, after checking that NVRTC's log has no warning."""
    library, logs = nvrtc.load(), []
    call = library.call

    def keeping_log(name, *args, **kwargs):
        if name == "nvrtcDestroyProgram":
            logs.append(library.read("nvrtcGetProgramLog", args[0][0]).rstrip(b"\0").decode())
        return call(name, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "call", keeping_log)
        cubin = nvrtc.compile_cubin(text, arch)
    log = "\n".join(logs)
    assert not [line for line in log.splitlines() if not re.search(HARMLESS, line)], log
    assert cubin.startswith(b"\x7fELF")
    return cubin


def compiled(arch, traced, *args, **constants):
    function = traced._specialize(args, constants)[0].function
    with default_arithmetic():
        return compile_text(cuda.generate(function, gpu(arch)).text, arch)


def disassemble(cubin):
    return {name: code.instructions for name, code in sass.disassemble(cubin).items()}


def count(instructions, pattern):
    return sum(bool(re.fullmatch(pattern, opcode)) for opcode, _ in instructions)


def dense(arch, function, dtype=np.float16):
    args = [np.zeros(8, dtype)] * function.__code__.co_argcount
    return disassemble(compiled(arch, sf.kernel(function), *args))["sf_dense"]


def test_a_warning_is_noticed():
    with pytest.raises(AssertionError, match="never referenced"):
        compile_text("__global__ void f() { int unused; }", 60)


@on_each_arch
@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_op_compiles(arch, dtype):
    x, mask = np.zeros(8, dtype.numpy), np.zeros(8, bool)
    rows = [op for op in OPS.values() if dtype.kind in op.kinds]
    for tabulated in {op.tabulated for op in rows}:  # together they pass the limit on operands
        names = tuple(op.name for op in rows if op.tabulated == tabulated)
        compiled(arch, every_op, x, x, x, mask, names=names)


@on_each_arch
@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_cast_compiles(arch, dtype):
    compiled(arch, every_cast, np.zeros(8, dtype.numpy))


@on_each_arch
@pytest.mark.parametrize("dtype", [HALF, BFLOAT16, FLOAT32, FLOAT64, INT8], ids=repr)
def test_tiles_and_lane_operations_compile(arch, dtype):
    x, out = np.zeros((21, 23), dtype.numpy), np.zeros((4, 12, 18, 37), dtype.numpy)
    compiled(arch, across_lanes, x, np.zeros(6, np.int64), out)


@on_each_arch
def test_library_and_example_programs_compile(arch):
    matrix = np.zeros((2, 2), np.float16)
    compiled(arch, gemm_blocks, matrix, matrix, matrix)
    compiled(arch, softmax_rows, matrix, matrix)
    compiled(arch, indexing.take_lanes, matrix, np.zeros(2, np.int32), matrix, lanes=64)
    compiled(arch, combine_pairs, matrix[None], HALVES[0], matrix[None], op=sf.add)
    compiled(arch, dot.dot_lanes, HALVES, HALVES, HALVES[0], HALVES, lanes=2)


@on_each_arch
@pytest.mark.parametrize("seed", range(3))
def test_random_programs_compile(arch, seed):
    program, _, arguments = random_programs.make(seed)
    with sf.target("reference"):
        compiled(arch, program, *arguments())


@pytest.mark.parametrize("arch", [60, 75])
def test_mac_is_one_fused_instruction(arch):
    cubin = compiled(arch, sf.kernel(lambda a, b, c: sf.mac(a, b, c)), HALVES, HALVES, HALVES)
    for entry in ("sf_dense", "sf_strided"):
        found = opcodes(disassemble(cubin)[entry])
        assert found["HFMA2"]
        assert not found.keys() & {"HMUL2", "HADD2", "FFMA", "FMUL", "FADD"}


@pytest.mark.parametrize("arch", [60, 75])
def test_a_product_and_a_sum_are_not_fused(arch):
    cubin = compiled(arch, sf.kernel(lambda a, b, c: a * b + c), HALVES, HALVES, HALVES)
    for entry in ("sf_dense", "sf_strided"):
        found = opcodes(disassemble(cubin)[entry])
        assert found["HMUL2"] == found["HADD2"] > 0
        assert not found["HFMA2"]


@pytest.mark.parametrize("arch", [80, 90])
def test_later_chips_round_twice_too(arch):
    """They use HFMA2 for a plain sum or product, so count those with three live operands."""

    def fused(instructions):
        halves = [operands for name, operands in instructions if name.startswith("HFMA2")]
        return sum(len(re.findall(r"\bR\d+", operands)) == 4 for operands in halves)

    assert fused(dense(arch, lambda a, b, c: sf.mac(a, b, c)))
    assert not fused(dense(arch, lambda a, b, c: a * b + c))


@on_each_arch
@pytest.mark.parametrize(("dtype", "fused"), [(np.float32, "FFMA"), (np.float64, "DFMA")])
def test_wide_floats_fuse_only_in_mac(arch, dtype, fused):
    assert opcodes(dense(arch, lambda a, b, c: sf.mac(a, b, c), dtype))[fused]
    assert not opcodes(dense(arch, lambda a, b, c: a * b + c, dtype))[fused]


@on_each_arch
@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float32, sf.int8])
def test_dense_kernels_move_sixteen_bytes(arch, dtype):
    found = dense(arch, lambda x, y, z: (x * y + z) * (x - y) + z, dtype)
    assert count(found, r"LDG.*\.128.*") >= 3
    assert count(found, r"STG.*\.128.*") >= 1
    assert not count(found, r"(LDL|STL).*")


@sf.program
def byte_dot(x, y, out):
    out[0] = sf.dot(x.load(0, 128), y.load(0, 128), out[0])


@pytest.mark.parametrize("arch", [60, 61, 75, 80, 90])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_dp4a_from_sm_61(arch, dtype):
    x = np.zeros(128, dtype)
    found = disassemble(compiled(arch, byte_dot, x, x, np.zeros(1, np.int32)))["sf_grid"]
    assert bool(count(found, r"IDP\.4A.*")) == (arch >= 61)


@on_each_arch
def test_packed_maximum_from_sm_80(arch):
    found = dense(arch, lambda a, b: (sf.maximum(a, b), sf.minimum(a, b)))
    assert bool(count(found, r"HMNMX2\.NAN")) == (arch >= 80)


@on_each_arch
def test_bfloat16_mac_from_sm_80(arch):
    found = dense(arch, lambda a, b, c: sf.mac(a, b, c), sf.bfloat16)
    assert bool(count(found, r"HFMA2.*BF16_V2")) == (arch >= 80)


@on_each_arch
def test_bfloat16_add_from_sm_90(arch):
    found = dense(arch, lambda a, b: a + b, sf.bfloat16)
    assert bool(count(found, r"HADD2\.BF16_V2")) == (arch >= 90)


@on_each_arch
@pytest.mark.parametrize("accumulator", [np.float16, np.float32])
def test_dot_folds_in_registers(arch, accumulator):
    cubin = compiled(arch, dot.dot_blocks, HALVES, HALVES, np.zeros(1, accumulator))
    found = opcodes(disassemble(cubin)["sf_grid"])
    assert found["SHFL"] >= 5
    assert found["HFMA2" if accumulator is np.float16 else "FFMA"]
    assert not found.keys() & {"LDL", "STL", "LDS", "STS"}


def nvcc(arch, source, output, *options):
    flags = [f"-arch=sm_{arch}", "-Wno-deprecated-gpu-targets", "-Werror=all-warnings"]
    run("nvcc", *flags, f"-I{CSRC}", *options, source, "-o", output)
    return output.read_bytes()


@on_each_arch
def test_the_primitives_compile_alone(arch, tmp_path):
    assert nvcc(arch, CSRC / "simd_sm60.cu", tmp_path / "alone.o", "-c").startswith(b"\x7fELF")


@on_each_arch
def test_the_documented_cpp_kernel(arch, tmp_path):
    """Built with nvcc's default of fusing whatever it may."""
    *_, text = re.findall(r"(?s)```cuda\n(.*?)```", (ROOT / "docs/guide/cpp.md").read_text())
    source = tmp_path / "user.cu"
    source.write_text(text)
    found = opcodes(disassemble(nvcc(arch, source, tmp_path / "user.cubin", "-cubin"))["blend"])
    if arch < 80:  # later chips put HFMA2 to other uses
        assert (found["HFMA2"], found["HMUL2"], found["HADD2"]) == (4, 4, 8)
    assert found["FFMA"] == 8


CPP_USER = """
#include "simd_sm60.cu"
using Odd = simdfrag::HalfArray<3>;
extern "C" __global__ void unfused(Odd *x) { x[0] = x[1] * x[2] + x[3]; }
extern "C" __global__ void half_dot(const Odd *x, uint16_t *sum) { *sum = dot(x[0], x[1], *sum); }
"""


def test_cpp_operators_are_not_fused(tmp_path):
    source = tmp_path / "user.cu"
    source.write_text(CPP_USER)
    found = disassemble(nvcc(60, source, tmp_path / "user.cubin", "-cubin", "--fmad=true"))
    unfused = opcodes(found["unfused"])
    assert (unfused["HMUL2"], unfused["HADD2"], unfused["HFMA2"]) == (2, 2, 0)
    assert opcodes(found["half_dot"])["HFMA2"] == 3
