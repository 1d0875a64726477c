"""A call on sizes never seen is replayed, and is the ordinary call in all that can be seen."""

import concurrent.futures
import contextlib
import functools
import math
import operator
import random
import warnings

import numpy as np
import pytest
from support import assert_same_bits, normal
from support.replays import eager, general_replays, ordinary, outcome, replays
from support.user_ops import decay, double, scale, scaling

import simdfrag as sf
from simdfrag import half
from simdfrag.jit.retracing import CHANGING_TRACES
from simdfrag.replay.plan import Plan
from simdfrag.replay.sizes import Size
from simdfrag.runtime import native

LENGTHS = [0, 1, 1, 2, 3, 3, 4, 5, 7, 9, 15, 16, 17, 20, 33, 64, 65, 70]
NOISE = normal(0, 1 << 18, sf.float32)


class Draw:
    """Makes arguments. `style` decides their layouts, and `sizes` their lengths and places."""

    def __init__(self, style, sizes, dtype):
        self._style, self._sizes, self._dtype = random.Random(style), random.Random(sizes), dtype
        self.choice, self.arrays = self._style.choice, []

    def lengths(self, count, most=70):
        """Some change from call to call, and some stay."""
        sources = [self.choice([self._sizes, self._sizes, self._style]) for _ in range(count)]
        return [source.choice([n for n in LENGTHS if n <= most]) for source in sources]

    def number(self, low, high):
        return self._sizes.randint(low, high)

    def array(self, *shape, dtype=None):
        order = [*range(len(shape))]
        if self.choice([0, 0, 1]):
            self._style.shuffle(order)
        steps = [self.choice([1, 1, 1, 1, 1, 2, -1]) for _ in shape]
        spare = [self.choice([0, 0, 3]) for _ in shape]
        room = [shape[i] * abs(steps[i]) + spare[i] for i in order]
        start = self.number(0, 99)
        values = np.resize(NOISE[start : start + math.prod(room)], room)
        root = np.array(values > 0 if dtype is bool else values.astype(dtype or self._dtype))
        view = root.transpose(np.argsort(order))
        view = view[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
        self.arrays.append(view)
        return view

    def operand(self, *shape, dtype=None):
        """An array that broadcasts to `shape`, or now and then fails to."""
        own = [self.choice([n, n, n, 1]) + (self.number(0, 40) == 0) for n in shape]
        array = self.array(*own[self.choice([0, 0, len(own) - 1]) :], dtype=dtype)
        fits = all(n in (1, m) for n, m in zip(array.shape[::-1], shape[::-1], strict=False))
        return np.broadcast_to(array, shape) if self.choice([0, 0, 0, 1]) and fits else array

    def out(self, *shape):
        """None, an array of its own, the first argument, or another part of that one's memory."""
        kind, first = self.choice(["none", "none", "own", "same", "near"]), self.arrays[0]
        shift, size = self.number(0, 9), math.prod(shape)
        if kind == "same" and first.shape == shape:
            return first
        if kind == "near" and first.base.size >= shift + size:
            return first.base.reshape(-1)[shift : shift + size].reshape(shape)
        return None if kind == "none" else self.array(*shape)


@sf.kernel
def shifted(x, y, position):
    return x * y + position


@sf.kernel
def divided(x, divisor):
    return x * (1 / divisor)


@sf.program
def put_row(row, cache, position):
    cache.store((position - 1, 0), row.load(0, 16) * (position // 2))


@sf.program
def put_count(out, n):
    out.store(0, out.load(0, 8) + sf.minimum(sf.cdiv(500, n), sf.cdiv(n, 3)))


@sf.program
def built_in_length(x, y):
    y.store(0, x.load(0, 8) + x.static_length(0) % 2)


@sf.op
def swap_halves(x, out=None):
    y, middle = sf.empty(x.shape, x.dtype, like=x, out=out), x.shape[-1] // 2
    sf.negative(x[..., middle:], out=y[..., : x.shape[-1] - middle])
    sf.copyto(y[..., x.shape[-1] - middle :], x[..., :middle])
    return y


@sf.op
def window(x, start, *, step):
    return sf.copy(np.moveaxis(x[start::step, None], 1, -1).mT)


@sf.kernel
def negated(x):
    return -x if x.dtype is not np.bool_ else x  # which is no concern of an op that calls it


@sf.op
def first_rows(x):
    return negated(x[: len(x) // 2 + 1])


@sf.op
def decode(q, row, keys, values, position):
    for cache in (keys, values):
        sf.copyto(cache[:, position], row)
    return sf.attention(q, keys[:, : position + 1], values[:, : position + 1])


def unary(function, d):
    shape = d.lengths(d.choice([1, 2, 3]), 20)
    return lambda x, out: function(x, out=out), d.array(*shape), d.out(*shape)


def lanewise(function, count, d):
    shape = d.lengths(d.choice([1, 2, 3]), 33)
    operands = [d.array(*shape), *(d.operand(*shape) for _ in range(count - 1))]
    return lambda *xs: function(*xs[:-1], out=xs[-1]), *operands, d.out(*shape)


def along(function, d):
    shape = d.lengths(d.choice([1, 2, 2, 3]), 33)
    axis = d.choice(range(-1, len(shape)))
    return lambda x, out: function(x, axis, out=out), d.array(*shape), d.out(*shape)


def reduction(function, d):
    shape = d.lengths(d.choice([1, 2, 2, 3]), 33)
    axis, keep = d.choice([None, *range(len(shape))]), d.choice([False, True])
    return lambda x: function(x, axis=axis, keepdims=keep), d.array(*shape)


def masked_softmax(d):
    shape = d.lengths(2)
    return lambda x, m: sf.softmax(x, mask=m), d.array(*shape), d.operand(*shape, dtype=bool)


def norm(function, d):
    *rows, n = d.lengths(d.choice([1, 2, 3]))
    x, weight = d.array(*rows, n), d.array(n)
    return lambda x, w, out: function(x, w, out=out), x, weight, d.out(*rows, n)


def matmul(d):
    batch, (m, k, n) = d.lengths(d.choice([0, 1, 2]), 4), d.lengths(3)
    a, b = d.array(*batch, m, k), d.array(*[d.choice([i, 1]) for i in batch], k, n)
    return lambda a, b, out: sf.matmul(a, b, out=out), a, b, d.out(*batch, m, n)


def linear(d):
    *rows, k, n = d.lengths(d.choice([2, 3, 4]), 33)
    return sf.linear, d.array(*rows, k), d.array(n, k), d.choice([None, d.array(n)])


def packed(d):
    *rows, k, n = d.lengths(d.choice([2, 3, 4]))
    function, w, axis = d.choice([(sf.linear, (n, k), 1), (sf.matmul, (k, n), 0)])
    return function, d.array(*rows, k), sf.pack(d.array(*w), axis)


def attention(d):
    (groups, each), (queries, keys, features) = d.lengths(2, 3), d.lengths(3)
    queries, causal = d.choice([1, queries]), d.choice([False, True, "lower_right"])
    features = d.choice([8, 8, features])
    q, k = d.array(groups * each, queries, features), d.array(groups, keys + 5, features)
    v, mask = d.choice([k, d.array(*k.shape)]), d.operand(queries, keys, dtype=bool)
    arrays = q, k[:, :keys], v[:, 5:], d.choice([None, None, mask])
    return lambda *xs: sf.attention(*xs, causal, grouped=True), *arrays


def decoding(d):
    heads, length = d.choice([1, 3]), d.choice([9, 40])
    caches = d.choice(
        [d.array(2, heads, length, 8), np.moveaxis(d.array(heads, length, 2, 8), 2, 0)]
    )
    row = d.choice([d.array(heads, 8), caches[0, :, d.number(0, 8)]])
    return decode, d.array(heads, 1, 8), row, *caches, d.number(-1, length)


def concat(d):
    (rows, n, more), axis = d.lengths(3), d.choice([0, 1])
    parts = d.array(n, rows), d.array(more, rows), d.out(n + more, rows)
    views = [x.T if axis and x is not None else x for x in parts]
    return lambda a, b, out: sf.concat([a, b], axis, out), *views


def within_one_array(function, d):
    rows, n = d.lengths(2, 9)
    x = d.array(rows + 3, 2 * n + 2)
    corners = [(d.number(0, 3), d.choice([0, n, d.number(0, n + 2)])) for _ in range(2)]
    return function, *(x[i : i + rows, j : j + n] for i, j in corners)


def vectors(function, count, d):
    (n,) = d.lengths(1)
    return function, *(d.array(n) for _ in range(count))


def with_number(function, d):
    number = d.number(-3, 3) * d.choice([1, 1, 683, 30000])
    return function, d.array(*d.lengths(1)), number


def take(d):
    rows, n, count = d.lengths(3, 20)
    indices = np.array([d.number(-rows, rows) for _ in range(count % 3)], np.int64)
    indices = d.choice([indices, indices.tolist(), np.int16(d.number(-rows, rows))])
    x, axis = d.array(rows, n), d.choice([0, -2])
    return lambda x, i, out: sf.take(x, i, axis, out), x, indices, d.out(*np.shape(indices), n)


def filled(function):
    return lambda d: (function, *d.lengths(2))


def case(maker, *first):
    return lambda d: maker(*first, d)


REDUCTIONS = "sum prod mean min max any all argmin argmax var std norm logsumexp"
CASES = {
    **{f.__name__: case(unary, f) for f in (sf.exp, sf.copy, swap_halves)},
    **{f.__name__: case(lanewise, f, 2) for f in (sf.add, sf.maximum)},
    "mac": case(lanewise, sf.mac, 3),
    **{f.__name__: case(along, f) for f in (sf.softmax, sf.log_softmax)},
    **{name: case(reduction, getattr(sf, name)) for name in REDUCTIONS.split()},
    **{f.__name__: case(norm, f) for f in (sf.layer_norm, sf.rms_norm)},
    **{f.__name__: f for f in (masked_softmax, matmul, linear, packed, attention, decoding)},
    **{f.__name__: f for f in (concat, take)},
    "cumsum": case(along, lambda x, axis, out: sf.cumsum(x, axis, out=out)),
    "tree": case(along, lambda x, axis, out: sf.cumsum(x, axis, out=out, order="tree")),
    "astype": case(unary, lambda x, out: sf.astype(x, sf.float32)),
    "tile": case(with_number, lambda x, n: sf.tile(x, (n % 3, 2))),
    "dropout": case(with_number, lambda x, n: sf.dropout(x, 0.5, seed=n)),
    "pow": case(with_number, sf.pow),
    "an int operand": case(with_number, sf.multiply),
    "a float operand": case(with_number, lambda x, n: sf.multiply(x, n / 7)),
    "dot": case(vectors, sf.dot, 2),
    "zeros": filled(lambda m, n: sf.zeros((m, n - 1))),
    "full": filled(lambda m, n: sf.full(m, n * 1000)),
    "arange": filled(lambda m, n: sf.arange(m, n, dtype=sf.int32)),
    "uniform": filled(lambda m, n: sf.uniform((m, 3), seed=n)),
    "copyto": case(within_one_array, sf.copyto),
    "overlapping add": case(within_one_array, lambda a, b: sf.add(a, b, out=b)),
    "overlapping softmax": case(within_one_array, lambda a, b: sf.softmax(a, out=b)),
    "overlapping update": case(within_one_array, decay),
    "op": case(vectors, double, 1),
    "op with out": case(vectors, lambda x, out: scale(x, 3, out), 2),
    "op with views": case(with_number, lambda x, n: window(x, n, step=n % 5 - 2)),
    "kernel": case(with_number, lambda x, n: shifted(x, x, n)),
    "grid": case(vectors, lambda x, y: scaling[sf.cdiv(len(x), 64)](x, 0.5, y), 2),
    "count": lambda d: (put_count[1], d.array(8), d.number(-9, 9)),
    "position": lambda d: (put_row[1], d.array(16), d.array(9, 16), d.number(0, 12)),
}


def observed(call, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            seen = outcome(call, args)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            seen = [type(error), str(error), *outcome(lambda *_: None, args)]
    return seen, [(str(w.message), w.filename) for w in caught]


def compare(name, styles, calls, dtype):
    """Gives the share of the calls that one general plan served from end to end."""
    served = 0
    with eager():
        for style, sizes in np.ndindex(styles, calls):
            seeds = f"{name} {style}", style * calls + sizes
            with ordinary():
                expected = observed(*CASES[name](Draw(*seeds, dtype)))
            call = CASES[name](Draw(*seeds, dtype))  # which may make calls of its own
            before = general_replays(), replays()
            assert observed(*call) == expected, seeds
            served += (general_replays(), replays()) == (before[0] + 1, before[1] + 1)
    return served / (styles * calls)


def test_random_sizes():
    assert np.mean([compare(name, 2, 16, half) for name in CASES]) > 0.1


@pytest.mark.integration
@pytest.mark.parametrize("dtype", [half, sf.bfloat16], ids=["half", "bfloat16"])
@pytest.mark.parametrize("name", CASES)
def test_many_random_sizes(name, dtype, threads):
    threads(1 if dtype is half else 3)
    assert compare(name, 16, 40, dtype) > 0.02


KEYS, VALUES, WEIGHTS = normal(1, (2, 100, 16)), normal(2, (2, 100, 16)), normal(3, (24, 16))
packed_weights = functools.cache(lambda: sf.pack(WEIGHTS))
GROWING = {
    "exp": lambda n: sf.exp(KEYS[0, :n, 0]),
    "softmax": lambda n: sf.softmax(KEYS[0, :n].T),
    "attention": lambda n: sf.attention(
        KEYS[0, :4, None], KEYS[:, :n], VALUES[:, :n], causal="lower_right", grouped=True
    ),
    "rows of linear": lambda n: sf.linear(KEYS[:1, :n], WEIGHTS, WEIGHTS[:, 0]),
    "depth of matmul": lambda n: sf.matmul(KEYS[:, :n, :3].mT, VALUES[:, :n]),
    "sum": lambda n: sf.sum(KEYS[:, :n]),
    "mean": lambda n: sf.mean(KEYS[0, :n], 0),
    "rms_norm": lambda n: sf.rms_norm(KEYS[0, :n], WEIGHTS[0]),
    "concat": lambda n: sf.concat([KEYS[:, :n], VALUES[:, :1]], axis=1),
    "copyto": lambda n: sf.copyto(KEYS.copy()[:, :n], VALUES[:, :n]),
    "halves": lambda n: sf.negative((x := KEYS[0].copy())[:n, :8], out=x[:n, 8:]),
    "a subnormal float": lambda n: sf.add(KEYS[0, :n], 1e-6),
    "a float that is computed with": lambda n: divided(KEYS[0, :n], 3.0),
    "take": lambda n: sf.take(KEYS, n - 1, 1),
    "take at a NumPy int": lambda n: sf.take(KEYS, np.int32(n - 1), 1),
    "take of a list": lambda n: sf.take(KEYS, [*range(n)], -2),
    "arange": lambda n: sf.arange(n, n + 1, dtype=sf.int32),
    "kernel": lambda n: shifted(KEYS[0, :n], WEIGHTS[0], n),
    "position": lambda n: put_row[1](WEIGHTS[0], KEYS[0].copy(), n),
    "op": lambda n: swap_halves(KEYS[0, :n].T),
    "count": lambda n: put_count[1](WEIGHTS[0].copy(), n),
    "decode": lambda n: decode(KEYS[:, :1], VALUES[:, 0], *np.stack([KEYS, VALUES]), n - 1),
    "op with len": lambda n: first_rows(KEYS[0, :n]),
    "packed linear": lambda n: sf.linear(KEYS[0, :n], packed_weights()),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_growing_length_is_soon_replayed_whole(name):
    native.calls().forget()
    served = 0
    for n in range(1, 101):
        before = general_replays(), replays()
        GROWING[name](n)
        served += (general_replays(), replays()) == (before[0] + 1, before[1] + 1)
    assert served >= 70


def test_a_family_that_pins_its_sizes_is_seldom_recorded(monkeypatch):
    pinning, recordings = sf.op(lambda x: scale(x, int(x.size))), []
    encode = Plan.encode
    monkeypatch.setattr(Plan, "encode", lambda *args: recordings.append(1) or encode(*args))
    native.calls().forget()
    for n in range(1, 200):
        pinning(NOISE[:n]), pinning(NOISE[:n])
    assert len(recordings) < 50  # for the op, and for its launch


USES = {
    "len": lambda x: len(x) + len(x.shape),
    "len elsewhere": len,
    "a vast range": lambda x: x.size in range(0, 1 << 60, 7),
    "an order of its own": lambda x: x.size < Limit(),
    "a float": lambda x: x.shape[0] / 4,
    "a root": lambda x: math.sqrt(x.size),
    "a ufunc": lambda x: float(np.sqrt(x.size)),
    "a NumPy scalar": lambda x: half(2) * x.size,
    "an array": lambda x: int(np.prod(x.shape)),
    "a set": lambda x: x.size in frozenset({3, 5, 8}),
    "a range": lambda x: sum(range(x.size)),
    "text": lambda x: len(f"{x.shape}"),
    "a repeat": lambda x: len((0,) * x.size),
    "an index": lambda x: (1, 2, 3)[x.size % 3],
    "a method": lambda x: x.size.bit_count(),
    "a power": lambda x: x.size**2,
    "a float bound": lambda x: (x.size > 6.5) + 2 * (x.size == 9.0) + 4 * (x.size < math.inf),
    "a vast product": lambda x: (x.size << 60) % 7,
    "a caught error": lambda x: quotient_or_zero(9, x.size - 6),
    "its kind": lambda x: 1 + isinstance(x.size, int) * x.size,
    "a stride": lambda x: x[:: x.size - 1 or 1, None].reshape(1, -1, 1).strides[0],
}


class Limit(tuple):
    def __gt__(self, other):
        return other < 8


def quotient_or_zero(a, b):
    try:
        a // b
    except ZeroDivisionError:
        return 0
    return 1


def bits_or_two(n):
    with contextlib.suppress(TypeError):
        return int.bit_length(n // 8 + 2) + n // 8
    return 2


def is_nine(n):
    return n is NINE


NINE, same, has = 9, operator.is_, hasattr
shares_a_helper = sf.kernel(lambda x: x + is_nine(0))
# On each of these, a symbolic size and an int agree at first, and with no comparison to guard.
USES |= {
    "identity": lambda x: 1 + is_nine(x.size),
    "identity in a kernel too": lambda x: bool(shares_a_helper) + is_nine(x.size),
    "identity with a choice": lambda x: 1 + (x.size is (NINE if x.ndim else None)),
    "identity by another name": lambda x: 1 + same(x.size, 9),
    "a special method": lambda x: 1 + all(map((9).__ne__, x.shape)),
    "a probe": lambda x: 1 + (not has(x.size, "__array__") and x.size > 7),
    "a hidden TypeError": lambda x: bits_or_two(x.size),
}


@pytest.mark.parametrize("name", USES)
def test_no_use_of_a_size_goes_unnoticed(name):
    use = USES[name]
    op = sf.op(lambda x: scale(x, use(x)))
    with eager():
        for n in [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 1]:
            x = KEYS[0, 0, :n]
            assert_same_bits(op(x), x * half(use(x)), n)


@sf.program
def times(x, y, *, factor):
    y.store(0, x.load(0, 8) * (factor() if callable(factor) else np.ravel(factor)[0].item()))


@pytest.mark.parametrize(
    "launch",
    [
        lambda x, y, n: built_in_length[1](x, y),
        lambda x, y, n: times[1](x, y, factor=n),
        lambda x, y, n: times[1](x, y, factor=(n, 0)),
        lambda x, y, n: times[1](x, y, factor=lambda: n),
    ],
)
def test_a_size_that_a_trace_builds_in_is_pinned(launch):
    op = sf.op(lambda x, y: launch(x, y, x.size % 2))
    with eager():
        for n in range(1, 9):
            args = [[KEYS[0, 0, :n], np.zeros(8, half)] for _ in range(2)]
            with ordinary():
                expected = outcome(op, args[0])
            assert outcome(op, args[1]) == expected


def test_a_plan_that_differs_from_the_exact_one_is_not_kept():
    op = sf.op(lambda x: scale(x, 2 + isinstance(x.size, Size)))
    with eager():
        for n in range(1, 9):
            assert_same_bits(op(KEYS[0, 0, :n]), KEYS[0, 0, :n] * half(2))


def test_a_len_of_the_users_own_is_kept():
    op = sf.op(eval("lambda x: scale(x, len(x))", {"scale": scale, "len": lambda x: x.size % 8}))
    with eager():
        for n in range(1, 12):
            assert_same_bits(op(KEYS[0, 0, :n]), KEYS[0, 0, :n] * half(n % 8))


def test_a_recording_does_not_swallow_the_warning_of_a_trace():
    program = sf.program(lambda x, y: y.store(0, x.load(0, 8) + x.static_length(0)))
    with eager(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(1, CHANGING_TRACES + 1):
            program[1](KEYS[0, 0, :n], np.zeros(8, half))
    assert ["traced on every call" in str(w.message) for w in caught] == [True]


FORMULAS = [
    *(lambda a, b: a + b, lambda a, b: 5 - a - b, lambda a, b: a * b, lambda a, b: -a + ~b),
    *(lambda a, b: a // b, lambda a, b: a % b, lambda a, b: a // 8 + 77 % b, lambda a, b: a // -8),
    *(lambda a, b: a & b, lambda a, b: a | b, lambda a, b: a ^ b, lambda a, b: abs(a)),
    *(lambda a, b: a << b % 70, lambda a, b: a >> b, lambda a, b: a.bit_length()),
    *(lambda a, b: min(a, b), lambda a, b: (a >= b) + 2 * (a == b), lambda a, b: sum(divmod(9, a))),
]
EDGES = [3, 2, 7, 64, 0, 1, -1, -9, 2**31, 2**62, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_arithmetic_is_pythons(formula):
    op = sf.op(lambda a, b: sf.full(1, formula(a, b), sf.int64))
    with eager():
        before = general_replays()
        for i, j in np.ndindex(len(EDGES), len(EDGES)):
            try:
                expected = np.array([formula(EDGES[i], EDGES[j])], np.int64)
            except (ArithmeticError, ValueError) as error:
                with pytest.raises(type(error)):
                    op(EDGES[i], EDGES[j])
            else:
                assert op(EDGES[i], EDGES[j]) == expected, (EDGES[i], EDGES[j])
        assert general_replays() - before > 40


@pytest.mark.parametrize(
    "dtype", [half, sf.bfloat16, sf.float32, sf.float64, sf.float8_e5m2, sf.int8, sf.uint16]
)
def test_an_int_operand_is_rounded_and_checked_as_in_python(dtype):
    rng, one = random.Random(0), np.ones(1, dtype)
    numbers = [rng.randint(-(1 << bits), 1 << bits) for bits in [*range(1, 18)] * 8 + [*range(63)]]
    with eager():
        before = general_replays()
        for number in [1, 2, *numbers, 0, 2049, 2051, 65504, 65519, 65520, 2**53 + 1]:
            with ordinary():
                expected = observed(sf.multiply, one, number)
            assert observed(sf.multiply, one, number) == expected, number
        assert general_replays() - before > 20


def test_threads_share_general_plans_while_they_are_dropped():
    def work(seed):
        for n in random.Random(seed).sample(range(1, 100), 60):
            with ordinary():
                expected = sf.softmax(KEYS[0, :n])
            assert_same_bits(sf.softmax(KEYS[0, :n]), expected)
            if n % 32 == 0:
                native.calls().forget()

    before = general_replays()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert general_replays() > before
