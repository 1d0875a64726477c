import numpy as np
import pytest

import simdfrag as sf
from simdfrag import bfloat16, float8_e4m3fn, float8_e5m2, float32, half
from simdfrag.accuracy import compare, sweep
from simdfrag.accuracy.sweeps import domains, regions
from simdfrag.ir.dtypes import FLOATS

INF = float("inf")


@sf.kernel
def magnitude(x):
    return sf.sqrt(x * x)


@sf.kernel
def average(x, y):
    return (x + y) * 0.5


def covered(ranges, x):
    return np.any([(low <= x) & (x <= high) for low, high in ranges], axis=0)


def test_intervals_are_exactly_the_inputs_that_pass():
    result = sweep(magnitude)
    assert (result.exhaustive, result.count, result.report.count) == (True, 65536, 65536)
    x = np.arange(65536, dtype=np.uint16).view(half)
    x = np.sort(x[np.isfinite(x)].astype(float)).astype(half)
    with np.errstate(all="ignore"):
        error = np.abs(np.sqrt(x * x).astype(float) - np.abs(x))
        passes = error <= np.spacing(np.minimum(np.abs(x), half(65000)))
    assert np.array_equal(covered(result.safe, x.astype(float)), passes)
    assert result.failures == np.count_nonzero(~passes)
    assert sum(result.safe_counts) == passes.sum() + 2
    assert (result.safe[0], result.safe[-1]) == ((-INF, -INF), (INF, INF))
    assert len(result.safe) - 2 == np.count_nonzero(passes[1:] & ~passes[:-1])
    assert {found.kind for found in result.report.findings} == {"overflow", "underflow"}
    assert "of all 65,536 half inputs" in str(result)
    assert "255.875]" in str(result)


@pytest.mark.parametrize(
    ("dtype", "count", "top"),
    [(bfloat16, 65536, INF), (float8_e5m2, 256, INF), (float8_e4m3fn, 256, 448)],
)
def test_a_sound_kernel_is_safe_everywhere(dtype, count, top):
    result = sweep(sf.kernel(lambda x: x * 0.75), dtype=dtype, max_ulp=0.5)
    assert (result.count, result.failures, result.safe) == (count, 0, ((-top, top),))


def test_a_range_a_bound_and_a_reference():
    assert sweep(magnitude, (1, 2)).count == 1025
    assert sweep(magnitude, (1.0001, INF)).safe == ((1 + 2**-10, 255.875),)
    ahead = {"reference": lambda x: x + 3 * 2**-10}
    assert sweep(magnitude, (1, 1.5), max_ulp=3, **ahead).safe == ((1, 1.5),)
    nowhere = sweep(magnitude, (1, 1.5), max_ulp=2, **ahead)
    assert (nowhere.safe, nowhere.report.max_ulp) == ((), 3)
    assert "No safe range" in str(nowhere)


def test_every_result_counts_and_keywords_reach_the_kernel():
    both = sf.kernel(lambda x, *, scale: (x, x * scale / scale))
    assert sweep(both, (1, INF), scale=4).safe == ((1, 16376),)


@sf.program
def magnitudes(x, out):
    for i in range(sf.program_id() * 64, x.shape[0], sf.num_programs() * 64):
        values = x.load(i, 64)
        out.store(i, sf.sqrt(values * values))


@sf.program
def first_block(x, out):
    out.store(0, x.load(0, 64) * 2)


@sf.program
def row_means(x, scale, out):
    total = half(0)
    for i in range(x.shape[1]):
        total += x[sf.program_id(), i]
    out[sf.program_id()] = total * scale


def test_a_lanewise_program_sweeps_like_its_kernel():
    result, expected = sweep(magnitudes[3]), sweep(magnitude)
    assert (result.safe, result.failures) == (expected.safe, expected.failures)
    assert sweep(magnitudes[1], (1, 300), reference=abs).safe == ((1, 255.875),)


def test_a_program_with_an_accumulator():
    out = np.zeros(2, half)
    result = sweep(row_means[2], (100, 9000), 1 / 16, out, shape=(2, 16), max_ulp=8, calls=60)
    ((low, high),) = result.safe
    assert low == 100
    assert 3000 < high < 4600  # sixteen of 4,095 overflow
    assert result.report.count == 2 * result.count > 120
    assert (result.report.findings[0].kind, result.report.findings[0].op) == ("overflow", "add")
    assert "sampled calls on half arrays" in str(result)
    assert "  x in [100.0," in str(result)
    assert not out.any()


def test_a_box_has_to_stand_fresh_calls():
    def variance(x):
        return (x * x).mean() - x.mean() * x.mean()

    result = sweep(variance, (1, 100), shape=64, max_ulp=8, calls=32)
    for low, high in result.safe:
        draws = np.random.default_rng(0).uniform(low, high, (50, 64)).astype(half)
        errors = [sf.accuracy.ulp_error(variance(x), x.astype(float).var()) for x in draws]
        assert np.median(errors) <= 8
    assert result.count > 32


def test_whole_arrays_of_several_shapes():
    product = {"shape": [(2, 8), (8, 3)], "calls": 6}
    result = sweep(sf.matmul, (1, 2), (3, 4), **product)
    assert (result.safe, result.failures, result.report.count) == (((1, 2), (3, 4)), 0, 48)
    own = sf.kernel(lambda x, *, shape: x * shape)
    assert sweep(own, (1, 2), shape=2).exhaustive


def test_zero_is_safe_only_if_both_signs_are():
    values, passed = np.array([-1, -0.0, 0, 1, np.nan]), np.array([1, 0, 1, 1, 0], bool)
    assert regions.intervals(values, passed) == ((-1, -1), (1, 1))


def test_a_sampled_box():
    def run(seed):
        return sweep(average, (1, 60000), (1, 60000), samples=4000, seed=seed)

    result = run(1)
    (x_low, x_high), (y_low, y_high) = result.safe
    assert (result.exhaustive, result.count, x_low, y_low) == (False, 4000, 1, 1)
    assert 60000 < x_high + y_high < 72000  # the sum overflows from 65,520
    assert 0 < result.failures <= 4000 - result.safe_counts[0] < 2000
    assert result.report.findings[0].kind == "overflow"
    assert "4,000 sampled" in str(result)
    assert str(run(1)) == str(result) != str(run(2))
    assert sweep(average, (1, 2), (3, 4), samples=100).safe == ((1, 2), (3, 4))
    assert sweep(average, (4e4, 5e4), (4e4, 5e4), samples=100).safe == ()


@pytest.mark.parametrize("seed", range(5))
def test_a_box_holds_no_failure(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(-9, 10, (3, 2000)).astype(float)
    passed = (np.abs(points).max(axis=0) < 8) & (rng.random(2000) < 0.99)
    ranges = regions.box(points, passed, rng)
    inside = np.all([covered([r], row) for r, row in zip(ranges, points, strict=True)], axis=0)
    assert inside.sum() > 100
    assert passed[inside].all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_samples_stay_in_range_and_reach_small_and_large_values(dtype):
    fitted = domains.fitted((-0.3, 333.3), dtype)
    (x,) = domains.sampled([fitted], dtype, 2000, np.random.default_rng(0))
    wide = x.astype(float)
    assert x.dtype == dtype.numpy
    assert -0.3 <= wide.min() == fitted[0] <= -0.25
    assert 320 <= wide.max() == fitted[1] <= 333.3
    assert np.mean(np.abs(wide) < 0.1) > 0.1
    assert np.mean(wide > 100) > 0.25


@pytest.mark.parametrize(
    ("kernel", "ranges", "keywords", "message"),
    [
        (average, [], {}, "range for each argument"),
        (magnitude, [(0, 1), (0, 1)], {}, "range for each argument"),
        (magnitude, [3], {}, "pair of numbers"),
        (magnitude, [(2, 1)], {}, "low <= high"),
        (magnitude, [(np.nan, 1)], {}, "low <= high"),
        (magnitude, [(1e5, 1e6)], {}, "no finite half"),
        (magnitude, [(1.0001, 1.0002)], {}, "no finite half"),
        (magnitude, [], {"dtype": float32}, "too many values"),
        (magnitude, [], {"dtype": sf.int8}, "float types"),
        (magnitude, [], {"max_ulp": -1}, "zero or more"),
        (magnitude, [], {"samples": 0}, "positive integer"),
        (magnitude, [], {"reference": 1.0}, "must be a function"),
        (sf.sum, [(0, 1)], {}, "lane-wise"),
        (sf.cumsum, [(0, 1)], {}, "depend on the order"),
        (first_block[1], [(0, 1)], {}, "does not cover all 15,362"),
        (magnitudes, [(0, 1)], {}, "needs a grid"),
        (sf.program(lambda x, y, out: out.store(0, y[0]))[1], [(0, 1)], {}, "'y' has none"),
        (sf.sum, [(0, 1)], {"shape": 0}, "positive lengths"),
        (sf.sum, [(0, 1)], {"shape": 2.5}, "takes a shape"),
    ],
)
def test_a_bad_sweep(kernel, ranges, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(kernel, *ranges, **keywords)


def test_compare_shows_narrowing_apart():
    x = np.random.default_rng(0).uniform(1, 2, 500).astype(float32)
    table = compare(sf.kernel(lambda x: -x), x)
    types = [half, bfloat16, float8_e4m3fn, float8_e5m2]
    assert [name for name, _ in table] == ["half", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    for dtype, line in zip(types, str(table).splitlines()[1:], strict=True):
        loss = np.linalg.norm(x.astype(dtype).astype(float) - x) / np.linalg.norm(x)
        assert table[dtype].max_ulp == 0
        assert table[dtype].narrowing.normwise == pytest.approx(loss, rel=1e-3)
        assert f"{loss:.1e}" in line


@pytest.mark.integration
def test_compare_across_accumulators():
    a, b = np.ones((1, 4096)), np.ones((4096, 1))
    table = compare(sf.matmul, a, b, dtypes=[half], accumulators=[half, float32, None])
    assert [report.worst.actual for report in table.values()] == [2048, 4096, 4096]
    assert table[half, half] is table["half", "half"]
    assert "absorption" in str(table).splitlines()[1]

    def renamed(a, b, wide):
        return sf.matmul(a, b, accumulate=wide)

    table = compare(renamed, a, b, dtypes=[half], accumulators=[half], keyword="wide")
    assert table[half, half].worst.actual == 2048


@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        (np.arange(3), {}, "array of floats"),
        (np.ones(3), {"dtypes": half}, "list or tuple"),
        (np.ones(3), {"accumulators": []}, "list or tuple"),
        (np.ones(3), {"dtypes": [sf.int8]}, "float types"),
        (np.ones(3), {"dtype": half}, "takes dtypes="),
        (np.ones(3), {"accumulators": [half], "accumulate": half}, "not both"),
    ],
)
def test_a_bad_comparison(x, keywords, message):
    with pytest.raises(TypeError, match=message):
        compare(sf.sum, x, **keywords)
