"""`@sf.op`: a user's op has the boundary of a built-in one."""

import array
import collections
import contextlib
import copy
import functools
import math
import pickle
import random
import signal
import time
import typing
import warnings

import numpy as np
import pytest
from support import assert_same_bits, normal
from support.replays import WARM, ordinary, replays
from support.user_ops import decay, double, scale, scale_into, scaling

import simdfrag as sf
from simdfrag import Array, half
from simdfrag.replay.plan import Plan
from simdfrag.runtime import interrupts

X = normal(0, 100)
GAIN = 2
LAST = None


def is_replayed(op, expected, make=lambda seed: [normal(seed, 100)]):
    """Whether the whole of `op` comes to be one replay. Every call must give `expected`."""
    for seed in range(WARM):
        assert_same_bits(op(*make(seed)), expected(*make(seed)), f"call {seed}")
    args, entered = make(WARM), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("simdfrag.jit.op._Boundary._run", lambda *_: entered.append(True))
        op(*args)
    return not entered


def test_it_keeps_the_face_of_its_function():
    assert (double.__name__, decay.__doc__[:7]) == ("double", "Updates")
    assert pickle.loads(pickle.dumps(double)) is double


def test_the_same_bits_on_every_target(target):
    assert_same_bits(double(X), X * 2)
    assert_same_bits(scale(X[::-3], 0.1), X[::-3] * half(0.1))


@pytest.mark.parametrize("op", [double, scale])
def test_repeated_calls_are_replayed(op):
    assert is_replayed(op, lambda x: x * 2)


def test_any_array_is_converted_and_only_a_named_parameter_takes_a_list():
    for given in (memoryview(X), X.astype(">f2"), X.view(np.memmap)):
        assert type(double(given)) is np.ndarray
        assert_same_bits(double(given), X * 2)
    assert_same_bits(double(array.array("f", [1, 2])), np.float32([2, 4]))
    assert_same_bits(scale([1.0, 2.0]), np.array([2.0, 4.0]))
    seen = []
    sf.op(lambda *args, **named: seen.extend([*args, named]))([1, 2], (memoryview(X),), a=X.data)
    assert seen[0] == [1, 2]
    assert type(seen[1][0]) is type(seen[2]["a"]) is np.ndarray
    with pytest.raises(TypeError, match="masked array"):
        double(np.ma.masked_array(X))


def test_a_fragment_stays_one_and_traced_code_is_refused():
    for result in (double(Array[half, 2]([1, 3])), double(x=Array[half, 2]([1, 3]))):
        assert (type(result), result.tolist()) == (Array[half, 2], [2, 6])
    assert type(sf.softmax(x=Array[half, 2]([1, 1]))) is Array[half, 2]
    assert type(sf.zeros(Array[sf.int32, 2]([1, 2]))) is np.ndarray
    with pytest.raises(sf.TraceError, match=r"^double is a tensor op"):
        sf.kernel(lambda x: double(x))(X)


def test_a_result_without_axes_is_a_scalar_unless_kept():
    def total(x):
        y = sf.empty((), sf.float32, like=x)
        return sf.sum(x, dtype=sf.float32, out=y)

    for op, kind in ((sf.op(total), np.float32), (sf.op(total, keep_0d=True), np.ndarray)):
        assert {type(op(X)) for _ in range(WARM)} == {kind}
        assert is_replayed(op, lambda x: sf.sum(x, dtype=sf.float32))


Pair = collections.namedtuple("Pair", "low high")


@pytest.mark.parametrize(
    "pack", [lambda *xs: xs, lambda *xs: [*xs], Pair, lambda a, b: {0: a, 1: b}]
)
def test_several_results(pack):
    both = sf.op(lambda x: pack(double(x), sf.max(x)))
    for _ in range(WARM):
        result = both(X)
        assert type(result) is type(pack(0, 0))
        assert (type(result[0]), type(result[1])) == (np.ndarray, half)
        assert_same_bits(result[0], X * 2)
        assert result[1] == X.max()


@pytest.mark.parametrize("op", [double, scale])
def test_out_comes_back_itself_and_may_overlap(op):
    for start in (0, 1, 70, 100):
        for _ in range(WARM):
            memory = np.concatenate([X, X])
            out = memory[start : start + 100]
            assert op(memory[:100], out=out) is out
            assert_same_bits(out, X * 2)
    out = memoryview(np.zeros_like(X))
    assert op(X, out=out) is out
    assert_same_bits(np.asarray(out), X * 2)


def test_out_by_position_and_for_several_results():
    out = np.zeros_like(X)
    assert scale(X, 3, out) is out
    assert_same_bits(out, X * 3)
    a, b = X.copy(), X[::-1].copy()
    for turn in range(1, WARM):
        assert sf.op(lambda a, b: (b, a))(a, b, out=(a, b)) == (a, b)
        assert_same_bits(a, X[:: (-1) ** turn])
        assert_same_bits(b, a[::-1])


def test_a_body_that_reads_out_sees_its_values_even_if_it_overlaps():
    @sf.op
    def add_reversed(x, out):
        sf.add(out, x[::-1], out=out)

    for _ in range(WARM):
        x = X.copy()
        assert add_reversed(x, x) is x
        assert_same_bits(x, X + X[::-1])


@pytest.mark.parametrize("op", [double, scale])
@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(99, half), ValueError, r"out has shape \(99,\) but the result has shape \(100,"),
        (np.zeros(100, np.float32), TypeError, "out holds float32 but the result is half"),
        (np.broadcast_to(half(0), 100), ValueError, "share memory"),
        ([0] * 100, TypeError, "must be a NumPy array"),
        ((np.zeros(100, half), np.zeros(100, half)), (ValueError, TypeError), "out"),
    ],
)
def test_an_unfit_out_is_refused_and_left_alone(op, out, error, message):
    with pytest.raises(error, match=message):
        op(X, out=out)
    assert not np.any(out)


@pytest.mark.parametrize("declared", [False, True])
def test_ctrl_c_lets_out_be_finished(monkeypatch, declared):
    def in_halves(x, out=None):
        y = sf.empty(x.shape, x.dtype, like=x, out=out)
        scale_into(y[:50], x[:50], 2), scale_into(y[50:], x[50:], 2)
        return y

    op, out, sent = sf.op(in_halves if declared else lambda x: in_halves(x)), np.zeros_like(X), []

    def interrupted(real=interrupts.launching):
        real()
        if not sent:
            sent.append(True), signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(interrupts, "launching", interrupted)
    with pytest.raises(KeyboardInterrupt), ordinary():
        op(X, out=out)
    assert_same_bits(out, X * 2)


def test_an_update_in_place_is_replayed():
    state, rate, before = np.ones(9, half), np.full(9, 0.5, half), replays()
    for _ in range(WARM):
        assert decay(state, rate) is None
    assert state.tolist() == [2.0**-WARM] * 9
    assert replays() - before >= WARM - 3


def new_like(x):
    return sf.empty(x.shape, x.dtype, like=x)


class Blocks(typing.NamedTuple):
    lanes: int

    def count(self, x):
        return sf.cdiv(len(x), self.lanes)


@sf.program
def mapping(x, y, *, blocks, function):
    i = sf.program_id(0) * blocks.lanes
    y.store(i, function(x.load(i, blocks.lanes)))


def in_blocks(x):
    blocks, y = Blocks(32), new_like(x)
    mapping[blocks.count(x)](x, y, blocks=blocks, function=lambda v: v + v)
    return y


COMPOSED = {
    "built-in ops": (lambda x: sf.exp(sf.softmax(x)), None),
    "a reduction": (lambda x: sf.subtract(x, sf.max(x, keepdims=True)), lambda x: x - x.max()),
    "identity": (lambda x: scale(x, 2 if sf.asarray(x) is x else 3), lambda x: x * 2),
    "flags": (lambda x: scale(x, 2 if x.flags.c_contiguous else 3), lambda x: x * 2),
    "a schedule and a function": (in_blocks, lambda x: x * 2),
    "another op": (lambda x: double(double(x)), lambda x: x * 4),
    "a reshaped result": (lambda x: double(x).reshape(4, 25).T, lambda x: (x * 2).reshape(4, 25).T),
    "views": (lambda x: sf.copy(np.broadcast_to(x[::2, None], (50, 3))), None),
    "our views": (lambda x: sf.copy(sf.transpose(sf.reshape(x, (4, 25)))), None),
    "only the layout": (lambda x: sf.full(len(x), math.prod(np.shape(x)) * x.itemsize), None),
    "the kind": (lambda x: scale(x, 2 if isinstance(x, np.ndarray) else 3), lambda x: x * 2),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_a_body_of_launches_and_views_is_one_replay(name):
    body, expected = COMPOSED[name]
    assert is_replayed(sf.op(body), expected or body)


def filled(x, write):
    y = double(x)
    write(y, x)
    return y


def overwritten_after_reading(x):
    y = double(x)
    first = sf.op(lambda y: y[0, ...])(y)
    sf.negative(y, out=y)
    return sf.add(y, first)


def first_or_one(x):
    factor = 1
    with contextlib.suppress(BaseException):
        factor = float(x[0])
    return scale(x, factor)


HOST_WORK = {
    "an element": lambda x: scale(x, float(x[0])),
    "a branch": lambda x: scale(x, 2 if x[0] > 0 else 3),
    "a method": lambda x: scale(x, x.max()),
    "a function": lambda x: scale(x, np.max(x)),
    "asarray": lambda x: scale(x, np.asarray(x)[0]),
    "a list": lambda x: scale(x, x.tolist()[0]),
    "iteration": lambda x: scale(x, max(x)),
    "bytes": lambda x: scale(x, x.tobytes()[0]),
    "text": lambda x: scale(x, float(str(x[:1])[1:-1])),
    "an operator": lambda x: double(1 - x),
    "a copy": lambda x: double(copy.copy(x)),
    "a reshape that copies": lambda x: double(x.reshape(4, 25).T.reshape(-1)),
    "indices": lambda x: double(x[[3, 1, 2]]),
    "a fragment": lambda x: scale(x, Array[half, 2](x[:2]).sum()),
    "a scalar as a float": lambda x: scale(x, float(sf.max(x))),
    "a scalar in a branch": lambda x: scale(x, 2 if sf.sum(x) > 0 else 3),
    "a scalar given to an op": lambda x: sf.subtract(x, sf.max(x)),
    "a scalar in ml_dtypes' arithmetic": lambda x: scale(
        x, float(sf.bfloat16(2) * sf.max(sf.astype(x, sf.bfloat16)))
    ),
    "a scalar's kind": lambda x: scale(x, 2 if isinstance(sf.max(x), np.generic) else 3),
    "a scalar's methods": lambda x: scale(x, 2 + hasattr(sf.max(x), "__len__")),
    "the very class": lambda x: scale(x, float(x[0]) if type(x) is np.ndarray else 1),
    "a buffer": lambda x: scale(x, memoryview(x).cast("B")[0]),
    "a flag outside the signature": lambda x: scale(x, 2 + x.flags.owndata),
    "a refusal that is caught": first_or_one,
    "a number": lambda x: scale(x, sf.exp(1.0)),
    "a scalar given to a program": lambda x: scale(x, sf.max(x)),
    "a scalar that is overwritten": overwritten_after_reading,
    "a result": lambda x: scale(x, double(x)[0]),
    "NumPy's allocation": lambda x: scale_into(np.empty_like(x), x, 2),
    "an assignment": lambda x: filled(x, lambda y, x: y.__setitem__(slice(9), 7)),
    "an assignment from it": lambda x: filled(x, lambda y, x: np.asarray(y).__setitem__(..., x)),
    "fill": lambda x: filled(x, lambda y, x: y[:9].fill(7)),
    "an update": lambda x: filled(x, lambda y, x: y.__iadd__(x)),
    "a ufunc's out": lambda x: filled(x, lambda y, x: np.negative(y, out=y)),
    "part of a result": lambda x: double(x)[1:],
    "take": lambda x: sf.take(x, sf.argmax(x, keepdims=True)),
}


@pytest.mark.parametrize("name", HOST_WORK)
def test_work_on_the_host_is_never_skipped(name):
    body = HOST_WORK[name]
    assert not is_replayed(sf.op(body), body)


def test_a_check_of_a_returned_scalar_is_never_skipped():
    @sf.op
    def checked_sum(x):
        if not math.isfinite(total := sf.sum(x)):
            raise OverflowError
        return total

    for _ in range(WARM):
        checked_sum(X)
    with pytest.raises(OverflowError):
        checked_sum(np.full(100, 6e4, half))


def test_what_the_body_or_its_programs_read_may_change(monkeypatch):
    offset, box = 0, [1]
    shifted = sf.kernel(lambda x: x + offset)
    fixed, mutable = sf.op(lambda x: shifted(scale(x, GAIN))), sf.op(lambda x: scale(x, box[0]))
    outer = sf.op(lambda x: fixed(x))
    assert is_replayed(outer, lambda x: x * 2)
    assert not is_replayed(mutable, lambda x: x)
    monkeypatch.setitem(globals(), "GAIN", 4)
    assert is_replayed(outer, lambda x: x * 4)
    offset, box[0] = 1, 3
    assert is_replayed(outer, lambda x: x * 4 + 1)
    assert_same_bits(mutable(X), X * 3)


def drawn(x):
    sf.no_replay()
    return double(x)


def remembered(x):
    global LAST
    LAST = double(x)
    return LAST


def warned(x):
    warnings.warn("again", stacklevel=1)
    return double(x)


@pytest.mark.filterwarnings("ignore:again")
@pytest.mark.parametrize(
    "body",
    [
        drawn,
        remembered,
        warned,
        lambda x: scale(x, 2 + 0 * random.random()),
        lambda x: scale(x, 2 + 0 * np.random.default_rng().random()),
        lambda x, now=time.time: scale(x, 2 + 0 * now()),
        lambda x: sf.dropout(double(x), 0),
    ],
)
def test_a_body_that_may_differ_next_time_runs_every_time(body):
    assert not is_replayed(sf.op(body), lambda x: x * 2)
    assert not is_replayed(sf.op(lambda x, inner=sf.op(body): inner(x)), lambda x: x * 2)  # noqa: B008


def test_a_warning_of_the_language_repeats():
    for _ in range(WARM):
        with pytest.warns(RuntimeWarning, match="overflows half") as caught:
            scale(X, 1e9)
        assert len(caught) == 1


def test_a_warning_of_numpy_repeats():
    op = sf.op(lambda x: scale(x, half(6e4) * half(2)))
    for _ in range(WARM):
        with pytest.warns(RuntimeWarning, match="overflow") as caught:
            op(X)
        assert len(caught) == 1


def test_a_signal_handler_can_call_the_library_while_a_call_is_recorded(monkeypatch):
    seen, add_step = [], Plan.add_step

    def signalled(*args):
        signal.raise_signal(signal.SIGUSR1)
        add_step(*args)

    monkeypatch.setattr(Plan, "add_step", signalled)
    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(sf.negative(X[: len(seen) + 1])))
    try:
        assert is_replayed(sf.op(lambda x: double(x)), lambda x: x * 2)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert_same_bits(seen[0], -X[:1])


def test_a_target_chosen_in_the_body_is_honoured():
    @sf.op
    def on_the_reference(x):
        with sf.target("reference"):
            return scale(x, len(sf.current_target()))

    assert not is_replayed(on_the_reference, lambda x: x * 9)


def test_the_checker_follows_an_op_to_the_line():
    @sf.op
    def through_a_square(x):
        return sf.sqrt(scale(x, 300) * x)

    (finding,) = sf.accuracy.check(through_a_square, np.full(4, 300, half)).findings
    assert (finding.kind, finding.source) == ("overflow", "y.store(i, x.load(i, 64) * factor)")


def test_the_checker_lets_a_program_store_to_an_array_without_axes():
    first = sf.program(lambda x, y: y.store((), x[0] * 0.37))

    @sf.op
    def share_of_first(x):
        first[1](x, y := sf.empty((), x.dtype, like=x))
        return y

    assert 0 < sf.accuracy.check(share_of_first, X).max_ulp < 2


def test_a_scalar_result_is_one_to_another_op_under_the_checker_too():
    report = sf.accuracy.check(lambda x: scale(x, sf.max(x)), X)
    assert 0.4 < report.max_ulp <= 0.5


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="arrays= names 'y', which is not an input of <lambda>"):
        sf.op(lambda x: x, arrays=["y"])
    with pytest.raises(TypeError, match="expected a function"):
        sf.op("x")
    with pytest.raises(TypeError, match="<lambda> returned a partial"):
        sf.op(lambda x: scaling[1])(X)
    with pytest.raises(TypeError, match="a tuple of arrays, not a list"):
        sf.op(lambda x: (x, x))(X, out=[X.copy(), X.copy()])
    with pytest.raises(TypeError, match="returned a dict, but out= needs results in a tuple"):
        sf.op(lambda x: {"y": x})(X, out=X.copy())
    for _ in range(WARM):
        with pytest.raises(TypeError, match="unsupported element type"):
            sf.zeros(2, X)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'x'"):
        double()
    assert_same_bits(sf.op(functools.partial(scale, factor=3))(X), X * 3)
