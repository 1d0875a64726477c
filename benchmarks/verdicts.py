"""A row of gpu.py's table."""

from typing import NamedTuple

PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"
MET, MISSED = "goal met", "goal missed"


class Row(NamedTuple):
    check: str
    result: str
    verdict: str = ""
