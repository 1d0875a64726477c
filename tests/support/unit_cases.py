"""Seeded operands for a tensor core, of the kinds that no recording has.

Each kind is a matrix of its own in a batch, since the CPU's code chooses its path for a whole tile.
"""

import ml_dtypes
import numpy as np

from support import any_bits

# The exponents of a, b and c, at each side of the edges of the CPU's path in 32-bit lanes.
EDGES = [
    *(((e - 1, e), (e - 1, e), (2 * e - 6, 2 * e + 6)) for e in (38, 39)),
    *(((e, e + 1), (e, e + 1), (-101, 2 * e + 3)) for e in (-38, -39)),
    *(((36, 38), (36, 38), (e - 2, e)) for e in (100, 101)),
    *(((-38, -36), (-38, -36), (e, e + 2)) for e in (-101, -102)),
    ((-38, 38), (-38, 38), (-101, 100)),
]


def cases(unit, m=7, k=None, n=19, seed=0):
    """Batches of a, b and c. By default k is two steps and a part of a third."""
    draw = _Draw(unit, m, 2 * unit.length + 3 if k is None else k, n, seed)
    kinds = [kind(draw) for kind in _KINDS] + [draw.thinned(draw.within(*e), 2) for e in EDGES]
    with np.errstate(all="ignore"):
        return tuple(
            np.stack([x.astype(dtype) for x in operands])
            for operands, dtype in zip(zip(*kinds, strict=True), draw.types, strict=True)
        )


class _Draw:
    """Its operands are float64 values that their types hold."""

    def __init__(self, unit, m, k, n, seed):
        self.unit, self.rng = unit, np.random.default_rng(seed)
        self.shapes, self.types = [(m, k), (k, n), (m, n)], [*unit.types, unit.total]
        self.formats = [*map(ml_dtypes.finfo, self.types)]

    def signs(self, shape):
        return self.rng.choice([-1.0, 1.0], shape)

    def within(self, *ranges):
        """With these exponents, or the nearest that the types have. Many fractions are short."""
        operands = []
        for (low, high), shape, info in zip(ranges, self.shapes, self.formats, strict=True):
            exponents = self.rng.integers(low, high + 1, shape)
            exponents = exponents.clip(info.minexp - info.nmant, info.maxexp - 1)
            scale = 2.0 ** self.rng.choice([0, 1, 2, info.nmant, info.nmant, info.nmant], shape)
            sizes = np.ldexp(1 + np.floor(self.rng.random(shape) * scale) / scale, exponents)
            operands.append(np.minimum(sizes, float(info.max)) * self.signs(shape))
        return operands

    def thinned(self, operands, kept):
        """The first row and column get zeros for all their factors, and the next for most."""
        a, b, c = operands
        a[:1], b[:, :1] = 0 * a[:1], 0 * b[:, :1]
        a[1:2] *= self.rng.integers(a.shape[1] + 1, size=a[1:2].shape) < kept
        return a, b, c

    def ordinary(self):
        return self.within((-6, 3), (-6, 3), (-8, 6))

    def zeros(self):
        return [x * (self.rng.random(x.shape) < 0.2) for x in self.ordinary()]

    def minus_zeros(self):
        a, b, c = map(abs, self.ordinary())
        return a * -0.0, b, c * -0.0

    def subnormal_factors(self):
        left, right, _ = self.formats
        a, b, c = self.within(
            (left.minexp - left.nmant, left.minexp), (right.maxexp - 20, right.maxexp), (0, 0)
        )
        return a, b * (self.rng.random(b.shape) < 0.4), c * 0

    def underflow(self):
        least = self.formats[2].minexp
        factors = least // 2 - 9, least // 2
        a, b, c = self.within(factors, factors, (least - 24, least + 1))
        return self.thinned((a, b, c * self.rng.integers(2, size=c.shape)), 3)

    def floor(self):
        """A sum on the edge of its rounding, and a term that the floor may cut or keep."""
        a, b, c = (x * 0 for x in self.ordinary())
        info, cut = self.formats[2], self.unit.floor - self.unit.fraction
        edge = info.minexp - info.nmant - (info.bits == 16)
        for k, exponent in [*enumerate((edge, cut))][: a.shape[1]]:
            a[:, k] = np.ldexp(self.signs(len(a)), exponent // 2)
            shifts = k * (np.arange(b.shape[1]) % 4 - 2)
            b[k] = np.ldexp(self.signs(b.shape[1]), exponent - exponent // 2 + shifts)
        return a, b, c

    def overflow(self):
        """Some chains overflow on the way, and later terms would bring them back."""
        top = self.formats[2].maxexp
        factors = top // 2 - 4, top // 2 - 1
        return self.within(factors, factors, (top - 3, top))

    def near_the_largest(self):
        info = self.formats[2]
        factors = (info.maxexp - info.nmant) // 2 - 3, (info.maxexp - info.nmant) // 2 - 1
        a, b, c = self.within(factors, factors, (0, 0))
        return a, b, np.sign(c) * float(info.max)

    def carries(self):
        """Terms of one sign and exponent and nearly the greatest significand: 2^31 on Hopper."""
        a, b, c = (
            2 - self.rng.integers(1, 4, shape) * 2.0 ** -min(info.nmant, 10)
            for shape, info in zip(self.shapes, self.formats, strict=True)
        )
        signs = (-1.0) ** np.arange(len(a))[:, None]
        return a * signs, b, c * signs

    def cancelling(self, left=(3, 7), right=(3, 7), period=5):
        """Large products in opposite pairs, which cut the small ones and then vanish."""
        a, b, c = self.ordinary()
        large = self.within(left, right, (0, 0))
        for k in range(1, a.shape[1], period):
            a[:, k - 1], a[:, k], b[k - 1 : k + 1] = large[0][:, k], -large[0][:, k], large[1][k]
        return a, b, c

    def cancelling_in_each_step(self):
        """So large that the cut shows even in a half."""
        return self.cancelling((8, 11), (8, 15), self.unit.length)

    def specials(self):
        operands = self.zeros()[0], *self.ordinary()[1:]
        for x, length in zip(operands, [self.shapes[0][1]] * 2 + [4], strict=True):
            chosen = self.rng.random(x.shape) < 0.4 / max(length, 1)
            x[chosen] = self.rng.choice([np.inf, np.inf, -np.inf, np.nan], chosen.sum())
        return operands

    def infinite_starts(self):
        a, b, c = self.ordinary()
        return a, b, c * self.rng.choice([1, 1, np.inf, np.nan], c.shape)

    def vast_among_tame(self):
        a, b, c = self.ordinary()
        vast, tiny, _ = self.within((90, 127), (-133, -90), (0, 0))
        a[-1:], b[:, -2:] = vast[-1:], tiny[:, -2:]
        return a, b, c

    def tiny_from_zero(self):
        """Only the factors say that this needs more than 32-bit lanes."""
        a, b, c = self.within((-60, -54), (-60, -54), (0, 0))
        return a, b, c * 0

    def vast_from_tame(self):
        return self.within((60, 63), (60, 63), (90, 100))

    def arbitrary(self):
        """Bits in their own types. As tf32, a NaN with only low bits is an infinity."""
        a, b, c = (any_bits(self.rng, *each) for each in zip(self.shapes, self.types, strict=True))
        if self.unit.inputs == "tf32":
            a.view(np.uint32)[:1, :1] = 0x7F800001
        return a, b, c


_KINDS = [
    *(_Draw.ordinary, _Draw.zeros, _Draw.minus_zeros, _Draw.subnormal_factors, _Draw.underflow),
    *(_Draw.floor, _Draw.overflow, _Draw.near_the_largest, _Draw.carries, _Draw.cancelling),
    *(_Draw.specials, _Draw.infinite_starts, _Draw.vast_among_tame, _Draw.arbitrary),
    *(_Draw.cancelling_in_each_step, _Draw.tiny_from_zero, _Draw.vast_from_tame),
]


def subnormal_case():
    """Half a and b, c, and every generation's result. A subnormal's exponent sets the cut."""
    a, b, d = (0x0001, 0x0401), (0x7800, 0x0401), 0x3B000000
    a, b = (np.array([x], np.uint16).view(np.float16) for x in (a, b))
    return a, b.T.copy(), np.zeros((1, 1), np.float32), np.array([[d]], np.uint32).view(np.float32)
