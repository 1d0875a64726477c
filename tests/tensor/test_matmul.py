import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import any_bits, assert_same_bits, normal, on_every_target
from support.layouts import relaid

import simdfrag as sf
from simdfrag import bfloat16, float32, float64, half

SIZES = st.sampled_from([0, 1, 1, 2, 5, 7, 16, 17, 33, 50])


def chains(a, b, accumulator=float32):
    """Halves only: their products are exact in float32."""
    wide = float32 if accumulator is float32 else float64
    total = np.zeros((a.shape[0], b.shape[1]), accumulator)
    with np.errstate(all="ignore"):
        for column, row in zip(a.T.astype(wide), b.astype(wide), strict=True):
            total = (total + np.outer(column, row)).astype(accumulator)
    return total


def layouts_of(a, b):
    return [(np.array(a, order=p), np.array(b, order=q)) for p in "CF" for q in "CF"]


@st.composite
def shapes(draw):
    m, k, n = draw(SIZES), draw(SIZES), draw(SIZES)
    batch = draw(st.lists(st.sampled_from([0, 1, 2, 2, 3, 3]), max_size=3))

    def operand(*matrix):
        if draw(st.integers(0, 4)) == 0:
            return (k,)
        kept = batch[draw(st.integers(0, len(batch))) :]
        return (*(draw(st.sampled_from([length, length, 1])) for length in kept), *matrix)

    return operand(m, k), operand(k, n)


@settings(max_examples=200, deadline=None)
@given(shapes(), st.sampled_from([half, bfloat16, float32, float64]), st.integers(0, 999))
def test_agrees_with_float64_in_any_layout(pair, dtype, seed):
    a, b = normal(seed, pair[0], dtype), normal(seed + 1, pair[1], dtype)
    result, exact = sf.matmul(a, b), a.astype(float) @ b.astype(float)
    assert (result.dtype, result.shape) == (dtype, exact.shape)
    step, cast = {half: (24, 11), bfloat16: (24, 8), float32: (24, 24), float64: (52, 53)}[dtype]
    drift = a.shape[-1] * 2.0**-step * (abs(a.astype(float)) @ abs(b.astype(float)))
    bound = 2 * drift + 2.0**-cast * abs(exact) + 2.0**-25 * (dtype is half)
    assert np.all(abs(result.astype(float) - exact) <= bound)
    rng = np.random.default_rng(seed)
    out = relaid(rng, np.zeros(exact.shape, dtype))
    assert sf.matmul(relaid(rng, a), relaid(rng, b), out=out) is out
    assert_same_bits(out, result)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(301, 259, 270), (577, 3, 1030), (1, 77, 17001), (2100, 45, 1), (3, 1025, 5), (601, 515, 241)],
)
def test_blocks_carry_one_chain_for_any_thread_count(m, k, n):
    a, b = normal(0, (m, k)), normal(1, (k, n))
    expected, before = chains(a, b), sf.get_num_threads()
    try:
        for threads, pair in enumerate(layouts_of(a, b), 1):
            sf.set_num_threads(threads)
            assert_same_bits(sf.matmul(*pair, dtype=float32), expected)
    finally:
        sf.set_num_threads(before)
    assert_same_bits(sf.matmul(a[-1], b, dtype=float32), expected[-1])
    assert_same_bits(sf.matmul(a, b[:, -1], dtype=float32), expected[:, -1])


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (2, 3, 2), (8, 8, 8), (3, 17, 5), (16, 9, 4)])
@pytest.mark.parametrize("count", [8, 37, 300])
def test_tiny_matrices_go_one_to_a_lane(count, m, k, n):
    a, b = normal(0, (count, m, k)), normal(1, (count, k, n))
    a[1, 0, 0], b[2, -1, -1] = np.inf, np.nan
    expected = np.stack([*map(chains, a, b)])
    for left in (a, a.mT.copy().mT):
        for right in (b, b.mT.copy().mT):
            for out in (np.zeros_like(expected), np.zeros_like(expected.mT, order="C").mT):
                assert_same_bits(sf.matmul(left, right, dtype=float32, out=out), expected)


@pytest.mark.parametrize("accumulator", [float32, half])
def test_every_target_gives_the_chain(accumulator):
    a, b = normal(2, (7, 35)), normal(3, (35, 18))
    a[1, -1], b[-1, 2], b[0, 3] = np.inf, -np.inf, np.nan
    a[0], b[:, 0] = -(2.0**-20), 2.0**-20  # in half the sum is -0, which padding with +0 would lose
    expected = chains(a, b, accumulator).astype(half)
    assert_same_bits(expected[0, 0], half(-0.0))
    for x, y in layouts_of(a, b)[::3]:
        for rows in (slice(None), 0, 1):
            result = on_every_target(lambda: sf.matmul(x[rows], y, accumulate=accumulator))  # noqa: B023
            assert_same_bits(result, expected[rows])


@pytest.mark.parametrize(
    ("first", "second"), [(bool, bool), (np.int8, np.uint8), (np.uint64, np.uint64)]
)
@pytest.mark.wide
def test_integers_and_bools_give_numpys_result(first, second):
    rng = np.random.default_rng(4)
    a, b = any_bits(rng, (9, 3), first), any_bits(rng, (3, 21), second)
    for x, y in layouts_of(a, b):
        assert_same_bits(sf.matmul(x, y), a @ b)
        assert_same_bits(sf.matmul(x[0], y), a[0] @ b)
        assert_same_bits(sf.dot(x, y), np.dot(a, b))


@pytest.mark.wide
def test_mixed_types_promote():
    a, b = np.full((2, 3), 100, np.int8), np.full((3, 2), 0.5, half)
    assert_same_bits(sf.matmul(a, b), np.full((2, 2), 150, half))
    assert_same_bits(sf.matmul(a, a.T, dtype=np.int32), np.full((2, 2), 30000, np.int32))


@pytest.mark.parametrize("outputs", [1, 19])
@pytest.mark.parametrize("shape", [(40,), (5, 40), (2, 3, 40), (4, 1, 40), (3, 0)])
def test_linear_adds_its_bias_before_the_cast(shape, outputs):
    x, w, bias = normal(5, shape), normal(6, (outputs, shape[-1])), normal(7, outputs)
    rows = x.reshape(int(np.prod(shape[:-1])), shape[-1])
    sums = chains(rows, w.T).reshape(*shape[:-1], outputs)
    assert_same_bits(sf.linear(x, w, bias), (sums + bias).astype(half))
    assert_same_bits(sf.linear(x, w), sums.astype(half))


def test_dot_of_matrices_adds_accum_last():
    a, b = normal(8, (5, 40)), normal(9, (40, 3))
    assert_same_bits(sf.dot(a, b), chains(a, b))
    assert_same_bits(sf.dot(a, b[:, 0], 1000.5), chains(a, b)[:, 0] + float32(1000.5))
    assert_same_bits(sf.dot(a[0], b, half(100)), chains(a, b, half)[0] + half(100))


def test_out_may_overlap_any_input():
    a = normal(10, (300, 300))
    expected = sf.linear(a, a, a[0])
    assert_same_bits(sf.linear(a.copy(), a.copy(), (c := a.copy())[0], out=c), expected)
    assert_same_bits(sf.linear(a, a, a[0], out=a), expected)


def test_no_operand_is_copied():
    a = normal(11, (512, 2048))
    sf.matmul(a, a[:8].T)
    tracemalloc.start()
    sf.matmul(a, a[:8].T)
    sf.matmul(a[:8, ::2], a[:, ::2].T)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 8


def test_device_arrays(emulated_gpu):
    x, w, bias = normal(12, (2, 5, 13)), normal(13, (67, 13)), normal(14, 67)
    calls = [
        lambda x, w, bias: sf.linear(x, w, bias),
        lambda x, w, bias: sf.matmul(w, x[0, 0], accumulate=half),
        lambda x, w, bias: sf.dot(w, x[0].transpose(1, 0), 2),
    ]
    moved = [sf.cuda.to_device(array) for array in (x, w, bias)]
    for call in calls:
        assert_same_bits(call(*moved).numpy(), call(x, w, bias))


M = np.ones((2, 3), half)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sf.matmul(M, M), ValueError, "inner lengths 3 and 2"),
        (lambda: sf.matmul(M, half(2)), ValueError, "needs an axis"),
        (lambda: sf.matmul(np.ones((2, 1, 1)), np.ones((3, 1, 1))), ValueError, "broadcast"),
        (lambda: sf.matmul(M, M.T, out=M), ValueError, "shape"),
        (lambda: sf.linear(M, M.T), ValueError, "outputs, inputs"),
        (lambda: sf.linear(M, M, M[0]), ValueError, "bias must have shape"),
        (lambda: sf.dot(M[None], M.T), ValueError, "sf.matmul for batches"),
        (lambda: sf.dot(M, M.T, M), ValueError, "must be a scalar"),
        (lambda: sf.dot(M, M.T, lanes=2), TypeError, "lanes= is for vectors"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [sf.half, sf.float32])
def test_the_accum_of_a_dot_of_arrays_may_be_a_fragment_of_one_lane(dtype):
    v = np.ones(4, sf.half)
    for start in range(4):  # the later calls could be replayed
        accum = sf.Array[dtype, 1]([start])
        result = sf.dot(v, v, accum)
        assert (type(result), result) == (dtype, 4 + start)
        assert_same_bits(sf.dot(v[None], v, accum), np.array([4 + start], dtype))
    with pytest.raises(ValueError, match="a fragment of one lane, not of 2 lanes"):
        sf.dot(v, v, sf.Array[dtype, 2]([1, 2]))
