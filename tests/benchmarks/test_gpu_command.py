"""benchmarks/gpu.py, on an emulated GPU and on jobs and suites made for the purpose."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import gpu
import gpu_checks
import gpu_speed
import gpu_tests
import gpu_units
import gpu_works
import numpy as np
import pytest
from gpu_pool import Pool
from support import ROOT, Library, emulation, fake_frameworks, gpu_jobs
from verdicts import Job

import simdfrag as sf
from simdfrag.backends.cuda import probes

pytestmark = pytest.mark.integration

torch = Library("torch")

CUDA_TEST = """
    import pytest
    @pytest.mark.parametrize("target", ["scalar", "cuda"])
    def test_sum(target): assert target
"""
SIZE = 9


def command(*args, **variables):
    return subprocess.run(
        [sys.executable, ROOT / "benchmarks/gpu.py", *args],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=600,
    )


# The command


def test_without_a_gpu_it_says_so():
    done = command(CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("There is no GPU to run on. ")
    assert "nvidia-smi" in done.stderr


def test_missing_packages_are_named(monkeypatch):
    monkeypatch.setattr(gpu, "installed", lambda name: name not in ("cffi", "pytest"))
    with pytest.raises(SystemExit, match="lacks cffi, pytest"):
        gpu.main([])


@pytest.mark.parametrize(
    "args", [["--match", "("], ["--jobs", "0"], ["--size", "8"], ["--emulate", "hopper"]]
)
def test_a_bad_option_is_named(args, capsys):
    with pytest.raises(SystemExit):
        gpu.main(args)
    assert f"argument {args[0]}: " in capsys.readouterr().err


def test_the_first_run_on_an_emulated_gpu():
    names = "^(dot-float16|softmax|CuPy arrays, 1 .*|The card's limits)$"
    done = command("--emulate", "sm_90", "--size", str(SIZE), "--jobs", "1", "--match", names)
    assert done.returncode == 0, done.stdout + done.stderr
    rows, _, summary = done.stdout.partition("\n\n")
    parts = [line.split()[2] for line in rows.splitlines()]
    assert [*dict.fromkeys(parts)] == ["setup", *gpu.FIRST_PARTS]
    for words in ("(sm_90)", "say nothing", "half2 peak", "of the copy (floor 90%)"):
        assert words in summary
    assert "conformance: 1 passed\nops: 1 passed\n" in summary


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ('"$@"', "clean on 2 checks"),
        ('"$@"; echo "========= Invalid read"; exit 86', "reported errors"),
        ("echo Device not supported; exit 1", "0 of 2 passed"),
    ],
)
def test_the_sanitizer_decides_its_rows(tmp_path, monkeypatch, script, result):
    program = tmp_path / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\nshift 6\n{script}\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(gpu, "SANITIZER_TOOLS", ("racecheck",))
    options = ["--emulate", "90", "--size", str(SIZE), "--jobs", "1", "--match", "^add$"]
    *_, row = gpu.Run(gpu.parse(options)).sanitizer()
    assert (row.check, row.verdict) == ("racecheck", "passed" if "clean" in result else "FAILED")
    assert row.result.startswith(result)


def test_the_extension_is_built_only_if_it_does_not_load(monkeypatch):
    builds = []

    def build(command, env, **options):
        builds.append(env.get("SIMDFRAG_BUILTINS"))

    monkeypatch.delenv("SIMDFRAG_BUILTINS", raising=False)
    monkeypatch.setattr(subprocess, "call", build)
    assert [*gpu.build(builtins=False), *gpu.build(builtins=True)] == []
    monkeypatch.setattr(gpu, "HAS_EXTENSION", "import simdfrag.gone")
    monkeypatch.setattr(gpu, "HAS_BUILTINS", "import simdfrag.gone")
    assert len([*gpu.build(builtins=False), *gpu.build(builtins=True)]) == 2
    assert builds == ["0", None]


def test_a_failed_row_fails_the_run_and_is_repeated(capsys):
    table = gpu.Table()
    table.add("speed", [("add", "slow", "goal missed"), ("mac", "", "passed")])
    assert not table.has_failure()
    table.add("ops", [("dot", "1 of 1\ndiffer", "FAILED")])
    table.summarise()
    output = capsys.readouterr().out
    assert table.has_failure()
    assert [output.count(words) for words in ("mac", "slow", "1 of 1 differ")] == [1, 2, 2]


# Its processes


@pytest.fixture
def pool():
    with contextlib.closing(Pool(1, None)) as pool:
        yield pool


def identify(check):
    return Job(check, gpu_jobs.identify, (check,))


def test_a_job_that_fails_costs_only_its_row(pool):
    jobs = [identify("a"), Job("b", gpu_jobs.differ), identify("c"), Job("d", gpu_jobs.fault)]
    jobs += [identify("e"), Job("f", gpu_jobs.crash), identify("g")]
    a, b, c, d, e, before, f, g = pool.run(jobs, 100)
    assert b == ("b", "3 of 8 differ", "FAILED")
    assert d == ("d", "RuntimeError: illegal address", "FAILED")
    assert (before.check, f) == ("before", ("f", "its process ended: Segmentation fault", "FAILED"))
    assert a.result == c.result != e.result != g.result
    assert pool.close() == [0]


def is_running(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()


def test_a_job_that_hangs_is_ended_with_its_children(pool):
    (first,) = pool.run([identify("a")], 100)
    child, row = pool.run([Job("b", gpu_jobs.hang)], 3)
    assert row == ("b", "no end after 3 s", "FAILED")
    assert not is_running(first.result)
    deadline = time.monotonic() + 60  # a signal takes a moment to end it
    while is_running(child.result):
        assert time.monotonic() < deadline
    assert [row.check for row in pool.run([identify("c")], 100)] == ["c"]


def test_after_three_hangs_no_more_jobs_start(pool, tmp_path):
    jobs = [Job(name, gpu_jobs.wait_for, (str(tmp_path / "never"),)) for name in "abcde"]
    rows = [row for row in pool.run(jobs, 0.1) if row.verdict]
    assert [row.verdict for row in rows] == ["FAILED"] * 3 + ["not run"]
    assert rows[-1].check == "2 more, from d"


def test_rows_come_while_jobs_run_side_by_side(tmp_path):
    with contextlib.closing(Pool(2, None)) as pool:
        rows = pool.run([Job("a", gpu_jobs.wait_for, (str(tmp_path / "go"),))] * 2, 100)
        assert [next(rows).check, next(rows).check] == ["waiting"] * 2
        (tmp_path / "go").touch()
        assert [*rows] == []


# Its checks


@pytest.mark.usefixtures("emulated_gpu")
@pytest.mark.parametrize("job", gpu_checks.op_jobs(), ids=lambda job: job.check)
def test_every_op(job):
    job.function(*job.args)


@pytest.mark.usefixtures("emulated_gpu")
def test_wrong_bits_are_found(monkeypatch):
    def wrong(x, y):
        return sf.add(x, y if hasattr(x, "numpy") else x)

    work = gpu_works.works(SIZE)["add"]._replace(ours=wrong)
    monkeypatch.setattr(gpu_speed, "works", lambda size: {"add": work})
    with pytest.raises(AssertionError, match="differ"):
        gpu_speed.same_bits("add", SIZE)
    with pytest.raises(AssertionError, match="differ"):
        gpu_checks.op("add", lambda x: sf.cuda.to_device(-x))


@pytest.mark.usefixtures("emulated_gpu")
def test_a_librarys_failures_are_named(monkeypatch):
    cupy = fake_frameworks.make_cupy()
    calls = {name: gpu_checks.CALLS[name] for name in ("add", "sum")}
    calls["add"] = calls["add"]._replace(function=lambda x, y: np.ones(3))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(gpu_checks, "uploader", lambda name: cupy.put)
    monkeypatch.setattr(gpu_checks, "CALLS", calls)
    monkeypatch.setattr(gpu_checks, "SHARES", 1)
    failed, passed = gpu_checks.library("cupy", 0)
    assert (failed.check, failed.verdict) == ("add on CuPy arrays", "FAILED")
    assert "a ndarray came of" in failed.result
    assert passed == ("CuPy arrays, 1 of 1", "1 calls", "passed")


def unit_rows(arch, **settings):
    with emulation.installed(arch, **settings):
        return [row for job in gpu_units.unit_jobs(SIZE) for row in job.function(*job.args)]


def test_each_unit_of_the_card_gets_wild_cases():
    verdicts = {row.check.partition(", ")[2]: row.verdict for row in unit_rows(75)}
    assert [pair for pair in verdicts if verdicts[pair] == "passed"] == [
        "f16 into f32",
        "f16 into f16",
    ]
    assert {*verdicts.values()} == {"passed", "not run"}
    assert {row.verdict for row in unit_rows(60)} == {"not run"}


def test_a_unit_that_passes_the_probes_but_rounds_otherwise_is_found(monkeypatch):
    monkeypatch.setattr(probes, "check", lambda *args: None)
    with pytest.raises(AssertionError, match="differ"):
        unit_rows(75, rounds_as=90)


def test_each_test_of_the_libraries_is_a_job():
    collect = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", gpu_tests.CHOICE]
    listing = subprocess.check_output([*collect, gpu_tests.FRAMEWORKS], cwd=ROOT, text=True)
    tests = {line.partition("[")[0] for line in listing.splitlines() if "::" in line}
    assert {job.args[1][-1] for job in gpu_tests.framework_jobs([])} == tests


# Its timings


@pytest.mark.parametrize("name", gpu_works.works(SIZE))
def test_pytorch_does_the_same_work(name):
    work = gpu_works.works(SIZE)[name]
    host = [gpu_works.host_array(*each) for each in enumerate(work.shapes)]
    theirs = work.eager(torch.nn.functional, *(torch.from_numpy(x).double() for x in host)).numpy()
    ours = np.asarray(work.ours(*host), np.float64)
    assert ours.shape == theirs.shape
    assert abs(ours - theirs).max() < 0.01 * abs(theirs).max()


@pytest.mark.usefixtures("emulated_gpu")
def test_a_card_without_tensor_cores_has_no_goal_for_them():
    assert [row.verdict for row in gpu_speed.timed("matmul, tensor cores", SIZE)] == ["not run"]


@pytest.mark.parametrize("emulated_gpu", [90], indirect=True)
@pytest.mark.parametrize(
    ("name", "result", "verdict"),
    [
        ("add", "75.0% of the copy (floor 90%), 2.50 times", "goal missed"),
        ("mac", "100.0% of the copy (floor 90%), 2.50 times", "goal met"),
        (
            "(x*y + z)*(x - y) + z",
            "2.50 times the speed of PyTorch's half (floor 3)",
            "goal missed",
        ),
        ("softmax", "50.0% of the copy", "goal missed"),
        ("matmul", "75.0% of PyTorch's float32 (floor 70%)", "goal met"),
        ("matmul, half accumulator", "25.0% of the half2 peak (floor 50%)", "goal missed"),
        ("matmul, tensor cores", "2.50 times the speed of PyTorch's half (floor 0.5)", "goal met"),
        ("attention", "75.0% of PyTorch's float32, 2.50 times", ""),
    ],
)
def test_the_floors(emulated_gpu, monkeypatch, name, result, verdict):
    """A long array takes 1 s to read or write, and so does a product of 8^3 at the peak."""
    times = {gpu_speed.OURS: 4, gpu_speed.EAGER: 10, gpu_works.FLOAT32: 3}
    monkeypatch.setattr(gpu_speed, "seconds", lambda calls: dict(times))
    monkeypatch.setattr(gpu_speed, "copy_rate", lambda size: 2 << size)
    monkeypatch.setattr(gpu_speed, "peak_rate", lambda size: 2 * 8**3)
    monkeypatch.setattr(gpu_speed, "rivals", lambda work, arrays: {})
    monkeypatch.setattr(gpu_speed, "device_array", gpu_speed.device_array.__wrapped__)
    (row,) = gpu_speed.timed(name, SIZE)
    assert (result in row.result, row.verdict) == (True, verdict), row


def test_the_peak_counts_the_multiply_adds_that_run(emulated_gpu, monkeypatch):
    def one_second(calls):
        (call,) = calls.values()
        call()
        return dict.fromkeys(calls, 1)

    monkeypatch.setattr(gpu_speed, "seconds", one_second)
    rate = gpu_speed.peak_rate.__wrapped__(21)
    (counters,) = emulated_gpu.counters()
    assert 0.9 < rate / (4 * 32 * counters.instructions) < 1


# The suite


def suite_rows(folder, **modules):
    for name, text in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    return list(gpu_tests.suite([str(folder), "-p", "no:cacheprovider"], 1))


def test_a_missing_oracle_leaves_the_rest_to_run(tmp_path):
    lacking = "import sys; sys.meta_path, path = [], sys.meta_path\ntry: import gmpy2\n"
    lacking += "finally: sys.meta_path = path"
    assert suite_rows(tmp_path, test_exact=lacking, test_rest=CUDA_TEST) == [
        ("The whole suite", "2 passed (1 for cuda alone), 0 failed, 0 skipped", "passed"),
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
def test_a_suite_that_proves_nothing_fails(tmp_path, modules, result):
    *failures, row = suite_rows(tmp_path, **modules)
    assert (result in row.result, row.verdict) == (True, "FAILED")
    assert ["test_b" in failure.check for failure in failures] == [True] * ("test_b" in modules)
