"""What GCC and Clang make of `neon`: whole registers, and inner loops that stay in them."""

import re
import subprocess
from collections import Counter

import numpy as np
import pytest
from foreign import ARM_CLANG, ARM_GCC, Machine, tool

import simdfrag as sf
from simdfrag.backends.collecting import collecting
from simdfrag.backends.cpu import loader
from simdfrag.targets import CPU_TARGETS
from simdfrag.tensor.schedules import register_tile

pytestmark = [
    pytest.mark.cross,
    pytest.mark.parametrize("cc", [ARM_GCC, ARM_CLANG], ids=["gcc", "clang"]),
]

NEON = CPU_TARGETS["neon"]
HALVES, FLOATS, BFLOATS = (np.ones((40, 40), t) for t in (sf.half, sf.float32, sf.bfloat16))
BRANCH = re.compile(r"(?:b\.\w+|[ct]bn?z) .*?([0-9a-f]+) <")
SPILL = re.compile(r"(?:ld|st)u?[rp] [qdsh]\d.*\[sp")
# Lane 0 is also where a fold across a register leaves its result.
BY_LANE = re.compile(r"(?:[su]?mov|ins|ld1|st1) .*\.[bhsd]\}?\[[1-9]|f\w+ [hsd]\d")


def inner_loops(cc, call):
    """The instructions of each loop that holds no other, in the first function of a call."""
    with collecting(NEON) as functions:
        call()
    library, _ = Machine(NEON, cc).compile(functions[0])
    options = "--no-show-raw-insn", f"--disassemble={loader.ENTRY}"
    text = subprocess.check_output([tool("aarch64-linux-gnu-objdump"), *options, library]).decode()
    rows = re.findall(r"(?m)^ *([0-9a-f]+):\t(.*)", text)
    code = {int(place, 16): line.replace("\t", " ") for place, line in rows}
    jumps = [(int(m[1], 16), place) for place, line in code.items() if (m := BRANCH.match(line))]
    loops = [(start, end) for start, end in jumps if start <= end]
    return [
        [code[place] for place in range(start, end + 1, 4)]
        for start, end in loops
        if sum(start <= other[0] and other[1] <= end for other in loops) == 1
    ]


def forms(loop):
    """Counts opcodes with the arrangement of their result, such as `fmla 8h`."""
    return Counter(" ".join(m.groups()) for x in loop if (m := re.match(r"(\w+) v\d+\.(\w+)", x)))


def assert_clean(loop):
    __tracebackhide__ = True
    assert not [line for line in loop if SPILL.match(line) or BY_LANE.match(line)], "\n".join(loop)


def main_loop(cc, call, form):
    """The shortest loop that has this form; the others are for edges."""
    loops = [loop for loop in inner_loops(cc, call) if form in forms(loop)]
    assert loops, f"no loop has {form}"
    assert_clean(loop := min(loops, key=len))
    return forms(loop)


@sf.kernel
def blend(x, y, z):
    return (x * y + z) * (x - y) + z


@sf.program
def horner(x, out):
    total = x.load((0, 0), 32)
    for row in range(1, x.shape[0]):
        total = sf.mac(total, x.load((row, 0), 32), total)
    out.store((0, 0), total)


IN_HALF = {
    "mac": (lambda x: sf.mac(x, x, x), "fmla"),
    "kernel": (lambda x: blend(x, x, x), "fsub"),
    "program": (lambda x: horner[1](x, x.copy()), "fmla"),
    "divide": (lambda x: sf.divide(x, x), "fdiv"),
    "sqrt": (sf.sqrt, "fsqrt"),
    "clip": (lambda x: sf.clip(x, x, x), "fmin"),
    "greater": (lambda x: sf.greater(x, x), "fcmgt"),
    "dot": (lambda x: sf.dot(x[0], x[1], sf.half(0)), "fmla"),
}


@pytest.mark.parametrize(("call", "opcode"), IN_HALF.values(), ids=IN_HALF)
def test_half_arithmetic_takes_eight_lanes_and_no_conversion(cc, call, opcode):
    found = main_loop(cc, lambda: call(HALVES), f"{opcode} 8h")
    assert {form.split()[1] for form in found if form.startswith("f")} == {"8h"}


def test_conversions_take_both_halves_of_a_register(cc):
    up = main_loop(cc, lambda: sf.astype(HALVES, sf.float32), "fcvtl2 4s")
    down = main_loop(cc, lambda: sf.astype(FLOATS, sf.half), "fcvtn2 8h")
    assert up == dict.fromkeys(["fcvtl 4s", "fcvtl2 4s"], up["fcvtl2 4s"])
    assert down == dict.fromkeys(["fcvtn 4h", "fcvtn2 8h"], down["fcvtn2 8h"])


@pytest.mark.parametrize("x", [HALVES, FLOATS], ids=["half", "float32"])
def test_a_long_float32_chain_stays_in_registers(cc, x):
    main_loop(cc, lambda: sf.exp(x), "fmla 4s")


def test_bfloat16_mac_is_one_fma_in_float32(cc):
    found = main_loop(cc, lambda: sf.mac(BFLOATS, BFLOATS, BFLOATS), "fmla 4s")
    assert [form for form in found if form.startswith("f")] == ["fmla 4s"]


def test_a_transpose_of_halves_is_three_rounds_of_shuffles(cc):
    @sf.program
    def transpose(x, out):
        for i in range(0, x.shape[0], 8):
            out.store((0, i), x.load((i, 0), (8, 8)).T)

    found = main_loop(cc, lambda: transpose[1](HALVES, HALVES.copy()), "zip1 8h")
    assert found.total() <= 3 * 8


TILED = {  # with the type of the sums
    "matmul": (lambda: sf.matmul(HALVES, HALVES), sf.float32),
    "matmul in half": (lambda: sf.matmul(HALVES, HALVES, accumulate=sf.half), sf.half),
    "attention": (lambda: sf.attention(HALVES, HALVES, HALVES), sf.float32),
}


@pytest.mark.parametrize(("call", "dtype"), TILED.values(), ids=TILED)
def test_a_tile_of_sums_stays_in_registers(cc, call, dtype):
    rows, lanes = register_tile(NEON, np.dtype(dtype))
    each = 16 // np.dtype(dtype).itemsize
    form = f"fmla {each}{'h' if dtype is sf.half else 's'}"
    loops = [loop for loop in inner_loops(cc, call) if forms(loop)[form] == rows * lanes // each]
    assert loops
    for loop in loops:
        assert_clean(loop)
