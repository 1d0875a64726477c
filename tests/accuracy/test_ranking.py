"""The first finding is the one whose repair helps most, and it points at the op."""

import linecache
import sys

import numpy as np
import pytest
from support import normal, only

import simdfrag as sf
from simdfrag import Array, float32, half
from simdfrag.accuracy import check

LINES = [
    "{a} + {b}",
    "{a} - {b}",
    "{a} * sf.tanh({b})",
    "{a} * 1.3",
    "{a} + 40",
    "{a} / (2 + {b} * {b})",
    "sf.sqrt({a} * {a} + 1)",
    "sf.tanh({a})",
    "{a} - 0.75",
    "sf.mac({a}, {b}, {a})",
]


def generated(seed, narrow):
    """A chain in float32 whose result is half. Each of the `narrow` lines rounds to half too."""
    rng, names, lines = np.random.default_rng(seed), ["x", "y"], []
    for i in range(10):
        formula = rng.choice(LINES).format(a=names[-1], b=rng.choice(names[:-1]))
        lines.append(f"v{i} = ({formula}){'.astype(half).astype(float32)' * (i in narrow)}")
        names.append(f"v{i}")
    body = [
        "x, y = x.astype(float32), y.astype(float32)",
        *lines,
        "return (v9 - shift).astype(half)",
    ]
    source = "def chain(x, y, shift):\n" + "".join(f"    {line}\n" for line in body)
    file, space = f"<chain {seed} {narrow}>", {"sf": sf, "half": half, "float32": float32}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), space)
    return space["chain"]


def in_float64(seed, x, y, shift):
    """The same text, run by NumPy."""

    class Names:
        sqrt, tanh, mac = np.sqrt, np.tanh, staticmethod(lambda a, b, c: a * b + c)

    chain = generated(seed, ())
    chain.__globals__.update(sf=Names, half=float, float32=float)
    return chain(x, y, shift)


def inputs(seed):
    """The shift centres the result, as a residual would, so that earlier errors show."""
    x, y = normal(0, (2, 500))
    return x, y, float32(np.median(in_float64(seed, x, y, 0)))


def excess(seed, narrow):
    """The squared error and the ulps, beyond what the rounding of the result costs."""
    with sf.target("reference"):
        got = sf.kernel(generated(seed, narrow))(*inputs(seed))
    truth = in_float64(seed, *inputs(seed))
    errors = np.abs([got - truth, truth.astype(half) - truth])
    spacings = np.spacing(np.abs(truth).astype(half))
    return -np.diff([np.square(errors).sum(axis=1), (errors / spacings).sum(axis=1)])[:, 0]


@pytest.mark.parametrize("seeds", only([range(9)], [range(9), range(9, 150)]), ids=str)
def test_widening_the_first_named_line_removes_most_of_a_planted_error(seeds):
    named = 0
    for seed in seeds:
        planted = seed % 9
        with sf.target("reference"):
            report = check(sf.kernel(generated(seed, (planted,))), *inputs(seed))
        before, sound = excess(seed, (planted,)), excess(seed, ())
        if report.max_ulp > 4 and all(before > 10 * sound):
            first = (report.findings or report.roundings)[0]
            assert all(excess(seed, {planted} - {first.line - 3}) < before / 4), seed
            named += 1
    assert named > len(seeds) / 4


@pytest.mark.parametrize("seeds", only([range(6)], [range(6), range(6, 100)]), ids=str)
def test_of_several_narrow_lines_the_first_named_is_about_the_best_to_widen(seeds):
    gains = []
    for seed in seeds:
        narrow = {*np.random.default_rng(seed).choice(9, 3, replace=False).tolist()}
        with sf.target("reference"):
            report = check(sf.kernel(generated(seed, narrow)), *inputs(seed))
        if report.max_ulp > 4:
            whole = excess(seed, narrow)
            gain = {line: whole - excess(seed, narrow - {line}) for line in narrow}
            first = (report.findings or report.roundings)[0]
            gains.append(max(gain[first.line - 3] / np.max([*gain.values()], axis=0)))
    assert len(gains) > len(seeds) / 3
    assert np.mean(np.array(gains) > 0.8) > 0.9


def product(chain_type, scale=None):
    @sf.program
    def rows(w, x, out):
        row, chains = sf.program_id(), Array[chain_type, 32].zeros()
        for k in sf.range(0, w.shape[1], 32):
            weights = w.load((row, k), 32)
            if scale:
                weights = weights * scale
            chains = sf.mac(weights.astype(chain_type), x.load(k, 32).astype(chain_type), chains)
        out[row] = chains.sum().astype(half)

    return rows[512]


PRODUCT = normal(0, (512, 4096)), normal(1, 4096), np.zeros(512, half)


def test_many_roundings_outrank_the_fold_that_reveals_them():
    first = check(product(half), *PRODUCT).findings[0]
    assert (first.op, first.source.startswith("chains = sf.mac")) == ("mac", True)


def test_a_rounded_product_before_a_wide_sum_is_named():
    report = check(product(float32, half(1.3)), *PRODUCT)
    assert report.max_ulp > 50
    first = report.findings[0]
    assert (first.op, first.source) == ("multiply", "weights = weights * scale")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 keeps no columns")
@pytest.mark.parametrize("wrap", [sf.kernel, lambda function: function])
def test_a_finding_points_at_its_op(wrap):
    def first(é, y):
        return sf.sqrt(é * y + (y) * y)

    def call(x, y):
        return sf.log(x * y + sf.exp(y))

    def long(x, y):
        return sf.sqrt(
            y
            * y  # the fault
            + x
        )  # fmt: skip

    x, y = np.array([0.1], half), np.array([300], half)
    for function, after in ((first, "* y)"), (call, "exp(y))"), (long, "* y  # the fault")):
        report = check(wrap(function), x, y)
        found = report.findings[0]
        assert linecache.getline(found.file, found.line)[found.column - 1 :] == f"{after}\n"
        lines = str(report).splitlines()
        marked = lines.index(f"  > {found.source}")
        assert lines[marked][lines[marked + 1].index("^") :] == after
        assert f"{__file__}:{found.line}:{found.column}: overflow" in str(report)
    assert "from x=0.1, y=300.0" in str(found.example)
