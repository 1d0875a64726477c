import io
import re
import sys

import numpy as np
import pytest
import safetensors.numpy
from support import normal

import simdfrag as sf
from simdfrag.cli import demo
from simdfrag.cli import main as cli


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(demo, "SEEDED_LENGTH", 5000)
    monkeypatch.setattr(demo, "SECONDS_PER_TIMING", 0)


def test_info(capsys):
    with sf.target("scalar"):
        assert cli.main(["info"]) == 0
    facts = {line[:9].strip(): line[10:] for line in capsys.readouterr().out.splitlines()}
    assert facts["targets"] == ", ".join(sf.targets())
    assert (facts["in use"], facts["threads"]) == ("scalar", str(sf.get_num_threads()))
    assert facts.keys() >= {"compiler", "cache"}


def test_demo(capsys):
    assert cli.main(["demo"]) == 0
    text = capsys.readouterr().out
    for words in ("5,000 halves of seeded", "(x*y + z)", "float accumulator", "half accumulator"):
        assert words in text
    assert f"The targets agree: {', '.join(sf.targets())}." in text
    assert "<demo>:2" in text
    before, after = (float(x.replace(",", "")) for x in re.findall(r"max (\S+) ulp, in", text))
    assert after <= 1 < 100 < before
    lines = text.splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


def test_the_demo_measures_its_errors():
    x = np.array([2048, 1], np.float16)
    data = np.stack([x, np.ones_like(x), np.zeros_like(x)])
    fused, wide, narrow = (demo.measure(work, data) for work in demo.works())
    assert fused.error == fused.numpy_error == 0  # 2048 * 2047 rightly overflows
    assert (wide.error, narrow.error) == (0, 0.5)


def test_the_demo_would_say_if_the_targets_differed(monkeypatch, capsys):
    monkeypatch.setattr(demo, "dot", lambda x, y, start: start + len(sf.current_target()))
    assert cli.main(["demo"]) == 0
    assert "The targets DIFFER" in capsys.readouterr().out


def test_demo_on_weights(tmp_path, capsys):
    path = tmp_path / "model.safetensors"
    weights = normal(0, (10, 31), np.float32)
    safetensors.numpy.save_file({"w": weights, "ids": np.arange(99), "z": np.ones(1, "c8")}, path)
    assert demo.weights_data(path).ravel().tolist() == weights.astype("f2").ravel()[:309].tolist()
    assert cli.main(["demo", "--weights", str(path)]) == 0
    assert "3 x 103 halves of model.safetensors" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"not a model", "not a whole safetensors file"),
        (safetensors.numpy.save({"w": np.ones(9)})[:-4], "not a whole safetensors file"),
        (safetensors.numpy.save({"ids": np.arange(9)}), "fewer than three floating-point"),
    ],
)
def test_bad_weights(tmp_path, capsys, content, message):
    path = tmp_path / "bad.safetensors"
    if content:
        path.write_bytes(content)
    assert cli.main(["demo", "--weights", str(path)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("line", ["info", "cache", "cache clear", "demo --weights é.safetensors"])
def test_output_in_ascii(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMDFRAG_CACHE_DIR", "é")
    sf.save("é.safetensors", np.ones(9))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    with sf.target("reference"):
        assert cli.main(line.split()) == 0
    sys.stdout.seek(0)
    assert r"\xe9" in sys.stdout.read()
