import math
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, any_bits, assert_same_bits, normal, on_every_target
from support.layouts import relaid

import simdfrag as sf
from simdfrag import Array, bfloat16, float8_e4m3fn, float8_e5m2, float32, float64, half, uint32
from simdfrag.tensor.random import distributions, ops, programs, threefry

NARROW = [half, bfloat16, float8_e4m3fn, float8_e5m2]
FLOATS = [*NARROW, float32, float64]
SEED = 0xFEDCBA98_76543210
N = 1 << 20

# From the kat_vectors file of Random123, for threefry2x32 with 20 rounds: counter, key, result.
KNOWN = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
]


@pytest.fixture(scope="module")
def defined():
    """The NumPy functions of docs/reference/random.md, which use nothing of the library."""
    names = {}
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/random.md").read_text(), re.S
    ):
        exec(block, names)
    return names


def stochastic(x, dtype, seed=SEED, **options):
    return sf.astype(x, dtype, rounding="stochastic", seed=seed, **options)


def grid(dtype):
    """Every finite value of a narrow type, ascending."""
    size = np.dtype(dtype).itemsize
    with np.errstate(invalid="ignore"):
        values = np.arange(256**size, dtype=f"u{size}").view(dtype).astype(float)
    return np.unique(values[np.isfinite(values)])


def assert_fits(counts, chances):
    """Pearson's test, at five standard deviations, with the rare cells taken as one."""
    expected = np.asarray(chances) * np.sum(counts)
    rare = expected < 20
    if rare.any():
        counts, expected = (np.append(a[~rare], a[rare].sum()) for a in (counts, expected))
    freedom = len(expected) - 1
    assert np.sum((counts - expected) ** 2 / expected) < freedom + 5 * math.sqrt(2 * freedom)


@pytest.mark.parametrize(("counter", "key", "result"), KNOWN)
def test_the_published_vectors(defined, counter, key, result):
    with sf.target("reference"):
        words = threefry.threefry(*([Array[uint32, 1]([w]) for w in p] for p in (key, counter)))
    assert tuple(w.tolist()[0] for w in words) == result
    counter, key, result = (low | high << 32 for low, high in (counter, key, result))
    assert defined["threefry"](key, np.array([counter], np.uint64)).tolist() == [result]


@pytest.mark.parametrize("start", [2**32 - 37, 2**45 + 5])
def test_the_index_has_64_bits(defined, start):
    def call():
        out = np.empty(100)
        arguments = None, out, np.uint64(SEED), np.int64(start), *map(float64, (0, 1, 1))
        launch = programs.sample[1]
        launch(*arguments, stream=threefry.Stream.UNIFORM, mapping=distributions.uniform)
        return out

    key = int(defined["threefry"](SEED, np.zeros(1, np.uint64))[0])
    bits = defined["threefry"](key, np.arange(start, start + 100, dtype=np.uint64))
    assert_same_bits(on_every_target(call), (bits >> 11) * 2.0**-53)


def test_every_target_gives_the_defined_bits(defined):
    x = normal(0, 333, float32) * np.logspace(-9, 3, 333, dtype=float32)
    small = x.astype(half)
    results = on_every_target(
        lambda: (
            sf.uniform(333, -3, 0.7, seed=SEED),
            sf.uniform(333, -3, 0.7, seed=SEED, dtype=float64),
            sf.normal(333, 1, 3, seed=SEED, dtype=float64),
            sf.dropout(small, 0.3, seed=SEED),
            stochastic(x, half),
        )
    )
    expected = (
        defined["uniform"](333, -3, 0.7, SEED, half),
        defined["uniform"](333, -3, 0.7, SEED, float64),
        defined["normal"](333, 1, 3, SEED),
        defined["dropout"](small, 0.3, SEED),
        defined["stochastic"](x, half, SEED),
    )
    for pair in zip(results, expected, strict=True):
        assert_same_bits(*pair)


def test_threads_and_shapes_change_nothing(defined, threads):
    expected = defined["normal"](N, 0, 1, 3).astype(half)
    for count in (1, 3):
        threads(count)
        assert_same_bits(sf.normal(N, seed=3), expected)
    for shape in [(), (0,), (2, 0, 3), (1,), (5, 13), (3, 4097)]:
        assert_same_bits(sf.normal(shape, seed=3), expected[: math.prod(shape)].reshape(shape))


@settings(max_examples=40)
@given(st.lists(st.sampled_from([0, 1, 2, 3, 5, 17]), max_size=4), st.integers(0, 2**64 - 1))
def test_layout_changes_nothing(defined, shape, seed):
    rng = np.random.default_rng(seed)
    x = np.asarray(normal(seed, shape, float32))
    small, out = x.astype(half), relaid(rng, np.zeros(shape, half))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ops, "SLAB_SIZE", 1001)
        assert sf.dropout(relaid(rng, small), 0.4, seed=seed, out=out) is out
        rounded = stochastic(relaid(rng, x), half, seed)
    assert_same_bits(out, defined["dropout"](small, 0.4, seed))
    assert_same_bits(rounded, defined["stochastic"](x, half, seed))


def test_out_may_overlap_the_input(defined):
    x = normal(0, 9000)
    expected = defined["dropout"](x[:-1], 0.5, 1)
    assert_same_bits(sf.dropout(x[:-1], 0.5, seed=1, out=x[1:]), expected)


def test_seeds_streams_and_neighbours_are_independent():
    u = sf.uniform(N, seed=0).astype(float)
    others = [
        np.roll(u, 1),
        sf.uniform(N, seed=1),
        sf.uniform(N, seed=1 << 32),
        abs(sf.normal(N, seed=0)),
        sf.dropout(np.ones(N, half), 0.5, seed=0),
        stochastic(np.full(N, 1 + 2**-11, float32), half, 0),
    ]
    correlations = np.corrcoef([u, *others]) - np.eye(len(others) + 1)
    assert abs(correlations).max() < 5 / math.sqrt(N)
    assert not np.array_equal(sf.uniform(64), sf.uniform(64))


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-3, 0), (-0.3, 5.1), (-1e-6, 0.004)])
def test_uniform_weights_each_value_by_the_gap_above_it(dtype, low, high):
    values = grid(dtype)
    edges = values[np.searchsorted(values, low) : np.searchsorted(values, high) + 1]
    drawn = sf.uniform(N // 4, low, high, seed=5, dtype=dtype).astype(float)
    assert low <= drawn.min() <= drawn.max() < high
    assert_fits(np.histogram(drawn, edges)[0], np.diff(edges) / (edges[-1] - edges[0]))


def test_uniform_in_half_stops_short_of_one():
    assert sf.uniform(N, seed=0).max() == 1 - 2**-11


@pytest.mark.parametrize("dtype", [float32, float64])
@pytest.mark.parametrize(("base", "steps"), [(1.0, 0), (-1.5, 0), (0.0, 0), (0.0, -1), (0.0, -3)])
def test_uniform_is_even_over_wide_types(dtype, base, steps):
    step = abs(float(np.spacing(dtype(base))))
    low = base + steps * step
    drawn = sf.uniform(60_000, low, low + 3 * step, seed=2, dtype=dtype)
    values, counts = np.unique(drawn, return_counts=True)
    assert values.tolist() == [low, low + step, low + 2 * step]
    assert_fits(counts, [1 / 3] * 3)
    last_bits = sf.uniform(60_000, 1, 2, seed=2, dtype=dtype).view(f"i{drawn.itemsize}") & 3
    assert_fits(np.bincount(last_bits), [1 / 4] * 4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_at_the_extreme_draws(dtype):
    top = float(ml_dtypes.finfo(dtype).max)
    words = [Array[uint32, 2]([0, 0xFFFFFFFF])] * 2
    for low, high in [(0, 1), (1, 1.5), (-2, -1), (-1, 0), (-top, 0), (1, top)]:
        bounds = map(float64, (low, high, math.nextafter(high, -math.inf)))
        with sf.target("reference"):
            ends = distributions.uniform(words, np.dtype(dtype), *bounds).astype(dtype)
        least, greatest = np.asarray(ends).astype(float)
        assert low == least < greatest < high


def test_normal_is_normal(defined):
    z = (sf.normal(4 * N, 2, 0.5, seed=11, dtype=float64) - 2) / 0.5
    edges = [-math.inf, *np.linspace(-4.25, 4.25, 171), math.inf]
    chances = np.diff([math.erfc(-edge / math.sqrt(2)) / 2 for edge in edges])
    assert_fits(np.histogram(z, edges)[0], chances)
    assert abs(z.mean()) < 5 / math.sqrt(z.size)
    assert abs(z.var() - 1) < 5 * math.sqrt(2 / z.size)

    bits = defined["bits"](11, 1, 50_000)
    radius = np.sqrt(-2 * np.log(((bits >> 24) + 0.5) / 2**40))
    by_libm = radius * np.sin(np.pi * (((bits & 0xFFFFFF) + 0.5) / 2**24 - 0.5))
    np.testing.assert_allclose(sf.normal(50_000, seed=11, dtype=float64), by_libm, rtol=2e-15)
    assert np.all(sf.normal(9, 3, 0, seed=0) == 3)


@pytest.mark.parametrize("dtype", [half, bfloat16, float64])
def test_dropout(dtype):
    x = np.full(N // 4, 3, dtype)
    scaled, plain = (sf.dropout(x, 0.25, seed=1, rescale=r) for r in (True, False))
    assert_same_bits(scaled, np.where(plain == 3, 4, 0).astype(dtype))
    assert_fits(np.array([np.sum(plain == 0), np.sum(plain == 3)]), [0.25, 0.75])
    x = any_bits(np.random.default_rng(0), 5000, dtype)
    assert_same_bits(sf.dropout(x, 0, seed=1), x)
    assert_same_bits(sf.dropout(x, 1, seed=1), np.zeros_like(x))


CASTS = [*((float32, t) for t in NARROW), (float64, float32), (bfloat16, half)]


@pytest.mark.parametrize(("source", "dtype"), CASTS)
def test_stochastic_rounding_picks_a_neighbour_by_nearness(source, dtype):
    info = ml_dtypes.finfo(dtype)
    least, eps, tiny = map(float, (info.smallest_subnormal, info.eps, info.smallest_normal))
    gaps = [(0, least), (5 * least, least)]
    if source is not bfloat16:
        gaps += [(tiny - least, least), (1, eps), (2 - eps, eps)]
    for below, gap in gaps:
        for sign, share in [(1, 0.125), (-1, 0.75)]:
            x = np.full(40_000, sign * (below + share * gap), source)
            rounded = stochastic(x, dtype).astype(float)
            values, counts = np.unique(abs(rounded), return_counts=True)
            assert values.tolist() == [below, below + gap]
            assert np.all(np.signbit(rounded) == (sign < 0))
            assert_fits(counts, [1 - share, share])


@pytest.mark.parametrize(("source", "dtype"), [*CASTS[:5], (half, float32), (half, half)])
def test_stochastic_rounding_leaves_exact_values(source, dtype):
    narrower = min(source, dtype, key=lambda t: np.dtype(t).itemsize)
    with np.errstate(invalid="ignore"):
        x = any_bits(np.random.default_rng(0), 100_000, narrower).astype(source)
        x[:5] = [0, -0.0, np.inf, -np.inf, np.nan]
        assert_same_bits(stochastic(x, dtype), x.astype(dtype))


@pytest.mark.parametrize("dtype", NARROW)
def test_stochastic_rounding_overflows_as_saturate_says(dtype):
    *_, before, top = grid(dtype)
    x = np.full(40_000, -(top + (top - before) / 4), float32)
    rounded = stochastic(x, dtype).astype(float)
    overflowed = np.isnan(rounded) if dtype is float8_e4m3fn else rounded == -np.inf
    assert np.all(rounded[~overflowed] == -top)
    assert_fits(np.bincount(overflowed), [0.75, 0.25])
    x[:3] = [np.nan, np.inf, np.finfo(float32).max]
    expected = np.array([np.nan, top, top, *[-top] * (len(x) - 3)]).astype(dtype)
    assert_same_bits(stochastic(x, dtype, saturate=True), expected)


def test_device_arrays(emulated_gpu):
    x = normal(0, (7, 19), float32)

    def calls(x, small):
        return (
            sf.uniform((3, 50), seed=SEED, like=x),
            sf.normal(70, seed=SEED, dtype=float64, like=x),
            sf.dropout(small.T, 0.5, seed=SEED),
            stochastic(x, half),
        )

    arrays = x, x.astype(half)
    for actual, expected in zip(
        calls(*map(sf.cuda.to_device, arrays)), calls(*arrays), strict=True
    ):
        assert_same_bits(actual.numpy(), expected)


X = np.ones(3, float32)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sf.uniform(3, seed=-1), ValueError, "seed must be from 0"),
        (lambda: sf.normal(3, seed=1 << 64), ValueError, "seed must be from 0"),
        (lambda: sf.dropout(X, 0.5, seed=1.0), TypeError, "seed must be an integer"),
        (lambda: sf.uniform(-1), ValueError, "negative"),
        (lambda: sf.uniform((2.5,)), TypeError, "integer"),
        (lambda: sf.uniform(3, 1, 1), ValueError, "no float16 is at least"),
        (lambda: sf.uniform(3, 2, 1), ValueError, "no float16 is at least"),
        (lambda: sf.uniform(3, 1.0001, 1.0002), ValueError, "no float16 is at least"),
        (lambda: sf.uniform(3, 0, 1e5), OverflowError, "beyond float16"),
        (lambda: sf.uniform(3, -1e308, 1e308, dtype=float64), OverflowError, "high - low"),
        (lambda: sf.uniform(3, math.nan), ValueError, "low must be finite"),
        (lambda: sf.uniform(3, dtype=sf.int32), TypeError, "float types, not int32"),
        (lambda: sf.normal(3, X), TypeError, "mean must be one real number"),
        (lambda: sf.normal(3, std=-1), ValueError, "std must not be negative"),
        (lambda: sf.dropout(X, 1.5), ValueError, "probability"),
        (lambda: sf.dropout(np.arange(3), 0.5), TypeError, "float types"),
        (lambda: sf.dropout(X, 0.5, out=np.ones(3, half)), TypeError, "out holds"),
        (lambda: stochastic(X, sf.int8), TypeError, "float types"),
        (lambda: stochastic(X, half, out=np.ones(4, half)), ValueError, "out has shape"),
        (lambda: stochastic(Array[float32, 3](X), half), TypeError, "seed= and counter="),
        (lambda: sf.kernel(lambda x: stochastic(x, half))(X), TypeError, "seed= and counter="),
        (lambda: sf.astype(X, half, rounding="up"), ValueError, "rounding must be"),
        (lambda: sf.astype(X, half, seed=1), TypeError, "have no effect"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
