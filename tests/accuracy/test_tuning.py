"""accuracy.tune. Expected values are NumPy formulas in float64, or kernels edited by hand."""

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


def test_a_run_time_loop_is_refused_unless_it_is_sound(uncompiled):
    @sf.kernel
    def repeated(x, count):
        total = sf.Carry(x)
        for _ in sf.range(count):
            total.value = total.value + x
        return total.value

    x = sf.Array[half, 4](uniform(1, 2, 4))
    assert tune(repeated, x, 1).edits == ()
    with pytest.raises(TypeError, match=r"cannot edit a kernel that uses sf\.range"):
        tune(repeated, x, 500)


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
