"""`sf.mac_pairs`, against MPFR."""

import math

import gmpy2
import numpy as np
import pytest
from support import any_bits, assert_same_bits, on_every_target

import simdfrag as sf

LEAST = 2.0**-126
UNBOUNDED = gmpy2.context(precision=24)


def flushed(x):
    return math.copysign(0, x) if abs(x) < LEAST else x


def oracle(a, b, c):
    total = flushed(c)
    for x, y in zip(a, b, strict=True):
        total = flushed(float(UNBOUNDED.fma(flushed(x), flushed(y), total)))
        total = math.copysign(math.inf, total) if abs(total) >= 2.0**128 else total
    return total


def paired(halves):
    high, low = halves.view(np.uint16).astype(np.uint32).T
    return high << 16 | low


@sf.program
def in_every_width(a, b, c, out):
    for row, lanes in enumerate([(), 5, 16]):
        for i in sf.range(0, c.shape[0], lanes or 1):
            out.store((row, i), sf.mac_pairs(*(x.load(i, lanes) for x in (a, b, c))))


def test_two_fused_steps_without_subnormals():
    rng, count = np.random.default_rng(0), 1500
    a, b = any_bits(rng, (2, 3 * count, 2), sf.bfloat16)
    c = any_bits(rng, 3 * count, np.float32)
    for start, scale in (0, 1), (count, 2.0**-63):  # sums that cancel, and that near the least
        part = slice(start, start + count)
        a[part], b[part] = rng.standard_normal((2, count, 2)) * scale
        c[part] = rng.standard_normal(count) * scale**2
    a[0], b[0], c[0] = (-(2.0**-76), 0), (2.0**-76, 0), LEAST  # rounds up to the least
    a[1], b[1], c[1] = (-1.5 * 2.0**-76, 0), (2.0**-75, 0), LEAST  # does so only as a subnormal

    def call():
        out = np.zeros((3, len(c)), np.float32)
        in_every_width[1](paired(a), paired(b), c, out)
        return out

    with np.errstate(all="ignore"):
        expected = np.float32([*map(oracle, *(x.astype(float).tolist() for x in (a, b, c)))])
    assert expected[:2].tolist() == [LEAST, 0]
    assert_same_bits(on_every_target(call), np.tile(expected, (3, 1)))


def test_it_takes_only_pairs_and_only_in_traced_code():
    x = np.ones(2, np.float32)
    with pytest.raises(TypeError, match="takes uint32, uint32 and float32"):
        sf.kernel(lambda x: sf.mac_pairs(x, x, x))(x)
    with pytest.raises(sf.TraceError, match="mac_pairs"):
        sf.mac_pairs(x, x, x)
