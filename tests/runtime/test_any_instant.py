"""Ctrl-C at any instant leaves the library whole."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT, later, only
from support.wholeness import TASKS, assert_whole, state


class Interrupter:
    """Raises at one of the instants when Python may run a handler.

    Those are the start of a Python function and the end of a call of C.
    """

    def __init__(self, count=None):
        self.count, self.places = count, []

    def __call__(self, frame, event, _):
        if event in ("call", "c_return"):
            self.places.append((frame.f_code, frame.f_lasti, frame.f_back.f_code))
            if len(self.places) == self.count:
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    def run(self, task):
        try:
            sys.setprofile(self)
            task()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a finalizer
@pytest.mark.parametrize("name", only(["tracing", "recording", "writing"], TASKS))
@pytest.mark.parametrize("most", [8, later(100), pytest.param(10**6, marks=pytest.mark.slow)])
def test_an_interrupt_at_each_place(name, most):
    task, before = TASKS[name], state()
    task(), task()
    (survey := Interrupter()).run(task)
    firsts = {place: count for count, place in reversed([*enumerate(survey.places, 1)])}
    assert len(firsts) > 25
    for count in random.Random(0).sample(sorted(firsts.values()), min(most, len(firsts))):
        Interrupter(count).run(task)
        assert state() == before, survey.places[count - 1]
        assert_whole(task)


SIGNALS = 4000


@pytest.mark.slow
def test_signals_at_random_times(tmp_path):
    """The child asks for each signal, and checks itself once that has come."""
    child = subprocess.Popen(
        [sys.executable, "-m", "support.wholeness", str(SIGNALS), tmp_path / "cache"],
        env={**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"},
        stdout=subprocess.PIPE,
        text=True,
    )
    rng, sent = random.Random(0), 0
    try:
        for line in child.stdout:
            sent += 1
            time.sleep(rng.random() * float(line))
            child.send_signal(signal.SIGINT)
        assert (child.wait(60), sent) == (0, SIGNALS)
    finally:
        child.kill()
        child.communicate()
