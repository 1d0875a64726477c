"""Seeded random programs that move the lanes of tiles about, through registers and memory."""

import copy
import random

import numpy as np

import simdfrag as sf

TYPES = [sf.half, sf.half, sf.float32, sf.float32, sf.bfloat16, sf.int8, sf.int32, sf.float64]
SIDES = [1, 2, 3, 4, 8, 8, 12, 16, 16, 24, 32, 33, 64, 64, 70, 128]
WARPS = [1, 1, 2, 4, 4, 8, 32]
SIDE = 160  # of the arrays


def _part(plan, length):
    start = plan.choice([0, 0, length // 2, plan.randrange(length)])
    stop = plan.choice([length, length, plan.randint(start + 1, length)])
    return plan.choice([slice(start, stop)] * 3 + [slice(start, stop, 2), slice(None, None, -1)])


def _fitted(x, shape):
    """Repeated and cut to a shape."""
    for axis, length in enumerate(shape):
        x = x[:length] if axis == 0 else x[:, :length]
        while x.shape[axis] < length:
            rest = length - x.shape[axis]
            x = sf.concat([x, x[:rest] if axis == 0 else x[:, :rest]], axis)
    return x


class _Steps:
    """Each gives a tile from a tile."""

    def __init__(self, plan, x, out, counts):
        self.plan, self.x, self.out, self.counts = plan, x, out, counts
        self.stash = sf.scratch(x.dtype, (plan.choice([40, 64]), plan.choice([64, 72, 75])))
        self.tally = sf.scratch(counts.dtype, 50)
        self.trip = 0

    def index(self):
        return self.plan.choice([0, 0, 8, 16, 3, -4, 8 * self.trip, self.trip, SIDE - 24])

    def load(self, shape, memory=None):
        if memory is None:
            memory = self.plan.choice([self.x, self.x, self.stash, self.out])
        batch = (sf.program_id(),) * (memory.ndim - 2)
        return memory.load((*batch, self.index(), self.index()), shape, fill=1)

    def store(self, a):
        memory = self.plan.choice([self.stash, self.out])
        memory.store((*(sf.program_id(),) * (memory.ndim - 2), self.index(), self.index()), a)
        return a

    def places(self, a):
        return a.bitcast(f"i{a.dtype.itemsize}").astype(np.int32) % 53 - 2

    def add(self, a):
        rows, columns = a.shape
        return a + self.load(self.plan.choice([a.shape, a.shape, (rows, 1), (1, columns)]))

    def transpose(self, a):
        return a.T - self.load(a.shape[::-1])

    def cut(self, a):
        return a[_part(self.plan, a.shape[0]), _part(self.plan, a.shape[1])]

    def reshape(self, a):
        lanes = a.shape[0] * a.shape[1]
        return a.reshape(self.plan.choice([n for n in range(1, 65) if lanes % n == 0]), -1)[:, :128]

    def join(self, a):
        a = a[:32, :32]
        return self.plan.choice([sf.interleave(a, -a), sf.concat([a, self.load(a.shape)], 0)])

    def fold(self, a):
        axis = self.plan.choice([0, 1, None])
        return a - getattr(a, self.plan.choice(["sum", "max"]))(axis, keepdims=True).astype(a.dtype)

    def product(self, a):
        wide = np.int32 if a.dtype.kind == "i" else np.result_type(a.dtype.type(0), np.float32)
        a = a[:64, :24]
        b = self.load((a.shape[1], self.plan.choice(SIDES[:-1])))
        total = sf.mma(a, b, sf.Tile[wide, len(a), b.shape[1]].zeros())
        return (total + sf.dot(b[0], b[-1], np.dtype(wide).type(0))).astype(a.dtype, saturate=True)

    def count(self, a):
        lanes = sf.Array[np.int32, a.shape[1]].iota()
        odd = sf.Array[np.int32, len(a)](np.arange(len(a)) ** 2 % 7).reshape(-1, 1)
        return sf.where(sf.tail_mask(self.trip + 5, a.shape[1]) | (lanes < odd), a, -a)

    def take(self, a):
        places = self.places(sf.where(a == a, a, 0))
        self.tally.atomic_add(places, 1)
        self.counts.atomic_max(places[0], self.tally.load(places[0]))
        return self.stash.load((places, sf.Array[np.int32, a.shape[1]].iota()), fill=2)

    def gather(self, a):
        rows = self.places(sf.where(a == a, a, 0))[:, 0]
        return a + self.x.gather(rows, a.shape[1], self.index())

    def branch(self, a):
        kept = sf.Carry(a)
        with sf.when((self.trip + sf.program_id()) % 2 == 0):
            kept.value = _fitted(self.some(a, 2), a.shape)
        return kept.value

    def loop(self, a):
        kept = sf.Carry(a)
        for trip in sf.range(self.plan.choice([2, 2 + sf.program_id()])):
            inner = copy.copy(self)
            inner.trip = trip
            kept.value = _fitted(inner.some(kept.value, 2), a.shape)
        return kept.value

    def some(self, a, count, nested=True):
        names = "store store add add transpose cut reshape join fold product count take gather"
        for _ in range(count):
            name = self.plan.choice(names.split() + ["branch", "loop", "loop"] * (not nested))
            a = getattr(self, name)(a)
        return a


def launcher(seed):
    """A function that runs the program on what `move` makes of its arrays, and gives them back."""
    plan, rng = random.Random(seed), np.random.default_rng(seed)
    dtype, warps = plan.choice(TYPES), plan.choice(WARPS)
    shape = plan.choice(SIDES[:-1]), plan.choice(SIDES)
    whole = (rng.standard_normal((SIDE, SIDE + 8)) * (20 if dtype is sf.int8 else 2)).astype(dtype)
    view = plan.choice([np.s_[:, :SIDE]] * 3 + [np.s_[:, 1:-2], np.s_[:, :-3], np.s_[::-1, ::2]])
    counted = plan.choice([np.int32, np.int16, np.int64])

    def body(x, out, last, counts):
        steps = _Steps(random.Random(seed), x, out, counts)
        result = steps.some(steps.load(shape, x), 6, nested=False)
        last.store((sf.program_id(), 0, 0), result)

    program = sf.program(body, warps=warps)

    def launch(move=np.asarray):
        blank = [np.zeros((2, 48, SIDE), dtype) for _ in range(2)]
        outs = [*map(move, [*blank, np.zeros(48, counted)])]
        program[2](move(whole)[view], *outs)
        return outs

    return launch
