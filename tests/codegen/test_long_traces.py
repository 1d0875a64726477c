"""A long trace is many short C functions, which is what keeps its compile time in proportion."""

import re

import numpy as np
import pytest
from long_traces import TRACES
from support import assert_same_bits, later, on_every_target, only, random_programs

import simdfrag as sf
from simdfrag.backends.cpu import loader
from simdfrag.codegen import groups, parts
from simdfrag.ir.passes import lower


@pytest.fixture
def all_long(monkeypatch):
    """Treats even a few nodes as a long function."""
    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(lower, "MAX_EXPANDED", 3)
    for module in (groups, parts):
        monkeypatch.setattr(module, "LONG_BLOCK", 5)
        monkeypatch.setattr(module, "MAX_WEIGHT", 40)


def run(function, arguments):
    if isinstance(function, sf.Kernel):
        return function(*arguments)
    out = arguments[-1].copy()
    function[1](*arguments[:-1], out)
    return out


def statements(name, share, target):
    """The number in each function of the source."""
    make, most = TRACES[name]
    function, arguments = make(round(most * share))
    text = function.source(*arguments, target=target)
    return [body.count(";") for body in re.findall(r"(?ms)\) \{$(.*?)^\}$", text)]


@pytest.mark.parametrize("name", only(["bfloat16_macs", "loads"], TRACES))
def test_a_function_is_short_and_the_source_grows_with_the_trace(name):
    share = {"sums": 0.15, "products": 0.15, "bfloat16_macs": 0.3, "index_chain": 1}.get(name, 0.5)
    counts = statements(name, share, "avx2")
    assert max(counts) < 2500
    assert sum(counts) < (10 if name == "bfloat16_macs" else 40) * 10_000 * share


@pytest.mark.wide
@pytest.mark.parametrize("name", ["float8_adds", "loads"])
def test_the_same_holds_for_a_gpu(name):
    assert max(statements(name, 1, "sm_60")) < 2500


def test_an_op_is_spelled_out_only_so_often():
    function, arguments = TRACES["bfloat16_macs"][0](300)
    assert 0 < function.source(*arguments, target="scalar").count("sf_multiply_f64") < 60


def test_long_index_arithmetic_needs_no_recursion():
    function, (x, out) = TRACES["index_chain"][0](1200)
    assert_same_bits(run(function, (x, out)), x)


@pytest.mark.usefixtures("all_long")
@pytest.mark.parametrize("name", only([], TRACES))
def test_parts_give_the_same_bits(name):
    function, arguments = TRACES[name][0](6)
    assert "_part" in function.source(*arguments, target="avx2")
    on_every_target(lambda: run(function, arguments))


@pytest.mark.usefixtures("all_long")
@pytest.mark.parametrize(
    "seed",
    [
        0,
        *map(later, range(2, 4)),
        *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 100)),
    ],
)
def test_random_programs_in_parts(seed):
    on_every_target(random_programs.launcher(seed))
    with sf.target("reference"):
        kernel, arguments = random_programs.make_kernel(seed)
    if seed:
        on_every_target(lambda: kernel(*arguments))


@pytest.mark.wide
@pytest.mark.usefixtures("all_long")
def test_scalars_tables_and_parameters_reach_the_parts_of_a_kernel():
    @sf.kernel
    def mixed(x, y, unused, scale):
        gain = sf.exp(scale.astype(sf.half)) * 3
        return x, sf.tanh(x * gain) + y, (x < y) ^ (x > gain), sf.where(x < y, gain, gain)

    x, y = np.random.default_rng(0).standard_normal((2, 99)).astype(sf.half)
    assert "_part" in mixed.source(x, y, y, np.float32(0.5), target="avx2")
    on_every_target(lambda: mixed(x, y, y, np.float32(0.5)))


@pytest.mark.wide
@pytest.mark.usefixtures("all_long")
def test_a_bad_gather_in_a_part_ends_the_launch(target):
    function, (table, rows, out) = TRACES["gathers"][0](5)
    rows[4] = 7
    with pytest.raises(IndexError, match=r"index 7 .*long_traces\.py"):
        function[1](table, rows, out)
    assert not out.any()


@pytest.mark.wide
@pytest.mark.usefixtures("all_long", "emulated_gpu")
@pytest.mark.parametrize("name", ["bfloat16_macs", "loads_in_a_loop", "products", "gathers"])
def test_parts_on_a_gpu(name):
    function, arguments = TRACES[name][0](5)
    with sf.target("reference"):
        expected = run(function, arguments)
    with sf.target("cuda"):
        assert_same_bits(run(function, arguments), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRACES)
def test_the_longest_traces_run(name):
    make, most = TRACES[name]
    function, arguments = make(most)
    with sf.target("reference"):
        expected = run(function, arguments)
    assert_same_bits(run(function, arguments), expected)
