"""Wherever a value goes, the figures are true or there is an error."""

import copy
import dataclasses
import functools
import json
import math
import pickle
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import asarray
from support import Library, normal, only

import simdfrag as sf
from simdfrag import Array, float32, half
from simdfrag.accuracy import check

torch = Library("torch")
X = np.array([300], half)


def filled(x):
    out = np.zeros(1, x.dtype)
    out[:] = x * x
    return np.sqrt(out)


@sf.kernel
def sign_cleared(x):
    return sf.bitcast(sf.bitcast(sf.sqrt(x * x), sf.uint16) & 0x7FFF, half)


def scaled_root(x, scale):
    return sf.sqrt(x * x) * scale


@pytest.mark.parametrize(
    ("function", "x", "op"),
    [
        (lambda x: np.sqrt(np.asarray(x) * np.asarray(x)), X, "multiply"),
        (filled, X, "multiply"),
        (lambda x: np.sqrt(x.dot(x)), X, "dot"),
        (lambda x: np.sqrt((x * x).take([0])), X, "multiply"),
        (sign_cleared, X, "multiply"),
        (functools.partial(scaled_root, scale=1), Array[half, 2]([300, 1]), "multiply"),
    ],
)
def test_an_overflow_is_followed_to_the_result(function, x, op):
    report = check(function, x)
    assert (report.max_ulp, report.worst.reference, report.untracked) == (np.inf, 300, ())
    assert (report.findings[0].kind, report.findings[0].op) == ("overflow", op)


def test_a_clipped_overflow_is_an_error():
    report = check(lambda x: np.clip(np.sqrt(x * x), 0, 1000), X)
    assert (report.worst.actual, report.worst.reference) == (1000, 300)
    assert report.findings[0].kind == "overflow"


def test_numpys_stalled_sum_is_an_absorption():
    report = check(lambda x: np.sum(x, axis=0), np.full((5000, 2), 0.5, half))
    assert (report.worst.actual, report.worst.reference) == (1024, 2500)
    assert [(f.kind, f.op) for f in report.findings] == [("absorption", "sum")]


def sorted_in_place(y):
    y = y.copy()
    y.sort()
    return y


def by_rows(y):
    out = np.empty(y.shape, y.dtype)
    for i, row in enumerate(y):
        out[i] = row
    return out


def by_elements(y):
    out = np.empty_like(y)
    for index in np.ndindex(y.shape):
        out[index] = y[index]
    return out


def through_a_view(y):
    out = np.full((2, *y.shape), 7, y.dtype)
    view = out[1].T
    view[...] = y.T
    np.add(view, 1, out=view)
    return out


NUMPY = {
    "asarray": lambda y: np.asarray(y),
    "imported": lambda y: asarray(y),
    "array": lambda y: np.array(y),
    "array of rows": lambda y: np.array([y[1], y[0]]),
    "ascontiguousarray": lambda y: np.ascontiguousarray(y.T),
    "rows": by_rows,
    "elements": by_elements,
    "view": through_a_view,
    "clip": lambda y: np.clip(y, -0.3, 0.3),
    ".clip": lambda y: y.clip(-0.25, None),
    "concatenate": lambda y: np.concatenate([y, y[:1]]),
    "stack": lambda y: np.stack([y, -y], axis=1),
    "dot": lambda y: np.dot(y, y.T),
    ".dot": lambda y: y.dot(y[0]),
    "@": lambda y: y @ y.T,
    "einsum": lambda y: np.einsum("ij,kj->ik", y, y),
    "cumsum": lambda y: np.cumsum(y, axis=1),
    ".cumsum": lambda y: y.cumsum(),
    "norm": lambda y: np.linalg.norm(y, axis=1),
    "take": lambda y: np.take(y, [2, 0], axis=1),
    ".take": lambda y: y.take([5, 1]),
    "repeat": lambda y: np.repeat(y, 2, axis=0),
    ".repeat": lambda y: y.repeat(2),
    "sort": lambda y: np.sort(y, axis=0),
    ".sort": sorted_in_place,
    "argsort": lambda y: np.take_along_axis(y, np.argsort(y, axis=1), 1),
    "where": lambda y: np.where(y > 9, 0, y),
    "mask": lambda y: y[y < 9],
    "pad": lambda y: np.pad(y, 1),
    "var": lambda y: y.var(axis=0),
    "median": lambda y: np.median(y, axis=0),
    "outer": lambda y: np.outer(y[0], y[1]),
    "split": lambda y: np.split(y, 2, axis=1)[1],
    "sum of rows": sum,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("name", NUMPY)
def test_numpy_is_followed(name):
    """The oracle is the same function on float64."""

    def function(x):
        coarse = x + 256  # fault
        return call(coarse - 256)

    call = NUMPY[name]
    x = normal(1, (3, 4)) / half(2)
    report = check(function, x)
    actual, truth = np.asarray(function(x)), np.asarray(function(x.astype(float)))
    assert report.untracked == ()
    assert report.max_abs == pytest.approx(np.abs(actual - truth).max(), rel=1e-9)
    assert report.findings[0].source.endswith("# fault")
    assert (report.findings[0].kind, report.findings[0].op) == ("absorption", "add")


def test_a_lost_thread_is_listed_and_the_figures_hold(tmp_path):
    def function(x):
        square = x * x
        numbers = square.tolist()
        return np.array([math.sqrt(number) for number in numbers], half)

    report = check(function, X)
    assert (report.max_ulp, report.worst.reference) == (np.inf, 300)
    (lost,) = report.untracked
    assert (lost.file, lost.source) == (__file__, "numbers = square.tolist()")
    assert report.findings[0].source == "square = x * x"
    assert "Blame is partial" in str(report)
    assert "Blame is partial" in report.to_html()
    data = json.loads(report.to_json())
    assert (data["blame"], data["untracked"][0]["line"]) == ("partial", lost.line)
    assert json.loads(check(sf.exp, X).to_json())["blame"] == "complete"


def test_printing_loses_nothing(capsys):
    def function(x):
        print(x * x, f"{x[0]:.2f}")
        return np.sqrt(x * x)

    report = check(function, X)
    assert (report.max_ulp, report.untracked) == (np.inf, ())
    assert capsys.readouterr().out.startswith("[inf] 300.00")


def test_without_a_trustworthy_reference_it_asks_for_one():
    def function(x):
        return np.sqrt(np.frombuffer((x * x).tobytes(), half))

    with pytest.raises(ValueError, match=r"(?s)no float64 result to trust.*reference="):
        check(function, X)
    report = check(function, X, reference=abs)
    assert report.max_ulp == np.inf
    assert report.untracked


@pytest.mark.parametrize("x", [300, 1.1])
def test_a_rounding_in_code_that_is_not_followed_is_noticed(x):
    def function(x):
        rounded = [float(Array[half, 1]([value])[0]) for value in (x * x).tolist()]
        return np.minimum(np.sqrt(rounded), 1000)

    with pytest.raises(ValueError, match="reference="):
        check(function, np.array([x], half))


@pytest.mark.parametrize(
    ("rounded", "x"),
    [(lambda h: h.cumsum(), np.full(5000, 0.5)), (lambda h: np.sqrt(h * h), [1e-4])],
)
def test_a_rounding_beside_a_path_in_float64_is_noticed(rounded, x):
    def function(x):
        plain = np.fft.ifft(np.fft.fft(x)).real
        return (plain + rounded(plain.astype(half))).astype(x.dtype)

    with pytest.raises(ValueError, match="reference="):
        check(function, np.array(x, half))


def test_smooth_code_that_is_not_followed_is_trusted():
    def function(x):
        return np.array([max(math.exp(3 * v) - 1, 0) + math.sin(v) for v in (x / 3).tolist()], half)

    x = normal(0, 200)
    truth = np.maximum(np.expm1(x.astype(float)), 0) + np.sin(x.astype(float) / 3)
    assert check(function, x).max_abs == pytest.approx(np.abs(function(x) - truth).max())


@pytest.mark.parametrize("kind", [half, sf.bfloat16, float32])
def test_a_scalar_on_the_left(kind):
    def total(x):
        result = kind(0)
        for element in x:
            result += element
        return result

    report = check(total, np.full(3, 0.5, kind))
    assert (report.worst.reference, report.untracked) == (1.5, ())


def test_arithmetic_on_numpy_scalars_is_followed():
    def mean(x):
        count = np.float16(2046)
        for _ in range(len(x)):
            count += 1
        return x[0] / count

    assert check(mean, np.ones(9, half)).worst.reference == 1 / 2055


SMALL = np.full(4, 1e-4, half)


def length(w):
    return np.sqrt((w * w).sum())


@dataclasses.dataclass
class Layer:
    w: object
    calls: int = 0

    def forward(self, x):
        self.calls += 1
        self.w *= self.calls
        return x * length(self.w)


@pytest.mark.parametrize(
    "case",
    [
        lambda w: (lambda x: x * length(SMALL),),
        lambda w: (lambda x: x * length(w),),
        lambda w: (lambda x, pair=(1, w): x * length(pair[1]),),
        lambda w: (Layer(w).forward,),
        lambda w: (Layer.forward, Layer(w)),
        lambda w: (functools.partial(lambda w, x: x * length(w), w),),
        lambda w: (functools.partial(lambda x, of: x * length(of["w"]), of={"w": w}),),
    ],
)
def test_arrays_that_the_function_finds_are_followed(case):
    function, *inputs = case(SMALL.copy())
    for _ in range(2):  # so nothing has changed
        report = check(function, *inputs, np.ones(1, half))
        assert (report.worst.actual, report.worst.reference) == (0, 2 * float(SMALL[0]))
        assert (report.findings[0].kind, report.untracked) == ("underflow", ())
    assert type(SMALL) is np.ndarray


def test_a_value_that_is_computed_out_of_sight_is_listed_or_refused():
    def hidden(value):
        return lambda x: x * np.einsum("i,i->i", *[np.frombuffer(half(value).tobytes(), half)] * 2)

    assert "take it as exact" in check(hidden(1.1), X).untracked[0].reason
    with pytest.raises(ValueError, match="reference="):
        check(hidden(300), X)
    assert check(lambda x: sf.add(x, [1.5, 2]) * half(1.3), X).untracked == ()


def test_written_arrays_count_wherever_they_are_given():
    def step(p, g, rms):
        p -= 0.001 * g
        (rms["value"] if isinstance(rms, dict) else rms)[:] = np.sqrt(g * g)

    @sf.program
    def launched(p, g, rms):
        p[0], rms[0] = g[0], sf.sqrt(g[0] * g[0])

    zero = np.zeros(1, half)
    for report in (
        check(step, X, X, rms=zero),
        check(step, X, X, {"value": zero}),
        check(step, X, X, rms={"value": zero}),
        check(launched[1], X, X, rms=zero),
    ):
        assert (report.count, report.max_ulp) == (2, np.inf)
    assert sf.accuracy.tune(launched[1], X, X, rms=zero).before.max_ulp == np.inf
    assert not zero.any()


def test_results_and_arguments_may_be_nested():
    def function(parts):
        return {"roots": [np.sqrt(part * part) for part in parts], "first": parts[0], "none": None}

    report = check(function, [np.ones(2, half), X])
    assert (report.count, report.worst.output, report.worst.reference) == (5, 1, 300)


@pytest.mark.parametrize("wrap", [sf.kernel, lambda function: function])
def test_a_result_that_hinges_on_the_rounding_of_bits_is_refused(wrap):
    def function(x):
        return sf.bitcast(sf.bitcast(x + 1000, sf.uint16) << 1 >> 1, half) - 1000

    with pytest.raises(ValueError, match=r"(?s)hinge.*reference="):
        check(wrap(function), np.array([0.2], half))


def test_bits_that_are_taken_apart_are_listed_or_refused():
    @sf.kernel
    def doubled(x):
        third = x / 3
        return sf.bitcast(sf.bitcast(third, sf.uint16) + 0x400, half)

    report = check(doubled, np.array([1, 2, 5], half))
    assert [lost.source.startswith("return sf.bitcast") for lost in report.untracked] == [True]
    halved = sf.kernel(lambda x: sf.bitcast(sf.bitcast(x * x, sf.uint16) - 0x400, half))
    with pytest.raises(ValueError, match="reference="):
        check(halved, X)
    assert check(halved, X, reference=lambda x: x * x / 2).worst.reference == 45000
    assert check(halved, np.array([3], half)).untracked == ()


def test_float64_takes_its_own_branch():
    def function(x):
        return x if np.isfinite(x * x).all() else x * 0

    assert (check(function, X).worst.actual, check(function, X).worst.reference) == (0, 300)

    @sf.program
    def guarded(x, out):
        if x[0] * x[0] < 1e5 * float32(1):
            out[0] = x[0]

    assert check(guarded[1], X, np.zeros(1, half)).worst.reference == 300


def test_numpy_is_as_it_was_afterwards_and_in_other_threads():
    seen = []

    def function(x):
        other = threading.Thread(target=lambda: seen.append(type(np.zeros(1))))
        other.start()
        other.join()
        raise KeyError

    with pytest.raises(KeyError):
        check(function, X)
    check(lambda x: seen.append(np.float16) or x, X)
    assert type(np) is type(math)
    assert seen[0] is np.ndarray
    assert all(kind == half for kind in seen[1:])


def test_a_function_that_is_random_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="other results each time"):
        check(lambda x: x + rng.random(1).astype(half) * 99, X)


BUFFER = np.zeros(1, half)


def by_a_global(y):
    BUFFER[:] = y
    return BUFFER.copy()


def by_a_global_out(y):
    return np.array(np.positive(y, out=BUFFER, casting="same_kind"))


def in_a_thread(y):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: sf.multiply(y, 1)).result()


def filled_with(y):
    out = np.ones(1, half)
    out.fill(y[0])
    return out


# Each takes an array of one element to an array of one element, with the same value.
CONVERSIONS = {
    "asarray": np.asarray,  # bound before the check starts
    "np.asarray": lambda y: np.asarray(y),
    "np.array": lambda y: np.array(y, half),
    "astype": lambda y: y.astype(float32).astype("f2"),
    "float64": lambda y: y.astype(float),
    "tolist": lambda y: np.array(y.tolist()),
    "tolist to half": lambda y: np.array(y.tolist(), half),
    "item": lambda y: np.full(1, y.item(), half),
    "float": lambda y: np.array([half(float(y[0]))]),
    "np.float16": lambda y: np.array([np.float16(float(y[0]))]),
    "list": lambda y: np.array([*y]),
    "fromiter": lambda y: np.fromiter(y, half),
    "flat": lambda y: np.array([y.flat[0]]),
    "text": lambda y: np.array([float(str(y[0]))], half),
    "json": lambda y: np.array(json.loads(json.dumps(y.tolist()))),
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "bytes": lambda y: np.frombuffer(y.tobytes(), y.dtype),
    "struct": lambda y: np.array(struct.unpack("d", struct.pack("d", y[0]))),
    "view": lambda y: y.view(f"u{y.itemsize}").copy().view(y.dtype),
    "dlpack": lambda y: np.from_dlpack(y.copy()),
    "masked": lambda y: np.ma.masked_array(y).filled(0),
    "objects": lambda y: y.astype(object).astype(half),
    "complex": lambda y: y.astype(complex).real,
    "vectorize": np.vectorize(lambda value: value),
    "apply": lambda y: np.apply_along_axis(lambda row: row, 0, y),
    "global": by_a_global,
    "global out": by_a_global_out,
    "fill": filled_with,
    "thread": in_a_thread,
    "fragment": lambda y: np.asarray(Array[half, 1](y)),
    "sf.astype": lambda y: sf.astype(y, half),
    "sf.concat": lambda y: sf.concat([y, y])[1:],
    "strided": lambda y: np.lib.stride_tricks.as_strided(y, (1,), (0,)),
}
TORCH = {
    "as_tensor": lambda y: torch.as_tensor(y).numpy(),
    "from_numpy": lambda y: torch.from_numpy(np.array(y)).clone().numpy(),
    "tensor": lambda y: np.asarray(torch.tensor(y).float().half()),
    "tensor of a list": lambda y: torch.tensor(y.tolist(), dtype=torch.half).numpy(),
    "from_dlpack": lambda y: torch.from_dlpack(y.copy()).numpy(),
    "tensor into an op": lambda y: np.asarray(sf.multiply(torch.as_tensor(y), 1)),
    "tensor item": lambda y: np.array([torch.as_tensor(y).item()], half),
}


def assert_never_passes(before, after):
    def function(x):
        for convert in before:
            x = convert(x)
        x = x.astype(half)
        square = x * x
        for convert in after:
            square = convert(square)
        return np.sqrt(square)

    with np.errstate(all="ignore"):
        assert np.isinf(function(X))
    try:
        report = check(function, X)
    except ValueError as error:
        refusal = str(error)
    else:
        assert (report.max_ulp, report.worst.reference) == (np.inf, 300)
        assert report.findings or report.untracked
        return
    assert "reference=" in refusal


@pytest.mark.parametrize("name", CONVERSIONS)
def test_an_overflow_never_passes_one_conversion(name):
    assert_never_passes([CONVERSIONS[name]], [])
    assert_never_passes([], [CONVERSIONS[name]])


@pytest.mark.parametrize("name", ["complex", "objects", "tolist"])
def test_an_overflow_never_passes_a_rounding_that_is_widened_again(name):
    assert_never_passes([], [CONVERSIONS[each] for each in (name, "fragment", "float64")])


@pytest.mark.parametrize("examples", only([60], [60, 1500]))
def test_an_overflow_never_passes_a_chain(examples):
    chains = st.lists(st.sampled_from([*CONVERSIONS]), max_size=4)

    @settings(max_examples=examples, deadline=None)
    @given(chains, chains)
    def run(before, after):
        assert_never_passes(*([CONVERSIONS[name] for name in names] for names in (before, after)))

    run()


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@settings(max_examples=500, deadline=None)
@given(st.data())
def test_an_overflow_never_passes_a_chain_with_pytorch(data):
    steps = st.sampled_from([*TORCH]) | st.sampled_from([*CONVERSIONS])
    chains = [data.draw(st.lists(steps, max_size=4)) for _ in range(2)]
    assert_never_passes(*([(TORCH | CONVERSIONS)[name] for name in names] for names in chains))


@pytest.mark.integration
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.sqrt(torch.as_tensor(x) * torch.as_tensor(x)),
        lambda x: torch.sqrt(torch.as_tensor(x * x)).numpy(),
    ],
)
def test_an_overflow_in_or_before_pytorch(function):
    report = check(function, X)
    assert (report.max_ulp, report.worst.reference) == (np.inf, 300)
    assert report.untracked[0].source.startswith("lambda x: torch.sqrt")


def test_device_arrays(emulated_gpu):
    kernel = sf.kernel(lambda x, y: sf.sqrt(x * x) + y)
    x, y = sf.cuda.to_device(X), sf.cuda.to_device(np.zeros(1, half))
    for function in (kernel, lambda x, y: kernel(x, y) * 1, lambda x, y: sf.sqrt(x * x)):
        report = check(function, x, y)
        assert (report.target, report.max_ulp, report.worst.reference) == ("cuda", np.inf, 300)
        assert report.findings[0].kind == "overflow"
    assert check(lambda a: sf.sqrt(sf.multiply(a, x)), X).worst.reference == 300
    assert sf.accuracy.tune(kernel, x, y)(x, y).numpy().tolist() == [300]
