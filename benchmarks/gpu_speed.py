"""Times each of gpu_works.py on the GPU, beside PyTorch and against its floor."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gpu_checks import support, uploader
from gpu_works import COPY, FLOAT32, PEAK, Work, generation, host_array, works
from timing import race
from verdicts import MET, MISSED, NOT_RUN, Job, Row

import simdfrag as sf
from simdfrag.backends.cuda import device, loader

RACE_SECONDS = 0.3
BATCH_SECONDS, LONGEST_BATCH = 0.01, 100  # between waits, so that launches overlap with work
OURS, EAGER = "ours", "PyTorch"
PEAK_CHAINS, PEAK_STEPS, PEAK_THREADS, PEAK_BLOCKS = 8, 128, 256, 8  # blocks for each processor


def size_jobs(size: int) -> list[Job]:
    """These run side by side, and so also compile ahead for the timings. The longest go first."""
    names = sorted(table := works(size), key=lambda name: -table[name].operations)
    return [Job(name, same_bits, (name, size)) for name in names]


def same_bits(name: str, size: int) -> None:
    """Against the CPU's compiled target, as the reference would take hours."""
    work = works(size)[name]
    host = [host_array(*each) for each in enumerate(work.shapes)]
    actual = work.ours(*map(sf.cuda.to_device, host)).numpy()
    with sf.target(sf.targets()[0]):
        expected = np.asarray(work.ours(*host))
    if actual.dtype != expected.dtype or actual.tobytes() != expected.tobytes():
        support.assert_same_bits(actual, expected, "against the CPU")


def speed_jobs(size: int) -> list[Job]:
    first = Job("The card's limits", yardsticks, (size,))
    return [first, *(Job(name, timed, (name, size)) for name in works(size))]


def seconds(calls: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """The best time of each call, with its share of the wait for the GPU."""

    def batch(call: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        sf.cuda.synchronize()
        return time.perf_counter() - start

    counts = {}
    for name, call in calls.items():
        batch(call, 2)  # loads the code, and records the call for replay
        counts[name] = min(LONGEST_BATCH, 1 + int(BATCH_SECONDS / batch(call, 1)))
    batches = {name: functools.partial(batch, calls[name], counts[name]) for name in calls}
    return {name: best / counts[name] for name, best in race(batches, RACE_SECONDS).items()}


@functools.lru_cache(maxsize=4)
def device_array(place: int, shape: tuple[int, ...]) -> Any:
    return sf.cuda.to_device(host_array(place, shape))


@functools.cache
def copy_rate(size: int) -> float:
    """Bytes read and written in a second by the driver's own copy."""
    source = device_array(0, (1 << size,))
    to = sf.empty(source.shape, source.dtype, like=source)
    words = (to.address, source.address, source.nbytes, source._place.stream)
    best = seconds({COPY: lambda: device.get().call("cuMemcpyDtoDAsync_v2", *words)})[COPY]
    return float(2 * source.nbytes / best)


@functools.cache
def peak_rate(size: int) -> float:
    """Multiplications and additions of halves in a second."""
    card, rounds = device.get(), max(1, (1 << size) >> 18)
    ffi, blocks = card.driver.ffi, PEAK_BLOCKS * card.processors
    text = f"#define CHAINS {PEAK_CHAINS}\n#define STEPS {PEAK_STEPS}\n"
    text += Path(__file__).with_name("gpu_peak.cu").read_text()
    entry = card.function(loader.cubin(text, card.arch), "half2_peak")
    out = sf.cuda.to_device(np.zeros(blocks * PEAK_THREADS, np.uint32))
    halves = int(np.full(2, 0.5, sf.half).view(np.uint32)[0])
    kinds = {"uint64_t *": out.address, "uint32_t *": halves, "int *": rounds}
    arguments = [ffi.new(kind, value) for kind, value in kinds.items()]
    launch = (
        entry,
        blocks,
        1,
        1,
        PEAK_THREADS,
        1,
        1,
        0,
        out._place.stream,
        arguments,
        ffi.NULL,
    )
    best = seconds({PEAK: lambda: card.call("cuLaunchKernel", *launch)})[PEAK]
    return 4 * blocks * PEAK_THREADS * rounds * PEAK_STEPS / best


def yardsticks(size: int) -> Iterator[Row]:
    yield Row("Copy", f"{copy_rate(size) / 1e9:.0f} GB/s, read and written")
    yield Row("half2 peak", f"{peak_rate(size) / 1e12:.1f} TFLOP/s")
    if not uploader("torch"):
        yield Row("Speed beside PyTorch", "not installed with CUDA", NOT_RUN)


def rivals(work: Work, arrays: list[Any]) -> dict[str, Callable[[], Any]]:
    """PyTorch's calls: on the same memory, and on float32 copies if that is the yardstick."""
    if not uploader("torch"):
        return {}
    torch = importlib.import_module("torch")
    torch.set_float32_matmul_precision("highest")  # no TF32
    tensors = [torch.as_tensor(x, device="cuda") for x in arrays]
    inputs = {EAGER: tensors}
    if work.yardstick == FLOAT32:
        inputs[FLOAT32] = [x.float() for x in tensors]
    return {k: functools.partial(work.eager, torch.nn.functional, *v) for k, v in inputs.items()}


def timed(name: str, size: int) -> Iterator[Row]:
    work = works(size)[name]
    if work.on_tensor_cores and not generation():
        yield Row(name, "the card has none", NOT_RUN)
        return
    arrays = [device_array(*each) for each in enumerate(work.shapes)]
    moved = sum(x.nbytes for x in [*arrays, work.ours(*arrays)])
    times = seconds({OURS: lambda: work.ours(*arrays), **rivals(work, arrays)})
    if work.yardstick == COPY:
        times[COPY] = moved / copy_rate(size)
    elif work.yardstick == PEAK:
        times[PEAK] = work.operations / peak_rate(size)
    ours = times[OURS]
    words = [f"{ours * 1e3:.3f} ms"]
    if work.operations:
        words.append(f"{work.operations / ours / 1e12:.1f} TFLOP/s")
    goals = []
    if work.yardstick in times:
        share = times[work.yardstick] / ours
        words.append(f"{share:.1%} of {work.yardstick}")
        if work.floor:
            words[-1] += f" (floor {work.floor:.0%})"
            goals.append(share >= work.floor)
    if EAGER in times:
        speedup = times[EAGER] / ours
        words.append(f"{speedup:.2f} times the speed of PyTorch's half")
        if work.speedup_floor:
            words[-1] += f" (floor {work.speedup_floor:g})"
            goals.append(speedup >= work.speedup_floor)
    yield Row(name, ", ".join(words), "" if not goals else MET if all(goals) else MISSED)
