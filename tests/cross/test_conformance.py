"""Conformance vectors, against the reference, on targets that the rest of the suite cannot run."""

import dataclasses
import sys

import numpy as np
import pytest
import random_programs
from foreign import Machine, tool
from support import any_bits, assert_same_bits, bits, hard_halves, normal, run_python

import simdfrag as sf
from simdfrag.api import builtins
from simdfrag.codegen import c
from simdfrag.ir.dtypes import ALL, BFLOAT16, BOOL, FLOAT32, FLOAT64, HALF, INT8
from simdfrag.ir.ops import OPS
from simdfrag.lang.math import apply
from simdfrag.runtime import compiler
from simdfrag.runtime.targets import CPU_TARGETS, Target

pytestmark = pytest.mark.cross

ARM_GCC = ("aarch64-linux-gnu-gcc",)
ARM_CLANG = ("clang", "--target=aarch64-linux-gnu")


def arm(cpu):
    return "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu


SIXTEEN = Target("sixteen", c.Dialect("sixteen_lanes.h", 16), CPU_TARGETS["avx2"].flags)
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


def both(machine, call):
    """What `call` gives on the machine, and on the reference target."""
    with machine.running():
        actual = call()
    with sf.target("reference"):
        return actual, call()


def assert_conforms(machine, call):
    for i, pair in enumerate(zip(*both(machine, call), strict=True)):
        assert_same_bits(*pair, note=f"result {i}")


def operands(dtype, count):
    """Columns that hold every combination of edge values, then ordinary and arbitrary values.

    The first column also holds every value of a type of 8 or 16 bits.
    """
    rng = np.random.default_rng(1)
    if dtype is BOOL:
        return [*any_bits(rng, (count, 99), bool)]
    edges = [0, 1, 2, dtype.lowest, dtype.highest]
    if dtype.is_float:
        edges += [-0.0, -1, 0.5, -2.5, np.inf, -np.inf, np.nan, 2.0**dtype.min_exponent / 2]
    else:
        edges += [8 * dtype.size - 1, 8 * dtype.size, -1 if dtype.kind == "i" else 3]
    grids = np.meshgrid(*[np.array(edges, dtype.numpy)] * count)
    ordinary = rng.standard_normal((count, 1001)) * 9
    ordinary = (abs(ordinary) if dtype.kind == "u" else ordinary).astype(dtype.numpy)
    arbitrary = any_bits(rng, (count, 1 << 16 if dtype.size == 2 else 1 << 12), dtype.numpy)
    if dtype.size <= 2:
        arbitrary[0] = np.arange(arbitrary.shape[1]).astype(dtype.bits.numpy).view(dtype.numpy)
    return [*np.concatenate([[grid.ravel() for grid in grids], ordinary, arbitrary], axis=1)]


def ulps_allowed(op, dtype):
    """Only results that come from the platform's libm may differ."""
    if op.name == "pow":
        return int(dtype.is_float)
    if not op.tabulated or dtype.is_narrow or (dtype is FLOAT32 and op.float32):
        return 0
    return 1 if dtype is FLOAT32 else 4  # NumPy's float64 functions are themselves some ulps off


@sf.kernel
def every_op(a, b, c, mask, *, names):
    rows = [OPS[name] for name in names]
    return [apply(op.name, (mask if op.name == "where" else a, b, c)[: op.arity]) for op in rows]


@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_op(machine, dtype):
    args = operands(dtype, 3)
    mask = any_bits(np.random.default_rng(2), len(args[0]), bool)
    rows = [op for op in OPS.values() if dtype.kind in op.kinds]
    for tabulated in {op.tabulated for op in rows}:  # together they pass the limit on operands
        names = tuple(op.name for op in rows if op.tabulated == tabulated)
        results = both(machine, lambda names=names: every_op(*args, mask, names=names))
        for name, actual, expected in zip(names, *results, strict=True):
            if allowed := ulps_allowed(OPS[name], dtype):
                got, wanted = bits(actual), bits(expected)
                near = np.maximum(got, wanted) - np.minimum(got, wanted) <= allowed
                actual = np.where(near, expected, actual)
            assert_same_bits(actual, expected, note=name)


@sf.kernel
def every_cast(x):
    types = [dtype.numpy for dtype in ALL]
    return [
        *(x.astype(to) for to in types),
        *(x.astype(to, saturate=True) for to in types if to != np.bool_),
        *(x.bitcast(to) for to in types if to.itemsize == x.dtype.itemsize
          and np.bool_ not in (to, x.dtype)),
    ]  # fmt: skip


@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_cast(machine, dtype):
    (x,) = operands(dtype, 1)
    if dtype in (FLOAT32, FLOAT64):  # the ties of half, and their neighbours
        halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(dtype.numpy)
        ties = (halves[1:] + halves[:-1]) / 2
        x = np.concatenate([x, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    assert_conforms(machine, lambda: every_cast(x))


@sf.kernel
def choose_zeros(x):
    tests = x < 0, x <= 0, x > 0, x >= 0, x == 0, x < -0.0
    return [sf.where(test, zero, x) for test in tests for zero in (0.0, -0.0)]


@pytest.mark.parametrize("dtype", [HALF, FLOAT32, FLOAT64], ids=repr)
def test_a_choice_keeps_the_sign_of_zero(machine, dtype):
    x = np.array([0, -0.0, 1, -1, np.nan], dtype.numpy)
    assert_conforms(machine, lambda: choose_zeros(x))


def half_ops(a, b, c):
    return a + b, a - b, a * b, sf.mac(a, b, c), a * b + c, (a + b).astype(sf.float32)


@sf.program
def half_ops_by_lane(a, b, c, out):
    for i in sf.range(a.shape[0]):
        for row, value in enumerate(half_ops(a[i], b[i], c[i])):
            out[row, i] = value.astype(sf.float32).astype(sf.half)


def test_half_arithmetic_on_hard_operands(machine):
    rng = np.random.default_rng(3)
    a, b, c = (hard_halves(rng, 200_003) for _ in range(3))
    assert_conforms(machine, lambda: sf.kernel(half_ops)(a, b, c))
    out = np.zeros((6, len(a)), np.float16)
    with machine.running():
        half_ops_by_lane[1](a, b, c, out)
    with sf.target("reference"):
        assert_same_bits(out, np.array(sf.kernel(half_ops)(a, b, c), np.float16))


@pytest.mark.parametrize("accum", [np.float16(0.5), np.float32(0.5)], ids=repr)
def test_dot(machine, accum):
    x, y = normal(1, 20_011), normal(2, 20_011)
    lengths = (1, 5, 63, 129, len(x))
    assert_conforms(machine, lambda: [sf.dot(x[:n], y[:n], accum) for n in lengths])
    assert_conforms(machine, lambda: [sf.dot(x[:99], y[:99], accum, lanes=2)])


@sf.program
def across_lanes(x, indices, out):
    """Tiles that cross the array's edges, with a width that fills no whole number of vectors."""
    block = sf.program_id(0)
    total = sf.Carry(sf.Tile[x.dtype, 3, 19].zeros())
    for k in sf.range(-2, x.shape[1], 5):
        total.value = sf.mma(x.load((block, k), (3, 5)), x.load((k, 1), (5, 19)), total.value)
    tile, square = x.load((3 * block - 1, 9), (3, 19), fill=1), x.load((block, 0), (16, 16))
    row = x.load((block, 0), 19)
    results = [
        total.value,
        square.T,
        tile.T,
        tile.shuffle([18, 0, 0, 7, 3, 11, 2, 2, 17]),
        sf.interleave(row, tile[1]),
        sf.concat([row[3:], row[::-1]]),
        sf.where(tile < row, tile, tile.max(axis=1, keepdims=True)),
        tile.sum(axis=0).astype(x.dtype),
        square.sum(axis=1).astype(x.dtype),
        square.min(axis=0),
        sf.dot(row, tile[2], row[0]),
        sf.gather(x, indices.load(block, 3), lanes=19, start=7),
    ]
    for i, result in enumerate(results):
        out.store((block, i, 0, 0), result)


@pytest.mark.parametrize("dtype", [HALF, BFLOAT16, FLOAT32, FLOAT64, INT8], ids=repr)
def test_tiles_and_lane_operations(machine, dtype):
    x = (normal(4, (21, 23), np.float64) * 5).astype(dtype.numpy)

    def run(table, indices=(20, -21, 3, 3, -1, 0)):
        out = np.zeros((4, 12, 18, 37), dtype.numpy)
        across_lanes[4](table, np.array(indices), out)
        return out

    assert_conforms(machine, lambda: [run(x), run(np.asfortranarray(x)), run(x[::-1])])
    with machine.running(), pytest.raises(IndexError, match="21"):
        run(x, (0, 1, 2, 21))


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(machine, seed):
    program, grid, arguments = random_programs.make(seed)
    with sf.target("reference"):
        x, y, scale, *blank = arguments()

    def launch():
        outs = [array.copy() for array in blank]
        program[grid](x, y, scale, *outs)
        return outs

    assert_conforms(machine, launch)


@pytest.mark.parametrize(("cpu", "has_half"), [("max", True), ("cortex-a53", False)])
def test_neon_needs_half_arithmetic(cpu, has_half):
    machine = dataclasses.replace(MACHINES["arm_scalar"], emulator=arm(cpu))
    supported = [name for name in CPU_TARGETS if machine.supports(name)]
    assert supported == ["neon"] * has_half + ["scalar"]


def test_an_old_x86_falls_back_to_scalar(monkeypatch):
    monkeypatch.delenv("SIMDFRAG_TARGET", raising=False)
    script = """
        import numpy as np, simdfrag as sf
        print(sf.targets(), sf.current_target())
        x = np.arange(40, dtype=np.float16)
        print(sf.dot(x, x), (sf.mac(x, x, x) == [i * i + i for i in range(40)]).all())
        sf.target("avx2")
    """
    start = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    command = [tool("qemu-x86_64"), "-cpu", "Nehalem", sys.executable, "-c", f"if True:{script}"]
    done = run_python(start, *command)
    assert done.stdout == "['scalar', 'reference'] scalar\n20540.0 True\n", done.stderr
    assert "ValueError: target 'avx2' needs an x86-64 CPU with AVX2" in done.stderr


@pytest.mark.parametrize(
    ("name", "cc"), [("avx512", ("clang",)), ("neon", ARM_GCC)], ids=["avx512", "neon"]
)
def test_builtins_compile_without_warnings(name, cc):
    """The build itself covers "avx512" with the default compiler."""
    target = CPU_TARGETS[name]
    with sf.target("reference"):
        functions = list(builtins.functions())
    texts = [c.generate(f, target.dialect, f"f{i}").text for i, f in enumerate(functions)]
    text = target.dialect.prelude() + "".join(texts)
    built = Machine(target, cc).build(text, *compiler.flags(target), "-c")
    assert f"f{len(functions) - 1}\0".encode() in built.read_bytes()
