"""The cost of small calls against PyTorch's, on one thread: on shapes never seen, and on tensors.

    python benchmarks/call_cost.py

A sweep makes one call for each length from 1 up, so no shape comes twice. Before each of ours, all
plans of exact signatures are dropped. For "cold" the general plans are dropped too, so that time
includes the first calls, which run in Python, and the recordings.
"""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import timing
import torch
import torch.nn.functional as functional

import simdfrag as sf
from simdfrag.runtime import native

Arguments: TypeAlias = tuple[object, ...]
Op: TypeAlias = Callable[..., object]

NEW_SHAPE_FLOOR = 1.0
TENSOR_FLOOR = 0.5
LONGEST = 1000


class Row(NamedTuple):
    name: str
    ours: float  # seconds for a call
    theirs: float
    floor: float | None
    cold: float | None = None  # ours, with the recordings

    def __str__(self) -> str:
        cold = f"{self.theirs / self.cold:6.2f}" if self.cold else ""
        ratio = self.theirs / self.ours
        verdict = "" if not self.floor else f"{self.floor:6.1f}" + " MISSED" * (ratio < self.floor)
        times = f"{1e6 * self.ours:8.2f}{1e6 * self.theirs:8.2f}"
        return f"{self.name:44}{times}{ratio:7.2f}{cold:>6}{verdict}"


HEADING = f"{'':44}{'ours us':>8}{'torch':>8}{'ratio':>7}{'cold':>6}{'floor':>6}"


class Sweep(NamedTuple):
    name: str
    ours: Op
    theirs: Op
    arguments: Callable[[int], Sequence[torch.Tensor]]  # for a length
    floor: float | None = None


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape).half()


def sweeps() -> Iterator[Sweep]:
    softmax = functools.partial(torch.softmax, dim=-1)
    rows, keys, values = _random(9, LONGEST), _random(1, 3, LONGEST, 64), _random(1, 3, LONGEST, 64)
    shapes: dict[str, Callable[[int], Sequence[torch.Tensor]]] = {
        "(n,)": lambda n: [_random(n)],
        "(9, n)": lambda n: [_random(9, n)],
        "(9, n) of a buffer": lambda n: [rows[:, :n]],
        "(1, 9, 1, n)": lambda n: [_random(1, 9, 1, n)],
        "(n, 64)": lambda n: [keys[0, 0, :n]],
    }
    for name, arguments in shapes.items():
        yield Sweep(f"exp {name}", sf.exp, torch.exp, arguments, NEW_SHAPE_FLOOR)
        yield Sweep(f"softmax {name}", sf.softmax, softmax, arguments, NEW_SHAPE_FLOOR)
    query, weight = _random(1, 9, 1, 64), _random(64)
    yield Sweep("sum (n,)", sf.sum, torch.sum, shapes["(n,)"])
    yield Sweep(
        "rms_norm (n, 64)",
        sf.rms_norm,
        lambda x, w: functional.rms_norm(x, (64,), w),
        lambda n: [keys[0, 0, :n], weight],
    )
    yield Sweep(
        "matmul (1, n) by (n, 64)",
        sf.matmul,
        torch.matmul,
        lambda n: [rows[:1, :n], keys[0, 0, :n]],
    )
    yield Sweep(
        "attention of 9 heads to n keys",
        functools.partial(sf.attention, grouped=True),
        functools.partial(functional.scaled_dot_product_attention, enable_gqa=True),
        lambda n: [query, keys[..., :n, :], values[..., :n, :]],
    )
    yield Sweep(
        "concat of (n, 64) and a row",
        lambda *parts: sf.concat(parts),
        lambda *parts: torch.cat(parts),
        lambda n: [keys[0, 0, :n], values[0, 0, :1]],
    )
    yield Sweep(
        "take of one row of (n, 64)",
        functools.partial(sf.take, axis=0),
        lambda x, indices: torch.index_select(x, 0, indices),
        lambda n: [keys[0, 0, :n], torch.tensor([n // 2])],
    )
    yield Sweep(
        "copy into (9, n) of a buffer",
        sf.copyto,
        torch.Tensor.copy_,
        lambda n: [rows[:, :n], _random(9, n)],
    )


def _each(op: Op, calls: Sequence[Arguments]) -> float:
    start = time.perf_counter()
    for arguments in calls:
        op(*arguments)
    return (time.perf_counter() - start) / len(calls)


def on_new_shapes(sweep: Sweep, seconds: float) -> Row:
    tensors = [tuple(sweep.arguments(n)) for n in range(1, LONGEST + 1)]
    arrays = [tuple(x.numpy() for x in arguments) for arguments in tensors]
    cold, warm, theirs = list[float](), list[float](), list[float]()
    deadline = time.perf_counter() + seconds
    while len(cold) < 3 or time.perf_counter() < deadline:
        native.calls().forget()
        cold.append(_each(sweep.ours, arrays))
        native.calls().forget_signatures()
        warm.append(_each(sweep.ours, arrays))
        theirs.append(_each(sweep.theirs, tensors))
    return Row(sweep.name, min(warm), min(theirs), sweep.floor, min(cold))


def on_tensors(seconds: float) -> Iterator[Row]:
    for dtype in (torch.half, torch.bfloat16):
        x, y, out = (torch.randn(64).to(dtype) for _ in range(3))
        matrix, kind = torch.randn(8, 64).to(dtype), str(dtype).removeprefix("torch.")
        ours_into, theirs_into = (functools.partial(f, out=out) for f in (sf.add, torch.add))
        cases: list[tuple[str, Op, Op, Arguments]] = [
            ("add", sf.add, torch.add, (x, y)),
            ("add with out=", ours_into, theirs_into, (x, y)),
            ("exp", sf.exp, torch.exp, (x,)),
            ("softmax", sf.softmax, torch.softmax, (x, -1)),
            ("sum", sf.sum, torch.sum, (x,)),
            ("linear", sf.linear, functional.linear, (x, matrix)),
        ]
        for name, ours, theirs, arguments in cases:
            ops = {"ours": ours, "theirs": theirs}
            calls = {who: functools.partial(op, *arguments) for who, op in ops.items()}
            best = timing.race(calls, seconds)
            yield Row(f"{name} on {kind} tensors", best["ours"], best["theirs"], TENSOR_FLOOR)


def rows(seconds: float = 0.5) -> Iterator[Row]:
    """Call it with one thread set for both libraries."""
    yield from (on_new_shapes(sweep, seconds) for sweep in sweeps())
    yield from on_tensors(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    seconds = parser.parse_args().seconds
    sf.set_num_threads(1)
    torch.set_num_threads(1)
    print(f"{timing.machine()}, NumPy {np.__version__}, PyTorch {torch.__version__}\n{HEADING}")
    for row in rows(seconds):
        print(row, flush=True)


if __name__ == "__main__":
    main()
