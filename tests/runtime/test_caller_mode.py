"""Casts, ops, scalars and the import itself under a caller's rounding and flush-to-zero modes."""

import platform
import tempfile

import numpy as np
import pytest
from oracles import exact as oracle
from support import assert_same_bits, later, normal, only, run_python
from support.array_calls import CALLS
from support.modes import MODES, caller_mode
from support.op_table import every_cast, fused, inputs
from support.replays import WARM

import simdfrag as sf


def assert_unaffected(call, mode):
    with caller_mode(mode):  # first, so that tracing is under it too
        results = call()
    for i, (actual, expected) in enumerate(zip(results, call(), strict=True)):
        assert_same_bits(actual, expected, f"result {i}")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float32, sf.float64, sf.int64])
def test_casts_and_ops(dtype, mode, target):
    x, data = oracle.cast_inputs(np.dtype(dtype))[::5], [x[::7] for x in inputs(np.dtype(dtype))]
    assert_unaffected(lambda: [*every_cast(x), *fused(*data)], mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [sf.bfloat16, sf.float8_e4m3fn, sf.float64, sf.int64])
def test_the_generated_code_is_the_same(dtype, mode):
    """A kernel is compiled once, so a constant spoiled by the mode would outlast it."""
    mask, x = np.ones(1, bool), np.ones(1, dtype)
    with caller_mode(mode):
        sources = every_cast.source(x), fused.source(mask, x, x, x)
    assert sources == (every_cast.source(x), fused.source(mask, x, x, x))


@pytest.mark.parametrize("mode", MODES)
def test_the_constants_of_float32_functions_are_the_same(mode):
    functions, x = sf.kernel(lambda x: (sf.exp(x), sf.log(x), sf.gelu(x))), np.ones(1, sf.float32)
    with caller_mode(mode):
        source = functions.source(x)
    assert source == functions.source(x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
def test_python_scalars(dtype, mode):
    precision, least, _ = oracle.FORMATS[dtype]
    scalars = [0.1, -0.7, 19, 2.0**least / 3, -(2.0 ** (least + 1 - precision))]
    x, times = np.ones(1, dtype), sf.kernel(lambda x, s: x * s)

    def call():
        with sf.target("reference"):
            results = [sf.Array[dtype, len(scalars)](scalars)]
            results += [multiply(x, s) for s in scalars for multiply in (sf.multiply, times)]
            return [*results, *sf.kernel(lambda x: [x * s for s in scalars])(x)]

    assert_unaffected(call, mode)


def floats(x):
    """With all the bits that the type has, and subnormals."""
    if x.dtype != sf.half:
        return x
    return (x.astype(sf.float32) / 3 * np.resize([1, 1, 1e-39], x.shape)).astype(sf.float32)


@pytest.mark.parametrize("mode", only(["up"], MODES))
@pytest.mark.parametrize("swap", [np.asarray, later(floats)])
def test_every_function_of_arrays(mode, swap):
    calls = [call.swapped(swap) for name, call in CALLS.items() if name != "bitcast"]
    with sf.target("reference"):  # where the most is left to Python
        assert_unaffected(lambda: [call() for call in calls], mode)


Q, ONE = normal(0, (9, 37), sf.float32), np.ones(1)
THIRD = sf.Array[sf.float64, 2]([1 / 3, 1e-310])


def saved(values):
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        sf.save(file.name, values)
        return np.load(file.name)


HOST_ARITHMETIC = {
    "the scale of attention": lambda: sf.attention(Q, Q, Q),
    "a soft cap": lambda: sf.attention(Q, Q, Q, scale=0.1, softcap=0.3),
    "the length of arange": lambda: sf.arange(0.1, 30.1, 0.3),
    "the values of arange": lambda: sf.arange(0.1, 30.1, 0.3, dtype=sf.float64),
    "a range of uniform": lambda: sf.uniform(9, 0.1, 0.7, seed=1, dtype=sf.float32),
    "the gain of dropout": lambda: sf.dropout(Q, 0.3, seed=1),
    "an epsilon": lambda: sf.rms_norm(Q, eps=0.1),
    "ddof": lambda: sf.var(Q, ddof=0.1),
    "a list": lambda: sf.add([2**53 + 1, 0.5], 0),
    "a large integer": lambda: sf.Array[sf.float64, 2]([2**53 + 1, -(2**53) - 1]),
    "lanes from NumPy": lambda: sf.Array[sf.float32, 2](np.array([1 / 3, -1e-40])),
    "a fragment and a scalar": lambda: THIRD * 0.1 + (2**53 + 1),
    "a fragment's cast": lambda: THIRD.astype(sf.float32),
    "a fragment's list": lambda: sf.Array[sf.float32, 1]([1e-40]).tolist(),
    "a fragment's lane": lambda: THIRD[1],
    "a fragment's dot": lambda: sf.dot(THIRD, THIRD, 0.1),
    "a full fragment": lambda: sf.Tile[sf.float32, 1, 2].full(0.1),
    "a kernel's own arithmetic": lambda: sf.kernel(lambda x, *, n: x * (1 / n))(ONE, n=3),
    "an op's own arithmetic": lambda: sf.op(lambda x, n: sf.multiply(x, 1 / n))(ONE, 3),
    "text": lambda: np.frombuffer(f"{THIRD!r} {sf.format(Q[0])}".encode(), np.uint8),
    "a subnormal's text": lambda: [*sf.format(np.asarray(THIRD), ".3g").encode()],
    "a list to save": lambda: saved([2**53 + 1, 0.5]),
    "the checker": lambda: np.frombuffer(str(sf.accuracy.check(sf.exp, Q)).encode(), np.uint8),
    "ulps": lambda: sf.accuracy.ulp_error(Q, np.full(Q.shape, 1 / 3)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", HOST_ARITHMETIC)
def test_arithmetic_on_the_host(case, mode):
    with sf.target("reference"):
        assert_unaffected(lambda: [HOST_ARITHMETIC[case]()], mode)


@pytest.mark.parametrize("mode", MODES)
def test_a_recorded_call(mode):
    assert_unaffected(lambda: [sf.attention(Q, Q, Q) for _ in range(WARM)], mode)
    with caller_mode(mode):
        assert len(sf.arange(0.1, 30.1, 0.3)) == 100


IMPORT = """
    import ctypes, hashlib, sys
    import ml_dtypes, numpy as np
    x = np.linspace(-20, 20, 999)
    types = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
    inputs, libm = [x.astype(dtype).reshape(27, 37) for dtype in types], ctypes.CDLL("libm.so.6")
    libm.fesetround(int(sys.argv[1]))
    import simdfrag as sf
    sf.accuracy, sf.cuda
    libm.fesetround(0)
    digest = hashlib.sha256()
    with sf.target("reference"):
        for x in inputs:
            for op in (sf.exp, sf.log, sf.tanh, sf.erf, sf.gelu, sf.silu, sf.softmax, sf.std):
                digest.update(op(x).tobytes())
            digest.update(sf.gelu(x, approximate="tanh").tobytes())
            digest.update(sf.normal(999, seed=1, dtype=x.dtype).tobytes())
    for name, module in sorted(sys.modules.items()):
        if name.startswith("simdfrag"):
            for key, value in vars(module).items():
                parts = value if type(value) in (tuple, list) else [value]
                if floats := [x for x in parts if isinstance(x, float | np.floating)]:
                    print(name, key, floats)
    print(digest.hexdigest())
"""


@pytest.mark.wide
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modes' numbers are x86's")
def test_importing_under_another_mode(tmp_path):
    """With no bytecode at hand, Python reads each constant under that mode too."""
    with_sources = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    usual, *others = (run_python(IMPORT, mode, **with_sources) for mode in (0, 0x400, 0x800))
    assert not usual.stderr
    assert [run.stdout for run in others] == [usual.stdout] * 2
