"""Seeded random programs with loops, tails and mixed types."""

import random

import numpy as np

import simdfrag as sf
from support import any_bits, normal

FLOATS = [sf.half, sf.half, sf.bfloat16, sf.float32, sf.float64, sf.float8_e4m3fn, sf.float8_e5m2]
TYPES = [*FLOATS, sf.int8, sf.uint16, sf.int32, sf.uint32, sf.int64]
SHAPES = [(1,), (3,), (8,), (13,), (64,), (70,), (2, 9), (5, 16), (3, 1)]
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
]


def make(seed):
    """A program, its grid, and a function that makes fresh arguments; the last two are outputs."""
    plan = random.Random(seed)
    types, shape = [plan.choice(TYPES) for _ in range(4)], plan.choice(SHAPES)
    rows, lanes = (1, *shape)[-2:]
    size = plan.randint(1, 3 * rows + 1), plan.randint(1, 3 * lanes + 5)

    def body(x, y, scale, out, totals):
        choose = random.Random(seed).choice

        def mix(values, dtype):
            for _ in range(choose([2, 4])):
                value = choose(STEPS)(*(choose(values) for _ in "abc"))
                values.append(value.astype(choose(TYPES)) if choose([0, 0, 1]) else value)
            return (values[-1] + values[-2]).astype(dtype, saturate=True)

        top = sf.program_id() * rows
        stash = sf.scratch(out.dtype, (rows, 2 * lanes))
        total = sf.Carry(x.load((top, 0), shape, fill=1).astype(totals.dtype))
        for trip in sf.range(1 + sf.program_id() % 2):
            for j in sf.range(choose([0, 0, -2]), x.shape[1], lanes):
                values = [x.load((top, j), shape, fill=2), y.load((top, j + trip), shape) * scale]
                values += [stash.load((0, choose([0, 1])), shape), total.value]
                result = mix(values, out.dtype)
                stash.store((0, choose([0, 1, lanes])), result)
                out.store((top, j), result)
                total.value = mix(values[:4], totals.dtype)
        totals.store((top, 0), total.value)

    def arguments():
        rng = np.random.default_rng(seed)
        x, y = (
            np.where(
                rng.random(size) < 0.03, any_bits(rng, size, t), sf.astype(normal(rng, size) * 3, t)
            )
            for t in types[:2]
        )
        y = np.asfortranarray(y) if seed % 3 == 0 else y
        return x, y, 2, np.zeros(size, types[2]), np.zeros((size[0], lanes), types[3])

    return sf.program(body), -(-size[0] // rows), arguments
