import runpy

import numpy as np
import pytest
from support import ROOT, all_targets, assert_same_bits, normal, on_every_target

import simdfrag as sf


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name]


@pytest.mark.parametrize("name", ["softmax", "gemm"])
def test_an_example_is_short(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) < 60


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
