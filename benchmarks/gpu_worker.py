"""Runs the jobs that gpu_pool.py writes to its input, one after another.

The argument, if there is one, is the architecture of a GPU to emulate.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import sys
import traceback
import warnings

from verdicts import FAILED, PASSED, Row

MARK = "simdfrag-row "  # compute-sanitizer writes to the same pipe
DONE, SPOILED = "done", "spoiled"


def main(emulated: list[str]) -> None:
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # shows where a job hung
    warnings.filterwarnings("ignore", ".*(is traced on every call|built-in ops are stale)")

    def send(message: Row | str) -> None:
        print(MARK + json.dumps(message), file=pipe, flush=True)

    with contextlib.ExitStack() as stack:
        for arch in emulated:
            stack.enter_context(importlib.import_module("support.emulation").installed(int(arch)))
        for check, module, name, args in map(json.loads, sys.stdin):
            try:
                rows = getattr(importlib.import_module(module), name)(*args)
                for row in [Row(check, "", PASSED)] if rows is None else rows:
                    send(row)
            except AssertionError as error:
                send(Row(check, str(error) or traceback.format_exc(-1), FAILED))
            except BaseException as error:  # pytest's failures are no Exceptions
                traceback.print_exc()
                send(Row(check, f"{type(error).__name__}: {error}", FAILED))
                send(SPOILED)  # after a fault in a kernel, every call in this process fails
                return
            send(DONE)


if __name__ == "__main__":
    main(sys.argv[1:])
