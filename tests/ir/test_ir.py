"""The IR: its kinds of node, and what each rewrite removes and must leave."""

import functools
import inspect
import re

import numpy as np
import pytest
from support import assert_same_bits, normal, on_every_target

import simdfrag as sf
from simdfrag import Array, Tile, float32, half, int32
from simdfrag.accuracy.shadow.losses import OWN
from simdfrag.accuracy.shadow.steps import Steps
from simdfrag.accuracy.shadow.widening import Form, widen
from simdfrag.codegen.cpu import c
from simdfrag.codegen.cuda import cu
from simdfrag.ir import kinds
from simdfrag.ir.builder import Builder
from simdfrag.ir.dtypes import FLOAT32, HALF, INT64
from simdfrag.ir.dump import fingerprint
from simdfrag.ir.eval.interpreter import run_program
from simdfrag.ir.nodes import Access, Function, Location, Node
from simdfrag.ir.ops import OPS, Native
from simdfrag.ir.passes.halves import shuffle_halves
from simdfrag.ir.passes.lower import lower
from simdfrag.ir.passes.rewrite import Rewriter
from simdfrag.ir.passes.simplify import Simplifier
from simdfrag.lang import trace as tracing
from simdfrag.lang.masks import tail_mask
from simdfrag.lang.traced import node_of
from simdfrag.targets import CPU_TARGETS, gpu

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
        (half, lambda k: (k(2048) + 1) - 2048, 0),
        (half, lambda k: k(45) * 47 - 2112, 4),
        (half, lambda k: sf.mac(k(3), 683, 2**-20), 2050),
        (half, lambda k: k(-1) * 0, -0.0),
        (half, lambda k: k(60000) * 2, np.inf),
        (sf.int8, lambda k: k(127) + 1, -128),
        (int32, lambda k: k(7) // 0, 0),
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


def test_a_value_is_shared_into_a_block_but_not_out_of_it():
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

    assert accesses(lowered(nested, HALVES)) == [["checked"], ["direct"], ["checked"]]


def test_a_loop_is_split_inside_a_branch_but_not_around_one():
    def inside(x, n):
        with sf.when(n > 0):
            for i in sf.range(n):
                x[i] = 0

    def around(x, n):
        for i in sf.range(n):
            x[i] = 0
            with sf.when(i > 0):
                x[i - 1] = 1

    assert accesses(lowered(inside, HALVES, 1)) == [["direct"], ["checked"]]
    assert accesses(lowered(around, HALVES, 1)) == [["checked"]]


def test_a_branch_keeps_only_what_is_needed_of_it():
    def branches(x, n):
        read, unread = sf.Carry(half(0)), sf.Carry(half(0))
        with sf.when(n > 0):
            unread.value = x[0]
        with sf.when(n > 1):
            unread.value = sf.sqrt(x[1])
            read.value = x[2]
        x[3] = read.value

    (branch,) = named("if", lowered(branches, HALVES, 1).nodes())
    assert [node.op for node in branch.body if node.op != "const"] == ["load", "set"]
    assert len(named("sqrt", traced(sf.program(branches), HALVES, 1).nodes())) == 1


def with_else(x, out):
    """No Python spelling fills the second block of an `if`, so this reaches into the trace."""
    i, trace = sf.program_id(), tracing.active("else")
    lanes, result = x.load(i, 20), sf.Carry(Array[int32, 20].zeros())
    branch = trace.branch(node_of(x[i] % 2 == 1))
    with trace.inside(branch.blocks[0]):
        result.value = lanes * 3 + 1
    with trace.inside(branch.blocks[1]):
        result.value = lanes * 3 - 1  # the product of the other block is not in scope
        sf.sqrt(lanes.astype(float32))
    out.store((i, 0), result.value)


def test_a_branch_runs_exactly_one_of_its_blocks(target):
    x, out = np.arange(24, dtype=int32), np.zeros((4, 20), int32)
    program = sf.program(with_else)
    program[4](x, out)
    assert out.tolist() == [(x[i : i + 20] * 3 + (1 if i % 2 else -1)).tolist() for i in range(4)]
    text = program.ir(x, out, lowered=True)
    assert re.search(r"^    if %\d+: .*^    else:$", text, re.MULTILINE | re.DOTALL)
    assert "sqrt" not in text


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


@sf.program
def every_kind(x, out, scale):
    """Between its trace and its lowered form, this has a node of every kind. Add a new one here."""
    row = sf.program_id()
    stash = sf.scratch(half, 16)
    total = sf.Carry(Array[half, 16].full(scale))
    for i in sf.range(0, x.shape[1], 16):
        x.prefetch((row, i + 16))
        lanes = sf.cos(x.load((row, i), 16))
        total.value += sf.where(tail_mask(x.shape[1] - i, 16), lanes, 0)
    with sf.when(row < sf.num_programs() - 1):
        stash.store(0, total.value[::-1])
    tile = sf.gather(x, Array[int32, 2]([1, 0]), lanes=16)
    product = sf.mma(tile, tile.T, Tile[float32, 2, 2].zeros()).sum()
    out[row, 0] = product + sf.dot(stash.load(0, 16), total.value)
    counts, places = sf.scratch(int32, 4), Array[int32, 2]([3, 0])
    counts.atomic_add(places, 1)
    stash.scatter(places, x[row, counts[places]])
    assert scale > 0
    if row == 1:
        return
    pair = product.astype(int32).bitcast(sf.uint32)
    odd = x.load((row, 0), 32)[1::2].bitcast(sf.uint16).astype(sf.uint32)
    swapped = ((odd * 3 << 8) >> 16).astype(sf.uint16).astype(sf.uint32) << 16
    out[row, 1] = sf.mac_pairs(pair, (odd | swapped).max(), product)


def every_kind_arguments():
    return [normal(0, (3, 40)), np.zeros((3, 2), float32), half(2)]


def every_kind_result(run):
    arguments = every_kind_arguments()
    with np.errstate(all="ignore"):
        run(arguments)
    return arguments[1]


def run_plain(function, grid, arrays):
    run_program(function, grid, [*map(np.asarray, arrays)])


def run_shadowed(function, grid, arrays):
    """With every loss switched on, the float64 run is the real one."""
    arrays = [*map(np.asarray, arrays)]
    stored = tuple(param.dtype if param.dtype.is_float else None for param in function.params)
    shadow = widen(Steps(function), Form(stored, switched=OWN))
    wide = [x.astype(float if dtype else x.dtype) for x, dtype in zip(arrays, stored, strict=True)]
    switch = [np.array(number, int32) for number in (-1, 0, OWN)]
    flags = [np.zeros(len(shadow.tricks), int32)] * bool(shadow.tricks)
    run_program(shadow.function, grid, [*wide, *switch, *flags])
    for place in function.written:
        arrays[place][...] = wide[place]


def test_the_sample_has_every_kind():
    function = traced(every_kind, *every_kind_arguments())
    lowered = shuffle_halves(lower(function, Native(simd=True)))
    used = {node.op for node in (*function.params, *function.nodes(), *lowered.nodes())}
    listed = {kind.name for section in kinds.SECTIONS.values() for kind in section}
    assert used - OPS.keys() == listed == kinds.KINDS.keys() - OPS.keys()
    assert listed.isdisjoint(OPS)


def test_each_node_has_the_operands_that_its_kind_names():
    function = traced(every_kind, *every_kind_arguments())
    for node in (*function.nodes(), *lower(function).nodes()):
        names = node.kind.operands.split()
        assert len(node.args) == len(names) or names[-1].startswith("*"), node.op
        memories = [i for i, arg in enumerate(node.args) if arg.op in ("array", "scratch")]
        variables = [i for i, arg in enumerate(node.args) if arg.op == "var"]
        assert (memories or [None], variables or [None]) == (
            [node.kind.memory],
            [node.kind.variable],
        ), node.op
        assert all(arg.kind.gives_value for arg in node.args)
        if node.kind.reads or node.kind.writes:
            assert memories or variables, node.op


def test_the_evaluator_the_generators_and_the_checker_agree_on_every_kind():
    function = traced(every_kind, *every_kind_arguments())
    expected = on_every_target(lambda: every_kind_result(lambda args: every_kind[3](*args)))
    assert np.isfinite(expected).all()
    lowered = shuffle_halves(lower(function))  # which the checker never sees
    for run, form in ((run_plain, function), (run_plain, lowered), (run_shadowed, function)):
        result = every_kind_result(functools.partial(run, form, (3, 1, 1)))
        assert_same_bits(result, expected, run.__name__)
    for record in CPU_TARGETS.values():  # also for the targets that cannot run here
        assert "if (" in c.generate(function, record, "every_kind").text
    assert "if (" in cu.generate(function, gpu(60)).text


def test_an_unknown_kind_cannot_be_emitted():
    for builder in (Builder(), Simplifier()):
        with pytest.raises(ValueError, match=r"'teleport' is not a kind of node.*ir/kinds\.py"):
            builder.emit("teleport", [], INT64, ())


@pytest.mark.parametrize("flags", [{}, {"blocks": 1}], ids=["value", "control"])
@pytest.mark.parametrize(
    "consume",
    [
        lambda function, x: run_plain(function, (1, 1, 1), [x]),
        lambda function, x: run_shadowed(function, (1, 1, 1), [x]),
        lambda function, x: c.generate(function, CPU_TARGETS["scalar"], "f"),
        lambda function, x: cu.generate(function, gpu(60)),
    ],
    ids=["evaluator", "checker", "c", "cuda"],
)
def test_a_new_kind_is_refused_by_whatever_has_no_rule_for_it(monkeypatch, consume, flags):
    monkeypatch.setitem(kinds.KINDS, "novel", kinds.Kind("novel", "x", "", **flags))
    builder = Builder()
    array, zero = Node("array", (), INT64, (), 1, builder.loc), builder.number(0, INT64)
    novel = builder.emit("novel", [zero], INT64, ())
    builder.emit("store", [array, novel, zero], INT64, (), Access.CHECKED)
    with pytest.raises(NotImplementedError, match="no rule for a node of the kind 'novel'"):
        consume(Function("f", [array], builder.blocks[0], []), np.zeros(1, np.int64))


def test_a_function_knows_which_parameters_it_writes():
    def move(source, n, always, hinted, sometimes):
        stash = sf.scratch(half, 4)
        stash[0] = always[0] = source[0]
        hinted.prefetch(0)
        for i in sf.range(n):
            with sf.when(i > 2):
                sometimes[i] = stash[0]

    assert traced(sf.program(move), HALVES, 1, HALVES, HALVES, HALVES).written == (2, 4)
    assert traced(sf.kernel(lambda x: x + 1), HALVES).written == ()
