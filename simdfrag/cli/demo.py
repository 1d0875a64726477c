"""`simdfrag demo`: a kernel's speed, its bits on each target, the op to blame, and the repair."""

from __future__ import annotations

import argparse
import linecache
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..accuracy import TuneError, check, tune, ulp_error
from ..accuracy.reports import text, wording
from ..api.forms import dot
from ..backends.choice import current_target, target, targets
from ..io.files import opened
from ..ir.dtypes import NDArray, as_dtype
from ..jit.kernel import Kernel
from ..lang.math import astype
from ..runtime.threads import get_num_threads
from .inputs import reading

SEEDED_LENGTH = 1 << 20
COMPARED_LENGTH = 1 << 14  # the reference target is slow
SECONDS_PER_TIMING = 0.2
BOUND = 1.0
BLEND = "def blend(x, y, z):\n    return (x*y + z)*(x - y) + z\n"
"""As text, since the checker blames no line of simdfrag's own files."""


class Work(NamedTuple):
    name: str
    ours: Callable[..., object]
    numpys: Callable[..., object]
    exact: Callable[..., object]


class Row(NamedTuple):
    """One line of the demo's table. Errors are mean ulps."""

    work: str
    seconds: float
    numpy_seconds: float
    error: float
    numpy_error: float


def works() -> list[Work]:
    """The first is a kernel."""
    names: dict[str, Callable[..., object]] = {}
    linecache.cache["<demo>"] = len(BLEND), None, BLEND.splitlines(keepends=True), "<demo>"
    exec(compile(BLEND, "<demo>", "exec"), names)
    blend = names["blend"]

    def exact_dot(x: NDArray, y: NDArray, z: NDArray) -> object:
        return np.sum(x * y)

    return [
        Work(BLEND.partition("return")[2].strip(), Kernel(blend), blend, blend),
        Work(
            "dot, float accumulator",
            lambda x, y, z: dot(x, y, np.float32(0)),
            lambda x, y, z: np.dot(x.astype(np.float32), y.astype(np.float32)),
            exact_dot,
        ),
        Work(
            "dot, half accumulator",
            lambda x, y, z: dot(x, y, np.float16(0)),
            lambda x, y, z: np.dot(x, y),
            exact_dot,
        ),
    ]


def seeded_data() -> NDArray:
    return np.random.default_rng(0).standard_normal((3, SEEDED_LENGTH)).astype(np.float16)


def weights_data(path: Path) -> NDArray:
    """A file's float tensors in name order, as half, cut into three vectors of one length."""
    with reading(path), opened(path) as contents:
        entries = contents.read(sorted(contents.names)).values()
    floats = [x for x in entries if isinstance(x, np.ndarray) and as_dtype(x.dtype).is_float]
    length = sum(x.size for x in floats) // 3
    if not length:
        raise ValueError(f"{path} holds fewer than three floating-point values")
    values = np.concatenate([astype(x.ravel(), np.float16) for x in floats])
    return values[: 3 * length].reshape(3, length)


def best_time(function: Callable[..., object], data: NDArray) -> float:
    """The fastest of at least three calls."""
    times: list[float] = []
    x, y, z = data
    while len(times) < 3 or sum(times) < SECONDS_PER_TIMING:
        start = time.perf_counter()
        function(x, y, z)
        times.append(time.perf_counter() - start)
    return min(times)


def measure(work: Work, data: NDArray) -> Row:
    both = work.ours, work.numpys
    with np.errstate(all="ignore"):
        exact = work.exact(*data.astype(float))
        errors = [float(np.mean(ulp_error(function(*data), exact))) for function in both]
        return Row(work.name, *(best_time(function, data) for function in both), *errors)


def _speed(shown: list[Work], data: NDArray) -> Iterator[str]:
    yield f"{'SPEED':<26}{'ms':>7}{'NumPy':>9}{'speed-up':>10}{'mean ulp':>12}{'NumPy':>9}"
    for row in (measure(work, data) for work in shown):
        times = f"{row.seconds * 1e3:7.3f}{row.numpy_seconds * 1e3:9.3f}"
        ratio = row.numpy_seconds / row.seconds
        yield f"  {row.work:<24}{times}{ratio:9.1f}x{row.error:12.3g}{row.numpy_error:9.3g}"
    yield "  NumPy's dots sum in float32; the first converts its operands too."


def _bits(shown: list[Work], data: NDArray) -> Iterator[str]:
    part, results = data[:, :COMPARED_LENGTH], {}
    for name in targets():
        with target(name):
            results[name] = [np.asarray(work.ours(*part)).tobytes() for work in shown]
    first = next(iter(results.values()))
    others = [name for name, bits in results.items() if bits != first]
    yield f"SAME BITS, for all three on {part.shape[1]:,} elements"
    if others:
        yield f"  The targets DIFFER: {', '.join(others)} from {targets()[0]}."
    else:
        yield f"  The targets agree: {', '.join(results)}."


def _blame(kernel: Callable[..., object], data: NDArray) -> Iterator[str]:
    report = check(kernel, *data)
    yield f"LINE TO BLAME, for errors of up to {wording.ulps(report.max_ulp)} ulp against float64"
    for finding in (report.findings or report.roundings)[:1]:
        yield from (f"  {line}" for line in text.placed(finding))
        yield f"  {wording.EXPLANATIONS[finding.kind].cause}"
        yield f"  {finding.example}"
        return
    yield f"  {'None is needed' if report.max_ulp <= 1 else 'None was found'} on this data."


def _repair(kernel: Callable[..., object], data: NDArray) -> Iterator[str]:
    try:
        tuned = tune(kernel, *data, max_ulp=BOUND)
    except TuneError as error:
        tuned = error.best
    kinds = Counter(edit.kind for edit in tuned.edits)
    edits = [f"{wording.counted(kinds['widen'], 'op')} widened to float32"] * ("widen" in kinds)
    edits += [f"{kinds['fuse']} fused into mac"] * ("fuse" in kinds)
    yield f"REPAIR, by sf.accuracy.tune: {', '.join(edits) or 'no edit'}"
    for name, (ulps, seconds) in (("before", tuned.before), ("after", tuned.after)):
        yield f"  {name:<7} max {wording.ulps(ulps)} ulp, in {seconds * 1e3:.3f} ms"


def run(options: argparse.Namespace) -> int:
    data = weights_data(options.weights) if options.weights else seeded_data()
    origin = wording.printable(options.weights.name) if options.weights else "seeded normal data"
    threads = wording.counted(get_num_threads(), "thread")
    print(f"3 x {data.shape[1]:,} halves of {origin}, on {current_target()} with {threads}")
    shown = works()
    kernel = shown[0].ours
    for part in (
        _speed(shown, data),
        _bits(shown, data),
        _blame(kernel, data),
        _repair(kernel, data),
    ):
        print("", *part, sep="\n", flush=True)
    return 0
