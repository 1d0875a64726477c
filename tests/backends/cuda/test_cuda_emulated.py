"""NVRTC's PTX for the generated source, run on the emulated GPU, gives the reference's bits."""

import contextlib

import numpy as np
import pytest
from support import (
    LENGTHS,
    any_bits,
    assert_same_bits,
    conformance,
    emulation,
    hard_halves,
    later,
    normal,
)
from support.conformance import assert_conforms

import simdfrag as sf
from simdfrag import Array, Tile, float32, half
from simdfrag.backends.cuda import device
from simdfrag.backends.cuda.backend import CudaBackend
from simdfrag.ir.dtypes import BFLOAT16, FLOAT32, HALF
from simdfrag.targets import gpu as gpu_target

SLOW = pytest.mark.slow
QUICK = {
    *(f"every_op-{name}" for name in ("half", "bfloat16", "float32", "int8")),
    *(f"every_cast-{name}" for name in ("half", "float32")),
    *("dot-float16", "dot-float32", "tiles-half", "tiles-int8"),
    *("signed_zeros-float32", "depths_from_8-half", "random_program-0"),
}


@pytest.fixture
def running(emulated_gpu):
    @contextlib.contextmanager
    def on_gpu():
        emulated_gpu.clear_calls()
        with sf.target("cuda"):
            yield
        assert emulated_gpu.launches(), "nothing ran on the GPU"

    return on_gpu


def on_arch(*archs):
    return pytest.mark.parametrize("emulated_gpu", archs, indirect=True, ids="sm_{}".format)


def fragment(array):
    return (Array if array.ndim == 1 else Tile)[(array.dtype, *array.shape)](array)


def vectors():
    """From sm_100 on NVRTC has another optimiser, which gets the quick ones."""
    assert QUICK.issubset(conformance.VECTORS)
    for name in conformance.VECTORS:
        yield (name, 60, 12) if name in QUICK else later(name, 60, 12)
        yield later(name, 90, 13)
        yield later(name, 120, 13) if name in QUICK else pytest.param(name, 120, 13, marks=SLOW)


@pytest.mark.parametrize(("name", "emulated_gpu", "nvrtc"), [*vectors()], indirect=["emulated_gpu"])
def test_the_conformance_vectors(running, name, nvrtc):
    with emulation.using_nvrtc(nvrtc):
        conformance.VECTORS[name](running)


@pytest.mark.parametrize(
    ("accumulator", "depth"),
    [
        pytest.param(dtype, depth, marks=() if depth == 64 else SLOW)
        for dtype in (HALF, FLOAT32)
        for depth in range(1, 129)
    ],
)
def test_one_depth_alone(running, accumulator, depth):
    """A short program is not split into functions, and so is optimised differently."""
    conformance.check_depths(running, accumulator, (depth,))


def arithmetic(a, b, c):
    return a + b, a - b, a * b, sf.mac(a, b, c), a * b + c, sf.minimum(a, b), sf.maximum(a, b)


@sf.kernel
def narrow_arithmetic(a, b, c, x, y, z):
    return *arithmetic(a, b, c), *arithmetic(x, y, z)


@sf.program
def narrow_arithmetic_by_lane(data, out):
    for i in sf.range(data.shape[1]):
        for k, dtype in enumerate((half, sf.bfloat16)):
            results = arithmetic(*(data[3 * k + row, i].bitcast(dtype) for row in range(3)))
            for row, value in enumerate(results):
                out[k, row, i] = value.astype(float32)


@on_arch(60, 61, 80, 90)
@pytest.mark.wide
def test_the_instructions_of_each_architecture(running):
    rng = np.random.default_rng(0)
    halves = [np.r_[x, hard_halves(rng, 30_001)] for x in conformance.operands(HALF, 3)]
    brains = [np.resize(x, len(halves[0])) for x in conformance.operands(BFLOAT16, 3)]
    assert_conforms(running, lambda: narrow_arithmetic(*halves, *brains))
    data = np.array([x[:3000:13].view(np.uint16) for x in halves + brains])

    def by_lane():
        out = np.zeros((2, 7, data.shape[1]), float32)
        narrow_arithmetic_by_lane[1](data, out)
        return out

    assert_conforms(running, by_lane)


@sf.kernel
def mixed(x, y, wide, mask, scale):
    value = sf.mac(x, y, scale)
    return value, sf.where(mask, value, wide), value < y, value.astype(sf.int8)


@pytest.mark.parametrize(
    ("view", "entry"),
    [
        (lambda x, n: x[:n], "sf_dense"),
        (lambda x, n: x[1 : 1 + n], "sf_strided"),
        (lambda x, n: x[: 3 * n : 3], "sf_strided"),
        (lambda x, n: x[n:0:-1], "sf_strided"),
    ],
    ids=["dense", "misaligned", "strided", "reversed"],
)
def test_every_length_stays_inside_its_view(emulated_gpu, view, entry):
    x, y = normal(0, (2, 30_000))
    inputs = [x, y, normal(1, 30_000, np.float64), x > 0]
    with sf.target("reference"):
        blank = [np.ones_like(result) for result in mixed(*inputs, 0.5)]
    on_device = [sf.cuda.to_device(array) for array in inputs]
    for n in [*LENGTHS[1:], 9001]:
        expected, actual = [a.copy() for a in blank], [sf.cuda.to_device(a) for a in blank]
        with sf.target("reference"):
            mixed(*(view(a, n) for a in inputs), 0.5, out=tuple(view(a, n) for a in expected))
        emulated_gpu.clear_calls()
        mixed(*(view(a, n) for a in on_device), 0.5, out=tuple(view(a, n) for a in actual))
        assert [launch.entry for launch in emulated_gpu.launches()] == [entry]
        for got, wanted in zip(actual, expected, strict=True):
            assert_same_bits(got.numpy(), wanted, f"{n} elements")


@pytest.mark.parametrize(
    "shapes",
    [
        [(1,), (1,), (1,), (1,)],
        [(5, 1), (7,), (1, 1), (5, 7)],
        [(3, 1, 5), (1, 9, 1), (9, 5), (3, 1, 1)],
        [(2, 1) * 4, (1, 3) * 4, (1,), (3,)],
    ],
    ids=["one", "outer", "three axes", "eight axes"],
)
def test_broadcasting(emulated_gpu, shapes):
    x, y, wide, mask = (normal(i, shape) for i, shape in enumerate(shapes))
    inputs = [x, y, wide.astype(np.float64), mask > 0]
    with sf.target("reference"):
        expected = mixed(*inputs, 0.5)
    for got, wanted in zip(mixed(*map(sf.cuda.to_device, inputs), 0.5), expected, strict=True):
        assert_same_bits(got.numpy(), wanted)


def test_a_stored_bool_may_be_any_byte(running):
    x = np.arange(131, dtype=np.uint8).view(bool)
    program = sf.program(lambda x, out: out.store(0, x.load(0, 131) ^ x[2]))
    out = np.zeros(131, bool)
    with running():
        program[1](x, out)
        for result in (out, sf.invert(x)):
            assert result.tobytes() == b"\1" + bytes(130)


@sf.kernel
def reductions(x):
    parts = [x[:n] for n in (2, 7, 64, 65, 300)]
    return [
        *(f(part) for part in parts for f in (sf.sum, sf.max)),
        *(sf.prod(x[:17]), sf.min(x), sf.any(x > 2), sf.all(x[:70] > -9), sf.dot(x, x)),
    ]


@pytest.mark.parametrize("dtype", [half, sf.float64, sf.int8])
def test_warp_reductions(running, dtype):
    x = fragment((3 * normal(0, 300)).astype(dtype))
    assert_conforms(running, lambda: reductions(x))


@sf.kernel
def byte_dots(a, b):
    pairs = [(a[:n], b[:n]) for n in (1, 4, 63, 65, 128, 201)]
    return [
        result
        for x, y in pairs
        for result in (sf.dot(x, x[::-1]), sf.dot(y, y, np.int32(2**31 - 9)), sf.dot(x, y))
    ]


@on_arch(60, 61)
def test_dot_of_bytes(running):
    a, b = (fragment(any_bits(np.random.default_rng(0), 201, t)) for t in (np.int8, np.uint8))
    assert_conforms(running, lambda: byte_dots(a, b))


@pytest.mark.parametrize(("dtype", "n"), [(half, 131), (np.bool_, 21), (np.float64, 70)])
def test_moving_lanes(running, dtype, n):
    a, b = map(fragment, any_bits(np.random.default_rng(n), (2, n), dtype))
    order = tuple(np.random.default_rng(n).integers(-n, n, n + 2).tolist())

    @sf.kernel
    def moves(a, b):
        return (
            *(a[0], a[-1], a[1:], a[6:], a[::-1], a[::2], a.shuffle(order), a.replace(1, b[0])),
            *(sf.concat([a, b[1], b]), sf.interleave(a, b), Array[dtype, 5].full(a[1])),
        )

    assert_conforms(running, lambda: moves(a, b))


def test_tiles_wider_than_a_warp(running):
    @sf.kernel
    def operations(a, b):
        return sf.mma(a, b), sf.mma(b.T, a.T), a.sum(0), b.max(axis=1), a[:, 65] + a[1:, 3:].min()

    a, b = fragment(normal(0, (3, 67))), fragment(normal(1, (67, 70)))
    assert_conforms(running, lambda: operations(a, b))


@sf.program
def embed(table, indices, out):
    first = sf.program_id() * 4
    out.store((first, 0), sf.gather(table, indices.load(first, 4), lanes=70))


@pytest.mark.parametrize("bad", [5, -6, 2**40])
def test_a_bad_gather_index_is_an_index_error(running, bad):
    table, rows, out = normal(0, (5, 70)), np.arange(400) % 10 - 5, np.zeros((400, 70), half)
    with running():
        embed[100](table, rows, out)
        assert_same_bits(out, table[rows])
        rows[333] = bad
        with pytest.raises(IndexError, match=rf"index {bad} .* 5 rows \(.*emulated\.py:\d+\)"):
            embed[100](table, rows, out)


@sf.program
def histogram(x, out, *, bins):
    row, counts = sf.program_id(), sf.scratch(np.int32, bins)
    for j in sf.range(x.shape[1]):
        counts[x[row, j]] += 1
    counts.store(1, counts.load(0, 70) + counts.load(bins - 69, 70))
    out.store((row, 0), counts.load(0, 71))


@pytest.mark.parametrize(("bins", "shared"), [(101, True), (12_288, True), (12_289, False)])
def test_scratch(emulated_gpu, running, bins, shared):
    x = np.random.default_rng(0).integers(-70, 70, (150, 9)) % bins

    def launch():
        out = np.zeros((len(x), 71), np.int32)
        histogram[len(x)](x, out, bins=bins)
        return [out]

    assert_conforms(running, launch)
    (call,) = emulated_gpu.launches()
    assert (4 * bins <= call.size <= gpu_target(60).l1_bytes) if shared else call.size == 0


def test_offsets_have_64_bits(emulated_gpu):
    emulated_gpu.control.memory = 1 << 34
    width, x = 2**32 + 80, np.arange(80, dtype=np.uint8)
    rows = CudaBackend(device.get()).empty(
        (2, width), np.dtype(np.uint8)
    )  # of which few pages are touched
    sf.add(sf.cuda.to_device(np.stack([x, x + 1])), 1, out=rows[:, -80:])
    move = sf.program(lambda x, row, i: x.store((row - 1, i), x.load((row, i), 70) * 2))
    move[1](rows, 1, width - 80)
    expected = np.stack([np.r_[2 * (x[:70] + 2), x[70:] + 1], x + 2])
    assert_same_bits(rows[:, -80:].copy().numpy(), expected)
    assert not rows[:, :200].copy().numpy().any()  # where a 32-bit offset would land


def test_each_instance_of_a_grid_runs_once(running):
    @sf.program
    def count(out):
        i, j, k = map(sf.program_id, range(3))
        out[i, j, k] += 1 + i + sf.num_programs(0) * (j + sf.num_programs(1) * k)

    for grid in [(1, 1, 1), (1, 1, 3), (37, 5, 6)]:
        out = np.zeros(grid, np.int64)
        with running():
            count[grid](out)
        assert_same_bits(out, 1 + np.arange(out.size).reshape(grid, order="F"))


@pytest.mark.parametrize(
    "seed",
    [6, 7, *map(later, range(8, 16)), *(pytest.param(n, marks=SLOW) for n in range(16, 100))],
)
def test_random_programs(seed):
    with emulation.installed([60, 61, 80, 90, 120][seed % 5]):
        conformance.check_random_program(lambda: sf.target("cuda"), seed)
