"""The time of a library's first call of a new kernel, in a new process with empty caches."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time

from contenders import LIBRARIES, entries
from workloads import USUAL_SIZE, WORKS, checker

# PyTorch keeps its precompiled headers under TMPDIR, apart from its other files.
CACHES = ("SIMDFRAG_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "TMPDIR")


def measure(library: str) -> list[float]:
    """The seconds, and the result's two errors."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | dict.fromkeys(CACHES, empty)
        output = subprocess.check_output([sys.executable, __file__, library], env=environment)
    return list(json.loads(output.splitlines()[-1]))


def _main(library: str) -> None:
    if library == "compile":  # the call would import this, and no library's imports are timed
        importlib.import_module("torch._inductor.compile_fx")
    work = WORKS["first_call"]
    inputs = work.inputs(USUAL_SIZE)
    call = entries(library, "blend")[LIBRARIES[library].title](*inputs)
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, *checker(work, inputs)(result)]))


if __name__ == "__main__":
    _main(sys.argv[1])
