"""The emulator's mma.sync, ldmatrix and cp.async, in kernels that the product has no part in."""

import itertools
import re

import numpy as np
import pytest
from oracles.tensor_cores import solved
from support import assert_same_bits, emulation, recordings
from support.emulation import assembler, snippets
from support.emulation.ptx import PtxError
from support.units import ARCHS, REAL, UNITS, tiered

from simdfrag.backends.cuda import driver

on_sm_80 = pytest.mark.parametrize("emulated_gpu", [80], indirect=True)

# The manual's (row, column) of a lane's elements, written out from its figures.


def fragments_of_m16n8(lane, shape, unit):
    g, t = divmod(lane, 4)
    c = [(g, 2 * t), (g, 2 * t + 1), (g + 8, 2 * t), (g + 8, 2 * t + 1)]
    if unit.inputs == "tf32":
        return [(g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)], [(t, g), (t + 4, g)], c
    a, b = c, [(2 * t, g), (2 * t + 1, g)]
    if "k16" in shape:
        a, b = a + [(row, k + 8) for row, k in a], b + [(k + 8, column) for k, column in b]
    return a, b, c


def fragments_of_m8n8k4(lane, shape, unit):
    """Its four products are laid along the diagonal of one of 32 x 32."""
    _, a_layout, b_layout = shape.split(".")
    first, t = lane // 4 % 4 * 8, lane % 4
    half = first + 4 * (lane >= 16)
    along, across = [(half + t, k) for k in range(4)], [(half + i, t) for i in range(4)]
    c = [(half + t, first + i) for i in range(8)]
    if unit.sums == "f32":
        corner = half + t % 2, first + t // 2 * 2
        c = [(corner[0] + i, corner[1] + j + k) for j in (0, 4) for i in (0, 2) for k in (0, 1)]
    b = [cell[::-1] for cell in (along if b_layout == "col" else across)]
    return along if a_layout == "row" else across, b, c


class Instruction:
    """One warp's product, as a function of batches of matrices."""

    def __init__(self, shape, unit):
        layout = fragments_of_m8n8k4 if "k4" in shape else fragments_of_m16n8
        lanes = [layout(lane, shape, unit) for lane in range(32)]
        self.cells = [tuple(np.moveaxis(cells, 2, 0)) for cells in zip(*lanes, strict=True)]
        (self.m, self.k), (_, self.n), _ = (np.max(cells, axis=(1, 2)) + 1 for cells in self.cells)
        sizes = [t.itemsize for t in (*unit.types, unit.total)]
        words = [len(own) * size // 4 for own, size in zip(lanes[0], sizes, strict=True)]
        numbers = itertools.count()
        c, a, b = (", ".join(f"%{next(numbers)}" for _ in range(words[i])) for i in (2, 0, 1))
        a_words, b_words, c_words = (
            ", ".join(f'"{mode}r"({name}[t * {count} + {i}])' for i in range(count))
            for name, mode, count in zip("abc", ("", "", "+"), words, strict=True)
        )
        types = ".".join([unit.sums, unit.inputs, unit.inputs, unit.sums])
        self.source = f"""extern "C" __global__ void f(unsigned *a, unsigned *b, unsigned *c) {{
            const unsigned t = blockIdx.x * 32 + threadIdx.x;
            asm("mma.sync.aligned.{shape}.{types} {{{c}}}, {{{a}}}, {{{b}}}, {{{c}}};"
                : {c_words} : {a_words}, {b_words});
        }}"""

    def __call__(self, a, b, c):
        """The sums that the warp holds, after as many instructions as k needs."""
        spare = -a.shape[2] % self.k
        a, b = np.pad(a, [(0, 0), (0, 0), (0, spare)]), np.pad(b, [(0, 0), (0, spare), (0, 0)])
        sums = self.held(c, 2)
        for k in range(0, a.shape[2], self.k):
            factors = self.held(a[:, :, k:], 0), self.held(b[:, k:], 1)
            snippets.launch(snippets.function(self.source, "f"), *factors, sums, grid=len(c))
        return sums

    def held(self, x, operand):
        return np.ascontiguousarray(x[(..., *self.cells[operand])])

    def square(self, a, b, c):
        """For 8 x 8 results."""
        a = np.pad(a, [(0, 0), (0, self.m - 8), (0, 0)])
        b = np.pad(b, [(0, 0), (0, 0), (0, self.n - 8)])
        c = np.pad(c, [(0, 0), (0, self.m - 8), (0, self.n - 8)])
        c[(..., *self.cells[2])] = self(a, b, c)
        return c[:, :8, :8]


def usual_shape(unit):
    is_short = unit.inputs == "tf32" or unit.generation == "turing"
    return f"{'m8n8k4' if unit.generation == 'volta' else f'm16n8k{8 if is_short else 16}'}.row.col"


OLDEST = [name for name in REAL if not name.startswith(("ada", "blackwell"))]
INSTRUCTIONS = [
    *((name, usual_shape(UNITS[name])) for name in OLDEST),
    *(("volta-f16-f32", f"m8n8k4.{layouts}") for layouts in ("row.row", "col.col", "col.row")),
    ("ampere-f16-f32", "m16n8k8.row.col"),
]


@pytest.mark.parametrize(("name", "shape"), tiered(INSTRUCTIONS, INSTRUCTIONS[2:3]))
def test_mma_against_the_oracle(name, shape):
    unit = UNITS[name]
    mma = Instruction(shape, unit)
    operands, expected = solved(unit, mma.m, mma.k, mma.n)
    with emulation.installed(ARCHS[unit.generation]):
        assert_same_bits(mma(*operands), mma.held(expected, 2))


@pytest.mark.parametrize("name", tiered(REAL))
def test_mma_against_the_recordings(name):
    unit = UNITS[name]
    with emulation.installed(ARCHS[unit.generation]):
        recordings.check(unit, Instruction(usual_shape(unit), unit).square, side=8)


@pytest.mark.wide
def test_a_card_can_be_given_another_generations_rule():
    unit = UNITS["hopper-f16-f32"]
    mma = Instruction(usual_shape(unit), unit)
    operands, expected = solved(unit, mma.m, mma.k, mma.n)
    with emulation.installed(80, rounds_as=90):
        assert_same_bits(mma(*operands), mma.held(expected, 2))


@pytest.mark.parametrize(
    ("opcode", "arch"),
    [
        ("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32", 60),
        ("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32", 80),
        ("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16", 70),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", 75),
        ("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", 75),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16", 72),
        ("cp.async.cg.shared.global", 75),
        ("cp.async.wait_all", 75),
    ],
)
def test_an_instruction_that_the_card_lacks_is_refused(opcode, arch):
    with pytest.raises(PtxError, match=f"sm_{arch} has no `{opcode}`"):
        assembler.assemble(f".entry f() {{\n{opcode};\n}}", arch)


# Shared memory

PRELUDE = r"""
#define AT(p) "r"((unsigned)__cvta_generic_to_shared(p))
#define LOAD(form, registers, p) asm volatile( \
    "ldmatrix.sync.aligned.m8n8." form ".shared.b16 {" registers "}, [%4];" \
    : "+r"(own[0]), "+r"(own[1]), "+r"(own[2]), "+r"(own[3]) : AT(p) : "memory");
#define COPY(to, from, size) asm volatile( \
    "cp.async.cg.shared.global [%0], [%1], 16, %2;" :: AT(to), "l"(from), "r"(size) : "memory");
#define WAIT asm volatile("cp.async.wait_all;" ::: "memory");
#define FILL if (t < 32) s[t] = in[t]; __syncthreads();
#define KERNEL(name, ...) extern "C" __global__ void name(const uint4 *in, uint4 *out) { \
    extern __shared__ uint4 s[]; \
    const unsigned t = threadIdx.x; \
    unsigned *own = (unsigned *)(out + t); \
    __VA_ARGS__ }
"""
LOADS = {
    f"x{count}{'_trans' * turned}": (count, turned) for count in (1, 2, 4) for turned in (0, 1)
}
SOUND = {
    **{
        name: f'FILL LOAD("{name.replace("_", ".")}", "{", ".join(f"%{i}" for i in range(count))}",'
        "s + 31 - t)"
        for name, (count, _) in LOADS.items()
    },
    "unused_address": 'FILL LOAD("x1", "%0", s + (t < 8 ? t : 999))',
    "one_bank": 'LOAD("x1", "%0", s + t % 4 * 8)',
    "copy": "COPY(s + t, in + t, t % 17) WAIT __syncwarp(); out[t] = s[31 - t];",
    "zeros": "COPY(s + t, (char *)in - 12345, 0) WAIT out[t] = s[t];",
    "no_wait": "COPY(s + t, in + t, 16) __syncthreads(); out[t] = s[t];",
}
FAULTY = {
    "row_misaligned": ('LOAD("x1", "%0", (char *)s + 8)', "misaligned"),
    "row_outside": ('LOAD("x2", "%0, %1", s + 17 + t)', "thread 15: .* out of bounds"),
    "row_just_written": ('s[t] = in[t]; LOAD("x1", "%0", s + t)', "two threads race"),
    "row_overwritten": ('LOAD("x1", "%0", s + t) s[t] = in[t];', "two threads race"),
    "part_of_a_warp": ('if (t < 16) LOAD("x1", "%0", s + t)', "warp diverges"),
    "source_misaligned": ("COPY(s + t, (char *)in + 8, 4)", "misaligned"),
    "target_misaligned": ("COPY((char *)s + 8, in, 0)", "misaligned"),
    "source_outside": ("COPY(s + t, in + t + 1, 16)", "thread 31: .* out of bounds of global"),
    "target_outside": ("COPY(s + t + 1, in, 0)", "thread 31: .* out of bounds of shared"),
    "too_long": ("COPY(s + t, in, t)", "thread 17: .* read no more"),
    "late_wait": ("COPY(s + t, in + t, 16) __syncthreads(); WAIT out[t] = s[t ^ 1];", "race"),
    "still_read": ("out[t] = s[t ^ 1]; COPY(s + t, in + t, 16)", "race"),
}
KERNELS = SOUND | {name: body for name, (body, _) in FAULTY.items()}
SOURCE = PRELUDE + "".join(f"KERNEL({name}, {body})\n" for name, body in KERNELS.items())
ROWS = np.arange(1, 257, dtype=np.uint16).reshape(32, 8) * 129


def run(name, source=SOURCE):
    out = np.full_like(ROWS, 7)
    snippets.launch(snippets.function(source, name), ROWS.copy(), out, shared=ROWS.nbytes)
    return out


@on_sm_80
@pytest.mark.parametrize("name", LOADS)
def test_ldmatrix(emulated_gpu, name):
    count, turned = LOADS[name]
    matrices = ROWS[::-1].reshape(4, 8, 8).swapaxes(1, 1 + turned)
    expected = matrices.reshape(4, 32, 2).swapaxes(0, 1).copy()
    expected[:, count:] = 7
    assert_same_bits(run(name), expected.reshape(32, 8))
    (counters,) = emulated_gpu.counters()
    assert (counters.ldmatrices, counters.bank_conflicts) == (1, 0)


@on_sm_80
def test_rows_in_the_same_banks_conflict(emulated_gpu):
    run("one_bank")
    assert emulated_gpu.counters()[0].bank_conflicts == 3


@on_sm_80
def test_only_sm_75_needs_the_addresses_that_name_no_row(emulated_gpu):
    run("unused_address")
    with emulation.installed(75), pytest.raises(driver.CudaError, match="ILLEGAL_ADDRESS"):
        run("f", f"{PRELUDE}KERNEL(f, {SOUND['unused_address']})")


@on_sm_80
def test_a_copy_reads_its_size_and_fills_with_zeros(emulated_gpu):
    sizes = np.arange(32)[:, None] % 17
    expected = np.where(np.arange(16) < sizes, ROWS.view(np.uint8), 0)
    assert_same_bits(run("copy").view(np.uint8), expected[::-1])
    assert not run("zeros").any()
    assert [launch.loaded for launch in emulated_gpu.counters()] == [sizes.sum(), 0]


@on_sm_80
def test_a_copy_lands_only_at_the_wait(emulated_gpu):
    assert (run("no_wait") != ROWS).all()


@on_sm_80
@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found(emulated_gpu, name):
    with pytest.raises(driver.CudaError):
        run(name)
    assert re.search(FAULTY[name][1], emulated_gpu.fault())
