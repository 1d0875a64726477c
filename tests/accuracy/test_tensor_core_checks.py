"""The checker, the tuner and `compare` on tensor cores. The truth is NumPy's float64."""

import functools
import json
import pickle

import numpy as np
import pytest
from support import assert_same_bits, later, normal

import simdfrag as sf
from simdfrag import Tile, bfloat16, float8_e4m3fn, float32, half
from simdfrag.accuracy import TuneError, check, compare, sweep, tune, ulp_error
from simdfrag.accuracy.shadow.losses import OWN
from simdfrag.accuracy.shadow.steps import Steps
from simdfrag.accuracy.shadow.widening import Form, widen
from simdfrag.ir.eval.interpreter import run_program
from simdfrag.ir.tensor_cores import UNITS

wide_matmul = functools.partial(sf.matmul, dtype=float32)


@pytest.fixture(autouse=True)
def uncompiled(request):
    with sf.target(sf.current_target() if "compiled" in request.node.name else "reference"):
        yield


@sf.program
def product(a, b, out, *, tensor_core="hopper", accumulate=float32):
    sums = Tile[accumulate, 2, 2].zeros()
    for k in range(0, a.shape[1], 32):
        x, y = a.load((0, k), (2, 32)), b.load((k, 0), (32, 2))
        sums = sf.mma(x, y, sums, tensor_core=tensor_core)
    scaled = sums.astype(float32) * (1 / 3)
    out.store((0, 0), scaled.astype(out.dtype))


def factors(depth, low=0.5, high=1.0, dtype=half):
    rng = np.random.default_rng(depth)
    return [rng.uniform(low, high, shape).astype(dtype) for shape in ((2, depth), (depth, 2))]


def tile(x):
    return Tile[x.dtype, x.shape[0], x.shape[1]](x)


def exact(a, b):
    return a.astype(float) @ b.astype(float)


def advice(report):
    return str(report).partition(report.findings[0].source)[2]


def assert_figures(report, actual, truth):
    assert report.max_ulp == pytest.approx(ulp_error(actual, truth).max(), rel=1e-5)
    assert not report.untracked


@pytest.mark.parametrize("unit", UNITS, ids=lambda u: f"{u.generation}-{u.inputs}-{u.accumulator}")
def test_with_every_loss_the_shadow_is_the_unit(unit):
    @sf.program
    def one(a, b, c):
        tiles = a.load((0, 0), (2, 40)), b.load((0, 0), (40, 2)), c.load((0, 0), (2, 2))
        c.store((0, 0), sf.mma(*tiles, tensor_core=unit.generation))

    dtype = {"half": half, "bfloat16": bfloat16, "tf32": float32, "float8": float8_e4m3fn}
    a, b = (normal(i, shape, dtype[unit.inputs]) for i, shape in enumerate([(2, 40), (40, 2)]))
    c = normal(2, (2, 2), unit.total.numpy)
    function = one._specialize([a, b, c], {})[0].function
    shadow = widen(Steps(function), Form(tuple(p.dtype for p in function.params), switched=OWN))

    def run(losses):
        arrays = [x.astype(float) for x in (a, b, c)]
        switch = [np.array(number, np.int32) for number in (-1, 0, losses)]
        run_program(shadow.function, (1, 1, 1), [*arrays, *switch])
        return arrays[2]

    assert (run(OWN) == sf.mma(a, b, c, tensor_core=unit.generation)).all()
    np.testing.assert_allclose(run(0), exact(a, b) + c, rtol=1e-12)


FAULTS = {
    "stalls": ("absorption", factors(512), half, "float32 accumulator"),
    "overflows": ("overflow", factors(32, 50, 70), half, "Scale the operands down"),
    "vanishes": ("underflow", factors(32, 1e-4, 2e-4), half, "Scale the operands up"),
    "is cut": ("absorption", factors(512), float32, "toward zero, 23 bits"),
    "drops bits": ("rounding", factors(256, dtype=float32), float32, "low 13 bits"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("form", ["program", later("matmul")])
def test_a_fault_is_put_on_the_product(form, fault):
    kind, (a, b), accumulate, words = FAULTS[fault]
    keywords = {"accumulate": accumulate, "tensor_core": "volta" if a.dtype == half else "ampere"}
    actual, truth = wide_matmul(a, b, **keywords), exact(a, b)
    if form == "program":
        report = check(product[1], a, b, np.zeros((2, 2), float32), **keywords)
        actual, truth, line = actual * float32(1 / 3), truth / 3, "sf.mma(x, y, sums"
    else:
        report, line = check(lambda a, b: wide_matmul(a, b, **keywords), a, b), "wide_matmul(a, b"
    assert_figures(report, actual, truth)
    (found,) = report.findings or report.roundings
    assert (found.kind, found.op, found.count) == (kind, form.replace("program", "mma"), 4)
    assert line in found.source
    assert (found.file, found.line) in report.sites
    assert found.tensor_core == sf.TensorCore.of(
        keywords["tensor_core"], a.dtype, b.dtype, accumulate
    )
    assert words in advice(report)
    assert words in report.to_html()


@pytest.mark.wide
@pytest.mark.parametrize("fault", ["stalls", "drops bits"])
def test_a_compiled_shadow_finds_the_same(fault):
    kind, (a, _), accumulate, _ = FAULTS[fault]
    a, b = factors(1024, dtype=a.dtype)
    report = check(product[1], a, b, np.zeros((2, 2), float32), accumulate=accumulate)
    actual = wide_matmul(a, b, accumulate=accumulate, tensor_core="hopper") * float32(1 / 3)
    assert_figures(report, actual, exact(a, b) / 3)
    assert [(f.kind, f.op) for f in report.findings] == [(kind, "mma")]


@pytest.mark.wide
@pytest.mark.parametrize("emulated_gpu", [80], indirect=True)
def test_a_cards_own_unit_gives_the_same_report(emulated_gpu):
    arrays = factors(64, dtype=float32)
    on_host = check(wide_matmul, *arrays, tensor_core="ampere")
    on_card = check(wide_matmul, *map(sf.cuda.to_device, arrays), tensor_core="ampere")
    assert (on_card.target, on_card.worst) == ("cuda", on_host.worst)
    assert [(f.kind, f.op, f.count) for f in on_card.findings] == [("rounding", "matmul", 4)]


def test_truncation_is_felt_where_rounding_to_nearest_would_lose_nothing():
    """c is 1, and each product three quarters of an ulp: a chain keeps 4/3 of it, a V100 none."""
    a, b = Tile[half, 1, 32].full(0.75 * 2.0**-11), Tile[half, 32, 1].full(2.0**-12)

    def add(a, b):
        total = sf.mma(a, b, 1.0, tensor_core="volta")
        return total * 1.1

    report = check(add, a, b)
    (found,) = report.findings
    assert (found.kind, found.op, found.example.actual) == ("absorption", "mma", float32(1.1))
    assert report.max_ulp == pytest.approx(24 * 1.1, abs=0.5)


@pytest.mark.parametrize("scale", [300, 1e-4], ids=["overflow", "underflow"])
def test_a_product_is_not_blamed_for_its_operands(scale):
    def squares(a, b):
        return sf.mma(a * a, b, tensor_core="hopper")

    a = Tile[half, 2, 16].full(scale)
    report = check(squares, a, Tile[half, 16, 2].full(0.37))
    assert [(f.op, f.tensor_core) for f in report.findings] == [("multiply", None)]
    assert not report.roundings


@pytest.mark.wide
def test_of_two_products_the_narrow_one_is_blamed():
    def both(a, b):
        wide = sf.mma(a, b, tensor_core="ampere")
        narrow = sf.mma(a, b, half(0), tensor_core="ampere")
        return wide + narrow

    a, b = factors(200)
    for operands in ((a, b), map(tile, (a, b))):
        report = check(both, *operands)
        assert {f.source.split()[0] for f in report.findings + report.roundings} == {"narrow"}


def test_a_sound_product_has_no_findings():
    a, b = factors(256)
    report = check(product[1], a, b, np.zeros((2, 2), half))
    assert report.max_ulp < 0.51
    assert not report.findings + report.roundings


def test_the_error_of_tiles_from_elsewhere_is_never_taken_as_exact():
    """float32 holds the true product, so only the unit's own result shows that bits were lost."""
    one, x = Tile[float32, 1, 1].full(1), np.ones((1, 1), float32)

    def times(last_bit):
        a = Tile[float32, 1, 1].full(1 + last_bit)
        return lambda x: x * np.asarray(sf.mma(a, one, tensor_core="ada"))

    assert "sf.mma(a, one" in check(times(2.0**-23), x).untracked[0].source
    with pytest.raises(ValueError, match="a tensor core's error goes into tiles"):
        check(times(2.0**-11), x)


def test_mma_of_arrays_is_followed():
    a, b = factors(16, dtype=float32)
    report = check(lambda a, b: sf.mma(a, b, 2, tensor_core="ada"), a, b)
    assert_figures(report, sf.mma(a, b, 2, tensor_core="ada"), exact(a, b) + 2)
    assert [(f.kind, f.op) for f in report.findings] == [("rounding", "mma")]


def test_a_bias_and_packed_weights_are_followed():
    (x, w), bias = factors(64, dtype=float32), normal(0, 2, float32)
    packed = sf.pack(w.T)
    report = check(lambda x: sf.linear(x, packed, bias, tensor_core="ada"), x)
    assert_figures(report, sf.linear(x, w.T, bias, tensor_core="ada"), exact(x, w) + bias)
    assert report.findings[0].tensor_core.generation == "ada"


def test_the_narrowed_weights_of_attention_are_a_loss():
    q, k, v = (normal(seed, (6, 16)) for seed in range(3))
    weights = np.exp(exact(q, k.T) / 4)
    truth = weights / weights.sum(1, keepdims=True) @ v.astype(float)
    report = check(sf.attention, q, k, v, tensor_core="hopper")
    assert_figures(report, sf.attention(q, k, v, tensor_core="hopper"), truth)
    assert report.max_ulp > 2 > 2 * ulp_error(sf.attention(q, k, v), truth).max()
    assert [(f.kind, f.op) for f in report.findings + report.roundings] == [
        ("rounding", "attention")
    ]


def test_a_report_keeps_the_unit():
    report = check(wide_matmul, *factors(32, dtype=float32), tensor_core="hopper")
    data = json.loads(report.to_json())
    assert data["version"] == 1
    assert data["findings"][0]["tensor_core"]["inputs"] == "tf32"
    assert str(pickle.loads(pickle.dumps(report))) == str(report)
    assert "rounding in matmul on hopper" in str(report)


@pytest.mark.wide
def test_a_sweep_finds_where_a_half_accumulator_overflows():
    def gram(x):
        rows = x.reshape(1, 16)
        return sf.matmul(rows, rows.T, accumulate=half, dtype=float32, tensor_core="turing")

    result = sweep(gram, (8, 200), shape=16, max_ulp=2**15)
    assert 50 < result.safe[0][1] < 75  # sixteen squares of 64 overflow


def test_tune_widens_a_half_accumulator_and_keeps_the_unit():
    (a, b), out = factors(256), np.zeros((2, 2), float32)
    tuned = tune(product[1], a, b, out, max_ulp=500, accumulate=half, tensor_core="volta")
    assert [(edit.kind, edit.op) for edit in tuned.edits] == [("widen", "mma")]
    results = []
    for name in ("volta", "hopper"):
        tuned(a, b, out, accumulate=half, tensor_core=name)
        assert_same_bits(out, wide_matmul(a, b, tensor_core=name) * float32(1 / 3))
        results.append(out.tobytes())
    assert results[0] != results[1]


def test_tune_leaves_the_operands_of_a_unit_narrow():
    @sf.kernel
    def scaled(a, b):
        return sf.mma(a * 1.1, b, tensor_core="ampere")

    a, b = map(tile, factors(16))
    with pytest.raises(TuneError, match="no edit takes mma off the ampere tensor core") as caught:
        tune(scaled, a, b)
    assert "mma" not in [edit.op for edit in caught.value.best.edits]


def test_compare_sets_generations_beside_the_chain():
    a, b = factors(64)
    table = compare(wide_matmul, a, b, dtypes=[half, float32], tensor_cores=["volta", "hopper"])
    assert [*table] == [
        *(("half", None, name) for name in (None, "volta", "hopper")),
        *(("float32", None, name) for name in (None, "hopper")),
    ]
    for (dtype, _, name), report in table.items():
        x, y = (v.astype(dtype) for v in (a, b))
        assert_figures(report, wide_matmul(x, y, tensor_core=name), exact(a, b))
    assert table[half, "volta"].max_ulp > table[half, "hopper"].max_ulp
    assert table[half] is table[half, None] is table["half", None, None]
    assert [*table.left_out] == [("float32", None, "volta")]
    with pytest.raises(KeyError, match="does not multiply float32"):
        table[float32, "volta"]
    _, chain, volta, *_, last = str(pickle.loads(pickle.dumps(table))).splitlines()
    assert "FMA chain" in chain
    assert "volta" in volta
    assert last.startswith("Left out: a volta")


@pytest.mark.wide
def test_compare_leaves_out_by_the_types_that_are_multiplied():
    def narrowing(a, b, accumulate, tensor_core):
        x, y = (sf.astype(v, float8_e4m3fn) for v in (a, b))
        return wide_matmul(x, y, accumulate=accumulate, tensor_core=tensor_core)

    table = compare(narrowing, *factors(8), dtypes=[half], accumulators=[half], tensor_cores="all")
    assert [name for *_, name in table] == [None, "ada", "hopper", "blackwell"]
    assert [name for *_, name in table.left_out] == ["volta", "turing", "ampere"]


def refuses_units(a, b, tensor_core):
    if tensor_core:
        raise TypeError("its own error")
    return a


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        (sf.matmul, {"tensor_cores": "hopper"}, "list or tuple of generations"),
        (sf.matmul, {"tensor_cores": []}, "list or tuple of generations"),
        (sf.matmul, {"tensor_cores": ["pascal"]}, "not 'pascal'"),
        (sf.matmul, {"tensor_core": "all"}, "takes tensor_cores='all'"),
        (sf.matmul, {"tensor_cores": "all", "tensor_core": "ada"}, "not both"),
        (lambda a, b: a, {"tensor_cores": "all"}, "must take tensor_core="),
        (refuses_units, {"tensor_cores": "all"}, "its own error"),
    ],
)
def test_a_bad_comparison_of_tensor_cores(function, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(function, *factors(4), **keywords)
