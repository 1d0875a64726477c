"""Offsets and counts past 2^31 elements. Needs about 9 GiB of memory."""

import numpy as np
import pytest

import simdfrag as sf
from simdfrag import half

pytestmark = pytest.mark.slow

ROWS, COLUMNS = 2**21 + 3, 1024


@pytest.fixture(scope="module")
def x():
    """Zeros, but for the start of the first row and the end of the last."""
    values = np.zeros((ROWS, COLUMNS), half)
    values[0, 0], values[-1, -2:] = 1, [2, 24]
    assert values.size > 2**31
    return values


def test_a_lanewise_op(x):
    result = sf.add(x.reshape(-1), 1)
    assert result[[0, 1, 2**31, -2, -1]].tolist() == [2, 1, 1, 3, 25]
    assert np.count_nonzero(result.view(np.uint16)) == x.size


def test_a_sum(x):
    assert sf.sum(x) == 27
    assert sf.sum(x, axis=0)[[0, 1, -2, -1]].tolist() == [1, 0, 2, 24]
    assert sf.sum(x, axis=1)[[0, -2, -1]].tolist() == [1, 0, 26]
    assert sf.argmax(x) == x.size - 1


def test_a_softmax_of_many_rows(x):
    result = sf.softmax(x)
    for row in (0, -2, -1):
        exact = np.exp(x[row].astype(float))
        sf.accuracy.assert_ulp(result[row], exact / exact.sum(), max_ulp=1)


def test_a_softmax_of_one_row(x):
    result = sf.softmax(x.reshape(-1))
    total = x.size - 3 + np.exp([1, 2, 24]).sum()
    sf.accuracy.assert_ulp(result[[0, 2**31, -1]], np.exp([1, 0, 24]) / total, max_ulp=1)
