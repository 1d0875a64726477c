import runpy

import numpy as np
import pytest
from support import ROOT, all_targets, assert_same_bits, normal, on_every_target

import simdfrag as sf


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name]


@pytest.mark.parametrize(
    ("name", "lines"),
    [("softmax", 60), ("gemm", 60), ("adamw", 40), ("matvec_4bit", 40), ("top_k", 40)],
)
def test_an_example_is_short(name, lines):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) < lines


def test_softmax():
    softmax = example("softmax")
    for width in (1, 63, 64, 200):
        x = normal(width, (5, width)) * sf.half(6) + sf.half(100)
        exact = np.exp(x.astype(float))
        result = on_every_target(lambda x=x: softmax(x))
        sf.accuracy.assert_ulp(result, exact / exact.sum(1, keepdims=True), max_ulp=0.51)


def test_gemm_is_one_chain_for_each_output():
    gemm = example("gemm")
    for m, k, n in [(1, 1, 1), (7, 300, 19), (263, 18, 259), (3, 0, 2)]:
        a, b = normal(0, (m, k)), normal(1, (n, k)).T
        expected = np.zeros((m, n), np.float32)
        for i in range(k):  # products of halves are exact in float32
            expected += a[:, i, None].astype(np.float32) * b[i]
        for name in all_targets()[: -1 if m > 7 else None]:
            with sf.target(name):
                assert_same_bits(gemm(a, b), expected.astype(sf.half), name)


@pytest.mark.wide
def test_adamw_follows_float64_on_average():
    adamw, grad = example("adamw"), np.repeat([1, -0.01], 2000).astype(sf.bfloat16)

    def train(steps):
        state = np.ones(4000, sf.bfloat16), *np.zeros((2, 4000), sf.bfloat16)
        for step in range(1, steps + 1):
            adamw(*state, grad, step, 1e-4)
        return state

    on_every_target(lambda: train(2))
    exact = np.ones(2)
    for _ in range(100):  # a constant gradient gives steps of its sign
        exact -= 1e-4 * (np.array([1, -1]) + 0.01 * exact)
    assert train(100)[0].astype(float).reshape(2, -1).mean(1) == pytest.approx(exact, abs=5e-4)


@pytest.mark.wide
def test_matvec_4bit():
    matvec, codes = example("matvec_4bit"), np.random.default_rng(0).integers(16, size=(5, 3, 32))
    scales, x = normal(1, (5, 3)), normal(2, 96)
    packed = (codes[..., :16] + 16 * codes[..., 16:]).astype(np.uint8).reshape(5, -1)
    exact = ((codes - 8.0) * scales[..., None]).reshape(5, -1) @ x
    sf.accuracy.assert_ulp(on_every_target(lambda: matvec(packed, scales, x)), exact, max_ulp=0.6)


@pytest.mark.wide
def test_top_k():
    top_k, x = example("top_k"), normal(0, (4, 333)).round(1)
    x[0, 7], x[1, 3:] = np.nan, -np.inf
    values, columns = on_every_target(lambda: top_k(x, 5))
    order = np.argsort(-x, kind="stable")[:, :5]
    assert_same_bits(values, np.take_along_axis(x, order, 1))
    assert np.array_equal(columns, np.where(values == -np.inf, -1, order))
