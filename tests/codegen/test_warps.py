"""`@sf.program(warps=N)`: layouts, barriers and shared memory, on the emulated GPU."""

import pickle

import numpy as np
import pytest
from support import assert_same_bits, later, normal, on_every_target, random_tiles

import simdfrag as sf
from simdfrag.backends.cuda import grids
from simdfrag.codegen.cuda import body

to_device = sf.cuda.to_device


def shape_of(program, grid, *args, arch="sm_90", **constants):
    (launch,) = sf.cuda.launches(program[grid], *args, arch=arch, **constants)
    return launch.grid, launch.threads, launch.shared


def rotate(x, out, *, side=32):
    """Every element changes threads on each trip."""
    stash = sf.scratch(x.dtype, (side, side), zeroed=False)
    tile = x.load((sf.program_id(), 0, 0), (side, side))
    for _ in sf.range(3):
        stash.store((0, 0), tile)
        tile = stash.load((1, 2), (side, side), fill=1) + tile.T
    out.store((sf.program_id(), 0, 0), tile)


def rotated(x):
    for _ in range(3):
        x = np.pad(x[:, 1:, 2:], ((0, 0), (0, 1), (0, 2)), constant_values=1) + x.mT
    return x


@sf.program(warps=4)
def rotate_by_four(x, out):
    rotate(x, out)


def run(program, x, **constants):
    out = to_device(np.zeros_like(x))
    program[len(x)](to_device(x), out, **constants)
    return out.numpy()


@pytest.mark.parametrize("warps", [1, later(2), 8, later(32)])
def test_the_bits_do_not_depend_on_the_warps(emulated_gpu, warps):
    x, program = normal(0, (3, 32, 32)), sf.program(rotate, warps=warps)
    assert_same_bits(run(program, x), rotated(x))
    assert emulated_gpu.launches()[-1].block == 32 * warps


def test_a_cpu_runs_the_same_program():
    x = normal(0, (3, 32, 32))

    def launch():
        rotate_by_four[3](x, out := np.zeros_like(x))
        return out

    assert_same_bits(on_every_target(launch), rotated(x))
    with sf.debug():
        assert_same_bits(launch(), rotated(x))


@pytest.mark.wide
def test_each_barrier_in_the_loop_is_needed(emulated_gpu, monkeypatch):
    def swap(x, out):
        stash = sf.scratch(x.dtype, 256, zeroed=False)
        lanes = x.load(0, 256)
        for _ in sf.range(x.shape[0] // 128):
            stash.store(0, lanes)
            lanes = stash.load(64, 256)
        out.store(0, lanes)

    place = body.place_barriers
    for op in ("store", "load"):

        def all_but_one(*args, op=op):
            return {n for n in place(*args) if not (n.op == op and n.memory.op == "scratch")}

        monkeypatch.setattr(body, "place_barriers", all_but_one)
        x = to_device(normal(0, 256))
        with pytest.raises(sf.cuda.CudaError):
            sf.program(swap, warps=4)[1](x, x)
        assert "race" in emulated_gpu.fault()


def test_two_stages_need_one_barrier_for_each_turn():
    a = np.empty((4096, 4096), np.float16)
    (launch,) = sf.cuda.launches(sf.matmul, a, a, arch="sm_90")
    interior = launch.source.split("\n    for (")[1].split("\n    }")[0]
    assert (interior.count("for ("), interior.count("sf_barrier")) == (2, 2)


@pytest.mark.parametrize("emulated_gpu", [90], indirect=True)
def test_more_than_48_kib_of_shared_memory(emulated_gpu):
    @sf.program(warps=8)
    def reverse(x, out):
        stash = sf.scratch(x.dtype, (40, 1024))
        for i in sf.range(40):
            stash.store((i, 0), x.load((sf.program_id(), i, 0), 1024))
        for i in sf.range(40):
            out.store((sf.program_id(), i, 0), stash.load((39 - i, 0), 1024)[::-1])

    x = normal(0, (2, 40, 1024), np.float32)
    assert_same_bits(run(reverse, x), x[:, ::-1, ::-1])
    assert shape_of(reverse, 2, x, x)[2] >= 160 << 10
    assert shape_of(reverse, 2, x, x, arch="sm_86") == (2, 256, 0)  # which works in device memory


@pytest.mark.parametrize("warps", [later(1), 4])
def test_instances_take_turns_at_arenas_in_device_memory(emulated_gpu, monkeypatch, warps):
    monkeypatch.setattr(grids, "ARENA_WARPS", 2)

    @sf.program(warps=warps)
    def large(x, out):
        spare = sf.scratch(x.dtype, 1 << 15)
        rotate(x, out)
        out[sf.program_id(), 0, 0] += spare[5]
        spare[5] = 7

    x = normal(0, (9, 32, 32))
    assert_same_bits(run(large, x), rotated(x))
    assert emulated_gpu.launches()[-1].grid < 9


def test_a_grid_beyond_one_launch(emulated_gpu, monkeypatch):
    monkeypatch.setattr(grids, "MAX_GRID", 2)
    x = normal(0, (5, 32, 32))
    assert_same_bits(run(rotate_by_four, x), rotated(x))
    assert len(emulated_gpu.launches()) == 3


def test_scratch_that_is_done_with_is_used_again():
    @sf.program(warps=4)
    def twice(x, out):
        rotate(x, out)
        rotate(out, out)

    x = normal(0, (1, 32, 32))
    assert shape_of(twice, 1, x, x) == shape_of(rotate_by_four, 1, x, x)


def test_a_load_is_not_reused_across_a_store(emulated_gpu):
    @sf.program(warps=2)
    def double(x, same, out):
        total = x.load(0, 256)
        for _ in sf.range(2):
            total += x.load(0, 256)
            same.store(0, total)
        out.store(0, x.load(0, 256))

    x, out = to_device(np.arange(256, dtype=np.int32)), to_device(np.zeros(256, np.int32))
    double[1](x, x, out)
    assert_same_bits(out.numpy(), 4 * np.arange(256, dtype=np.int32))


def test_the_greatest_request_counts():
    @sf.program(warps=2)
    def outer(x, out, *, warps):
        sf.use_warps(warps)
        rotate_by_four(x, out)

    x = normal(0, (1, 32, 32))
    assert [shape_of(outer, 1, x, x, warps=n)[1] for n in (1, 16)] == [128, 512]


def test_a_pickle_keeps_the_warps():
    program, x = pickle.loads(pickle.dumps(sf.program(rotate, warps=8))), normal(0, (1, 32, 32))
    assert shape_of(program, 1, x, x)[1] == 256


@pytest.mark.parametrize("warps", [0, 3, 64, -1, 2.0, True, "4", None])
def test_bad_warps(warps):
    error = ValueError if type(warps) is int else TypeError
    with pytest.raises(error, match="warps is"):
        sf.program(warps=warps)
    with pytest.raises(error, match="warps is"):
        sf.program(lambda x: sf.use_warps(warps))[1](np.zeros(1))


def test_use_warps_is_for_programs():
    with pytest.raises(sf.TraceError, match="only inside"):
        sf.kernel(lambda x: sf.use_warps(2) or x)(np.zeros(2))


@pytest.mark.parametrize(
    ("seed", "emulated_gpu"),
    [
        (0, 60),
        *(later(seed, (60, 90)[seed % 2]) for seed in range(1, 16)),
        *(pytest.param(n, (60, 90)[n % 2], marks=pytest.mark.slow) for n in range(16, 400)),
    ],
    indirect=["emulated_gpu"],
)
def test_random_moves_of_lanes(seed, emulated_gpu):
    launch = random_tiles.launcher(seed)
    with sf.target("reference"):
        expected = launch()
    for actual, right in zip(launch(to_device), expected, strict=True):
        assert_same_bits(actual.numpy(), right)


def test_more_arguments_than_a_launch_has_room_for():
    @sf.program
    def first(*arrays):
        arrays[0][(0,) * 6] = 1

    arrays = [np.zeros((1,) * 6) for _ in range(45)]
    with pytest.raises(ValueError, match="4728 bytes, and a launch on sm_60 has 4096"):
        shape_of(first, 1, *arrays, arch="sm_60")
