"""Runs a race in a process made for it, which is held to as many cores as it has threads."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

THREAD_LIMITS = ("SIMDFRAG", "OMP", "MKL", "OPENBLAS")
# glibc raises these by itself once large blocks are freed. Fixing them keeps a contender's page
# faults from depending on what ran before it.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
# NumPy, and so simdfrag, asks for huge pages. Without them a peer's large result is mostly faults.
ALLOCATOR["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"

WORKER = "--worker"


def records(
    script: str, arguments: Sequence[object], threads: int, **variables: str
) -> Iterator[dict[str, Any]]:
    """What the function that `script` gives to `serve` yields for these arguments, as JSON."""
    cores = sorted(os.sched_getaffinity(0))
    limits = {f"{name}_NUM_THREADS": str(threads) for name in THREAD_LIMITS}
    command = [sys.executable, script, WORKER, json.dumps(arguments)]
    # The child inherits this. A preexec_fn would run the fork handlers, and JAX's warns.
    os.sched_setaffinity(0, cores[:threads])
    try:
        child = subprocess.Popen(
            command, env=os.environ | limits | ALLOCATOR | variables, stdout=subprocess.PIPE
        )
    finally:
        os.sched_setaffinity(0, cores)
    with child:
        assert child.stdout
        yield from map(json.loads, child.stdout)
    if child.returncode:
        raise SystemExit(f"the run on {threads} threads failed with status {child.returncode}")


def serve(work: Callable[..., Iterable[Mapping[str, object]]]) -> None:
    """Does the work and exits, if `records` started this process."""
    if sys.argv[1:2] == [WORKER]:
        pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # what a library prints must not land among the records
        for record in work(*json.loads(sys.argv[2])):
            print(json.dumps(record), file=pipe, flush=True)
        raise SystemExit
