"""Whatever a traced function reads from outside itself, a change is seen by the next call."""

import builtins
import functools
import sys
import textwrap
import types
from typing import NamedTuple

import numpy as np
import pytest
from support import assert_same_bits
from support.replays import WARM, replays

import simdfrag as sf
from simdfrag.jit.kernel import Kernel
from simdfrag.jit.specialize import MOST_PASSING

# What comes first, an expression that is 2, what makes it 3, and whether calls can be replayed.
CASES = {
    "global": ("G = 2", "G", "G = 3", True),
    "tuple": ("G = (1, (2,))", "G[1][0]", "G = (1, (3,))", True),
    "closure": (
        "def make(g):\n return lambda: g\nf = make(2)",
        "f()",
        "f.__closure__[0].cell_contents = 3",
        True,
    ),
    "helper": ("f = lambda: 2", "f()", "f = lambda: 3", True),
    "helper in a tuple": ("G = 2; fs = (lambda: G,)", "fs[0]()", "G = 3", True),
    "helper's code": ("f = lambda: 2", "f()", "f.__code__ = (lambda: 3).__code__", True),
    "helper's default": ("f = lambda g=2: g", "f()", "f.__defaults__ = (3,)", True),
    "helper's keyword": ("f = lambda *, g=2: g", "f()", "f.__kwdefaults__['g'] = 3", True),
    "helper's keywords": ("f = lambda *, g=2: g", "f()", "f.__kwdefaults__ = {'g': 3}", True),
    "helper's attribute": ("f = lambda: 0; f.g = 2", "f.g", "f.g = 3", True),
    "helper that poses as NumPy's": ("G = 2; f = wraps(np.ones)(lambda: G)", "f()", "G = 3", True),
    "comprehension": ("G = 2", "[G for _ in range(1)][0]", "G = 3", True),
    "shadowed builtin": ("", "abs(2)", "abs = lambda n: 3", True),
    "added builtin": ("builtins.gain = 2", "gain", "builtins.gain = 3", True),
    "module": ("m.g = 2", "m.g", "m.g = 3", True),
    "inner module": ("m.n = Module('n'); m.n.g = 2", "m.n.g", "m.n.g = 3", True),
    "module with a standard name": ("m = Module('code'); m.g = 2", "m.g", "m.g = 3", True),
    "file with a standard name": ("m = sys.modules['this']; m.g = 2", "m.g", "m.g = 3", True),
    "module passed on": ("m.a = m.g = 1; f = lambda m: m.g", "m.a + f(m)", "m.g = 2", False),
    "getattr": ("m.a = m.g = 1", "m.a + getattr(m, 'g')", "m.g = 2", False),
    "globals()": ("G = 2", "globals()['G']", "G = 3", False),
    "environment": (
        "os.environ['G'] = '2'",
        "int(os.environ['G'])",
        "os.environ['G'] = '3'",
        False,
    ),
    "getenv": ("os.environ['G'] = '2'", "int(os.getenv('G'))", "os.environ['G'] = '3'", False),
    "list item": ("G = [2]", "G[0]", "G[0] = 3", False),
    "dict item": ("G = ({0: 2},)", "G[0][0]", "G[0][0] = 3", False),
    "array element": ("G = np.array([2])", "int(G[0])", "G[0] = 3", False),
    "record": ("A = np.array([(2,)], 'i4,'); G = A[0]", "int(G[0])", "A[0] = (3,)", False),
    "mutable default": ("G = [2]; f = lambda g=G: g[0]", "f()", "G[0] = 3", False),
    "class attribute": ("class C: g = 2", "C.g", "C.g = 3", True),
    "made class": ("C = types.new_class('C'); C.g = 2", "C.g", "C.g = 3", True),
    "attribute of a tuple": ("class C(tuple): g = 2\nc = C()", "c.g", "C.g = 3", True),
    "added to a tuple": ("class C(tuple): g = 2\nc = C()", "c.g", "c.g = 3", True),
    "base class": ("class B: g = 2\nclass C(B): pass", "C.g", "B.g = 3", True),
    "added override": ("class B: g = 2\nclass C(B): pass", "C.g", "C.g = 3", True),
    "method": ("G = 2\nclass C:\n def f(self): return G", "C().f()", "G = 3", True),
    "property": ("G = 2\nclass C: g = property(lambda _: G)", "C().g", "G = 3", True),
    "static method": ("G = 2\nclass C: f = staticmethod(lambda: G)", "C.f()", "G = 3", True),
    "named tuple's method": (
        "G = 2\nclass C(NamedTuple):\n g: int = 1\n def f(self): return self.g * G",
        "C().f()",
        "G = 3",
        True,
    ),
    "enum's class": ("C = Enum('C', {'a': 2})", "C.a.value", "C = Enum('C', {'a': 3})", True),
    "metaclass": ("class M(type): g = 2\nclass C(metaclass=M): pass", "C.g", "M.g = 3", True),
    "list in a class": ("class C: _g_ = [2]", "C._g_[0]", "C._g_[0] = 3", False),
    "instance": ("class C: pass\nc = C(); c.g = 2", "c.g", "c.g = 3", False),
    "kernel's attribute": ("f = sf.kernel(lambda x: x); f.g = 2", "f.g", "f.g = 3", True),
    "added attribute": ("f = lambda: 0", "getattr(f, 'g', 2)", "f.g = 3", True),
    "attribute of a number": ("class C(int): pass\nc = C(); c.g = 2", "c.g", "c.g = 3", True),
    "named tuple": ("C = namedtuple('C', 'g'); c = C(2)", "c.g", "c = C(3)", True),
    "enum": ("C = Enum('C', {'a': 2, 'b': 3}); c = C.a", "c.value", "c = C.b", True),
    "enum of a list": ("c = Enum('C', {'a': [2]}).a", "c.value[0]", "c.value[0] = 3", False),
    "partial": ("G = 2; f = partial(lambda: G)", "f()", "G = 3", True),
    "ufunc": ("G = 2; f = np.frompyfunc(lambda _: G, 1, 1)", "f(0)", "G = 3", False),
    "partial's keyword": ("f = partial(lambda g=2: g)", "f()", "f.keywords['g'] = 3", True),
    "partial's list": ("G = [2]; f = partial(max, G)", "f()", "G[0] = 3", False),
    "bound method": (
        "G = 2\nclass C:\n f = classmethod(lambda _: G)\nf = C.f",
        "f()",
        "G = 3",
        True,
    ),
    "instance's method": (
        "class C:\n def f(self): return self.g\nc = C(); c.g = 2; f = c.f",
        "f()",
        "c.g = 3",
        False,
    ),
    "enum's call": (
        "G = 2\nclass C(Enum):\n a = 1\n def __call__(_): return G\nf = C.a",
        "f()",
        "G = 3",
        True,
    ),
    "enum's private method": (
        "G = 2\nclass C(Enum):\n a = 1\n def _f(_): return G\nc = C.a",
        "c._f()",
        "G = 3",
        True,
    ),
    "enum's property": (
        "G = 2\nclass C(Enum):\n a = 1\n g = enum.property(lambda _: G)",
        "C.a.g",
        "G = 3",
        True,
    ),
    "member's attribute": (
        "C = enum.IntFlag('C', 'a b'); C.a._g = 2",
        "C(1)._g",
        "C.a._g = 3",
        True,
    ),
    "number's operator": (
        "G = 2\nclass C(float):\n def __neg__(_): return G\nc = C()",
        "-c",
        "G = 3",
        True,
    ),
    "number's slot": ("class C(float): __slots__ = 'g'\nc = C(); c.g = 2", "c.g", "c.g = 3", False),
    "string's method": (
        "G = 2\nclass C(str):\n def __len__(_): return G\nc = C()",
        "len(c)",
        "G = 3",
        True,
    ),
    "tuple's operator": (
        "G = 2\nclass C(NamedTuple):\n def __call__(_): return G\nc = C()",
        "c()",
        "G = 3",
        True,
    ),
    "list as a field's default": (
        "G = [2]; C = namedtuple('C', 'g', defaults=[G])",
        "C().g[0]",
        "G[0] = 3",
        False,
    ),
    "kernel passed on": ("k = sf.kernel(abs); k.g = 2; f = lambda k: k.g", "f(k)", "k.g = 3", True),
    "kernel's added attribute": ("k = sf.kernel(abs)", "getattr(k, 'g', 2)", "k.g = 3", True),
    "kernel's dict": ("k = sf.program(abs)", "k.__dict__.get('g', 2)", "k.g = 3", True),
    "op's attribute": ("k = sf.op(lambda x: x); k._g = 2", "(k,)[0]._g", "k._g = 3", True),
    "wrapper of an op": ("G = 2; f = wraps(sf.op(lambda: 0))(lambda: G)", "f()", "G = 3", True),
    "wrapped function": (
        "G = 2; f = wraps(lambda: G)(lambda: 0)",
        "f.__wrapped__()",
        "G = 3",
        True,
    ),
    "name on a library": ("np.gain = 2", "np.gain", "np.gain = 3", True),
    "name on simdfrag": ("G = 2; sf.gain = lambda: G", "sf.gain()", "G = 3", True),
    "patched function": ("np.gain = int", "np.gain(2.5)", "np.gain = math.ceil", True),
    "patched builtin": ("builtins.gain = int", "gain(2.5)", "builtins.gain = math.ceil", True),
    "pure functions": ("G = 2", "int(np.prod([G])) * struct.calcsize('b')", "G = 3", True),
    "constant of sys": ("G = 2", "min(G, sys.maxsize, sys.float_info.max)", "G = 3", True),
    "effect": ("G = 2", "print(end='') or type(G)(G)", "G = 3", True),
    "random state": (
        "random.seed(0)",
        "2 + (random.getstate()[1][-1] < 9)",
        "random.random()",
        False,
    ),
    "file": ("np.save('g', 2)", "int(np.load('g.npy'))", "np.save('g', 3)", False),
    "file's size": ("os.mknod('g')", "2 + os.path.getsize('g')", "os.truncate('g', 1)", False),
    "imported function": (
        "from os import listdir; os.mkdir('d')",
        "2 + len(listdir('d'))",
        "os.mkdir('d/e')",
        False,
    ),
    "threads": ("sf.set_num_threads(2)", "sf.get_num_threads()", "sf.set_num_threads(3)", False),
}

PRELUDE = """
    import builtins, enum, math, os, random, struct, sys, types, numpy as np, simdfrag as sf
    from collections import namedtuple
    from enum import Enum
    from functools import partial, wraps
    from typing import NamedTuple
    from types import ModuleType as Module
    m = Module("m")
"""
FORMS = {
    "kernel": "call = sf.kernel(lambda x: x * ({}))",
    "inner kernel": "inner = sf.kernel(lambda x: x * ({}))\ncall = sf.kernel(lambda x: inner(x))",
    "program": "p = sf.program(lambda x, y: y.store(0, x.load(0, 1) * ({})))\n"
    "def call(x):\n y = x.copy()\n p[1](x, y)\n return y",
}


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, threads):
    own = types.ModuleType("this")
    own.__file__ = __file__
    monkeypatch.setitem(sys.modules, "this", own)
    for module in (builtins, np, sf):
        monkeypatch.setattr(module, "gain", 0, raising=False)
    monkeypatch.setenv("G", "0")
    with sf.target("scalar"):
        yield


@pytest.fixture
def traces(monkeypatch):
    """An item for each trace of a kernel."""
    seen, trace = [], Kernel._trace
    monkeypatch.setattr(Kernel, "_trace", lambda *args: seen.append(1) or trace(*args))
    return seen


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_a_change_is_seen(case, form, request):
    setup, expression, change, replayed = CASES[case]
    if "file" in case or "listdir" in setup:
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    space, x = {"__name__": "__main__"}, np.ones(1, sf.half)
    exec("\n".join([textwrap.dedent(PRELUDE), setup, FORMS[form].format(expression)]), space)
    before = replays()
    assert [space["call"](x)[0] for _ in range(WARM)] == [2] * WARM
    assert (replays() > before) == replayed
    exec(change, space)
    assert [space["call"](x)[0] for _ in range(WARM)] == [3] * WARM


CONSTANTS = {
    "function": ("f = lambda: G", True),
    "function in a tuple": ("class C(NamedTuple):\n f: object\nf = C(lambda: G)", True),
    "class": ("class f:\n def __int__(self): return G", True),
    "tuple with a method": ("class C(NamedTuple):\n def f(self): return G\nf = C()", True),
    "enum with a method": ("class C(Enum):\n a = 1\n def f(self): return G\nf = C.a", True),
    "enum that is called": ("class C(Enum):\n a = 1\n def __call__(_): return G\nf = C.a", True),
    "number that is called": ("class C(int):\n def __call__(_): return G\nf = C()", True),
    "function that prints": ("f = lambda: print(end='') or G", True),
    "partial": ("f = partial(lambda n: G * n, 1)", True),
    "function of a list": ("box = [0]; f = lambda: G + box[0]", False),
    "function of a clock": ("import time; f = lambda: G + 0 * time.time()", False),
}


@pytest.mark.parametrize("case", CONSTANTS)
def test_a_constant_of_the_users_making_is_traced_once_and_watched(case, traces):
    setup, kept = CONSTANTS[case]
    space, x = {"__name__": "__main__", "G": 2}, np.ones(1, sf.half)
    exec("\n".join([textwrap.dedent(PRELUDE), setup]), space)
    kernel = sf.kernel(lambda x, *, f: x * int(getattr(f, "f", f)()))
    assert [kernel(x, f=space["f"])[0] for _ in range(WARM)] == [2] * WARM
    assert len(traces) == (1 if kept else WARM)
    space["G"] = 3
    assert kernel(x, f=space["f"])[0] == 3


def times(n):
    return lambda x: x * n


def composed(f):
    return lambda x: f(x)


class Scale(NamedTuple):
    n: float

    def apply(self, x):
        return x * self.n


MAKERS = {
    "closure": times,
    "closure of a closure": lambda n: composed(times(n)),
    "default": lambda n: lambda x, n=n: x * n,
    "keyword default": lambda n: lambda x, *, n=n: x * n,
    "partial": lambda n: functools.partial(sf.multiply, n),
    "partial with a keyword": lambda n: functools.partial(lambda x, n: x * n, n=n),
    "method": lambda n: Scale(n).apply,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=list(MAKERS))
def test_a_function_that_is_made_anew_is_traced_once_for_each_value(make, traces):
    kernel, x = sf.kernel(lambda x, *, f: f(x)), np.ones(1, sf.half)
    before = replays()
    for n in [2, 3, 0.0, -0.0] * WARM:
        assert_same_bits(kernel(x, f=make(n)), np.array([n], sf.half))
    assert len(traces) == 4
    assert replays() > before


def test_a_lambda_may_close_over_a_loops_variable(traces):
    kernel, x = sf.kernel(lambda x, *, f: f(x)), np.ones(1, sf.half)
    for n in [2, 3] * WARM:
        assert kernel(x, f=lambda x: x * n)[0] == n  # noqa: B023
    assert len(traces) == 2


def test_twins_are_told_apart_where_a_kernel_could_tell():
    first, second, marked, x = times(2), times(2), times(2), np.ones(1, sf.half)
    marked.extra = 1
    kernel = sf.kernel(lambda x, *, f: x * (2 + (f is first) + 2 * getattr(f, "extra", 0)))
    assert [kernel(x, f=f)[0] for f in (first, second, marked) * 3] == [3, 2, 4] * 3


def test_equal_constants_that_differ_get_their_own_traces():
    kernel, x = sf.kernel(lambda x, *, r: x * r.stop), np.ones(1, sf.half)
    assert [kernel(x, r=r)[0] for r in (range(2, 2), range(3, 3), slice(2))] == [2, 3, 2]


@pytest.mark.parametrize("expression", ["scale.gain", "getattr(scale, 'gain')"])
def test_a_kernel_may_read_its_own_attribute(expression):
    space, x = {"sf": sf}, np.ones(1, sf.half)
    exec(f"scale = sf.kernel(lambda x: x * {expression})", space)
    for space["scale"].gain in (2, 3):
        assert [space["scale"](x)[0] for _ in range(WARM)] == [space["scale"].gain] * WARM


def test_a_kernel_of_a_partial_is_traced_once(traces):
    kernel, x = sf.kernel(functools.partial(lambda n, x: x * n, 2)), np.ones(1, sf.half)
    assert [kernel(x)[0] for _ in range(WARM)] == [2] * WARM
    assert len(traces) == 1


def test_a_trace_that_shares_its_code_keeps_its_own_checks_and_lines():
    box, x = [1e-9], np.ones(1, sf.half)
    by_value = sf.kernel(lambda x, n: (1 // (n - box[0]), x)[1])
    assert by_value(x, 1) == 1
    box[0] = 1.0
    with pytest.raises(ZeroDivisionError):
        by_value(x, 1)
    steps = [
        lambda x: x * 2,
        lambda x: x * 2,
    ]
    by_line = sf.kernel(lambda x: box[0](x))
    for box[0] in steps:
        assert f"test_captures.py:{box[0].__code__.co_firstlineno}" in by_line.ir(x)


def test_the_traces_of_new_functions_are_dropped():
    kernel, x = sf.kernel(lambda x, *, f: f(x)), np.ones(1, sf.float32)
    with sf.target("reference"):
        for n in range(3 * MOST_PASSING):
            assert kernel(x, f=lambda x, n=n: x * n)[0] == n
            assert len(kernel._traces) <= MOST_PASSING + 1


def test_the_traces_of_changing_values_are_dropped():
    box, x = [0], np.ones(1, sf.float32)
    kernel = sf.kernel(lambda x: x * box[0])
    with sf.target("reference"):
        for box[0] in range(3 * MOST_PASSING):
            assert kernel(x)[0] == box[0]
            assert len(kernel._traces) <= MOST_PASSING + 1


def test_a_change_of_the_functions_own_defaults_is_seen():
    def function(x, offset=0, *, gain=2):
        return x * gain + offset

    kernel, x = sf.kernel(function), np.ones(1, sf.half)
    assert [kernel(x)[0] for _ in range(WARM)] == [2] * WARM
    function.__kwdefaults__["gain"] = 3
    assert [kernel(x)[0] for _ in range(WARM)] == [3] * WARM
    function.__defaults__ = (1,)
    assert [kernel(x)[0] for _ in range(WARM)] == [4] * WARM
