"""The launch path, device arrays and other libraries' arrays, against the stand-in driver."""

import pickle

import numpy as np
import pytest
from hypothesis import given, strategies
from hypothesis.extra import numpy as numpy_strategies
from support import assert_same_bits, emulation, fake_frameworks, normal
from support.fake_frameworks import Producer
from support.replays import WARM
from support.user_ops import decay, double, scale

import simdfrag as sf
from simdfrag.backends.cuda import device, driver, launches
from simdfrag.backends.layout import overlap
from simdfrag.cli.main import main

to_device = sf.cuda.to_device
pytestmark = pytest.mark.usefixtures("gpu")
COPIES = ("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync")


@sf.kernel
def blend(x, y, scale):
    return x * y + scale, x - y


def blended(x, y, scale):
    return x * y + sf.half(scale), x - y


@sf.program
def store_then_load(first, second, lanes, scale):
    """Its result shows whether `first` and `second` are the same memory."""
    first.store(0, lanes * scale)
    second.store(4, second.load(0, 4) + 1)


@sf.program
def pick(table, rows, out):
    out.store((0, 0), sf.gather(table, rows.load(0, 2), lanes=4))


LANES = sf.Array[sf.half, 4]([1, 2, 3, 4])
VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1, 1:, ::2],
    lambda x: x[1, ..., None],
    lambda x: x[2, -1, 3],
    lambda x: x[:0],
    lambda x: x.transpose(1, 0, 2)[:, 1:],
    lambda x: x.reshape(-1)[1:],
    lambda x: x[:, :, :4].reshape(12, 2, 2),
    lambda x: x.T.reshape(6, -1),
]


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_numpys(view, gpu):
    host = normal(0, (3, 4, 6))
    expected, actual = view(host), view(to_device(host))
    for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes"):
        assert getattr(actual, name) == getattr(expected, name)
    assert_same_bits(actual.numpy(), expected)
    assert_same_bits(actual.copy().numpy(), expected)
    assert_same_bits(to_device(expected).numpy(), expected)
    assert_same_bits(actual.view("int16").numpy(), expected.view("int16"))
    assert_same_bits(to_device(Producer(actual)).numpy(), expected)
    for pair in zip(blend(actual, actual, 0.5), blended(expected, expected, 0.5), strict=True):
        assert_same_bits(pair[0].numpy(), pair[1])


def test_reshape_copies_only_when_numpy_does():
    host = np.arange(72, dtype=sf.half).reshape(2, 3, 2, 6)
    resident = to_device(host)

    @given(
        numpy_strategies.basic_indices(host.shape, min_dims=1, allow_newaxis=True),
        strategies.sampled_from([(-1,), (2, -1), (-1, 3), (1, -1, 2, 1), (3, 2, -1)]),
    )
    def check(index, shape):
        if host[index].size and host[index].size % -np.prod(shape) == 0:
            expected, actual = host[index].reshape(shape), resident[index].reshape(shape)
            assert_same_bits(actual.numpy(), expected)
            assert overlap(actual, resident) == np.shares_memory(expected, host)

    check()


def test_a_device_array_is_never_read_by_accident():
    x = to_device(np.arange(6, dtype=sf.half))
    assert (repr(x), len(x)) == ("DeviceArray(shape=(6,), dtype=float16, device=0)", 6)
    assert (float(x[3]), int(x[2]), bool(x[0])) == (3.0, 2, False)
    for call in (np.asarray, pickle.dumps):
        with pytest.raises(TypeError, match=r"\.numpy\(\)"):
            call(x)
    for index in ([0, 1], np.array([1]), True, x):
        with pytest.raises(IndexError, match="integers, slices"):
            x[index]
    with pytest.raises(IndexError, match="out of bounds"):
        x[6]
    with pytest.raises(ValueError, match="not one number"):
        bool(x)
    with pytest.raises(ValueError, match="multiples of 4"):
        x[1:5].view("float32")
    with pytest.raises(ValueError, match="read-only"):
        sf.add(x, x, out=x.broadcast_to((1, 6)))


@pytest.mark.parametrize(
    ("view", "entry"),
    [
        (lambda x: x, "sf_dense"),
        (lambda x: x.T, "sf_dense"),
        (lambda x: x[1:], "sf_dense"),
        (lambda x: x.reshape(-1)[1:], "sf_strided"),
        (lambda x: x[:, :7], "sf_strided"),
    ],
)
def test_a_call_is_one_launch_and_no_copy(view, entry, gpu):
    host = normal(1, (301, 8))
    x = view(to_device(host))
    gpu.clear_calls()
    result = sf.add(x, 0.25)
    assert [call.entry for call in gpu.launches()] == [entry]
    assert not gpu.calls(*COPIES, "cuStreamSynchronize", "cuCtxSynchronize")
    assert_same_bits(result.numpy(), view(host) + 0.25)


def test_broadcasting_more_axes_than_a_kernel_takes_on_a_short_grid(gpu, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BLOCKS", 1)
    x, y = normal(2, (2, 1) * 4), normal(3, (1, 5) * 4)
    assert_same_bits(blend(to_device(x), to_device(y), 3)[1].numpy(), x - y)
    assert [call.grid for call in gpu.launches()] == [1] * 10


@pytest.mark.parametrize(
    ("source", "to"), [(np.s_[:], np.s_[:]), (np.s_[:-1], np.s_[1:]), (np.s_[::-1], np.s_[:])]
)
def test_out_may_overlap(source, to):
    host = normal(4, 700)
    x = to_device(host)
    out = x[to]
    assert sf.add(x[source], 1, out=out) is out
    host[to] = host[source] + 1
    assert_same_bits(x.numpy(), host)


def test_tensor_ops_and_composites_stay_on_the_device():
    x, y, rows = normal(5, 5000), normal(6, 5000), np.array([[2, -1], [0, 2]])
    dx, dy = to_device(x), to_device(y)
    total = sf.dot(dx, dy)
    assert isinstance(total, sf.cuda.DeviceArray)
    with sf.target("reference"):
        expected = sf.dot(x, y)
        again = sf.dot(x[:9], y[:9], expected)
    assert_same_bits(total.numpy(), expected)
    assert_same_bits(sf.dot(dx[:9], dy[:9], total).numpy(), again)
    assert_same_bits(sf.add(total, 1).numpy(), expected + 1)
    assert_same_bits(blend(dx, dy[7], 1)[1].numpy(), x - y[7])
    table = dx.reshape(50, 100)
    assert_same_bits(sf.gather(table, to_device(rows)).numpy(), x.reshape(50, 100)[rows])
    assert_same_bits(sf.switch(to_device(x > 0), [dx, 2]).numpy(), np.where(x > 0, 2, x))
    with pytest.raises(IndexError, match="index 50 is out of range"):
        sf.gather(table, to_device([50]))
    assert "sf_dense" in blend.source(dx, dy, 1)
    assert sf.target_of(dx).is_gpu


def test_a_program_takes_fragments_and_scalars_and_reports_a_bad_index():
    x = to_device(np.zeros(8, sf.half))
    store_then_load[1](x, x, LANES, 2)
    assert x.numpy().tolist() == [2, 4, 6, 8, 3, 5, 7, 9]
    table, out = x.reshape(2, 4), to_device(np.zeros((2, 4), sf.half))
    with pytest.raises(IndexError, match="index 7 is out of range for a table of 2 rows"):
        pick[1](table, to_device([0, 7]), out)
    pick[1](table, to_device([1, 0]), out)
    assert_same_bits(out.numpy(), table.numpy()[::-1])


@pytest.mark.parametrize("floats", [64, 8192, 16384])
def test_each_warp_has_its_own_scratch(floats, gpu):
    @sf.program
    def relay(out):
        cells = sf.scratch(sf.float32, (floats,), zeroed=False)
        i = sf.program_id(0)
        cells[floats - 1] = i.astype(sf.float32)
        out[i] = cells[floats - 1]

    out = to_device(np.zeros(70, sf.float32))
    relay[70](out)
    assert out.numpy().tolist() == list(range(70))
    assert bool(gpu.launches()[0].size) == (floats < 16384)


def unaligned(count):
    return np.zeros(2 * count + 1, np.uint8)[1:].view(sf.half)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(10, sf.half)[1:-1],
        lambda: np.zeros(24, sf.half)[::-3],
        lambda: np.zeros(8 << 16, sf.half)[:: 1 << 16],
        lambda: unaligned(8),
    ],
)
def test_host_arrays_keep_their_aliasing_on_the_cuda_target(make, gpu):
    x = make()
    with sf.target("cuda"):
        store_then_load[1](x, x[:], LANES, 2)
    assert x.tolist() == [2, 4, 6, 8, 3, 5, 7, 9]
    assert np.count_nonzero(x.base.view(np.uint8)) == np.count_nonzero(x.copy().view(np.uint8))
    assert gpu.launches()
    assert max(call.size for call in gpu.calls(*COPIES)) < 100


def test_host_arrays_that_overlap_in_part():
    x, odd = np.zeros(10, sf.half), unaligned(10)
    with sf.target("cuda"):
        store_then_load[1](x, x[2:], LANES, 2)
        with pytest.raises(ValueError, match="misaligned array cannot share memory"):
            store_then_load[1](odd, odd[2:], LANES, 2)
    assert x.tolist() == [2, 4, 6, 8, 0, 0, 7, 9, 1, 1]
    assert not odd.any()


def test_interleaved_host_results_and_eager_fragments(gpu):
    x, y, both = normal(7, 33), normal(8, 33), np.zeros((33, 3), sf.half)
    with sf.target("cuda"):
        assert sf.current_target() == "cuda"
        assert sf.target_of(x).is_gpu
        blend(x, y, 2, out=(both[:, 0], both[:, 2]))
        assert (LANES + LANES).tolist() == [2, 4, 6, 8]
    first, second = blended(x, y, 2)
    assert_same_bits(both, np.stack([first, np.zeros_like(x), second], 1))
    assert len(gpu.launches()) == 2


def test_a_librarys_arrays_come_back_as_its_kind_on_its_device_and_stream(library, gpu):
    host = normal(9, (5, 8))
    x, rows = library.put(host, device=1), library.put(np.array([3, 0]), device=1)
    vector = library.put(host[0], device=1)
    library.streams[:] = [11, 12]
    gpu.clear_calls()
    result = sf.add(x, 1)
    assert 80 in library.allocations
    assert not gpu.calls("cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync", "cuStreamWaitEvent")
    results = [result, blend(x, x, 2)[0], sf.gather(x, rows), sf.dot(vector, vector)]
    results += [sf.op(lambda x: x[::-1, 2:].T)(x), sf.add(library.put(host[:0]), 1)]
    assert {(call.device, call.stream) for call in gpu.launches()} == {(1, 12)}
    with sf.target("reference"):
        expected = [host + 1, blended(host, host, 2)[0], host[[3, 0]], sf.dot(host[0], host[0])]
    for actual, wanted in zip(results, [*expected, host[::-1, 2:].T, host[:0]], strict=True):
        assert type(actual) is type(x)
        assert_same_bits(actual.host(), wanted)
    assert sf.add(result, 1, out=x) is x
    assert_same_bits(x.host(), host + 1 + 1)
    assert isinstance(sf.add(to_device(x), 1), sf.cuda.DeviceArray)


@pytest.mark.parametrize("dtype", [sf.bfloat16, sf.float8_e4m3fn])
def test_types_that_numpy_lacks(library, dtype):
    host = np.arange(8).astype(sf.half)
    narrow = sf.astype(library.put(host), dtype)
    lacks_it = (library.__name__, dtype) == ("cupy", sf.float8_e4m3fn)
    assert isinstance(narrow, sf.cuda.DeviceArray if lacks_it else type(library.put(host)))
    assert_same_bits(to_device(narrow).numpy(), host.astype(dtype))
    for again in (narrow, sf.reshape(narrow, 8), sf.copy(narrow)):
        assert_same_bits(sf.astype(again, sf.half).host(), host)  # the library's kind once more


@pytest.mark.parametrize("op", [double, scale])
def test_a_users_op_takes_and_gives_a_librarys_arrays(library, op):
    host = normal(3, 100)
    x, out = library.put(host), library.put(np.zeros_like(host))
    assert type(op(x)) is type(x)
    assert_same_bits(op(x).host(), host * 2)
    assert op(x, out=out) is out
    assert op(x, out=x) is x
    for result in (out, x):
        assert_same_bits(result.host(), host * 2)
    assert_same_bits(op(to_device(host)).numpy(), host * 2)
    with pytest.raises(TypeError, match="both host and device"):
        op(host, out=out)


@pytest.mark.parametrize("library", ["torch"], indirect=True)
def test_autograd_hears_of_a_write_on_a_gpu_too(library):
    x, y = (library.put(normal(seed, 8)) for seed in range(2))
    sf.add(y, 1, out=x), decay(x, y), sf.copy(y, out=sf.transpose(x))
    assert (len(x.writes), len(y.writes)) == (3, 0)


@pytest.mark.parametrize("library", ["torch"], indirect=True)
@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[1:, 2], lambda x: x.view("uint8")[1], lambda x: x[2, 3]]
)
def test_any_view_of_a_tensor_has_its_version_counter(library, view):
    host = normal(0, (3, 5))
    x = library.put(host)
    result = sf.op(view)(x)
    assert_same_bits(result.host(), np.asarray(view(host)))
    assert result.writes is x.writes is sf.transpose(x).writes
    first, second = sf.op(lambda x: ((y := sf.copy(x)), view(y)))(x)
    assert first.writes is second.writes is not x.writes


@pytest.mark.parametrize("library", ["torch"], indirect=True)
@pytest.mark.parametrize(
    ("address", "size", "offset"), [(0, 0, 0), (0, 0, 4), (0, 16, 0), (0, 16, 4), (None, 8, 4)]
)
def test_a_tensor_without_its_storage_is_refused(library, gpu, address, size, offset):
    """A wrapper subclass has a storage of the full size at address 0."""
    x = library.put(normal(0, 8)).as_strided((4,), (1,), offset)
    for _ in range(WARM):
        sf.add(x, 1)
    x.memory = fake_frameworks.Memory(x.memory.address if address is None else address, size, 0)
    gpu.clear_calls()
    with pytest.raises(TypeError, match="cannot reach the memory of this Tensor"):
        sf.add(x, 1)
    assert not gpu.launches()


def test_to_device_leaves_the_librarys_stream(library, gpu):
    host = normal(0, 8)
    library.streams[0] = 31
    given = [library.put(host), Producer(to_device(host), stream=31)]
    gpu.clear_calls()
    arrays = [*map(to_device, given)]
    log = gpu.calls("cuEventRecord", "cuStreamWaitEvent")
    assert [call.stream for call in log] == [31, 0] * 2
    library.streams[0] = 0
    gpu.clear_calls()
    for x in arrays:
        assert x.__cuda_array_interface__["stream"] == 1
        assert_same_bits(sf.add(x, 1).numpy(), host + 1)
    assert {call.stream for call in gpu.calls()} == {0}


@pytest.mark.parametrize("library", ["cupy"], indirect=True)
def test_a_result_that_cupy_cannot_hold_keeps_its_stream_alive(library, gpu):
    library.streams[0] = 31
    x = library.put(normal(0, 8))
    for _ in range(WARM):
        narrow = sf.astype(x, sf.float8_e5m2)
    library.streams[0] = 32
    assert [stream.ptr for stream in library.live_streams] == [31]
    gpu.clear_calls()
    sf.astype(narrow, sf.half)
    assert [call.stream for call in gpu.launches()] == [32]
    del narrow
    assert not library.live_streams


@pytest.mark.parametrize("library", ["torch"], indirect=True)
@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("requires_grad", True, "detach"),
        ("layout", "torch.sparse_coo", "to_dense"),
        ("is_neg", lambda: True, "resolve_neg"),
        ("dtype", "torch.complex64", "unsupported element type"),
    ],
)
def test_unfit_tensors(library, name, value, remedy):
    x = library.put(normal(0, 4))
    setattr(x, name, value)
    with pytest.raises(TypeError, match=remedy):
        sf.add(x, 1)


def test_streams_are_ordered_before_and_after_a_launch(gpu):
    host = normal(10, 9)
    x = Producer(to_device(host), stream=21)
    gpu.clear_calls()
    result = sf.add(x, 1)
    log = gpu.calls("cuEventRecord", "cuStreamWaitEvent", "cuLaunchKernel")
    assert [(call.name, call.stream) for call in log] == [
        ("cuEventRecord", 0),
        ("cuStreamWaitEvent", 21),
        ("cuLaunchKernel", 21),
        ("cuEventRecord", 21),
        ("cuStreamWaitEvent", 0),
    ]
    assert result.__cuda_array_interface__["stream"] == 1
    assert_same_bits(result.numpy(), host + 1)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mask": object()}, TypeError, "mask"),
        ({"typestr": ">f2"}, TypeError, "byte order"),
        ({"typestr": "<c8"}, TypeError, "unsupported element type"),
        ({"strides": (3,)}, ValueError, "multiples of 2"),
        ({"data": (0, False)}, TypeError, "address is null"),
        ({"data": (4096, False)}, ValueError, "not device memory"),
    ],
)
def test_unfit_interfaces(changes, error, message):
    with pytest.raises(error, match=message):
        sf.add(Producer(to_device(normal(0, 4)), **changes), 1)


@pytest.mark.parametrize(
    "call",
    [
        sf.add,
        sf.dot,
        lambda a, b: sf.add(a, 1, out=b),
        lambda a, b: blend(a, b, 1),
        lambda a, b: store_then_load[1](a, b, LANES, 2),
    ],
)
def test_arrays_in_two_places_are_refused(call, gpu):
    host = normal(0, 8)
    first, second = to_device(host), to_device(host, device=1)
    for pair in ((host, first), (first, host)):
        with pytest.raises(TypeError, match=r"both host and device arrays; .*sf\.cuda\.to_device"):
            call(*pair)
    with pytest.raises(ValueError, match="on CUDA devices 0 and 1; move them"):
        call(first, second)
    assert not gpu.launches()


def test_each_device_gets_code_for_its_own_architecture():
    with emulation.installed((60, 80)) as gpu:
        x = to_device(normal(0, 8))
        moved = to_device(x, device=1)
        assert to_device(x) is x
        assert_same_bits(sf.add(moved, 1).numpy(), sf.add(x, 1).numpy())
        assert [call.device for call in gpu.launches()] == [1, 0]
        with pytest.raises(sf.cuda.CudaError, match="no CUDA device 2, as the driver sees 2"):
            to_device(x, device=2)


def test_the_callers_context_chooses_the_default_device_and_is_kept(gpu):
    card = device.get(1)
    card.driver.call("cuCtxPushCurrent_v2", card.context)
    try:
        assert to_device([1]).device == 1
        sf.add(to_device(normal(0, 8), device=0), 1)
        assert (device.get().ordinal, gpu.context_depth()) == (1, 1)
    finally:
        card.driver.get("CUcontext", "cuCtxPopCurrent_v2")


def test_memory_is_reused_but_not_while_a_view_or_another_library_has_it(gpu):
    x = to_device(normal(0, 64))
    kept = sf.add(x, 1)[3:]
    gpu.clear_calls()
    assert len({sf.add(x, 2).address for _ in range(5)}) == len(gpu.calls("cuMemAlloc")) == 1
    assert_same_bits(kept.numpy(), x.numpy()[3:] + 1)
    assert not gpu.calls("cuMemFree", "cuCtxSynchronize")
    shared = Producer(sf.add(x, 1)).array.address
    assert not gpu.calls("cuCtxSynchronize")
    assert sf.add(x, 1).address == shared
    assert gpu.calls("cuCtxSynchronize")


def test_idle_memory_is_bounded(gpu):
    before = gpu.control.used[0]
    gpu.control.memory = before + (1 << 23)
    limit = gpu.control.memory // 8
    for share in (lambda x: x, Producer):
        for size in range(200_000, 200_020):
            share(to_device(np.zeros(size, np.uint8)))
            assert gpu.control.used[0] - before <= limit
    to_device(np.zeros(limit + 1, np.uint8))
    assert limit // 2 < gpu.control.used[0] - before <= limit


def test_exhausted_memory(gpu):
    gpu.control.memory = gpu.control.used[0] + (1 << 24)
    to_device(np.zeros(1 << 20, np.uint8))  # which is kept for reuse, and must make way
    nearly_all = to_device(np.zeros((1 << 24) - 1000, np.uint8))
    message = r"device 0 cannot allocate 2,000 bytes, with 1,000 of .* free.*smaller pieces"
    with pytest.raises(MemoryError, match=message) as caught:
        sf.add(nearly_all[:2000].view(sf.half), 1)
    assert isinstance(caught.value, sf.cuda.CudaError)


def test_no_device_and_info(capsys, gpu):
    assert sf.cuda.is_available()
    assert main(["info"]) == 0
    assert "Emulated GPU 1 (sm_60); driver for CUDA 12.8, NVRTC 1" in capsys.readouterr().out
    with emulation.installed(devices=0):
        assert not sf.cuda.is_available()
        with pytest.raises(sf.cuda.CudaError, match=r"NO_DEVICE.*CUDA_VISIBLE_DEVICES"):
            to_device([1])


def test_every_return_code_is_checked(gpu):
    def work():
        emulation.forget_devices()
        table = to_device(normal(0, (2, 4)))
        pick[1](Producer(table, stream=5), to_device([1, 0]), table.copy())
        sf.cuda.synchronize()
        return table

    held = [work()]
    # A failure while memory is being released has no caller to go to.
    names = {call.name for call in gpu.calls()} - {"cuMemGetInfo", "cuCtxSynchronize"}
    names -= {"cuCtxPopCurrent", "cuEventDestroy"}  # which would leave the stand-in untidy
    assert len(names) >= 20
    for name in sorted(names):
        gpu.fail(name, 999)
        with pytest.raises(sf.cuda.CudaError, match=f"{name} failed with CUDA_ERROR_UNKNOWN"):
            held.append(work())
    gpu.fail("cuCtxSynchronize", 700)
    with pytest.raises(sf.cuda.CudaError, match="ILLEGAL_ADDRESS") as caught:
        sf.cuda.synchronize()
    assert caught.value.code == 700


def test_freeing_memory_takes_none_of_cffis_locks(emulated_gpu):
    """It runs inside garbage collection, so a lock could be held already, by the same thread."""
    driver._ffi.cache_clear()
    library = driver.Driver(driver.library_path())
    driver._ffi.cache_clear()
    pool = device.Device(library, 0).pool
    block = pool.take(256)
    library.ffi._lock = None  # any use of it now raises
    block.exported = True
    del block
    assert not pool._device.captures(5)
    pool.trim(0)
    assert emulated_gpu.calls("cuMemFree")
    assert "cuMemFree" in str(library.error("cuMemFree", 1))
