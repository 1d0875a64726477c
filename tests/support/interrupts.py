"""A call that takes as long as it is told to, and a Ctrl-C in the middle of it."""

import contextlib
import os
import signal
import threading

import simdfrag as sf

GRID = 1 << 12
ENDLESS = 1 << 24  # steps of each instance, for minutes in all
BRIEF = 1 << 15  # for several polls


@sf.program
def count_up(steps, out):
    """Takes as long as its data says, so a brief call can make the plan for a long one."""
    kept = sf.scratch(sf.int64, 1)
    total = sf.Carry(sf.float64(0))
    kept[0] = sf.program_id(0)
    for _ in sf.range(steps[0]):
        total.value = total.value + 1.0
    out[sf.program_id(0)] = total.value.astype(sf.int64) + kept[0]


@contextlib.contextmanager
def ctrl_c(*conditions):
    """Sends SIGINT once for each condition, as soon as it holds."""
    over = threading.Event()

    def send():
        for condition in conditions:
            while not condition():
                if over.wait(0.001):
                    return
            os.kill(os.getpid(), signal.SIGINT)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        over.set()
        sender.join()
