"""What gpu_speed.py times, at a size that one number sets."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from workloads import blend

import simdfrag as sf
from simdfrag.backends.cuda import device
from simdfrag.targets import gpu

PERIOD = 1_000_003  # of the data, which would be slow to draw in full

# The yardsticks: a copy's bandwidth, PyTorch's float32 without TF32, and the card's half2 peak.
COPY, FLOAT32, PEAK = "the copy", "PyTorch's float32", "the half2 peak"


class Work(NamedTuple):
    shapes: tuple[tuple[int, ...], ...]
    ours: Callable[..., Any]
    eager: Callable[..., Any]  # the nearest in PyTorch, given `torch.nn.functional` first
    yardstick: str = COPY
    floor: float | None = 0.9  # as a share of the yardstick
    operations: int = 0  # multiplications and additions
    speedup_floor: float = 0  # times the speed of eager PyTorch
    on_tensor_cores: bool = False


def generation() -> str | None:
    """Of the card's tensor cores, if there is a card and it has them."""
    return gpu(device.get().arch).tensor_core if sf.cuda.is_available() else None


def works(size: int) -> dict[str, Work]:
    """With 2**27 elements in a long array, a square matrix has 4096 rows."""
    count, side = 1 << size, 1 << (size - 3) // 2
    long, rows, square, row = (count,), (count // side, side), (side, side), (side,)
    heads, weights = (4, 16, side // 2, 64), (7 * side // 2, side)
    cube = 2 * side**3
    return {
        "add": Work((long,) * 2, sf.add, lambda f, x, y: x + y),
        "mac": Work((long,) * 3, sf.mac, lambda f, x, y, z: z.addcmul(x, y)),
        "(x*y + z)*(x - y) + z": Work(
            (long,) * 3, _fused, lambda f, *arrays: blend(*arrays), speedup_floor=3
        ),
        "gelu": Work((long,), sf.gelu, lambda f, x: f.gelu(x)),
        "dot": Work((long,) * 2, sf.dot, lambda f, x, y: x @ y),
        "dot, half accumulator": Work(
            (long,) * 2, lambda x, y: sf.dot(x, y, sf.half(0)), lambda f, x, y: x @ y
        ),
        "softmax": Work((rows,), sf.softmax, lambda f, x: x.softmax(-1)),
        "layer_norm": Work(
            (rows, row, row), sf.layer_norm, lambda f, x, w, b: f.layer_norm(x, w.shape, w, b)
        ),
        "matmul": Work((square,) * 2, sf.matmul, lambda f, a, b: a @ b, FLOAT32, 0.7, cube),
        "matmul, half accumulator": Work(
            (square,) * 2,
            lambda a, b: sf.matmul(a, b, accumulate=sf.half),
            lambda f, a, b: a @ b,
            *(PEAK, 0.5, cube),
        ),
        "matmul, tensor cores": Work(
            (square,) * 2,
            lambda a, b: sf.matmul(a, b, tensor_core=generation()),
            lambda f, a, b: a @ b,
            *(FLOAT32, None, cube),
            speedup_floor=0.5,
            on_tensor_cores=True,
        ),
        "linear": Work((square,) * 2, sf.linear, lambda f, *x: f.linear(*x), FLOAT32, None, cube),
        "attention": Work(
            (heads,) * 3,
            sf.attention,
            lambda f, *x: f.scaled_dot_product_attention(*x),
            *(FLOAT32, None, 4 * math.prod(heads) * heads[2]),
        ),
        "rms_norm": Work(
            (rows, row), sf.rms_norm, lambda f, x, w: f.rms_norm(x, w.shape, w, eps=1e-6)
        ),
        "sum of each row": Work((rows,), lambda x: sf.sum(x, 1), lambda f, x: x.sum(1)),
        "sum of each column": Work((rows,), lambda x: sf.sum(x, 0), lambda f, x: x.sum(0)),
        "sum of one long row": Work((long,), sf.sum, lambda f, x: x.sum()),
        "matrix by vector": Work((row, weights), sf.linear, lambda f, *x: f.linear(*x), floor=None),
    }


_fused = sf.kernel(blend)


@functools.cache
def _drawn(seed: int) -> Any:
    """Small values, so that a half accumulator does not overflow."""
    return np.random.default_rng(seed).normal(0, 1 / 16, PERIOD).astype(sf.half)


def host_array(place: int, shape: tuple[int, ...]) -> Any:
    """The argument at this place."""
    return np.resize(_drawn(place), shape)
