"""Counts replayed calls, and makes calls that are not replayed."""

import contextlib

from simdfrag.runtime import native, tape

WARM = 6  # calls that are enough for any plan to be made


def replays():
    return native.calls().counts()[1]


@contextlib.contextmanager
def ordinary():
    """Nothing is replayed inside a call that is being recorded."""
    idle = tape.Tape((), ())
    idle.refuse()
    token = tape.taping.set(idle)
    try:
        yield
    finally:
        tape.taping.reset(token)
