"""The rewrites of the IR: what each one removes, and what it must leave."""

import inspect
import re

import numpy as np
import pytest

import simdfrag as sf
from simdfrag import Array, Tile, float32, half, int32
from simdfrag.ir.builder import Builder
from simdfrag.ir.dtypes import FLOAT32, HALF, INT64
from simdfrag.ir.dump import fingerprint
from simdfrag.ir.nodes import Location, Node
from simdfrag.ir.passes.lower import lower
from simdfrag.ir.passes.rewrite import Rewriter

HALVES, SINGLES, INTEGERS = (np.zeros(4, dtype) for dtype in (half, float32, int32))


def traced(function, *args):
    return function._specialize(args, {})[0].function


def kernel_ops(function, *args):
    """The ops that are left of a kernel, constants aside."""
    nodes = lower(traced(sf.kernel(function), *args)).nodes()
    return [node.op for node in nodes if node.op != "const"]


def lowered(function, *args, **options):
    return lower(traced(sf.program(function, **options), *args))


def named(op, nodes):
    return [node for node in nodes if node.op == op]


def accesses(function):
    """For each loop, what is known of the loads and stores directly in it."""
    return [
        [node.attr.value for node in loop.body if node.op in ("load", "store")]
        for loop in named("loop", function.nodes())
    ]


@pytest.mark.parametrize("x", [HALVES, SINGLES, INTEGERS], ids=lambda x: x.dtype.name)
def test_a_constant_is_one_scalar_of_the_lanes_type(x):
    constant, add = lower(traced(sf.kernel(lambda x: x + 3), x)).body
    assert (constant.dtype.numpy, constant.shape, constant.constant) == (x.dtype, (), 3)
    assert add.args[1] is constant


def test_equal_lanes_become_a_broadcast_scalar():
    def fill(out):
        out.store(0, Array[half, 4].full(7))
        out.store(4, Array[half, 2]([0.0, -0.0]))

    same, different = (store.args[1] for store in named("store", lowered(fill, HALVES).body))
    assert (same.op, same.shape, same.args[0].constant.tolist()) == ("broadcast", (4,), 7)
    assert np.signbit(different.constant).tolist() == [False, True]


def test_a_cast_is_made_only_where_needed():
    builder = Builder()
    one = builder.number(1, HALF)
    assert builder.cast(one, HALF) is one
    assert builder.cast(one, FLOAT32).op == builder.cast(one, HALF, saturate=True).op == "cast"
    assert kernel_ops(lambda x, y: x + y, HALVES, HALVES) == ["add"]
    assert kernel_ops(lambda x, y: x + y, HALVES, SINGLES) == ["cast", "add"]


def test_a_round_trip_goes_only_if_it_loses_nothing():
    assert kernel_ops(lambda x: x.astype(float32).astype(half), HALVES) == []
    assert kernel_ops(lambda x: x.astype(half).astype(float32), SINGLES) == ["cast", "cast"]
    assert kernel_ops(lambda x: x.astype(float32).astype(int32), INTEGERS) != []
    assert kernel_ops(lambda x: x.bitcast(int32).bitcast(float32), SINGLES) == []


def test_substitution_copies_only_what_is_within():
    old, new = Builder(), Rewriter()
    i, j = (Node("param", (), INT64, (), None, old.loc) for _ in range(2))
    outside = old.lanewise("negative", [i], INT64)
    square = old.lanewise("multiply", [i, i], INT64)
    total = old.lanewise("mac", [square, square, outside], INT64)
    copy = new.substitute(total, {i: j}, {square, total})
    (product,) = named("multiply", new.blocks[0])
    assert (product.args, copy.args) == ((j, j), (product, product, outside))
    assert (square.args, outside.args) == ((i, i), (i,))


@pytest.mark.parametrize(
    ("dtype", "compute", "expected"),
    [
        (half, lambda c: (c(2048) + 1) - 2048, 0),
        (half, lambda c: c(45) * 47 - 2112, 4),
        (half, lambda c: sf.mac(c(3), 683, 2**-20), 2050),
        (half, lambda c: c(-1) * 0, -0.0),
        (half, lambda c: c(60000) * 2, np.inf),
        (sf.int8, lambda c: c(127) + 1, -128),
        (int32, lambda c: c(7) // 0, 0),
    ],
)
def test_constants_fold_with_the_arithmetic_of_their_type(dtype, compute, expected):
    def constant(value):  # sf.where keeps it traced, so only the folder can compute with it
        return sf.where(sf.program_id() == 0, dtype(value), dtype(value))

    def store(out):
        out.store(0, compute(constant))

    function = lowered(store, np.zeros(1, dtype))
    value = function.body[-1].args[1]
    assert (value.op, value.attr) == ("const", dtype(expected).tobytes())


IDENTITIES = [
    lambda x: x * 1,
    lambda x: 1 * x,
    lambda x: x / 1,
    lambda x: x - 0.0,
    lambda x: x + -0.0,
]
LOOKALIKES = [
    lambda x: x + 0,
    lambda x: x - -0.0,
    lambda x: 0 - x,
    lambda x: x * 0,
    lambda x: 1 / x,
    lambda x: x - x,
    lambda x: (x + 1) - 1,
]


@pytest.mark.parametrize("x", [HALVES, SINGLES], ids=lambda x: x.dtype.name)
def test_float_identities_go_and_their_lookalikes_stay(x):
    assert [kernel_ops(function, x) for function in IDENTITIES] == [[]] * len(IDENTITIES)
    assert all(kernel_ops(function, x) for function in LOOKALIKES)


def test_integer_identities_go():
    assert kernel_ops(lambda x: ~~((((0 + x - 0) * 1 // 1) | 0) ^ 0) << 0 >> 0, INTEGERS) == []
    assert kernel_ops(lambda x: 0 - x, INTEGERS) == ["subtract"]
    assert kernel_ops(lambda x: 1 // x, INTEGERS) == ["floor_divide"]


def test_simplification_changes_no_bit_of_any_half(target):
    functions = IDENTITIES + LOOKALIKES
    x = np.arange(1 << 16, dtype=np.uint16).view(half)
    results = sf.kernel(lambda x: [function(x) for function in functions])(x)
    for function, result in zip(functions, results, strict=True):
        with np.errstate(all="ignore"):
            expected = function(x)
        numbers = ~np.isnan(expected)
        assert np.array_equal(np.isnan(result), ~numbers)
        assert result[numbers].tobytes() == expected[numbers].tobytes()


def test_a_common_subexpression_is_computed_once():
    assert kernel_ops(lambda x: (x + 2) * (x + 2), HALVES) == ["add", "multiply"]
    assert kernel_ops(lambda x, y: (x - y) * (y - x), HALVES, HALVES).count("subtract") == 2
    assert kernel_ops(lambda x: (x * 0.0, x * -0.0), HALVES) == ["multiply", "multiply"]


def test_memory_and_carries_are_read_again_after_a_write():
    def twice(x, y):
        total = sf.Carry(half(0))
        for _ in range(2):
            total.value += x[0]
            y[0] = total.value  # y may be x

    body = lowered(twice, HALVES, HALVES).body
    order = [node.op for node in body if node.op in ("get", "set", "load", "store")]
    assert order == ["get", "load", "set", "get", "store"] * 2


def test_a_value_is_shared_into_a_loop_but_not_out_of_it():
    def both_ways(out, a, n):
        out[0] = a - 3
        with sf.when(n > 0):  # may not run
            out[1] = (a - 3) * (a / 5)
        out[2] = a / 5

    function = lowered(both_ways, SINGLES, float32(1), 1)
    assert len(named("subtract", function.nodes())) == 1
    assert (len(named("divide", function.nodes())), len(named("divide", function.body))) == (2, 1)


def test_dead_values_carries_scratch_and_loops_go():
    def wasteful(x):
        sf.scratch(half, 8)
        unread = sf.Carry(half(0))
        for i in sf.range(x.shape[0]):
            unread.value += sf.sqrt(x[i])
        x[0] = 1

    assert {node.op for node in lowered(wasteful, HALVES).nodes()} == {"const", "store"}


def test_an_unused_gather_stays_because_it_can_fail():
    def probe(table, row):
        sf.gather(table, row, lanes=2)

    assert len(named("gather", lowered(probe, HALVES.reshape(2, 2), 5).nodes())) == 1


def test_lowering_leaves_the_trace_as_it_was():
    @sf.program
    def wasteful(x):
        for i in sf.range(x.shape[0]):
            x[i] = (x[i] * 1, x[i] + 2)[0]

    before = wasteful.ir(HALVES)
    assert wasteful.ir(HALVES, lowered=True) != before == wasteful.ir(HALVES)


def copier(index):
    def copy(x, out):
        for i in sf.range(0, out.shape[0], 8):
            out.store(i, x.load(index(i, x), 8, fill=-1))

    return copy


@pytest.mark.parametrize(
    ("index", "load"),
    [
        (lambda i, x: i, "direct"),
        (lambda i, x: 3 * i + x.shape[0] // 2 - 1, "direct"),
        (lambda i, x: sf.program_id(), "direct"),
        (lambda i, x: 100 - i, "checked"),
        (lambda i, x: i * i, "checked"),
        (lambda i, x: i * x.shape[0], "checked"),
        (lambda i, x: i * 2**50, "checked"),
        (lambda i, x: x[0], "checked"),
    ],
)
def test_an_inner_loop_drops_the_checks_of_steadily_rising_indices(index, load):
    interior, edge = accesses(lowered(copier(index), INTEGERS, INTEGERS))
    assert (interior[-2:], edge[-2:]) == ([load, "direct"], ["checked", "checked"])


def test_only_the_innermost_loop_is_split():
    def nested(x):
        for i in sf.range(4):
            x[i] = 0
            for j in sf.range(4):
                x[j] = 1
        with sf.when(x[0] > 0):
            x[0] = 2

    assert accesses(lowered(nested, HALVES)) == [["checked"], ["direct"], ["checked"], ["checked"]]


def test_an_unchecked_loop_is_still_split_on_whether_it_is_contiguous():
    function = lowered(copier(lambda i, x: i), HALVES, HALVES, bounds_check=False)
    assert accesses(function) == [["direct", "direct"], ["inside", "inside"]]


def test_a_split_loop_meets_both_edges_at_every_length(target):
    @sf.program
    def shifted(x, out, shift):
        copier(lambda i, x: i + shift)(x, out)

    for length in range(26):
        for shift, stride in [(0, 1), (-3, 1), (5, 1), (30, 1), (0, 2)]:
            x, out = np.arange(80, dtype=int32)[::stride][:length], np.full(30, -7, int32)
            shifted[1](x, out[:21], shift)
            expected = [x[i] if 0 <= i < length else -1 for i in range(shift, shift + 21)]
            assert out.tolist() == expected + [-7] * 9


def test_indices_and_offsets_have_64_bits(target, tmp_path, pytestconfig):
    if target == "cuda" and pytestconfig.getoption("emulate_cuda"):
        pytest.skip("needs a real GPU, to copy 8 GiB to")

    @sf.program
    def move(x, row, column):
        for i in sf.range(column, column + 12, 8):
            x.store((row, i), x.load((row - 1, i), 8) + 1)

    width = 2**32 + 12  # the file is sparse, and only a few pages of it are touched
    x = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(2, width))
    (tmp_path / "sparse").unlink()
    x[0, -12:] = np.arange(12)
    move[1](x, 1, 2**32)
    assert x[1, -13:].tolist() == list(range(13))
    assert not x[:, :32].any()


def test_the_dump_reads_as_code():
    @sf.program
    def total(x, n):
        for i in sf.range(n):
            x.store(i, Array[half, 2]([1, 2]))

    first = inspect.getsourcelines(total)[1]
    lines = [re.sub(r" +#", " #", line) for line in total.ir(HALVES, 3, lowered=True).splitlines()]
    assert lines[0] == "def total(%0: half array of rank 1, %1: int64):"
    assert [re.sub(r"%\d+", "%", line) for line in lines[-3:]] == [
        f"    for % in loop(%, %): # test_ir.py:{first + 2}",
        f"        %: half[2] = const([1.0 2.0]) # test_ir.py:{first + 3}",
        f"        store(%, %, %, checked) # test_ir.py:{first + 3}",
    ]


def test_a_fingerprint_ignores_names_and_lines_but_no_constant():
    def of(function):
        return fingerprint(traced(sf.kernel(function), HALVES))

    def scale(y):
        return y * 0.0

    assert of(scale) == of(lambda x: x * 0.0) != of(lambda x: x * -0.0)


def test_every_lowered_node_knows_its_python_line():
    def busy(x, out):
        total = sf.Carry(Tile[float32, 2, 2].zeros())
        for i in sf.range(0, x.shape[1], 16):
            tile = sf.exp(x.load((0, i), (2, 16)))
            total.value = sf.mma(tile, tile.T, total.value)
        for i in sf.range(out.shape[0]):
            out[i] = total.value.sum().astype(sf.bfloat16)

    nodes = list(lowered(busy, HALVES.reshape(2, 2), np.zeros(2, sf.bfloat16)).nodes())
    source, first = inspect.getsourcelines(busy)
    lines = {Location(__file__, first + offset) for offset in range(1, len(source))}
    assert {node.loc for node in nodes} == lines
    for op, text in {"lookup": "sf.exp", "mac": "sf.mma", "right_shift": "bfloat16"}.items():
        assert {text in node.loc.text for node in named(op, nodes)} == {True}
