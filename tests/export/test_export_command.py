"""`simdfrag export`."""

import numpy as np
import pytest

from simdfrag.cli.main import main

SOURCE = """
from __future__ import annotations
import simdfrag as sf

@sf.kernel
def blend(x, y, weight: float, steps=2):
    return x * weight + y * steps

@sf.kernel
def scaled(x, by: float = 1):
    print('traced')
    return x * by

@sf.kernel
def total(a):
    return a.sum()

@sf.program
def first_rows(x, bias, out, *, lanes=4):
    out.store(0, x.load((0, 0), lanes).astype(out.dtype))

@sf.op
def twice(x):
    return x + x
"""


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOURCE)
    np.save("y.npy", np.zeros(3, np.int8))

    def run(words):
        status = main(["export", *f"mine.py:{words}".split()])
        return status, "".join(capsys.readouterr())

    return run


def test_with_no_inputs_arrays_are_half(export, tmp_path):
    assert export("blend --target avx2 -o blend.h") == (0, "")
    arrays = "const uint16_t *x, const uint16_t *y"
    declared = f"void blend(int64_t n, {arrays}, double weight, int64_t steps, uint16_t *out)"
    assert declared in (tmp_path / "blend.h").read_text()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "blend --name mix --input float32 y.npy steps=half()",
            "mix(int64_t n, const float *x, const int8_t *y, double weight, uint16_t steps, ",
        ),
        ("total --input Array[float32,6]", "n counts fragments, not lanes. */\n/* a: float32[6]"),
        ("scaled", "scaled(int64_t n, const uint16_t *x, double by, "),
        (
            "first_rows --target sm_80 --input half[1,1] None out=float32 lanes=37",
            "simdfrag_half_2d x, simdfrag_float32_1d out, cudaStream_t stream = 0)",
        ),
    ],
)
def test_inputs_give_the_types(export, words, expected):
    status, text = export(words)
    assert status == 0
    assert expected in text


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("twice", "is Python"),
        ("blend --name 2x", "not a C identifier"),
        ("blend --target avx3", "use one of"),
        ("blend --input quarter", "no such file"),
        ("first_rows", "--input gives the types and axes"),
        ("missing", "has no 'missing'"),
    ],
)
def test_bad_input_writes_nothing(export, tmp_path, words, reason):
    (tmp_path / "old.h").write_text("old")
    status, text = export(f"{words} -o old.h")
    assert (status, (tmp_path / "old.h").read_text()) == (2, "old")
    assert reason in text


def test_the_source_is_not_overwritten(export, tmp_path):
    assert export("blend -o mine.py")[0] == 2
    assert (tmp_path / "mine.py").read_text() == SOURCE


@pytest.mark.usefixtures("export")
def test_what_the_file_prints_is_not_in_the_header(capsys):
    assert main(["export", "mine.py:scaled"]) == 0
    header, errors = capsys.readouterr()
    assert header.startswith("/* scaled")
    assert errors == "traced\n"
