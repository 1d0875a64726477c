"""`sf.debug`: real values, the same bits, and the mistakes that it reports."""

import io
import pdb
import sys

import numpy as np
import pytest
from support import Library, assert_same_bits, conformance, later, normal

import simdfrag as sf
from simdfrag import Array, half, int32
from simdfrag.backends import choice

torch = Library("torch")


@pytest.fixture(autouse=True)
def debugging():
    with sf.debug():
        yield


def test_print_shows_values_in_order(capsys):
    @sf.program
    def show(x, gain):
        lanes = x.load(2 * sf.program_id(), 2)
        print(sf.program_id(), lanes, lanes.sum(), f"{x[0] * gain:.2f}", 2**-gain, lanes.tolist())
        with sf.when(sf.program_id() == 1): print("second")  # noqa: E701  # fmt: skip

    show[2](np.array([1, 2, 4], half), 3)
    assert capsys.readouterr().out.splitlines() == [
        "0 Array[half, 2]([1.0, 2.0]) 3.0 3.00 0.125 [1.0, 2.0]",
        "1 Array[half, 2]([4.0, 0.0]) 4.0 3.00 0.125 [4.0, 0.0]",
        "second",
    ]


def test_pdb_steps_through_a_program():
    typed, shown = io.StringIO("p total\nnext\nnext\np total\ncontinue\n"), io.StringIO()

    @sf.program
    def stepped(x):
        total = x[0] + 1
        pdb.Pdb(stdin=typed, stdout=shown, nosigint=True, readrc=False).set_trace()
        with sf.when(total < 0):
            total = total * 100
        total = total * 2
        total = total + 0
        total = total + 0

    hook = sys.gettrace()
    try:
        stepped[1](np.ones(1, half))
    finally:
        sys.settrace(hook)
    assert "float16(2.0)" in shown.getvalue()
    assert "float16(200" not in shown.getvalue()
    assert shown.getvalue().count("(Pdb)") == 5


def test_assert_in_a_kernel():
    @sf.kernel
    def root(x):
        assert sf.all(x >= 0)
        return sf.sqrt(x)

    assert root(np.array([[4, 9]], half)).tolist() == [[2, 3]]
    with pytest.raises(AssertionError):
        root(np.array([4, -9], half))


def test_a_result_may_not_look_across_an_array():
    with pytest.raises(sf.TraceError, match="one element at a time"):
        sf.kernel(lambda x: x - x.max())(np.arange(3.0))


def test_when_behind_a_context_manager_of_ones_own():
    class Unless:
        def __init__(self, condition):
            self.when = sf.when(~condition)

        def __enter__(self):
            self.when.__enter__()

        def __exit__(self, *error):
            return self.when.__exit__(*error)

    def skips(x):
        with Unless(x[0] == 0):
            x[0] = 5
        x[1] = len(repr(x))

    sf.program(skips)[1](x := np.zeros(2, int))
    assert x.tolist() == [0, len("array([0, 0])")]


def test_a_kernel_takes_all_that_it_does_compiled():
    kernel = sf.kernel(lambda x, y, s: (x * y + s, sf.astype(s, half)))
    x, y, out = normal(0, (130, 1)), normal(1, 131), np.zeros((130, 131), half)
    assert kernel(x, y, 0.1, out=(out, None))[0] is out
    assert_same_bits(out, x * y + 0.1)
    assert kernel(x[:0], y, 0.1)[0].shape == (0, 131)
    assert_same_bits(kernel(half(2), half(3), 0.5)[0], half(6.5))
    lanes, scalar = kernel(Array[half, 2]([1, 2]), half(3), 0.5)
    assert (lanes.tolist(), scalar) == ([3.5, 6.5], 0.5)


@pytest.mark.parametrize("dtype", [half, later(sf.bfloat16), later(sf.int8)])
def test_the_bits_are_the_same(dtype):
    x, indices = (
        (normal(4, (21, 23), np.float64) * 5).astype(dtype),
        np.array([20, -21, 3, 3, -1, 0]),
    )

    def launch():
        out = np.zeros((4, 12, 18, 37), dtype)
        conformance.across_lanes[4](x, indices, out)
        return out

    actual = launch()
    with choice.using(choice.named("reference")):
        assert_same_bits(actual, launch())


def test_a_program_over_rows_and_a_built_in_op():
    @sf.program
    def centre(x, out, *, walk):
        row = walk(x)
        mean = row.mean(lambda j: row.load(x, j))
        assert mean == 2
        for j in row.steps():
            row.store(out, j, row.load(x, j) - mean)

    x, out = np.array([[1, 2, 3]] * 2, half), np.zeros((2, 3), half)
    sf.launch_rows(centre, x, out)
    assert sf.sum(sf.abs(out)) == 4


def adds_up(x, out):
    out[0] += 1


def reads_a_neighbour(x, out):
    out[sf.program_id()] = out[sf.program_id() + 1]


def mixes_atomics(x, out):
    out.atomic_add(0, 1)
    out.atomic_max(0, 5)


def scatters_together(x, out):
    out.scatter(Array[int32, 2]([3, 9]), 1)


def leaves_its_array(x, out):
    out.store(0, x.load(2, 3, bounds_check=False))


def reads_scratch(x, out):
    pad = sf.scratch(int32, (2, 4), zeroed=False)
    pad.store((1, 0), x.load(0, 3))
    pad.load((1, 0), 4)


def wraps(x, out, size=2**30):
    offset = x[3] * size
    x[offset + 1]


def wraps_in_a_range(x, out):
    for i in range((x.load(0, 4) << 29).sum() // 4, 0):
        x[i]


def wraps_in_a_lane(x, out):
    x[(x.load(0, 4) << 30)[::-1]]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (adds_up, RuntimeError, r"race on out\[0\]: instance 1 loads .* instance 0 stores"),
        (reads_a_neighbour, RuntimeError, r"race on out\[1\]: instance 1 stores .* 0 loads"),
        (mixes_atomics, RuntimeError, "race on .* atomic add .* atomic maximum"),
        (scatters_together, RuntimeError, r"race on out\[3\]"),
        (leaves_its_array, IndexError, r"x\[4\] is outside its shape \(4,\)"),
        (reads_scratch, RuntimeError, r"scratch\[1, 3\] is read but was never written"),
        (wraps, IndexError, "wrapped: it is -1073741823, not 3221225473, as int32 overflowed"),
        (wraps_in_a_range, IndexError, "wrapped"),
        (wraps_in_a_lane, IndexError, "wrapped"),
    ],
)
def test_a_mistake_is_reported_with_its_line(function, error, words):
    with pytest.raises(error, match=rf"(?s){words}.*at .*test_debug\.py:\d+: "):
        sf.program(function)[2](np.arange(4, dtype=int32), np.zeros(4, int32))


def test_a_race_through_two_views():
    def copy(x, out):
        out[sf.program_id()] = x[sf.program_id()]

    x = np.zeros(3)
    sf.program(copy)[3](x, x)
    with pytest.raises(RuntimeError, match="race"):
        sf.program(copy)[2](x[1:], x)


def test_what_is_no_mistake():
    @sf.program
    def hashes(x, out):
        key = x[sf.program_id()] * 1640531527  # which wraps, and is meant to
        out.atomic_add((key >> 7) & 3, x[0] + sf.scratch(int32, 1)[0] + 1)
        out[99] = x[-5]

    out = np.zeros(4, int32)
    hashes[4](np.arange(4, dtype=int32), out)
    assert out.sum() == 4


@pytest.mark.integration
def test_autograd_sees_a_write():
    x = torch.zeros(2)
    sf.program(lambda x: x.store(0, 1))[1](x)
    assert (x.tolist(), x._version) == ([1, 0], 1)
