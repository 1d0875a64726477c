"""A tensor core's sums in exact fractions, one at a time, by the published rule."""

import functools
import math

import numpy as np
from gmpy2 import mpq
from support.unit_cases import cases

from .exact import FORMATS, encoded, wide

TWO = mpq(2)


class Oracle:
    """For a `support.units.Unit`. Infinities and NaN are floats, and all else is a fraction."""

    def __init__(self, unit):
        self.unit = unit
        precision, self.least, self.largest = FORMATS[unit.total]
        self.kept = min(precision - 1, unit.fraction)

    def mma(self, a, b, c=0):
        """Of arrays, whose batch axes broadcast."""
        rows, columns = self.factors(a), self.factors(b.swapaxes(-1, -2))
        rows, columns, starts = np.broadcast_arrays(
            rows[..., :, None], columns[..., None, :], wide(np.asarray(c, self.unit.total))
        )
        sums = [*map(self.chain, rows.flat, columns.flat, starts.ravel().tolist())]
        return encoded(sums, self.unit.total).reshape(starts.shape)

    def factors(self, x):
        """For each row, a list of numbers with their exponents."""
        if x.dtype == np.float32:
            x = (x.view(np.uint32) >> 13 << 13).view(np.float32)
        least, values, rows = FORMATS[x.dtype][1], wide(x), np.empty(x.shape[:-1], object)
        for index in np.ndindex(rows.shape):
            rows[index] = [split(value, least) for value in values[index].tolist()]
        return rows

    def chain(self, row, column, c):
        products = [*map(self.product, row, column)]
        for k in range(0, len(products), self.unit.length):
            c = self.step([*products[k : k + self.unit.length], split(c, self.least)])
        return c

    def product(self, a, b):
        if a[1] is None or b[1] is None:
            return float(a[0]) * float(b[0]), None
        return a[0] * b[0], a[1] + b[1]

    def step(self, terms):
        if special := [x for x, exponent in terms if exponent is None]:
            return sum(special)
        top = max([self.unit.floor, *(exponent for x, exponent in terms if x)])
        cut = TWO ** (top - self.unit.fraction)
        return self.result(sum(int(x / cut) for x, _ in terms) * cut)

    def result(self, total):
        _, exponent = split(float(total), self.least)
        last = TWO ** (exponent - self.kept)
        value = (round if self.unit.total == np.float16 else int)(total / last) * last
        return self.overflow(value) if abs(value) > self.largest else float(value)

    def overflow(self, value):
        return math.copysign(math.inf, value)


@functools.cache
def solved(unit, *shape):
    """`cases` of this shape, and their results."""
    operands = cases(unit, *shape)
    return operands, Oracle(unit).mma(*operands)


def split(x, least):
    """A float as a fraction and its exponent, or as itself and None."""
    return (mpq(x), max(math.frexp(x)[1] - 1, least)) if math.isfinite(x) else (x, None)
