import itertools

import numpy as np
import pytest
from support import any_bits, assert_same_bits, normal, on_every_target

import simdfrag as sf
from simdfrag import Array, float32, half


@sf.program
def row_norms(x, out, *, lanes=64):
    row = sf.program_id(0)
    total = sf.Carry(Array[float32, lanes].zeros())
    for j in sf.range(0, x.shape[1], lanes):
        v = x.load((row, j), lanes, fill=0)
        total.value = sf.mac(v, v, total.value)
    out.store(row, sf.sqrt(sf.sum(total.value)).astype(half))


def filled(program, grid, shape, dtype, *args, **constants):
    """What a program leaves in its last argument, which starts as zeros, on every target."""

    def launch():
        out = np.zeros(shape, dtype)
        program[grid](*args, out, **constants)
        return out

    return on_every_target(launch)


@pytest.mark.parametrize("lanes", [5, 64])
def test_row_norms(lanes, threads):
    threads(3)
    for shape in [(1, 0), (3, 1), (4, 64), (2, 131), (900, 300)]:
        for x in (normal(0, shape), normal(0, shape[::-1]).T):
            norms = filled(row_norms, len(x), len(x), half, x, lanes=lanes)
            sf.accuracy.assert_ulp(norms, np.linalg.norm(x.astype(float), axis=1), 0.51)


def test_each_instance_of_a_grid_runs_once(threads):
    @sf.program
    def count(out):
        i, j, k = map(sf.program_id, range(3))
        out[i, j, k] += 1 + i + sf.num_programs(0) * (j + sf.num_programs(1) * k)

    threads(4)
    for grid in [(1, 1, 1), (3, 0, 2), (70, 31, 40)]:
        expected = 1 + np.arange(np.prod(grid)).reshape(grid, order="F")
        assert_same_bits(filled(count, grid, grid, np.int64), expected)


@sf.program
def window(x, plane, i, j, fill, seen, written, *, shape):
    value = x.load((plane, i, j), shape, fill=fill)
    seen.store((0, 0), value)
    written.store((plane, i, j), value)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(half, ()), (half, (9,)), (float32, (3, 17)), (np.bool_, (4, 8)), (np.int64, (3, 1))],
)
def test_an_access_never_leaves_its_array(target, dtype, shape):
    rows, columns = (1, 1, *shape)[-2:]
    data, fill = any_bits(np.random.default_rng(0), (2, 5, 40), dtype), dtype(1)
    far = [-(2**63), 2**63 - 1]
    places = itertools.product([-1, 1, 2], [-3, -1, 0, 3, 5, *far], [-9, -2, 0, 13, 19, 20, *far])
    for (plane, i, j), step in itertools.product(places, (1, 2)):
        x, room = data[..., : 20 * step : step], np.zeros((4, 7, 50), dtype)
        seen, wanted, wanted_room = np.zeros((rows, columns), dtype), [], room.copy()
        inner = np.s_[1:3, 1:6, 3 : 3 + 20 * step : step]
        window[1](x, plane, i, j, fill, seen, room[inner], shape=shape)
        for place in itertools.product([plane], range(i, i + rows), range(j, j + columns)):
            inside = all(0 <= at < n for at, n in zip(place, x.shape, strict=True))
            wanted.append(x[place] if inside else fill)
            if inside:
                wanted_room[inner][place] = x[place]
        assert_same_bits(seen.ravel(), np.array(wanted, dtype), str((plane, i, j)))
        assert_same_bits(room, wanted_room)


def test_range_counts_as_pythons_does(target):
    @sf.program
    def visit(start, stop, step, out):
        count = sf.Carry(0)
        for i in sf.range(start, stop, step):
            out[count.value] = i
            count.value += 1

    for bounds in itertools.product([-7, 0, 6], [-6, 0, 7], [-3, -1, 1, 2, 7]):
        out = np.full(15, 99)
        visit[1](*bounds, out)
        assert out[out != 99].tolist() == list(range(*bounds))


def test_carried_values_swap_and_loops_differ_between_instances():
    @sf.program
    def fibonacci(out):
        a, b = sf.Carry(Array[np.int32, 20].zeros()), sf.Carry(Array[np.int32, 20].iota())
        for _ in sf.range(sf.program_id()):
            a.value, b.value = b.value, a.value + b.value
        with sf.when(sf.program_id() != 3):
            out.store((sf.program_id(), 0), a.value)

    expected = np.outer([0, 1, 1, 0, 3, 5, 8], np.arange(20)).astype(np.int32)
    assert_same_bits(filled(fibonacci, 7, (7, 20), np.int32), expected)


def test_a_load_is_whole_before_an_overlapping_store(target):
    @sf.program
    def shift(x, y):
        y.store(1, x.load(0, 64) + 1)
        x.store(100, x.load(2, 64))

    x = np.arange(200, dtype=np.int32) * 2
    expected = x.copy()
    expected[1:65] = expected[:64] + 1
    expected[100:164] = expected[2:66]
    shift[1](x, x)
    assert_same_bits(x, expected)


def test_scratch_starts_as_zeros_in_every_instance():
    @sf.program
    def histogram(x, out):
        counts = sf.scratch(np.int32, 3000)
        for j in sf.range(x.shape[1]):
            counts[x[sf.program_id(), j]] += 1  # a value out of range is dropped
        out.store((sf.program_id(), 0), counts.load(0, 10))

    x = np.random.default_rng(0).integers(-2, 10, (6, 30))
    expected = [np.bincount(row[row >= 0], minlength=10) for row in x]
    assert_same_bits(filled(histogram, 6, (6, 10), np.int32, x), np.array(expected, np.int32))


def test_a_program_takes_fragments_and_calls_traced_functions():
    double = sf.kernel(lambda x: x + x)
    put = sf.program(lambda out, value: out.store(0, value))
    outer = sf.program(lambda a, unused, s, out: put(out, double(a) * s))
    result = filled(outer, 1, 3, half, Array[half, 2]([1, 2]), None, 0.25)
    assert result.tolist() == [0.5, 1, 0]


@sf.program
def embed(table, indices, out):
    first = sf.program_id() * 4
    out.store((first, 0), sf.gather(table, indices.load(first, 4)))


def test_gather():
    rows = np.array([4, 0, -5, 2, 2, 1], np.int32)
    for table in (normal(0, (5, 11)), normal(0, (3, 5)).T):
        assert_same_bits(filled(embed, 2, (6, table.shape[1]), half, table, rows), table[rows])


@pytest.mark.parametrize("bad", [np.int32(5), np.int32(-6), np.uint64(2**64 - 1)])
def test_a_bad_gather_index_is_an_index_error(target, bad):
    rows, out = np.zeros(400, bad.dtype), np.zeros((400, 11), half)
    rows[333] = bad
    shown = min(int(bad), 2**63 - 1)
    with pytest.raises(IndexError, match=rf"index {shown} .* 5 rows \(.*test_program\.py:\d+\)"):
        embed[100](normal(0, (5, 11)), rows, out)


def test_opting_out_of_bounds_checks():
    copy = sf.program(bounds_check=False)(lambda x, out: out.store(0, x.load(0, 20)))
    x = normal(0, 40)[::2]
    assert_same_bits(filled(copy, 1, 20, half, x), x)
    assert "sf_inside" not in copy.source(x, x, target="scalar")
    with sf.target("reference"), pytest.raises(IndexError, match="bounds_check=False"):
        copy[1](x[:19], np.zeros(20, half))


def too_long(x):
    for i in range(20_000):
        x[i] = 1


def changes_carry(x):
    sf.Carry(x.load(0, 4)).value = x.load(0, 4).astype(float32)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (too_long, sf.TraceError, r"more than 10000 operations.*sf\.range"),
        (changes_carry, sf.TraceError, "holds half, but the value is float32"),
        (lambda x: [x[i] for i in range(x.shape[0])], sf.TraceError, "cannot be collected"),
        (lambda x: sf.scratch(float32, (1025, 1024)), ValueError, "the limit is 4194304"),
        (lambda x: x.load(0, 16385), ValueError, "16384 lanes"),
        (lambda x: x.load(0, x.shape[0]), TypeError, "known when tracing"),
        (lambda x: x.load((0, 0), 4), sf.TraceError, "has 1 axes, but the index has 2"),
        (lambda x: x.load(0, (2, 2)), sf.TraceError, r"shape \(2, 2\) with 1 axes"),
        (lambda x: x.load(0.5, 4), sf.TraceError, "must be an integer scalar"),
        (lambda x: x.store(0, float32(1)), sf.TraceError, "use astype"),
        (lambda x: x[1:3], sf.TraceError, r"x\.load"),
        (lambda x: x * 2, sf.TraceError, "memory, not a value"),
        (lambda x: sf.exp(x), sf.TraceError, "memory, not a value"),
        (lambda x: x[0], sf.TraceError, "stores its results"),
        (lambda x: sf.range(0, 4, 0), ValueError, "must not be zero"),
    ],
)
def test_bad_programs_are_refused_before_they_run(body, error, message):
    x = np.zeros(8, half)
    with pytest.raises(error, match=message):
        sf.program(body)[1](x)
    assert not x.any()


def test_a_value_that_escapes_its_kernel_is_refused():
    kept, x = [], np.ones(2, half)
    sf.kernel(lambda x: kept.append(x) or x).ir(x)
    for use in (lambda: kept[0] + 1, lambda: sf.kernel(lambda y: y * kept[0])(x)):
        with pytest.raises(sf.TraceError, match="escaped from <lambda>"):
            use()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: row_norms(x, x[0]), TypeError, "needs a grid"),
        (lambda x: row_norms[-1], ValueError, "negative"),
        (lambda x: row_norms[1.5], TypeError, "a grid is an int"),
        (lambda x: row_norms[1](x, np.frombuffer(bytes(2), half)), ValueError, "2 .* read-only"),
        (lambda x: row_norms[1](x, x[0].astype(">f2")), TypeError, "byte order"),
        (lambda x: sf.program_id(0), sf.TraceError, "only inside an @sf.program"),
    ],
)
def test_bad_launches(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((1, 1), half))
