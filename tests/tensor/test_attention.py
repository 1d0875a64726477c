"""Attention against NumPy in float64, and the things that its bits do not depend on."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Library, assert_same_bits, normal, on_every_target
from support.layouts import relaid
from support.replays import WARM

import simdfrag as sf

torch = Library("torch")


def exact(q, k, v, mask=np.True_, causal=False, scale=None, softcap=None, grouped=False):
    q, k, v = (x.astype(float) for x in (q, k, v))
    if grouped:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(float)
    if causal:
        length, keys = scores.shape[-2:]
        diagonal = keys - length if causal == "lower_right" else 0
        scores = np.where(np.tri(length, keys, diagonal, bool), scores, -np.inf)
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
    mask_type=st.sampled_from([bool, None, sf.float32, sf.float64]),
    causal=st.sampled_from([False, "lower_right", True, "upper_left"]),
    softcap=st.sampled_from([None, 0.75]),
    scale=st.sampled_from([None, 0.25, -0.125, 0]),
    seed=st.integers(0, 99),
)
def test_matches_float64_in_any_layout(
    dtype, sizes, batches, masked, mask_type, causal, softcap, scale, seed
):
    rng, arrays = np.random.default_rng(seed), operands(*sizes, dtype, batches)
    options = {"causal": causal, "scale": scale, "softcap": softcap}
    if masked:
        shape = {"all": (*batches[0], *sizes[:2]), "keys": sizes[1], "queries": (sizes[0], 1)}
        keep = rng.random(shape[masked]) < 0.6
        bias = np.where(keep, rng.normal(0, 2, keep.shape), -np.inf)
        arrays.append(keep if mask_type is bool else bias.astype(mask_type or dtype))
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


def test_contract_values():
    q, k, v = np.zeros((2, 2), sf.half), np.zeros((4, 2), sf.half), np.float16([[1], [2], [4], [9]])
    assert sf.attention(q, k, v, causal="lower_right").tolist() == [[sf.half(7 / 3)], [4]]
    assert sf.attention(q, k, v, causal="upper_left").tolist() == [[1], [1.5]]
    assert sf.attention(k, q, v[:2], causal="lower_right").tolist() == [[0], [0], [1], [1.5]]
    assert sf.attention(q[:1], q, np.float16([[0], [8]]), mask=[0, -1]) == sf.half(8 / (1 + np.e))
    # The cap comes first, or it would undo the mask.
    assert sf.attention(q[:1], q, v[:2], mask=[0, -1e4], softcap=1) == 1
    for dtype in (sf.half, sf.float32, sf.float64):  # however low, a finite mask is only added
        assert sf.attention(q[:1], k, v, np.full(4, np.finfo(dtype).min)) == 4


@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize("heads", [(3, 3), (1, 1), (12, 12), (1, 4), (4, 6), (2, 6)])
def test_grouped_heads_are_repeated_ones(heads, length):
    q, k, v = operands(length, 70, 5, 3, sf.half, [(2, 12), (2, heads[0]), (heads[1],)])
    mask = normal(3, (12, length, 70))
    for causal in (False, True, "lower_right"):
        result = sf.attention(q, k, v, mask, causal, grouped=True)
        repeated = (np.repeat(x, 12 // x.shape[-3], -3) for x in (k, v))
        assert_same_bits(result, sf.attention(q, *repeated, mask, causal))


def overflowing(dtype, length=140, keys=150, width=20):
    """Ordinary queries, and among them some that need each remedy."""
    q, k, v = operands(length, keys, 6, width, np.float64, [(4,), (2,), (2,)])
    q[:, 1::3, 0] *= 2.0**70
    k[:, 2::5, 0] *= 2.0**70
    q[:, ::3, 0] = q[:, 2::3, 0] = 0
    k[1, :, 0] = -(2.0**70) * (2 + abs(v[1, :, 0]))  # so that all the scores of a query overflow
    v[..., -1] = np.copysign(3e38, v[..., -1] + 1)
    return [x.astype(dtype) for x in (q, k, v)]


@pytest.mark.parametrize("softcap", [None, 5])
@pytest.mark.parametrize("dtype", [sf.bfloat16, sf.float32])
def test_scores_and_sums_that_overflow(dtype, softcap):
    q, k, v = overflowing(dtype, 20)
    options = {"causal": "lower_right", "softcap": softcap, "grouped": True}
    for mask in (normal(3, 150) > -1, normal(3, (20, 150), dtype)):
        result, expected = sf.attention(q, k, v, mask, **options), exact(q, k, v, mask, **options)
        sizes, rounding = abs(v.astype(float)).max((0, 1)), 2**-8 if dtype is sf.bfloat16 else 0
        np.testing.assert_allclose(result.astype(float) / sizes, expected / sizes, rounding, 2e-6)


@pytest.mark.parametrize(
    ("q", "k", "mask", "scale", "expected"),
    [
        ([2.0**65], [[-(2.0**64)], [-(2.0**65)]], None, 1, 3),
        ([2.0**65], [[2.0**64], [2.0**65]], None, 1, 5),
        ([2.0**65], [[2.0**65], [2.0**65]], None, 1, 4),
        ([2.0**65], [[-(2.0**65)], [-(2.0**64)]], [True, False], 1, 3),
        ([2.0**65] * 2, [[-(2.0**65), 2.0**65], [0, 0]], None, 1, 4),  # only on the way
        ([2.0**65], [[-(2.0**65)], [0]], None, 2.0**-149, 4),  # only before the scale
        ([2.0**40], [[-(2.0**40)], [-(2.0**41)]], None, 2.0**60, 3),  # only after it
        ([2.0**64], [[-(2.0**63)], [-1.5 * 2.0**63]], [-3e38, -3e38], 1, 3),  # only with the mask
        ([2.0**64], [[2.0**63], [1.5 * 2.0**63]], [3e38, 3e38], 1, 5),
        ([0], [[0], [0]], [-1e300, -2e300], 1, 3),
        ([1], [[-np.inf], [0]], None, 1, 5),
        ([1], [[-np.inf], [-np.inf]], None, 1, 0),
        ([1], [[np.inf], [0]], None, 1, np.nan),
        ([0], [[0], [0]], [np.nan, 0], 1, np.nan),
    ],
)
def test_an_overflow_does_not_pass_for_a_mask(q, k, mask, scale, expected):
    arrays = (np.array(x, sf.bfloat16) for x in ([q], k, [[3], [5]]))
    assert_same_bits(sf.attention(*arrays, mask, scale=scale)[0, 0], sf.bfloat16(expected))


def test_a_float64_score_that_overflows_is_not_masked():
    q, k, v = np.array([[1e200]]), np.array([[-1e200], [-2e200]]), np.array([[3.0], [5.0]])
    assert sf.attention(q, k, v, scale=1e-300) == 3
    assert np.isnan(sf.attention(q, k, v))


@pytest.mark.parametrize("softcap", [None, 2])
@pytest.mark.parametrize("mask_type", [bool, sf.float32])
def test_a_query_alone_in_a_chunk_or_in_the_whole_sequence(mask_type, softcap):
    q, k, v = overflowing(sf.float32, 150)
    mask = (normal(3, (4, 150, 150)) > -1).astype(mask_type)
    options = {"causal": "lower_right", "softcap": softcap, "grouped": True}
    whole = sf.attention(q, k, v, mask, **options)
    for start, stop in [(0, 1), (1, 2), (63, 64), (64, 65), (148, 149), (3, 70), (60, 150)]:
        rows, keys = slice(start, stop), slice(stop)
        chunk = sf.attention(q[:, rows], k[:, keys], v[:, keys], mask[:, rows, keys], **options)
        assert_same_bits(chunk, whole[:, rows])
    narrow = sf.attention(q, k, v[..., :3], mask, **options)  # whose sums do not overflow
    assert_same_bits(narrow, whole[..., :3])


def every_option(to_device=np.asarray):
    arrays = [*overflowing(sf.float32, 5, 70, 3), normal(3, (5, 70), sf.float32)]
    q, k, v, mask = map(to_device, arrays)
    options = {"causal": "lower_right", "grouped": True}
    return (
        sf.attention(q, k, v, mask, **options),
        sf.attention(q[:, :1], k, v, mask[0], softcap=2, **options),
    )


@pytest.mark.wide
def test_every_option_and_remedy_on_every_target():
    on_every_target(every_option)


@pytest.mark.wide
def test_every_option_and_remedy_on_a_gpu(emulated_gpu):
    for actual, expected in zip(every_option(sf.cuda.to_device), every_option(), strict=True):
        assert_same_bits(actual.numpy(), expected)


@pytest.mark.wide
def test_the_checker_follows_every_option_and_remedy():
    def call(q, k, v, mask):
        return sf.attention(q, k, v, mask, "lower_right", softcap=cap, grouped=True)

    for cap in (None, 2):  # noqa: B007
        q, k, v = overflowing(sf.bfloat16, 3, 7, 2)
        report = sf.accuracy.check(call, q, k, abs(v), normal(3, 7, sf.bfloat16))
        assert report.max_ulp <= 0.51
        assert not report.findings


@pytest.mark.integration
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_as_pytorch(dtype):
    from torch.nn.attention.bias import causal_lower_right

    arrays = [*operands(9, 70, 16, 8, batches=[(2, 6), (2, 2), (2, 2)]), normal(3, (6, 9, 70))]
    q, k, v, bias = (torch.tensor(x).to(getattr(torch, dtype)) for x in arrays)
    bias[:, :, 3] = bias[1, 4] = -np.inf
    for ours, theirs in [
        ({"mask": bias, "scale": 1}, {"attn_mask": bias.double(), "scale": 1}),
        ({"mask": bias > 0}, {"attn_mask": bias > 0}),
        ({"causal": "upper_left"}, {"is_causal": True}),
        ({"causal": "lower_right"}, {"attn_mask": causal_lower_right(9, 70)}),
    ]:
        wide = (x.double() for x in (q, k, v))
        expected = torch.nn.functional.scaled_dot_product_attention(
            *wide, enable_gqa=True, **theirs
        )
        result = sf.attention(q, k, v, grouped=True, **ours)
        torch.testing.assert_close(result, expected.to(q.dtype))


@pytest.mark.parametrize("dropout_p", [0.0, 0.1, 0])
@pytest.mark.parametrize("is_causal", [False, True])
def test_pytorchs_order_of_arguments_is_refused(dropout_p, is_causal):
    x = normal(0, (2, 2))
    for _ in range(WARM):  # a plan for the equal False and 1.0 must not serve
        sf.attention(x, x, x, None, False, float(is_causal))
    with pytest.raises(TypeError, match="no dropout_p"):
        sf.attention(x, x, x, None, dropout_p, is_causal)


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
    assert_same_bits(sf.attention(q, k, v, np.where(mask, 0, -np.inf)), clean)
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


@pytest.mark.wide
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
        ({"mask": np.zeros((2, 3), int)}, TypeError, "must hold bools"),
        ({"mask": np.ones((3, 2), bool)}, ValueError, r"broadcast to \(2, 3\)"),
        ({"scale": np.ones(2)}, TypeError, "one real number"),
        ({"mask": 0.125}, TypeError, "pass scale="),
        ({"mask": [1, 1, 0]}, TypeError, "mask != 0"),
        ({"mask": "lower_right"}, TypeError, "pass causal="),
        ({"causal": "bottom_right"}, ValueError, '"lower_right", not'),
        ({"causal": np.ones((2, 3), bool)}, TypeError, "causal must be"),
        ({"softcap": 0}, ValueError, "pass None"),
        ({"softcap": np.inf}, ValueError, "must be finite"),
        ({"softcap": 1e39}, ValueError, "range of the float32"),
        ({"softcap": True}, TypeError, "one real number"),
        ({"grouped": 2}, TypeError, "True or False"),
        ({"grouped": True}, ValueError, "axis of heads"),
        ({"q": np.ones((4, 2, 4)), "k": np.ones((2, 3, 4)), "v": np.ones((2, 3, 5))},
         ValueError, "pass grouped=True"),
        ({"q": np.ones((3, 2, 4)), "k": np.ones((2, 3, 4)), "v": np.ones((2, 3, 5)),
          "grouped": True}, ValueError, "must divide"),
        ({"scale": np.nan}, ValueError, "must be finite"),
        ({"scale": "1"}, TypeError, "one real number"),
        ({"out": np.ones((2, 4), np.float32)}, ValueError, "out has shape"),
        ({"out": np.ones((2, 5))}, TypeError, "out holds float64"),
    ],
)  # fmt: skip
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
