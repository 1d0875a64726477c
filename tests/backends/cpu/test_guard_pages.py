"""No op reads or writes a byte outside its arrays, whatever their length, type and layout.

An overrun here is a segmentation fault, and the traceback that Python prints for it names the test.
"""

import functools
import signal

import numpy as np
import pytest
from support import LENGTHS, ROOT, assert_same_bits, normal, only, run_python
from support.guards import LAYOUTS, SIDES, Island

import simdfrag as sf
from simdfrag.backends.cpu import loader
from simdfrag.ir.eval import reference

EVERY_LENGTH = range(131)  # two steps of a kernel, and more
LONG = [191, 192, 193, 255, 257, 511, 513, 4095, 4096, 4097, 8193]  # around buffers and blocks
SIZES = only([sf.half, sf.float32], [sf.int8, sf.half, sf.float32, sf.float64])
later = functools.partial(pytest.param, marks=pytest.mark.integration)  # to keep `make test` short
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
FLOATS = [sf.half, sf.float32, later(sf.bfloat16), later(sf.float64)]
TENSOR_TYPES = [*FLOATS, later(sf.int8)]

island = functools.cache(lambda number: Island())


@pytest.fixture(autouse=True, params=sf.targets()[:-1])
def cpu(request):
    with sf.target(request.param):
        yield request.param


@functools.cache
def _numbers(dtype):
    return (normal(0, 1 << 19, np.float32) * 3).astype(dtype)


def data(dtype, *shape):
    return _numbers(dtype)[: int(np.prod(shape))].reshape(shape).copy()


def check(call, *inputs, layouts=LAYOUTS):
    """`call(*inputs, out=)` gives the same bits beside either moat, and writes nothing else.

    With one layout the second side repeats the call, which is then replayed in C.
    """
    expected = np.asarray(call(*inputs, out=None))
    blank = np.zeros_like(expected)
    for layout in layouts:
        for side in SIDES:
            *placed, out = (
                island(i).place(x, side, layout) for i, x in enumerate((*inputs, blank))
            )
            call(*placed, out=out)
            note = f"{[x.shape for x in inputs]}, {layout}, at the {side}"
            if out.tobytes() != expected.tobytes():
                assert_same_bits(out, expected, note)
            assert island(len(inputs)).is_untouched_around_its_array(), note


def sweep(dtype, longer=()):
    """Lengths, each with layouts. Half takes every length, since every type has the same loops."""
    for n in [*(EVERY_LENGTH[1:] if dtype is sf.half else LENGTHS), *longer]:
        yield n, ("dense", LAYOUTS[1 + (n + n // 4) % 4])


@sf.kernel
def blend(x, y):
    return x * y + x


@pytest.mark.parametrize("dtype", SIZES)
def test_a_kernel(dtype):
    for n in [*EVERY_LENGTH, *LONG]:
        x = data(dtype, 3, n)
        check(blend, x[0], x[1], layouts=LAYOUTS[:3])
        check(blend, x, x[2], layouts=["reversed", "transposed", "padded"])


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float32])
def test_built_in_lanewise_ops_and_casts(dtype):
    for n in EVERY_LENGTH:
        x, y = data(dtype, 2, n)
        check(sf.mac, x, y, x, layouts=["dense"])
        check(sf.where, x > y, x, y, layouts=["dense"])
        check(sf.less, x, y, layouts=["dense"])
        check(
            lambda wide, out: sf.astype(wide, dtype, out=out),
            data(sf.float64, n),
            layouts=["dense"],
        )


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float8_e4m3fn])
def test_a_lookup(dtype, monkeypatch):
    """The table ends at a moat too, since a vector gather may read wider than an entry."""
    table, islands = reference.table, []

    def guarded_table(*args):
        islands.append(Island())
        return islands[-1].place(table(*args), "end")

    monkeypatch.setattr(reference, "table", guarded_table)
    monkeypatch.setattr(loader, "_loaded", {})
    sine = sf.kernel(lambda x: sf.sin(x))
    size = np.dtype(dtype).itemsize
    patterns = np.arange(1 << 8 * size).astype(f"u{size}")[::-1].view(dtype)
    for n in [*EVERY_LENGTH, len(patterns)]:
        check(sine, patterns[:n], layouts=LAYOUTS[:3])
    assert islands


def test_a_call_on_several_threads(threads):
    threads(3)
    for n in (400_000, 400_001, 400_063):
        check(sf.add, data(sf.half, n), data(sf.half, n), layouts=LAYOUTS[:3])
    x = data(sf.half, 389, 777)
    for op in (sf.softmax, sf.sum, sf.cumsum):
        for axis in (0, 1):
            check(functools.partial(op, axis=axis), x, layouts=["dense", "reversed"])


@sf.program
def smear(x, out):
    """Loops that lose their checks inside, accesses over every edge, and single elements."""
    for i in sf.range(0, x.shape[1], 19):
        out.store((0, i), x.load((0, i), 19) + x.load((x.shape[0] - 1, i), 19))
    for i in sf.range(-5, x.shape[1] + 5, 16):
        out.store((1, i), x.load((-1, i - 1), (5, 16)) + x.load((0, i + 1), (5, 16), fill=1))
    for i in sf.range(-2, x.shape[1], 5):  # narrower than a vector
        out.store((1, i), x.load((0, i + 1), (3, 5), fill=1))
    for i in sf.range(-1, x.shape[1] + 1):
        out[2, i] = out[2, i] + x[2, i + 1] + x[0, i - 1]


@pytest.mark.parametrize("dtype", SIZES)
def test_a_program(dtype):
    def call(x, out):
        out = np.zeros_like(x) if out is None else out
        smear[1](x, out)
        return out

    for n in EVERY_LENGTH:
        check(call, data(dtype, 3, n))


@sf.program
def gather_rows(table, indices, out):
    for start in sf.range(0, table.shape[1], 19):
        out.store((0, start), sf.gather(table, indices.load(0, 3), lanes=19, start=start))


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.wide
def test_gather_in_a_program(dtype):
    def call(table, indices, out):
        out = np.zeros_like(table[:3]) if out is None else out
        gather_rows[1](table, indices, out)
        return out

    for n in EVERY_LENGTH[1:]:
        check(call, data(dtype, 4, n), np.array([-1, 0, 3], np.int32), layouts=LAYOUTS[:4])


@pytest.mark.parametrize("dtype", TENSOR_TYPES)
@pytest.mark.wide
def test_indexing_and_copies(dtype):
    def into(function):
        """For an op with no `out`, whose inputs are still guarded."""
        return lambda *args, out: sf.copy(function(*args), out=out)

    for n, layouts in sweep(dtype, [4097]):
        x, ends = data(dtype, 3, n), np.resize([-1, 0], n)
        check(functools.partial(sf.take, axis=0), x, np.array([2, 0], np.int32), layouts=layouts)
        check(functools.partial(sf.take, axis=1), x, ends, layouts=layouts)
        check(lambda a, b, out: sf.concat([a, b], 1, out=out), x, x[:, :2], layouts=layouts)
        check(into(sf.gather), x, np.array([0, 2]), layouts=layouts)
        check(into(lambda a: sf.tile(a, 2)), x, layouts=layouts[:1])
        check(into(lambda a: sf.repeat(a, 2, axis=1)), x, layouts=layouts[:1])


REDUCTIONS = "sum prod min max any all mean var std norm argmax argmin cumsum logsumexp"
ALONG_AN_AXIS = [*REDUCTIONS.split(), "softmax", "log_softmax"]


@pytest.mark.parametrize(
    "dtype", [sf.half, later(sf.float32), *map(slow, (sf.bfloat16, sf.float64, sf.int8))]
)
@pytest.mark.parametrize("name", only(["sum", "softmax"], ALONG_AN_AXIS))
def test_an_op_along_an_axis(name, dtype):
    for n, layouts in sweep(dtype, [4095, 4097]):
        for axis in (0, 1):
            call = functools.partial(getattr(sf, name), axis=axis)
            check(call, data(dtype, 2, n), layouts=layouts)
    for shape, axis in [((65, 17), 0), ((4097, 17), 0), ((17, 65), 1), ((2 * 4096 + 1,), 0)]:
        check(functools.partial(getattr(sf, name), axis=axis), data(dtype, *shape))


@pytest.mark.parametrize("dtype", TENSOR_TYPES)
@pytest.mark.wide
def test_norms_masks_and_dot(dtype):
    def dot(a, b, out):
        return sf.copy(np.array([sf.dot(a, b), sf.dot(a, b, lanes=2)]), out=out)

    def masked(x, mask, out):
        return sf.softmax(x, mask=mask, out=out)

    for n, layouts in sweep(dtype, [4095, 4097]):
        x = data(dtype, 3, n)
        check(sf.layer_norm, x, x[0], x[1], layouts=layouts)
        check(sf.rms_norm, x, x[0], layouts=layouts)
        check(masked, x, x > 0, layouts=layouts)
        check(dot, x[0], x[1], layouts=layouts)
    check(sf.layer_norm, data(dtype, 65, 67), data(dtype, 67), data(dtype, 67))


@pytest.mark.parametrize("dtype", FLOATS)
def test_random_ops(dtype):
    def rounding(x, out):
        return sf.astype(x, sf.bfloat16, rounding="stochastic", seed=1, out=out)

    for n, layouts in sweep(dtype, [4097]):
        check(functools.partial(sf.dropout, p=0.5, seed=1), data(dtype, n), layouts=layouts)
        check(rounding, data(dtype, n), layouts=layouts)


@pytest.mark.parametrize("dtype", TENSOR_TYPES)
@pytest.mark.wide
def test_products(dtype):
    for length, layouts in sweep(dtype, [513]):
        for m, k, n in [(length, 3, 17), (7, length, 5), (2, 9, length)]:
            check(sf.matmul, data(dtype, m, k), data(dtype, k, n), layouts=layouts)
        matrix, short, long = data(dtype, 9, length), data(dtype, 9), data(dtype, length)
        check(sf.matmul, matrix, long, layouts=layouts)
        check(sf.matmul, short, matrix, layouts=layouts)
        check(sf.linear, data(dtype, 2, 5), data(dtype, length, 5), long, layouts=layouts)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.wide
def test_attention(dtype):
    for n, layouts in sweep(dtype, [133, 257]):
        for queries, keys, depth, width in [(n, 3, 5, 2), (2, n, 3, 5), (7, 3, n, n)]:
            shapes = (queries, depth), (keys, depth), (keys, width)
            q, k, v = (data(dtype, *shape) for shape in shapes)
            mask = data(sf.half, queries, keys) > -2
            check(
                functools.partial(sf.attention, causal=n % 2 == 0), q, k, v, mask, layouts=layouts
            )


PLANTED = """
    import os, resource, sys
    sys.path.insert(0, sys.argv[1])
    import numpy as np, simdfrag as sf
    from support.guards import Island

    @sf.program(bounds_check=False)
    def move(x, out, source, target):
        out.store(target, x.load(source, 16))

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for side, step in (("end", 1), ("start", -1)):
        x, out = (Island().place(np.ones(16, np.int8), side) for _ in range(2))
        move[1](x, out, 0, 0)
        for places in ((0, 0), (step, 0), (0, step)):
            if not os.fork():
                move[1](x, out, *places)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.wide
def test_a_moat_catches_a_load_or_store_one_byte_too_far(cpu):
    done = run_python(PLANTED, ROOT / "tests", SIMDFRAG_TARGET=cpu)
    statuses = [*map(int, done.stdout.split())]
    assert statuses == [0, -signal.SIGSEGV, -signal.SIGSEGV] * 2, done.stderr


@pytest.mark.parametrize("side", SIDES)
def test_a_write_between_the_elements_is_caught(side):
    array = island(0).place(np.ones(4, np.int16), side, "stepped")
    assert island(0).is_untouched_around_its_array()
    np.lib.stride_tricks.as_strided(array, (2,), (2,))[1] = 0
    assert not island(0).is_untouched_around_its_array()
