import numpy as np
import pytest
from support import normal

import simdfrag as sf
from simdfrag import Array, float32, half
from simdfrag.accuracy import assert_ulp, check, ulp_error


@pytest.mark.parametrize(
    ("actual", "reference", "expected"),
    [
        (half(1), 1 + 2**-10, 1),
        (half(1), 1 - 2**-11, 1),  # the ulp is the reference's, and halves below 1
        (half(1 - 2**-11), 1.0, 0.5),
        (half(0), 3 * 2**-24, 3),
        (half(2**-24), 0.0, 1),
        (half(-0.0), 0.0, 0),
        (half(65504), 65512.0, 0.25),
        (half(65504), 65504.0 + 3200, 100),
        (half(np.inf), 65520.0, 0),
        (half(np.inf), 65519.0, np.inf),
        (half(-np.inf), np.inf, np.inf),
        (half(1), np.inf, np.inf),
        (half(np.nan), np.nan, 0),
        (half(np.nan), 1.0, np.inf),
        (half(1), np.nan, np.inf),
        (float32(1), 1 + 2**-22, 2),
        (np.int64(2**62), np.int64(2**62 + 1), 1),
    ],
)
def test_ulp_error(actual, reference, expected):
    assert ulp_error(actual, reference) == expected


def test_assert_ulp_names_the_worst_element():
    actual, reference = np.ones((2, 2), half), 1 + np.array([[0, 1], [3, 2]]) * 2.0**-10
    assert_ulp(actual, reference, max_ulp=3)
    with pytest.raises(AssertionError, match=r"2 of 4 .* at \(1, 0\), is 1.0 for 1.0029.*: 3 ulp"):
        assert_ulp(actual, reference)
    with pytest.raises(AssertionError):
        assert_ulp(half(np.nan), 1.0, max_ulp=1e9)
    with pytest.raises(ValueError, match="shape"):
        assert_ulp(actual, reference[0])


@pytest.mark.parametrize("op", [sf.add, sf.subtract, sf.multiply])
def test_a_correctly_rounded_op_scores_at_most_a_half(target, op):
    x, y = normal(0, (2, 20_000)) * half(2**-6)
    report = check(op, x, y)
    assert (report.max_ulp, report.count, report.target) == (0.5, 20_000, target)
    assert 0.05 < report.mean_ulp < 0.3


def test_the_worst_element_comes_with_its_inputs():
    x = np.array([[1, 2], [2048, 4]], half)
    report = check(sf.kernel(lambda x, s: (x * s, (x + s) - x)), x, 1.0)
    worst = report.worst
    assert (worst.output, worst.index, worst.inputs) == (1, (1, 0), (2048, 1))
    assert (worst.actual, worst.reference, report.max_ulp, report.mean_ulp) == (0, 1, 1024, 128)
    assert "in result 1, at [1, 0], 0.0 for 1.0, from x=2048.0, s=1.0" in str(report)


def test_casts_and_accumulators_are_float64_in_the_reference():
    kernel = sf.kernel(lambda x: x.astype(half).astype(float32))
    x = np.array([1 + 2**-12], float32)
    assert check(kernel, x).max_ulp == 2**11
    assert kernel(x).tolist() == [1]
    ones = np.ones(3000, half)
    stalled = check(lambda x: sf.dot(x, x, half(0), lanes=1), ones).worst
    assert (stalled.actual, stalled.reference) == (2048, 3000)
    pair = Array[half, 2]([64, 1])
    assert check(sf.dot, pair, pair, half(0)).max_ulp == 0.25


def test_check_leaves_its_inputs_alone():
    x = np.ones(3, half)
    assert check(lambda x: sf.add(x, x, out=x), x).max_ulp == 0
    assert x.tolist() == [1, 1, 1]
    assert check(sf.add, x[:0], 1).worst is None
