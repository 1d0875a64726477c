"""Each schedule for a GPU gives the CPU's bits, on the emulated GPU."""

from functools import partial

import numpy as np
import pytest
from support import assert_same_bits, later, normal

import simdfrag as sf
from simdfrag import bfloat16, float32, float64, half
from simdfrag.tensor import schedules
from simdfrag.tensor.attention import schedules as attention_schedules
from simdfrag.tensor.matmul import schedules as matmul_schedules

pytestmark = pytest.mark.parametrize("emulated_gpu", [90], indirect=True)


@pytest.fixture
def small_card(monkeypatch):
    """One that a few tiles fill, so that small shapes get the schedules of large ones."""
    for module in (schedules, attention_schedules, matmul_schedules):
        monkeypatch.setattr(module, "MULTIPROCESSORS", 1)


def check(function, *arrays):
    __tracebackhide__ = True
    assert_same_bits(function(*map(sf.cuda.to_device, arrays)).numpy(), function(*arrays))


PRODUCTS = {
    "plain": sf.matmul,
    "both transposed": lambda a, b: sf.matmul(sf.asarray(a.T).copy().T, b.T.copy().T),
    "linear": lambda a, b: sf.linear(a, b.T.copy(), b[0]),
    "packed": lambda a, b: sf.linear(a, sf.pack(b.T.copy())),
    "half sums": partial(sf.matmul, accumulate=half),
    "misaligned": lambda a, b: sf.matmul(a[:, 1:], b[1:, 3:]),
}


@pytest.mark.usefixtures("small_card")
@pytest.mark.parametrize(
    ("name", "m", "dtype"),
    [
        ("linear", 1, half),
        *(
            later(name, m, half)
            for name in PRODUCTS
            for m in (1, 140)
            if (name, m) != ("linear", 1)
        ),
        *(later("linear", m, half) for m in (5, 20, 50)),
        *(
            later("plain", m, t)
            for m in (1, 70)
            for t in (float32, float64, np.int8, np.int64, np.bool_)
        ),
    ],
)
def test_products(emulated_gpu, name, m, dtype):
    k = 328 if m == 1 else 104
    a, b = (
        (normal(seed, shape) * 3).astype(dtype) for seed, shape in enumerate([(m, k), (k, 136)])
    )
    check(PRODUCTS[name], a, b)


@pytest.mark.wide
@pytest.mark.parametrize("m", [1, 3])
@pytest.mark.parametrize("integer", [None, 0, 1])
def test_padding_keeps_a_sum_of_minus_zero(emulated_gpu, m, integer):
    """A product that underflows gives -0, which +0 from past the last step would undo."""
    a, b = np.full((m, 3), 1e-30, float32), np.full((3, 2), -1e-30, float32)
    if integer is not None:  # then nothing underflows, but the operand has no -0 to pad with
        a, b = (x.astype(np.int8) if i == integer else x for i, x in enumerate((a, b)))
    assert np.signbit(sf.matmul(a, b)).all() == (integer is None)
    check(sf.matmul, a, b)


def heads(seed, length, features, dtype=half):
    return normal(seed, (2, length, features), dtype)


ATTENTION = {
    "plain": {},
    "causal": {"causal": True},
    "decoding": {"causal": "lower_right", "softcap": 3.0},
}


@pytest.mark.wide
@pytest.mark.usefixtures("small_card")
@pytest.mark.parametrize(
    ("name", "length", "features", "dtype"),
    [
        ("plain", 70, 64, half),
        ("causal", 130, 64, half),
        ("causal", 70, 136, bfloat16),
        ("decoding", 3, 40, float32),
    ],
)
def test_attention(emulated_gpu, name, length, features, dtype):
    sizes = length, 150, 150
    arrays = (heads(seed, size, features, dtype) for seed, size in enumerate(sizes))
    check(partial(sf.attention, **ATTENTION[name]), *arrays)


@pytest.mark.wide
@pytest.mark.usefixtures("small_card")
@pytest.mark.parametrize("kind", [np.bool_, float32, float64])
def test_only_the_queries_that_need_a_remedy_are_done_again(emulated_gpu, kind):
    q, k, v = (heads(seed, 70, 16, float32) for seed in range(3))
    mask = normal(3, (70, 70)) > -1 if kind is np.bool_ else normal(3, (70, 70), kind)
    mask[5] = False if kind is np.bool_ else np.finfo(float32).min
    check(sf.attention, q, k, v, mask)
    assert emulated_gpu.counters()[-1].stored == 0
    q[1, 9] *= 1e38
    if kind is float64:
        mask[66] = -1e300 * np.arange(1, 71)
    check(sf.attention, q, k, v, mask)
    assert 0 < emulated_gpu.counters()[-1].stored < q.nbytes // 2


ROWS = {
    "softmax": sf.softmax,
    "log_softmax": sf.log_softmax,
    "logsumexp": partial(sf.logsumexp, axis=-1),
    "layer_norm": sf.layer_norm,
    "rms_norm": sf.rms_norm,
}


@pytest.mark.parametrize(
    ("name", "length", "dtype"),
    [
        ("softmax", 4096, half),
        *(later(name, 3000, half) for name in ROWS),
        *(later("layer_norm", n, float32) for n in (1, 700, 12001, 16384)),
        later("softmax", 8192, bfloat16),
    ],
)
def test_a_row_is_read_once(emulated_gpu, name, length, dtype):
    x = normal(0, (3, length), dtype)
    check(ROWS[name], x)
    assert emulated_gpu.counters()[0].loaded <= max(x.nbytes, 3 * 32 * x.itemsize)


@pytest.mark.wide
@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize("length", [20001, 70000])
def test_long_rows(emulated_gpu, name, length):
    check(ROWS[name], normal(0, (2, length)))
    assert emulated_gpu.launches()[0].grid == (2 if length < 32768 else 36)


COLUMNS = {name: getattr(sf, name) for name in ("sum", "var", "argmax", "softmax", "logsumexp")}


@pytest.mark.parametrize(
    ("name", "length", "dtype"),
    [
        ("sum", 4200, half),
        *(later(name, n, half) for name in COLUMNS for n in (3, 13, 200)),
        *(later(name, 4200, float32) for name in ("var", "softmax")),
    ],
)
def test_columns(emulated_gpu, name, length, dtype):
    x = normal(0, (length, 40), dtype)
    x[:, 7] *= np.finfo(dtype).max / 8
    x[:, 8] = -0.0
    check(partial(COLUMNS[name], axis=0), x)


@pytest.mark.wide
@pytest.mark.parametrize(("axis", "length", "written"), [(1, 4097, 4160), (0, 100, 100)])
def test_a_longer_result_gets_no_more_written_than_on_a_cpu(emulated_gpu, axis, length, written):
    @sf.program
    def mark(x, y, *, walk):
        row = walk(x)
        for j in row.steps():
            row.store(y, j, row.load(x, j) + 1)

    shapes = ([37, n] if axis else [n, 37] for n in (length, 2 * length))
    x, y = (sf.cuda.to_device(np.zeros(shape, half)) for shape in shapes)
    sf.launch_rows(mark, x, y, axis=axis)
    assert np.count_nonzero(y.numpy()) == 37 * written
