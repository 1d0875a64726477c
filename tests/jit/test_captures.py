"""Whatever a traced function reads from outside itself, a change is seen by the next call."""

import builtins
import sys
import textwrap
import types

import numpy as np
import pytest

import simdfrag as sf
from simdfrag.jit.captures import MUTABLE_CALLS
from simdfrag.runtime import native

WARM = 6  # calls that are enough for any plan to be made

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
    "metaclass": ("class M(type): g = 2\nclass C(metaclass=M): pass", "C.g", "M.g = 3", False),
    "list in a class": ("class C: _g_ = [2]", "C._g_[0]", "C._g_[0] = 3", False),
    "instance": ("class C: pass\nc = C(); c.g = 2", "c.g", "c.g = 3", False),
    "kernel's attribute": ("f = sf.kernel(lambda x: x); f.g = 2", "f.g", "f.g = 3", True),
    "added attribute": ("f = lambda: 0", "getattr(f, 'g', 2)", "f.g = 3", True),
    "attribute of a number": ("class C(int): pass\nc = C(); c.g = 2", "c.g", "c.g = 3", False),
    "named tuple": ("C = namedtuple('C', 'g'); c = C(2)", "c.g", "c = C(3)", True),
    "enum": ("C = Enum('C', {'a': 2, 'b': 3}); c = C.a", "c.value", "c = C.b", True),
    "enum of a list": ("c = Enum('C', {'a': [2]}).a", "c.value[0]", "c.value[0] = 3", False),
    "partial": ("G = 2; f = partial(lambda: G)", "f()", "G = 3", False),
    "ufunc": ("G = 2; f = np.frompyfunc(lambda _: G, 1, 1)", "f(0)", "G = 3", False),
}

PRELUDE = """
    import builtins, os, sys, types, numpy as np, simdfrag as sf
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
def surroundings(monkeypatch):
    own = types.ModuleType("this")
    own.__file__ = __file__
    monkeypatch.setitem(sys.modules, "this", own)
    monkeypatch.setattr(builtins, "gain", 0, raising=False)
    monkeypatch.setenv("G", "0")
    with sf.target("scalar"):
        yield


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_a_change_is_seen(case, form):
    setup, expression, change, replayed = CASES[case]
    space, x = {"__name__": "__main__"}, np.ones(1, sf.half)
    exec("\n".join([textwrap.dedent(PRELUDE), setup, FORMS[form].format(expression)]), space)
    before = native.calls().counts()[1]
    assert [space["call"](x)[0] for _ in range(WARM)] == [2] * WARM
    assert (native.calls().counts()[1] > before) == replayed
    exec(change, space)
    assert [space["call"](x)[0] for _ in range(WARM)] == [3] * WARM


CONSTANTS = {
    "function": ("f = lambda: G", True),
    "function in a tuple": ("class C(NamedTuple):\n f: object\nf = C(lambda: G)", True),
    "class": ("class f:\n def __int__(self): return G", True),
    "tuple with a method": ("class C(NamedTuple):\n def f(self): return G\nf = C()", True),
    "enum with a method": ("class C(Enum):\n a = 1\n def f(self): return G\nf = C.a", True),
    "function of a list": ("box = [0]; f = lambda: G + box[0]", False),
    "function of a clock": ("import time; f = lambda: G + 0 * time.time()", False),
}


@pytest.mark.parametrize("case", CONSTANTS)
def test_a_constant_of_the_users_making_is_traced_once_and_watched(case, monkeypatch):
    setup, kept = CONSTANTS[case]
    space, x = {"__name__": "__main__", "G": 2}, np.ones(1, sf.half)
    exec("\n".join([textwrap.dedent(PRELUDE), setup]), space)
    kernel = sf.kernel(lambda x, *, f: x * int(getattr(f, "f", f)()))
    traces, trace = [], kernel._trace
    monkeypatch.setattr(kernel, "_trace", lambda *args: traces.append(1) or trace(*args))
    assert [kernel(x, f=space["f"])[0] for _ in range(WARM)] == [2] * WARM
    assert len(traces) == (1 if kept else WARM)
    space["G"] = 3
    assert kernel(x, f=space["f"])[0] == 3


def test_the_traces_of_new_functions_are_dropped():
    kernel, x = sf.kernel(lambda x, *, f: f(x)), np.ones(1, sf.float32)
    with sf.target("reference"):
        for n in range(3 * MUTABLE_CALLS):
            assert kernel(x, f=lambda x, n=n: x * n)[0] == n
            assert len(kernel._traces) <= MUTABLE_CALLS + 1


def test_the_traces_of_changing_values_are_dropped():
    box, x = [0], np.ones(1, sf.float32)
    kernel = sf.kernel(lambda x: x * box[0])
    with sf.target("reference"):
        for box[0] in range(3 * MUTABLE_CALLS):
            assert kernel(x)[0] == box[0]
            assert len(kernel._traces) <= MUTABLE_CALLS + 1


def test_a_change_of_the_functions_own_defaults_is_seen():
    def function(x, offset=0, *, gain=2):
        return x * gain + offset

    kernel, x = sf.kernel(function), np.ones(1, sf.half)
    assert [kernel(x)[0] for _ in range(WARM)] == [2] * WARM
    function.__kwdefaults__["gain"] = 3
    assert [kernel(x)[0] for _ in range(WARM)] == [3] * WARM
    function.__defaults__ = (1,)
    assert [kernel(x)[0] for _ in range(WARM)] == [4] * WARM
