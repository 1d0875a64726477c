"""The calls whose result bits a release pins. They use only the public names of 0.1.

A group is a generator of (case, result) for one element type. The first word of a case is the op
that it pins. A recorded case never changes: to pin more, add a case and record it from a release.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from release import inputs
from release.inputs import flipped, integers, is_float, mask, near_one, operands, strided, values

import simdfrag as sf
from simdfrag import bfloat16, float8_e4m3fn, float8_e5m2, float32, float64, half, int8, int32

BUILT_IN = (half, bfloat16, float32)
FLOATS = (*BUILT_IN, float64, float8_e4m3fn, float8_e5m2)
INTEGERS = (int8, sf.int16, int32, sf.int64, sf.uint8, sf.uint16, sf.uint32, sf.uint64)
TYPES = (*FLOATS, *INTEGERS, sf.bool_)

# Past a block of 4096 with a tail, and past the 131,072 terms that a row keeps between passes.
LONG, LONGER = 3 * 4096 + 77, 33 * 4096 + 5

# The public names that no case is named after, and why.
EXEMPT = {
    "the case `program` uses it": "Carry Memory num_programs program_id range scratch when",
    "a class": "Kernel Program CompileError TraceError",
    "an element type": "half float16 bfloat16 float32 float64 float8_e4m3fn float8_e5m2 bool_ "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    "a module": "accuracy cuda",
    "a setting": "target targets current_target get_num_threads set_num_threads",
    "the stored files pin it": "save load",
}


class Group(NamedTuple):
    cases: Callable
    dtype: type
    quick: bool  # whether `make test` runs it

    def digests(self, amend=lambda case, result: result):
        found = {}
        for case, result in self.cases(self.dtype):
            assert case not in found, case
            found[case] = digest(amend(case, result))
        return found


GROUPS = {}

# On the reference each of these takes seconds, so there `make test` leaves them out.
SLOW_TO_INTERPRET = {
    *("reductions-float16", "reductions-bfloat16", "long_reductions-float32"),
    *("rows-float16", "rows-bfloat16", "long_rows-float32"),
}


def group(quick=(), wide=()):
    """Registers a group for each type. A call that is not built in costs a compile."""

    def register(cases):
        for dtype in (*quick, *wide):
            GROUPS[f"{cases.__name__}-{name(dtype)}"] = Group(cases, dtype, dtype in quick)
        return cases

    return register


def name(dtype):
    return np.dtype(dtype).name


def size(shape):
    return "x".join(map(str, shape))


def others(*types):
    return tuple(dtype for dtype in TYPES if dtype not in types)


def digest(result):
    """The type, the shape and a hash of the bits, in which all NaNs are one."""
    if isinstance(result, str):
        return f"str {hashlib.sha256(result.encode()).hexdigest()[:16]}"
    array = np.asarray(result)
    bits = array.view(f"u{array.itemsize}")
    if is_float(array.dtype):
        with np.errstate(all="ignore"):
            bits = np.where(np.isnan(array), np.iinfo(bits.dtype).max, bits)
    data = bits.astype(f"<u{array.itemsize}", copy=False).tobytes()
    return f"{array.dtype.name}[{size(array.shape)}] {hashlib.sha256(data).hexdigest()[:16]}"


# Lane-wise ops

# By the kinds of type that they take and the number of operands. A float's pow comes from libm.
LANEWISE = {
    ("fiub", 1): "abs ceil floor trunc",
    ("fiu", 1): "negative relu",
    ("f", 1): "reciprocal sqrt rint isnan isinf isfinite",
    ("iub", 1): "invert",
    ("fiub", 2): "add multiply minimum maximum fmin fmax "
    "equal not_equal less less_equal greater greater_equal",
    ("fiu", 2): "subtract",
    ("f", 2): "divide",
    ("iu", 2): "floor_divide remainder left_shift right_shift pow",
    ("iub", 2): "bitwise_and bitwise_or bitwise_xor",
    ("fiub", 3): "clip",
    ("fiu", 3): "mac fma",
}
OWN = {
    **{op: getattr(sf, op) for op in ("exp", "log", "tanh", "erf", "sigmoid", "silu", "gelu")},
    "gelu tanh": functools.partial(sf.gelu, approximate="tanh"),
    "rsqrt": sf.rsqrt,
}
TABLED = {op: getattr(sf, op) for op in ("exp2", "expm1", "log2", "log1p", "sin", "cos", "tan")}


def lanewise_ops(dtype):
    kind = "f" if is_float(dtype) else np.dtype(dtype).kind
    return [(op, n) for (kinds, n), ops in LANEWISE.items() if kind in kinds for op in ops.split()]


@group(quick=(*BUILT_IN, sf.bool_))
def lanewise(dtype):
    columns = {1: [inputs.domain(dtype)], 2: operands(2, dtype), 3: operands(3, dtype)}
    for op, count in lanewise_ops(dtype):
        yield op, getattr(sf, op)(*columns[count])
    a, b = columns[2]
    yield "where", sf.where(mask(0, a.shape), a, b)
    x, y = values(0, (3, 5, 37), dtype), values(1, (5, 1), dtype)
    yield "add broadcast", sf.add(x, y)
    yield "multiply strided", sf.multiply(strided(x), flipped(x))
    yield "maximum out", sf.maximum(x, y, out=strided(x))


@sf.kernel
def every_lanewise_op(*columns):
    return [getattr(sf, op)(*columns[:count]) for op, count in lanewise_ops(columns[0].dtype)]


@group(quick=(int32,), wide=others(int32))
def fused_lanewise(dtype):
    results = every_lanewise_op(*operands(3, dtype))
    yield from zip((op for op, _ in lanewise_ops(dtype)), results, strict=True)


# A change of one ulp in a high coefficient moves a few results in a million. Either way, for each
# coefficient of float32's exp, it moves that of one of these.
SENSITIVE = (
    0xBE8F9CF4, 0xBE8F9592, 0xBE915FAB, 0xBE91645C, 0xBE922B78,
    0xBE945AEF, 0xBE947BBA, 0xBE92B0E9, 0xBE990307, 0xBE95A038,
)  # fmt: skip


@group(quick=BUILT_IN)
def functions(dtype):
    x = inputs.domain(dtype)
    for case, function in (OWN if dtype is float32 else OWN | TABLED).items():
        yield case, function(x)
    if dtype is float32:
        yield "exp sensitive", sf.exp(np.array(SENSITIVE, np.uint32).view(float32))


@group(wide=(half, float32, float64, float8_e4m3fn, float8_e5m2))
def fused_functions(dtype):
    chosen = {float32: OWN, float64: {"rsqrt": sf.rsqrt}}.get(dtype, OWN | TABLED)
    listed = tuple(chosen.values())
    results = sf.kernel(lambda x: [function(x) for function in listed])(inputs.domain(dtype))
    yield from zip(chosen, results, strict=True)


@group(wide=(float32,))
def dense_functions(dtype):
    """Every 127th float from 1/16 to 16, and its negative."""
    magnitudes = np.arange(0x3D800000, 0x41800000, 127, dtype=np.uint32)
    x = np.concatenate([magnitudes, magnitudes | 1 << 31]).view(dtype)
    for case, function in OWN.items():
        yield case, function(x)


@group(quick=BUILT_IN)
def mixed_types(dtype):
    x = values(0, 301, dtype)
    for other in BUILT_IN:
        y = values(1, 301, other)
        yield f"astype {name(other)}", sf.astype(inputs.domain(dtype), other)
        yield f"mac {name(other)}", sf.mac(x, x[::-1], y)
        for op in ("add", "subtract", "multiply"):
            yield f"{op} {name(other)}", getattr(sf, op)(x, y)
    yield "astype float64", sf.astype(inputs.domain(dtype), float64)
    yield "astype from float64", sf.astype(inputs.domain(float64), dtype)
    yield "astype bool", sf.astype(inputs.domain(dtype), sf.bool_)
    yield "multiply scalar", sf.multiply(x, 0.1)
    yield "divide scalar", sf.divide(3, x)
    yield "mac scalars", sf.mac(x, 0.3, -7)
    yield "clip scalars", sf.clip(x, -0.7, 1.1)
    yield "clip max", sf.clip(x, max=1.1)


CASTS = list(itertools.product(TYPES, (False, True)))


@sf.kernel
def every_cast(x):
    return [sf.astype(x, to, saturate=saturate) for to, saturate in CASTS]


@group(quick=(float32,), wide=others(float32))
def casts(dtype):
    for (to, saturate), result in zip(CASTS, every_cast(inputs.domain(dtype)), strict=True):
        yield f"astype {name(to)}" + " saturate" * saturate, result


@group(quick=(half,), wide=(float32, int8))
def choices(dtype):
    (a, b), x = operands(2, dtype), values(0, (5, 37), dtype)
    keep = mask(0, (5, 37))
    yield "mask_where", sf.mask_where(x, keep, values(1, 37, dtype))
    yield "mask_fill", sf.mask_fill(x, keep, 3)
    yield "switch", sf.switch(integers(0, (5, 37), 0, 3), [x, x[::-1], x[0]])
    yield "equal epsilon", sf.equal(a, b, epsilon=1)
    yield "not_equal epsilon", sf.not_equal(a, b, epsilon=1)
    yield "bitcast", sf.bitcast(x, np.dtype(f"u{x.itemsize}"))


# Reductions

# Each is a shape, the axis, and how the array is laid out.
WALKS = [
    *(((n,), None, np.asarray) for n in (1, 63, 65, 4096, LONG)),
    ((5, 131), 1, np.asarray),
    ((5, 131), None, flipped),
    ((131, 19), 0, np.asarray),
    ((70, 3), 0, np.asarray),
    ((3, 67), 1, strided),
    ((3, 5, 21), (0, 2), np.asarray),
]
LONG_WALKS = [
    ((LONGER,), None, np.asarray),
    ((2, LONG), 1, strided),
    ((4096 + 70, 17), 0, np.asarray),
    ((70, 131), 0, np.asarray),
    ((3, 40, 50), (1, 2), flipped),
]
REDUCTIONS = "sum prod min max any all mean var std norm argmax argmin"


def arrays(walks, dtype, make=values):
    for shape, axis, layout in walks:
        label = f"{size(shape)} axis={axis}" + f" {layout.__name__}" * (layout is not np.asarray)
        yield label, layout(make(0, shape, dtype)), axis


def reduce_each(ops, walks, dtype):
    for op in ops.split():
        for label, x, axis in arrays(walks, dtype, near_one if op == "prod" else values):
            yield f"{op} {label}", getattr(sf, op)(x, axis=axis)


def special_rows(dtype):
    """Rows of ordinary values, each with one edge among them, and rows of nothing but that edge."""
    edges = inputs.edges(dtype)
    x = values(0, (len(edges), 21), dtype)
    x[:, 17] = edges
    return np.concatenate([x, np.repeat(edges[:, None], 21, axis=1)])


@group(quick=BUILT_IN)
def reductions(dtype):
    yield from reduce_each(REDUCTIONS, WALKS, dtype)
    for label, x, axis in arrays([w for w in WALKS if w[0][0] < 4096], dtype):
        if not isinstance(axis, tuple):
            yield f"cumsum {label}", sf.cumsum(x, axis)
    for op in (*REDUCTIONS.split(), "cumsum"):
        yield f"{op} edges", getattr(sf, op)(special_rows(dtype), axis=1)
    x = values(1, (3, 131), dtype)
    yield "sum keepdims", sf.sum(x, 1, keepdims=True)
    yield "sum empty", sf.sum(x[:, :0], 1)
    yield "any zeros", sf.any(np.triu(x[:, :2]), 1)
    yield "all zeros", sf.all(np.triu(x[:, :2]), 1)
    yield "var ddof", sf.var(x, 1, ddof=1)
    yield "std ddof", sf.std(x, 1, ddof=1)
    if dtype is half:
        for label, x, axis in arrays(WALKS, dtype):
            yield f"sum {label} accumulate=half", sf.sum(x, axis, accumulate=half)


@group(quick=(float32,), wide=(half,))
def long_reductions(dtype):
    yield from reduce_each("sum var argmax", LONG_WALKS, dtype)


@group(wide=(float32,))
def other_long_reductions(dtype):
    yield from reduce_each("prod min max any all mean std norm argmin", LONG_WALKS, dtype)
    yield "sum past 256 blocks", sf.sum(values(0, 257 * 4096 + 3, dtype))
    yield "cumsum long", sf.cumsum(values(0, 4096 + 77, dtype))


@group(wide=(float64, float8_e4m3fn, int8, sf.bool_))
def reductions_of_other_types(dtype):
    yield from reduce_each(REDUCTIONS, [((3, 131), 1, np.asarray)], dtype)
    yield from reduce_each("sum", [((LONG,), None, np.asarray), ((131, 19), 0, np.asarray)], dtype)
    yield "cumsum", sf.cumsum(values(0, (3, 67), dtype), 1)


@group(wide=(half,))
def reduction_options(dtype):
    x, factors = values(0, (3, 4096 + 131), dtype), near_one(0, (3, 131), dtype)
    for op in ("sum", "mean", "var", "std", "norm"):
        yield f"{op} dtype=float32", getattr(sf, op)(x, axis=1, dtype=float32)
    yield "sum accumulate=float64", sf.sum(x, 1, accumulate=float64)
    yield "prod dtype=float32", sf.prod(factors, 1, float32)
    yield "prod accumulate=half", sf.prod(factors, 1, accumulate=half)
    yield "cumsum dtype=float32", sf.cumsum(x[:, :131], 1, float32)
    yield "cumsum accumulate=half", sf.cumsum(x[:, :131], 1, accumulate=half)


# Products


@group(quick=BUILT_IN, wide=(float64, int8))
def dots(dtype):
    accumulators = {half: [float32(1), half(1)], bfloat16: [float32(1)], float32: [float32(1)]}
    for accum in [0, *accumulators.get(dtype, [])]:
        kind = type(accum).__name__
        for n in (1, 63, 65, 4096, LONG):
            x, y = values(0, n, dtype), values(1, n, dtype)
            yield f"dot {n} {kind}", sf.dot(x, y, accum)
        yield f"dot strided {kind}", sf.dot(strided(x), y, accum)
        for lanes in (1, 2):
            yield f"dot lanes={lanes} {kind}", sf.dot(x[:131], y[:131], accum, lanes=lanes)


def matrices(m, k, n, dtype):
    return values(0, (m, k), dtype), values(1, (k, n), dtype)


@group(quick=BUILT_IN, wide=(float64, float8_e4m3fn, int32))
def products(dtype):
    for shape in [(1, 1, 1), (7, 19, 21)]:
        yield f"matmul {size(shape)}", sf.matmul(*matrices(*shape, dtype))
    a, b = matrices(7, 19, 21, dtype)
    for left, right in [(flipped, np.asarray), (np.asarray, flipped), (strided, strided)]:
        yield f"matmul {left.__name__} {right.__name__}", sf.matmul(left(a), right(b))
    yield "matmul vector matrix", sf.matmul(a[0], b)
    yield "matmul matrix vector", sf.matmul(a, b[:, 0])
    yield "matmul vector vector", sf.matmul(a[0], b[:, 0])
    yield "matmul batches", sf.matmul(values(2, (2, 1, 3, 5), dtype), values(3, (2, 5, 4), dtype))
    yield "matmul no depth", sf.matmul(a[:, :0], b[:0])
    yield "linear", sf.linear(a, b.T.copy())
    yield "linear bias", sf.linear(a, b.T.copy(), b[0])
    yield "linear vector", sf.linear(a[0], b.T.copy(), b[0])
    if dtype in BUILT_IN:
        yield "matmul dtype=float32", sf.matmul(a, b, dtype=float32)
        yield "dot matrices", sf.dot(a, b, float32(1))
    if dtype is half:
        yield "matmul accumulate=half", sf.matmul(a, b, accumulate=half)
        yield "linear accumulate=half", sf.linear(a, b.T, b[0], accumulate=half)


@group(quick=(float32,), wide=(half,))
def deep_products(dtype):
    """A CPU packs at most 512 of k at a time."""
    a, b = matrices(3, 531, 5, dtype)
    yield "matmul", sf.matmul(a, b, dtype=float32)
    yield "matmul vector", sf.matmul(a[0], b, dtype=float32)
    yield "linear", sf.linear(a, b.T.copy(), b[0])


@group(wide=(half, float32))
def large_products(dtype):
    for shape in [(3, 9, 531), (101, 9, 35)]:
        a, b = matrices(*shape, dtype)
        yield f"matmul {size(shape)}", sf.matmul(a, b)
        yield f"matmul {size(shape)} flipped", sf.matmul(flipped(a), flipped(b))
    a, b = matrices(1, 9, 4096 + 35, dtype)
    yield "matmul wide vector", sf.matmul(a[0], b)
    a, b = matrices(3, 531, 5, dtype)
    yield "matmul deep flipped", sf.matmul(flipped(a), flipped(b))
    yield "matmul accumulate=float64", sf.matmul(a[:, :40], b[:40], accumulate=float64)
    yield "matmul with bfloat16", sf.matmul(a[:, :40], values(2, (40, 5), bfloat16))


# Rows. In float64, those that take exp or log take libm's.


def softmaxes(walks, dtype):
    for label, x, axis in arrays(walks, dtype):
        yield f"logsumexp {label}", sf.logsumexp(x, axis)
        if isinstance(axis, int) or x.ndim == 1:
            yield f"softmax {label}", sf.softmax(x, axis or 0)
            yield f"softmax {label} mask", sf.softmax(x, axis or 0, mask=mask(0, x.shape))
            yield f"log_softmax {label}", sf.log_softmax(x, axis or 0)


def norms(shapes, dtype):
    for shape in shapes:
        x = values(0, shape, dtype)
        weight, bias = (values(seed, shape[-1], dtype) for seed in (1, 2))
        yield f"layer_norm {size(shape)}", sf.layer_norm(x)
        yield f"layer_norm {size(shape)} weight bias", sf.layer_norm(x, weight, bias)
        yield f"rms_norm {size(shape)}", sf.rms_norm(x)
        yield f"rms_norm {size(shape)} weight", sf.rms_norm(x, weight)


@group(quick=BUILT_IN)
def rows(dtype):
    built_in = [walk for walk in WALKS if walk[2] is not flipped]  # that one costs a compile
    yield from softmaxes(WALKS if dtype is float32 else built_in, dtype)
    yield from norms([(1,), (2, 3, 63), (3, 131), (LONG,)], dtype)
    for op in ("softmax", "log_softmax", "layer_norm", "rms_norm"):
        yield f"{op} edges", getattr(sf, op)(special_rows(dtype))
    yield "logsumexp edges", sf.logsumexp(special_rows(dtype), 1, keepdims=True)
    x = values(0, (3, 67), dtype)
    yield "softmax spread", sf.softmax(values(0, (3, 67), dtype, exponents=(0, 7)))
    yield "layer_norm strided eps", sf.layer_norm(strided(x), eps=0.3)
    yield "rms_norm flipped eps", sf.rms_norm(flipped(x), eps=0.3)


@group(quick=(float32,), wide=(half,))
def long_rows(dtype):
    yield from softmaxes(LONG_WALKS[:1], dtype)
    yield from norms([(LONGER,), (65, 19)], dtype)


@group(wide=(float32,))
def long_columns(dtype):
    yield from softmaxes(LONG_WALKS[1:], dtype)


@group(wide=(half, float64, float8_e4m3fn))
def row_options(dtype):
    x, row = values(0, (3, 131), dtype), values(1, 131, dtype)
    yield "layer_norm bias", sf.layer_norm(x, bias=row)
    yield "layer_norm float32 weight", sf.layer_norm(x, values(2, 131, float32))
    yield "rms_norm weight bias", sf.rms_norm(x, row, row[::-1])
    if dtype is float8_e4m3fn:
        yield from softmaxes([((3, 131), 1, np.asarray)], dtype)


def heads(queries, keys, features, outputs, dtype):
    shapes = (queries, features), (keys, features), (keys, outputs)
    return [values(seed, shape, dtype, exponents=(-4, 1)) for seed, shape in enumerate(shapes)]


@group(quick=BUILT_IN, wide=(float8_e4m3fn,))
def attention(dtype):
    """Keys come in blocks of 64."""
    q, k, v = heads(3, 131, 9, 5, dtype)
    keep = mask(0, (3, 131))
    keep[1, :64] = keep[2] = False
    yield "attention", sf.attention(q, k, v)
    yield "attention mask scale", sf.attention(q, flipped(k), strided(v), keep, scale=0.7)
    yield "attention causal", sf.attention(q, k[:7], v[:7], causal=True)


@group(wide=(half, float32))
def large_attention(dtype):
    q, k, v = heads(70, 70, 5, 3, dtype)
    yield "attention causal mask", sf.attention(q, k, v, mask(0, (70, 70)), causal=True)
    yield "attention many queries", sf.attention(*heads(135, 5, 3, 3, dtype))
    yield "attention many features", sf.attention(*heads(2, 66, 131, 3, dtype))
    yield "attention many outputs", sf.attention(*heads(2, 5, 3, 259, dtype))
    yield "attention batches", sf.attention(values(3, (2, 2, 3, 5), dtype), k[:9], v[:9])


# Shapes, indices and new arrays


@group(quick=BUILT_IN, wide=(float64, int8))
def shapes(dtype):
    x, indices = values(0, (3, 5, 19), dtype), integers(0, (2, 4), -3, 3)
    yield "reshape", sf.reshape(flipped(x), (-1, 15))
    yield "transpose", sf.transpose(x, (1, 2, 0))
    yield "broadcast_to", sf.broadcast_to(x[:, :1], (2, 3, 4, 19))
    yield "copy", sf.copy(strided(x))
    yield "tile", sf.tile(x, (2, 1, 3))
    yield "gather", sf.gather(x[0], indices)
    yield "repeat counts", sf.repeat(x, np.array([2, 0, 1]), 0)
    for axis in (None, 0, 2):
        yield f"concat axis={axis}", sf.concat([x, x[::-1]], axis)
        yield f"take axis={axis}", sf.take(x, indices, axis)
        yield f"repeat axis={axis}", sf.repeat(x, 2, axis)
    yield "zeros", sf.zeros((2, 3), dtype)
    yield "full", sf.full((2, 3), 2.7 if is_float(dtype) else 2, dtype)
    yield "arange", sf.arange(-100, 100, 3, dtype)
    if is_float(dtype):
        yield "arange fractions", sf.arange(0.1, 500, 0.1, dtype)
    for spec in ("", "#x", "b", ".3f"):
        yield f"format {spec!r}", sf.format(x[0, :2], spec)


@group(quick=BUILT_IN, wide=(float64, float8_e4m3fn))
def random(dtype):
    x = values(0, (3, 1500), dtype)
    for seed in (0, 2**64 - 1):
        yield f"uniform seed={seed}", sf.uniform(4500, seed=seed, dtype=dtype)
        yield f"normal seed={seed}", sf.normal(4500, seed=seed, dtype=dtype)
        yield f"dropout seed={seed}", sf.dropout(x, 0.1, seed=seed)
    yield "uniform bounds", sf.uniform((3, 67), -0.1, 3, seed=7, dtype=dtype)
    yield "normal mean std", sf.normal((3, 67), 1, 0.02, seed=7, dtype=dtype)
    yield "dropout flipped unscaled", sf.dropout(flipped(x), 0.6, seed=7, rescale=False)
    stochastic = functools.partial(sf.astype, rounding="stochastic", seed=7)
    for source in (float32, bfloat16):
        (y,) = operands(1, source)
        yield f"astype stochastic from {name(source)}", stochastic(y, dtype)
    if dtype is float8_e4m3fn:
        yield "astype stochastic saturate", stochastic(y, dtype, saturate=True)


# Fragments, tiles, kernels and programs


def across_lanes(a, b, t, u):
    wide = np.promote_types(a.dtype, float32 if is_float(a.dtype) else int32).type
    yield "sum lanes", a.sum()
    yield "sum rows", t.sum(axis=1)
    yield "dot", sf.dot(a, b, wide(1))
    yield "mma", sf.mma(t, u)
    yield "interleave", sf.interleave(a, b)
    yield "dot own type", sf.dot(a, b, a[0])
    yield "mma own type", sf.mma(t, u, u[:3])
    yield "sum columns", t.sum(axis=0, keepdims=True)
    yield "sum tile", t.sum()
    yield "prod lanes", a.prod()
    yield "min lanes", a.min()
    yield "max rows", t.max(axis=1)
    yield "any lanes", (a > b).any()
    yield "all rows", (t > -3).all(axis=1)
    yield "concat", sf.concat([a[3:], b[::-2]])
    yield "Array shuffle replace", a.shuffle([18, 0, 0, 7]).replace(1, b[2])
    yield "Array operators", -(a * b + a) - abs(b)
    yield "Tile transpose broadcast", t.T * u[:, :1]


def fragments(dtype):
    a, b = (sf.Array[dtype, 19](values(seed, 19, dtype)) for seed in range(2))
    t, u = matrices(3, 11, 5, dtype)
    return a, b, sf.Tile[dtype, 3, 11](t), sf.Tile[dtype, 11, 5](u)


@group(quick=(half,))
def eager_basics(dtype):
    yield from itertools.islice(across_lanes(*fragments(dtype)), 5)


@group(wide=(half, float32, int8))
def eager(dtype):
    yield from across_lanes(*fragments(dtype))
    yield "Array iota", sf.Array[dtype, 19].iota()
    yield (
        "gather",
        sf.gather(values(0, (4, 9), dtype), sf.Array[int32, 2]([-1, 2]), lanes=7, start=4),
    )


@sf.kernel
def traced_across_lanes(a, b, t, u):
    return [result for _, result in across_lanes(a, b, t, u)]


@group(quick=(half,), wide=(bfloat16, float32, float64, int8))
def traced(dtype):
    arguments = fragments(dtype)
    with sf.target("reference"):
        cases = [case for case, _ in across_lanes(*arguments)]
    yield from zip(cases, traced_across_lanes(*arguments), strict=True)


@sf.kernel
def formulas(x, y, s):
    wide = x.astype(float32)
    return (
        x * y + x,
        sf.mac(x, y, sf.mac(y, y, x)),
        x + (y - x) * (1 - s),
        sf.sqrt(x * x + y**2) / 3,
        sf.where(x < y, x * 0, y + 0),
        (wide * sf.sigmoid(wide * 1.702)).astype(x.dtype),
    )


@sf.program
def running_rows(x, w, out, scale, *, lanes=16):
    """Loops with tails, carried values, a branch, scratch memory and a tile product."""
    row = sf.num_programs(0) - 1 - sf.program_id(0)
    total = sf.Carry(sf.Array[x.dtype, lanes].zeros())
    product = sf.Carry(sf.Tile[float32, 2, lanes].zeros())
    kept = sf.scratch(x.dtype, lanes)
    for i in sf.range(0, x.shape[1], lanes):
        part = x.load((row, i), lanes, fill=1)
        total.value = sf.mac(part, scale, total.value)
        with sf.when(part[0] > 0):
            kept.store(0, kept.load(0, lanes) + part)
    for k in sf.range(0, x.shape[1], 4):
        product.value = sf.mma(x.load((row, k), (2, 4)), w.load((k, 0), (4, lanes)), product.value)
    out.store((0, row, 0), total.value.astype(float32))
    out.store((1, row, 0), kept.load(0, lanes).astype(float32))
    out.store((2, row, 0), product.value.sum(axis=0))


@group(quick=(half,), wide=(bfloat16, float32))
def kernels_and_programs(dtype):
    for i, result in enumerate(formulas(*operands(2, dtype), 0.3)):
        yield f"kernel {i}", result
    x, w = matrices(3, 75, 13, dtype)
    out = np.zeros((3, 3, 13), float32)
    running_rows[3](x, w, out, 0.3)
    yield "program", out
