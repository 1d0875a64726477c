"""Conformance vectors, against the reference, on targets that the rest of the suite cannot run."""

import dataclasses
import sys

import numpy as np
import pytest
from foreign import ARM_CLANG, ARM_GCC, Machine, arm, on_x86, tool
from support import conformance, run_python

import simdfrag as sf
from simdfrag.api import builtins
from simdfrag.codegen.cpu import c
from simdfrag.ir.dtypes import ALL, BFLOAT16, FLOAT32, FLOAT64, HALF, INT8
from simdfrag.runtime import compiler, native
from simdfrag.targets import CPU_TARGETS, with_pairs

pytestmark = pytest.mark.cross


SIXTEEN = dataclasses.replace(
    CPU_TARGETS["avx512"], name="sixteen", header="sixteen_lanes.h", flags=CPU_TARGETS["avx2"].flags
)
MACHINES = {
    "neon_gcc": Machine(CPU_TARGETS["neon"], ARM_GCC, arm("max")),
    "neon_clang": Machine(CPU_TARGETS["neon"], ARM_CLANG, arm("max")),
    "arm_scalar": Machine(CPU_TARGETS["scalar"], ARM_GCC, arm("cortex-a53")),
    "sixteen_lanes": Machine(SIXTEEN, ("clang",)),
}


@pytest.fixture(params=MACHINES)
def machine(request):
    if MACHINES[request.param].target is SIXTEEN and "avx2" not in sf.targets():
        pytest.skip("needs a CPU with AVX2")
    return MACHINES[request.param]


@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_op(machine, dtype):
    conformance.check_every_op(machine.running, dtype)


@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_cast(machine, dtype):
    conformance.check_every_cast(machine.running, dtype)


@pytest.mark.parametrize("dtype", [HALF, FLOAT32, FLOAT64], ids=repr)
def test_a_choice_keeps_the_sign_of_zero(machine, dtype):
    conformance.check_signed_zeros(machine.running, dtype)


def test_half_arithmetic_on_hard_operands(machine):
    conformance.check_hard_halves(machine.running)


def test_bfloat16_mac_on_hard_operands(machine):
    conformance.check_hard_bfloat16_macs(machine.running)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("name", ["neon_gcc", "neon_clang"])
def test_neon_on_values_of_few_columns(name, lanes):
    """A kernel takes a target's widest vectors, so this one is told of no wider ones."""
    neon = MACHINES[name].target
    target = dataclasses.replace(neon, lanes=dict.fromkeys(neon.lanes, lanes), narrow_lanes=0)
    machine = dataclasses.replace(MACHINES[name], target=target)
    for dtype in (HALF, INT8) if lanes > 1 else (HALF,):
        conformance.check_every_op(machine.running, dtype)
    conformance.check_signed_zeros(machine.running, HALF)
    conformance.check_hard_bfloat16_macs(machine.running)


@pytest.mark.parametrize("accum", [np.float16(0.5), np.float32(0.5)], ids=repr)
def test_dot(machine, accum):
    conformance.check_dot(machine.running, accum)


@pytest.mark.parametrize("turn", range(len(conformance.DEPTHS)))
def test_dot_and_mma_of_every_depth(machine, turn):
    conformance.check_depths_by_turns(machine.running, turn, [*MACHINES.values()].index(machine))


@pytest.mark.parametrize("dtype", [HALF, BFLOAT16, FLOAT32, FLOAT64, INT8], ids=repr)
def test_tiles_and_lane_operations(machine, dtype):
    conformance.check_tiles(machine.running, dtype)


@pytest.mark.parametrize("name", conformance.TENSOR_CORES)
def test_tensor_cores(machine, name):
    conformance.check_tensor_core(machine.running, name)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(machine, seed):
    conformance.check_random_program(machine.running, seed)


@pytest.mark.parametrize(("cpu", "has_half"), [("max", True), ("cortex-a53", False)])
def test_neon_needs_half_arithmetic(cpu, has_half):
    machine = dataclasses.replace(MACHINES["arm_scalar"], emulator=arm(cpu))
    supported = [name for name in CPU_TARGETS if machine.supports(name)]
    assert supported == ["neon"] * has_half + ["scalar"]


@on_x86
def test_the_runtime_and_the_scalar_target_need_no_avx():
    machine = Machine(CPU_TARGETS["scalar"], ("gcc",), ("qemu-x86_64", "-cpu", "Nehalem"))
    assert [name for name in CPU_TARGETS if machine.supports(name)] == ["scalar"]
    conformance.check_dot(machine.running, np.float32(0.5))


def run_python_on(cpu, script):
    start = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    return run_python(start, tool("qemu-x86_64"), "-cpu", cpu, sys.executable, "-c", script)


@on_x86
def test_an_old_x86_falls_back_to_scalar(monkeypatch):
    monkeypatch.delenv("SIMDFRAG_TARGET", raising=False)
    script = """
        import numpy as np, simdfrag as sf
        print(sf.targets(), sf.current_target())
        x = np.arange(40, dtype=np.float16)
        print(sf.dot(x, x), (sf.mac(x, x, x) == [i * i + i for i in range(40)]).all())
        sf.target("avx2")
    """
    cpu = "Nehalem"
    if run_python_on(cpu, "import numpy").returncode:
        # NumPy itself needs AVX2 where OPENBLAS_CORETYPE names such kernels. F16C stays missing.
        cpu += ",+xsave,+avx,+avx2,+fma"
    done = run_python_on(cpu, f"if True:{script}")
    assert done.stdout == "['scalar', 'reference'] scalar\n20540.0 True\n", done.stderr
    assert "ValueError: target 'avx2' needs an x86-64 CPU with AVX2" in done.stderr


@on_x86
@pytest.mark.parametrize("cc", ["clang", *["gcc"] * ("avx512" not in native.built_targets())])
def test_the_builtins_of_avx512_compile_without_warnings(cc):
    target = with_pairs(CPU_TARGETS["avx512"])
    functions = [*builtins.functions(target)]
    texts = [c.generate(f, target, f"f{i}").text for i, f in enumerate(functions)]
    text = c.prelude(target) + "".join(texts)
    built = Machine(target, (cc,)).build(text, *compiler.flags(target), "-c")
    assert f"f{len(functions) - 1}\0".encode() in built.read_bytes()
