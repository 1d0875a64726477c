"""Lane operations, tiles, mma and gather: eager and traced, against NumPy."""

import pickle

import numpy as np
import pytest
from support import any_bits, assert_same_bits, later, normal, on_every_target

import simdfrag as sf
from simdfrag import Array, Tile, float32, half


def wrap(array):
    return (Array if array.ndim == 1 else Tile)[(array.dtype, *array.shape)](array)


def agree(function, arrays, expected):
    """`function` gives `expected`, eagerly and in a kernel, on every target."""
    values = [wrap(array) for array in arrays]
    for form in (function, sf.kernel(function)):
        results = on_every_target(lambda form=form: form(*values))
        for i, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert_same_bits(result, wanted, f"result {i}")
            assert isinstance(result, (np.generic, Array, Tile)[np.ndim(wanted)])


def fold(lanes, combine=np.add, identity=-0.0):
    """Along the first axis, padded to a power of two with the identity."""
    size = 1 << (len(lanes) - 1).bit_length()
    padding = np.full((size - len(lanes), *lanes.shape[1:]), identity, lanes.dtype)
    lanes = np.concatenate([lanes, padding])
    while len(lanes) > 1:
        lanes = combine(*np.split(lanes, 2))
    return lanes[0]


@pytest.mark.parametrize(
    ("dtype", "n"),
    [
        (half, 3),
        (half, 17),
        (np.bool_, 21),
        later(np.int8, 64),
        later(np.float64, 9),
        later(float32, 700),
    ],
)
def test_moving_lanes(dtype, n):
    a, b = any_bits(np.random.default_rng(n), (2, n), dtype)
    order = tuple(np.random.default_rng(n).integers(-n, n, n + 2).tolist())

    def moves(a, b):
        return (
            *(a[0], a[-1], a[1:], a[::-1], a[::2], a.shuffle(order), a.replace(1, b[0])),
            *(sf.concat([a, b[1], b]), sf.interleave(a, b), Array[dtype, 2]([b[2], a[1]])),
            Array[dtype, 5].full(a[1]),
        )

    expected = [a[0], a[-1], a[1:], a[::-1], a[::2], a[list(order)], np.r_[a[:1], b[:1], a[2:]]]
    expected += [np.r_[a, b[1:2], b], np.stack([a, b], 1).ravel(), np.array([b[2], a[1]])]
    agree(moves, [a, b], [*expected, np.full(5, a[1])])


@pytest.mark.parametrize("n", [1, 2, 7, 17, 64, later(300)])
def test_reductions_fold_by_halves(n):
    x = normal(n, n)
    y, zeros = x / half(8) + half(1), np.full(n, -0.0, half)

    def reductions(x, y, zeros):
        masks = (sf.any(x > 2), sf.all(x > -2), sf.any(zeros))
        return sf.sum(x), sf.prod(y), sf.min(x), sf.max(x), zeros.sum(), *masks

    expected = [fold(x), fold(y, np.multiply, 1), x.min(), x.max(), half(-0.0)]
    agree(reductions, [x, y, zeros], [*expected, (x > 2).any(), (x > -2).all(), np.False_])


def test_min_and_max_pass_nan_on_and_order_zeros():
    nan, zeros = np.array([1, np.nan, 3], half), np.array([0.0, -0.0, 0.0], half)
    expected = [half(np.nan), half(np.nan), half(-0.0), half(0.0)]
    agree(lambda a, b: (a.min(), a.max(), b.min(), (-b).max()), [nan, zeros], expected)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (half, (3, 5)),
        (float32, (8, 16)),
        later(half, (16, 512)),
        later(float32, (64, 64)),
        later(half, (37, 19)),
    ],
)
def test_tiles(dtype, shape):
    t, column, row = (normal(0, s, dtype) for s in (shape, (shape[0], 1), (1, shape[1])))

    def operations(t, column, row):
        return (
            *(t * column + row, column - row, t / row[0], t.T, column.T, t[1], t[:, 2], t[1:, 1:4]),
            *(t.sum(0), t.sum(axis=1), t.max(-1, keepdims=True), sf.sum(t), sf.concat([t, row])),
            sf.where(column > 0, t, 0),
        )

    expected = [t * column + row, column - row, t / row, t.T, column.T, t[1], t[:, 2], t[1:, 1:4]]
    expected += [fold(t), fold(t.T), t.max(1, keepdims=True), fold(t.ravel()), np.r_[t, row]]
    agree(operations, [t, column, row], [*expected, np.where(column > 0, t, 0)])


@pytest.mark.parametrize(("r", "k", "c"), [(1, 1, 1), (3, 5, 9), (6, 20, 1), (64, 64, 64)])
def test_mma_is_one_chain_for_each_lane(r, k, c):
    a, b, start = normal(0, (r, k)), normal(1, (k, c)), normal(2, (r, c))
    narrow, wide, from_zero = start, start.astype(float32), np.zeros((r, c), float32)
    for i in range(k):
        product = a[:, i, None].astype(float32) * b[i]  # exact
        narrow = (product.astype(float) + narrow).astype(half)
        wide, from_zero = wide + product, from_zero + product
    agree(
        lambda a, b, c: (sf.mma(a, b, c), sf.mma(a, b, c.astype(float32)), sf.mma(a, b)),
        [a, b, start],
        [narrow, wide, from_zero],
    )


@pytest.mark.parametrize("n", [4, 19])
def test_dot_of_bytes_sums_in_int32(n):
    a, b = np.full(n, -128, np.int8), np.arange(255, 255 - n, -1).astype(np.uint8)
    expected = [np.int32(n * 16384), np.int32(b.astype(int) @ b + 7), np.int32(a.astype(int) @ b)]
    agree(lambda a, b: (sf.dot(a, a), sf.dot(b, b, np.int32(7)), sf.dot(a, b)), [a, b], expected)


def test_gather_from_a_tile_or_an_array():
    table, rows = normal(0, (5, 11)), np.array([4, 0, -1, 2], np.int16)
    agree(
        lambda t, i: (sf.gather(t, i), sf.gather(t, i[1])), [table, rows], [table[rows], table[0]]
    )
    assert_same_bits(sf.gather(table, wrap(rows)), table[rows])
    assert type(sf.gather(table, wrap(rows))) is Tile[half, 4, 11]
    assert sf.gather(table, wrap(rows), lanes=2, start=10).tolist()[0] == [table[4, 10], 0]
    big, many = normal(1, (70, 300)).T, np.random.default_rng(0).integers(-300, 300, (3, 50))
    assert_same_bits(on_every_target(lambda: sf.gather(big, many)), big[many])
    assert sf.gather(table, many[:0]).shape == (0, 50, 11)


def test_constructors():
    assert Array[half, 3].iota().tolist() == [0, 1, 2]
    assert Array[half, 2052].iota()[2049:].tolist() == [2048, 2050, 2052]
    assert Tile[np.int8, 2, 2].iota().tolist() == [[0, 1], [2, 3]]
    assert Tile[np.bool_, 1, 2].zeros().tolist() == [[False, False]]
    assert Array[half, 2].from_bits([0x3C00, 0xC100]).tolist() == [1, -2.5]
    assert (len(Tile[half, 2, 3].zeros()), list(Array[half, 2]([1, 2]))) == (2, [1, 2])
    for dtype in (sf.bfloat16, sf.float8_e4m3fn, np.uint64, np.bool_):
        tile = wrap(any_bits(np.random.default_rng(0), (2, 9), dtype))
        for copy in (eval(repr(tile), vars(sf)), pickle.loads(pickle.dumps(tile))):
            assert_same_bits(copy, tile)


T, A = Tile[half, 2, 3].zeros(), Array[np.int32, 2]([0, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: T + T.T, ValueError, r"\(2, 3\) and \(3, 2\) do not broadcast"),
        (lambda: Tile[half, 129, 128], ValueError, "16384 lanes, not 129 x 128"),
        (lambda: Tile[half, 200, 1].zeros() + Array[half, 200].zeros(), ValueError, "200 x 200"),
        (lambda: Tile[half, 2, 2]([[1, 2], [3]]), ValueError, "2 x 2 values, not 2 x 1"),
        (lambda: sf.mma(T, T), ValueError, "R x K and a K x C"),
        (lambda: sf.mma(T, T.T, T), ValueError, r"must have shape \(2, 2\)"),
        (lambda: T.sum(2), np.exceptions.AxisError, "axis 2"),
        (lambda: A[2], IndexError, "index 2 is out of bounds"),
        (lambda: A[:0], ValueError, "lanes, not 0"),
        (lambda: A.shuffle([5]), IndexError, "index 5"),
        (lambda: A.replace(0, half(1)), TypeError, "astype"),
        (lambda: sf.interleave(A, A[:1]), ValueError, "cannot interleave"),
        (lambda: Array[np.int8, 200].iota(), OverflowError, "199 is outside int8"),
        (lambda: sf.gather(T, A), IndexError, "index 2 is out of range for a table of 2 rows"),
        (lambda: sf.gather(np.asarray(T), [-3]), IndexError, "index -3 is out of range"),
        (lambda: sf.gather(np.asarray(T), [0.0]), TypeError, "must be integers"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
