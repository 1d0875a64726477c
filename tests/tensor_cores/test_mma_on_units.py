"""`sf.mma(tensor_core=)` against the oracle, on the cases that the recordings miss."""

import itertools
import math

import numpy as np
import pytest
from oracles.tensor_cores import Oracle, solved, split
from support import assert_same_bits, bits, emulation
from support.layouts import relaid
from support.unit_cases import cases, subnormal_case
from support.units import ARCHS, DISTINCT, REAL, TYPES, UNITS, tiered

import simdfrag as sf
from simdfrag import Tile, float32, half

QUICK = ["hopper-f16-f32", "hopper-bf16-f32"]


def tile(x):
    return Tile[(x.dtype, *x.shape)](x)


@pytest.mark.parametrize("name", tiered(UNITS, QUICK))
def test_arrays(target, name):
    operands, expected = solved(UNITS[name])
    assert_same_bits(UNITS[name].mma(*operands), expected)


@pytest.mark.parametrize("name", tiered(DISTINCT, ["volta-f16-f16"], DISTINCT[::2]))
def test_chains_of_every_kind_of_length(name):
    """The tiled program takes 64 products at a time, and each tile chooses its path anew."""
    unit = UNITS[name]
    for k in (1, unit.length - 1, unit.length, unit.length + 1, 64, 131):
        operands, expected = solved(unit, 3, k, 4)
        assert_same_bits(unit.mma(*operands), expected, f"k = {k}")


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTINCT)
def test_many_more_cases(name):
    unit = UNITS[name]
    for seed in range(1, 5):
        operands = cases(unit, 16, None, 33, seed)
        expected = Oracle(unit).mma(*operands)
        for target in sf.targets():
            with sf.target(target):
                assert_same_bits(unit.mma(*operands), expected, f"seed {seed} on {target}")


@pytest.mark.parametrize("generation", ARCHS)
def test_a_subnormal_has_the_least_exponent_of_its_type(generation):
    *operands, expected = subnormal_case()
    unit = UNITS[f"{generation}-f16-f32"]
    assert_same_bits(Oracle(unit).mma(*operands), expected)
    with sf.target("reference"):
        assert_same_bits(unit.mma(*operands), expected)


@pytest.mark.parametrize("name", tiered(UNITS, ["ampere-tf32-f32"], ["ada-f8-f16"]))
def test_tiles_eagerly_and_in_a_kernel(name):
    unit = UNITS[name]
    operands, expected = solved(unit, 3, unit.length + 1, 5)
    kernel = sf.kernel(lambda a, b, c: unit.mma(a, b, c))
    for *matrices, result in zip(*operands, expected, strict=True):
        assert_same_bits(unit.mma(*map(tile, matrices)), result, "eagerly")
        assert_same_bits(kernel(*map(tile, matrices)), result, "in a kernel")


@pytest.mark.wide
def test_batch_axes_broadcast_in_any_layout():
    unit, rng = UNITS["hopper-f16-f32"], np.random.default_rng(0)
    a, b, c = cases(unit, 3, 19, 4)
    a, b, c = a[:6].reshape(2, 1, 3, 3, 19), b[8:11], c[10:12].reshape(2, 1, 3, 4)
    expected = Oracle(unit).mma(a, b, c)
    assert expected.shape == (2, 2, 3, 3, 4)
    assert_same_bits(unit.mma(*(relaid(rng, x) for x in (a, b, c))), expected)
    out = np.empty_like(expected[:, :1])
    assert sf.mma(a, b, 1.5, tensor_core="hopper", out=out) is out
    assert_same_bits(out, Oracle(unit).mma(a, b, 1.5))


def test_the_result_may_replace_the_accumulator():
    (a, b, c), expected = solved(UNITS["hopper-f16-f32"])
    sf.mma(a, b, c := c.copy(), tensor_core="hopper", out=c)
    assert_same_bits(c, expected)


# Tiles in a program


@sf.program
def products(a, b, c, out, *, shape, warps, generation, staged):
    """`staged` takes the factors through scratch, with b transposed there."""
    sf.use_warps(warps)
    (m, k, n), i = shape, sf.program_id(0)
    left, right = a.load((i, 0, 0), (m, k)), b.load((i, 0, 0), (k, n))
    if staged:
        rooms = sf.scratch(a.dtype, (m, k)), sf.scratch(b.dtype, (n, k))
        for room, x in zip(rooms, (left, right.T), strict=True):
            room.store((0, 0), x, bounds_check=False)
        left = rooms[0].load((0, 0), (m, k), bounds_check=False)
        right = rooms[1].load((0, 0), (n, k), bounds_check=False).T
    out.store((i, 0, 0), sf.mma(left, right, c.load((i, 0, 0), (m, n)), tensor_core=generation))


def check_program(unit, shape, warps=1, staged=False):
    __tracebackhide__ = True
    operands, expected = solved(unit, *shape)
    out = np.zeros_like(expected)
    options = {"shape": shape, "warps": warps, "generation": unit.generation, "staged": staged}
    products[len(out)](*operands, out, **options)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("name", tiered(UNITS, wide=["hopper-tf32-f32", "turing-f16-f16"]))
def test_a_program(target, name):
    check_program(UNITS[name], (5, UNITS[name].length + 3, 35))


# Shapes that are under an instruction's, over it and ragged, with more warps than have work.
PROGRAMS = [
    ((3, 5, 2), 1, False),
    ((17, 19, 9), 2, False),
    ((1, 33, 20), 8, False),
    ((5, 24, 41), 4, True),
    ((16, 32, 16), 2, True),
]
ON_CARDS = [(name, *program) for name in REAL for program in PROGRAMS]
CHOSEN = {
    "volta-f16-f32": 1, "volta-f16-f16": 3, "turing-f16-f32": 4, "turing-f16-f16": 0,
    "ampere-tf32-f32": 4, "ada-bf16-f32": 2, "hopper-f16-f16": 3, "blackwell-tf32-f32": 1,
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "shape", "warps", "staged"),
    tiered(ON_CARDS, wide=[(name, *PROGRAMS[i]) for name, i in CHOSEN.items()]),
    ids=str,
)
def test_a_program_on_its_own_card(name, shape, warps, staged):
    with emulation.installed(ARCHS[UNITS[name].generation]) as gpu, sf.target("cuda"):
        check_program(UNITS[name], shape, warps, staged)
        assert gpu.counters()[-1].mmas


@pytest.mark.parametrize(
    ("shape", "warps", "staged"), tiered(PROGRAMS, wide=PROGRAMS[1:2]), ids=str
)
def test_a_program_on_another_card(emulated_gpu, shape, warps, staged):
    with sf.target("cuda"):
        check_program(UNITS["hopper-bf16-f32"], shape, warps, staged)


# Which cards run the real instruction

PAIRS = [*itertools.product([*ARCHS.values(), 60, 86, 120], UNITS)]
OWN = [(ARCHS[unit.generation], name) for name, unit in UNITS.items()]
OTHERS = [(89, "ampere-f16-f32"), (100, "hopper-tf32-f32"), (75, "volta-f16-f16")]


@pytest.mark.parametrize(
    ("arch", "name"),
    tiered(
        [pair for pair in PAIRS if pair in OWN + OTHERS or pair[1].endswith("-f16-f32")],
        [(90, "hopper-f16-f32")],
        [*OTHERS, (89, "ada-f8-f32"), *(pair for pair in OWN if pair[1] in REAL)],
    ),
)
def test_only_the_cards_own_generation_is_real_and_never_float8(arch, name):
    unit = UNITS[name]
    operands, expected = solved(unit)
    with emulation.installed(arch) as gpu, sf.target("cuda"):
        assert_same_bits(unit.mma(*operands), expected)
        is_own = ARCHS[unit.generation] == {86: 80, 120: 100}.get(arch, arch)
        assert {bool(launch.mmas) for launch in gpu.counters()} == {is_own and name in REAL}


# The cases are hard enough


class Saturating(Oracle):
    def overflow(self, value):
        return math.copysign(self.largest, value)


class Normalising(Oracle):
    def product(self, a, b):
        value, exponent = super().product(a, b)
        return value, exponent if exponent is None else split(float(value), -math.inf)[1]


def changed(field, change):
    return lambda unit: Oracle(unit._replace(**{field: change(getattr(unit, field))}))


WRONG_MODELS = {
    "L doubled": changed("length", lambda x: 2 * x),
    "saturation": Saturating,
    "normalised products": Normalising,
    "one more bit": changed("fraction", lambda x: x + 1),
    "a higher floor": changed("floor", lambda x: x + 1),
    "a lower floor": changed("floor", lambda x: x - 1),
}


def can_show(model, unit):
    """No product of narrow types reaches float32's limits, and no float8 one the floor's cut."""
    is_wide = unit.inputs in ("bf16", "tf32")
    if "floor" in model:
        return is_wide or unit.inputs == unit.sums
    return model != "saturation" or is_wide or unit.sums == "f16"


@pytest.mark.parametrize(
    ("model", "name"),
    tiered(
        [
            (model, name)
            for model in WRONG_MODELS
            for name in DISTINCT
            if can_show(model, UNITS[name])
        ],
        [(model, "hopper-bf16-f32") for model in WRONG_MODELS],
    ),
)
def test_a_wrong_model_fails(model, name):
    """So `test_arrays` would fail if the product were that model."""
    operands, expected = solved(UNITS[name])
    wrong = WRONG_MODELS[model](UNITS[name])
    kinds = zip(*operands, expected, strict=True)
    assert any((bits(wrong.mma(a, b, c)) != bits(d)).any() for a, b, c, d in kinds)


def test_some_sums_pass_32_bits_in_units_of_the_cut():
    unit = UNITS["hopper-f16-f32"]
    operands, results = solved(unit, 3, unit.length, 4)
    has_exponent_zero = [((abs(x) >= 1) & (abs(x) < 2)).all(axis=(1, 2)) for x in operands]
    sums = results[np.all(has_exponent_zero, axis=0)] * 2**unit.fraction
    assert sums.min() < -(2**31)
    assert sums.max() > 2**31


# Bad input

NAMES = {"f16": "half", "bf16": "bfloat16", "tf32": "float32 (as tf32)", "f8": "float8"}
CALLS = {
    "arrays": lambda a, b, c, name: sf.mma(a, b, c, tensor_core=name),
    "tiles": lambda a, b, c, name: sf.mma(*map(tile, (a, b, c)), tensor_core=name),
    "matmul": lambda a, b, c, name: sf.matmul(a, b, accumulate=c.dtype, tensor_core=name),
    "linear": lambda a, b, c, name: sf.linear(a, b, accumulate=c.dtype, tensor_core=name),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("generation", ARCHS)
def test_a_pair_that_is_lacking_is_refused_with_those_there_are(generation, call):
    own = [unit for unit in UNITS.values() if unit.generation == generation]
    known = {(*two, u.total) for u in own for two in itertools.product(u.types, repeat=2)}
    pairs = {f"{NAMES[u.inputs]} into {'half' if u.sums == 'f16' else 'float32'}" for u in own}
    inputs = [*dict.fromkeys(TYPES.values()), np.dtype(float), np.dtype(np.int8)]
    factors = [*zip(inputs, inputs, strict=True), *itertools.pairwise(inputs)]
    for (left, right), total in itertools.product(factors, (half, float32, sf.bfloat16, float)):
        if (types := (left, right, np.dtype(total))) not in known:
            with pytest.raises(TypeError, match=f"{generation} tensor core does not") as refusal:
                CALLS[call](*(np.ones((2, 2), dtype) for dtype in types), generation)
            assert {*str(refusal.value).partition("; it has ")[2].split(", ")} == pairs


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", ["Hopper", "h100", "", 90, True, False])
def test_an_unknown_generation_is_refused(name, call):
    x = np.ones((2, 2), half)
    with pytest.raises(ValueError, match=f"one of 'volta', .*'blackwell', not {name!r}"):
        CALLS[call](x, x, x, name)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(4,), (4, 2), (2,)], "use sf.matmul for vectors"),
        ([(2, 4), (5, 2), (2, 2)], "the inner lengths 4 and 5 differ"),
        ([(2, 2, 4), (3, 4, 2), (2, 2)], "do not broadcast"),
        ([(2, 4), (4, 2), (2, 3)], "accumulator of mma must fit"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, cause):
    with pytest.raises(ValueError, match=cause):
        sf.mma(*(np.ones(shape, half) for shape in shapes), tensor_core="ada")


def test_an_accumulator_is_taken_as_any_other_array_is(emulated_gpu):
    a = np.ones((2, 2), half)
    with sf.target("reference"):
        assert sf.mma(a, a, [1.0, 2.0]).tolist() == [[3, 4], [3, 4]]
        with pytest.raises(TypeError, match="unsupported element type"):
            sf.mma(a, a, None)
    there = sf.cuda.to_device(a)
    with pytest.raises(TypeError, match="to_device"):
        sf.mma(there, there, a)
