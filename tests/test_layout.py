"""The rules that keep the suite's files apart."""

import collections
import re

from support import ROOT

FILES = sorted((ROOT / "tests").rglob("*.py"))


def test_nothing_imports_a_test_file():
    """It reads the text, so that it sees the scripts that tests run in other processes too."""
    statement = re.compile(r"(?m)^\s*(?:from [\w.]+ import (?:\([^)]*\)|.*)|import .*)")
    found = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for path in FILES
        for line in statement.findall(path.read_text())
        if re.search(r"\b(test_\w+|conftest)\b", line)
    ]
    assert found == [], "move what they share to tests/support/"


def test_test_files_have_different_names():
    """pytest imports each by its bare name."""
    names = collections.Counter(path.name for path in FILES if path.name.startswith("test_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_folder_of_tests_is_a_package():
    """tests/ is on the path, where a package would hide `io`, `docs` or `examples`."""
    packages = {path.parent for path in FILES if path.name == "__init__.py"}
    assert {path.parent for path in FILES if path.name.startswith("test_")} & packages == set()
