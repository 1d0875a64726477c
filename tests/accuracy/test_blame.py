"""Planted faults get the right line and kind first, and their sound twins get no finding."""

import contextlib

import numpy as np
import pytest
from support import normal

import simdfrag as sf
from simdfrag import Array, float32, half
from simdfrag.accuracy import check

RNG = np.random.default_rng(0)


def between(low, high, shape=500):
    return RNG.uniform(low, high, shape).astype(half)


def wide(x):
    return sf.astype(x, float32)


FAULTS = {}


def fault(kind, op, *inputs):
    """Decorates a maker of two functions: one with a line marked `# fault`, and its twin."""
    return lambda pair: FAULTS.setdefault(pair.__name__, (kind, op, inputs, *pair()))


@fault("overflow", "multiply", between(260, 900), between(1, 9))
def squares_overflow():
    def faulty(x, y):
        square = x * x  # fault
        return sf.sqrt(square + y * y)

    return sf.kernel(faulty), sf.kernel(
        lambda x, y: sf.sqrt(wide(x) * x + wide(y) * y).astype(half)
    )


@fault("overflow", "exp", between(0, 14, (8, 40)))
def naive_softmax():
    def faulty(x):
        powers = sf.exp(x)  # fault
        return powers / sf.sum(powers, axis=1, keepdims=True)

    return faulty, lambda x: sf.softmax(x)


@fault("overflow", "add", between(40000, 60000), between(40000, 60000))
def midpoint():
    def faulty(a, b):
        total = a + b  # fault
        return total / 2

    return sf.kernel(faulty), sf.kernel(lambda a, b: a / 2 + b / 2)


@fault("overflow", "sum", between(200, 400, (6, 600)))
def sum_narrowed_before_the_mean():
    def faulty(x):
        total = sf.sum(x, axis=1)  # fault
        return total / 600

    return faulty, lambda x: sf.mean(x, axis=1)


@fault("cancellation", "subtract", between(99, 101, (20, 64)))
def one_pass_variance():
    def faulty(x):
        mean = sf.mean(x, axis=1)
        mean_square = sf.mean(x * x, axis=1)
        square_mean = mean * mean
        return mean_square - square_mean  # fault

    return faulty, lambda x: sf.var(x, axis=1)


@fault("cancellation", "subtract", between(0.02, 0.2))
def one_minus_cos():
    def faulty(x):
        cosine = sf.cos(x)
        return 1 - cosine  # fault

    return sf.kernel(faulty), sf.kernel(lambda x: (2 * sf.sin(wide(x) / 2) ** 2).astype(half))


@fault("cancellation", "subtract", between(30, 31), between(29, 30))
def difference_of_squares():
    def faulty(x, y):
        first, second = x * x, y * y
        return first - second  # fault

    return sf.kernel(faulty), sf.kernel(lambda x, y: ((wide(x) - y) * (wide(x) + y)).astype(half))


@fault("absorption", "add", between(1e-4, 1e-2))
def one_plus_x_minus_one():
    def faulty(x):
        shifted = 1 + x  # fault
        return shifted - 1

    return sf.kernel(faulty), sf.kernel(lambda x: (1 + wide(x) - 1).astype(half))


@fault("absorption", "add", between(1e-4, 1e-2))
def log_of_one_plus_x():
    def faulty(x):
        shifted = 1 + x  # fault
        return sf.log(shifted)

    return faulty, lambda x: sf.log1p(x)


def summing(dtype):
    @sf.program
    def total_of(x, out):
        total = sf.Carry(Array[dtype, 2].zeros())
        for i in sf.range(0, x.shape[0], 2):
            scaled = x.load(i, 2) * 1.5
            total.value += scaled  # fault
        out[0] = total.value.sum().astype(half)

    return total_of[1]


@fault("absorption", "add", np.r_[half(600), half(600), between(0.01, 0.1, 300)], np.zeros(1, half))
def stalled_sum_in_a_program():
    return summing(half), summing(float32)


@fault("absorption", "dot", np.r_[half(40), between(0.3, 0.6, 150)])
def stalled_dot():
    def faulty(x):
        return sf.dot(x, x, half(0), lanes=1)  # fault

    return faulty, lambda x: sf.astype(sf.dot(x, x, float32(0), lanes=1), half)


@fault("absorption", "dot", Array[half, 40]([40, *between(0.3, 0.6, 39)]))
def stalled_dot_of_fragments():
    def faulty(a):
        return sf.dot(a, a, half(0))  # fault

    return faulty, lambda a: sf.dot(a, a).astype(half)


@fault("underflow", "constant", np.zeros(9, half), np.zeros(9, half))
def epsilon_vanishes():
    def faulty(x, variance):
        padded = variance + 1e-12  # fault
        return x / sf.sqrt(padded)

    return sf.kernel(faulty), sf.kernel(lambda x, v: (x / sf.sqrt(wide(v) + 1e-12)).astype(half))


@fault("underflow", "astype", np.zeros(9, half), 1e-12)
def epsilon_argument_vanishes():
    def faulty(x, eps):
        padded = x + eps  # fault
        return sf.log(padded)

    return sf.kernel(faulty), sf.kernel(lambda x, eps: sf.log(wide(x) + eps).astype(half))


@fault("underflow", "multiply", between(1e-4, 1e-3, (5, 30)))
def squares_underflow():
    def faulty(x):
        squares = x * x  # fault
        return sf.sqrt(sf.sum(squares, axis=1))

    return faulty, lambda x: sf.norm(x, axis=1)


@fault("invalid", "pow", between(-3, -2, 9), np.full(9, 1, float32))
def power_of_a_negative():
    def faulty(x, n):
        exponent = (n / 11).astype(half) * 11
        return x**exponent  # fault

    return sf.kernel(faulty), sf.kernel(lambda x, n: (x**n).astype(half))


@pytest.mark.filterwarnings("ignore:1e-12 is too small")
@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_first(name):
    kind, op, inputs, faulty, _ = FAULTS[name]
    first = check(faulty, *inputs).findings[0]
    assert (first.kind, first.op, first.file) == (kind, op, __file__)
    assert first.source.endswith("# fault")
    assert first.count > 0
    assert first.example.ulp > 1


@pytest.mark.parametrize("name", FAULTS)
def test_the_sound_twin_has_no_finding(name):
    _, _, inputs, _, sound = FAULTS[name]
    report = check(sound, *inputs)
    assert (report.findings, report.roundings) == ((), ())
    assert report.max_ulp <= 1


def test_a_branch_is_not_a_running_sum():
    def cancelling(condition):
        @sf.program
        def absorb_and_cancel(x, out):
            with condition(x):
                shifted = 1 + x.load(0, 500)
                out.store(0, shifted - 1)

        report = check(absorb_and_cancel[1], x, np.zeros(500, half))
        return [(f.kind, f.op, f.count) for f in report.findings]

    # Taken for a step of a running sum, the add would pass as healthy and the subtract be blamed.
    x = np.linspace(1e-4, 1e-2, 500).astype(half)
    plain = cancelling(lambda x: contextlib.nullcontext())
    assert cancelling(lambda x: sf.when(x[0] > 0)) == plain == [("absorption", "add", plain[0][2])]


def test_a_loss_that_no_result_feels_is_no_finding():
    x = np.array([-30, 0.0001, 30], half)
    harmless = sf.kernel(lambda x: (sf.where(x < 9, 1, 1 / (1 + sf.exp(-x))), sf.tanh(sf.exp(x))))
    assert check(harmless, x).findings == ()


def test_only_the_first_loss_is_blamed_and_counted():
    x = np.array([1, 300, 400, 2], half)
    (finding,) = check(sf.kernel(lambda x: (x * x) / (x * x + 1) - 0), x[1:3]).findings[:1]
    assert (finding.kind, finding.op, finding.count) == ("overflow", "multiply", 2)
    report = check(sf.kernel(lambda x: sf.sqrt(x * x) + 1), x)
    assert [(f.kind, f.count, f.example.inputs) for f in report.findings] == [
        ("overflow", 2, (300,))
    ]
    assert (report.new_infs, report.new_nans, report.correctly_rounded) == (2, 0, 0.5)


def test_a_reference_exposes_a_nan_that_float64_has_too():
    entropy, x = sf.kernel(lambda x: x * sf.log(x) + 0), np.array([0, 1], half)
    assert check(entropy, x).findings == ()
    for reference in (np.zeros(2), lambda x: x * np.log(np.maximum(x, 1e-300))):
        report = check(entropy, x, reference=reference)
        assert [(f.kind, f.op) for f in report.findings] == [("invalid", "multiply")]
        assert report.new_nans == 1
    with pytest.raises(ValueError, match="the reference has the shapes"):
        check(entropy, x, reference=np.zeros(3))


def test_the_shadow_follows_views_copies_and_assignments():
    def moved(x):
        y = ((x + 1000) - 1000).T.reshape(-1)[[5, 0, 3]].copy()
        z = sf.concat([y, sf.take(y, [1])])
        z[0] = y[2]
        z *= 2
        return z.astype(float32).sum(keepdims=True), z[::-1]

    x = normal(0, (2, 3)) / half(16)
    picked = x.astype(float).T.reshape(-1)[[3, 0, 3, 0]] * 2
    report = check(moved, x)
    references = {(e.output, *e.index): e.reference for e in report.worst_elements}
    assert [references[1, i] for i in range(4)] == pytest.approx(picked[::-1].tolist())
    assert references[0, 0] == pytest.approx(picked.sum())
    assert {(f.kind, f.op) for f in report.findings} == {("absorption", "add")}


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda x: sf.matmul(x, x.T), lambda x: x @ x.T),
        (lambda x: sf.rms_norm(x, eps=0), lambda x: x / np.sqrt((x * x).mean(1, keepdims=True))),
        (lambda x: sf.cumsum(x, axis=0), lambda x: x.cumsum(0)),
        (lambda x: sf.logsumexp(x, axis=1), lambda x: np.log(np.exp(x).sum(1))),
    ],
)
def test_the_shadow_of_a_tensor_op_is_float64(function, exact):
    x = between(0.5, 2, (3, 7))
    report, truth = check(function, x), exact(x.astype(float))
    assert report.findings == ()
    for element in report.worst_elements:
        assert element.reference == pytest.approx(truth[element.index], rel=1e-12)


def test_statistics_over_many_blocks():
    x, y = normal(0, (3, 25_000)), normal(1, 25_000)
    calls, kernel = [], sf.kernel(lambda x, y: x * y + x)
    report = check(kernel, x, y, progress=lambda *counts: calls.append(counts))
    got, exact = kernel(x, y).astype(float), x.astype(float) * y + x
    ulps = abs(got - exact) / np.ldexp(1.0, np.frexp(np.maximum(abs(exact), 2.0**-14))[1] - 11)
    assert (report.count, calls[-1], len(calls)) == (75_000, (75_000, 75_000), 3)
    assert (report.max_ulp, report.max_abs) == (ulps.max(), abs(got - exact).max())
    assert report.worst.index == np.unravel_index(ulps.argmax(), ulps.shape)
    assert report.mean_ulp == pytest.approx(ulps.mean())
    assert report.normwise == pytest.approx(np.linalg.norm(got - exact) / np.linalg.norm(exact))
    assert report.correctly_rounded == np.mean(got == exact.astype(half))
    for percent, value in report.percentiles.items():
        assert value == pytest.approx(np.percentile(ulps, percent, method="higher"), rel=0.02)
    assert dict(report.histogram)[1] == np.count_nonzero((ulps > 0.5) & (ulps <= 1))
    assert sum(count for _, count in report.histogram) == 75_000
    assert sum(f.count for f in report.findings + report.roundings) == np.count_nonzero(ulps > 1)


def test_narrowing_float64_inputs_is_shown_apart():
    x, difference = np.array([1 + 2**-12, 2.0]), sf.kernel(lambda x: x - 1 + 2**-12)
    report = check(difference, x)
    assert (report.dtypes, report.findings) == (("half",), ())
    assert report.max_ulp <= 0.5
    assert (report.narrowing.max_abs, report.narrowing.max_ulp) == (2**-12, 512)
    assert report.narrowing.worst.inputs == (1 + 2**-12,)
    assert check(difference, x, dtype=float32).narrowing.max_ulp == 0
    assert check(difference, x, dtype=float).narrowing is None


def test_a_right_overflow_does_not_hide_the_normwise_error():
    x = np.array([1, 100], half)
    assert check(sf.exp, x).normwise == check(sf.exp, x[:1]).normwise > 1e-4
