"""What `sf.accuracy.check` costs: beside NumPy on one thread, in memory, and on a whole model."""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from timing import machine, peak_bytes, race
from workloads import blend, minilm

import simdfrag as sf
from simdfrag.accuracy import check

Floats = NDArray[np.floating]


def softmax(x: Floats) -> Floats:
    powers: Floats = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def linear(x: Floats, weight: Floats) -> Floats:
    return x @ weight.T


def attention(q: Floats, k: Floats, v: Floats) -> Floats:
    return softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])) @ v


class Case(NamedTuple):
    checked: Callable[..., object]
    numpys: Callable[..., object]
    shapes: list[tuple[int, ...]]
    numpy_type: type = np.float64
    most: float = 100


CASES = [
    Case(sf.kernel(blend), blend, [(1 << 20,)] * 3, np.float16, 2),
    Case(sf.linear, linear, [(8, 576), (960, 576)]),
    Case(sf.linear, linear, [(1, 4096), (4096, 4096)]),
    Case(sf.linear, linear, [(128, 768), (3072, 768)]),
    Case(sf.softmax, softmax, [(12, 128, 128)]),
    Case(sf.softmax, softmax, [(8, 50257)]),
    Case(sf.attention, attention, [(12, 128, 64)] * 3),
    Case(sf.attention, attention, [(9, 512, 64)] * 3),
]


def beside_numpy(case: Case) -> str:
    inputs = [sf.normal(shape, seed=i) for i, shape in enumerate(case.shapes)]
    theirs = functools.partial(case.numpys, *(x.astype(case.numpy_type) for x in inputs))
    start = time.perf_counter()
    check(case.checked, *inputs)
    first = time.perf_counter() - start
    times = race({"check": functools.partial(check, case.checked, *inputs), "NumPy": theirs})
    ratio = times["check"] / times["NumPy"]
    shapes = ", ".join(dict.fromkeys(" x ".join(map(str, shape)) for shape in case.shapes))
    verdict = f"{'met' if ratio <= case.most else 'MISSED'}: {case.most:g}"
    return (
        f"{case.numpys.__name__}, {shapes}: {times['check'] * 1e3:.3g} ms, {ratio:.3g} times "
        f"NumPy's {case.numpy_type.__name__} ({verdict}); the first check took {first:.2g} s"
    )


def memory(count: int) -> str:
    inputs = [sf.normal(count, seed=seed) for seed in range(3)]
    peak = peak_bytes(functools.partial(check, CASES[0].checked, *inputs))
    return f"blend, {count:,}: {peak / 2**20:.0f} MiB beyond the inputs"


def whole_model() -> str:
    example = minilm()
    model = example["load"]()
    tokens, mask = example["tokenise"](
        ["A checker that passes wrong code is worse than none at all."]
    )
    start = time.perf_counter()
    report = check(example["encode"], model, tokens, mask)
    seconds = time.perf_counter() - start
    return f"MiniLM, {tokens.size} tokens: {seconds:.1f} s, normwise error {report.normwise:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-model", action="store_true", help="leave out MiniLM, a download")
    options = parser.parse_args()
    print(machine())
    if not options.no_model:
        print(whole_model(), flush=True)
    sf.set_num_threads(1)
    with threadpool_limits(1):
        for case in CASES:
            print(beside_numpy(case), flush=True)
    for count in (10**6, 10**7, 10**8):
        print(memory(count), flush=True)


if __name__ == "__main__":
    main()
