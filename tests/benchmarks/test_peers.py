"""benchmarks/peers.py: its contenders, oracles, verdicts and reports. Nothing depends on a time."""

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


def test_tables_replace_what_is_between_their_markers():
    page = "a\n<!-- x -->\nold\n<!-- /x -->\nb"
    assert tables.filled(page, {"x": r"\1"}) == "a\n<!-- x -->\n\n\\1\n\n<!-- /x -->\nb"
    with pytest.raises(ValueError, match="no <!-- y -->"):
        tables.filled(page, {"y": ""})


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
    ],
)
def test_a_bad_option_is_refused_before_any_timing(arguments, message, capsys):
    with pytest.raises(SystemExit):
        peers.main(arguments.split())
    assert message in capsys.readouterr().err
