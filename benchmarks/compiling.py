"""The CPU time and the memory that a long trace takes to compile, at several lengths.

python benchmarks/compiling.py [--target avx2] [--shares 0.1 1] [TRACE ...]
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from long_traces import TRACES

import simdfrag as sf
from simdfrag.backends.cuda import nvrtc
from simdfrag.runtime import compiler
from simdfrag.targets import CPU_TARGETS


def measure(name: str, n: int, target: str) -> str:
    """One row of the table. It takes a process of its own, for the peak of memory."""
    function, arguments = TRACES[name][0](n)
    start = time.process_time()
    text = function.source(*arguments, target=target)
    generated = time.process_time()
    if target in CPU_TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            options = [*compiler.flags(CPU_TARGETS[target]), "-c"]
            compiler.run(compiler.find() or ["cc"], text, Path(folder, "trace.o"), options)
    else:
        nvrtc.compile_cubin(text, int(target.removeprefix("sm_")))
    own, others = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    compiling = time.process_time() - generated + others.ru_utime + others.ru_stime
    peak = max(own.ru_maxrss, others.ru_maxrss) >> 10
    return f"{name:16} {n:5} {generated - start:9.1f} {compiling:11.1f} {peak:6}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", default=[*TRACES], help=", ".join(TRACES))
    parser.add_argument("--target", default=sf.current_target(), help="a CPU's, or as sm_80")
    parser.add_argument(
        "--shares", nargs="+", type=float, default=[0.1, 1], help="of the longest trace allowed"
    )
    options = parser.parse_args()
    print(f"{'trace':16} {'n':>5} {'Python, s':>9} {'compiler, s':>11} {'MiB':>6}")
    for name in options.traces:
        for share in options.shares:
            n = round(TRACES[name][1] * share)
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                print(pool.submit(measure, name, n, options.target).result(), flush=True)


if __name__ == "__main__":
    main()
