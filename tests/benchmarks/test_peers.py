"""benchmarks/peers.py: its contenders, oracles, verdicts and reports. Nothing depends on a time."""

import csv
import sys
import types

import contenders
import floors
import numpy as np
import peers
import pytest
import tables
import workloads
from floors import ALONE, FLOORS, MET, MISSED, NOT_RUN, Floor, Timing, judge
from support import later
from workloads import USUAL_SIZE, WORKS

# tests/examples/test_minilm.py checks the encoder, and a first call is one of blend.
SMALL = [name for name in WORKS if name not in ("minilm", "first_call")]


def timing(contender, seconds, work="add", threads=1, size=USUAL_SIZE):
    return Timing(work, size, threads, contender, seconds, 2e-4, 0.5, 0.5)


def run_of(*timings, machine="A chip, (2 cores)"):
    ceilings = [{"threads": n, "fma": n * 9e10, "copy": {"16384": n * 1e11 / 3}} for n in (1, 2)]
    return tables.Run("peers.py", machine, {"Python": "3.11"}, ["JAX"], ceilings, list(timings))


def cells(table):
    lines = [line for line in table.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[1:]]


@pytest.mark.parametrize("library", ["simdfrag", "numpy", later("torch")])
@pytest.mark.parametrize("name", SMALL)
def test_a_contender_computes_what_its_oracle_does(library, name):
    inputs = WORKS[name].inputs(2 if name == "fragment" else 4096)
    errors = workloads.checker(WORKS[name], inputs)
    entries = contenders.entries(library, name)
    assert entries or (library, name) == ("numpy", "gelu")
    for contender, entry in entries.items():
        result = entry(*inputs)()
        assert errors(result)[0] < (3e-3 if "half sums" in contender else 1e-3), contender
        assert errors(np.asarray(result) * 1.02)[0] > 1e-2


def test_a_large_result_is_checked_on_a_sample_in_ulps():
    x, y = WORKS["add"].inputs(USUAL_SIZE)
    errors = workloads.checker(WORKS["add"], [x, y])
    assert errors(x + y)[1] == 0.5
    assert errors(np.nextafter(x + y, np.float16("inf")))[1] >= 1.5
    assert errors(np.where(np.arange(USUAL_SIZE) < USUAL_SIZE - 64, x + y, 0))[1] > 1000


@pytest.mark.wide
def test_every_floor_names_contenders_that_exist():
    for floor in FLOORS:
        work = "blend" if floor.work == "first_call" else floor.work
        names = {"NumKong", "torch.compile"}  # the suite does not run these
        for library in ("simdfrag", "numpy", "torch"):
            names |= contenders.entries(library, work).keys()
        assert {floor.ours, *floor.peers} <= names
    assert {floor.work for floor in FLOORS} == set(WORKS)


@pytest.mark.parametrize(("seconds", "word"), [(1.9, MET), (2, MET), (2.1, MISSED)])
def test_a_verdict_is_against_the_faster_peer(seconds, word):
    floor = Floor("add", ("PyTorch", "NumKong"), 1.5)
    timings = [timing("simdfrag", seconds), timing("PyTorch", 9), timing("NumKong", 3)]
    others = [timing("NumKong", 0.1, threads=2), timing("NumKong", 0.1, size=1024)]
    assert judge(floor, timings + others).word == word
    assert ("**missed**" in tables.floor_table([*timings[:2], timing("NumKong", 2)])) == (
        seconds > 2
    )
    assert judge(floor, timings[:2]).word == NOT_RUN
    assert judge(floor._replace(parallel=True), timings).word == NOT_RUN


def test_a_size_that_threads_slow_is_named():
    def run(seconds):
        return [timing("simdfrag", seconds, threads=2), timing("simdfrag" + ALONE, 1, threads=2)]

    assert tables.thread_check(run(1 + floors.NOISE / 2)).endswith("met in all 1 cases.")
    assert "**missed**" in tables.thread_check(run(1.2))
    assert "`add` at 2^20: 1.20 times as long" in tables.thread_check(run(1.2))
    assert tables.thread_check([timing("simdfrag", 1)]).endswith("not run.")


def test_a_loss_is_in_bold():
    assert "| **0.500** |" in tables.size_tables([timing("simdfrag", 2), timing("JAX", 1)])
    assert "| 2.00 |" in tables.size_tables([timing("simdfrag", 1), timing("JAX", 2)])


def test_every_loss_is_listed():
    timings = [
        *(timing("simdfrag", 2, size=1024), timing("JAX", 1.5, size=1024)),
        timing("NumKong", 1, size=1024),
        *(timing("simdfrag", 1), timing("JAX", 1)),  # a tie
        *(timing("simdfrag", 1, threads=2), timing("NumPy", 0.9, threads=2)),
        *(timing("simdfrag", 1, "exp", 2), timing("JAX", 2, "exp", 2)),
        timing("simdfrag" + ALONE, 3, "exp", 2),  # no peer is on one thread in that race
        *(timing("simdfrag", 1, "matmul"), timing("simdfrag, half sums", 8, "matmul")),
        timing("PyTorch, float32", 0.99999, "matmul"),
    ]
    assert cells(tables.losses(timings)) == [
        ["`add`", "2^10", "2^20", "0.500", "NumKong; JAX; NumPy"],
        ["`matmul` 1024^3", "loses", "", "<1", "PyTorch, float32"],
        ["`matmul` 1024^3, half sums", "loses", "", "0.125", "PyTorch, float32"],
    ]
    assert tables.losses(timings[3:5]) == "No peer is faster in any case."
    assert tables.losses(timings[:1]) == "No peer was run."


def test_the_summary_spans_sizes_and_threads_and_keeps_variants_apart():
    timings = [
        *(timing("simdfrag", 2e-6, size=1024), timing("NumPy", 1e-6, size=1024)),
        *(timing("simdfrag", 2), timing("NumPy", 4), timing("NumPy, float32", 3)),
        *(timing("simdfrag", 1, threads=2), timing("NumPy", 9, threads=2)),
    ]
    assert cells(tables.summary(timings)) == [
        ["`add`", "2.00 µs", "2.00 s", "50%", "**0.500** to 9.00; float32 1.50"]
    ]


@pytest.mark.parametrize("name", ["run.json", "run.csv"])
def test_a_saved_run_loads_unchanged(name, tmp_path):
    run = run_of(timing("simdfrag", 1 / 3), timing("PyTorch, float32", 1e-7)._replace(share=None))
    peers.save(run, tmp_path / name)
    assert peers.load(tmp_path / name) == run


def test_docs_writes_the_data_and_the_page_is_rendered_again_from_it(tmp_path, monkeypatch):
    page, data, saved = (tmp_path / name for name in ("a.md", "a.csv", "run.json"))
    blank = peers.PAGE.read_bytes()
    monkeypatch.setattr(peers, "PAGE", page)
    monkeypatch.setattr(peers, "installed", lambda package: True)
    monkeypatch.setitem(sys.modules, "plot", types.SimpleNamespace(draw=lambda *_: None))
    peers.save(run := run_of(timing("simdfrag", 2), timing("NumKong", 1)), saved)
    for source in (saved, data):
        page.write_bytes(blank)
        peers.main(["--load", str(source), "--docs"])
        assert all(text in page.read_text("utf-8") for text in tables.sections(run).values())
    rows = list(csv.DictReader(data.read_text().splitlines()))
    times = [(row["library"], row["seconds"]) for row in rows if row["kind"] == "time"]
    assert times == [("simdfrag", "2.0"), ("NumKong", "1.0")]
    assert sum(row["kind"] == "ceiling" for row in rows) == 4


def test_against_ranks_our_shared_rows_and_marks_the_slower(tmp_path, capsys):
    now = {"add": 0.5, "mac": 1.06, "dot": 1.04, "exp": 2}
    old = [timing("simdfrag", 1, work) for work in [*now, "sum"]]
    new = [timing("simdfrag", seconds, work) for work, seconds in now.items()]
    unshared = [timing("simdfrag", 9, threads=2), timing("simdfrag", 9, size=1024)]
    peers.save(run_of(*old, timing("JAX", 1)), tmp_path / "old.json")
    peers.save(run_of(*new, *unshared, timing("JAX", 3)), tmp_path / "new.json")
    peers.main(["--load", str(tmp_path / "new.json"), "--against", str(tmp_path / "old.json")])
    printed = capsys.readouterr().out
    assert [(row[0], *row[-2:]) for row in cells(printed)] == [
        ("`exp` at 2^20", "2.000", "**slower**"),
        ("`mac` at 2^20", "1.060", "**slower**"),
        ("`dot` at 2^20", "1.040", ""),
        ("`add` at 2^20", "0.500", ""),
    ]
    assert "2 of 4 rows" in printed
    assert printed.endswith("the peers' median time now over then is 3.000.\n")
    assert "machines differ" in tables.comparison(run_of(*new), run_of(*old, machine="Other"))
    assert "share no row" in tables.comparison(run_of(*unshared), run_of(*old))


def test_against_reads_its_file_before_save_replaces_it(tmp_path, capsys, monkeypatch):
    peers.save(run_of(timing("simdfrag", 1)), path := tmp_path / "run.csv")
    monkeypatch.setattr(peers, "measure", lambda *_: run_of(timing("simdfrag", 2)))
    peers.main(["--against", str(path), "--save", str(path)])
    assert "| 2.000 | **slower** |" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["old.json", "old.csv"])
@pytest.mark.parametrize("text", ["", "[]", '{"a": 1}', "a,b\n1,2"])
def test_a_file_that_is_no_run_is_refused_before_any_timing(name, text, tmp_path, monkeypatch):
    (tmp_path / name).write_text(text)
    monkeypatch.delattr(peers, "measure")
    with pytest.raises(SystemExit, match="is not a run"):
        peers.main(["--against", str(tmp_path / name)])


def test_tables_replace_what_is_between_their_markers():
    page = "a\n<!-- x -->\nold\n<!-- /x -->\nb"
    assert tables.filled(page, {"x": r"\1"}) == "a\n<!-- x -->\n\\1\n\n<!-- /x -->\nb"
    with pytest.raises(ValueError, match="no <!-- y -->"):
        tables.filled(page, {"y": ""})


@pytest.mark.wide
def test_the_command_leaves_out_an_absent_peer_and_saves_what_it_prints(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(peers, "installed", lambda package: package != "jax")
    saved, filters = tmp_path / "run.json", "--only add --sizes 10 --threads 1 --peers numpy jax"
    peers.main([*filters.split(), "--seconds", "0", "--save", str(saved)])
    printed = capsys.readouterr().out
    assert "left out: JAX" in printed
    run = peers.load(saved)
    assert [t.contender for t in run.timings] == ["simdfrag", "NumPy"]
    assert all(t.ulps == 0.5 and t.seconds > 0 and t.share > 0 for t in run.timings)
    peers.main(["--load", str(saved)])
    assert capsys.readouterr().out == printed
    assert tables.floor_table(run.timings) in tables.filled(
        peers.PAGE.read_text(encoding="utf-8"), tables.sections(run)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sizes 1024", "from 10 to 26"),
        ("--threads 0", "threads must be"),
        ("--threads 100000", "threads must be"),
        ("--only nothing", "invalid choice"),
        ("--save no/such/run.json", "no folder"),
        ("--load nothing.json", "no file"),
        ("--against nothing.json", "no file"),
    ],
)
def test_a_bad_option_is_refused_before_any_timing(arguments, message, capsys):
    with pytest.raises(SystemExit):
        peers.main(arguments.split())
    assert message in capsys.readouterr().err
