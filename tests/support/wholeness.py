"""Work to interrupt, and the checks that the library is whole afterwards.

As a script, it asks its parent for signals: each line that it prints is the longest delay for one.
"""

import contextvars
import os
import random
import signal
import sys
import threading
import time

import numpy as np

import simdfrag as sf
from simdfrag.backends import choice
from simdfrag.lang import caller, trace
from simdfrag.runtime import interrupts, native, threads
from support.modes import MODES
from support.replays import WARM, replays

X = np.arange(24, dtype=sf.half).reshape(3, 8)
gain = 2
scale = sf.kernel(lambda x, s: x * gain * (1 / s))


def tracing():
    global gain
    gain = 5 - gain
    assert np.array_equal(scale(X, 0.5), X * gain * 2)


def recording():
    native.calls().forget()
    for _ in range(3):
        assert np.array_equal(sf.sum(X, 1), X.sum(1))


def looping():
    @sf.program
    def total(x, out):
        carried = sf.Carry(sf.half(0))
        for i in sf.range(x.shape[1]):
            with sf.when(i > 0):
                carried.value = carried.value + x[sf.program_id(), i]
        out[sf.program_id()] = carried.value

    out = np.zeros(3, sf.half)
    with sf.target("reference"):
        total[3](X, out)
    assert np.array_equal(out, X[:, 1:].sum(1))


def writing():
    native.calls().forget()
    out, twice = np.zeros_like(X), sf.op(lambda x: sf.add(x, x))
    for _ in range(3):
        assert np.array_equal(twice(X, out=out), X * 2)


def fragments():
    with sf.target("scalar"):
        lanes = sf.Array[sf.half, 2]([1, 2])
        assert (lanes * lanes + 0.5).astype(sf.float32).tolist() == [1.5, 4.5]


def checking():
    assert sf.accuracy.check(sf.kernel(lambda x: x + x), X).max_ulp == 0


TASKS = {f.__name__: f for f in (tracing, recording, looping, writing, fragments, checking)}
factor = 1


def compiling():
    """An interrupted call is made again by the check, with what it has left in the cache."""
    global factor
    x = X.astype(sf.float32)
    assert np.array_equal(sf.kernel(lambda x: x * factor)(x), x * factor)
    factor += 1


def state():
    """All that a call sets for its own duration."""
    lib = native.extension().lib
    lib.sf_leave_default_mode(mode := lib.sf_enter_default_mode())
    return {
        "trace": trace.current.get(),
        "backend": choice.chosen.get(),
        "muted": caller.is_muted(),
        "context": dict(contextvars.copy_context()),
        "NumPy's errors": np.geterr(),
        "mode": mode & ~0x3F,  # without x86's flags
        "handler": signal.getsignal(signal.SIGINT),
        "deferral": interrupts._thread.deferral,
        "lock": threads.unforked._is_owned(),
        "threads": threading.active_count(),
    }


def assert_whole(task):
    task()
    before = replays()
    for _ in range(WARM):
        assert sf.negative(X)[0, 1] == -1
    assert replays() > before


def main(count):
    fired = []

    def handler(number, frame):
        fired.append(number)
        raise KeyboardInterrupt

    def timed(task):
        start = time.perf_counter()
        task()
        return time.perf_counter() - start

    tasks, rng = [*TASKS.values(), compiling], random.Random(0)
    seconds = {task: min(timed(task) for _ in range(3)) for task in tasks}
    sys.unraisablehook = fired.append  # a signal that comes in a finalizer is lost
    for sent in range(count):
        task = compiling if sent % 40 == 0 else rng.choice(tasks[:-1])
        own = sent % 2  # a handler of one's own moves recording to another thread
        signal.signal(signal.SIGINT, handler if own else signal.default_int_handler)
        fired.clear()
        if task in (recording, fragments) and MODES:  # whose own arithmetic is exact
            native.extension().lib.sf_leave_default_mode(MODES["up"])
        before = state()
        try:
            print(seconds[task], flush=True)
            while not fired:
                task()
        except KeyboardInterrupt:
            pass
        assert state() == before, (task, state(), before)
        native.extension().lib.sf_enter_default_mode()
        assert_whole(task)


if __name__ == "__main__":
    os.environ["SIMDFRAG_CACHE_DIR"] = sys.argv[2]
    main(int(sys.argv[1]))
