"""Counts replayed calls, and makes calls that are not replayed."""

from simdfrag.backends import choice
from simdfrag.backends.base import Wrapper
from simdfrag.runtime import native

WARM = 6  # calls that are enough for any plan to be made


def replays():
    return native.calls().counts()[1]


def ordinary():
    """Nothing is replayed under a backend that wraps another."""
    return choice.using(Wrapper(choice.current()))
