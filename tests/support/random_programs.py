"""Seeded random programs with loops, branches, tails, mixed types and scalar arithmetic."""

import random

import numpy as np

import simdfrag as sf
from support import any_bits, normal

FLOATS = [sf.half, sf.half, sf.bfloat16, sf.float32, sf.float64, sf.float8_e4m3fn, sf.float8_e5m2]
TYPES = [*FLOATS, sf.int8, sf.uint16, sf.int32, sf.uint32, sf.int64]
STORED = [*TYPES, *[sf.float64] * 4]
SHAPES = [(1,), (3,), (8,), (13,), (64,), (70,), (2, 9), (5, 16), (3, 1)]
# Too wide to unroll. Most of them end in a vector of one lane.
WIDE_SHAPES = [(273,), (18, 33), (33, 18), (3, 129), (41, 9), (17, 17)]
STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a - b,
    lambda a, b, c: a * b,
    lambda a, b, c: a / b,
    lambda a, b, c: sf.mac(a, b, c),
    lambda a, b, c: sf.where(a < b, c, -a),
    lambda a, b, c: sf.fmax(a, sf.minimum(b, c)),
    lambda a, b, c: sf.sqrt(abs(a)),
    lambda a, b, c: sf.floor(a) * 1,
    lambda a, b, c: sf.tanh(a.astype(sf.half)),
    lambda a, b, c: sf.exp(sf.clip(a.astype(sf.float32), -3, 3)),
    lambda a, b, c: a.astype(sf.int16) // b.astype(sf.int8) ^ c.astype(sf.int32) >> 1,
    lambda a, b, c: a[..., ::-1] + b.sum(-1, keepdims=True).reshape(-1)[0],
    lambda a, b, c: a - b.max(),
    lambda a, b, c: a.astype(sf.float32).T.reshape(a.shape),
    lambda a, b, c: abs(a.astype(sf.int16)).astype(sf.int64).bitcast(sf.float64),
]
# Of small integers. Python and int64 agree on all of these.
SCALAR_STEPS = [
    lambda i, j: i + j,
    lambda i, j: i - 3 * j,
    lambda i, j: i * j,
    lambda i, j: i // (abs(j) + 1),
    lambda i, j: -i % (abs(j) + 2),
    lambda i, j: (i << 2) ^ (j >> 1),
    lambda i, j: i**2 | j & 5,
    lambda i, j: sf.where(i < j, sf.maximum(i, 1), j),
]


def small_integer(choose, integers):
    """From 0 to 6, so that every type holds it."""
    for _ in range(choose([1, 3])):
        integers = [*integers, choose(SCALAR_STEPS)(choose(integers), choose(integers))]
    return integers[-1] % 7


def mix(choose, values, integers, dtype):
    for _ in range(choose([2, 4])):
        value = choose(STEPS)(*(choose(values) for _ in "abc"))
        if choose([0, 0, 1]):
            number = small_integer(choose, integers)
            value = value + number if choose([0, 1]) else value * (number / 4 - 0.5)
        values = [*values, value.astype(choose(TYPES)) if choose([0, 0, 1]) else value]
    last = values[-1] + values[-2] if choose([0, 1, 1]) else values[-1]
    return last.astype(dtype, saturate=choose([False, True]))


def data(rng, size, dtype):
    usual = sf.astype(normal(rng, size) * 3, dtype)
    return np.where(rng.random(size) < 0.03, any_bits(rng, size, dtype), usual)


def make(seed):
    """A program, its grid, and a function that makes fresh arguments; the last two are outputs."""
    plan = random.Random(seed)
    types = [plan.choice(choices) for choices in (TYPES, TYPES, STORED, STORED)]
    shape = plan.choice(WIDE_SHAPES if seed % 3 == 1 else SHAPES)
    rows, lanes = (1, *shape)[-2:]
    size = plan.randint(1, 3 * rows + 1), plan.randint(1, 3 * lanes + 5)

    def body(x, y, scale, out, totals):
        choose = random.Random(seed).choice
        top = sf.program_id() * rows
        stash = sf.scratch(out.dtype, (rows, 2 * lanes))
        total = sf.Carry(x.load((top, 0), shape, fill=1).astype(totals.dtype))
        for trip in sf.range(1 + sf.program_id() % 2):
            for j in sf.range(choose([0, 0, -2]), x.shape[1], lanes):
                integers = [scale, trip, j, top]
                shift = small_integer(choose, integers) if choose([0, 0, 1]) else trip
                values = [x.load((top, j), shape, fill=2), y.load((top, j + shift), shape) * scale]
                values += [stash.load((0, choose([0, 1])), shape), total.value]
                result = mix(choose, values, integers, out.dtype)
                stash.store((0, choose([0, 1, lanes])), result)
                out.store((top, j), result)
                update = mix(choose, values, integers, totals.dtype)
                if choose([0, 0, 1]):
                    with sf.when(small_integer(choose, integers) < 4):
                        total.value = update
                else:
                    total.value = update
        totals.store((top, 0), total.value)

    def arguments():
        rng = np.random.default_rng(seed)
        x, y = (data(rng, size, dtype) for dtype in types[:2])
        y = np.asfortranarray(y) if seed % 3 == 0 else y
        return x, y, 2, np.zeros(size, types[2]), np.zeros((size[0], lanes), types[3])

    return sf.program(body), -(-size[0] // rows), arguments


def launcher(seed):
    program, grid, arguments = make(seed)
    with sf.target("reference"):
        x, y, scale, *blank = arguments()

    def launch():
        outs = tuple(array.copy() for array in blank)
        program[grid](x, y, scale, *outs)
        return outs

    return launch


def make_kernel(seed):
    """A kernel on fragments or tiles and two Python integers, and its arguments."""
    plan, rng = random.Random(seed), np.random.default_rng(seed)
    shape = plan.choice(WIDE_SHAPES if seed % 2 else SHAPES)
    types = [plan.choice(TYPES) for _ in "ab"]
    kind = sf.Tile if len(shape) == 2 else sf.Array

    def body(a, b, i, j):
        choose = random.Random(seed).choice
        mixed = mix(choose, [a, b], [i, j], choose(STORED))
        return mixed, mixed.astype(choose([sf.float32, sf.int32])).T.astype(choose(STORED))

    fragments = [kind[(dtype, *shape)](data(rng, shape, dtype)) for dtype in types]
    return sf.kernel(body), (*fragments, plan.randint(-9, 9), plan.randint(-9, 9))
