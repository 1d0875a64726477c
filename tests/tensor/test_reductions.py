import runpy
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, assert_same_bits, later, normal, on_every_target, only
from support.layouts import relaid
from support.pages import script_of

import simdfrag as sf
from simdfrag import float32, half
from simdfrag.tensor import cumsum
from simdfrag.tensor.reduce import launch

NAMES = [
    "sum",
    "prod",
    "max",
    "min",
    "mean",
    "var",
    "std",
    "norm",
    "argmax",
    "argmin",
    "any",
    "all",
]
EXACT = ["max", "min", "argmax", "argmin", "any", "all"]


def numpy_version(name, x, axis, keepdims=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the mean of nothing
        if name == "norm":
            return np.sqrt(np.sum(x.astype(float) ** 2, axis, keepdims=keepdims))
        return getattr(np, name)(x, axis, keepdims=keepdims)


@st.composite
def cases(draw):
    shape = draw(st.lists(st.sampled_from([0, 1, 1, 2, 3, 5, 17, 17, 67, 131]), max_size=4))
    while np.prod(shape) > 50_000:
        shape.pop()
    axes = st.integers(-len(shape), len(shape) - 1) if shape else st.nothing()
    several = (
        st.lists(axes, unique_by=lambda a: a % len(shape)).map(tuple) if shape else st.just(())
    )
    return tuple(shape), draw(st.none() | axes | several), draw(st.booleans())


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=40)
@given(cases(), st.sampled_from([half, sf.bfloat16, float32]), st.integers(0))
def test_floats_against_float64(name, case, dtype, seed):
    (shape, axis, keepdims), rng = case, np.random.default_rng(seed)
    if name.startswith("arg") and isinstance(axis, tuple):
        axis = None
    values = rng.normal(1, 0.02, shape) if name == "prod" else rng.normal(0.5, 1, shape)
    x = np.asarray(np.round(values) if name in ("any", "all") else values).astype(dtype)
    function, wide = getattr(sf, name), x.astype(float)
    try:
        expected = numpy_version(name, wide, axis, keepdims)
    except ValueError:
        with pytest.raises(ValueError, match=f"{name} of nothing"):
            function(x, axis=axis)
        return
    result = function(x, axis=axis, keepdims=keepdims)
    assert_same_bits(function(relaid(rng, x), axis=axis, keepdims=keepdims), result)
    assert isinstance(result, np.ndarray if expected.ndim else np.generic)
    assert result.dtype == (dtype if expected.dtype == float else expected.dtype)
    assert result.shape == expected.shape
    if name in EXACT:
        np.testing.assert_array_equal(result.astype(expected.dtype), expected)
    else:
        last_place = 2.0 ** {half: -10, sf.bfloat16: -7, float32: -23}[dtype]
        accumulated = 2e-5 if name == "prod" else 1e-6
        floor = 1e-6 * numpy_version(name, abs(wide), axis, keepdims) if name != "prod" else 0
        error = abs(result.astype(float) - expected)
        bound = (last_place / 2 + accumulated) * abs(expected) + floor + 2.0**-24
        assert np.all((error <= bound) | (np.isnan(expected) & np.isnan(result.astype(float))))


@pytest.mark.parametrize("name", only(["sum", "cumsum"], [*NAMES, "cumsum"]))
def test_bits_do_not_depend_on_target_threads_or_batch(name, threads):
    x = normal(0, (4200, 19)) / half(64) + half(1)
    function = getattr(sf, name)
    threads(1)
    columns = on_every_target(lambda: function(x[: 300 if name == "cumsum" else None], axis=0))
    x = x[: 300 if name == "cumsum" else None]
    rows = np.ascontiguousarray(x.T)
    assert_same_bits(on_every_target(lambda: function(rows, axis=1)), columns.T)
    threads(3)
    assert_same_bits(function(x, axis=0), columns)
    assert_same_bits(function(x[:, 7]), columns[..., 7])


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        later(np.int8, ["sum", "prod", "max", "argmin", "mean", "any"]),
        later(np.uint64, ["sum", "min", "argmax"]),
        later(np.bool_, ["sum", "max", "all", "var"]),
        later(np.float64, ["sum", "std", "argmax"]),
    ],
)
def test_other_types_follow_numpy(dtype, names):
    x = np.random.default_rng(0).integers(-128, 128, (70, 21)).astype(dtype)
    for name in names:
        for axis in (0, None):
            result, expected = getattr(sf, name)(x, axis), numpy_version(name, x, axis)
            assert result.dtype == expected.dtype
            if expected.dtype == float:
                np.testing.assert_allclose(result, expected, rtol=1e-14)
            else:
                assert_same_bits(result, expected, name)


def test_float8_has_no_infinity_to_start_from():
    x = np.array([[-448, -2], [-448, -448]], sf.float8_e4m3fn)
    assert (sf.max(x, 1).tolist(), sf.argmax(x, 1).tolist()) == ([-2, -448], [1, 0])


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """The functions by which docs/reference/numerics.md defines the order."""
    script = tmp_path_factory.mktemp("manual") / "numerics.py"
    script.write_text(script_of(ROOT / "docs/reference/numerics.md"))
    return runpy.run_path(str(script))


@pytest.mark.parametrize("accumulator", [half, float32])
def test_the_order_is_the_documented_one(target, manual, accumulator):
    for n in (1, 17, 64, 100, 4096, 3 * 4096 + 5):
        x = normal(n, (n, 16))
        expected = np.array([manual["blocked_sum"](c.astype(accumulator)) for c in x.T[:2]])
        for view, axis in [(x, 0), (np.ascontiguousarray(x.T), 1)]:
            result = sf.sum(view, axis, dtype=accumulator, accumulate=accumulator)
            assert_same_bits(result[:2], expected)


def test_scattered_axes_are_taken_in_c_order_a_piece_at_a_time(monkeypatch):
    monkeypatch.setattr(launch, "SLAB_SIZE", 5000)
    monkeypatch.setattr(cumsum, "SLAB_SIZE", 500)
    x = normal(0, (7, 3, 41, 53)).transpose(3, 1, 0, 2)
    flat = np.ascontiguousarray(x.transpose(1, 0, 2, 3)).reshape(3, -1)
    for function in (sf.sum, sf.var, sf.argmax):
        assert_same_bits(function(x, axis=(3, 0, 2)), function(flat, axis=1))
        assert_same_bits(function(x), function(x.copy()))
    assert_same_bits(sf.cumsum(x), np.cumsum(x, dtype=float32).astype(half))
    many = normal(1, (9000, 3))
    assert_same_bits(sf.max(many, 1), many.max(1))


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2)])
def test_no_wide_copy_is_made(axis):
    x = np.ones((1024, 2, 2048), half).T
    for name in ("sum", "var", "argmax") if sf.current_target() != "cuda" else ():
        getattr(sf, name)(x[:20, :, :20], axis=axis)
        tracemalloc.start()
        result = getattr(sf, name)(x, axis=axis)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak - result.nbytes < x.nbytes / 2


def test_contract_values(target):
    assert sf.sum(np.full((5000, 2), 0.5, half), axis=0).tolist() == [2500, 2500]
    assert sf.sum(np.full((5000, 20), 0.5, half), axis=0).tolist() == [2500] * 20
    assert sf.norm(np.array([210, 280], half)) == 350
    assert sf.mean(np.full(100, 60000, half)) == 60000
    assert sf.std(np.array([-60000, 60000], half)) == 60000
    assert sf.var(np.array([60000, 60032, 60064], half), ddof=1) == 1024
    assert sf.prod(np.array([300, 300, 0.125], half)) == 11248
    assert sf.cumsum(np.ones(3000, half))[-1] == 3000
    assert sf.cumsum(np.ones(3000, half), accumulate=half)[-1] == 2048
    assert_same_bits(sf.sum(np.full(3, -0.0, half)), half(-0.0))
    assert_same_bits(sf.sum(np.zeros(0, half)), half(0.0))
    assert_same_bits(sf.norm(np.zeros(0, half)), half(0.0))


@pytest.mark.parametrize("columns", [1, 20])
def test_nan_zeros_and_ties(target, columns):
    def tiled(values):
        return np.tile(np.array(values, half)[:, None], columns)

    nan, zeros = tiled([1, np.nan, np.inf, np.nan]), tiled([-0.0, 0.0, -0.0])
    for function, x, expected in [
        *((f, nan, half(np.nan)) for f in (sf.max, sf.min)),
        *((f, nan, np.int64(1)) for f in (sf.argmax, sf.argmin)),
        (sf.max, zeros, half(0.0)),
        (sf.min, -zeros, half(-0.0)),
        (sf.argmax, zeros, np.int64(0)),
        (sf.argmax, tiled([-np.inf] * 5), np.int64(0)),
        (sf.argmin, tiled([1] * 5000 + [0, 0]), np.int64(5000)),
        (sf.all, nan, np.True_),
    ]:
        assert_same_bits(function(x, axis=0), np.full(columns, expected))


@settings(max_examples=60)
@given(cases(), st.sampled_from([half, sf.bfloat16, float32, np.int8]), st.integers(0))
def test_cumsum_is_one_chain(case, dtype, seed):
    (shape, axis, _), rng = case, np.random.default_rng(seed)
    axis = None if isinstance(axis, tuple) else axis
    x = relaid(rng, np.asarray(rng.normal(0, 30, shape)).astype(dtype))
    expected = np.cumsum(x if dtype is np.int8 else x.astype(float32), axis)
    assert_same_bits(sf.cumsum(x, axis), expected if dtype is np.int8 else expected.astype(dtype))


@settings(max_examples=40)
@given(cases(), st.sampled_from([half, sf.bfloat16, float32]), st.integers(0))
def test_the_tree_of_cumsum_in_any_layout(manual, case, dtype, seed):
    (shape, axis, _), rng = case, np.random.default_rng(seed)
    axis = None if isinstance(axis, tuple) else axis
    x = relaid(rng, np.asarray(rng.normal(0, 30, shape)).astype(dtype))
    expected = np.cumsum(x.astype(float32), axis)
    if x.size:
        wide = x.astype(float32).reshape(expected.shape)
        expected = np.apply_along_axis(manual["tree_cumsum"], axis or 0, wide)
    assert_same_bits(sf.cumsum(x, axis, order="tree"), expected.astype(dtype))


@pytest.mark.parametrize("length", [4095, 4096, 4097, 8192, 7 * 4096 + 65])
def test_the_tree_of_cumsum_across_blocks(manual, threads, length):
    x = normal(length, (length, 16), float32)
    x[:, 1], x[:3, 2], x[-2:, 2] = -0.0, -0.0, [np.inf, np.nan]
    expected = np.transpose([manual["tree_cumsum"](column) for column in x.T[:3]])
    for count in (1, 3):
        threads(count)
        assert_same_bits(sf.cumsum(x, 0, order="tree")[:, :3], expected)
        rows = x.T[:3].copy()
        assert_same_bits(sf.cumsum(rows, 1, order="tree", out=rows), expected.T)


@pytest.mark.wide
def test_the_tree_of_cumsum_past_a_block_of_blocks():
    def in_pairs(run):
        return run[0] if len(run) == 1 else in_pairs(run[0::2] + run[1::2])

    x = np.random.default_rng(0).random(2**24 + 8192 + 4, float32)
    sums, (first, second, third) = sf.cumsum(x, order="tree"), np.split(x, [2**24, 2**24 + 8192])
    expected = np.cumsum([*map(in_pairs, (first, second, third))])
    assert_same_bits(sums[[2**24 - 1, -5, -1]], expected)


def test_the_tree_of_cumsum_stays_accurate():
    for dtype, bound in [(half, 0.51), (float32, 3)]:
        x = np.full(2**20, 0.01, dtype)
        exact = np.arange(1, 2**20 + 1)[::61] * float(x[0])
        sums = sf.cumsum(x, order="tree")
        assert sf.accuracy.ulp_error(sums[::61], exact).max() <= bound
        assert half(sums[-1]) == 10488


@pytest.mark.wide
def test_the_tree_of_cumsum_on_every_target_and_in_other_types(manual, emulated_gpu):
    x = normal(0, (4200, 16))
    for view, axis in [(x[:70], 0), (x[:, 0], 0)]:
        expected = on_every_target(lambda: sf.cumsum(view, axis, order="tree"))  # noqa: B023
        assert_same_bits(sf.cumsum(sf.cuda.to_device(view), axis, order="tree").numpy(), expected)
    row, integers = x[:, 0], x[:, 0].view(np.int16)
    assert_same_bits(sf.cumsum(row, accumulate=half, order="tree"), manual["tree_cumsum"](row))
    assert_same_bits(sf.cumsum(integers, order="tree"), np.cumsum(integers))
    assert sf.accuracy.check(lambda x: sf.cumsum(x, order="tree"), abs(row)).max_ulp < 0.51


@pytest.mark.parametrize("name", ["max", "min", "sum", "prod"])
def test_initial_is_numpys(name):
    x = np.array([[1, 2, 4], [-3, 0.5, 2]], half)
    for initial in (2, -0.5, np.inf, -np.inf, np.nan, half(3), np.float64(1.5), np.array(3)):
        for view, axis in [(x, None), (x, 1), (x[:0], None), (x[:0], 0), (x[:0], 1)]:
            options = {"axis": axis, "keepdims": axis == 0, "initial": initial}
            assert_same_bits(getattr(sf, name)(view, **options), getattr(np, name)(view, **options))


def test_initial_of_other_types():
    integers, lanes = np.array([1, 2], np.int8), sf.Array[half, 2]([1, 2])
    with sf.target("reference"):
        assert_same_bits(sf.max(integers[:0], initial=-128), np.int8(-128))
        assert_same_bits(sf.sum(integers, initial=2**40), np.int64(2**40 + 3))
        assert_same_bits(sf.max(integers > 2, initial=True), np.True_)
        assert sf.max(integers.astype(sf.float8_e4m3fn), initial=-np.inf) == 2
        assert sf.sum(np.ones(1, half), initial=2048.25) == 2050  # not narrowed first
        assert (sf.min(lanes, initial=0.5), sf.prod(lanes, initial=half(3))) == (0.5, 6)
        greatest = sf.kernel(lambda x, s: sf.max(x, initial=s))
        assert_same_bits(greatest(lanes, 9.5), half(9.5))
        with pytest.raises(OverflowError, match="300 is outside int8"):
            greatest(lanes.astype(np.int8), 300)
        with pytest.raises(TypeError, match="convert it with astype"):
            greatest(lanes, float32(1e6))


@pytest.mark.parametrize("dtype", [half, float32])
@pytest.mark.parametrize("ddof", [1.5, -2, 2, 2.5, np.float32(1.75), np.array(1.5)])
def test_any_ddof(ddof, dtype):
    x = np.array([1, 3], dtype)
    for name in ("var", "std"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of no freedom
            expected = dtype(getattr(np, name)(x.astype(float), ddof=ddof))
        assert_same_bits(getattr(sf, name)(x, ddof=ddof), expected)
        assert_same_bits(getattr(sf, name)(x, correction=ddof), expected)


@pytest.mark.parametrize("name", [*(name for name in NAMES if name != "norm"), "cumsum"])
@pytest.mark.parametrize("axis", [0, -1, 1])
def test_an_axis_of_a_0d_array_is_taken_where_numpy_takes_it(name, axis):
    try:
        expected = getattr(np, name)(half(3), axis=axis)
    except np.exceptions.AxisError:
        with pytest.raises(np.exceptions.AxisError):
            getattr(sf, name)(half(3), axis=axis)
    else:
        assert_same_bits(getattr(sf, name)(half(3), axis=axis), expected)


def test_dtype_and_out(target):
    x = normal(0, (30, 30))
    np.testing.assert_allclose(sf.sum(x, dtype=float), x.astype(float).sum(), rtol=1e-14)
    for function, view in [(sf.sum, lambda a: a[3]), (sf.cumsum, lambda a: a[::-1].T)]:
        expected, y = function(x, 0), x.copy()
        out = view(y)
        assert function(y, 0, out=out) is out
        assert_same_bits(out, expected)


def test_dot_follows_numpy_for_integers():
    a, b = np.array([100, 100], np.int8), np.array([1, 2], np.int8)
    assert_same_bits(sf.dot(a, b), np.dot(a, b))
    assert_same_bits(sf.dot(a, b, np.int32(1)), np.int32(301))
    assert_same_bits(sf.dot(a > 0, b > 1), np.True_)


X = np.ones((2, 3), half)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sf.sum(X, 2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda: sf.cumsum(X, -3), np.exceptions.AxisError, "axis -3 is out of bounds"),
        (lambda: sf.sum(X, (0, -2)), ValueError, "repeated axis"),
        (lambda: sf.sum(X, 1.0), TypeError, "float"),
        (lambda: sf.max(X[:0]), ValueError, "max of nothing"),
        (lambda: sf.max(X, initial=[1]), TypeError, "one real number"),
        (lambda: sf.max(X, initial=np.complex64(1)), TypeError, "one real number"),
        (lambda: sf.max(X.astype(np.int8), initial=2.5), TypeError, "2.5 is a float"),
        (lambda: sf.max(X.astype(np.int8), initial=np.array(300)), OverflowError, "outside int8"),
        (lambda: sf.var(X, ddof="1"), TypeError, "one real number"),
        (lambda: sf.var(X, ddof=np.nan), ValueError, "must be finite"),
        (lambda: sf.std(X, ddof=1, correction=1), ValueError, "give only one"),
        (lambda: sf.cumsum(X, order="C"), ValueError, '"chain" or "tree"'),
        (lambda: sf.mean(X, dtype=np.int32), TypeError, "must be a float type"),
        (lambda: sf.sum(X, accumulate=complex), TypeError, "unsupported element type"),
        (lambda: sf.sum(X, 0, out=np.zeros(2, half)), ValueError, r"out has shape \(2,\)"),
        (lambda: sf.sum(sf.Array[half, 2]([1, 2]), dtype=float32), TypeError, "astype"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["sum", "std", "norm", "argmax", "cumsum"])
def test_on_device_arrays(emulated_gpu, name):
    x, function = normal(0, (70, 19)), getattr(sf, name)
    for axis in (0, None):  # down columns, and over a view that is not one run of memory
        result = function(sf.cuda.to_device(x).T.T[:, 1:], axis=axis)
        assert_same_bits(result.numpy(), function(x[:, 1:], axis=axis))


def test_the_accum_of_a_checked_dot_may_be_an_earlier_result():
    report = sf.accuracy.check(lambda x: sf.dot(x, x, sf.sum(x)), np.full(20, 3, half))
    assert report.max_ulp == 0
