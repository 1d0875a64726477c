"""`matmul` and `linear` with `tensor_core=`, on the CPU and on each generation's card."""

import functools

import numpy as np
import pytest
from oracles.exact import encoded, wide
from oracles.tensor_cores import Oracle
from support import assert_same_bits, emulation, normal
from support.unit_cases import cases
from support.units import ARCHS, DISTINCT, REAL, UNITS, tiered

import simdfrag as sf
from simdfrag.tensor.matmul import schedules


def options(unit):
    return {"tensor_core": unit.generation, "accumulate": unit.total, "dtype": unit.total}


def transposed(x):
    return x.T.copy().T


def with_bias(sums, bias):
    """float64 is wide enough that rounding twice is rounding once."""
    with np.errstate(invalid="ignore"):
        return encoded(wide(sums) + wide(bias), sums.dtype)


# Each is a call on matrices, and its result given theirs.
FORMS = {
    "plain": (sf.matmul, lambda y, b: y),
    "transposed": (lambda a, b, **k: sf.matmul(transposed(a), transposed(b), **k), lambda y, b: y),
    "strided": (lambda a, b, **k: sf.matmul(a[::-1], b[:, ::2], **k), lambda y, b: y[::-1, ::2]),
    "vector by matrix": (lambda a, b, **k: sf.matmul(a[2], b, **k), lambda y, b: y[2]),
    "matrix by vector": (lambda a, b, **k: sf.matmul(a, b[:, 2], **k), lambda y, b: y[:, 2]),
    "two vectors": (lambda a, b, **k: sf.matmul(a[2], b[:, 2], **k), lambda y, b: y[2, 2]),
    "linear": (
        lambda a, b, **k: sf.linear(a, b.T.copy(), b[0], **k),
        lambda y, b: with_bias(y, b[0]),
    ),
    "packed": (
        lambda a, b, **k: sf.linear(a, sf.pack(b.T.copy()), b[0], **k),
        lambda y, b: with_bias(y, b[0]),
    ),
    "packed along k": (lambda a, b, **k: sf.matmul(a, sf.pack(b, 0), **k), lambda y, b: y),
    "packed across k": (lambda a, b, **k: sf.matmul(a, sf.pack(b), **k), lambda y, b: y),
}


@functools.cache
def problems(unit):
    a, b, _ = cases(unit, 3, 67, 5)
    return a, b, Oracle(unit).mma(a, b)


@pytest.mark.parametrize(
    ("name", "form"),
    tiered(
        [(name, form) for name in DISTINCT for form in FORMS],
        [("hopper-f16-f32", "plain"), ("hopper-f16-f32", "packed")],
        [
            *(("hopper-f16-f32", form) for form in FORMS),
            *(("volta-f16-f16", "linear"), ("ada-f8-f16", "packed"), ("ampere-tf32-f32", "packed")),
        ],
    ),
)
def test_each_form(name, form):
    unit, (call, expected) = UNITS[name], FORMS[form]
    for a, b, sums in zip(*problems(unit), strict=True):
        assert_same_bits(call(a, b, **options(unit)), expected(sums, b))


@pytest.mark.wide
def test_batches_and_the_one_cast_to_the_inputs_type():
    a, b, sums = problems(UNITS["hopper-f16-f32"])
    assert_same_bits(sf.matmul(a, b, tensor_core="hopper"), encoded(wide(sums), sf.half))
    shared = Oracle(UNITS["hopper-f16-f32"]).mma(a, b[0])
    expected = encoded(wide(with_bias(shared, b[0, 1])), sf.half)
    assert_same_bits(sf.linear(a, b[0].T, b[0, 1], tensor_core="hopper"), expected)


@pytest.mark.wide
@pytest.mark.parametrize("packed", [False, True])
def test_more_than_one_tile(packed):
    """Each row and column is a copy of one of a few, in no order."""
    unit, rng = UNITS["hopper-f16-f32"], np.random.default_rng(0)
    a, b, _ = (x[0] for x in cases(unit, 9, 67, 11))
    rows, columns = rng.integers(9, size=131), rng.integers(11, size=139)
    weights = np.ascontiguousarray(b.T[columns])
    result = sf.linear(a[rows], sf.pack(weights) if packed else weights, **options(unit))
    assert_same_bits(result, Oracle(unit).mma(a, b)[rows][:, columns])


@pytest.mark.wide
@pytest.mark.parametrize(("m", "k", "n"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_an_empty_axis(m, k, n):
    unit = UNITS["hopper-f16-f32"]
    a, b, c = normal(0, (m, k)), normal(1, (k, n)), normal(2, (m, n), sf.float32)
    assert_same_bits(sf.matmul(a, b, **options(unit)), np.zeros_like(c))
    assert_same_bits(unit.mma(a, b, c), c)


# On a card. The reference stands in for the oracle, which is slow for so many sums.

ON_CARDS = {
    "plain": sf.matmul,
    "linear": FORMS["linear"][0],
    "packed": FORMS["packed"][0],
    "transposed": FORMS["transposed"][0],
    "misaligned": lambda a, b, **k: sf.matmul(a[:, 1:], b[1:, 3:], **k),
    "ragged": lambda a, b, **k: sf.matmul(a[:, :-3], b[:-3, :-5], **k),
}
ROWS = {"large": 140, "middle": 50, "small": 3}
WIDE = [
    ("volta-f16-f32", "large", "plain"),
    ("volta-f16-f16", "small", "linear"),
    ("turing-f16-f32", "large", "linear"),
    ("ampere-bf16-f32", "large", "misaligned"),
    ("ampere-tf32-f32", "middle", "transposed"),
    ("ada-f16-f16", "large", "packed"),
    ("hopper-f16-f32", "large", "plain"),
    ("hopper-tf32-f32", "small", "ragged"),
    ("blackwell-f16-f32", "middle", "linear"),
]
# Each unit has every form, and each size twice.
EVERY = [
    (name, [*ROWS][(i + j) % len(ROWS)], form)
    for i, name in enumerate(REAL)
    for j, form in enumerate(ON_CARDS)
]


def check_on_card(gpu, unit, m, form):
    """Gives the counters of the product's launch."""
    a, b, _ = (x[0] for x in cases(unit, m, 136, 136))
    a[1, 5], b[9, 7] = np.inf, np.nan
    with sf.target("reference"):
        expected = ON_CARDS[form](a, b, **options(unit))
    result = ON_CARDS[form](*map(sf.cuda.to_device, (a, b)), **options(unit))
    assert_same_bits(result.numpy(), expected)
    return gpu.counters()[-1]


@pytest.mark.parametrize(("name", "size", "form"), tiered(dict.fromkeys(WIDE + EVERY), wide=WIDE))
def test_on_its_own_card(monkeypatch, name, size, form):
    monkeypatch.setattr(schedules, "MULTIPROCESSORS", 1)  # so that a few large tiles fill the card
    unit = UNITS[name]
    with emulation.installed(arch := ARCHS[unit.generation]) as gpu:
        counters = check_on_card(gpu, unit, ROWS[size], form)
    assert counters.mmas
    if form in ("plain", "linear"):
        assert (counters.ldmatrices > 0, counters.async_copies > 0) == (arch >= 75, arch >= 80)


@pytest.mark.parametrize("form", tiered(ON_CARDS, wide=["packed"]))
@pytest.mark.parametrize("emulated_gpu", [90], indirect=True)
def test_on_another_card(emulated_gpu, form):
    assert not check_on_card(emulated_gpu, UNITS["ampere-f16-f32"], 35, form).mmas
