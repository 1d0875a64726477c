"""Rewrites the table in docs/reference/gpu-schedules.md. It needs CUDA 12's nvdisasm and NVRTC."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import simdfrag as sf
from tools import sass

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/gpu-schedules.md"
SQUARE, HEADS, LONG = (4096, 4096), (4, 16, 2048, 64), (1 << 24,)

CALLS: dict[str, tuple[Callable[..., object], list[tuple[int, ...]]]] = {
    "`matmul`, 4096³": (sf.matmul, [SQUARE] * 2),
    "`linear`, 4096³": (sf.linear, [SQUARE] * 2),
    "`matmul`, half sums": (partial(sf.matmul, accumulate=sf.half), [SQUARE] * 2),
    '`matmul`, `"hopper"`': (partial(sf.matmul, tensor_core="hopper"), [SQUARE] * 2),
    "14336 x 4096 by a vector": (sf.matmul, [(14336, 4096), (4096,)]),
    "`attention`, 4 x 16 x 2048 x 64": (sf.attention, [HEADS] * 3),
    "`softmax`, 4096²": (sf.softmax, [SQUARE]),
    "`layer_norm`, 4096²": (sf.layer_norm, [SQUARE, (4096,), (4096,)]),
    "Column sums, 4096²": (partial(sf.sum, axis=0), [SQUARE]),
    "`softmax`, one row of 2²⁴": (sf.softmax, [LONG]),
    "`dot`, 2²⁴": (sf.dot, [LONG] * 2),
    "`mac`, 2²⁴": (sf.mac, [LONG] * 3),
}
HEADINGS = (
    *("Call", "For", "Blocks x threads", "Registers", "Spills", "Shared KiB", "Occupancy"),
    "Inner loop",
)


def launches(name: str, arch: str, dtype: type[np.generic] = sf.half) -> list[sf.cuda.Launch]:
    function, shapes = CALLS[name]
    return sf.cuda.launches(function, *(np.empty(shape, dtype) for shape in shapes), arch=arch)


def row(name: str, arch: str) -> str:
    """Of the call's first launch, which does nearly all of its work."""
    launch = launches(name, arch)[0]
    found = sass.profile(launch)
    loop = found.code.inner_loop()
    mix = ", ".join(f"{n / len(loop):.0%} {op}" for op, n in sass.opcodes(loop).most_common(3))
    cells = name, arch, f"{launch.grid} x {launch.threads}", found.registers, found.spilled
    more = f"{launch.shared / 1024:.3g}", f"{found.occupancy:.0%}", f"{len(loop)}: {mix}"
    return f"| {' | '.join(map(str, (*cells, *more)))} |"


def table() -> Iterator[str]:
    yield f"| {' | '.join(HEADINGS)} |"
    yield "|---" * len(HEADINGS) + "|"
    yield from (row(name, arch) for arch in ("sm_90", "sm_60") for name in CALLS)


if __name__ == "__main__":
    lines = "".join(f"{line}\n" for line in table())
    PAGE.write_text(re.sub(r"(?m)^\| Call \| For .*\n(\|.*\n)*", lines, PAGE.read_text()))
