"""Runs jobs in worker processes, so that one that crashes or hangs costs only its own row."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpu_worker import DONE, MARK, SPOILED
from verdicts import FAILED, NOT_RUN, Job, Row

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
MOST_HANGS = 3  # in one run of jobs, after which it starts no more
GRACE_SECONDS = 1  # for a worker to print its stack before it is killed
EXIT_SECONDS = 30


def environment(**more: str) -> dict[str, str]:
    """For Python to find this checkout's package, tests and benchmarks."""
    path = [str(ROOT), str(ROOT / "tests"), str(HERE), *filter(None, [os.getenv("PYTHONPATH")])]
    # MiniLM's tests then run only if its weights are cached.
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), "HF_HUB_OFFLINE": "1", **more}


class _Worker:
    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, cwd=ROOT, env=environment(), stdin=pipe, stdout=pipe, bufsize=0,
            start_new_session=True,
        )  # fmt: skip
        assert self.process.stdin
        assert self.process.stdout
        self._input, self._output, self._unread = self.process.stdin, self.process.stdout, b""
        self.check, self.deadline = "", 0.0

    def fileno(self) -> int:
        return self._output.fileno()

    def start(self, job: Job, limit: float) -> None:
        self.check, self.deadline = job.check, time.monotonic() + limit
        order = [job.check, job.function.__module__, job.function.__name__, job.args]
        with contextlib.suppress(BrokenPipeError):  # reading will find that it has ended
            self._input.write(json.dumps(order).encode() + b"\n")

    def read(self) -> list[Row | str] | None:
        """Its new messages, or None if it has ended. Other output goes on to stderr."""
        if not (more := self._output.read(1 << 16)):
            return None
        *lines, self._unread = (self._unread + more).split(b"\n")
        messages: list[Row | str] = []
        for line in lines:
            other, _, text = line.decode(errors="replace").partition(MARK)
            if other:
                print(other, file=sys.stderr, flush=True)
            if text:
                message = json.loads(text)
                messages.append(message if isinstance(message, str) else Row(*message))
        return messages

    def dismiss(self) -> None:
        self._input.close()

    def stop(self, patience: float) -> int:
        """Its exit status. If it outlasts our patience, it is ended with all that it started."""
        self.dismiss()
        for seconds, then in (patience, signal.SIGTERM), (GRACE_SECONDS, signal.SIGKILL):
            deadline = time.monotonic() + seconds
            while select.select([self], [], [], max(0, deadline - time.monotonic()))[0]:
                if self.read() is None or time.monotonic() > deadline:
                    break
            # It is not reaped until the end, so that no other process can take its number.
            with contextlib.suppress(ProcessLookupError):
                if not self._has_exited(deadline) or then == signal.SIGKILL:
                    os.killpg(self.process.pid, then)
        self._output.close()
        try:
            return self.process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:  # stuck in the driver
            return -signal.SIGKILL

    def _has_exited(self, deadline: float) -> bool:
        while not os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True


def _ending(status: int) -> str:
    return f"status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"


class Pool:
    """Workers start when needed and serve until `close`, since a start takes seconds."""

    def __init__(self, size: int, emulated: int | None, under: Sequence[str] = ()) -> None:
        arguments = [str(emulated)] if emulated else []
        self._command = [*under, sys.executable, str(HERE / "gpu_worker.py"), *arguments]
        self._size, self._idle = size, list[_Worker]()

    def run(self, jobs: Iterable[Job], limit: float) -> Iterator[Row]:
        """Rows as they come. Jobs start in order, and each has `limit` seconds."""
        queue, busy, hangs = collections.deque(jobs), list[_Worker](), 0
        try:
            while True:
                while queue and len(busy) < self._size and hangs < MOST_HANGS:
                    busy.append(self._idle.pop() if self._idle else _Worker(self._command))
                    busy[-1].start(queue.popleft(), limit)
                if not busy:
                    break
                wait = min(worker.deadline for worker in busy) - time.monotonic()
                ready = select.select(busy, [], [], max(0, wait))[0]
                for worker in [*busy]:
                    messages = worker.read() if worker in ready else []
                    yield from (each for each in messages or [] if isinstance(each, Row))
                    if messages is None:
                        busy.remove(worker)
                        ending = _ending(worker.stop(GRACE_SECONDS))
                        yield Row(worker.check, f"its process ended: {ending}", FAILED)
                    elif DONE in messages:
                        busy.remove(worker)
                        self._idle.append(worker)
                    elif SPOILED in messages:
                        busy.remove(worker)
                        worker.stop(GRACE_SECONDS)
                    elif worker not in ready and time.monotonic() > worker.deadline:
                        busy.remove(worker)
                        hangs += 1
                        worker.stop(0)
                        yield Row(worker.check, f"no end after {limit:g} s", FAILED)
        finally:
            for worker in busy:
                worker.stop(0)
        if queue:
            yield Row(f"{len(queue)} more, from {queue[0].check}", f"{hangs} hung", NOT_RUN)

    def close(self) -> list[int]:
        """Ends the workers, and gives their exit statuses."""
        workers, self._idle = self._idle, []
        for worker in workers:
            worker.dismiss()
        return [worker.stop(EXIT_SECONDS) for worker in workers]
