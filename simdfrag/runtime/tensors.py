"""PyTorch's CPU tensors as NumPy arrays and back, sharing memory. PyTorch is never imported here.

Whoever holds a tensor has imported it already, so it is looked up among the loaded modules.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ..ir.dtypes import BY_NUMPY, DType, NDArray, as_dtype

_BY_NAME = {dtype.name: dtype for dtype in BY_NUMPY}  # PyTorch uses NumPy's and ml_dtypes' names

# PyTorch's bridge to NumPy lacks bfloat16 and float8, so they cross it as integers.
_CARRIERS = {d: np.dtype(f"i{d.itemsize}") for d in BY_NUMPY if d.type.__module__ != "numpy"}


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_torch_dtype(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "dtype", None)


@functools.cache
def numpy_dtype(torch_dtype: Any) -> np.dtype[Any]:
    """The same element type as NumPy has it, if it is supported."""
    name = str(torch_dtype)
    return as_dtype(_BY_NAME.get(name.removeprefix("torch."), name)).numpy


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def element_type(spec: Any) -> DType:
    """The record for a caller's `dtype` argument, which may be PyTorch's."""
    return as_dtype(numpy_dtype(spec) if is_torch_dtype(spec) else spec)


def check(tensor: Any) -> None:
    """Raises unless a tensor's memory holds its values, and no gradient would be lost."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            "the tensor requires grad, and simdfrag records no gradients; pass tensor.detach(), "
            "or call under torch.no_grad()"
        )
    if tensor.layout != torch.strided:
        raise TypeError(f"a tensor must be dense, not {tensor.layout}; call .to_dense()")
    if tensor.is_neg():
        raise TypeError("the tensor is a negated view; call .resolve_neg()")


def to_array(tensor: Any) -> NDArray:
    """A writable view of a CPU tensor."""
    try:
        dtype = numpy_dtype(tensor.dtype)
        carrier = _CARRIERS.get(dtype)
        if tensor.requires_grad:
            check(tensor)
        array: NDArray = (tensor if carrier is None else tensor.view(_torch_dtype(carrier))).numpy()
    except (TypeError, RuntimeError) as error:
        raise _refusal(tensor, error) from None
    return array if carrier is None else array.view(dtype)


def _refusal(tensor: Any, error: Exception) -> TypeError:
    """Finds the cause only once a view has failed, so that a sound tensor pays for no checks."""
    if tensor.is_nested:
        return TypeError("a nested tensor has no single shape; call .to_padded_tensor(value)")
    if tensor.is_quantized:
        return TypeError(f"the tensor is quantized, as {tensor.dtype}; call .dequantize()")
    if tensor.is_meta:
        return TypeError("a meta tensor has no values")
    if not tensor.is_cpu:
        return TypeError(f"simdfrag cannot reach a tensor on {tensor.device}; call .cpu()")
    try:
        numpy_dtype(tensor.dtype)
        check(tensor)
    except TypeError as cause:
        return cause
    return TypeError(f"cannot reach the memory of this {type(tensor).__name__}: {error}")


def from_array(array: NDArray) -> Any:
    """A tensor that keeps a writable array alive, and shares its memory."""
    torch, carrier = sys.modules["torch"], _CARRIERS.get(array.dtype)
    if carrier is None:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(carrier)).view(_torch_dtype(array.dtype))


def view_of(tensor: Any, view: NDArray) -> Any:
    """`view`, which starts where a tensor does, as a view that autograd knows to be of it."""
    steps = [stride // view.itemsize for stride in view.strides]
    return tensor.detach().as_strided(view.shape, steps)


def mark_written(tensor: Any) -> None:
    """Tells autograd of a write, so that it refuses a gradient that needs the old values."""
    graph = sys.modules["torch"].autograd.graph
    if hasattr(graph, "increment_version") and not tensor.is_inference():
        graph.increment_version(tensor)
