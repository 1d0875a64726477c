"""What a release keeps: its names, and what users stored with it."""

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


def test_every_name_and_signature_of_the_release_is_still_there():
    released = (STORED / "public_api.txt").read_text().splitlines()
    current = set(list_public_api.render().splitlines())
    assert [line for line in released if line not in current] == []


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


def test_a_report_keeps_the_keys_of_a_stored_one():
    stored = json.loads((STORED / "report.json").read_text())
    report = sf.accuracy.check(sf.kernel(lambda x: x * x / x), np.full(2, 300, half))
    fresh = json.loads(report.to_json())
    assert fresh["version"] == stored["version"]
    assert stored.keys() <= fresh.keys()
    assert stored["findings"][0].keys() <= fresh["findings"][0].keys()
