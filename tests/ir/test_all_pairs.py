"""Half `+ - * /` on every pair of inputs. Run it with `pytest -m slow -s`."""

import numpy as np
import pytest
from support import assert_same_bits

import simdfrag as sf

HALVES = np.arange(1 << 16, dtype=np.uint16).view(sf.half)
ROWS = 2  # few enough that the reference's float64 temporaries stay in cache


@sf.kernel
def four_ops(a, b):
    return a + b, a - b, a * b, a / b


def agree(actual, expected):
    """Whether the bits are the same wherever the two are not both NaN."""
    first, second = actual.view(np.uint16), expected.view(np.uint16)
    both_nan = np.minimum(first & 0x7FFF, second & 0x7FFF) > 0x7C00
    return ((first == second) | both_nan).all()


@pytest.mark.slow
def test_the_best_target_equals_the_reference_on_all_pairs_of_halves():
    best, pairs = sf.targets()[0], 0
    for a in HALVES.reshape(-1, ROWS, 1):
        with sf.target(best):
            actual = four_ops(a, HALVES)
        with sf.target("reference"):
            expected = four_ops(a, HALVES)
        for symbol, got, wanted in zip("+-*/", actual, expected, strict=True):
            if not agree(got, wanted):
                assert_same_bits(got, wanted, f"{a.ravel()} {symbol} every half on {best}")
        pairs += actual[0].size
        if pairs % 2**28 == 0:
            print(f"{best}: {pairs:,} pairs agree", flush=True)
    assert pairs == 2**32
