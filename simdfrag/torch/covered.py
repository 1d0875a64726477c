"""PyTorch's ops whose bits may vary, done by simdfrag's. Each takes the arguments of its namesake.

One gives NotImplemented for a case that it does not cover. products.py has the matrix products.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from .. import core
from ..api import ops

Number: TypeAlias = Tensor | float
Axes: TypeAlias = int | Sequence[int] | None
Cover: TypeAlias = Callable[..., object]


def _floats(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def as_tensor(result: object, like: Tensor) -> Tensor:
    return result if isinstance(result, Tensor) else torch.as_tensor(result, device=like.device)


def _operands(a: Number, b: Number, dtype: torch.dtype) -> list[Tensor]:
    """In the type to work in. A number keeps the precision of that, and an array does not."""
    device = next((x.device for x in (a, b) if isinstance(x, Tensor) and x.ndim), None)
    narrowed = (x.to(dtype) if isinstance(x, Tensor) and x.ndim else x for x in (a, b))
    return [torch.as_tensor(x, dtype=widened(dtype), device=device) for x in narrowed]


def _exactly(function: Callable[[Tensor, Tensor], Tensor], swaps: bool = False) -> Cover:
    """On two tensors of one type, each of PyTorch's `+ - * /` is one IEEE operation."""

    def cover(
        a: Number, b: Number, alpha: float = 1, *, rounding_mode: str | None = None
    ) -> object:
        dtype = torch.result_type(a, b)
        if dtype.is_complex or rounding_mode:
            return NotImplemented
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        first, second = _operands(*((b, a) if swaps else (a, b)), dtype)
        return function(first, second if alpha == 1 else second * alpha).to(dtype)

    return cover


def _function(function: Cover, in_float64: bool = False) -> Cover:
    """In float64 most come from libm."""

    def cover(x: Tensor, **options: object) -> object:
        if x.dtype == torch.float64 and not in_float64:
            return NotImplemented
        return as_tensor(function(_floats(x), **options), x)

    return cover


@core.kernel
def _log(x: core.Value) -> core.Value:
    """Rounded once where it can be, as T5 truncates logarithms of whole numbers to its buckets."""
    result: core.Value = core.where((x >= 0.5) & (x < 2**24), core.log1p(x - 1), core.log(x))
    return result


@core.kernel
def _cube(x: core.Value) -> core.Value:
    wide = x.astype(float)
    return (wide * wide * wide).astype(x.dtype)


def power(a: Number, b: Number) -> object:
    if type(b) in (int, float) and b in (2, 3) and isinstance(a, Tensor) and a.is_floating_point():
        return a * a if b == 2 else as_tensor(_cube(a), a)
    dtype = torch.result_type(a, b)
    if dtype == torch.float64:
        return NotImplemented
    first, second = _operands(a, b, dtype)
    return as_tensor(core.pow(first, second), first).to(dtype)


def _axes(x: Tensor, dim: Axes) -> tuple[int, ...] | int | None:
    return None if not x.ndim else dim if isinstance(dim, int) else tuple(dim or ()) or None


def _reduction(function: Cover) -> Cover:
    def cover(
        x: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
    ) -> Tensor:
        return as_tensor(function(x.to(dtype) if dtype else x, _axes(x, dim), keepdims=keepdim), x)

    return cover


mean = _reduction(ops.mean)


def _spread(function: Cover) -> Cover:
    def cover(
        x: Tensor,
        dim: Axes = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
        ddof = int(unbiased) if correction is None else correction
        return as_tensor(function(x, _axes(x, dim), ddof=ddof, keepdims=keepdim), x)

    return cover


def vector_norm(
    x: Tensor,
    order: float = 2,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> object:
    if order not in (1, 2):
        return NotImplemented
    x = x.to(dtype) if dtype else x
    function = ops.norm if order == 2 else ops.sum
    return as_tensor(function(x.abs(), axis=_axes(x, dim), keepdims=keepdim), x)


def _along(function: Cover, in_float64: bool = False) -> Cover:
    def cover(x: Tensor, dim: int, dtype: torch.dtype | bool | None = None) -> object:
        x = x.to(torch.float32 if dtype is True else dtype) if dtype else x
        if x.dtype == torch.float64 and not in_float64:
            return NotImplemented
        return function(x, dim) if x.ndim else as_tensor(function(x[None], 0), x)[0]

    return cover


def _norm(
    function: Cover,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    if tuple(x.shape[-len(shape) :]) != tuple(shape):
        raise RuntimeError(f"a norm over {[*shape]} cannot take an input of shape {[*x.shape]}")
    if len(shape) == 1:
        return function(x, weight, bias, eps)
    flat = (None if p is None else p.flatten() for p in (weight, bias))
    return as_tensor(function(x.flatten(-len(shape)), *flat, eps), x).view(x.shape)


def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn: bool = True,
) -> Tensor:
    return _norm(ops.layer_norm, x, shape, weight, bias, eps)


def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    eps = torch.finfo(widened(x.dtype)).eps if eps is None else eps
    return _norm(ops.rms_norm, x, shape, weight, None, eps)


def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1, ignored: int = -100
) -> object:
    """`reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    if x.ndim != 2 or target.shape != x.shape[:1]:
        return NotImplemented
    is_kept, wide = target != ignored, widened(x.dtype)
    classes = target.where(is_kept, 0).long()
    weights = (is_kept if weight is None else weight[classes] * is_kept).to(wide)
    losses = (-x.gather(1, classes[:, None])[:, 0] * weights).where(is_kept, 0)
    if reduction:
        count = as_tensor(ops.sum(weights), x) if reduction == 1 else 1
        losses = as_tensor(ops.sum(losses), x) / count
    return losses.to(x.dtype)


def arange(*bounds: float, dtype: torch.dtype | None = None, **options: object) -> Tensor:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    model = torch.arange(start, stop, step, dtype=dtype, **options)
    if not model.is_floating_point():
        return model
    return (torch.arange(len(model), device=model.device).double() * step + start).to(model.dtype)


def _any_log(x: Tensor) -> object:
    return _log(x) if x.dtype == torch.float32 else core.log(x)


_FUNCTIONS = "exp exp2 expm1 log2 log1p sin cos tan tanh erf sigmoid silu gelu".split()  # noqa: SIM905

COVERED: dict[str, Cover] = {
    "add": _exactly(operator.add),
    "sub": _exactly(operator.sub),
    "rsub": _exactly(operator.sub, swaps=True),
    "mul": _exactly(operator.mul),
    "div": _exactly(operator.truediv),
    "pow": power,
    **{name: _function(getattr(core, name)) for name in _FUNCTIONS},
    **{name: _function(getattr(core, name), True) for name in ("sqrt", "rsqrt", "reciprocal")},
    "log": _function(_any_log),
    "sum": _reduction(ops.sum),
    "mean": mean,
    "var": _spread(ops.var),
    "std": _spread(ops.std),
    "linalg_vector_norm": vector_norm,
    "cumsum": _along(ops.cumsum, True),
    **dict.fromkeys(("softmax", "_softmax"), _along(ops.softmax)),
    **dict.fromkeys(("log_softmax", "_log_softmax"), _along(ops.log_softmax)),
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "nll_loss": nll_loss,
    "arange": arange,
}

GIVE_FLOATS = {*_FUNCTIONS, "div", "sqrt", "rsqrt", "reciprocal", "log", "arange"}
"""Those that are covered for integers too."""

EXACT = frozenset(
    """
    _to_copy _unsafe_view _local_scalar_dense abs all allclose amax amin aminmax any argmax argmin
    argsort bitwise_and bitwise_not bitwise_or cat ceil clamp clamp_max clamp_min clone
    constant_pad_nd copy copysign count_nonzero embedding empty empty_like empty_strided eq equal
    eye fill flip floor full full_like gather ge gt hardtanh index index_copy index_fill index_put
    _index_put_impl index_select isclose isin isinf isnan isneginf isposinf kthvalue le lift_fresh
    logical_and logical_not logical_or lt masked_fill masked_scatter masked_select max maximum min
    minimum nan_to_num ne neg new_empty new_empty_strided new_full new_ones new_zeros nonzero ones
    ones_like relu repeat resize roll round scalar_tensor scatter set sign sort stack take topk tril
    triu trunc unsafe_split where zero zeros zeros_like
    """.split()  # noqa: SIM905
)
"""The ops that only move, choose, compare or convert floats."""

INEXACT_WITH = ("accumulate", "reduce", "decimals")
"""With one of these arguments set, such an op does arithmetic."""
