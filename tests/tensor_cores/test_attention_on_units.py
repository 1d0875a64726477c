"""`attention(tensor_core=)`, against its documented order."""

import numpy as np
import pytest
from support import assert_same_bits, later, normal, on_every_target

import simdfrag as sf
from simdfrag import bfloat16, float32, half


def in_order(q, k, v, bias, tensor_core, softcap=None):
    """`bias` is added to the scores, with -inf for a masked key."""
    scores = sf.mma(q, k.T, tensor_core=tensor_core) * float32(q.shape[1] ** -0.5)
    if softcap:
        scores = sf.tanh(scores / float32(softcap)) * float32(softcap)
    scores = np.pad(scores + bias, [(0, 0), (0, -len(k) % 64)], constant_values=-np.inf)
    peak = np.full((len(q), 1), -np.inf, float32)
    total, sums = np.zeros_like(peak), np.zeros((len(q), v.shape[1]), float32)
    for first in range(0, len(k), 64):
        block, values = scores[:, first : first + 64], v[first : first + 64]
        before, peak = peak, np.maximum(peak, block.max(axis=1, keepdims=True))
        base = np.where(peak == -np.inf, 0, peak)
        folded = weights = sf.exp(block - base)
        while folded.shape[1] > 1:
            folded = np.add(*np.split(folded, 2, axis=1))
        decay, narrow = sf.exp(before - base), sf.astype(weights[:, : len(values)], v.dtype)
        total = sf.mac(total, decay, folded)
        sums = sf.mma(narrow, values, sums * decay, tensor_core=tensor_core)
    return sf.astype(sums / np.where(total == 0, 1, total), q.dtype)


def inputs(dtype, queries=70, width=24):
    shapes = (queries, 72), (150, 72), (150, width)
    return [sf.astype(normal(seed, shape, float32), dtype) for seed, shape in enumerate(shapes)]


def hiding(keep):
    return np.where(keep, float32(0), -np.inf)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "dtype", "kind"),
    [
        ("volta", half, "causal"),
        ("ampere", bfloat16, "keep"),
        ("hopper", float32, "bias"),
        ("ada", sf.float8_e4m3fn, "causal"),
    ],
)
def test_the_order_on_every_target(name, dtype, kind):
    q, k, v = inputs(dtype)
    noise = normal(3, (70, 150), float32)
    noise[5] = -2  # which keeps nothing
    bias, options = {
        "causal": (hiding(np.tri(70, 150, 80, bool)), {"causal": "lower_right"}),
        "keep": (hiding(noise > -1), {"mask": noise > -1}),
        "bias": (noise, {"mask": noise, "softcap": 2.0}),
    }[kind]
    actual = on_every_target(lambda: sf.attention(q, k, v, tensor_core=name, **options))
    assert_same_bits(actual, in_order(q, k, v, bias, name, options.get("softcap")))
    assert actual.tobytes() != sf.attention(q, k, v, **options).tobytes()


@pytest.mark.wide
def test_a_query_has_the_same_bits_alone():
    """Even where a later block of keys, which its neighbours reach, holds an infinity."""
    q, k, v = inputs(half, queries=100)
    v[140] = np.inf
    options = {"causal": "lower_right", "tensor_core": "hopper"}
    whole = sf.attention(q, k, v, **options)
    assert np.isfinite(whole[:78]).all()
    assert not np.isfinite(whole[78:]).any()
    for i in (0, 65, 77):
        alone = sf.attention(q[i : i + 1], k[: i + 51], v[: i + 51], **options)
        assert_same_bits(alone, whole[i : i + 1])


@pytest.mark.parametrize(
    ("emulated_gpu", "name", "dtype", "queries", "width"),
    [
        later(90, "hopper", half, 70, 136),
        later(80, "ampere", float32, 3, 24),
        later(70, "volta", half, 70, 24),
        later(90, "ampere", bfloat16, 20, 24),
    ],
    indirect=["emulated_gpu"],
)
def test_on_a_gpu(emulated_gpu, name, dtype, queries, width):
    arrays, options = inputs(dtype, queries, width), {"causal": "lower_right", "tensor_core": name}
    with sf.target("reference"):
        expected = sf.attention(*arrays, **options)
    assert_same_bits(sf.attention(*map(sf.cuda.to_device, arrays), **options).numpy(), expected)


def test_types_that_the_unit_lacks():
    q, k, v = inputs(half)
    with pytest.raises(TypeError, match=r"bfloat16 by half.*it has half into float32"):
        sf.attention(q, k, v.astype(bfloat16), tensor_core="hopper")
    with pytest.raises(ValueError, match="one of 'volta'"):
        sf.attention(q[:0], k, v, tensor_core="pascal")
