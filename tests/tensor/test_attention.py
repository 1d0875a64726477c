"""Attention against NumPy in float64, and the things that its bits do not depend on."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, normal, on_every_target
from support.layouts import relaid

import simdfrag as sf


def exact(q, k, v, mask=True, causal=False, scale=None):
    q, k, v = (x.astype(float) for x in (q, k, v))
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    keep = mask & (np.tri(*scores.shape[-2:], dtype=bool) | (not causal))
    scores = np.where(keep, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1)


def operands(length, keys, depth, width, dtype=np.float32, batches=((), (), ())):
    ends = [(length, depth), (keys, depth), (keys, width)]
    return [normal(i, (*batches[i], *ends[i]), dtype) for i in range(3)]


@settings(max_examples=80)
@given(
    dtype=st.sampled_from([sf.half, sf.bfloat16, sf.float32, sf.float64]),
    sizes=st.tuples(
        st.sampled_from([1, 7, 96, 103, 0]),
        st.sampled_from([65, 1, 17, 64, 200, 0]),
        st.sampled_from([5, 1, 16, 131, 0]),
        st.sampled_from([19, 1, 64, 259, 0]),
    ),
    batches=st.sampled_from(
        [((), (), ()), ((2, 3), (2, 1), (2, 1)), ((2, 1, 2), (2, 1), ()), ((), (), (2,))]
    ),
    masked=st.sampled_from([None, "all", "keys", "queries"]),
    causal=st.booleans(),
    scale=st.sampled_from([None, 0.25, -0.125, 0]),
    seed=st.integers(0, 99),
)
def test_matches_float64_in_any_layout(dtype, sizes, batches, masked, causal, scale, seed):
    rng, arrays = np.random.default_rng(seed), operands(*sizes, dtype, batches)
    options = {"causal": causal, "scale": scale}
    if masked:
        shape = {"all": (*batches[0], *sizes[:2]), "keys": sizes[1], "queries": (sizes[0], 1)}
        arrays.append(rng.random(shape[masked]) < 0.6)
    result, expected = sf.attention(*arrays, **options), exact(*arrays, **options)
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    rounding = {sf.half: 2**-11, sf.bfloat16: 2**-8}.get(dtype, 0)
    noise = 1e-13 if dtype is sf.float64 else 2e-5
    np.testing.assert_allclose(result.astype(float), expected, rtol=rounding, atol=noise)
    out = relaid(rng, np.ones_like(result))
    assert sf.attention(*(relaid(rng, x) for x in arrays), **options, out=out) is out
    assert_same_bits(out, result)


def test_same_bits_on_every_target():
    q, k, v = operands(7, 70, 5, 18)
    mask = normal(3, (7, 70)) > -1
    v[66, 17] = np.inf
    result = on_every_target(lambda: sf.attention(q, k, v, mask))
    assert np.array_equal(np.isinf(result[:, 17]), mask[:, 66])


def test_a_query_alone_in_a_batch_or_on_any_threads(threads):
    q, k, v = operands(200, 200, 33, 20, batches=[(3,)] * 3)
    threads(1)
    whole = sf.attention(q, k, v, causal=True)
    threads(3)
    assert_same_bits(sf.attention(q, k, v, mask=np.tri(200, dtype=bool)), whole)
    for i in (0, 63, 64, 95, 96, 199):
        alone = sf.attention(q[1, i : i + 1], k[1, : i + 1], v[1, : i + 1])
        assert_same_bits(alone[0], whole[1, i])


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, -3e38])
def test_masked_keys_have_no_effect(poison):
    q, k, v = operands(9, 150, 8, 20)
    mask = np.tile(normal(3, 150) > 0, (9, 1))
    mask[:, :64] = mask[4] = False
    clean, causal = sf.attention(q, k, v, mask), sf.attention(q, k, v, causal=True)
    assert_same_bits(clean[4], np.zeros(20, np.float32))
    late_k, late_v = k.copy(), v.copy()
    k[~mask[0]] = v[~mask[0]] = late_k[5:] = late_v[5:] = poison
    assert_same_bits(sf.attention(q, k, v, mask), clean)
    assert_same_bits(sf.attention(q, late_k, late_v, causal=True)[:5], causal[:5])


def test_a_masked_value_does_not_set_the_sign_of_zero():
    q, k, v = np.ones((1, 1), np.float32), *np.zeros((2, 66, 1), np.float32)
    k[64], v[:64], v[64] = 200, -1, -0.0  # the first block's sum decays to -0
    results = []
    for v[65] in (1, -1):
        results.append(sf.attention(q, k, v, np.arange(66) < 65))
    assert_same_bits(*results)


def test_nan_in_a_kept_key_shows():
    q, k, v = operands(3, 3, 2, 2)
    k[2, 0] = v[1, 1] = np.nan
    assert np.isnan(sf.attention(q, k, v, causal=True)).tolist() == [[0, 0], [0, 1], [1, 1]]


def test_scores_sums_and_scale_are_wider_than_half():
    big = np.full((300, 4), 60000, sf.half)
    assert_same_bits(sf.attention(big[:2], big, big), big[:2])
    q, k, v = big[:1, :1], np.array([[0], [60000]], sf.half), np.array([[0], [1]], sf.half)
    assert sf.attention(q, k, v, scale=1e-9) == sf.half(1 / (1 + np.exp(-3.6)))


def test_mixed_types_promote():
    q, k, v = operands(3, 4, 2, 2, sf.half)
    wide = [x.astype(np.float32) for x in (q, k, v)]
    assert_same_bits(sf.attention(wide[0], k, v), sf.attention(*wide))


def test_out_may_be_an_input():
    x = normal(0, (200, 8))
    expected = sf.attention(x, x, x)
    assert_same_bits(sf.attention(x, x, x, out=x), expected)


def test_memory_is_that_of_the_result():
    x, mask = normal(0, (2000, 16)), np.ones(2000, bool)
    sf.attention(x[:1], x, x, mask)
    tracemalloc.start()
    sf.attention(x, x, x, mask, causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * x.nbytes


def test_device_arrays(emulated_gpu):
    arrays = [*operands(10, 70, 66, 130, batches=[(2,), (), ()]), normal(3, 70) > -1]
    resident = [sf.cuda.to_device(x) for x in arrays]
    assert_same_bits(sf.attention(*resident).numpy(), sf.attention(*arrays))
    causal = sf.attention(*resident[:3], causal=True)
    assert_same_bits(causal.numpy(), sf.attention(*arrays[:3], causal=True))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"q": np.ones(4)}, ValueError, r"not q \(4,\)"),
        ({"k": np.ones((3, 5))}, ValueError, r"k \(3, 5\)"),
        ({"v": np.ones((4, 5))}, ValueError, r"v \(4, 5\)"),
        ({"k": np.ones((2, 3, 4)), "v": np.ones((3, 3, 5))}, ValueError, "batch axes"),
        ({"mask": np.zeros((2, 3))}, TypeError, "must hold bools"),
        ({"mask": np.ones((3, 2), bool)}, ValueError, r"broadcast to \(2, 3\)"),
        ({"scale": np.ones(2)}, TypeError, "one real number"),
        ({"scale": "1"}, TypeError, "one real number"),
        ({"out": np.ones((2, 4), np.float32)}, ValueError, "out has shape"),
        ({"out": np.ones((2, 5))}, TypeError, "out holds float64"),
    ],
)
def test_bad_input(change, error, words):
    with pytest.raises(error, match=words):
        sf.attention(**dict(zip("qkv", operands(2, 3, 4, 5), strict=True)) | change)


@pytest.mark.filterwarnings("error")
def test_a_scale_warns_if_it_overflows_but_not_if_it_underflows():
    x = normal(0, (3, 4))
    for tiny, zero in [(1e-50, 0.0), (-1e-50, -0.0)]:
        assert_same_bits(sf.attention(x, x, x, scale=tiny), sf.attention(x, x, x, scale=zero))
    with pytest.warns(RuntimeWarning, match="overflows float32"):
        sf.attention(x, x, x, scale=1e50)
