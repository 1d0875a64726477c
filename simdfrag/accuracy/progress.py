"""Shows how far a long run has come, on standard error."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from .reports.wording import printable

QUIET_SECONDS = 1.0
"""A run shows its progress once it has taken this long."""
STEPS = 100
"""The total of a run that has no count of its own."""


def shown_unless(
    given: Callable[[int, int], object] | None, label: str
) -> contextlib.AbstractContextManager[Callable[[int, int], object]]:
    return contextlib.nullcontext(given) if given else shown(label)


@contextlib.contextmanager
def shown(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, or a line for each tenth in a log."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    label, start, tenths = printable(label), time.monotonic(), -1
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(escape(label))

    def update(done: int, total: int) -> None:
        nonlocal tenths
        if time.monotonic() - start < QUIET_SECONDS or not total:
            return
        if console.is_interactive:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif done * 10 // total != tenths:
            tenths, of = done * 10 // total, f" of {total:,} elements" * (total != STEPS)
            print(f"{label}: {done * 100 // total}%{of}", file=sys.stderr)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
