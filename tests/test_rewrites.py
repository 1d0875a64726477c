"""The rewrites and primitives that exist for speed alone, at the inputs where they could slip."""

import itertools

import numpy as np
import pytest
import softfloat_oracle as oracle
from support import ROOT, assert_same_bits, hard_halves, on_every_target, run_python

import simdfrag as sf
from simdfrag import Array, float32, half, int32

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


@sf.program
def count_before(x, n, out, *, most):
    total = sf.Carry(Array[int32, 4].zeros())
    for i in sf.range(0, x.shape[0], 4):
        before = Array[int32, 4].iota() < sf.minimum(n - i, most).astype(int32)
        total.value += sf.where(before, x.load(i, 4), 0)
    out[0] = total.value.sum()


@pytest.mark.parametrize("most", [3, 4])
def test_a_tail_mask_is_right_wherever_the_end_falls(target, most):
    x, out = 1 << np.arange(22, dtype=int32), np.zeros(1, int32)
    for n in (*range(-2, 27), 1 << 40):
        count_before[1](x, n, out, most=most)
        assert out[0] == sum(int(v) for i, v in enumerate(x) if i < n and i % 4 < most)


def test_a_tail_mask_leaves_the_interior_of_its_loop():
    x = np.zeros(8, int32)
    texts = [count_before.ir(x, 1, x, most=most, lowered=True) for most in (4, 3)]
    assert [text.count("int32[4] = where") for text in texts] == [1, 2]


def test_a_prefetch_of_any_index_is_harmless(target):
    @sf.program
    def copy(x, far, out):
        for i in sf.range(x.shape[0]):
            x.prefetch((i + far, far))
            out.prefetch((-far, i))
            out.store((i, 0), x.load((i, 0), 3))

    x = np.arange(6, dtype=float32).reshape(2, 3)
    for far in (0, -1, 1 << 40, (1 << 63) - 5):
        out = np.zeros_like(x)
        copy[1](x, far, out)
        assert_same_bits(out, x)
    with pytest.raises(TypeError, match="has 2 axes, but the index has 1"):
        sf.program(lambda x: x.prefetch(0))[1](x)
