import runpy
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, assert_same_bits, normal, on_every_target, only
from support.layouts import relaid
from support.pages import script_of

import simdfrag as sf
from simdfrag import float32, half
from simdfrag.tensor.rows.launch import schedule_for

ANY_AXIS = ["softmax", "log_softmax", "logsumexp"]
NORMS = ["layer_norm", "rms_norm"]
CACHED_TERMS = schedule_for(sf.target_of(np.empty(0)), np.empty((1, 1, 1000))).cached_terms
INF, NAN = np.inf, np.nan


def exact(name, x, axis=-1):
    x = x.astype(float)
    if name in NORMS:
        x = x - x.mean(-1, keepdims=True) if name == "layer_norm" else x
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    if name == "logsumexp":
        return np.logaddexp.reduce(x, axis)
    x = x - x.max(axis, keepdims=True)
    logarithms = x - np.logaddexp.reduce(x, axis, keepdims=True)
    return np.exp(logarithms) if name == "softmax" else logarithms


def call(name, x, axis=-1, **options):
    return getattr(sf, name)(x, *([axis] if name in ANY_AXIS else []), **options)


def assert_within_an_ulp(result, expected):
    assert result.shape == expected.shape
    assert sf.accuracy.ulp_error(result, expected).max() <= 1


@pytest.mark.parametrize("name", ANY_AXIS + NORMS)
@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([1, 2, 3, 17, 67, 131]), min_size=1, max_size=4),
    st.sampled_from([half, sf.bfloat16, float32]),
    st.sampled_from([0.01, 1, 8, 9000]),
    st.integers(0),
)
def test_against_float64_in_any_layout(name, shape, dtype, spread, seed):
    while np.prod(shape) > 50_000:
        shape.pop()
    rng = np.random.default_rng(seed)
    x = (rng.uniform(-3, 3, shape) * spread).astype(dtype)
    axis = int(rng.integers(-x.ndim, x.ndim))
    result, expected = call(name, x, axis), exact(name, x, axis)
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    error = np.abs(result.astype(float) - expected)
    cancelled = error <= (0 if "softmax" in name else 1e-6)
    if dtype is float32:
        assert np.all(cancelled | (error <= 1e-5 * np.abs(expected) + 1e-37))
    else:
        assert np.all(cancelled | (sf.accuracy.ulp_error(result, expected) <= 1))
    out = relaid(rng, np.zeros(result.shape, dtype))
    assert call(name, relaid(rng, x), axis, out=out) is out
    assert_same_bits(out, result)


@pytest.mark.parametrize("name", only(["rms_norm"], ANY_AXIS + NORMS))
def test_integers_and_float64_give_float64(name):
    for x in (np.arange(-70, 70).reshape(2, 70) % 9 - 9, normal(0, (2, 70), float)):
        result = call(name, x)
        assert result.dtype == np.float64
        np.testing.assert_allclose(result, exact(name, x), rtol=1e-12, atol=1e-14)


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    script = tmp_path_factory.mktemp("rows") / "rows.py"
    script.write_text(script_of(ROOT / "docs/reference/rows.md"))
    return runpy.run_path(str(script))


@pytest.mark.parametrize(
    "length",
    [1, 65, 4096, 4097, 3 * 4096, 6 * 4096 + 1, 11 * 4096, CACHED_TERMS, CACHED_TERMS + 9000],
)
def test_the_order_is_the_documented_one(manual, length):
    x = normal(length, (length, 16), float32)
    row = x[:, 5].copy()
    for name in ANY_AXIS:
        expected = manual[name](row)
        assert_same_bits(call(name, row), expected, name)
        assert_same_bits(call(name, x, 0)[..., 5], expected, name)
    for name in NORMS:
        weight, bias = x[:, 0], x[:, 1]
        assert_same_bits(call(name, row, weight=weight, bias=bias), manual[name](row, weight, bias))


def test_logsumexp_takes_scattered_axes_in_c_order():
    x = normal(0, (7, 3, 41, 53), float32).transpose(3, 1, 0, 2)
    rows = np.ascontiguousarray(x.transpose(1, 0, 2, 3)).reshape(3, -1)
    result = sf.logsumexp(x, (3, 0, 2), keepdims=True)
    assert_same_bits(result, sf.logsumexp(rows, 1).reshape(1, 3, 1, 1))
    assert_same_bits(sf.logsumexp(x), sf.logsumexp(x.copy()))
    assert_same_bits(sf.logsumexp(x, ()), x)


def test_every_target_gives_the_same_bits():
    x = normal(0, (2, 4200))
    on_every_target(lambda: tuple(call(name, x) for name in ANY_AXIS + NORMS))
    on_every_target(lambda: sf.softmax(x[:, :70], 0, mask=x[:, :70] > 0))


@pytest.mark.parametrize("name", ANY_AXIS + NORMS)
def test_threads_batch_and_overlap_change_nothing(name):
    x, before = normal(0, (300, 1000), float32), sf.get_num_threads()
    try:
        sf.set_num_threads(1)
        expected = call(name, x)
        sf.set_num_threads(3)
        assert_same_bits(call(name, x), expected)
    finally:
        sf.set_num_threads(before)
    assert_same_bits(call(name, x[77]), expected[77])
    out = x[::-1, 0] if name == "logsumexp" else x[::-1]
    assert_same_bits(call(name, x, out=out), expected)


def test_values_that_half_arithmetic_gets_wrong():
    assert sf.logsumexp(np.array([12, 12], half)) == 12.6953125
    assert sf.layer_norm(np.full(4, 5, half), eps=1e-10).tolist() == [0] * 4
    assert sf.softmax(np.array([65504, 65504, -65504], half)).tolist() == [0.5, 0.5, 0]
    assert sf.rms_norm(np.array([65504, -65504], half)).tolist() == [1, -1]
    assert sf.layer_norm(np.array([65504, -65504], half)).tolist() == [1, -1]
    assert np.all(sf.softmax(np.zeros(2**17, half)) == 2**-17)


@pytest.mark.parametrize("dtype", [half, sf.bfloat16])
def test_logarithms_near_zero_keep_their_digits(dtype):
    x = np.repeat(-np.arange(5, 60, 0.25)[:, None], 200, axis=1).astype(dtype)
    x[:, 3] = 0
    for name in ("log_softmax", "logsumexp"):
        assert_within_an_ulp(call(name, x), exact(name, x))


@pytest.mark.parametrize("length", [3, 4099, 100_003])
def test_layer_norm_of_rows_that_are_constant_or_nearly(length):
    x = np.repeat(np.array([[0.1], [1000.5], [2047], [65440]], half), length, axis=1)
    assert not sf.layer_norm(x, eps=1e-30).any()
    x[:, 0] = np.nextafter(x[:, 0], half(INF))
    assert_within_an_ulp(sf.layer_norm(x), exact("layer_norm", x))


@pytest.mark.parametrize("copies", [1, 16])
def test_infinities_and_nan(copies):
    x = np.tile(np.array([[-INF, 3], [-INF, -INF], [INF, 1], [NAN, 1]], half), (copies, 1))
    expected = {
        "softmax": [[0, 1], [0, 0], [NAN, NAN], [NAN, NAN]],
        "log_softmax": [[-INF, 0], [-INF, -INF], [NAN, -INF], [NAN, NAN]],
        "logsumexp": [3, -INF, INF, NAN],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(call(name, x)[:4], values, name)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(), (70,), (33, 1), (33, 70)])
def test_a_mask_broadcasts_and_hides_anything(axis, shape):
    mask = np.random.default_rng(1).random(shape) < 0.6
    x = np.where(mask, normal(0, (33, 70)), half(NAN))
    powers = np.where(mask, np.exp(x.astype(float)), 0)
    expected = powers / np.maximum(powers.sum(axis, keepdims=True), 1e-300)
    assert_within_an_ulp(sf.softmax(x, axis, mask=mask), expected)
    assert_same_bits(sf.softmax(x, axis, mask=False), np.zeros_like(x))


@pytest.mark.parametrize("name", NORMS)
def test_weight_and_bias_each_work_alone_and_in_another_type(name):
    x, (weight, bias) = normal(0, (3, 70)), normal(1, (2, 70), float32)
    assert_within_an_ulp(call(name, x, weight=weight), exact(name, x) * weight)
    assert_within_an_ulp(call(name, x, bias=bias + 9), exact(name, x) + (bias + 9))


def test_empty_and_0d_arrays():
    for name, alone in zip(ANY_AXIS + NORMS, [1, 0, 4, 0, 1], strict=True):
        one = getattr(sf, name)(half(4))
        assert (one.shape, one) == ((), alone)
        for shape in [(0, 3), (3, 0), (20, 0), (2, 0, 3)]:
            result = call(name, np.ones(shape, half))
            assert result.shape == (shape[:-1] if name == "logsumexp" else shape)
            assert np.all(result == -INF)


@pytest.mark.parametrize("name", ANY_AXIS + NORMS)
def test_no_wide_copy_is_made(name):
    x = np.ones((4, 1 << 19), half)
    out = call(name, x)
    tracemalloc.start()
    call(name, x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_device_arrays(emulated_gpu):
    x, to_device = normal(0, (17, 70)), sf.cuda.to_device
    for function in (
        lambda put: sf.softmax(put(x), mask=put(x[0] > 0)),
        lambda put: sf.log_softmax(put(x), 0),
        lambda put: sf.logsumexp(put(np.tile(x, 180)[:2]), 1),
        lambda put: sf.layer_norm(put(x), put(x[0]), put(x[1])),
    ):
        assert_same_bits(function(to_device).numpy(), function(np.asarray))


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("softmax", {"axis": 2}, np.exceptions.AxisError, "axis 2"),
        ("log_softmax", {"axis": -3}, np.exceptions.AxisError, "axis -3"),
        ("softmax", {"axis": (0, 1)}, TypeError, "integer"),
        ("softmax", {"mask": np.ones(3)}, TypeError, "mask must be bool"),
        ("softmax", {"mask": np.ones(2, bool)}, ValueError, "does not broadcast"),
        ("softmax", {"out": np.ones(3, half)}, ValueError, "shape"),
        ("logsumexp", {"axis": (0, 0)}, ValueError, "repeated axis"),
        ("layer_norm", {"weight": np.ones(2, half)}, ValueError, "weight must have"),
        ("rms_norm", {"bias": np.ones((2, 3), half)}, ValueError, "bias must have"),
        ("layer_norm", {"eps": -1}, ValueError, "eps"),
        ("rms_norm", {"eps": NAN}, ValueError, "eps"),
        ("rms_norm", {"eps": "1"}, TypeError, "eps"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(name, options, error, words):
    out = np.full((2, 3), 7, half)
    with pytest.raises(error, match=words):
        getattr(sf, name)(np.ones((2, 3), half), **{"out": out, **options})
    assert np.all(out == 7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NORMS)
def test_an_eps_that_underflows_is_zero_without_a_warning(name):
    norm, x = getattr(sf, name), normal(0, (2, 9))
    for eps in (1e-50, 2.0**-150):
        assert_same_bits(norm(x, eps=eps), norm(x, eps=0))
    # These do not underflow, so a row of zeros is not 0 / 0.
    assert not norm(np.zeros(3, half), eps=np.nextafter(2.0**-150, 1)).any()
    assert not norm(np.zeros(3), eps=1e-50).any()
