"""Each shape of rows has a walk of its own, and all give the bits of a row taken alone."""

from functools import partial

import numpy as np
import pytest
from support import assert_same_bits, later, normal, on_every_target, only
from support.replays import replays

import simdfrag as sf
from simdfrag import bfloat16, float32, half
from simdfrag.tensor.rows.segments import MIN_SEGMENTS, ON_A_CPU
from simdfrag.tensor.schedules import tiles_for

MIN_LENGTH = MIN_SEGMENTS * ON_A_CPU.least_size
ROW_OPS = {
    name: getattr(sf, name) for name in ("softmax", "log_softmax", "layer_norm", "rms_norm")
} | {"logsumexp": partial(sf.logsumexp, axis=-1)}
REDUCTIONS = ["sum", "prod", "min", "max", "mean", "var", "norm", "argmax"]
ALONG_ROWS = ROW_OPS | {name: partial(getattr(sf, name), axis=-1) for name in REDUCTIONS}
TYPES = [float32, later(half), later(bfloat16)]


def rough(shape, dtype):
    """Rows of all sizes, and among them some with an infinity, a NaN and only negative zeros."""
    x = normal(shape[-1], shape, float32) * 2.0 ** (np.arange(shape[0]) % 7 - 3)[:, None]
    x[1, -1], x[2, 0], x[3], x[4, 0] = np.inf, np.nan, -0.0, -np.inf
    return x.astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", only(["softmax", "layer_norm", "sum", "max"], ALONG_ROWS))
def test_short_rows_go_by_tiles(name, dtype):
    longest = tiles_for(sf.target_of(np.empty(0))).longest or 100
    for length in (1, 5, 16, 17, 48, 63, 64, 65, 200, longest, longest + 1, 2 * longest):
        x = rough((19, length), dtype)
        alone = np.stack([ALONG_ROWS[name](row) for row in x])
        assert_same_bits(ALONG_ROWS[name](x), alone, f"rows of {length}")


@pytest.mark.parametrize("name", only(["softmax", "layer_norm", "sum"], ALONG_ROWS))
@pytest.mark.parametrize("shape", [(19, 70), (3, 5000), (1, MIN_LENGTH)], ids=str)
def test_every_walk_is_replayed(threads, name, shape):
    threads(2)
    x = normal(0, shape, float32)
    for _ in range(5):
        before = replays()
        ALONG_ROWS[name](x)
    assert replays() == before + 1


@pytest.mark.wide
@pytest.mark.parametrize("name", ALONG_ROWS)
def test_tiles_on_every_target(name):
    x = rough((9, 83), half)
    assert len(on_every_target(lambda: ALONG_ROWS[name](x))) == 9


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", only(["sum", "max"], REDUCTIONS))
def test_narrow_columns_are_read_in_the_order_of_memory(name, dtype):
    reduce = getattr(sf, name)
    for width, length in [(5, 65), (7, 4096), (16, 4097), (33, 9000), (500, 129), (1030, 70)]:
        rows = rough((width, length), dtype)
        assert_same_bits(reduce(rows.T.copy(), axis=0), reduce(rows, axis=1), f"{length} x {width}")


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", only(["softmax", "layer_norm"], ROW_OPS))
@pytest.mark.parametrize("length", [MIN_LENGTH, 3 * MIN_LENGTH + 77, later(9 * MIN_LENGTH + 4097)])
def test_threads_share_a_very_long_row(threads, name, length, dtype):
    x = rough((6, length), dtype)
    if dtype is not half:
        x[5] *= dtype(2.0**100)  # which a norm has to rescale
    threads(1)
    expected = ROW_OPS[name](x)
    threads(4)
    for rows in (slice(0, 1), slice(1, 3), 3, slice(4, 6)):
        assert_same_bits(ROW_OPS[name](x[rows]), expected[rows], f"rows {rows}")
