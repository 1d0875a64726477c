"""The rewrites and primitives that exist for speed alone, at the inputs where they could slip."""

import itertools

import numpy as np
import pytest
from oracles import softfloat as oracle
from support import ROOT, assert_same_bits, hard_halves, on_every_target, run_python

import simdfrag as sf
from simdfrag import Array, float32, half, int32
from simdfrag.lang.masks import tail_mask

SPECIAL = [0.0, -0.0, 1.0, -1.0, 1e-45, 3e38, np.inf, -np.inf, np.nan]
PAIRS = np.array(list(itertools.product(SPECIAL, SPECIAL)), float32).T.copy()


@sf.kernel
def mac_beside_other_work(a, b, c):
    return sf.mac(a, b, c), a + b


def twice_rounded_wrongly():
    """Triples whose float32 sum lands on a tie of half that the exact sum is beside."""
    rng = np.random.default_rng(5)
    a, b, c = (hard_halves(rng, 300_000) for _ in range(3))
    # (1 + 2^-k)(1 - 2^-k) is just below 1, so these products are just below half a subnormal step.
    steps = 2.0 ** -rng.integers(7, 11, 2000)
    a[:2000], b[:2000] = (1 + steps) * 2.0**-12, (1 - steps) * 2.0**-13
    c[:2000] = rng.integers(-1100, 1100, 2000) * 2.0**-24
    expected = oracle.lanewise("mul_add", a, b, c)
    with np.errstate(all="ignore"):
        wrong = np.isfinite(expected) & ((a.astype(float32) * b + c).astype(half) != expected)
    return a[wrong], b[wrong], c[wrong], expected[wrong]


def test_one_tie_among_harmless_lanes_is_found(target):
    *operands, expected = twice_rounded_wrongly()
    small = abs(expected) < 2.0**-14
    assert small.sum() > 100
    assert (~small).sum() > 25
    places = 33 * np.arange(len(expected))  # in every lane of a vector, and never two in one
    padded = np.ones((3, places[-1] + 1), half)
    padded[:, places] = operands
    assert_same_bits(mac_beside_other_work(*padded)[0][places], expected)
    assert_same_bits(sf.mac(*padded)[places], expected)


def test_only_a_kernel_of_nothing_but_macs_rounds_down():
    x = np.ones(3, half)
    chained = sf.kernel(lambda a, b, c: sf.mac(sf.mac(a, b, c), 2, c))
    scaled = sf.kernel(lambda a, s: sf.mac(a, s, a))  # narrows s, which must round to nearest
    assert "sf_round_down" in chained.source(x, x, x, target="avx2")
    assert "sf_round_down" not in scaled.source(x, 0.1, target="avx2")
    assert "sf_round_down" not in mac_beside_other_work.source(x, x, x, target="avx2")
    rng = np.random.default_rng(6)
    operands = [hard_halves(rng, 50_000) for _ in range(3)]
    on_every_target(lambda: chained(*operands))
    tiny = float("1e-30")
    assert 1 - tiny == 1 + tiny == 1  # the mode is back


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=pytest.mark.cross)])
def test_constant_operands_of_a_mac_keep_the_sign_of_zero(compiler):
    script = """
        import itertools, numpy as np, simdfrag as sf
        from support import on_every_target

        def forms(a, b):
            choices = itertools.product((a, 0, 2), (b, 1, -1, -0.0), (a, b, 0, -0.0))
            return [sf.mac(*c) for c in choices if not all(isinstance(x, int | float) for x in c)]

        values = [0.0, -0.0, 1, -1, 2, np.inf]
        a, b = np.array(list(itertools.product(values, values)), sf.half).T
        on_every_target(lambda: sf.kernel(forms)(a, b))
        print("sf_round_down" in sf.kernel(forms).source(a, b, target="avx2"))
    """
    done = run_python(script, CC=compiler, PYTHONPATH=f"{ROOT}:{ROOT / 'tests'}")
    assert done.stdout == "True\n", done.stderr


def test_a_choice_between_the_compared_values_keeps_its_meaning():
    @sf.kernel
    def choices(a, b):
        return [sf.where(test, *pair) for test in (a < b, a > b) for pair in ((a, b), (b, a))]

    a, b = PAIRS
    expected = [np.where(test, *pair) for test in (a < b, a > b) for pair in ((a, b), (b, a))]
    assert_same_bits(on_every_target(lambda: choices(a, b)), expected)
    assert "where" not in choices.ir(a, b, lowered=True).replace("test_", "")


def test_additions_on_the_multipliers_keep_the_sign_of_zero():
    @sf.kernel
    def sums(a, b):
        wide = a.astype(float32), b.astype(float32)
        return wide[0] + wide[1], wide[0] - wide[1], a + b, a - b

    with np.errstate(all="ignore"):
        a, b = PAIRS.astype(half)
        expected = a.astype(float32) + b, a.astype(float32) - b, a + b, a - b
    assert "sfv_mac_f32" in sums.source(a, b, target="avx2")
    for actual, wanted in zip(on_every_target(lambda: sums(a, b)), expected, strict=True):
        assert_same_bits(actual, wanted)


def compared_with_iota(count, lanes):
    return Array[int32, lanes].iota() < sf.minimum(count, lanes).astype(int32)


@sf.program
def sum_before(x, n, out, *, mask):
    total = sf.Carry(Array[int32, 4].zeros())
    for i in sf.range(0, x.shape[0], 4):
        total.value += sf.where(mask(n - i, 4), x.load(i, 4), 0)
    out[0] = total.value.sum()


@pytest.mark.parametrize("mask", [tail_mask, compared_with_iota])
def test_a_tail_mask_is_right_wherever_the_end_falls(target, mask):
    x, out = 1 << np.arange(22, dtype=int32), np.zeros(1, int32)
    for n in (*range(-2, 27), 1 << 40):
        sum_before[1](x, n, out, mask=mask)
        assert out[0] == x[: max(n, 0)].sum()


def test_a_tail_mask_leaves_the_interior_of_its_loop():
    x = np.zeros(8, int32)
    text = sum_before.ir(x, 1, x, mask=tail_mask, lowered=True)
    assert (text.count(" in loop("), text.count("int32[4] = where")) == (2, 1)


def counts_of(dtype):
    info = np.iinfo(dtype)
    wanted = [info.min, -(1 << 32) + 2, -1, 0, 1, 2, 69, 70, 71, (1 << 32) + 2, 1 << 63, info.max]
    return np.array([n for n in wanted if info.min <= n <= info.max], dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32, np.int64, np.uint64])
def test_a_tail_mask_takes_any_integer(target, dtype):
    @sf.program
    def masks(counts, out):
        row = sf.program_id()
        out.store((row, 0), tail_mask(counts[row], 70))
        out.store((row, 70), tail_mask(counts[row], 1))

    counts = counts_of(dtype)
    out = np.zeros((len(counts), 71), bool)
    masks[len(counts)](counts, out)
    assert out.tolist() == [[lane < n for lane in (*range(70), 0)] for n in counts.tolist()]
    assert [tail_mask(n, 70).tolist() for n in counts] == out[:, :70].tolist()


def test_a_tail_mask_of_a_python_int_is_a_fragment():
    assert type(tail_mask(2, 3)) is Array[bool, 3]
    assert [sum(tail_mask(n, 3).tolist()) for n in (-(10**30), 2, 10**30)] == [0, 2, 3]


def test_a_tail_mask_works_in_a_kernel_and_under_the_checker(target):
    @sf.kernel
    def head(x, n):
        return sf.where(tail_mask(n, 4), x / 3, 0).sum()

    @sf.program
    def heads(x, out):
        out.store(0, sf.where(tail_mask((x[0] / 3 * 7).astype(int32), 4), x.load(0, 4), 0))

    def through_memory(x):
        out = np.zeros(4, half)
        heads[1](x, out)
        return out

    x = Array[half, 4]([1, 2, 3, 6])
    assert [head(x, n) for n in (-1, 1, 9)] == [0, half(1) / 3, 4]
    assert through_memory(np.asarray(x)).tolist() == [1, 2, 0, 0]
    assert sf.accuracy.check(through_memory, np.asarray(x)).max_ulp == 0
    assert 0 < sf.accuracy.check(head, x, 1).max_ulp <= 0.5


@pytest.mark.parametrize(
    ("count", "lanes", "error", "message"),
    [
        (2.0, 4, TypeError, "integer scalar, not float64"),
        (True, 4, TypeError, "integer scalar, not bool"),
        (None, 4, TypeError, "integer scalar, not NoneType"),
        ([2], 4, TypeError, "integer scalar, not list"),
        (Array[int32, 2]([1, 2]), 4, TypeError, r"not a value of shape \(2,\)"),
        (2, 0, ValueError, "from 1 to 16384 lanes"),
        (2, 4.0, TypeError, "must be Python ints"),
    ],
)
def test_a_tail_mask_refuses_other_arguments(count, lanes, error, message):
    with pytest.raises(error, match=message):
        tail_mask(count, lanes)


def test_a_traced_tail_mask_refuses_other_arguments():
    with pytest.raises(TypeError, match="integer scalar, not half"):
        sf.program(lambda x: tail_mask(x[0], 4))[1](np.zeros(1, half))
    with pytest.raises(TypeError, match="known when tracing"):
        sf.program(lambda x: tail_mask(2, x.shape[0]))[1](np.zeros(1, half))


def test_a_prefetch_of_any_index_is_harmless(target):
    @sf.program
    def copy(x, far, out):
        for i in sf.range(x.shape[0]):
            x.prefetch((i + far, far))
            out.prefetch((-far, i), 100, level=2)
            out.store((i, 0), x.load((i, 0), 3))

    x = np.arange(6, dtype=float32).reshape(2, 3)
    for far in (0, -1, 1 << 40, (1 << 63) - 5):
        out = np.zeros_like(x)
        copy[1](x, far, out)
        assert_same_bits(out, x)
    with pytest.raises(TypeError, match="has 2 axes, but the index has 1"):
        sf.program(lambda x: x.prefetch(0))[1](x)
    with pytest.raises(ValueError, match="level of a prefetch is 1 or 2, not 3"):
        sf.program(lambda x: x.prefetch((0, 0), level=3))[1](x)


@pytest.mark.parametrize("lanes", [16, 24, 32])
def test_every_other_lane_widens_in_place(lanes):
    @sf.program
    def split(x, out):
        tile = x.load((0, 0), (2, 2 * lanes))
        for first in (0, 1):
            out.store((first, 0, 0), tile[:, first::2].astype(sf.uint32))

    def run():
        out = np.zeros((2, 2, lanes), sf.uint32)
        split[1](x, out)
        return out

    x = np.random.default_rng(0).integers(1 << 16, size=(2, 2 * lanes), dtype=sf.uint16)
    assert on_every_target(run).tolist() == [x[:, 0::2].tolist(), x[:, 1::2].tolist()]
