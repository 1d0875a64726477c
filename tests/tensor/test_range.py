"""Moments and norms of values whose sums, or sums of squares, leave the accumulator's range."""

import ml_dtypes
import numpy as np
import pytest
from release.cases import special_rows
from support import assert_same_bits, later, normal, on_every_target
from support.layouts import relaid

import simdfrag as sf
from simdfrag import bfloat16, float32, float64

MOMENTS = ["mean", "var", "std", "norm"]
NORMS = ["layer_norm", "rms_norm"]


def call(name, x, **options):
    return getattr(sf, name)(x, **({"axis": -1} if name in MOMENTS else {}), **options)


def exact(name, x, eps=1e-5, ddof=0):
    """The answer, and the size that its error is measured against. No square leaves long double."""
    if x.dtype == float64 and np.finfo(np.longdouble).maxexp < 4096:
        pytest.skip("long double has no more range than float64")
    x = x.astype(float).astype(np.longdouble)
    if name == "mean":
        return x.mean(-1), abs(x).mean(-1)
    if name in ("var", "std", "layer_norm"):
        for _ in range(2):
            x = x - x.mean(-1, keepdims=True)
    squares = (x * x).sum(-1)
    variance = squares / (x.shape[-1] - ddof)
    if name in MOMENTS:
        return [{"var": variance, "std": np.sqrt(variance), "norm": np.sqrt(squares)}[name]] * 2
    y = x / np.sqrt(variance + eps)[:, None]
    return y, abs(y) if name == "rms_norm" else abs(y).max(-1, keepdims=True)


def assert_accurate(name, x, **options):
    info, result = ml_dtypes.finfo(x.dtype), call(name, x, **options).astype(float)
    with np.errstate(all="ignore"):
        expected, size = exact(name, x, **options)
        bound = size * float(info.eps) * (0.51 if x.dtype == bfloat16 else 8)
        close = abs(result - expected) <= bound + float(info.smallest_subnormal)
        too_large = np.isinf(result) & (abs(expected) > float(info.max))
    wrong = ~(close | too_large | np.isnan(result) & np.isnan(expected))
    assert not wrong.any(), (np.argwhere(wrong)[0], result[wrong][0], expected[wrong][0])


def of_every_size(dtype, length):
    """Rows at and around both ends of the range, and of the range of their squares."""
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(length)
    top, bottom = info.maxexp - 1, info.minexp - info.nmant
    exponents = [top, top - 9, 0, info.minexp, bottom + 3]
    exponents += [top // 2 + i for i in (2, 0, -3, -7)] + [-top // 2 + i for i in (4, -1, -9, -20)]
    rows = rng.uniform(-1.99, 1.99, (4, length))
    rows[1] = abs(rows[1])
    rows[2, length // 2 :] *= 2.0**-70  # blocks that need different scales
    rows[3, :-1] = 0
    return np.concatenate([np.ldexp(rows, e) for e in exponents]).astype(dtype)


@pytest.mark.parametrize("length", [2, 100, later(2 * 4096 + 1)])
@pytest.mark.parametrize("dtype", [bfloat16, float32, later(float64)])
@pytest.mark.parametrize("name", MOMENTS + NORMS)
def test_accurate_whenever_the_answer_fits(name, dtype, length):
    x = of_every_size(dtype, length)
    if name in ("var", "std"):
        assert_accurate(name, x, ddof=length - 2**-20)
    for options in [{"eps": eps} for eps in (1e-5, 0, 1e-60, 1e38)] if name in NORMS else [{}]:
        assert_accurate(name, x, **options)


@pytest.mark.parametrize("dtype", [bfloat16, float32])
@pytest.mark.parametrize("name", MOMENTS + NORMS)
def test_the_finite_edges_of_the_release(name, dtype):
    x = special_rows(dtype)
    assert_accurate(name, x[np.isfinite(x).all(-1)])


@pytest.mark.parametrize("unit", [2.0**64, 2.0**125, 2.0**-80, 2.0**-133])
@pytest.mark.parametrize("dtype", [bfloat16, float32])
def test_contract_values(dtype, unit):
    x = np.array([3 * unit, -3 * unit], dtype)
    assert sf.rms_norm(x, eps=0).tolist() == sf.layer_norm(x, eps=0).tolist() == [1, -1]
    assert sf.std(x) == 3 * unit
    assert sf.norm(np.array([3 * unit, 4 * unit], dtype)) == 5 * unit


@pytest.mark.parametrize("length", [3, 1000, 9000])
def test_a_vast_constant_has_no_variance(length):
    x = np.repeat(float32([[1e30], [-3.3e35], [np.finfo(float32).max]]), length, 1)
    assert not sf.var(x, 1).any()
    assert not sf.layer_norm(x).any()
    assert_accurate("mean", x)


@pytest.mark.parametrize("name", ["norm", *NORMS])
def test_a_power_of_two_changes_no_other_bit(name):
    x, options = normal(0, (3, 5000), float32), {"eps": 0} if name in NORMS else {}
    for unit in map(float32, (2.0**100, 2.0**-90)):
        expected = call(name, x, **options) * (1 if name in NORMS else unit)
        assert_same_bits(call(name, x * unit, **options), expected)


@pytest.mark.parametrize("name", MOMENTS + NORMS)
def test_a_row_owes_nothing_to_its_neighbours_or_its_layout(name):
    x = of_every_size(float32, 4096 + 70)
    x[5, 9], x[6, -1], x[7] = np.nan, np.inf, 0
    result = call(name, x)
    for view in (np.asfortranarray(x), relaid(np.random.default_rng(1), x)):
        assert_same_bits(call(name, view), result)
    assert_same_bits(np.array([call(name, row) for row in x]), result)
    if name in MOMENTS:  # over axes that are not one run of memory
        scattered = np.asfortranarray(x.reshape(len(x), 2, -1))
        assert_same_bits(getattr(sf, name)(scattered, axis=(1, 2)), result)


def test_infinities_and_nan_stay():
    x = float32([[np.inf, 3e38], [-np.inf, -3e38], [np.inf, -np.inf], [np.nan, 1e-40]])
    assert_same_bits(sf.mean(x, 1), float32([np.inf, -np.inf, np.nan, np.nan]))
    assert_same_bits(sf.norm(x, axis=1), float32([np.inf, np.inf, np.inf, np.nan]))
    assert np.isnan([sf.var(x, 1), sf.std(x, 1), *sf.layer_norm(x).T]).all()


def rescaled_calls(to_device=np.asarray):
    rows = of_every_size(bfloat16, 5)[::3]
    long = np.resize(rows[3:5].T, 4096 + 2)
    rows, columns, long = map(to_device, (rows[:15], rows, long))
    return sf.std(rows, 1), sf.std(columns, 1), sf.std(long), sf.layer_norm(rows)


@pytest.mark.wide
def test_on_every_target():
    on_every_target(rescaled_calls)


@pytest.mark.wide
def test_on_a_gpu(emulated_gpu):
    for actual, expected in zip(rescaled_calls(sf.cuda.to_device), rescaled_calls(), strict=True):
        assert_same_bits(actual.numpy(), expected)


@pytest.mark.wide
@pytest.mark.parametrize("name", MOMENTS + NORMS)
def test_the_checker_finds_nothing_to_blame(name):
    x = of_every_size(bfloat16, 5)[1::4]
    report = sf.accuracy.check(lambda x: call(name, x), x)
    assert report.max_ulp <= 0.51
    assert not report.findings
