"""Replayed calls on device arrays, against the same calls made in Python."""

import os
import pickle
import threading

import numpy as np
import pytest
from support import assert_same_bits, emulation, normal
from support.fake_frameworks import Producer
from support.replays import WARM, ordinary, replays
from support.user_ops import decay, double, scale

import simdfrag as sf
from simdfrag.backends.cuda import device

to_device = sf.cuda.to_device
pytestmark = pytest.mark.usefixtures("gpu")

HOST = normal(0, 256)


@sf.kernel
def blend(x, y, weight):
    return x * weight + y, x - y


def observed(gpu, call, *views):
    """All that can be seen of a call on views of new memory, and whether it was replayed."""
    memory = to_device(HOST)
    args = [view(memory) for view in views]
    gpu.clear_calls()
    before, returned = replays(), call(*args)
    seen = [[(c.device, c.stream, c.entry, c.grid, c.block, c.size) for c in gpu.launches()]]
    for x in returned if type(returned) is tuple else [returned]:
        seen += [type(x), [x is arg for arg in args]]
        if x is not None:
            seen += [x.shape, x.strides, x.dtype, x.flags.writeable, x.numpy().tobytes()]
    return [*seen, memory.numpy().tobytes()], replays() > before


def check(gpu, call, *views, replayed=True):
    with ordinary():
        expected, _ = observed(gpu, call, *views)
    held = []
    for _ in range(WARM):
        held.append(to_device(HOST))  # so that the next call has other addresses
        actual, was_replayed = observed(gpu, call, *views)
        assert actual == expected
    assert was_replayed == replayed


def at(start, step=1):
    return lambda x: x[start::step][:32]


def test_alignments_strides_and_overlaps_have_plans_of_their_own(gpu):
    for first, second in [(0, 64), (8, 128), (1, 64), (0, 67), (0, 0), (0, 8), (8, 0)]:
        check(gpu, sf.add, at(first), at(second))
    for step in (2, -1):
        check(gpu, sf.add, at(100, step), at(0))
    for out, replayed in [(64, True), (0, True), (8, False), (65, True)]:
        check(gpu, lambda x, y: sf.add(x, x, out=y), at(0), at(out), replayed=replayed)
    check(gpu, lambda x: sf.add(x, x, out=x), at(0))
    check(gpu, sf.add, at(0), lambda x: x[5])


def test_one_plan_serves_every_float_and_ints_have_their_own(gpu):
    x = to_device(HOST)
    for _ in range(WARM):
        sf.multiply(x, 1.5), blend(x, x, 1.5)
    before = replays()
    for number in (0.1, -3.7, 1000.3):
        assert_same_bits(sf.multiply(x, number).numpy(), sf.multiply(HOST, number))
        assert_same_bits(blend(x, x, number)[0].numpy(), blend(HOST, HOST, number)[0])
    assert replays() >= before + 6
    with pytest.warns(RuntimeWarning):
        sf.multiply(x, 1e6)
    for number in (2, 3, 0.0, -0.0, sf.half(2), sf.half(5)):
        check(gpu, lambda x, number=number: sf.multiply(x, number), at(0))


@sf.op
def stages(x):
    """Its temporaries have one size, and some outlive others."""
    first = sf.add(x, 1)
    second = sf.multiply(sf.add(first, 2), 3)
    third = sf.add(sf.add(second, 4), first)
    return third[4:].reshape(4, 7).T, sf.broadcast_to(second, (2, 32)), x, third


@pytest.mark.parametrize(
    "call",
    [
        stages,
        double,
        lambda x: scale(x, 3, out=x),
        lambda x: decay(x, x),
        lambda x: blend(x, x[::-1], 2),
        lambda x: sf.dot(x, x),
        lambda x: sf.negative(x.reshape(4, 8).T),
    ],
)
def test_results_have_the_same_form(gpu, call):
    check(gpu, call, at(0))


def test_a_result_keeps_its_memory_and_the_temporaries_go_back(gpu):
    x = to_device(HOST[:32])
    kept = [stages(x)[0] for _ in range(WARM)]
    for result in kept:
        assert_same_bits(result.numpy(), stages(HOST[:32])[0])
    assert len({result.address for result in kept}) == WARM
    del kept, result
    gpu.clear_calls()
    for _ in range(20):
        stages(x)
    assert not gpu.calls("cuMemAlloc", "cuMemFree")


@pytest.mark.parametrize(
    "body",
    [
        lambda x: sf.add(x, float(x[0])),
        lambda x: sf.add(x, int(sf.max(x).numpy())),
        lambda x: sf.add(x, x.address // 64 % 1024),
        lambda x: sf.add(x, x.__cuda_array_interface__["data"][0] // 64 % 1024),
        lambda x: sf.add(x, to_device(np.asarray(x.numpy()))),
        lambda x: sf.add(x.copy(), 1),
    ],
)
def test_a_body_that_does_more_than_launch_runs_every_time(body):
    op, whole = sf.op(body), to_device(HOST)
    for start in range(0, 32 * WARM, 32):
        x = whole[start : start + 32]
        with ordinary():
            expected = body(x).numpy()
        assert_same_bits(op(x).numpy(), expected)


def test_host_arrays_are_read_on_every_call():
    x = to_device(HOST)
    for i in range(WARM):
        assert_same_bits(sf.take(x, np.array([i, -i])).numpy(), HOST[[i, -i]])
        assert_same_bits(sf.add(x, np.array(i, sf.half)).numpy(), HOST + i)


def test_streams_and_allocators_are_the_calls_own(library, gpu):
    x, out, own = library.put(HOST), library.put(HOST), to_device(HOST)
    for stream in (0, 21, 22, 0):
        library.streams[0] = stream
        for _ in range(WARM):
            gpu.clear_calls()
            before, count = replays(), len(library.allocations)
            y = sf.add(x, 1)
            assert sf.add(y, 2, out=out) is out
            assert [call.stream for call in gpu.launches()] == [stream] * 2
            assert (type(y), len(library.allocations)) == (type(x), count + 1)
            assert_same_bits(out.host(), HOST + 1 + 2)
        assert replays() == before + 2
        for _ in range(WARM):
            assert type(sf.add(own, 1)) is sf.cuda.DeviceArray
            gpu.clear_calls()
            assert type(sf.add(own, x)) is type(x)
            assert bool(gpu.calls("cuStreamWaitEvent")) == bool(stream)
    if library.__name__ == "torch":
        assert (len(x.writes), len(out.writes)) == (0, 4 * WARM)


def test_memory_of_the_pool_is_ordered_with_another_stream_every_time(gpu):
    x = sf.transpose(Producer(to_device(HOST), stream=21))
    for _ in range(WARM):
        gpu.clear_calls()
        assert sf.add(x, 1).__cuda_array_interface__["stream"] == 1
        assert [call.stream for call in gpu.calls("cuStreamWaitEvent")] == [21, 0]


def test_each_device_has_its_plans_whatever_the_threads_context(gpu):
    arrays, card = [to_device(HOST, number) for number in (0, 1)], device.get(1)
    for pushed in (0, 1):
        if pushed:
            card.driver.call("cuCtxPushCurrent_v2", card.context)
        for _ in range(WARM):
            gpu.clear_calls()
            before, results = replays(), [sf.add(x, 1) for x in arrays]
            assert [call.device for call in gpu.launches()] == [0, 1]
            assert gpu.context_depth() == pushed
        assert replays() == before + 2
        assert [x.device for x in results] == [0, 1]
    card.driver.get("CUcontext", "cuCtxPopCurrent_v2")
    with pytest.raises(ValueError, match="devices 0 and 1"):
        sf.add(*arrays)
    with emulation.installed(80):  # whose device 0 is another
        assert_same_bits(sf.add(to_device(HOST), 1).numpy(), HOST + 1)


def test_threads_share_the_plans_and_the_pool():
    results = {}

    def work(number):
        x = to_device(HOST[:32] + number)
        results[number] = [stages(x)[3].numpy() for _ in range(30)]

    stages(to_device(HOST[:32]))
    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    before = replays()
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert replays() > before + 100
    for number in range(4):
        for result in results[number]:
            assert_same_bits(result, stages(HOST[:32] + number)[3])


@pytest.mark.parametrize(
    ("name", "after"),
    [("cuCtxGetCurrent", 0), ("cuCtxPushCurrent", 0), ("cuLaunchKernel", 0), ("cuLaunchKernel", 2)],
)
def test_an_error_of_the_driver_is_raised_and_the_plan_survives(gpu, name, after):
    x = to_device(HOST[:32])
    for _ in range(WARM):
        stages(x)
    gpu.fail(name, 700, after)
    gpu.clear_calls()
    before = replays()
    with pytest.raises(sf.cuda.CudaError, match=f"{name} failed with .*ILLEGAL_ADDRESS") as caught:
        stages(x)
    assert (caught.value.code, gpu.context_depth()) == (700, 0)
    assert len(gpu.launches()) == (after + 1) * (name == "cuLaunchKernel")
    result = stages(x)[3]
    assert replays() == before + 2
    assert not gpu.calls("cuMemAlloc")
    assert_same_bits(result.numpy(), stages(HOST[:32])[3])


def test_a_replay_that_runs_out_of_memory_launches_nothing(gpu):
    x = to_device(HOST)
    held = [sf.add(x, 1) for _ in range(WARM)]
    gpu.control.memory = gpu.control.used[0]
    gpu.clear_calls()
    with pytest.raises(MemoryError, match="cannot allocate 512 bytes"):
        sf.add(x, 1)
    assert not gpu.launches()
    held.pop()
    assert_same_bits(sf.add(x, 1).numpy(), HOST + 1)


def test_a_read_only_or_damaged_array_is_not_taken_for_the_usual_one():
    x, out = to_device(HOST), to_device(HOST)
    for _ in range(WARM):
        sf.add(x, 1, out=out)
    with pytest.raises(ValueError, match="read-only"):
        sf.add(x, 1, out=out.broadcast_to(out.shape))
    del out.strides
    with pytest.raises(AttributeError, match="strides"):
        sf.add(x, 1, out=out)


FACTOR = 2


@sf.kernel
def scaled(x):
    return x * FACTOR


def test_a_changed_global_and_a_pickle(monkeypatch):
    x = to_device(HOST)
    for factor in (2, 3):
        monkeypatch.setitem(globals(), "FACTOR", factor)
        for _ in range(WARM):
            assert_same_bits(scaled(x).numpy(), HOST * factor)
    assert_same_bits(pickle.loads(pickle.dumps(scaled))(x).numpy(), HOST * 3)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_the_drivers_error_and_frees_nothing(gpu):
    x = to_device(HOST)
    gpu.control.memory = gpu.control.used[0] + (1 << 20)
    held = [sf.add(x, 1) for _ in range(WARM)] + [Producer(to_device(np.zeros(1 << 19, "u1")))]
    if not (child := os.fork()):
        status = 1
        try:
            gpu.clear_calls()
            held.clear()
            assert not gpu.calls()
            gpu.fail("cuCtxGetCurrent", 3)  # as the real driver answers there
            with pytest.raises(sf.cuda.CudaError, match="does not survive a fork"):
                sf.add(x, 1)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
