"""What types_and_shapes.py races: named cases, and cases on seeded random shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch.nn import functional
from workloads import aligned, blend, normal

import simdfrag as sf

Shape: TypeAlias = tuple[int, ...]
Call: TypeAlias = Callable[[], object]
Function: TypeAlias = Callable[..., object]

HALF, BFLOAT16, FLOAT32 = map(np.dtype, (sf.half, sf.bfloat16, sf.float32))
NAMES = {HALF: "half", BFLOAT16: "bfloat16", FLOAT32: "float32"}


class Op(NamedTuple):
    """The same work in both libraries. The fastest of PyTorch's forms counts."""

    ours: Function
    theirs: Sequence[Function]
    packs: bool = False  # whether our second operand is packed beforehand


def _widened(function: Callable[..., torch.Tensor]) -> list[Function]:
    """PyTorch's half products are often far slower than converting to float32 and back."""
    return [function, lambda *xs: function(*(x.float() for x in xs)).to(xs[0].dtype)]


def _causal(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


_ROWS = np.random.default_rng(0).integers(0, 1024, 1024)

OPS = {
    "add": Op(sf.add, [torch.add]),
    "mac": Op(sf.mac, [lambda x, y, z: torch.addcmul(z, x, y)]),
    "chain": Op(sf.kernel(blend), [blend]),
    "exp": Op(sf.exp, [torch.exp]),
    "gelu": Op(sf.gelu, [functional.gelu]),
    "silu": Op(sf.silu, [functional.silu]),
    "widen": Op(lambda x: sf.astype(x, FLOAT32), [torch.Tensor.float]),
    "narrow": Op(lambda x: sf.astype(x, HALF), [torch.Tensor.half]),
    "take": Op(
        partial(sf.take, indices=_ROWS, axis=0),
        [partial(torch.index_select, dim=0, index=torch.from_numpy(_ROWS))],
    ),
    "softmax": Op(sf.softmax, [partial(torch.softmax, dim=-1)]),
    "log_softmax": Op(sf.log_softmax, [partial(torch.log_softmax, dim=-1)]),
    "layer_norm": Op(sf.layer_norm, [lambda x, w, b: functional.layer_norm(x, w.shape, w, b)]),
    "rms_norm": Op(sf.rms_norm, [lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5)]),
    "sum": Op(sf.sum, [torch.sum]),
    "sum of rows": Op(partial(sf.sum, axis=-1), [partial(torch.sum, dim=-1)]),
    "sum down axis 0": Op(partial(sf.sum, axis=0), [partial(torch.sum, dim=0)]),
    "sum of a transpose": Op(lambda x: sf.sum(x.T), [lambda x: x.T.sum()]),
    "add of a transpose": Op(lambda x, y: sf.add(x, y.T), [lambda x, y: x + y.T]),
    "max of rows": Op(partial(sf.max, axis=-1), [partial(torch.amax, dim=-1)]),
    "var of rows": Op(partial(sf.var, axis=-1), [partial(torch.var, dim=-1, correction=0)]),
    "matmul": Op(sf.matmul, _widened(torch.matmul)),
    "linear": Op(sf.linear, _widened(functional.linear)),
    "packed linear": Op(sf.linear, _widened(functional.linear), packs=True),
    "attention": Op(sf.attention, _widened(functional.scaled_dot_product_attention)),
    "causal attention": Op(partial(sf.attention, causal=True), _widened(_causal)),
}


class Case(NamedTuple):
    op: str
    dtype: np.dtype[np.generic]
    shapes: Sequence[Shape]
    floor: float | None = None

    @property
    def title(self) -> str:
        shapes = ", ".join(" x ".join(map(str, shape)) for shape in dict.fromkeys(self.shapes))
        return f"{NAMES[self.dtype]} {self.op}, {shapes}"

    def calls(self) -> tuple[Call, list[Call]]:
        """Ours and PyTorch's, on the same memory."""
        op, arrays = OPS[self.op], []
        for seed, shape in enumerate(self.shapes):
            arrays.append(aligned(math.prod(shape), self.dtype).reshape(shape))
            arrays[-1][...] = normal(seed, *shape)
        kind = getattr(torch, self.dtype.name)
        tensors = [torch.from_numpy(x.view(np.uint8)).view(kind) for x in arrays]
        if op.packs:
            arrays[1] = sf.pack(arrays[1])
        return partial(op.ours, *arrays), [partial(form, *tensors) for form in op.theirs]


_SQUARE, _WEIGHTS = (1024, 1024), (4096, 4096)
_NORMED = _SQUARE, (1024,), (1024,)
NAMED = (
    Case("mac", BFLOAT16, [_SQUARE] * 3, 1.3),
    Case("add", BFLOAT16, [_SQUARE] * 2, 1.3),
    Case("chain", BFLOAT16, [_SQUARE] * 3, 1.8),
    Case("layer_norm", BFLOAT16, _NORMED, 1.5),
    Case("matmul", BFLOAT16, [_SQUARE] * 2, 0.9),
    *(Case("linear", BFLOAT16, [(rows, 4096), _WEIGHTS], 0.9) for rows in (4, 16, 64)),
    Case("linear", HALF, [(1, 4096), _WEIGHTS], 0.9),
    Case("packed linear", HALF, [(1, 4096), _WEIGHTS], 1.4),
    Case("exp", HALF, [_SQUARE], 2),
    Case("gelu", HALF, [_SQUARE], 3),
    Case("softmax", HALF, [_SQUARE], 1.7),
    Case("sum", HALF, [_SQUARE], 1.2),
    Case("sum down axis 0", HALF, [_SQUARE], 1),
    Case("sum of a transpose", HALF, [_SQUARE], 0.3),
    Case("widen", HALF, [_SQUARE], 1),
    Case("narrow", FLOAT32, [_SQUARE], 1),
    Case("take", HALF, [_SQUARE], 1),
    Case("matmul", HALF, [(4096, 8, 8)] * 2, 1),
    Case("softmax", BFLOAT16, [(65536, 16)], 1.5),
    Case("add of a transpose", HALF, [_SQUARE] * 2),
    Case("softmax", HALF, [(1, 1 << 20)]),
)

MEAN_FLOOR, OP_FLOOR = 1.6, 0.85
_OPERANDS = {"add": 2, "mac": 3, "chain": 3}
_PARAMETERS = {"layer_norm": 2, "rms_norm": 1}
_ALONG_ROWS = (
    "add", "mac", "chain", "exp", "gelu", "silu", "softmax", "log_softmax", "layer_norm",
    "rms_norm", "sum of rows", "sum down axis 0", "max of rows", "var of rows",
)  # fmt: skip


def drawn(seed: int, draws: int) -> Iterator[Case]:
    """That many shapes for each op and type. Lengths are uniform in their logarithm."""
    random = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    for dtype in (HALF, BFLOAT16) * draws:
        for op in _ALONG_ROWS:
            length = between(8, 8000)
            shape = sf.cdiv(between(1 << 15, 1 << 21), length), length
            shapes = [shape] * _OPERANDS.get(op, 1) + [(length,)] * _PARAMETERS.get(op, 0)
            yield Case(op, dtype, shapes)
        for op in ("matmul", "linear"):
            m, k, n = between(1, 300), between(300, 3000), between(300, 3000)
            yield Case(op, dtype, [(m, k), (k, n) if op == "matmul" else (n, k)])
        for op in ("attention", "causal attention"):
            features = int(random.choice([32, 64, 80, 128]))
            yield Case(op, dtype, [(1, between(2, 16), between(30, 500), features)] * 3)
