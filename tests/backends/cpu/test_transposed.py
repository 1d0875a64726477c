"""A kernel whose input lies across its result goes by tiles, and transposes that input's."""

import numpy as np
import pytest
from support import any_bits, assert_same_bits, only

import simdfrag as sf

SIZES = only([np.uint8, np.uint16], [np.uint8, np.uint16, np.uint32, np.uint64])


@sf.kernel
def mix(x, y, z):
    return x + 3 * y - z, y ^ z


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("count", [1, 3])
def test_any_inputs_may_be_transposed(threads, count, dtype):
    threads(count)
    rng = np.random.default_rng(0)
    for shape in [(16, 16), (17, 200), (130, 15), (65, 257), (700, 523)]:
        for orders in ("CFC", "FCF", "FFF"):
            x, y, z = (np.array(any_bits(rng, shape, dtype), order=order) for order in orders)
            outs = np.zeros(shape, dtype), np.zeros(shape, dtype)
            mix(x, y, z, out=outs)
            assert_same_bits(outs, (x + 3 * y - z, y ^ z), f"{shape} {orders}")


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 2, 0), (2, 0, 1)], ids=str)
def test_the_contiguous_axis_may_be_any(order):
    x = any_bits(np.random.default_rng(0), (33, 70, 41), np.uint16).transpose(order)
    for view in (x, x[::-1], x[:, ::2], x[..., ::-1]):
        wide = np.zeros(view.shape, np.uint32)
        assert_same_bits(sf.add(view, wide, out=wide), view.astype(np.uint32))


def test_an_array_may_take_its_own_transpose():
    x = any_bits(np.random.default_rng(0), (150, 150), np.uint16)
    expected = x + x.T
    assert_same_bits(sf.add(x, x.T, out=x), expected)
