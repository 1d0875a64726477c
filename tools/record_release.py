"""Records what later versions must keep of a release: its result bits and its pickles.

Run `PYTHONPATH=BUILT_CHECKOUT_OF_THE_RELEASE python tools/record_release.py`. It writes to
tests/stored/VERSION/. It adds what is new, and refuses to change a digest that is there.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import os
import pickle
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import simdfrag as sf

TESTS = Path(__file__).resolve().parent.parent / "tests"
PROTOCOLS = (2, 4, 5)  # before 4 there are no dotted names, so a kernel pickles in another way


def record_digests(path: Path) -> None:
    stored = json.loads(path.read_text()) if path.exists() else {}
    for name, group in importlib.import_module("release.cases").GROUPS.items():
        for case, digest in group.digests().items():
            if stored.setdefault(name, {}).setdefault(case, digest) != digest:
                raise SystemExit(f"{name}: {case!r} does not give the bits that are stored")
    path.write_text(json.dumps(stored, indent=0) + "\n")


def kernels() -> Any:
    """tests/release/pickled.py under a relative file name, which reports and errors will hold."""
    module = sys.modules["release.pickled"] = types.ModuleType("release.pickled")
    module.__file__ = "release/pickled.py"
    exec(compile(Path(module.__file__).read_text(), module.__file__, "exec"), vars(module))
    return module


def raised(function: Any, *args: Any, **keywords: Any) -> Exception:
    try:
        function(*args, **keywords)
    except (sf.TraceError, sf.accuracy.TuneError) as error:
        return error
    raise SystemExit(f"{function} did not fail")


def objects() -> Iterator[tuple[str, Any]]:
    for prefix, module in (("sf", sf), ("sf.accuracy", sf.accuracy), ("sf.cuda", sf.cuda)):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield f"{prefix}.{name}", value

    ours = kernels()
    yield "kernel", ours.magnitude
    yield "program", ours.negate_rows
    yield "launch", ours.negate_rows[2]
    yield "unnamed kernel", sf.kernel(ours.scale)
    yield "kernel of a partial", sf.kernel(functools.partial(ours.scale, factor=3))
    yield "second program", sf.program(ours.negate_rows.__wrapped__)
    yield "fragment", sf.Array[sf.half, 2]([1.5, -2])
    yield "tile", sf.Tile[sf.bfloat16, 2, 2]([[0, 1], [2, 3]])
    yield "fragment class", sf.Array[sf.half, 2]

    x, y = np.array([[300, 3, 0.1], [400, 4, 0.2]], sf.half)
    tuned = sf.accuracy.tune(ours.magnitude, x, y)
    report = sf.accuracy.check(ours.magnitude, x.astype(float), y.astype(float))
    yield "tuned kernel", tuned
    yield "Edit", tuned.edits[0]
    yield "Measurement", tuned.before
    yield "Report", report
    yield "Finding", report.findings[0]
    yield "Element", report.worst
    yield "Errors", report.narrowing
    yield "Sweep", sf.accuracy.sweep(ours.square, (1, 300), max_ulp=0.5)
    yield "Comparison", sf.accuracy.compare(ours.magnitude, x, y, dtypes=[sf.half, sf.bfloat16])

    yield "TraceError", raised(ours.branching, x)
    yield "TuneError", raised(sf.accuracy.tune, ours.magnitude, x, y, max_ulp=1e-6)
    yield "CompileError", sf.CompileError("no compiler")
    (out_of_memory,) = (k for k in sf.cuda.CudaError.__subclasses__() if issubclass(k, MemoryError))
    for name, kind, code in (
        ("CudaError", sf.cuda.CudaError, 700),
        ("no memory", out_of_memory, 2),
    ):
        error = kind("a call failed")
        error.code = code
        yield name, error


def record_pickles(folder: Path) -> None:
    """Each file is a dict of pickles, so that one that cannot load does not hide the others."""
    named = dict(objects())
    roots = [os.fsencode(root) for root in (TESTS.parent, sf.__path__[0], sys.prefix)]
    for protocol in PROTOCOLS:
        path = folder / f"protocol{protocol}.pickle"
        fresh = {name: pickle.dumps(value, protocol) for name, value in named.items()}
        if local := [name for name, data in fresh.items() if any(root in data for root in roots)]:
            raise SystemExit(f"these hold a path of this machine: {local}")
        stored = pickle.loads(path.read_bytes()) if path.exists() else {}
        path.write_bytes(pickle.dumps(fresh | stored, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("digests", "pickles"), help="record one part")
    only = parser.parse_args().only
    folder = TESTS / "stored" / ".".join(sf.__version__.split(".")[:2])
    folder.mkdir(exist_ok=True)
    print(f"recording {sf.__path__[0]} in {folder}")
    sys.path.insert(0, str(TESTS))
    os.chdir(TESTS)
    if only != "pickles":
        record_digests(folder / "digests.json")
    if only != "digests":
        record_pickles(folder)


if __name__ == "__main__":
    main()
