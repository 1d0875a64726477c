import numpy as np
import pytest
from support import Library

pytestmark = pytest.mark.integration

cases, driver = Library("cases"), Library("types_and_shapes")


def test_a_seed_fixes_the_shapes():
    first, again, other = ([*cases.drawn(seed, 2)] for seed in (0, 0, 1))
    assert first == again != other


def test_both_libraries_do_the_same_work():
    by_op = {case.op: case for case in [*cases.NAMED, *cases.drawn(3, 1)]}
    assert by_op.keys() == cases.OPS.keys()
    for case in by_op.values():
        ours, theirs = case.calls()
        result, expected = np.asarray(ours(), float), theirs[-1]().double().numpy()
        assert np.linalg.norm(result - expected) < 0.02 * np.linalg.norm(expected), case.title


def test_misses_are_marked():
    def result(title, floor, wide, narrow):
        seconds = {"wide": wide, "narrow": narrow, "PyTorch": 1.0}
        return driver.Result(title, "add", floor, floor is None, seconds)

    found = [result("a", 3, 0.5, 0.6), result("b", None, 2, 1), result("c", None, 0.125, 1)]
    texts = dict(driver.sections({"wide": found, "narrow": found}))
    assert "| a | **2.00** (1.00 s) |" in texts["named"]
    assert "| All 2 cases | 2.00 | **0.500** |" in texts["drawn"]
    assert texts["widths"].endswith("missed by b (2.00 times).")


def test_the_command_fills_the_page(tmp_path, monkeypatch, capsys):
    page = tmp_path / "performance.md"
    page.write_bytes(driver.PAGE.read_bytes())
    monkeypatch.setattr("types_and_shapes.PAGE", page)
    driver.main(["--only", "^half sum", "--draws", "1", "--seconds", "0", "--docs"])
    tables = capsys.readouterr().out.strip().split("\n\n")
    assert "All 2 cases" in tables[2]
    assert all(table in page.read_text() for table in tables)
