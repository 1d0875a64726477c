"""Python scalars in traced code compute as they do in Python, or the call is refused."""

import itertools
import math
import numbers
import operator
import random

import numpy as np
import pytest
from support import assert_same_bits, only
from support.replays import WARM

import simdfrag as sf

ONE = np.ones(1)
E4M3 = np.array([1, 2], sf.float8_e4m3fn)
INTEGERS = [0, 1, -1, 3, -7, 64, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.1, -2.5, 2.0**53, 1e300, 5e-324, math.inf, math.nan]
VALUES = [False, True, *INTEGERS, *FLOATS]
BINARY = [
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift"),
    *("and_", "or_", "xor", "lt", "le", "eq", "ne"),
]


def outcome(function, *args):
    try:
        result = function(*args)
        return ValueError if isinstance(result, complex) else float(np.reshape(result, ()))
    except (ArithmeticError, ValueError, TypeError) as error:
        return TypeError if isinstance(error, TypeError) else type(error)


def assert_as_in_python(formula, kernel, args):
    """Only past the integers that float64 holds may a call be refused where Python has a value."""
    seen = []
    wanted = outcome(formula, *args, lambda x: seen.append(x) or x)
    got = outcome(kernel, ONE, *args)
    if isinstance(wanted, type):
        assert isinstance(got, type), (args, wanted, got)
    elif isinstance(got, type):
        large = any(type(x) is int and abs(x) > 2**53 for x in (*args, *seen))
        assert large, (args, wanted, got)
        assert got is OverflowError, (args, wanted, got)
    else:
        assert repr(got) == repr(wanted), args


def kernel_of(formula):
    return sf.kernel(lambda x, *args: x * formula(*args, lambda value: value))


def is_vast(name, a, b):
    """Whether Python itself would need all the memory there is."""
    return name in ("pow", "lshift") and type(a) is not float and type(b) is int and b > 64


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize(
    "target",
    ["reference", pytest.param(sf.targets()[0], marks=pytest.mark.slow)],
    indirect=["target"],
)
def test_each_operator_on_each_pair(name, target):
    function = getattr(operator, name)

    def formula(a, b, note):
        return note(function(a, b))

    kernel = kernel_of(formula)
    for a, b in itertools.product(VALUES, repeat=2):
        if not is_vast(name, a, b):
            assert_as_in_python(formula, kernel, (a, b))


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "c", "a", "b", "c", "2", "-3", "0.5", "True"])
    left, right = (random_formula(rng, rng.randrange(depth)) for _ in range(2))
    if rng.random() < 0.15:
        return f"note({rng.choice(['-', 'abs', '+'])}({left}))"
    symbol = rng.choice([*"++--**//%<", "//", "**", ">="])
    if symbol == "**":  # libm rounds a float's power, and a long one would never end
        left, right = "2", rng.choice(["a", "b", "-c"])
    return f"note(({left}) {symbol} ({right}))"


@pytest.mark.parametrize("seed", only([0], range(8)))
def test_random_formulas(seed):
    rng = random.Random(seed)
    values = [False, True, 0, 1, -2, 5, 40, -70, 3.0, -8.0]
    with sf.target("reference"):
        for _ in range(25):
            text = f"lambda a, b, c, note: a * {random_formula(rng, 4)}"
            kernel = kernel_of(formula := eval(text))
            for _ in range(5):
                print(text)
                assert_as_in_python(formula, kernel, rng.choices(values, k=3))


USUAL = {
    "negative power": (lambda x, bits: x * 2**-bits, sf.half(8), [(3,), (0,), (-2,)]),
    "large power": (lambda x, n: x * 10**n, sf.float32(1), [(2,), (20,), (-3,)]),
    "sum of bools": (lambda x, a, b: x * (a + b), sf.half(1), [(True, True), (True, False)]),
    "negated bool": (lambda x, a: x * -a, sf.half(1), [(True,), (False,)]),
}


@pytest.mark.parametrize("case", USUAL)
def test_usual_formulas_are_not_refused_even_when_replayed(case):
    function, x, calls = USUAL[case]
    kernel = sf.kernel(function)
    for args in calls * WARM:
        assert_same_bits(kernel(np.array([x]), *args), [function(x, *args)])


def test_a_long_chain_needs_no_deep_stack():
    def decay(x, s):
        for _ in range(600):
            s = s * 0.999 + 0.001
        return x * s

    with sf.target("reference"):
        assert sf.kernel(decay)(ONE, 0.25) == decay(1, 0.25)


def test_a_replayed_call_still_raises_what_python_would():
    kernel = sf.kernel(lambda x, s: x * (1 / (s - 2)))
    for s in [3.0] * WARM + [4.0] * WARM:
        assert kernel(ONE, s) == 1 / (s - 2)
    with pytest.raises(ZeroDivisionError, match=r"test_python_scalars\.py"):
        kernel(ONE, 2.0)


def test_a_product_past_int64_is_refused_before_anything_is_stored():
    program, out = sf.program(lambda out, n: out.store(0, n * n)), np.zeros(1, np.int64)
    with sf.target("reference"), pytest.raises(OverflowError, match=str(2**80)):
        program[1](out, 2**40)
    assert not out.any()


def test_a_line_that_does_not_run_raises_nothing():
    @sf.program
    def share(out, n):
        with sf.when(n != 0):
            out[0] = 6 // n

    out = np.ones(1, np.int64)
    with sf.target("reference"):
        share[1](out, 0)
        assert out[0] == 1
        share[1](out, -4)
    assert out[0] == 6 // -4


def test_a_bool_that_python_would_invert_to_a_number_is_refused():
    with sf.target("reference"):
        assert sf.kernel(lambda x, flag: sf.where(~flag, x, 0))(ONE, False) == 1
        with pytest.raises(sf.TraceError, match="-1 or -2"):
            sf.kernel(lambda x, flag: x * ~flag)(ONE, False)


def filled(fill):
    out = np.zeros(1, E4M3.dtype)
    sf.program(lambda x, y, s: y.store(0, x.load(0, 4, fill=fill or s).max()))[1](
        E4M3, out, math.inf
    )


INFINITIES = {
    "maximum": lambda: sf.maximum(E4M3, -math.inf),
    "less": lambda: sf.less(E4M3, math.inf),
    "clip": lambda: sf.clip(E4M3, 0, math.inf),
    "where": lambda: sf.where(np.array([True, False]), E4M3, -math.inf),
    "fragment": lambda: sf.Array[E4M3.dtype, 2](E4M3) < math.inf,
    "constant": lambda: sf.kernel(lambda x: sf.minimum(x, math.inf))(E4M3),
    "argument": lambda: sf.kernel(lambda x, s: sf.minimum(x, s))(E4M3, math.inf),
    "computed": lambda: sf.kernel(lambda x, s: sf.minimum(x, s * s))(E4M3, 1e200),
    "fill": lambda: filled(-math.inf),
    "fill argument": lambda: filled(None),
}


@pytest.mark.parametrize("case", INFINITIES)
def test_an_infinity_that_the_type_lacks_is_refused(case):
    with sf.target("reference"), pytest.raises(OverflowError, match="no infinity"):
        INFINITIES[case]()


CONVERSIONS = {
    "asarray": lambda: sf.asarray(math.inf, E4M3.dtype),
    "full": lambda: sf.full(2, -math.inf, E4M3.dtype),
    "lanes": lambda: sf.Array[E4M3.dtype, 2]([1, math.inf]),
    "full fragment": lambda: sf.Array[E4M3.dtype, 2].full(math.inf),
    "mask_fill": lambda: sf.mask_fill(E4M3, np.array([True, False]), -math.inf),
    "too large": lambda: sf.maximum(E4M3, -1000),
    "program id": lambda: sf.program(lambda x: x.store(0, x[0] * sf.program_id()))[1](E4M3.copy()),
}


@pytest.mark.parametrize("case", CONVERSIONS)
def test_no_scalar_becomes_nan_in_silence(case):
    with sf.target("reference"), pytest.raises((OverflowError, RuntimeWarning), match="NaN"):
        CONVERSIONS[case]()


@pytest.mark.parametrize("value", [True, 3, 2.5])
def test_a_scalar_is_an_instance_of_its_python_type(value):
    def answers(a):
        kinds = bool, int, float, numbers.Integral, numbers.Real, np.generic
        return [isinstance(x, kind) for x in (a, a + 1, a / 2) for kind in kinds], np.isscalar(a)

    seen = []
    with sf.target("reference"):
        assert sf.kernel(lambda x, a: seen.append(answers(a)) or x * a)(ONE, value) == value
    assert seen[0] == answers(value)


def test_divmod():
    with sf.target("reference"):
        assert sf.kernel(lambda x, a: x * divmod(a, 2)[0] + divmod(9, a)[1])(ONE, -7) == -4 - 5


@pytest.mark.parametrize("value", [1000, 1000.0, -math.inf])
def test_a_scalar_that_is_converted_to_nan_warns(value):
    out = E4M3.copy()
    for _ in range(WARM):
        sf.copyto(out, type(value)(3))
    with pytest.warns(RuntimeWarning, match="becomes NaN"):
        sf.copyto(out, value)
    assert np.isnan(out).all()
    assert abs(sf.astype(value, out.dtype, saturate=True)) == 448
