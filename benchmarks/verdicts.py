"""A row of gpu.py's table, and a job that makes rows."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"
MET, MISSED = "goal met", "goal missed"


class Row(NamedTuple):
    check: str
    result: str
    verdict: str = ""


class Job(NamedTuple):
    """`function(*args)` runs in another process, so it is a module's own and they suit JSON."""

    check: str  # names the row of a job that raises, crashes or hangs, or that returns None
    function: Callable[..., Iterable[Row] | None]
    args: tuple[Any, ...] = ()
