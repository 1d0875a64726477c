"""PyTorch's and JAX's arrays, through every public function that takes them."""

import ctypes
import gc
import inspect
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest
from support import Library, any_bits, assert_same_bits
from support.array_calls import (
    CALLS,
    INTS,
    MASK,
    ROW,
    VIEWS,
    X,
    Y,
    Z,
    blend,
)
from support.producers import (
    CONSUMERS,
    OldDLPack,
    OnlyDLPack,
    address,
    big_endian,
    double_rows,
    every_call,
    every_call_with_out,
    product_sum,
    read_only,
    unaligned,
)
from support.replays import replays
from support.user_ops import decay, double

import simdfrag as sf
from simdfrag.ir.dtypes import BY_NUMPY

pytestmark = pytest.mark.wide

jax, torch = Library("jax"), Library("torch")

every_type = pytest.mark.parametrize("dtype", BY_NUMPY, ids=str)


@pytest.fixture(scope="module", autouse=True)
def jax_on_the_cpu():
    jax.config.update("jax_platforms", "cpu")


def torch_type(dtype):
    return getattr(torch, np.dtype(dtype).name)


def tensor(x):
    """A tensor that owns a copy of `x`, made from its bytes."""
    data = torch.tensor(list(x.tobytes()), dtype=torch.uint8)
    return data.view(torch_type(x.dtype)).reshape(x.shape).clone()


def read(t):
    assert type(t) is torch.Tensor
    data = t.contiguous().reshape(-1).view(torch.uint8).tolist() if t.numel() else []
    return np.frombuffer(bytes(data), str(t.dtype).removeprefix("torch.")).reshape(t.shape)


def strided_tensor(x):
    return tensor(np.stack([x.T, x.T], axis=-1))[..., 1].permute(*range(x.ndim)[::-1])


def jax_array(x):
    with jax.enable_x64(True):
        return jax.numpy.asarray(x)


FRAMEWORKS = {
    "dlpack": lambda x: OnlyDLPack(tensor(x)),
    "old dlpack": lambda x: OldDLPack(tensor(x)),
    "jax": jax_array,
}


@every_call
def test_tensors_in_give_a_tensor_of_the_same_bits(call):
    expected = call()
    assert isinstance(expected, np.ndarray | np.generic)
    for _ in range(3):  # in Python, recorded, replayed
        assert_same_bits(read(call.swapped(tensor)()), expected)
    assert_same_bits(read(call.swapped(strided_tensor)()), expected)
    for place in range(len(call.arrays())):
        assert_same_bits(read(call.swapped_at(place, tensor)()), expected, f"array {place}")


@every_call
def test_dlpack_and_jax_give_numpy_the_same_bits(call):
    call.assert_same_with(FRAMEWORKS)


@pytest.mark.parametrize("name", CONSUMERS)
def test_what_returns_no_array_takes_every_framework(name, tmp_path):
    consume, x = CONSUMERS[name], ROW if name == "Array" else X
    expected = consume(x, tmp_path)
    for swap in (tensor, strided_tensor, *FRAMEWORKS.values()):
        assert np.array_equal(consume(swap(x), tmp_path), expected), swap
    with pytest.raises(TypeError, match="requires grad"):
        consume(tensor(x).requires_grad_(), tmp_path)


@every_call
def test_a_tensor_that_requires_grad_is_refused_in_each_place(call):
    for place, x in enumerate(call.arrays()):
        if x.dtype == sf.half:
            needy = call.swapped_at(place, lambda x: torch.nn.Parameter(tensor(x)))
            with pytest.raises(TypeError, match=r"requires grad.*detach"):
                needy()
            with torch.no_grad():
                assert_same_bits(read(needy()), call())


@every_call_with_out
def test_out_comes_back_itself(call, tmp_path):
    expected = call()
    blank = np.zeros_like(expected)
    for inputs in (call, call.swapped(tensor)):
        for _ in range(3):
            out = strided_tensor(blank)
            version = out._version
            assert inputs(out=out) is out
            assert out._version > version
            assert_same_bits(read(out), expected)
        for out in (blank.copy(), unaligned(blank)):
            assert inputs(out=out) is out
            assert_same_bits(out, expected)
        out = np.memmap(tmp_path / "out", blank.dtype, "w+", shape=blank.shape)
        assert inputs(out=out) is out
        out.flush()
        assert (tmp_path / "out").read_bytes() == expected.tobytes()


@every_call_with_out
def test_an_out_that_cannot_be_written_is_refused_and_left_alone(call):
    blank = np.zeros_like(call())
    for out, message in [
        (jax_array(blank), "read-only"),
        (OldDLPack(tensor(blank)), "read-only"),
        (tensor(blank)[..., :1].expand(blank.shape), "share memory"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call(out=out)
    assert not any(blank.tobytes())


@every_type
def test_each_type_crosses_with_all_its_bits(dtype):
    x = any_bits(np.random.default_rng(0), (5, 64), dtype)
    t = tensor(x)
    for given, expected in [(t, x), (t.T, x.T), (t[1, 2], x[1, 2, ...]), (t[:0], x[:0])]:
        for result in (sf.copy(given), sf.transpose(sf.transpose(given))):
            assert result.dtype == t.dtype
            assert result.shape == expected.shape
            assert read(result).tobytes() == expected.tobytes()
    assert read(sf.copy(t[0].expand(3, 64))).tobytes() == x[0].tobytes() * 3
    j = jax_array(x)
    for producer, start in [
        (OnlyDLPack(t), t.data_ptr()),
        (OldDLPack(t), t.data_ptr()),
        (j, j.unsafe_buffer_pointer()),
        (OnlyDLPack(j), j.unsafe_buffer_pointer()),
    ]:
        view = sf.reshape(producer, x.shape)
        assert (view.dtype, view.tobytes(), address(view)) == (dtype, x.tobytes(), start)
    assert sf.copy(big_endian(x)).tobytes() == x.tobytes()


@every_type
def test_a_torch_type_names_ours(dtype):
    named = torch_type(dtype)
    with sf.target("reference"):
        assert type(sf.zeros(2, named)) is np.ndarray
        assert sf.zeros(2, named).dtype == sf.astype(X, named).dtype == dtype
        assert sf.full(2, 1, dtype=named, like=tensor(X)).dtype == named
        assert sf.Array[named, 2] is sf.Array[dtype, 2]
        assert sf.Array[sf.half, 2]([1, 0]).astype(named).dtype == dtype


def test_torch_types_in_traced_code_and_accuracy():
    seen = []

    @sf.program
    def widen(x, out, *, to):
        seen.append(to)
        spare = sf.scratch(to, 8)
        spare.store(0, sf.astype(x.load(0, 8).bitcast(torch.float16), to))
        out.store(0, spare.load(0, 8))

    out = torch.zeros(8)
    with sf.target("reference"):
        widen[1](ROW.view(np.int16), out, to=torch.float32)
        assert seen == [torch.float32]  # a keyword-only argument arrives as it was given
        assert_same_bits(read(out), ROW.astype(np.float32))
        wide, named = X.astype(float), torch.bfloat16
        assert sf.sum(X, accumulate=torch.float64, dtype=torch.float32).dtype == np.float32
        assert sf.accuracy.check(sf.exp, wide, dtype=named).dtypes == ("bfloat16",)
        assert sf.accuracy.compare(sf.exp, wide, dtypes=[named])[named].dtypes == ("bfloat16",)
        assert sf.accuracy.sweep(sf.abs, (1, 2), dtype=named).count == 129
        tuned = sf.accuracy.tune(product_sum, wide, wide, dtype=named, max_ulp=9)
        assert tuned.before.max_ulp == pytest.approx(
            sf.accuracy.check(product_sum, wide, wide, dtype=sf.bfloat16).max_ulp
        )
    with pytest.raises(TypeError, match=r"unsupported element type torch\.complex64"):
        sf.zeros(2, torch.complex64)


def test_a_result_without_axes_is_a_tensor_without_axes():
    t = tensor(X)
    for _ in range(3):
        assert_same_bits(read(sf.sum(t)), sf.sum(X))
        assert_same_bits(read(sf.argmax(t)), sf.argmax(X))
        assert_same_bits(read(sf.add(t[0, 0], 1)), X[0, 0] + 1)
        assert_same_bits(read(sf.dot(ROW, ROW, t[0, 0])), sf.dot(ROW, ROW, X[0, 0]))
        assert_same_bits(read(blend(t[0, 0], t[0, 1], 0.5)), blend(X[0, 0], X[0, 1], 0.5))
    assert sf.add(t, torch.tensor(1.0)).dtype == torch.float32  # it is typed, as in NumPy
    out = torch.zeros((), dtype=torch.half)
    assert sf.sum(t, None, None, out) is out
    assert_same_bits(read(out), sf.sum(X))


def test_fragments_take_tensors_and_stay_fragments():
    a, two = sf.Array[sf.half, 8](tensor(ROW)), torch.tensor(2, dtype=torch.half)
    for result in (a * two, two * a, sf.multiply(a, two), a * type(a).full(two)):
        assert type(result) is type(a)
        assert_same_bits(result, ROW * 2)
    assert_same_bits(type(a)(list(tensor(ROW))), ROW)
    assert_same_bits(sf.Tile[sf.half, 3, 8]([*tensor(X)]), X)
    assert_same_bits(a[torch.tensor([3, 1])], ROW[[3, 1]])
    assert_same_bits(sf.gather(tensor(X), sf.Array[sf.int32, 2]([2, 0])), X[[2, 0]])
    with pytest.raises(TypeError, match="cannot combine a fragment"):
        a + tensor(ROW)


def test_a_kernel_with_several_results():
    both = sf.kernel(lambda a, b: (a + b, a * b))
    for _ in range(3):
        first, second = np.zeros_like(X), tensor(np.zeros_like(X))
        assert all(map(lambda a, b: a is b, both(X, Y, out=(first, second)), (first, second)))
        assert_same_bits(first, X + Y)
        assert_same_bits(read(second), X * Y)
        total, product = both(X, b=tensor(Y), out=(None, first))
        assert product is first
        assert_same_bits(read(total), X + Y)


def test_tensors_in_any_iterable():
    for parts in (iter([tensor(X), Y]), {0: X, 1: tensor(Y)}.values()):
        assert_same_bits(read(sf.concat(parts)), np.concatenate([X, Y]))
    assert_same_bits(read(sf.concat(tensor(X))), X.ravel())
    rows = [tensor(row.astype(sf.bfloat16)) for row in X]
    assert_same_bits(read(sf.copy(rows)), X.astype(sf.bfloat16))


def test_a_program_marks_only_what_it_stores_to():
    program = sf.program(double_rows.__wrapped__)
    for store in (True, True, True, False, False, False, True):
        x, out = tensor(X), tensor(np.zeros_like(X))
        versions = x._version, out._version
        program[3](x, out=out, store=store)
        assert (x._version, out._version) == (versions[0], versions[1] + store)
        assert_same_bits(read(out), X * 2 * store)
    with pytest.raises(ValueError, match="share memory"):
        program[3](x, out[0].expand(3, 8))


@pytest.mark.parametrize(
    "write",
    [
        lambda t: sf.add(t, t, out=t),
        lambda t: double_rows[3](X, t),
        lambda t: sf.transpose(t).zero_(),
        lambda t: sf.op(lambda x: x[1:, 2])(t).zero_(),
        lambda t: sf.op(lambda x: x.view("uint8")[1, 1:])(t).zero_(),
        lambda t: sf.copy(X.T, out=sf.transpose(t)),
    ],
)
def test_autograd_notices_a_write(write):
    weight, saved = tensor(Y).requires_grad_(), tensor(X)
    loss = (weight * saved).sum()
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_view_from_a_custom_function_may_be_changed_in_place():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: sf.transpose(x * 2))
        backward = staticmethod(lambda context, gradient: gradient.T * 2)

    x = torch.ones(2, 3, requires_grad=True)
    Doubled.apply(x).mul_(3).sum().backward()
    assert x.grad.tolist() == [[6] * 3] * 2


def test_inference_mode():
    with torch.inference_mode():
        t = tensor(X)
        assert sf.add(t, t, out=t) is t
    assert_same_bits(read(sf.reshape(t, -1)), (X + X).ravel())


def odd_tensors():
    ones = torch.ones(2, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch calls some of these prototypes
        return [
            (ones.bfloat16().requires_grad_(), "requires grad"),
            (ones.clone().requires_grad_() * 2, "requires grad"),
            (ones.to_sparse(), "must be dense"),
            (ones.bfloat16().to_sparse(), "must be dense"),
            (ones.to_sparse_csr(), "must be dense"),
            (ones.to("meta"), "meta tensor has no values"),
            (ones.bfloat16().to("meta"), "meta tensor has no values"),
            (torch.quantize_per_tensor(ones, 0.5, 0, torch.qint8), "dequantize"),
            (ones.cfloat(), r"unsupported element type torch\.complex64"),
            (ones.to(torch.float8_e4m3fnuz), "unsupported element type"),
            (ones.cfloat().conj().imag, "resolve_neg"),
            (torch._neg_view(ones.bfloat16()), "resolve_neg"),
            (torch.nested.nested_tensor([ones, ones[:1]]), "nested tensor"),
            (torch.masked.masked_tensor(ones, ones > 1), "memory of this MaskedTensor"),
        ]


def test_a_tensor_whose_memory_is_not_its_values_gets_a_message():
    for odd, message in odd_tensors():
        with pytest.raises(TypeError, match=message):
            sf.sum(odd)
        with pytest.raises(TypeError, match=message):
            sf.copy(torch.ones(2, 2), out=odd)
        with pytest.raises(TypeError, match=message):
            sf.format(odd)


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float8_e5m2])
def test_a_view_of_a_tensor_is_a_view(name, dtype):
    call, t = CALLS[name], tensor(np.stack([Y, X]).astype(dtype))[1]
    view = call.swapped(lambda _: t)()
    assert view.data_ptr() == t.data_ptr()
    assert view.untyped_storage().data_ptr() == t.untyped_storage().data_ptr()
    assert_same_bits(read(view), call().astype(dtype))


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16])
def test_a_dlpack_producer_as_out(dtype):
    x, t = X.astype(dtype), tensor(np.zeros(X.shape, dtype))
    out = OnlyDLPack(t)
    if np.lib.NumpyVersion(np.__version__) < "2.2.5":  # every import by DLPack was read-only
        with pytest.raises(ValueError, match="read-only"):
            sf.copy(x, out=out)
    else:
        assert sf.copy(x, out=out) is out
        assert_same_bits(read(t), x)


def test_a_view_that_no_tensor_can_be_is_copied():
    view = sf.reshape(memoryview(read_only(ROW)[::-1]), torch.tensor([2, 4]))
    assert_same_bits(read(view), ROW[::-1].reshape(2, 4))


def test_dlpack_failures_name_the_cause():
    class Elsewhere(OnlyDLPack):
        def __dlpack__(self):
            capsule = self._source.__dlpack__()
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            start = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(start + 8).value = 8  # the device's type: Metal
            return capsule

    with pytest.raises(TypeError, match="not on the host, but on DLPack device 8"):
        sf.copy(Elsewhere(X))
    with pytest.raises(TypeError, match=r"OnlyDLPack by DLPack.*grad"):
        sf.copy(OnlyDLPack(torch.ones(2, requires_grad=True)))
    with pytest.raises(TypeError, match="unsupported element type complex64"):
        sf.copy(OnlyDLPack(torch.ones(2).cfloat()))


def test_memory_lives_as_long_as_its_views_and_no_longer():
    source = X.copy()
    alive, views = weakref.ref(source), []
    for _ in range(3):
        sf.add(torch.from_numpy(source), 1)
        views += [sf.transpose(torch.from_numpy(source)), sf.transpose(OnlyDLPack(source))]
    del source
    gc.collect()
    assert alive() is not None
    del views
    assert alive() is None


def peak_bytes(call):
    """The most that NumPy and Python hold during a call, and the call's result."""
    call()
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16])
def test_nothing_is_copied(dtype, tmp_path):
    x = np.ones((1024, 2048), dtype)
    t, little = torch.ones(x.shape, dtype=torch_type(dtype)), x.nbytes // 16
    x.tofile(tmp_path / "x")
    mapped = np.memmap(tmp_path / "x", dtype, "r", shape=x.shape)
    out, sources = torch.empty_like(t), [t, t.T.contiguous().T, t[0].expand(x.shape), mapped]
    sources += [read_only(x), unaligned(x), jax_array(x), OnlyDLPack(t)]
    for source in sources + ([memoryview(x)] if dtype is sf.half else []):
        assert peak_bytes(lambda a=source: sf.add(a, a, out=out))[0] < little
        assert peak_bytes(lambda a=source: sf.sum(a, 1))[0] < little
        assert peak_bytes(lambda a=source: double_rows[1024](a, out))[0] < little
    assert peak_bytes(lambda: sf.sum(big_endian(x), 1))[0] >= x.nbytes  # so a copy would show
    # tracemalloc cannot see PyTorch's allocator, but its profiler can.
    with torch.profiler.profile(profile_memory=True) as profile:
        peak, result = peak_bytes(lambda: sf.add(t, t))
        control = torch.empty(100, dtype=torch.uint8)
    assert sum(max(e.self_cpu_memory_usage, 0) for e in profile.events()) == control.nbytes
    assert x.nbytes <= peak < x.nbytes + little
    assert (result == 2).all()


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16])
def test_calls_on_tensors_are_replayed(dtype):
    t, out, mask = tensor(X.astype(dtype)), tensor(X.astype(dtype)), tensor(MASK)
    for call in [
        lambda: sf.add(t, t),
        lambda: sf.mac(t, t, t, out=out),
        lambda: sf.astype(t, torch.float32),
        lambda: sf.softmax(t, mask=mask),
        lambda: sf.tile(t, t.shape),
        lambda: sf.concat([t, t]),
        lambda: blend(t, t, weight=0.5, out=out),
        lambda: double_rows[3](t, out),
    ]:
        with sf.target("scalar"):
            for _ in range(4):
                call()
            before = replays()
            call()
            assert replays() == before + 1, inspect.getsource(call)


def test_a_checked_function_may_close_over_tensors():
    def layer(weight):
        return lambda x: sf.multiply(x, weight) * x

    reports = [sf.accuracy.check(layer(w), X) for w in (Z, tensor(Z))]
    assert reports[0].max_ulp == reports[1].max_ulp > 0.5


def test_overlapping_tensors():
    t = tensor(INTS.ravel())
    sf.add(t[:-1], 1, out=t[1:])
    assert t.tolist() == [0, *(INTS.ravel()[:-1] + 1)]


def test_an_op_marks_only_the_arguments_that_it_writes():
    for _ in range(4):  # in Python, recorded, replayed
        state, rate = tensor(X), tensor(Y)
        versions = state._version, rate._version
        assert decay(state, rate) is None
        assert (state._version, rate._version) == (versions[0] + 1, versions[1])
        assert_same_bits(read(state), X * Y)


def test_the_launches_of_an_op_that_runs_every_time_are_replayed_and_mark_what_they_write():
    @sf.op
    def in_python(state, rate):
        sf.no_replay()
        sf.multiply(state, rate, out=state[...])

    for _ in range(4):
        state, rate = tensor(X), tensor(Y)
        versions, before = (state._version, rate._version), replays()
        with sf.target("scalar"):
            in_python(state, rate)
        assert (state._version, rate._version) == (versions[0] + 1, versions[1])
        assert_same_bits(read(state), X * Y)
    assert replays() == before + 1


def test_an_op_gives_tensors_in_any_structure():
    summary = sf.op(lambda parts: {"twice": [double(parts["x"])], "top": sf.max(parts["x"])})
    result = summary({"x": tensor(ROW)})
    assert_same_bits(read(result["twice"][0]), ROW * 2)
    assert_same_bits(read(result["top"]), ROW.max())


def test_what_a_body_calls_takes_tensors_outside_an_op_too():
    t = tensor(X)
    made = sf.empty((2, 3), torch.bfloat16, like=t)
    assert (type(made), made.shape, made.dtype) == (torch.Tensor, (2, 3), torch.bfloat16)
    assert sf.empty(t.shape, t.dtype, out=t) is t
    assert sf.asarray(t).data_ptr() == t.data_ptr()
    assert_same_bits(read(sf.asarray(t, torch.float32)), X.astype(np.float32))
    assert sf.result_type(t, torch.bfloat16) == np.float32
    assert sf.target_of(t).name == sf.current_target()
    version = t._version
    sf.copyto(t, Y)
    assert t._version > version
    assert_same_bits(read(t), Y)
