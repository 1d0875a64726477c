"""Broad checks of a target against the reference, each in few kernels.

`running()` is a context in which calls go to the target under test.
"""

import functools

import numpy as np
import pytest

import simdfrag as sf
from simdfrag.ir.dtypes import ALL, BFLOAT16, BOOL, FLOAT32, FLOAT64, HALF, INT8
from simdfrag.ir.ops import OPS
from simdfrag.lang.math import apply
from support import any_bits, assert_same_bits, bits, hard_halves, normal, random_programs
from support.unit_cases import cases
from support.units import UNITS


def both(running, call):
    """What `call` gives under `running`, and on the reference target."""
    with running():
        actual = call()
    with sf.target("reference"):
        return actual, call()


def assert_conforms(running, call):
    for i, pair in enumerate(zip(*both(running, call), strict=True)):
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
        return int(dtype is FLOAT64)
    if not op.tabulated or dtype.is_narrow or (dtype is FLOAT32 and op.float32):
        return 0
    return 1 if dtype is FLOAT32 else 4  # NumPy's float64 functions are themselves some ulps off


@sf.kernel
def every_op(a, b, c, mask, *, names):
    rows = [OPS[name] for name in names]
    return [apply(op.name, (mask if op.name == "where" else a, b, c)[: op.arity]) for op in rows]


def check_every_op(running, dtype):
    args = operands(dtype, 3)
    mask = any_bits(np.random.default_rng(2), len(args[0]), bool)
    rows = [op for op in OPS.values() if dtype.kind in op.kinds]
    for tabulated in {op.tabulated for op in rows}:  # together they pass the limit on operands
        names = tuple(op.name for op in rows if op.tabulated == tabulated)
        results = both(running, lambda names=names: every_op(*args, mask, names=names))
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


def check_every_cast(running, dtype):
    (x,) = operands(dtype, 1)
    if dtype in (FLOAT32, FLOAT64):  # the ties of half, and their neighbours
        halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(dtype.numpy)
        ties = (halves[1:] + halves[:-1]) / 2
        x = np.concatenate([x, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    assert_conforms(running, lambda: every_cast(x))


COMPARISONS = (sf.less, sf.less_equal, sf.greater, sf.greater_equal, sf.equal, sf.not_equal)


def choices(x, compare):
    """Those that a compiler may take for a minimum or a maximum, or for `x` itself."""
    return [
        chosen
        for limit in (0.0, -0.0)
        for zero in (0.0, -0.0)
        for chosen in (sf.where(compare(x, limit), x, zero), sf.where(compare(x, limit), zero, x))
    ]


@sf.kernel
def choose_zeros(x, *, first):
    return [chosen for compare in COMPARISONS[first : first + 2] for chosen in choices(x, compare)]


@sf.program
def choose_zeros_by_lane(x, out):
    for i in sf.range(x.shape[0]):
        for k, compare in enumerate(COMPARISONS):
            for row, chosen in enumerate(choices(x[i], compare)):
                out[k, row, i] = chosen


def check_signed_zeros(running, dtype):
    x = np.array([0, -0.0, 1, -1, np.nan], dtype.numpy)

    def run():
        out = np.ones((len(COMPARISONS), 8, len(x)), x.dtype)
        choose_zeros_by_lane[1](x, out)
        return [out, *(each for first in (0, 2, 4) for each in choose_zeros(x, first=first))]

    assert_conforms(running, run)


def half_ops(a, b, c):
    return a + b, a - b, a * b, sf.mac(a, b, c), a * b + c, (a + b).astype(sf.float32)


@sf.program
def half_ops_by_lane(a, b, c, out):
    for i in sf.range(a.shape[0]):
        for row, value in enumerate(half_ops(a[i], b[i], c[i])):
            out[row, i] = value.astype(sf.float32).astype(sf.half)


def check_hard_halves(running):
    rng = np.random.default_rng(3)
    a, b, c = (hard_halves(rng, 200_003) for _ in range(3))
    assert_conforms(running, lambda: sf.kernel(half_ops)(a, b, c))
    out = np.zeros((6, len(a)), np.float16)
    with running():
        half_ops_by_lane[1](a, b, c, out)
    with sf.target("reference"):
        assert_same_bits(out, np.array(sf.kernel(half_ops)(a, b, c), np.float16))


def check_hard_bfloat16_macs(running):
    """Short products, so that many are ties, of every size. Addends are near them or far below."""
    rng, count = np.random.default_rng(5), 100_003
    exponents = rng.integers(-80, 66, (2, count))
    below = np.where(rng.random(count) < 0.5, *rng.integers([[-9], [9]], [[9], [160]], (2, count)))
    exponents = np.array([*exponents, exponents.sum(axis=0) - below])
    with np.errstate(over="ignore"):
        a, b, c = np.ldexp(rng.integers(-40, 41, (3, count)), exponents).astype(sf.bfloat16)
    assert_conforms(running, lambda: [sf.mac(a, b, c)])


def check_dot(running, accum):
    x, y = normal(1, 20_011), normal(2, 20_011)
    lengths = (1, 5, 63, 129, len(x))
    assert_conforms(running, lambda: [sf.dot(x[:n], y[:n], accum) for n in lengths])
    assert_conforms(running, lambda: [sf.dot(x[:99], y[:99], accum, lanes=2)])


# A compiler unrolls each depth in its own way. Each set is one program, and has some of every size.
DEPTHS = [tuple(range(first, 129, 8)) for first in range(1, 9)]


@sf.program
def chains(a, b, dots, products, *, depths):
    """Sums in the type of the outputs, starting from what they hold."""
    for i, depth in enumerate(depths):
        dots[i] = sf.dot(a.load((0, 0), depth), a.load((1, 0), depth), dots[i])
        left, right = a.load((0, 0), (4, depth)), b.load((0, 0), (depth, 64))
        products.store((i, 0, 0), sf.mma(left, right, products.load((i, 0, 0), (4, 64))))


def check_depths(running, accumulator, depths):
    a, b = normal(5, (4, 128)), normal(6, (128, 64))

    def run():
        outs = [normal(7, (len(depths), *shape), accumulator.numpy) for shape in ((), (4, 64))]
        chains[1](a, b, *outs, depths=depths)
        return outs

    for name, actual, expected in zip(("dot", "mma"), *both(running, run), strict=True):
        for depth, *pair in zip(depths, actual, expected, strict=True):
            assert_same_bits(*pair, note=f"{name} of depth {depth}")


def check_depths_by_turns(running, turn, start=0):
    """For a CPU, whose compiler is slow: one accumulator for each set, starting with either."""
    check_depths(running, (HALF, FLOAT32)[(start + turn) % 2], DEPTHS[turn])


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


def check_tiles(running, dtype):
    x = (normal(4, (21, 23), np.float64) * 5).astype(dtype.numpy)

    def run(table, indices=(20, -21, 3, 3, -1, 0)):
        out = np.zeros((4, 12, 18, 37), dtype.numpy)
        across_lanes[4](table, np.array(indices), out)
        return out

    assert_conforms(running, lambda: [run(x), run(np.asfortranarray(x)), run(x[::-1])])
    with running(), pytest.raises(IndexError, match="21"):
        run(x, (0, 1, 2, 21))


# Between them: both accumulators, every kind of input, and a result of 13 bits.
TENSOR_CORES = ["hopper-bf16-f32", "volta-f16-f16", "ampere-tf32-f32", "ada-f8-f32"]


def check_tensor_core(running, name):
    unit = UNITS[name]
    assert_conforms(running, lambda: [unit.mma(*cases(unit))])


def check_random_program(running, seed):
    program, grid, arguments = random_programs.make(seed)
    with sf.target("reference"):
        x, y, scale, *blank = arguments()

    def launch():
        outs = [array.copy() for array in blank]
        program[grid](x, y, scale, *outs)
        return outs

    assert_conforms(running, launch)


def _vectors(name, check, parameter, values):
    return {
        f"{name}-{getattr(value, 'dtype', value)}": functools.partial(check, **{parameter: value})
        for value in values
    }


VECTORS = {
    **_vectors("dot", check_dot, "accum", [np.float16(0.5), np.float32(0.5)]),
    "hard_halves": check_hard_halves,
    "hard_bfloat16_macs": check_hard_bfloat16_macs,
    **_vectors("tiles", check_tiles, "dtype", [HALF, BFLOAT16, FLOAT32, FLOAT64, INT8]),
    **{
        f"depths_from_{depths[0]}-{accumulator}": functools.partial(
            check_depths, accumulator=accumulator, depths=depths
        )
        for accumulator in (HALF, FLOAT32)
        for depths in DEPTHS
    },
    **_vectors("tensor_core", check_tensor_core, "name", TENSOR_CORES),
    **_vectors("signed_zeros", check_signed_zeros, "dtype", [t for t in ALL if t.is_float]),
    **_vectors("every_op", check_every_op, "dtype", ALL),
    **_vectors("every_cast", check_every_cast, "dtype", ALL),
    **_vectors("random_program", check_random_program, "seed", range(6)),
}
"""All of the above, the most telling first. Each takes `running`."""
