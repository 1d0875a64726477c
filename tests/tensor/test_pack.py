"""`sf.pack`. test_matmul.py holds the products of plain matrices to their chains."""

import copy
import pickle

import numpy as np
import pytest
from support import (
    Library,
    all_targets,
    any_bits,
    assert_same_bits,
    later,
    normal,
    on_every_target,
    only,
    run_python,
)
from support.layouts import relaid
from support.replays import replays

import simdfrag as sf
from simdfrag import bfloat16, float32, half

TYPES = only([half, bfloat16], [half, bfloat16, float32, sf.float64, sf.int8, np.bool_])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (64, 64), (65, 130), (200, 7)], ids=str)
def test_unpack_gives_back_every_bit(shape, axis, dtype):
    rng = np.random.default_rng(0)
    w = any_bits(rng, shape, dtype)
    packed = sf.pack(relaid(rng, w), axis)
    assert (packed.shape, packed.T.shape, packed.dtype) == (shape, shape[::-1], dtype)
    assert packed.unpack().tobytes() == w.tobytes()
    assert packed.T.unpack().tobytes() == w.T.tobytes()
    assert sf.pack(packed, 0).unpack().tobytes() == w.tobytes()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize(
    ("rows", "k", "n"),
    [((), 67, 130), ((1,), 300, 64), ((2,), 33, 1), ((3, 7), 257, 65), ((0,), 4, 4), ((5,), 0, 3)],
    ids=str,
)
def test_products_have_the_bits_of_the_plain_matrix(rows, k, n, axis, dtype):
    x, w, bias = ((normal(i, s) * 3).astype(dtype) for i, s in enumerate([(*rows, k), (n, k), n]))
    packed = sf.pack(w, axis)
    assert_same_bits(sf.linear(x, packed, bias), sf.linear(x, w, bias))
    assert_same_bits(sf.matmul(x, packed.T), sf.matmul(x, w.T))
    columns = np.swapaxes(x, -1, -2) if rows else x
    assert_same_bits(sf.matmul(packed, columns), sf.matmul(w, columns))


@pytest.mark.parametrize("m", [1, 2, later(200)])
def test_large_weights_on_any_number_of_threads(threads, m):
    x, w = normal(0, (m, 2100)), normal(1, (1100, 2100))
    expected, packed = sf.linear(x, w, dtype=float32), sf.pack(w)
    for count in (1, 2, 5):
        threads(count)
        assert_same_bits(sf.linear(x, packed, dtype=float32), expected)


@pytest.mark.parametrize("m", [1, 3])
def test_padding_leaves_no_trace(m):
    """Zero times infinity would be NaN, and -0 plus +0 would lose its sign."""
    x, w = np.full((m, 3), np.inf, half), np.ones((3, 3), half)
    for axis in (0, 1):
        assert np.all(on_every_target(lambda a=axis: sf.linear(x, sf.pack(w, a))) == np.inf)
    tiny = np.full((m, 3), 2.0**-20, half)
    sums = sf.linear(tiny, sf.pack(-tiny), accumulate=half)
    assert_same_bits(sums, np.full((m, m), -0.0, half))


def test_options_and_mixed_types():
    x, w = normal(0, (4, 6, 70), float32), normal(1, (9, 70))
    packed, out = sf.pack(w), np.zeros((9, 6, 4), half).T
    assert_same_bits(sf.linear(x[:, ::2], packed), sf.linear(x[:, ::2], w))
    assert sf.linear(x, packed, dtype=half, out=out) is out
    assert_same_bits(out, sf.linear(x, w, dtype=half))
    assert_same_bits(sf.matmul(packed, packed.T), sf.matmul(w, w.T))


def test_it_is_a_copy():
    w = np.ones((2, 2), half)
    packed = sf.pack(w)
    w[...] = packed.unpack()[...] = 5
    assert sf.linear([1, 2], packed).tolist() == [3, 3]


def test_calls_are_replayed_and_tell_matrices_apart():
    x = normal(0, 64)
    matrices = [normal(seed, (n, 64)) for seed, n in enumerate([64, 64, 60])]
    cases = [(sf.pack(w, axis), sf.linear(x, w)) for w in matrices for axis in (0, 1)]
    for _ in range(5):
        before = replays()
        for packed, expected in cases:
            assert_same_bits(sf.linear(x, packed), expected)
    assert replays() == before + len(cases)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_pickle_opens_on_another_target(tmp_path, axis):
    x, w = normal(0, (2, 70), bfloat16), normal(1, (67, 70), bfloat16)
    packed = sf.pack(w, axis)
    assert repr(copy.deepcopy(packed)) == repr(packed)
    stored = pickle.dumps((x, packed))
    assert b"simdfrag." not in stored  # no module that may move
    (tmp_path / "weights").write_bytes(stored)
    code = """
        import pickle, sys, simdfrag as sf
        print(sf.linear(*pickle.loads(open(sys.argv[1], "rb").read())).tobytes().hex())
    """
    done = run_python(code, tmp_path / "weights", SIMDFRAG_TARGET=all_targets()[-1])
    assert bytes.fromhex(done.stdout) == sf.linear(x, w).tobytes(), done.stderr


def test_it_passes_through_an_op_of_the_users():
    layer, x = sf.op(lambda x, w: sf.linear(x, w)), normal(0, (2, 30))
    for seed in range(5):  # enough calls for a replay, were it taken for a constant
        w = normal(seed, (5, 30))
        assert_same_bits(layer(x, sf.pack(w)), sf.linear(x, w))
    assert sf.accuracy.check(sf.linear, x, sf.pack(w)).max_ulp < 0.51
    assert sf.pack(w).nbytes == 64 * 30 * 2


def test_the_checker_follows_a_packed_product():
    x, w = normal(0, (2, 300)), normal(1, (5, 300))
    reports = [
        sf.accuracy.check(lambda x, w=weights: sf.linear(x, w, accumulate=half), x)
        for weights in (w, sf.pack(w))
    ]
    assert reports[0].max_ulp == reports[1].max_ulp > 1


@pytest.mark.parametrize("axis", [0, 1])
def test_device_arrays(emulated_gpu, axis):
    x, w = normal(0, (3, 13)), normal(1, (67, 13))
    packed = sf.pack(sf.cuda.to_device(w), axis)
    assert_same_bits(sf.linear(sf.cuda.to_device(x), packed).numpy(), sf.linear(x, w))
    assert_same_bits(packed.unpack().numpy(), w)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["half", "bfloat16"])
def test_tensors(name):
    torch = Library("torch")
    x, w = (torch.from_numpy(normal(n, (n, 70))).to(getattr(torch, name)) for n in (2, 67))
    packed = pickle.loads(pickle.dumps(sf.pack(w)))
    assert torch.equal(packed.unpack(), w)
    for _ in range(4):
        assert torch.equal(sf.linear(x, packed), sf.linear(x, w))


W = np.ones((2, 3), half)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sf.pack(W[0]), ValueError, r"takes a matrix, not an array of shape \(3,\)"),
        (lambda: sf.pack(W[None]), ValueError, "takes a matrix"),
        (lambda: sf.pack(W, 2), ValueError, "axis 2 is out of bounds"),
        (lambda: sf.linear(W.T, sf.pack(W)), ValueError, "outputs, inputs"),
        (lambda: sf.matmul(W, sf.pack(W)), ValueError, "inner lengths 3 and 2"),
        (lambda: sf.matmul(sf.pack(W), W), ValueError, "inner lengths 3 and 2"),
        (lambda: sf.linear(sf.pack(W), W), TypeError, "unpack"),
        (lambda: sf.add(sf.pack(W), 1), TypeError, "unpack"),
        (lambda: sf.softmax(sf.pack(W)), TypeError, "unpack"),
        (lambda: np.asarray(sf.pack(W)), TypeError, "unpack"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
