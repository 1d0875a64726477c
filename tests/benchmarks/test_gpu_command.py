"""benchmarks/gpu.py, on an emulated GPU and on small suites made for the purpose."""

import importlib
import os
import subprocess
import sys
import textwrap

import pytest
from support import ROOT, run_python

import simdfrag as sf

pytestmark = pytest.mark.integration

CUDA_TEST = """
    import pytest
    @pytest.mark.parametrize("target", ["scalar", "cuda"])
    def test_sum(target): assert target
"""


@pytest.fixture
def command(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    module = importlib.import_module("gpu")
    monkeypatch.setattr(module, "installed", lambda name: name != "xdist")
    return module


@pytest.fixture
def benchmark_module(command, monkeypatch):
    module = importlib.import_module("gpu_speed")
    monkeypatch.setattr(module, "SECONDS", 0)
    monkeypatch.setattr(module, "BATCH", 1)
    monkeypatch.setattr(module, "tensors", lambda arrays: None)
    return module


def suite_rows(command, folder, **modules):
    for name, text in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    return list(command.suite([str(folder), "-p", "no:cacheprovider"], folder))


def test_without_a_gpu_it_says_so():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/gpu.py"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("There is no GPU to run on. ")
    assert "nvidia-smi" in done.stderr


def test_missing_packages_are_named(command, monkeypatch):
    monkeypatch.setattr(command, "installed", lambda name: name not in ("cffi", "pytest"))
    with pytest.raises(SystemExit, match="lacks cffi, pytest"):
        command.main([])


def test_a_missing_oracle_leaves_the_rest_to_run(command, tmp_path):
    lacking = "import sys; sys.meta_path, path = [], sys.meta_path\ntry: import gmpy2\n"
    lacking += "finally: sys.meta_path = path"
    assert suite_rows(command, tmp_path, test_exact=lacking, test_rest=CUDA_TEST) == [
        ("Suite", "2 passed (1 for cuda alone), 0 failed, 0 skipped", "passed"),
        ("Tests that need gmpy2", "in test_exact", "not run"),
    ]


@pytest.mark.parametrize(
    ("modules", "result"),
    [
        ({"test_a": CUDA_TEST, "test_b": "def test_b(): assert 0"}, "1 failed"),
        ({"test_a": CUDA_TEST, "test_b": "import simdfrag.gone"}, "1 failed"),
        ({"test_a": "def test_a(): pass"}, "0 for cuda"),
        ({"test_a": "import os; os._exit(0)"}, "pytest stopped"),
    ],
)
def test_a_suite_that_proves_nothing_fails(command, tmp_path, modules, result):
    (row,) = suite_rows(command, tmp_path, **modules)
    assert (result in row.result, row.verdict) == (True, "FAILED")


@pytest.mark.parametrize(("status", "verdict"), [(0, "passed"), (86, "FAILED"), (1, "FAILED")])
def test_the_sanitizer_decides_its_rows(command, tmp_path, monkeypatch, status, verdict):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [row.verdict for row in command.sanitizer()] == ["not run"]
    program = tmp_path / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\nexit {status}\n")
    program.chmod(0o700)
    assert [row.verdict for row in command.sanitizer()] == [verdict] * 2


def test_the_sanitized_tests_need_no_oracle(command):
    script = """
        import sys, pytest
        sys.modules.update(gmpy2=None, softfloatpy=None, safetensors=None)
        sys.exit(pytest.main(["--collect-only", "-q", "-k", "cuda", *sys.argv[1:]]))
    """
    done = run_python(script, *(ROOT / name for name in command.SANITIZED))
    assert done.returncode == 0, done.stdout


def test_the_benchmark_prints_one_table(command, benchmark_module, emulated_gpu, capsys):
    assert command.main(["--only", "speed", "--size", "8"]) == 0
    table = capsys.readouterr().out
    assert "sm_60" in table
    assert "Copy of 256 halves" in table
    assert table.count("of the copy") == 5
    assert {call.entry for call in emulated_gpu.launches()} == {"sf_dense", "sf_grid"}
    assert emulated_gpu.context_depth() == 0


def test_shares_count_every_array(benchmark_module, emulated_gpu, monkeypatch):
    """The copy moves two arrays in 2 s. Our calls take 4 s, and the eager ones 10 s."""
    ours = [work.ours for work in benchmark_module.WORK]
    copy = benchmark_module.copy_within
    times = {"copy": 2, "ours": 4, "eager": 10}

    def seconds(call, *args):
        return times["copy" if call is copy else "ours" if call in ours else "eager"]

    monkeypatch.setattr(benchmark_module, "seconds", seconds)
    monkeypatch.setattr(benchmark_module, "tensors", list)
    _, *rows = benchmark_module.rows(256)
    assert [row.result for row in rows] == [
        f"4000.000 ms, {share}.0% of the copy, 2.50 times as fast as eager PyTorch"
        for share in (75, 100, 100, 50, 50)
    ]
    assert [row.check for row in rows if row.verdict == "goal met"] == ["mac"]


def test_wrong_bits_fail_the_run(command, benchmark_module, emulated_gpu, monkeypatch, capsys):
    def wrong(x, y, z, out):
        return sf.add(x, y if hasattr(x, "numpy") else z, out=out)

    monkeypatch.setattr(benchmark_module, "WORK", [benchmark_module.Work("add", 3, wrong, None)])
    assert command.main(["--only", "speed", "--size", "8"]) == 1
    assert "the bits differ" in capsys.readouterr().out


def test_a_full_device_is_a_row(command, benchmark_module, emulated_gpu):
    emulated_gpu.control.memory = 1000
    (row,) = command.speed(256)
    assert (row.verdict, "OUT_OF_MEMORY" in row.result) == ("FAILED", True)
