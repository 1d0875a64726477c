"""Counts replayed calls, and makes calls that are not replayed."""

import contextlib

import numpy as np

from simdfrag.backends import choice
from simdfrag.backends.base import Wrapper
from simdfrag.runtime import native

WARM = 6  # calls that are enough for any plan to be made


def replays():
    return native.calls().counts()[1]


def general_replays():
    """Those of signatures that have no plan of their own."""
    return native.calls().counts()[2]


@contextlib.contextmanager
def eager():
    """Starts afresh, and records a general plan at every new signature that has none."""
    native.calls().forget()
    before = native.calls().set_patience(1, 1)
    try:
        yield
    finally:
        native.calls().set_patience(*before)


def outcome(call, args):
    """All that can be seen of a call: its results, and its arguments' memory afterwards."""
    returned = call(*args)
    seen = [type(returned)]
    for value in returned if type(returned) is tuple else [returned]:
        seen += [type(value), [value is arg for arg in args]]
        if isinstance(value, np.ndarray | np.generic):
            seen += [value.dtype, value.shape, value.strides, value.flags.num, value.tobytes()]
    roots = (a if a.base is None else a.base for a in args if isinstance(a, np.ndarray))
    return seen + [root.tobytes() for root in roots]


def ordinary():
    """Nothing is replayed under a backend that wraps another."""
    return choice.using(Wrapper(choice.current()))
