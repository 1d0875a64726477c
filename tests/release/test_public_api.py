"""What a release keeps: its names, and what users stored with it."""

import ast
import inspect
import json
import pickle

import numpy as np
import pytest
from support import ROOT, assert_same_bits, run_python

import simdfrag as sf
from simdfrag import Array, Tile, bfloat16, half
from tools import list_public_api

STORED = ROOT / "tests" / "stored" / "0.1"


def test_the_public_names_are_the_recorded_ones():
    recorded = list_public_api.RECORD.read_text().splitlines()
    assert list_public_api.render().splitlines() == recorded, (
        "if every call that worked still does, run `python tools/list_public_api.py`"
    )


def without_new_options(line, released):
    """A signature, less the optional parameters that it has gained where they move no other."""
    if line == released or not ("(" in line and "(" in released):
        return line
    (name, _, text), (_, _, old_text) = line.partition("("), released.partition("(")
    now, old = (ast.parse(f"def f({t}: ...").body[0].args for t in (text, old_text))
    while len(now.args) > len(old.args) and now.defaults:
        del now.args[-1], now.defaults[-1]
    for i, default in reversed([*enumerate(now.kw_defaults)]):
        if default and now.kwonlyargs[i].arg not in [p.arg for p in old.kwonlyargs]:
            del now.kwonlyargs[i], now.kw_defaults[i]
    return f"{name}({ast.unparse(now)})"


@pytest.mark.parametrize(
    ("line", "compatible"),
    [
        ("f(x, y=1, z=2, *, new=None, out=None)", True),
        ("f(x, z=2, y=1, *, out=None)", False),
        ("f(x, y=2, *, out=None)", False),
        ("f(x, y=1, *, new, out=None)", False),
        ("f(x, y=1)", False),
    ],
)
def test_a_signature_may_gain_only_options(line, compatible):
    released = "f(x, y=1, *, out=None)"
    assert (without_new_options(line, released) == released) == compatible


def test_every_name_and_signature_of_the_release_is_still_there():
    current = {line.partition("(")[0]: line for line in list_public_api.render().splitlines()}
    for line in (STORED / "public_api.txt").read_text().splitlines():
        assert without_new_options(current[line.partition("(")[0]], line) == line


def test_every_public_name_has_a_docstring():
    named = {name: value for name, value in list_public_api.public() if value is not None}
    assert {"sf.add", "sf.Array.zeros", "sf.cuda.DeviceArray.shape"} <= named.keys()
    assert [name for name, value in named.items() if not inspect.getdoc(value)] == []


@pytest.mark.parametrize("module", [sf, sf.accuracy, sf.cuda], ids=lambda module: module.__name__)
def test_completion_offers_no_internal_name(module):
    assert {name for name in dir(module) if name[0] != "_"} == set(module.__all__)


def test_importing_loads_nothing_that_can_wait():
    done = run_python("import simdfrag, sys; print(*sys.modules)")
    loaded = set(done.stdout.split())
    assert "simdfrag.jit.kernel" in loaded
    late = "accuracy cli _native backends.cuda"
    others = "cffi rich platformdirs safetensors torch jax numpy.ma"
    assert not loaded & {*others.split(), *(f"simdfrag.{name}" for name in late.split())}


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_stored_arrays_load(suffix):
    loaded = sf.load(STORED / f"arrays.{suffix}")
    assert_same_bits(loaded["w"], np.array([[0.5, -0.0], [65504, 2**-24]], half))
    assert_same_bits(loaded["steps"], np.array(7, np.int64))
    if suffix == "safetensors":
        assert_same_bits(loaded["b"], np.array([1.5, -(2.0**100)], bfloat16))


def test_stored_pickles_load():
    lanes, tile, kind, function = pickle.loads((STORED / "values.pickle").read_bytes())
    assert (type(lanes), lanes.tolist()) == (Array[half, 2], [1.5, -2])
    assert (type(tile), tile.tolist()) == (Tile[bfloat16, 2, 2], [[0, 1], [2, 3]])
    assert kind is Array[half, 2]
    assert function is sf.softmax


def assert_holds(fresh, stored):
    """Every stored key, at any depth, has the same value."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"target", "file", "line", "source", "sites"}:
            assert_holds(fresh[key], stored[key])
        assert stored.keys() <= fresh.keys()
    elif isinstance(stored, list):
        for pair in zip(fresh, stored, strict=True):
            assert_holds(*pair)
    else:
        assert fresh == stored


def test_a_report_keeps_the_keys_of_a_stored_one_and_their_meaning():
    stored = json.loads((STORED / "report.json").read_text())
    report = sf.accuracy.check(sf.kernel(lambda x: x * x / x), np.full(2, 300, half))
    fresh = json.loads(report.to_json())
    assert_holds(fresh, stored)
    assert fresh["sites"] == [[__file__, fresh["findings"][0]["line"]]]
