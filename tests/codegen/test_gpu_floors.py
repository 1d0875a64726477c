"""What the assembler makes of the tensor ops: their inner loops, registers and occupancy."""

import importlib
import pkgutil
import re
from functools import partial

import numpy as np
import pytest

import simdfrag as sf
from simdfrag.api import builtins
from simdfrag.backends.collecting import collecting
from simdfrag.backends.cuda import loader, nvrtc
from simdfrag.targets import gpu
from tools import generate_cuda_table as table
from tools import sass

pytestmark = pytest.mark.sass


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def share(launch, opcode):
    loop = sass.profile(launch).code.inner_loop()
    assert sass.opcodes(loop)["LDG"], "the loop must be that over k, with its loads and barriers"
    return sass.opcodes(loop)[opcode] / len(loop)


@pytest.mark.parametrize(
    ("name", "arch", "opcode"),
    [
        ("`matmul`, half sums", "sm_60", "HFMA2"),
        ("`matmul`, 4096³", "sm_90", "FFMA"),
        ("`linear`, 4096³", "sm_90", "FFMA"),
    ],
)
def test_the_inner_loop_of_a_product_is_nearly_all_arithmetic(name, arch, opcode):
    (launch,) = table.launches(name, arch)
    assert share(launch, opcode) >= 0.85


@pytest.mark.parametrize(
    ("arch", "name", "op"), [("sm_80", "ampere", sf.matmul), ("sm_90", "hopper", sf.linear)]
)
def test_the_inner_loop_on_tensor_cores(arch, name, op):
    a = np.empty(table.SQUARE, sf.half)
    (launch,) = sf.cuda.launches(op, a, a, tensor_core=name, arch=arch)
    found = sass.profile(launch)
    loop = sass.opcodes(found.code.inner_loop())
    assert loop["HMMA"] >= 32
    assert loop["LDSM"] > 0 < loop["LDGSTS"]
    assert found.local == loop["LDG"] == loop["STS"] == 0


def test_attention_fills_the_card():
    for launch in table.launches("`attention`, 4 x 16 x 2048 x 64", "sm_90"):
        assert sass.profile(launch).occupancy >= 0.25
        assert launch.grid >= 132


@pytest.mark.parametrize("name", table.CALLS)
def test_a_large_call_has_a_block_for_each_multiprocessor(name):
    assert table.launches(name, "sm_90")[0].grid >= 132


@pytest.mark.parametrize("arch", ["sm_60", "sm_90"])
@pytest.mark.parametrize("name", table.CALLS)
def test_the_table_in_the_docs(name, arch):
    row = table.row(name, arch)
    assert row.split(" | ")[4] == "0", "it spills"
    assert row in table.PAGE.read_text().splitlines(), "run `make cuda-table`"


@pytest.mark.parametrize(
    ("arch", "threads", "registers", "shared", "expected"),
    [
        ("sm_90", 256, 32, 0, 1),
        ("sm_90", 256, 129, 0, 8 / 64),  # 136 each, so one block
        ("sm_90", 32, 32, 0, 32 / 64),  # the limit on blocks
        ("sm_90", 128, 32, 57 << 10, 12 / 64),  # four would fit but for the system's KiB
        ("sm_60", 128, 64, 34 << 10, 4 / 64),
    ],
)
def test_occupancy(arch, threads, registers, shared, expected):
    assert sass.occupancy(arch, threads, registers, shared) == expected


def spills(source, arch):
    """The bytes of local memory, be it for spills or for tiles that a loop indexes."""
    log = nvrtc.compile_verbosely(source, arch).log
    return sum(map(int, re.findall(r"(\d+) bytes stack frame", log)))


def square_many_times(x, *, lanes):
    total = x.load(0, lanes)
    for _ in sf.range(x[0].astype(np.int32)):
        total = sf.mac(total, total, 1)
    x.store(0, total)


@pytest.mark.parametrize(("lanes", "fits"), [(4096, True), (8192, False)])
def test_a_program_gets_the_registers_that_it_needs_if_there_are_enough(lanes, fits):
    x, program = np.zeros(8, np.float32), sf.program(square_many_times)
    (launch,) = sf.cuda.launches(program[1], x, lanes=lanes, arch="sm_90")
    assert (spills(launch.source, 90) == 0) == fits


@pytest.mark.parametrize(
    "module", [found.name for found in pkgutil.iter_modules(builtins.__path__)]
)
@pytest.mark.parametrize(
    ("arch", "dtype"),
    [
        (90, sf.half),
        *(slow(90, dtype) for dtype in (sf.bfloat16, sf.float32)),
        *(slow(60, dtype) for dtype in (sf.half, sf.bfloat16, sf.float32)),
    ],
)
def test_no_built_in_op_spills(arch, dtype, module):
    with collecting(gpu(arch)) as functions:
        importlib.import_module(f"{builtins.__name__}.{module}").exercise(np.dtype(dtype))
    names = {loader.generate(f, gpu(arch)).text: f.name for f in dict.fromkeys(functions)}
    assert names
    assert not [name for source, name in names.items() if spills(source, arch)]


def _with_mask(q, k, v, dtype):
    return sf.attention(q, k, v, sf.empty((q.shape[-2], k.shape[-2]), dtype, like=q), softcap=9)


ROW_OPS = sf.softmax, sf.log_softmax, sf.layer_norm, sf.rms_norm
OTHER_SHAPES = {
    "products": [
        *(
            (sf.linear, (m, 4096), (n, 4096))
            for m, n in [(4096, 4096), (768, 768), (99, 99), (8, 99)]
        ),
        (sf.matmul, (4096,), (4096, 14336)),
    ],
    "attention": [
        (sf.attention, *[(64, 2048, 128)] * 3),
        *((partial(_with_mask, dtype=t), *[(64, 2048, 64)] * 3) for t in (bool, np.float32)),
    ],
    "rows": [(op, (512, n)) for op in ROW_OPS for n in (768, 16384, 50000)],
    "columns": [(partial(op, axis=0), (n, 8192)) for op in (sf.var, sf.softmax) for n in (9, 8192)],
}


@pytest.mark.parametrize("kind", OTHER_SHAPES)
@pytest.mark.parametrize(
    ("arch", "dtype"),
    [
        *(slow(90, dtype) for dtype in (sf.half, sf.bfloat16, sf.float32, sf.float64)),
        *(slow(arch, dtype) for arch in (60, 80) for dtype in (sf.half, sf.bfloat16, sf.float32)),
    ],
)
def test_nor_does_it_at_other_shapes(arch, dtype, kind):
    spilling = [
        (launch.name, shapes)
        for op, *shapes in OTHER_SHAPES[kind]
        for launch in sf.cuda.launches(op, *(np.empty(s, dtype) for s in shapes), arch=f"sm_{arch}")
        if spills(launch.source, arch)
    ]
    assert not spilling


@pytest.mark.parametrize(
    ("arch", "dtype"),
    [
        (90, np.int64),
        *(
            slow(arch, t)
            for arch in (60, 61, 90)
            for t in (sf.half, sf.bfloat16, np.int8, np.int32, bool)
        ),
    ],
)
def test_nor_does_a_product_in_another_accumulator(arch, dtype):
    a = np.empty(table.SQUARE, dtype)
    (launch,) = sf.cuda.launches(sf.linear, a, a, accumulate=dtype, arch=f"sm_{arch}")
    assert not spills(launch.source, arch)


@pytest.mark.parametrize("warps", [1, 8])
def test_a_program_moves_sixteen_bytes_at_a_time(warps):
    @sf.program(warps=warps)
    def add(x, y, out):
        for i in sf.range(0, x.shape[0], 2048):
            out.store(i, x.load(i, 2048) + y.load(i, 2048))

    x = np.zeros(8, np.float16)
    (launch,) = sf.cuda.launches(add[1], x, x, x, arch="sm_90")
    moves = [op for op, _ in sass.profile(launch).code.inner_loop() if op[:3] in ("LDG", "STG")]
    assert moves
    assert all(".128" in op for op in moves)
