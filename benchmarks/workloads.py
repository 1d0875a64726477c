"""What peers.py times: each work's inputs, and its float64 value by no code of simdfrag's."""

from __future__ import annotations

import functools
import math
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# A size is a count of elements, in the largest input.
SIZES = tuple(1 << power for power in range(10, 27, 2))
USUAL_SIZE, ROW, SAMPLE = 1 << 20, 1024, 1 << 16
SENTENCE = 128

_streams: dict[int, Any] = {}


class Work(NamedTuple):
    title: str
    inputs: Callable[[int], Sequence[Any]]
    exact: Callable[..., Any]
    sampled: int  # this many inputs share the result's first axis, so a few rows can be checked
    size: int | None = None  # for a work that has only one
    flops: Callable[[int], int] = lambda size: 0
    needs: tuple[str, ...] = ()


def aligned(count: int, dtype: Any) -> Any:
    """An empty vector that starts on a cache line, as PyTorch's and JAX's own do."""
    size = count * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype)


def normal(seed: int, *shape: int) -> Any:
    """The first halves of a seeded stream, which is kept because a long one is slow to draw."""
    count = math.prod(shape)
    if len(_streams.get(seed, ())) < count:
        _streams[seed] = aligned(count, np.float16)
        _streams[seed][:] = np.random.default_rng(seed).standard_normal(count, np.float32)
    return _streams[seed][:count].reshape(shape)


@functools.cache
def minilm() -> dict[str, Any]:
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / "minilm.py"))


def minilm_in_torch(dtype: str) -> Callable[[Any, Any], Any]:
    import minilm_torch
    import torch

    files = map(minilm()["fetch"], ("model.safetensors", "config.json"))
    return minilm_torch.encoder(next(files), next(files), getattr(torch, dtype))


def blend(x: Any, y: Any, z: Any) -> Any:
    return (x * y + z) * (x - y) + z


def _vectors(count: int) -> Callable[[int], list[Any]]:
    return lambda size: [normal(seed, size) for seed in range(count)]


def _rows(size: int) -> list[Any]:
    return [normal(0, size // ROW, ROW)]


def _rows_and_scales(size: int) -> list[Any]:
    return [*_rows(size), normal(1, ROW), normal(2, ROW)]


def _square(seed: int, size: int) -> Any:
    return normal(seed, math.isqrt(size), math.isqrt(size))


def _sentences(size: int) -> list[Any]:
    tokens = np.random.default_rng(0).integers(1000, 30000, (size // SENTENCE, SENTENCE))
    return [tokens, np.ones(tokens.shape, bool)]


def _gelu(x: Any) -> Any:
    return x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))


def _softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * weight + bias


def _embeddings(tokens: Any, mask: Any) -> Any:
    import torch

    return minilm_in_torch("float64")(torch.tensor(tokens), torch.tensor(mask)).numpy()


def _minilm_flops(tokens: int) -> int:
    """Six layers of width 384: twelve squares of weights, and attention's two products."""
    return 2 * tokens * 6 * 384 * (12 * 384 + 2 * SENTENCE)


WORKS = {
    "add": Work("`add`", _vectors(2), np.add, 2),
    "mac": Work("`mac`", _vectors(3), lambda x, y, z: x * y + z, 3),
    "blend": Work("`(x*y + z)*(x - y) + z`", _vectors(3), blend, 3),
    "blend32": Work("`(x*y + z)*(x - y) + z` in float32", _vectors(3), blend, 3),
    "dot": Work("`dot`", _vectors(2), np.dot, 0, flops=lambda size: 2 * size),
    "sum": Work("`sum`", _vectors(1), np.sum, 0),
    "exp": Work("`exp`", _vectors(1), np.exp, 1),
    "gelu": Work("`gelu`", _vectors(1), _gelu, 1),
    "softmax": Work("`softmax`", _rows, _softmax, 1),
    "layer_norm": Work("`layer_norm`", _rows_and_scales, _layer_norm, 1),
    "matmul": Work(
        "`matmul` 1024^3",
        lambda size: [_square(0, size), _square(1, size)],
        np.matmul,
        sampled=1,
        size=1024**2,
        flops=lambda size: 2 * math.isqrt(size) ** 3,
    ),
    "matvec": Work(
        "4096^2 matrix by vector",
        lambda size: [_square(0, size), normal(1, math.isqrt(size))],
        np.matmul,
        sampled=1,
        size=4096**2,
        flops=lambda size: 2 * size,
    ),
    "fragment": Work("Eager `Array[half, 2]` multiply", _vectors(2), np.multiply, 2, size=2),
    "first_call": Work("First call of a kernel, empty cache", _vectors(3), blend, 3, USUAL_SIZE),
    "minilm": Work(
        "MiniLM, 8 x 128 tokens",
        _sentences,
        _embeddings,
        sampled=2,
        size=8 * SENTENCE,
        flops=_minilm_flops,
        needs=("torch", "safetensors", "huggingface_hub"),
    ),
}


def checker(work: Work, inputs: Sequence[Any]) -> Callable[[Any], tuple[float, float]]:
    """Gives a result's normwise relative error, and its greatest error in ulps of half."""
    step = max(1, inputs[0].size // SAMPLE) | 1  # odd, so that it visits every lane
    sample = [x[::step] if i < work.sampled else x for i, x in enumerate(inputs)]
    exact = work.exact(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in sample))
    ulp = 2.0 ** (np.floor(np.log2(np.maximum(np.abs(exact), 2.0**-14))) - 10)

    def errors(result: Any) -> tuple[float, float]:
        got = np.asarray(result)[::step] if work.sampled else np.asarray(result)
        gap = np.abs(got.astype(np.float64).reshape(np.shape(exact)) - exact)
        return float(np.linalg.norm(gap) / np.linalg.norm(exact)), float(np.max(gap / ulp))

    return errors
