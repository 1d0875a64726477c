"""Jobs for benchmarks/gpu_pool.py that go wrong in every way."""

import os
import signal
import subprocess
import sys
import time

from verdicts import Row


def identify(check):
    print("noise, without an end of line", end="", flush=True)
    yield Row(check, str(os.getpid()))


def differ():
    raise AssertionError("3 of 8 differ")


def fault():
    raise RuntimeError("illegal address")


def crash():
    yield Row("before", "")
    os.kill(os.getpid(), signal.SIGSEGV)


def hang():
    """With a child, and deaf to anything but SIGKILL."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    yield Row("child", str(child.pid))
    time.sleep(300)


def wait_for(path):
    yield Row("waiting", "")
    while not os.path.exists(path):
        time.sleep(0.01)
