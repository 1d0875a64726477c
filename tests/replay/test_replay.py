"""A replayed call is the ordinary call: in its bits, its layout, its warnings and its errors."""

import concurrent.futures
import gc
import inspect
import itertools
import operator
import pickle
import sys
import warnings
import weakref

import numpy as np
import pytest
from support import assert_same_bits, built_in_targets, normal, run_python
from support.replays import WARM, ordinary, outcome, replays

import simdfrag as sf
from simdfrag import half
from simdfrag.api import ops
from simdfrag.ir.ops import OPS
from simdfrag.runtime import native

GAIN = 2


@pytest.fixture(autouse=True)
def no_plans():
    native.calls().forget()


@pytest.fixture(params=built_in_targets())
def compiled(request):
    with sf.target(request.param):
        yield


def assert_repeats(call, make, whole=True):
    """Calls on `make(seed)` equal ordinary ones. With `whole`, the last is one replay."""
    kept = []  # so that addresses differ
    for seed in range(WARM):
        with ordinary():
            expected = outcome(call, make(seed))
        kept.append(make(seed))
        before = replays()
        assert outcome(call, kept[-1]) == expected, f"call {seed}"
    if whole:
        assert replays() == before + 1
        entered = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("simdfrag.backends.cpu.kernels.get_num_threads", entered.append)
            patch.setattr("simdfrag.backends.cpu.programs.get_num_threads", entered.append)
            call(*make(WARM))  # a launch from Python would fail on these


LAYOUTS = {
    "dense": lambda x: x[:, :, :40].copy(),
    "fortran": lambda x: x[:, :, :40].copy(order="F"),
    "sliced": lambda x: x[::-1, :, ::2],
}

REDUCTIONS = "sum prod mean min max any all argmin argmax var std norm cumsum logsumexp"
TENSOR_CALLS = {
    **dict.fromkeys(
        REDUCTIONS.split(),
        (lambda f, x: f(x), lambda f, x: f(x, axis=0), lambda f, x: f(x, axis=-1)),
    ),
    **dict.fromkeys(["softmax", "log_softmax"], (lambda f, x: f(x), lambda f, x: f(x, 1))),
    "layer_norm": (lambda f, x: f(x, x[0, 1], x[1, 0], 0.25),),
    "rms_norm": (lambda f, x: f(x, x[0, 1], eps=0.25),),
    "astype": (
        lambda f, x: f(x, sf.float32),
        lambda f, x: f(x, np.dtype(sf.bfloat16), rounding="stochastic", seed=3),
    ),
    "concat": (lambda f, x: f([x, x[:1]]), lambda f, x: f((x, x), axis=2)),
    "copy": (lambda f, x: f(x),),
    "tile": (lambda f, x: f(x, (2, 1)),),
    "zeros": (lambda f, x: f((2, 3), x.dtype),),
    "arange": (lambda f, x: f(9), lambda f, x: f(0.5, 9, like=x)),
    "full": (lambda f, x: f(5, 1.5), lambda f, x: f((2, 40), x[0, 0])),
    "dot": (
        lambda f, x: f(x[0, 0], x[1, 1]),
        lambda f, x: f(x[0, 0], x[0, 0], np.float32(2)),
        lambda f, x: f(x[0], x[1, 0]),
    ),
    "matmul": (lambda f, x: f(x, x[0].T), lambda f, x: f(x[0, 0], x[1, 0])),
    "linear": (lambda f, x: f(x, x[0], x[1, :, 0]),),
    "attention": (
        lambda f, x: f(x, x[::-1], x, causal=True, scale=0.3),
        lambda f, x: f(x[:, :1], x[:1], x[1:], x[0, 0, :3], "lower_right", softcap=2, grouped=True),
    ),
    "uniform": (lambda f, x: f((3, 4), seed=2**64 - 1),),
    "normal": (lambda f, x: f(9, 1.0, seed=1),),
    "dropout": (lambda f, x: f(x, 0.5, seed=1),),
}


NOT_REPLAYED = {
    *("take", "gather", "repeat"),  # which read indices or counts on the host
    *("Packed", "Row", "launch_rows", "export"),  # which are no ops
    "pack",  # which runs once for a matrix
}


def test_every_replayed_tensor_op_is_tested_and_keeps_its_face():
    wrapped = set(ops.__all__) - NOT_REPLAYED
    assert wrapped == TENSOR_CALLS.keys()
    for name in [*wrapped, "add", "mac", "where", "equal"]:
        function = getattr(sf, name)
        assert function.__name__ == name
        assert function.__doc__
        assert "keywords" not in inspect.signature(function).parameters
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("name", TENSOR_CALLS)
@pytest.mark.usefixtures("compiled")
def test_tensor_ops(name):
    cases = [*zip(LAYOUTS.values(), (half, sf.bfloat16, sf.float32), strict=True)]
    for call, (layout, dtype) in itertools.product(TENSOR_CALLS[name], cases):
        assert_repeats(
            lambda x, call=call: call(getattr(sf, name), x),
            lambda seed, layout=layout, dtype=dtype: [layout(normal(seed, (2, 3, 80), dtype))],
        )


@pytest.mark.parametrize("op", [op for op in OPS.values() if op.public], ids=lambda op: op.name)
def test_lanewise_ops(op):
    def make(seed):
        args = [normal(seed + 10 * i, 77) for i in range(op.arity)]
        if "f" not in op.kinds:
            return [x > 0 if "b" in op.kinds else x.view(np.int16) & 7 for x in args]
        return [args[0] > 0, *args[1:]] if op.name == "where" else args

    assert_repeats(getattr(sf, op.name), make)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, m: sf.mask_where(x, m, x[::-1]),
        lambda x, m: sf.mask_fill(x, m, 0.5),
        lambda x, m: sf.equal(x, x[::-1], epsilon=0.5),
        lambda x, m: sf.bitcast(x, sf.int16),
        lambda x, m: sf.gelu(x, approximate="tanh"),
        lambda x, m: sf.clip(x, max=half(0.5)),
        lambda x, m: sf.softmax(x, mask=m),
        lambda x, m: sf.cumsum(x, order="tree"),
        lambda x, m: sf.max(x, initial=0.5),
        lambda x, m: sf.sum(x, initial=half(0.5)),
        lambda x, m: sf.std(x, ddof=0.5),
    ],
)
def test_composites_and_options(call):
    assert_repeats(call, lambda seed: [normal(seed, 50), normal(seed + 9, 50) > 0])


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    "call",
    [
        lambda a, b, out: sf.subtract(a, b, out=out),
        lambda a, b, out: sf.softmax(a, out=out),
        lambda a, b, out: sf.matmul(a, b, out=out),
        lambda a, b, out: sf.sum(a, 0, None, out[0]),
    ],
)
def test_one_signature_with_every_overlap(call):
    """The calls differ in nothing but where their arrays lie, and in which are one object."""

    def make(seed, starts, shared):
        memory = normal(seed, 400)
        views = [memory[i : i + 64].reshape(8, 8) for i in starts]
        return [views[starts.index(i)] for i in starts] if shared else views

    for b, out, shared in itertools.product((0, 3, 200), (0, 1, 63, 64, 200, 300), (True, False)):
        assert_repeats(
            call,
            lambda seed, b=b, out=out, shared=shared: make(seed, [0, b, out], shared),
            whole=out == 300,
        )


def test_what_differs_in_one_respect_has_its_own_plan():
    x = normal(0, (4, 4))
    arrays = [x, x.T, x[::-1], x[:, :1], x[:1], x.view(sf.bfloat16), x.astype(">f2"), x[0, 0, ...]]
    scalars = [0, 0.0, -0.0, False, 1, True, 1.0, half(1), np.float32(1), sf.bfloat16(1), np.inf]
    for y in [*arrays, *scalars, x.tolist()]:
        assert_repeats(lambda y: sf.multiply(x, y), lambda seed, y=y: [y], whole=False)


@sf.kernel
def scaled(x, s):
    return x * s, x + s


@sf.program
def shifted(x, s, out):
    i = sf.program_id(0) * 8
    out.store(i, x.load(i, 8) + s)


@pytest.mark.usefixtures("compiled")
def test_kernels_and_programs():
    def make(seed):
        return [normal(seed, 30), 0.1 + seed, np.zeros(30, half)]

    assert_repeats(lambda x, s, out: scaled(x, s), make)
    assert_repeats(lambda x, s, out: scaled(x, s, out=(None, out)), make)
    assert_repeats(lambda x, s, out: scaled(half(3), s), make)
    for grid in (2, 4, (3, 1), [1]):
        assert_repeats(shifted[grid], make)


@pytest.mark.parametrize("dtype", [half, sf.bfloat16, sf.float32, sf.float64, sf.float8_e4m3fn])
def test_one_plan_rounds_every_float_as_python_does(dtype):
    rng, one = np.random.default_rng(0), np.ones(1, dtype)
    bits = rng.integers(2, 27, 600)  # few bits, so that there are ties
    values = np.ldexp(rng.integers(2 ** (bits - 1), 2**bits), rng.integers(-5, 8, 600) - bits)
    values = [*values, *-np.nextafter(values, 0), *np.nextafter(values, 999), 2 - 2.0**-40]
    before = replays()
    actual = [sf.multiply(one, float(value)) for value in values]
    assert replays() - before >= len(values) - WARM
    with ordinary():
        assert_same_bits(actual, [sf.multiply(one, float(value)) for value in values])


def test_floats_that_are_one_object_are_told_apart_later():
    x, s = normal(0, 9), 0.5
    default = sf.kernel(lambda x, a, b=s: x * a + b)
    for _ in range(WARM):
        sf.mac(x, s, s), default(x, s)
    assert_same_bits(sf.mac(x, 2.0, 0.0), x * half(2))
    assert_same_bits(default(x, 2.0), x * half(2) + half(s))


@pytest.mark.parametrize(
    "call",
    [
        sf.multiply,
        scaled,
        lambda x, s: shifted[1](x, s, x.copy()),
        lambda x, s, inverse=sf.kernel(lambda x, s: x * (1 / s)): inverse(x, s),  # noqa: B008
    ],
)
def test_warnings_repeat_at_the_callers_line(call):
    x = np.ones(3, half)
    for s in [1.5] * WARM + [1e9, 1.5, 1e-12] * WARM:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call(x, s)
        assert {w.filename for w in caught} == (set() if s == 1.5 else {__file__})


def test_the_warning_for_an_option_repeats():
    x = np.ones((2, 2), half)
    for _ in range(WARM):
        with pytest.warns(RuntimeWarning, match="overflow"):
            sf.attention(x, x, x, scale=1e300)


def test_errors_repeat():
    x, out = np.ones(3, half), np.ones(3, half)
    for _ in range(WARM):
        sf.add(x, x, out=out)
    out.flags.writeable = False
    for _ in range(WARM):
        with pytest.raises(ValueError, match="read-only"):
            sf.add(x, x, out=out)


def test_a_bad_index_is_still_found():
    @sf.program
    def pick(table, indices, out):
        out.store((0, 0), sf.gather(table, indices.load(0, 2), lanes=2))

    table, out = normal(0, (3, 2)), np.zeros((2, 2), half)
    for call in (lambda i: pick[1](table, i, out), lambda i: sf.take(table, i, 0)):
        for _ in range(WARM):
            call(np.array([0, 2]))
        with pytest.raises(IndexError):
            call(np.array([0, 3]))


def test_data_that_passes_through_the_host_is_not_recorded():
    def integers(seed):
        return [np.arange(seed, seed + 9)]

    assert_repeats(lambda x: sf.dot(x, x), integers, whole=False)
    assert_repeats(lambda x: sf.add(x, [x, x]), integers, whole=False)
    built_in = sf.kernel(lambda x, *, w: x + int(w[0] > 3))
    assert_repeats(lambda x: built_in(x, w=x), integers, whole=False)


def test_unseeded_ops_draw_afresh():
    x = normal(0, 200, sf.float32)
    for call in (
        lambda: sf.uniform(200),
        lambda: sf.normal(200, seed=None),
        lambda: sf.dropout(x, 0.5),
        lambda: sf.astype(x, half, rounding="stochastic"),
    ):
        assert len({call().tobytes() for _ in range(WARM)}) == WARM


def test_changed_captures_drop_the_plans(monkeypatch):
    x, offset, box = np.ones(1, half), 0, [1]
    kernel, mutable = sf.kernel(lambda x: x * GAIN + offset), sf.kernel(lambda x: x * box[0])
    assert [(kernel(x)[0], mutable(x)[0]) for _ in range(WARM)] == [(2, 1)] * WARM
    monkeypatch.setitem(globals(), "GAIN", 5)
    box[0] = 3
    assert [(kernel(x)[0], mutable(x)[0]) for _ in range(WARM)] == [(5, 3)] * WARM
    offset = 1
    assert kernel(x)[0] == 6


def test_the_reference_and_the_checker_are_never_bypassed():
    x = normal(0, 100)
    expected = sf.accuracy.check(sf.softmax, x).max_ulp
    for _ in range(WARM):
        sf.softmax(x)
    before = replays()
    with sf.target("reference"):
        for _ in range(WARM):
            sf.softmax(x)
    assert replays() == before
    assert sf.accuracy.check(sf.softmax, x).max_ulp == expected > 0


def test_plans_hold_no_arrays():
    x, out = normal(0, 9), normal(1, 9)
    references = [weakref.ref(x), weakref.ref(out)]
    for _ in range(WARM):
        references.append(weakref.ref(sf.softmax(x)))
        sf.add(x, x, out=out)
    del x, out
    gc.collect()  # the frames of a first call's trace refer to each other
    assert not [reference for reference in references if reference() is not None]


@pytest.mark.wide
def test_memory_is_bounded_when_signatures_keep_changing():
    x, held = np.ones(1, sf.float32), []
    for batch in range(3):
        for number in range(batch * 5000, (batch + 1) * 5000):
            for _ in range(2):
                sf.add(x, number), sf.add(x, np.float32(number))  # one family, and many
        gc.collect()
        held.append(sys.getallocatedblocks())
    assert native.calls().counts()[0] == 4096
    assert held[2] - held[1] < 200


def test_a_plan_in_use_outlasts_any_number_of_others():
    x = np.ones(1, sf.float32)
    for _ in range(WARM):
        sf.negative(x), sf.add(x, 0)
    for number in range(1, 5000):
        sf.add(x, number), sf.add(x, number)
        before = replays()
        sf.negative(x)
        assert replays() == before + 1
    assert native.calls().counts()[0] == 4096


@pytest.mark.parametrize("count", [1, 3])
def test_threads_share_plans_while_they_are_dropped(threads, count):
    threads(count)
    data = normal(0, (6, 40, 3000))

    def ops(x):
        return sf.softmax(x).tobytes(), sf.sum(x).tobytes(), sf.exp(x).tobytes()

    def work(x):
        with ordinary():
            expected = ops(x)
        for i in range(40):
            assert ops(x) == expected
            if i % 16 == 15:
                native.calls().forget()

    before = replays()
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, data))
    assert replays() > before


@pytest.mark.parametrize("kind", [sf.Array[half, 2], sf.Array[sf.int32, 45], sf.Tile[half, 3, 33]])
def test_fragment_operators_in_c(kind):
    shape = kind.zeros().shape
    a, b = (kind(normal(seed, shape, sf.float32) * 99) for seed in range(2))
    names = "add sub mul truediv lt le gt ge eq ne" + " and_ or_ xor" * (a.dtype == sf.int32)
    calls = [getattr(operator, name) for name in names.split()]
    # An integer's exp is float64's, from libm, whose last bit may not be the reference's.
    function = sf.exp if a.dtype == half else sf.rsqrt
    calls += [lambda a, b: -abs(a), lambda a, b: sf.mac(a, b, a), lambda a, b: function(a) * 2]
    for call in calls:
        with sf.target("reference"):
            expected = call(a, b)
        for _ in range(2):
            assert type(call(a, b)) is type(expected)
            assert_same_bits(call(a, b), expected)
    assert_same_bits(a * 3, sf.multiply(np.asarray(a), 3))
    with pytest.raises(TypeError):
        a * "3"


def test_a_built_in_is_loaded_without_generating_it():
    done = run_python(
        """
        import numpy as np, simdfrag as sf
        from simdfrag.codegen.cpu import c
        c.generate = None
        x = np.zeros(4, sf.half)
        print(sf.sin(x)[0], sf.gelu(x)[0], sf.softmax(x)[0])
        """,
        SIMDFRAG_TARGET=built_in_targets()[0],
    )
    assert done.stdout.split() == ["0.0", "0.0", "0.25"], done.stderr


def test_plans_survive_a_fork():
    done = run_python(
        """
        import os, numpy as np, simdfrag as sf
        sf.set_num_threads(2)
        x = np.ones(1 << 20, sf.half)
        sums = lambda: {sf.sum(x, dtype=sf.float32) for _ in range(9)}
        sums()
        if not os.fork():
            os._exit(7 if sums() == {1 << 20} else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
    )
    assert done.stdout.split() == ["7"], done.stderr


@pytest.mark.parametrize("op", [sf.tile, sf.full])
def test_an_array_that_is_both_data_and_a_shape_is_read_each_time(op):
    for n in (1, 2, 3, 4):
        both = np.array([n])
        assert op(both, both[:1]).tolist() == [n] * n
