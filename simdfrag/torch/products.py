"""The covers of PyTorch's matrix products, in the arithmetic that a `reproducible` block names."""

from __future__ import annotations

import functools

import numpy as np
import torch
from torch import Tensor

from ..api import ops
from ..interop.torch import numpy_dtype
from ..ir.tensor_cores import TensorCore
from .covered import Cover, as_tensor, widened


@functools.cache
def _shortfall(generation: str, dtype: torch.dtype) -> str:
    try:
        TensorCore.of(generation, numpy_dtype(dtype), numpy_dtype(dtype), np.float32)
    except TypeError as error:
        return f"{error}" + ". tf32=False would keep float32 on the chain" * (
            dtype is torch.float32
        )
    return ""


def _check_types(*tensors: Tensor | None) -> None:
    """As PyTorch does, where simdfrag would promote."""
    if len(types := {x.dtype for x in tensors if x is not None}) > 1:
        raise RuntimeError(
            f"a product expects operands of the same dtype, not {sorted(map(str, types))}"
        )


class Products:
    """As in covered.py, a cover gives NotImplemented: here, for a type that the unit lacks."""

    def __init__(self, tensor_core: str | None, tf32: bool) -> None:
        if tensor_core is not None:  # every generation has half, so this refuses only a bad name
            TensorCore.of(tensor_core, np.float16, np.float16, np.float32)
        self._tensor_core, self._tf32 = tensor_core, tf32
        self.covers: dict[str, Cover] = {
            **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), self.matmul),
            "linear": self.linear,
            **dict.fromkeys(("addmm", "baddbmm"), self.add_product),
            "scaled_dot_product_attention": self.attention,
        }

    def unit_for(self, x: Tensor) -> str | None:
        """The `tensor_core=` of a product with this operand."""
        return self._tensor_core if self._tf32 or x.dtype is not torch.float32 else None

    def shortfall(self, x: Tensor) -> str:
        """Why that unit cannot take it. Empty if it can."""
        unit = self.unit_for(x)
        return _shortfall(unit, x.dtype) if unit else ""

    def matmul(self, a: Tensor, b: Tensor) -> object:
        _check_types(a, b)
        return NotImplemented if self.shortfall(a) else self._product(a, b)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> object:
        _check_types(x, weight, bias)
        if self.shortfall(x):
            return NotImplemented
        if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
            return self._product(x, weight.t()) + (0 if bias is None else bias)
        return ops.linear(x, weight, bias, tensor_core=self.unit_for(x))

    def add_product(
        self, c: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1
    ) -> object:
        _check_types(a, b, c)
        if self.shortfall(a):
            return NotImplemented
        if beta == alpha == 1 and b.ndim == 2 and c.shape == b.shape[1:]:
            return self.linear(a, b.t(), c)
        wide = widened(c.dtype)
        product = self._product(a, b, wide) * alpha
        return (product + c.to(wide) * beta if beta else product).to(c.dtype)

    def attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> object:
        _check_types(query, key, value)
        if dropout_p or query.dtype == torch.float64 or self.shortfall(query):
            return NotImplemented
        arguments = query, key, value, attn_mask, bool(is_causal), scale
        return ops.attention(*arguments, grouped=enable_gqa, tensor_core=self.unit_for(query))

    def _product(self, a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return as_tensor(ops.matmul(a, b, dtype=dtype, tensor_core=self.unit_for(a)), a)
