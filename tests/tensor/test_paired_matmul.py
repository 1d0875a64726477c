"""A product of bfloat16 that is taken in pairs has the bits of the plain chain."""

import contextlib

import numpy as np
import pytest
from support import assert_same_bits, normal

import simdfrag as sf
from simdfrag.backends.collecting import collecting
from simdfrag.targets import CPU_TARGETS, with_pairs


def chains(a, b):
    """Each product is exact in float64. So is each sum, or else it is far from a tie."""
    total = np.zeros((a.shape[0], b.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        for column, row in zip(a.T.astype(float), b.astype(float), strict=True):
            total = (total + np.outer(column, row)).astype(np.float32)
    return total


def subnormal_operand(a, b):
    a[2], b[:, 1] = 2.0**-130, 2.0**100


def subnormal_sums(a, b):
    a *= a.dtype.type(2.0**-66)
    b *= b.dtype.type(2.0**-66)


def sums_that_cancel_to_a_subnormal(a, b):
    a[0] = 0
    a[0, :2], b[:2, 0] = 2.0**-60, np.array([1 + 2.0**-7, -1]) * 2.0**-60


def zeros_and_specials(a, b):
    a[0], b[:, 0] = -0.0, 1
    a[1, -1], b[-1, 2], b[0, 3] = np.inf, -np.inf, np.nan


def a_sum_of_negative_zero(a, b):
    """An odd k is padded, which must not turn it into +0."""
    a[0], b[:, 0] = -(2.0**-100), 2.0**-100


EDITS = [
    subnormal_operand,
    subnormal_sums,
    sums_that_cancel_to_a_subnormal,
    zeros_and_specials,
    a_sum_of_negative_zero,
]


@pytest.fixture(params=["here", "evaluated"])
def pairs(request):
    """On this CPU, and in NumPy with the schedule of a CPU that has the instruction."""
    posing = request.param == "evaluated"
    with collecting(with_pairs(CPU_TARGETS["avx512"])) if posing else contextlib.nullcontext():
        yield


@pytest.mark.usefixtures("pairs")
@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit.__name__)
def test_operands_that_the_instruction_gets_wrong(edit):
    a, b = normal(0, (5, 33), sf.bfloat16), normal(1, (33, 6), sf.bfloat16)
    edit(a, b)
    assert_same_bits(sf.matmul(a, b, dtype=sf.float32), chains(a, b))


@pytest.mark.parametrize(("m", "k", "n"), [(50, 32, 70), (130, 1101, 97), (200, 65, 1100)])
def test_one_block_may_be_redone_alone(threads, m, k, n):
    a, b = normal(2, (2, m, k), sf.bfloat16), normal(3, (k, n), sf.bfloat16)
    a[1, -1], b[:, -1] = 2.0**-130, 2.0**100
    expected = np.stack([chains(matrix, b) for matrix in a])
    for count, (first, second) in enumerate(["CC", "CF", "FC", "FF"], 1):
        threads(count)
        x = a if first == "C" else a.mT.copy().mT
        assert_same_bits(sf.matmul(x, np.array(b, order=second), dtype=sf.float32), expected)


def test_the_pairs_are_used():
    x = np.ones((2, 32), sf.bfloat16)
    with collecting(with_pairs(CPU_TARGETS["avx512"])) as functions:
        sf.matmul(x, x.T)
    assert any(node.op == "mac_pairs" for f in functions for node in f.nodes())
