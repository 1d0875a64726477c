"""The GPU benchmark: each op's bandwidth as a share of a copy's. gpu.py runs it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from timing import race
from verdicts import FAILED, MET, MISSED, NOT_RUN, Row
from workloads import blend

import simdfrag as sf

SHARE_GOAL = 0.9  # of the copy's bandwidth
FUSED_GOAL = 3  # times the speed of eager PyTorch
BATCH = 20  # calls between waits, so that one launch is prepared while another runs
SECONDS = 1.0  # for each race
PERIOD = 1_000_003  # of the data, which would be slow to draw in full


class Work(NamedTuple):
    name: str
    arrays: int  # read or written in full
    ours: Callable[[Any, Any, Any, Any], Any]  # of x, y, z and out
    eager: Callable[[Any, Any, Any], Any]  # the nearest in PyTorch
    speedup_goal: float = 0


fused = sf.kernel(blend)
WORK = [
    Work("add", 3, lambda x, y, z, out: sf.add(x, y, out=out), lambda x, y, z: x + y),
    Work("mac", 4, lambda x, y, z, out: sf.mac(x, y, z, out=out), lambda x, y, z: z.addcmul(x, y)),
    Work("(x*y + z)*(x - y) + z", 4, lambda *a: fused(*a[:3], out=a[3]), blend, FUSED_GOAL),
    Work(
        "dot, half accumulator", 2, lambda x, y, *_: sf.dot(x, y, sf.half(0)), lambda x, y, z: x @ y
    ),
    Work(
        "dot, float accumulator",
        2,
        lambda x, y, *_: sf.dot(x, y, sf.float32(0)),
        lambda x, y, z: x @ y,
    ),
]


def seconds(call: Callable[..., Any], *args: Any) -> float:
    """The best time of one call, including its share of the wait for the GPU."""

    def batch() -> None:
        for _ in range(BATCH):
            call(*args)
        sf.cuda.synchronize()

    return race({"": batch}, SECONDS)[""] / BATCH


def copy_within(source: Any, to: Any) -> None:
    """The driver's own copy, which is the yardstick."""
    words = (to.address, source.address, source.nbytes, source._place.stream)
    source._place.device.call("cuMemcpyDtoDAsync_v2", *words)


def tensors(arrays: list[Any]) -> list[Any] | None:
    """The same device memory as PyTorch tensors, if there is a PyTorch that can use it."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    return (
        [torch.as_tensor(x, device="cuda") for x in arrays] if torch.cuda.is_available() else None
    )


def rows(count: int) -> Iterator[Row]:
    # Small values, so that the half accumulator does not overflow.
    drawn = np.random.default_rng(0).normal(0, 1 / 16, (3, min(count, PERIOD))).astype(sf.half)
    host = [*(np.resize(row, count) for row in drawn), np.zeros(count, sf.half)]
    size = host[0].nbytes
    arrays = [sf.cuda.to_device(x) for x in host]
    copy = 2 * size / seconds(copy_within, arrays[0], arrays[3])
    yield Row(f"Copy of {count:,} halves", f"{copy / 1e9:.0f} GB/s, read and written")
    eager = tensors(arrays[:3])
    for work in WORK:
        with sf.target("scalar"):
            expected = work.ours(*host)
        if work.ours(*arrays).numpy().tobytes() != expected.tobytes():
            yield Row(work.name, "the bits differ from the CPU's", FAILED)
            continue
        time = seconds(work.ours, *arrays)
        share = work.arrays * size / time / copy
        result, met = f"{time * 1e3:.3f} ms, {share:.1%} of the copy", share >= SHARE_GOAL
        if eager:
            speedup = seconds(work.eager, *eager) / time
            result += f", {speedup:.2f} times as fast as eager PyTorch"
            met = met and speedup >= work.speedup_goal
        yield Row(work.name, result, MET if met else MISSED)
    if not eager:
        yield Row("Eager PyTorch", "not installed with CUDA", NOT_RUN)
