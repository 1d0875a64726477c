"""Single PTX instructions on the emulated GPU, against MPFR and Python's integers."""

import itertools
import math
import operator
import re

import gmpy2
import ml_dtypes
import numpy as np
import pytest
from support import any_bits, assert_same_bits
from support.emulation import assembler, snippets

from simdfrag.backends.cuda import device

pytestmark = pytest.mark.usefixtures("emulated_gpu")

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = {
    "rn": gmpy2.RoundToNearest,
    "rz": gmpy2.RoundToZero,
    "rm": gmpy2.RoundDown,
    "rp": gmpy2.RoundUp,
}
KERNEL = """
.visible .entry f(.param .u64 rows) {{
    .reg .b64 at, a, b, c, d, r;
    ld.param.u64 at, [rows];
    mad.wide.u32 at, %ctaid.x, 1024, at;
    mad.wide.u32 at, %tid.x, 32, at;
    ld.v4.u64 {{a, b, c, d}}, [at];
    {};
    st.u64 [at], r;
}}
"""


def run(text, *columns, dtype):
    """`r` after some PTX, for each row of `a`, `b`, `c` and `d`. Registers have no type here."""
    count = len(columns[0])
    rows = np.zeros((count + -count % 32, 4), np.uint64)
    for i, column in enumerate(columns):
        rows[:count, i] = column.view(f"u{column.itemsize}")
    gpu = device.get()
    module = gpu.get("CUmodule", "cuModuleLoadData", assembler.assemble(KERNEL.format(text), 60))
    entry = gpu.get("CUfunction", "cuModuleGetFunction", module, b"f")
    snippets.launch(entry, rows, grid=len(rows) // 32)
    return rows[:count, 0].astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def apply(opcode, *columns, dtype=None):
    operands = ", ".join("abcd"[: len(columns)])
    return run(f"{opcode} r, {operands}", *columns, dtype=dtype or columns[0].dtype)


def floats(dtype, count):
    """Columns of edges, of any bits, and of short values, whose sums tie and cancel."""
    rng, info = np.random.default_rng(count), ml_dtypes.finfo(dtype)
    edges = np.array([0, 1, info.smallest_subnormal, info.max, np.inf], dtype)
    grids = np.meshgrid(*[np.r_[edges, -edges, np.array([np.nan], dtype)]] * count)
    exponents = rng.choice([0, 0, 1, -1, -info.nmant, -info.nmant - 1, info.minexp], (count, 500))
    short = np.ldexp(rng.integers(-9, 10, (count, 500)).astype(float), exponents).astype(dtype)
    parts = [[grid.ravel() for grid in grids], any_bits(rng, (count, 500), dtype), short]
    return [*np.concatenate(parts, axis=1, dtype=dtype)]


def integers(kind, count):
    dtype = np.dtype(f"{'i' if kind[0] == 's' else 'u'}{int(kind[1:]) // 8}")
    rng, info = np.random.default_rng(count), np.iinfo(dtype)
    edges = [0, 1, 7, info.bits - 1, info.bits, info.min, info.max, -1 if info.min else 2]
    grids = np.meshgrid(*[np.array(edges, dtype)] * count)
    drawn = any_bits(rng, (count, 300), dtype) >> rng.integers(info.bits, size=300).astype(dtype)
    return [*np.concatenate([[grid.ravel() for grid in grids], drawn], axis=1)]


def exactly(column):
    with np.errstate(invalid="ignore"):
        return (column if column.dtype.kind in "iu" else column.astype(float)).tolist()


def rounded(function, columns, dtype, mode):
    info = ml_dtypes.finfo(dtype)
    rows = [[gmpy2.mpfr(x, 64) for x in row] for row in zip(*map(exactly, columns), strict=True)]
    limits = {"emin": info.minexp - info.nmant + 1, "emax": info.maxexp, "subnormalize": True}
    with gmpy2.context(precision=info.nmant + 1, round=MODES[mode], **limits):
        return np.array([float(function(*row)) for row in rows]).astype(dtype)


ARITHMETIC = {
    "add": (2, gmpy2.add),
    "sub": (2, gmpy2.sub),
    "mul": (2, gmpy2.mul),
    "fma": (3, gmpy2.fma),
    "div": (2, gmpy2.div),
    "rcp": (1, lambda x: gmpy2.div(gmpy2.mpfr(1), x)),
    "sqrt": (1, gmpy2.sqrt),
}


@pytest.mark.parametrize("kind", FLOATS)
def test_arithmetic_rounds_once_in_every_mode(kind):
    names = [*ARITHMETIC][: 4 if "16" in kind else None]
    for name, mode in itertools.product(names, MODES):
        count, function = ARITHMETIC[name]
        columns = floats(FLOATS[kind], count)
        expected = rounded(function, columns, FLOATS[kind], mode)
        assert_same_bits(apply(f"{name}.{mode}.{kind}", *columns), expected, f"{name}.{mode}")
        if "16" in kind:
            pairs = [column[1:].copy() if len(column) % 2 else column for column in columns]
            actual = apply(f"{name}.{mode}.{kind}x2", *(x.view(np.uint32) for x in pairs))
            assert_same_bits(actual.view(FLOATS[kind]), expected[-len(pairs[0]) :], name)


@pytest.mark.parametrize("kind", FLOATS)
def test_conversions_to_floats(kind):
    sources = {name: floats(dtype, 1)[0] for name, dtype in FLOATS.items()}
    sources |= {name: integers(name, 1)[0] for name in ("s8", "u16", "s32", "u32", "s64", "u64")}
    for (name, column), mode in itertools.product(sources.items(), MODES):
        opcode = f"cvt.{mode}.{kind}.{name}"
        expected = rounded(lambda x: gmpy2.mul(x, 1), [column], FLOATS[kind], mode)
        assert_same_bits(apply(opcode, column, dtype=FLOATS[kind]), expected, opcode)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_conversions_to_integers_clamp(kind):
    wholes = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
    column = np.r_[floats(FLOATS[kind], 1)[0], 2 ** np.arange(66, dtype=FLOATS[kind])]
    for name, mode in itertools.product(("s8", "u16", "s32", "u32", "s64", "u64"), wholes):
        dtype = integers(name, 1)[0].dtype
        info = np.iinfo(dtype)
        nan = (info.min or info.max // 2 + 1) if "64" in kind + name else 0
        expected = [
            nan if math.isnan(x) else wholes[mode](min(max(x, info.min), info.max))
            for x in exactly(column)
        ]
        assert apply(f"cvt.{mode}.{name}.{kind}", column, dtype=dtype).tolist() == expected


NAN, TINY = math.nan, 2.0**-140


@pytest.mark.parametrize(
    ("opcode", "operands", "expected"),
    [
        ("min.f32", [[0, -0.0, NAN, 2, NAN], [-0.0, 0, 1, NAN, NAN]], [-0.0, -0.0, 1, 2, NAN]),
        ("max.f64", [[0, -0.0, NAN, 2], [-0.0, 0, 1, 3]], [0, 0, 1, 3]),
        ("max.NaN.f16", [[-0.0, NAN, 2], [0, 1, NAN]], [0, NAN, NAN]),
        ("min.NaN.bf16", [[0, NAN, 2], [-0.0, 1, 3]], [-0.0, NAN, 2]),
        ("copysign.f32", [[-1, 0], [2, -3]], [-2, 3]),
        ("neg.f64", [[0, -2]], [-0.0, 2]),
        ("abs.f32", [[-0.0, -2]], [0, 2]),
        ("mul.rn.ftz.f32", [[TINY, -(2.0**-70)], [2.0**99, 2.0**-70]], [0, -0.0]),
        ("cvt.sat.f32.f32", [[-1, 0.5, 2, NAN]], [0, 0.5, 1, 0]),
        ("cvt.rni.f32.f32", [[-0.5, 1.5, 2.5]], [-0.0, 2, 2]),
        ("ex2.approx.f32", [[0, 3, -math.inf]], [1, 8, 0]),
        ("rcp.approx.f32", [[3]], [float(np.nextafter(np.float32(1 / 3), 0))]),
        ("rcp.approx.ftz.f64", [[3, 2 + 2.0**-30]], [0x155555 / 2**22, 0.5]),
    ],
)
def test_special_cases(opcode, operands, expected):
    dtype = FLOATS[opcode.rpartition(".")[2]]
    assert_same_bits(apply(opcode, *np.array(operands, dtype)), np.array(expected, dtype))


@pytest.mark.parametrize("kind", ["f16", "f32", "f64", "s16", "u32", "s64", "u64"])
def test_comparisons(kind):
    columns = floats(FLOATS[kind], 2) if kind in FLOATS else integers(kind, 2)
    rows = list(zip(*map(exactly, columns), strict=True))
    unordered = np.array([a != a or b != b for a, b in rows])
    expected = {"num": ~unordered, "nan": unordered} if kind in FLOATS else {}
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        expected[name] = np.array([getattr(operator, name)(*row) for row in rows]) & ~unordered
        if kind in FLOATS:
            expected[f"{name}u"] = expected[name] | unordered
    for name, wanted in expected.items():
        text = f"setp.{name}.{kind} c, a, b; selp.b32 r, 1, 0, c"
        assert_same_bits(run(text, *columns, dtype=bool), wanted, name)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def field(bits, a, at, length, signed):
    """As the manual spells it, bit by bit."""
    at, length, top = at % 256, length % 256, bits - 1
    sign = a >> min(at + length - 1, top) & 1 if signed and length else 0
    return sum(
        (a >> at + i & 1 if i < length and at + i <= top else sign) << i for i in range(bits)
    )


def inserted(bits, a, b, at, length):
    for i in range(at % 256, min(at % 256 + length % 256, bits)):
        b = b & ~(1 << i) | (a >> i - at % 256 & 1) << i
    return b


def permuted(a, b, c):
    source = (b << 32 | a).to_bytes(8, "little")
    nibbles = [c >> 4 * i & 15 for i in range(4)]
    chosen = [255 * (source[n - 8] > 127) if n > 7 else source[n] for n in nibbles]
    return int.from_bytes(bytes(chosen), "little")


def bytes_of(a, signed):
    return np.array([a % 2**32], np.uint32).view(np.int8 if signed else np.uint8).astype(int)


ALL_SIZES, SIGNED, BITS = "s16 u16 s32 u32 s64 u64", "s16 s32 s64", "b32 b64"
# Each is a function of the number of bits, and then of the operands. None is unspecified.
INTEGER_OPS = [
    ("add", ALL_SIZES, lambda n, a, b: a + b),
    ("sub", ALL_SIZES, lambda n, a, b: a - b),
    ("mul.lo", ALL_SIZES, lambda n, a, b: a * b),
    ("mul.hi", ALL_SIZES, lambda n, a, b: a * b >> n),
    ("mul.wide", "s16 u16 s32 u32", lambda n, a, b: a * b),
    ("mad.lo", ALL_SIZES, lambda n, a, b, c: a * b + c),
    ("mad.hi", ALL_SIZES, lambda n, a, b, c: (a * b >> n) + c),
    ("div", ALL_SIZES, lambda n, a, b: quotient(a, b) if b else None),
    ("rem", ALL_SIZES, lambda n, a, b: a - b * quotient(a, b) if b else None),
    ("min", ALL_SIZES, lambda n, a, b: min(a, b)),
    ("max", ALL_SIZES, lambda n, a, b: max(a, b)),
    ("abs", SIGNED, lambda n, a: abs(a)),
    ("neg", SIGNED, lambda n, a: -a),
    ("shl", "b16 b32 b64", lambda n, a, b: a << min(b % 2**32, n)),
    ("shr", "u16 s32 u32 s64 u64", lambda n, a, b: a >> min(b % 2**32, n)),
    ("shf.l.wrap", "b32", lambda n, a, b, c: (b << 32 | a) << c % 32 >> 32),
    ("shf.r.clamp", "b32", lambda n, a, b, c: (b << 32 | a) >> min(c, 32)),
    ("bfe", "u32 u64", lambda n, a, b, c: field(n, a, b, c, False)),
    ("bfe", "s32 s64", lambda n, a, b, c: field(n, a, b, c, True)),
    ("bfi", BITS, lambda n, a, b, c, d: inserted(n, a, b, c, d)),
    ("bfind", "s32 u32", lambda n, a: max(a, ~a).bit_length() - 1),
    ("bfind.shiftamt", "u32", lambda n, a: n - a.bit_length() if a else -1),
    ("brev", BITS, lambda n, a: int(f"{a:0{n}b}"[::-1], 2)),
    ("clz", BITS, lambda n, a: n - a.bit_length()),
    ("popc", BITS, lambda n, a: a.bit_count()),
    ("prmt", "b32", lambda n, a, b, c: permuted(a, b, c)),
    ("dp4a.s32", "u32", lambda n, a, b, c: int(bytes_of(a, True) @ bytes_of(b, False)) + c),
    ("cvt.sat.s8", "s32 u64", lambda n, a: min(max(a, -128), 127)),
    ("cvt.s8", "s32 u64", lambda n, a: (a + 128) % 256 - 128),
]


@pytest.mark.parametrize(
    ("name", "kinds", "function"), INTEGER_OPS, ids=[r[0] for r in INTEGER_OPS]
)
def test_integers(name, kinds, function):
    for kind in kinds.split():
        bits, columns = int(kind[1:]), integers(kind, function.__code__.co_argcount - 1)
        kept = 2 * bits if "wide" in name else bits
        actual = apply(f"{name}.{kind}", *columns, dtype=f"u{kept // 8}").tolist()
        for got, *row in zip(actual, *map(exactly, columns), strict=True):
            wanted = function(bits, *row)
            assert wanted is None or got == wanted % 2**kept, (kind, row)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("add.cc.u32 r0, a0, b0; addc.u32 r1, a1, b1", operator.add),
        ("sub.cc.u32 r0, a0, b0; subc.u32 r1, a1, b1", operator.sub),
        (
            "mad.lo.cc.u32 r0, a0, a1, b0; madc.hi.u32 r1, a0, a1, b1",
            lambda a, b: (a >> 32) * (a % 2**32) + b,
        ),
        (
            "lop3.b32 r0, a0, a1, b0, 0xca; mov.b32 r1, 0",
            lambda a, b: (a & a >> 32 | ~a & b) % 2**32,
        ),
    ],
)
def test_pairs_of_words(text, function):
    words = ", ".join({*re.findall(r"\b[abr][01]\b", text), "b1"})
    unpack = "mov.b64 {a0, a1}, a; mov.b64 {b0, b1}, b"
    a, b = integers("u64", 2)
    text = f".reg .b32 {words}; {unpack}; {text}; mov.b64 r, {{r0, r1}}"
    expected = [function(*row) % 2**64 for row in zip(a.tolist(), b.tolist(), strict=True)]
    assert run(text, a, b, dtype=np.uint64).tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("redux.sync.add.u32 r, a, -1", sum(range(32))),
        ("sub.s32 a, a, 9; redux.sync.min.s32 r, a, -1", -9),
        ("shfl.sync.up.b32 b|c, a, 3, 0, -1; vote.sync.ballot.b32 r, c, -1", -8),
        ("setp.lt.u32 c, a, 5; mov.b32 r, 31; @c activemask.b32 r", 31),
        ("cvt.rn.f16x2.f32 r, 0f3F800000, 0f40000000", 0x3C004000),
        ("st.u32 [at], 7; red.inc.u32 [at], 7; red.xor.b32 [at], 5; atom.exch.b32 r, [at], 1", 5),
        ("st.u32 [at], 7; atom.cas.b32 r, [at], 6, 1; ld.u32 r, [at]", 7),
        ("st.u32 [at], 7; atom.cas.b32 r, [at], 7, 2; ld.u32 r, [at]", 2),
        ("st.f32 [at], 0f3F800000; red.add.f32 [at], 0f3F800000; ld.u32 r, [at]", 0x40000000),
        ("isspacep.global b, at; isspacep.shared c, at; xor.pred c, b, c; selp.b32 r, 1, 0, c", 1),
    ],
)
def test_sequences(text, expected):
    assert run(text, np.arange(32), dtype=np.int32).tolist() == [expected] * 32
