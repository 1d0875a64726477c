import pickle
import tracemalloc
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import assert_same_bits, built_in_targets, normal, on_every_target

import simdfrag as sf
from simdfrag import Array, float32, half


def formula(x, y, z):
    return (x * y + z) * (x - y) + z


blend = sf.kernel(formula)


@sf.kernel
def sum_and_wide_product(x, y):
    return x + y, x.astype(float32) * y


def scrambled(rng, shape):
    """Random halves with steps, reversals and an order of axes chosen at random."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1, -3], len(shape))
    base = normal(rng, [shape[axis] * abs(steps[axis]) for axis in order])
    return np.asarray(base).transpose(np.argsort(order))[
        (*(slice(None, None, s) for s in steps), ...)
    ]


@settings(max_examples=150)
@given(
    mutually_broadcastable_shapes(num_shapes=3, max_dims=4, min_side=0, max_side=7), st.integers(0)
)
def test_any_shape_and_stride(shapes, seed):
    rng = np.random.default_rng(seed)
    arrays = [scrambled(rng, shape) for shape in shapes.input_shapes]
    assert_same_bits(on_every_target(lambda: blend(*arrays)), formula(*arrays))
    out = scrambled(rng, shapes.result_shape)
    assert blend(*arrays, out=out) is out
    assert_same_bits(out, formula(*arrays))


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("shape", [(300_007,), (4001, 67), (70, 3, 1301), (100_001, 3)])
def test_large_inputs_on_any_number_of_threads(threads, shape, count):
    threads(count)
    rng = np.random.default_rng(count)
    for x, y, z in [
        [normal(rng, shape) for _ in "xyz"],
        [scrambled(rng, shape) for _ in "xyz"],
        [normal(rng, shape), normal(rng, shape[-1]), normal(rng, (*shape[:-1], 1))],
        [normal(rng, (*shape[:-1], shape[-1] + 1))[..., 1:], normal(rng, shape), normal(rng, 1)],
    ]:
        assert_same_bits(blend(x, y, z), formula(x, y, z))


def test_dot_does_not_depend_on_threads_or_layout(threads):
    x, y = normal(0, (2, 1_100_000))  # more blocks than one instance combines
    threads(1)
    expected = on_every_target(lambda: (sf.dot(x, y), sf.dot(x, y, half(0))))
    assert expected[0] == pytest.approx(x.astype(float) @ y.astype(float), abs=1e-3)
    threads(3)
    for a in (x, np.repeat(x, 2)[::2], x[::-1].copy()[::-1]):
        assert (sf.dot(a, y), sf.dot(a, y, half(0))) == expected


def test_unaligned_input(target):
    x = normal(0, 100)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), half, offset=1)
    assert_same_bits(blend(unaligned, x, unaligned), formula(x, x, x))
    assert sf.dot(unaligned, x) == sf.dot(x, x)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:-1], a[1:]),
        lambda a: (a[::-1], a),
        lambda a: (a.T, a),
        lambda a: (a[0], a),
        lambda a: (a[3, 3, ...], a),
        lambda a: (a[::2], a[1::2]),
    ],
)
def test_out_may_overlap(target, views):
    x, out = views(normal(0, (150, 150)))
    expected = np.broadcast_to(formula(x, half(2), x), out.shape).copy()
    blend(x, 2, x, out=out)
    assert_same_bits(out, expected)


def test_several_results(target):
    x, y = normal(0, (2, 50))
    total, product = sum_and_wide_product(x, y)
    assert_same_bits(total, x + y)
    assert_same_bits(product, x.astype(float32) * y)
    first, second = sum_and_wide_product(x, y, out=(x, None))
    assert first is x
    assert_same_bits(x, total)
    assert_same_bits(second, product)


def test_results_may_swap_their_inputs(target):
    x, y = normal(0, (2, 50))
    before = x.copy(), y.copy()
    sf.kernel(lambda a, b: (b, a))(x, y, out=(x, y))
    assert_same_bits(np.stack([y, x]), np.stack(before))


def test_constant_results_and_unused_arguments(target):
    ones, scalar = sf.kernel(lambda x, s: (half(1), s))(np.zeros((2, 3), half), 0.5)
    assert_same_bits(ones, np.ones((2, 3), half))
    assert_same_bits(scalar, np.full((2, 3), 0.5))
    assert type(blend(half(1), half(2), 3)) is half


def test_a_result_follows_the_memory_order_of_its_inputs():
    x = np.asfortranarray(normal(0, (5, 7)))
    assert blend(x, x, 1).flags.f_contiguous


def test_keywords_defaults_and_compile_time_arguments():
    @sf.kernel
    def power(x, scale=2, bias=None, *, n=1):
        for _ in range(n):
            x = x * scale
        return x if bias is None else x + bias

    x = np.ones(1, half)
    assert [power(x), power(x, n=3), power(scale=3, x=x, n=2), power(x, bias=x)] == [2, 8, 9, 3]
    with pytest.raises(TypeError, match=r"power\(\).*'m'"):
        power(x, m=1)


def test_kernels_call_kernels():
    x = normal(0, 9)
    assert_same_bits(sf.kernel(lambda x: blend(x, 2, x) - x)(x), formula(x, 2, x) - x)


def test_only_a_new_signature_compiles(compiles):
    kernel = sf.kernel(lambda x, s: x * s + x)
    for n, s in [(1, 0.5), (100, 0.25), (7, -3.0)]:
        assert kernel(np.ones((n, 2), half)[:, 0], s)[0] == 1 + s
        assert kernel(Array[half, n].full(1), s)[0] == 1 + s
    assert len(compiles) == 1
    kernel(np.ones(1, float32), 0.5)
    assert len(compiles) == 2


def test_the_six_ops_need_no_compiler(compiles):
    for name in built_in_targets():
        for dtype in (half, float32):
            x = np.ones(5, dtype)
            for a in (x, Array[dtype, 5](x)):
                with sf.target(name):
                    assert (
                        sf.dot(sf.mac(a, a, sf.add(a, 1)), sf.subtract(sf.multiply(a, 3), a)) == 30
                    )
                    assert sf.dot(a, a, dtype(1)) == 6
    assert compiles == []


GAIN = 2
SETTINGS = types.SimpleNamespace(gain=2)


def test_a_changed_global_or_closure_is_noticed(monkeypatch):
    x, gain, gains = np.ones(1, half), 2, [2]

    def helper(x):
        return x * GAIN

    kernels = [
        sf.kernel(lambda x: x * GAIN),
        sf.kernel(lambda x: helper(x)),
        sf.kernel(lambda x: x * gain),
        sf.kernel(lambda x: x * gains[0]),
        sf.kernel(lambda x: x * SETTINGS.gain),
    ]
    assert [kernel(x) for kernel in kernels] == [2] * 5
    monkeypatch.setitem(globals(), "GAIN", 3)
    monkeypatch.setattr(SETTINGS, "gain", 3)
    gain = gains[0] = 3
    assert [kernel(x) for kernel in kernels] == [3] * 5


def test_a_kernel_pickles():
    x = normal(0, 3)
    assert pickle.loads(pickle.dumps(sum_and_wide_product)) is sum_and_wide_product
    assert_same_bits(pickle.loads(pickle.dumps(sum_and_wide_product))(x, x)[0], x + x)


def test_nothing_is_allocated_but_the_result():
    x, y, z = normal(0, (3, 1 << 18))
    with sf.target(sf.targets()[0]):
        blend(x, y[::-1], z)
        tracemalloc.start()
        blend(x, y[::-1], z)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert x.nbytes <= peak < 1.1 * x.nbytes  # the rest is the record of the call


def test_source_shows_the_primitives_and_the_python_line():
    x = np.ones(1, half)
    text = blend.source(x, x, 0.5, target="avx2")
    assert '#include "simd_avx2.h"' in text
    assert text.count("sfv_multiply_f16(") == text.count("sfv_add_f16(") > 0
    assert f"test_kernel.py:{formula.__code__.co_firstlineno + 1}  return (x * y + z)" in text
    assert "sfv_" not in blend.source(x, x, x, target="scalar")
    with pytest.raises(ValueError, match="no source for target 'vax'"):
        blend.source(x, x, x, target="vax")


def test_no_text_of_the_user_reaches_the_compiler(compiles):
    def function(x):
        return x * x - x  # */ #error marker \

    function.__name__ = "*/ marker\n#error"
    kernel, x = sf.kernel(function), np.full(1, 3, half)
    assert kernel(x) == 6
    assert "marker" not in compiles[0]
    for line in kernel.source(x).splitlines():
        assert "marker" not in line or line.index("*/") == len(line) - 2


def read_only(n):
    return np.frombuffer(bytes(2 * n), half)


@pytest.mark.parametrize(
    ("outs", "error", "message"),
    [
        (lambda: np.zeros(4, float32), ValueError, "2 results, but out has 1"),
        (lambda: np.frombuffer(bytes(16), float32), ValueError, "out is read-only"),
        (lambda: np.zeros(4, half), TypeError, "out holds float16 but the result is float32"),
        (lambda: np.zeros(4, ">f4"), TypeError, "byte order"),
        (lambda: np.zeros(5, float32), ValueError, r"out has shape \(5,\) but the result"),
        (lambda: np.zeros((2, 4), float32), ValueError, r"out has shape \(2, 4\)"),
        (lambda: [0.0] * 4, TypeError, "must be a NumPy array, not list"),
        (
            lambda: np.lib.stride_tricks.as_strided(np.zeros(1, float32), (4,), (0,)),
            ValueError,
            "elements that share memory",
        ),
    ],
)
def test_a_bad_out_is_refused_before_anything_is_written(outs, error, message):
    x, first = np.ones(4, half), np.zeros(4, half)
    with pytest.raises(error, match=message):
        sum_and_wide_product(x, x, out=outs() if "results" in message else (first, outs()))
    assert not first.any()


X = np.ones(4, half)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: blend(X, X[:3], 1), ValueError, r"shapes \(4,\), \(3,\) do not broadcast"),
        (lambda: sf.add(X, X[:3]), ValueError, "do not broadcast"),
        (lambda: sf.add(X, X, out=read_only(4)), ValueError, "out is read-only"),
        (lambda: sf.dot(X, X[:3]), ValueError, r"\(4,\) and \(3,\)"),
        (lambda: sf.dot(X, X, lanes=0), ValueError, "lanes, not 0"),
        (lambda: blend(X.astype(complex), X, X), TypeError, "unsupported element type complex128"),
        (lambda: sf.add(X, "1"), TypeError, "unsupported element type <U1"),
        (lambda: sf.add(np.ma.masked_array(X), 1), TypeError, "masked"),
        (lambda: blend(X, Array[half, 4](X), 1), TypeError, "both fragments and arrays"),
        (lambda: blend(Array[half, 4](X), Array[half, 3](X[:3]), 1), ValueError, "4 and 3"),
        (lambda: sf.kernel(lambda x: None)(X), TypeError, "must return a value"),
        (lambda: sf.kernel(lambda x: x + X)(X), TypeError, "pass the array as an argument"),
        (lambda: sf.kernel(lambda x: sf.dot(x, x))(X), sf.TraceError, "@sf.program"),
        (lambda: sf.kernel(lambda x: float(x))(X), sf.TraceError, "not known until"),
        (lambda: sf.kernel(lambda x, out: x), TypeError, "cannot name a parameter 'out'"),
        (
            lambda: sf.kernel(lambda x: (x, x))(X, out=(y := X.copy(), y)),
            ValueError,
            "share memory",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_if_on_a_traced_value_names_the_line():
    @sf.kernel
    def branching(x):
        if x > 0:
            return x
        return -x

    with pytest.raises(sf.TraceError, match=r"(?s)sf\.where.*test_kernel\.py:\d+: if x > 0:"):
        branching(X)
