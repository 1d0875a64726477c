"""accuracy.tune. Expected values are NumPy formulas in float64, or kernels edited by hand."""

import itertools
import linecache
import pickle

import numpy as np
import pytest

import simdfrag as sf
from simdfrag import float32, half
from simdfrag.accuracy import TuneError, assert_ulp, check, tune
from simdfrag.backends.cpu import loader

EPSILON = 1e-8
SQUARE = True


def uniform(low, high, count=3000, seed=0, dtype=half):
    return np.random.default_rng(seed).uniform(low, high, count).astype(dtype)


def wide(x):
    return np.asarray(x).astype(float)


def edits_of(tuned):
    return [(edit.kind, edit.op) for edit in tuned.edits]


def assert_same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.fixture
def uncompiled():
    with sf.target("reference"):
        yield


@sf.kernel
def magnitude(x, y):
    side = abs(x)
    squares = side * side + y * y
    return sf.sqrt(squares)


@sf.kernel
def guarded(x, epsilon=EPSILON):
    return x * sf.rsqrt(abs(x) + epsilon)


X, Y = uniform(-2000, 2000), uniform(-2000, 2000, seed=1)
SMALL = np.concatenate([[0], uniform(0, 1e-3)]).astype(half)


def test_overflowing_squares_are_mended_without_compiling_candidates(monkeypatch):
    loads, load = [], loader.load
    monkeypatch.setattr(loader, "load", lambda *args: loads.append(args) or load(*args))
    tuned = tune(magnitude, X, Y)
    assert len(loads) <= 2
    assert tuned(X, Y).dtype == half
    assert_ulp(tuned(X, Y), np.hypot(wide(X), wide(Y)), 1)
    assert len(tuned.edits) == 4  # two squares, the sum and the root, but not abs
    assert tuned.before.max_ulp == np.inf
    assert tuned.after.max_ulp == pytest.approx(check(tuned, X, Y).max_ulp)
    text = tuned.explain()
    for edit in tuned.edits:
        assert edit.file == __file__
        assert edit.source == linecache.getline(__file__, edit.line).strip() != "side = abs(x)"
        assert edit.ulp_without > 1
        assert f"{__file__}:{edit.line}: {edit.source}" in text
    assert "widen multiply to float32 (x2)" in text
    assert "before: max inf ulp" in text


def test_the_result_works_like_any_kernel(target):
    tuned = tune(magnitude, X, Y)
    expected = tuned(X, Y)
    assert_ulp(expected, np.hypot(wide(X), wide(Y)), 1)
    out = np.empty_like(X)
    assert tuned(X, y=Y, out=out) is out
    assert_same(out, expected)
    x, y = sf.Array[half, 8](X[:8]), sf.Array[half, 8](Y[:8])
    assert_same(tuned(x, y), expected[:8])
    assert_same(pickle.loads(pickle.dumps(tuned))(X, Y), expected)
    assert "sf.sqrt(squares)" in tuned.source(X, Y)
    assert np.isinf(magnitude(X, Y)).any()


def test_the_edits_hold_inside_kernels_and_programs(uncompiled):
    tuned = tune(magnitude, X, Y)
    assert_same(sf.kernel(lambda x, y: -tuned(x, y))(X, Y), -tuned(X, Y))
    known = sf.kernel(lambda x: tuned(x, half(900)))
    assert_same(known(X), tuned(X, half(900)))

    @sf.program
    def rows(x, y, out):
        for i in sf.range(0, x.shape[0], 1000):
            out.store(i, tuned(x.load(i, 1000), y.load(i, 1000)))

    out = np.empty_like(X)
    rows[1](X, Y, out)
    assert_same(out, tuned(X, Y))


@pytest.mark.parametrize("dtype", [half, sf.bfloat16, float32])
@pytest.mark.parametrize(
    "formula", [lambda a, b, c: a * b - c, lambda a, b, c: c - a * b, lambda a, b, c: -c + a * b]
)
def test_one_fusion_is_preferred_to_two_widenings(uncompiled, formula, dtype):
    a, b, c = (uniform(1, 2, seed=seed, dtype=dtype) for seed in range(3))
    tuned = tune(sf.kernel(formula), a, b, c, max_ulp=0.5)
    assert [edit.kind for edit in tuned.edits] == ["fuse"]
    assert_ulp(tuned(a, b, c), formula(wide(a), wide(b), wide(c)), 0.5)


def test_a_vanishing_number_is_taken_in_float32(uncompiled):
    """Warnings are errors here, so this also shows that a mended number gives none."""
    exact = wide(SMALL) / np.sqrt(wide(SMALL) + EPSILON)
    tuned = tune(guarded, SMALL, EPSILON)
    assert ("widen", "add") in edits_of(tuned)
    assert_ulp(tuned(SMALL), exact, 1)
    assert_ulp(sf.kernel(lambda x: tuned(x, EPSILON))(SMALL), exact, 1)
    literal = tune(sf.kernel(lambda x: x * sf.rsqrt(abs(x) + 1e-8)), SMALL)
    assert_ulp(literal(SMALL), exact, 1)
    assert check(literal, SMALL).max_ulp <= 1
    with pytest.warns(RuntimeWarning, match="too small for float32"):
        tuned(SMALL, 1e-60)


def test_a_number_that_stays_narrow_still_warns(uncompiled):
    x = uniform(1, 2)
    tuned = tune(sf.kernel(lambda x, tiny: (x * x - 2, x + 1e-9, x + tiny)), x, 1e-10)
    assert edits_of(tuned) == [("fuse", "subtract")]
    with pytest.warns(RuntimeWarning) as caught:
        tuned(x, 1e-10)
    assert {str(warning.message).split()[0] for warning in caught} == {"1e-09", "1e-10"}


def test_a_changed_global_is_followed_or_refused(uncompiled, monkeypatch):
    @sf.kernel
    def shifted(x):
        return (x * x if SQUARE else x + x) - EPSILON

    x = uniform(1, 2)
    monkeypatch.setitem(globals(), "EPSILON", 2)
    tuned = tune(shifted, x)
    monkeypatch.setitem(globals(), "EPSILON", 3)
    assert_ulp(tuned(x), wide(x) ** 2 - 3, 0.5)
    monkeypatch.setitem(globals(), "SQUARE", False)
    with pytest.raises(TypeError, match="other ops than those it was tuned on"):
        tuned(x)


def test_keywords_casts_masks_and_broadcasting(uncompiled):
    @sf.kernel
    def excess(x, y, *, limit):
        product = (x.astype(float32) * y).astype(half)
        return sf.where(product > limit, product - limit, 0), product > limit

    x, y = uniform(1, 2, 100)[:, None], uniform(1, 2, 90, seed=1)
    tuned = tune(excess, x, y, limit=2, max_ulp=0.5)
    assert [edit.op for edit in tuned.edits] == ["astype", "greater", "subtract", "greater"]
    over, mask = tuned(x, y, limit=2)
    assert_ulp(over, np.maximum(wide(x) * wide(y) - 2, 0), 0.5)
    assert_same(mask, wide(x) * wide(y) > 2)


def test_a_rare_element_outside_the_first_sample_is_mended(uncompiled):
    x, y = np.full(20_000, 300, half), np.ones(20_000, half)
    x[7], y[7] = 1, half(1.415)  # slightly off, among thousands that overflow
    kernel = sf.kernel(lambda x, y: (x * x / 512, y * y - 2))
    tuned = tune(kernel, x, y)
    assert_ulp(tuned(x, y)[0], wide(x) ** 2 / 512, 1)
    assert_ulp(tuned(x, y)[1], wide(y) ** 2 - 2, 1)


def test_sums_and_dots_across_lanes():
    @sf.kernel
    def moments(x):
        return sf.dot(x, x, half(0)) / 4096, (x * x[::-1])[:32].sum() / 4096

    x = sf.Array[half, 64](uniform(100, 400, 64))
    tuned = tune(moments, x)
    assert {"dot", "sum"} <= {edit.op for edit in tuned.edits}
    assert_ulp(tuned(x)[0], (wide(x) ** 2).sum() / 4096, 1)
    assert_ulp(tuned(x)[1], (wide(x) * wide(x)[::-1])[:32].sum() / 4096, 1)


def test_a_carried_sum_becomes_float32(uncompiled):
    @sf.kernel
    def repeated(x, count):
        total = sf.Carry(x)
        for _ in sf.range(count):
            total.value = total.value + x
        return total.value

    x = sf.Array[half, 4](uniform(1, 2, 4))
    assert tune(repeated, x, 1).edits == ()
    tuned = tune(repeated, x, 500)
    assert edits_of(tuned) == [("widen", "add")]
    assert_ulp(tuned(x, 900), wide(x) * 901, 0.5)


@sf.program
def row_norms(x, out):
    row, total = sf.program_id(), sf.Array[half, 8].zeros()
    for i in range(0, x.shape[1], 8):
        values = x.load((row, i), 8)
        if i != 16:
            total += values * values
    out[row] = sf.sqrt(total.sum())


@sf.program
def staged_sums(x, out):
    sums = sf.scratch(half, 8)
    for row in range(x.shape[0]):
        sums.store(0, sums.load(0, 8) + x.load((row, 0), 8))
    out.store(0, sums.load(0, 8))


@sf.program
def tile_product(a, b, out):
    total = sf.Tile[half, 4, 8].zeros()
    for k in range(0, a.shape[1], 4):
        total = sf.mma(a.load((0, k), (4, 4)), b.load((k, 0), (4, 8)), total)
    out.store((0, 0), total)


def test_a_program_with_a_loop_and_a_branch(target):
    x, out = uniform(1, 90, (6, 200)), np.zeros(6, half)
    tuned = tune(row_norms[6], x, out)
    assert not out.any()
    assert tuned.before.max_ulp == np.inf
    assert {edit.op for edit in tuned.edits} >= {"add", "sum", "sqrt"}
    exact = np.linalg.norm(np.delete(wide(x), np.s_[16:24], axis=1), axis=1)
    for launch in (tuned, tuned[6], pickle.loads(pickle.dumps(tuned))):
        launch(x, result := np.zeros(6, half))
        assert_ulp(result, exact, 1)
    tuned[2](x[:2], out[:2])
    assert_same(out[:2], result[:2])
    assert check(tuned, x, out).max_ulp == tuned.after.max_ulp
    assert len(tune(tuned, x, out).edits) == len(tuned.edits)


def test_sums_in_scratch_and_in_tiles(uncompiled):
    x, out = uniform(0, 1, (200, 8)), np.zeros(8, half)
    tune(staged_sums[1], x, out)(x, out)
    assert_ulp(out, wide(x).sum(axis=0), 0.51)
    a, out = uniform(0, 1, (4, 200)), np.zeros((4, 8), half)
    tuned = tune(tile_product[1], a, x, out)
    tuned(a, x, out)
    assert edits_of(tuned) == [("widen", "mma")]
    assert_ulp(out, wide(a) @ wide(x), 0.51)


def test_a_sum_that_is_kept_in_an_array_is_limited_by_its_type(uncompiled):
    @sf.program
    def running(x, out):
        for i in range(x.shape[0]):
            out[0] = out[0] + x[i]

    with pytest.raises(TuneError, match=r"`out` are rounded to half.*stored type is the limit"):
        tune(running[1], np.full(300, 0.1, half), np.zeros(1, half))


def adam(p, g, v):
    v = 0.999 * v + 0.001 * g * g
    return p - 0.001 * g / (sf.sqrt(v) + 1e-8), v


@sf.program
def adam_in_place(p, g, v):
    new_p, new_v = adam(*(x.load(0, 64) for x in (p, g, v)))
    p.store(0, new_p)
    v.store(0, new_v)


@pytest.mark.parametrize("step", [sf.kernel(adam), adam_in_place[1]])
def test_a_step_whose_state_underflows_is_not_called_safe(uncompiled, step):
    p, g, v = uniform(1, 2, 64), uniform(1e-4, 1e-3, 64), np.zeros(64, half)
    with pytest.raises(TuneError, match="the stored type is the limit") as caught:
        tune(step, p, g, v)
    best = caught.value.best
    assert best.after.max_ulp <= 1
    assert "NOT safe" in best.explain()
    assert "within" not in best.explain()
    (limit,) = best.limits
    assert (limit.kind, limit.dtype, limit.elements, "`v`" in limit.result) == (
        "underflow", "half", 64, True
    )  # fmt: skip
    assert tune(step, p, g * 4000, v).limits == ()


@pytest.mark.parametrize(
    "step",
    [
        lambda v, g: (999 * v + g * g) / 1000,
        lambda v, g: sf.where(g != 0, 0.999 * v + 0.001 * g * g, v),
        lambda v, g: sf.minimum(sf.mac(g, 0.001 * g, 0.999 * v), 100),
    ],
)
def test_state_is_known_in_other_spellings(uncompiled, step):
    with pytest.raises(TuneError, match="the stored type is the limit"):
        tune(sf.kernel(step), np.zeros(9, half), np.full(9, 1e-3, half))


def test_tuning_to_a_reference(uncompiled):
    assert tune(magnitude, X, Y, reference=np.hypot).after.max_ulp <= 1
    with pytest.raises(TuneError):
        tune(magnitude, X, Y, reference=np.maximum)


def test_a_small_result_that_is_no_state_gets_a_note(uncompiled):
    tuned = tune(sf.kernel(lambda x: x * x), uniform(1e-5, 1e-4))
    assert "within 1 ulp" in tuned.explain()
    assert "The stored type is the limit" in tuned.explain()


@pytest.mark.parametrize("distinct", [False, True])
def test_the_number_of_candidates_hardly_grows_with_the_ops(uncompiled, distinct):
    def traces(count):
        step = "x = x * 0.5 + y\n"
        body = f"    {step}" * count if distinct else f"    for _ in range({count}): {step}"
        source = f"def f(x, y):\n    seen()\n{body}    return sf.sqrt(x * x)"
        seen = itertools.count()
        exec(source, space := {"sf": sf, "seen": seen.__next__})
        tuned = tune(sf.kernel(space["f"]), uniform(200, 300, 50), uniform(200, 300, 50), max_ulp=3)
        assert len(tuned.edits) == 2
        return next(seen)

    assert traces(200) < 2 * traces(20)


def test_a_sound_kernel_gets_no_edits(uncompiled):
    tuned = tune(sf.kernel(lambda x, y: x + y), X, Y)
    assert tuned.edits == ()
    assert tuned.before == tuned.after
    assert "no edits" in tuned.explain()
    assert_same(tuned(X, Y), X + Y)
    assert tune(magnitude, X[:0], Y[:0]).edits == ()
    assert tune(magnitude, half(3), half(4)).edits == ()


def test_tuning_again_starts_from_the_original_and_narrows_float64(uncompiled):
    tuned = tune(magnitude, wide(X), wide(Y))
    assert tuned.before.max_ulp == np.inf
    assert tune(tuned, X / 100, Y / 100, max_ulp=100).edits == ()


def test_an_impossible_bound_gives_the_best_reached(uncompiled):
    with pytest.raises(ValueError, match=r"within 0\.1 ulp; the best reached is 0\.") as caught:
        tune(magnitude, X, Y, max_ulp=0.1)
    assert isinstance(caught.value, TuneError)
    best = pickle.loads(pickle.dumps(caught.value)).best
    assert_ulp(best(X, Y), np.hypot(wide(X), wide(Y)), 0.501)
    assert f"{best.after.max_ulp:.6g}" in str(caught.value)
    with pytest.raises(TuneError) as caught:  # 2**40 swallows x in float32 too
        tune(sf.kernel(lambda x: (x + 2.0**40) - 2.0**40), X)
    assert caught.value.best.after.max_ulp < np.inf


@pytest.mark.parametrize(
    ("kernel", "keywords", "error", "message"),
    [
        (np.hypot, {}, TypeError, "takes an @sf.kernel"),
        (row_norms, {}, TypeError, "needs a grid"),
        (magnitude, {"max_ulp": -1}, ValueError, "zero or more"),
        (magnitude, {"max_ulp": np.nan}, ValueError, "zero or more"),
        (magnitude, {"max_ulp": "1"}, TypeError, "must be a number"),
        (magnitude, {"out": X}, TypeError, "no out="),
        (magnitude, {"dtype": np.int8}, TypeError, "float type"),
    ],
)
def test_bad_arguments(kernel, keywords, error, message):
    with pytest.raises(error, match=message):
        tune(kernel, X, Y, **keywords)
