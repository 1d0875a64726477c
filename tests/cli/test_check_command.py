import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import simdfrag as sf
from simdfrag.accuracy import progress
from simdfrag.cli import main as cli

SOURCE = """\
import simdfrag as sf

@sf.kernel
def length(x):
    return sf.sqrt(x * x)

@sf.kernel
def minus(x, y, *, scale=1):
    return (x - y) * scale

def broken(x):
    raise KeyError("lost\\x1b")

def leaves(x):
    raise SystemExit(0)

@sf.program
def square(x, out):
    i = sf.program_id(0) * 4
    v = x.load(i, 4)
    out.store(i, v * v)

def clipped(x):
    return np.clip(np.sqrt(x * x), 0, 1000)

def unseen(x):
    return np.frombuffer((x * x).tobytes(), sf.half)

def squared(x):
    return x * x

import numpy as np
number = 3
if __name__ == "__main__":
    raise RuntimeError
"""
X = np.arange(1, 9).astype(sf.half)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.py").write_text(SOURCE)
    Path("syntax.py").write_text("\ndef f(:\n")
    Path("raises.py").write_text("\n1 / 0\n")
    Path("empty.npy").touch()
    Path("cut.npz").write_bytes(b"PK\3\4")
    for name, x in {"x": X, "big": X * 100, "none": X[:0], "single": np.float32([0.1])}.items():
        sf.save(f"{name}.npy", x)
    for name in ("d.npz", "d.safetensors"):
        sf.save(name, {"y": X, "x": X * 3, "a:b": X * 3})
    with sf.target("reference"):
        yield


def run(line):
    try:
        return cli.main(["check", *line.split()])
    except SystemExit as leaving:
        return leaving.code


def exported(line):
    assert run(f"{line} --json r.json") == 0
    return json.loads(Path("r.json").read_text())


def test_exit_codes_and_files(capsys):
    assert run("f.py:length --input x.npy --max-ulp 0") == 0
    assert "within the bound of 0" in capsys.readouterr().out
    assert run("f.py:length --input big.npy --json r.json --html r.html") == 1
    text = capsys.readouterr().out
    assert re.search(r"f.py:5(:22)?: overflow", text)
    assert "outside the bound of 1" in text
    assert json.loads(Path("r.json").read_text())["new_infs"] == 6
    assert "sf.sqrt(x * x)" in Path("r.html").read_text()
    assert run("f.py:length --input big.npy --max-ulp inf") == 0


def test_no_function_exits_with_0_unmeasured(capsys):
    assert run("f.py:clipped --input big.npy") == 1
    np.save("vast.npy", [1e6, 4])
    assert run("f.py:minus --input vast.npy vast.npy") == 1
    assert run("f.py:unseen --input x.npy") == 2
    assert "reference" in capsys.readouterr().err
    assert run("f.py:unseen --input x.npy --reference squared") == 0
    assert "Blame is partial" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("inputs", "factor"),
    [
        ("d.npz", 2),
        ("d.safetensors", 2),
        ("d.npz:a:b x.npy", 2),
        ("x.npy --input d.safetensors:x", -2),
        ("x.npy x=d.npz:x", 2),
        ("x.npy 0.0 scale=-4", -4),
    ],
)
def test_inputs_reach_their_parameters(inputs, factor):
    worst = exported(f"f.py:minus --input {inputs}")["worst_elements"][0]
    assert worst["actual"] == factor * X[worst["index"][0]]


@pytest.mark.parametrize("inputs", ["run.npz", "run.npz:x", "x=m.index.json:x", "m.index.json"])
def test_only_the_inputs_are_read(inputs, capsys):
    np.savez("run.npz", x=X, note="a remark", big=np.arange(9999))
    Path("run.npz").write_bytes(Path("run.npz").read_bytes().replace(b"(9999,)", b"damaged"))
    places = {"x": "d.safetensors", "w": "gone.safetensors"}
    Path("m.index.json").write_text(json.dumps({"weight_map": places}))
    assert exported(f"f.py:length --input {inputs}")["count"] == len(X)
    assert run("f.py:length --input run.npz:note") == 2
    assert "note.npy in run.npz: unsupported element type" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "shown"), [("ascii", r"carr\xe9_\u03bc"), ("latin-1", r"carré_\u03bc")]
)
def test_a_report_in_any_encoding(monkeypatch, encoding, shown):
    name = "carre\u0301_\u00b5"  # as a keyboard may give it; Python's own form is another
    Path("g.py").write_text(f"def {name}(x):\n    return x * x / x  # ≥ 0", "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert run(f"g.py:{name} --input big.npy --json r.json --html r.html") == 1
    sys.stdout.seek(0)
    assert shown in sys.stdout.read()
    assert "≥" in Path("r.html").read_text("utf-8")


def test_dtype():
    kept = exported("f.py:length --input single.npy")
    assert kept["dtypes"] == ["float32"]
    assert kept["narrowing"] is None
    narrowed = exported("f.py:length --input single.npy --dtype bfloat16")
    assert narrowed["dtypes"] == ["bfloat16"]
    assert narrowed["narrowing"]["max_ulp"] > 0


def test_program():
    assert run("f.py:square --grid 2 --input x.npy x.npy") == 0
    worst = exported("f.py:square --grid 2 --input x.npy big.npy")["worst_elements"][0]
    assert worst["actual"] == X[worst["index"][0]] ** 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("f.py --input x.npy", "expected FILE.py:NAME"),
        ("gone.py:f --input x.npy", "gone.py"),
        ("syntax.py:f --input x.npy", "line 2"),
        ("raises.py:f --input x.npy", "raises.py:2: ZeroDivisionError"),
        ("f.py:gone --input x.npy", "it defines length, minus"),
        ("f.py:number --input x.npy", "not a function"),
        ("f.py:broken --input x.npy", "f.py:12: KeyError"),
        ("f.py:leaves --input x.npy", "f.py:15: SystemExit"),
        ("f.py:length", "--input"),
        ("f.py:length --input gone.npy", "no such file"),
        ("f.py:length --input f.py", "must end in one of"),
        ("f.py:length --input empty.npy", "empty.npy is empty"),
        ("f.py:length --input cut.npz", "truncated or damaged"),
        ("f.py:length --input none.npy", "no elements"),
        ("f.py:length --input d.npz:z", "it has y, x, a:b"),
        ("f.py:length --input x.npy:z", "one array with no name"),
        ("f.py:length --input x=d.npz", "choose one"),
        ("f.py:length --input x.npy x.npy", "too many"),
        ("f.py:length --input x.npy z=1", "'z'"),
        ("f.py:length --input d.npz x=1", "given twice"),
        ("f.py:minus --input x.npy", "'y'"),
        ("f.py:length --input x.npy --max-ulp nan", "zero or more"),
        ("f.py:length --input x.npy --dtype int8", "invalid choice"),
        ("f.py:length --input x.npy --grid 2", "is not one"),
        ("f.py:square --input x.npy x.npy", "needs --grid"),
        ("f.py:square --input x.npy x.npy --grid 0", "positive"),
        ("f.py:length --input x.npy --html gone/r.html", "no folder"),
        ("f.py:length --input x.npy --html .", "not a regular file"),
        ("f.py:length --input x.npy --html x.npy", "also an input"),
        ("f.py:length --input x.npy --html f.py", "also an input"),
        ("f.py:length --input x.npy --html r.json", "the other report"),
    ],
)
def test_bad_usage(line, cause, capsys):
    search = sys.path[:]
    assert run(f"{line} --json r.json") == 2
    out, err = capsys.readouterr()
    assert cause in err
    assert not out
    assert "\x1b" not in err
    assert not Path("r.json").exists()
    assert sys.path == search


def test_progress_goes_to_stderr_once_a_run_is_long(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)

    def shown(seconds):
        monkeypatch.setattr(progress, "QUIET_SECONDS", seconds)
        assert run("f.py:length --input x.npy") == 0
        out, err = capsys.readouterr()
        assert "checking" not in out
        return err

    assert shown(float("inf")) == ""
    assert "checking length: 100%" in shown(0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "checking length" in (bar := shown(0))
    assert "\x1b[" in bar


def test_a_tensor_core_goes_to_the_function(capsys):
    Path("g.py").write_text(
        "import simdfrag as sf\n"
        "def square(x, tensor_core=None):\n"
        "    return sf.matmul(x, x, tensor_core=tensor_core)\n"
    )
    assert run("g.py:square --input single.npy") == 0
    assert run("g.py:square --input single.npy --tensor-core ampere") == 1
    assert "rounding in matmul on ampere" in capsys.readouterr().out
    for rest, message in [
        ("g.py:square --tensor-core volta", "does not multiply float32"),
        ("g.py:square --tensor-core pascal", "invalid choice"),
        ("f.py:squared --tensor-core ada", "unexpected keyword argument 'tensor_core'"),
    ]:
        assert run(f"{rest} --input single.npy") == 2
        assert message in capsys.readouterr().err
