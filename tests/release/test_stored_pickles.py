"""What release 0.1 pickled still loads, and works. A pickle names modules, which may move."""

import json
import operator
import pickle

import numpy as np
import pytest
from release import pickled
from support import ROOT, assert_same_bits, run_python

import simdfrag as sf

STORED = ROOT / "tests" / "stored" / "0.1"
X, Y = np.array([[300, 3, 0.1], [400, 4, 0.2]], sf.half)
ROWS = np.arange(1, 9, dtype=sf.half).reshape(2, 4)


@pytest.fixture(params=["protocol2", "protocol4", "protocol5"])
def stored(request):
    return pickle.loads((STORED / f"{request.param}.pickle").read_bytes())


@pytest.fixture
def load(stored):
    return lambda name: pickle.loads(stored[name])


def launched(launch):
    out = np.zeros_like(ROWS)
    launch(ROWS, out)
    return out


def test_public_names_come_back_themselves(stored, load):
    names = [name for name in stored if name.startswith("sf.")]
    assert {"sf.add", "sf.softmax", "sf.accuracy.Report", "sf.cuda.DeviceArray"} <= set(names)
    for name in names:
        assert load(name) is operator.attrgetter(name.removeprefix("sf."))(sf), name


def test_fragments(load):
    assert load("fragment class") is type(load("fragment")) is sf.Array[sf.half, 2]
    assert (load("fragment") * 2).tolist() == [3, -4]
    assert type(load("tile")) is sf.Tile[sf.bfloat16, 2, 2]
    assert load("tile").tolist() == [[0, 1], [2, 3]]


def test_kernels(load):
    assert load("kernel") is pickled.magnitude
    assert_same_bits(load("unnamed kernel")(X), X * 2)
    assert_same_bits(load("kernel of a partial")(X), X * 3)


def test_programs(load):
    assert load("program") is pickled.negate_rows
    assert_same_bits(launched(load("launch")), -ROWS)
    checked = load("second program")
    assert_same_bits(launched(checked[3]), -ROWS)
    assert checked.ir(ROWS, ROWS) != pickled.negate_rows.ir(ROWS, ROWS)


def test_a_tuned_kernel(load):
    tuned = load("tuned kernel")
    assert (type(tuned), tuned.original) == (sf.accuracy.TunedKernel, pickled.magnitude)
    assert (tuned(X, Y)[0], pickled.magnitude(X, Y)[0]) == (500, np.inf)
    assert "magnitude: within 1 ulp" in tuned.explain()
    assert (load("Edit"), load("Measurement")) == (tuned.edits[0], tuned.before)
    assert_same_bits(pickle.loads(pickle.dumps(tuned))(X, Y), tuned(X, Y))


@pytest.mark.parametrize(
    "name", ["Report", "Finding", "Element", "Errors", "Sweep", "Comparison", "Edit", "Measurement"]
)
def test_a_record_has_its_class_and_its_fields(load, name):
    record = load(name)
    assert type(record) is getattr(sf.accuracy, name)
    assert repr(record)
    for line in (STORED / "public_api.txt").read_text().splitlines():
        if line.startswith(f"sf.accuracy.{name}."):
            assert hasattr(record, line.split(".")[3].partition("(")[0]), line


def test_a_report(load):
    report = load("Report")
    assert (report.name, report.count, report.new_infs) == ("magnitude", 3, 1)
    assert report.findings[0] == load("Finding")
    assert (report.worst.index, report.worst.reference) == ((0,), 500)
    for text in (str(report), report.to_html()):
        assert "sf.sqrt(x * x + y * y)" in text
    assert json.loads(report.to_json())["findings"][0]["kind"] == "overflow"


def test_a_sweep_and_a_comparison(load):
    sweep, comparison = load("Sweep"), load("Comparison")
    assert (sweep.exhaustive, sweep.safe) == (True, ((1, 300),))
    assert (comparison[sf.half].new_infs, comparison[sf.bfloat16].new_infs) == (1, 0)
    assert "bfloat16" in str(comparison)


def test_errors(load):
    assert type(load("TraceError")) is sf.TraceError
    assert str(load("TraceError")).endswith("release/pickled.py:18: return x if x else -x")
    error = load("CompileError")
    assert (type(error), str(error)) == (sf.CompileError, "no compiler")
    error = load("TuneError")
    assert (type(error), error.best(X, Y)[0]) == (sf.accuracy.TuneError, 500)
    error = load("CudaError")
    assert (type(error), str(error), error.code) == (sf.cuda.CudaError, "a call failed", 700)
    error = load("no memory")
    assert isinstance(error, sf.cuda.CudaError)
    assert (isinstance(error, MemoryError), error.code) == (True, 2)


def test_they_load_in_a_process_that_has_imported_nothing():
    code = """
        import pathlib, pickle, sys
        sys.path.insert(0, sys.argv[1])
        for data in reversed(pickle.loads(pathlib.Path(sys.argv[2]).read_bytes()).values()):
            pickle.loads(data)
    """
    done = run_python(code, ROOT / "tests", STORED / "protocol4.pickle")
    assert (done.returncode, done.stderr) == (0, "")
