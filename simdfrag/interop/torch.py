"""PyTorch's tensors, on the CPU and on a GPU, without a copy."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..backends import layout
from ..backends.base import Tensor
from ..ir.dtypes import BY_NUMPY, NDArray, as_dtype
from ..ir.nodes import Shape
from .library import Foreign, Library

_BY_NAME = {dtype.name: dtype for dtype in BY_NUMPY}  # PyTorch uses NumPy's and ml_dtypes' names

# PyTorch's bridge to NumPy lacks bfloat16 and float8, so they cross it as integers.
_CARRIERS = {d: np.dtype(f"i{d.itemsize}") for d in BY_NUMPY if d.type.__module__ != "numpy"}


def is_dtype(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "dtype", None)


def is_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


@functools.cache
def numpy_dtype(torch_dtype: Foreign) -> np.dtype[Any]:
    """The same element type as NumPy has it, if it is supported."""
    name = str(torch_dtype)
    return as_dtype(_BY_NAME.get(name.removeprefix("torch."), name)).numpy


@functools.cache
def _torch_dtype(torch: Foreign, dtype: np.dtype[Any]) -> Foreign | None:
    return getattr(torch, dtype.name, None)


class Exchange(NamedTuple):
    """What csrc/python/tensors.h needs to convert the tensors of a replayed call by itself."""

    api: object  # DLPack's table of C functions, in a capsule
    tensor: type
    parameter: type
    size: type
    dtype: type
    dtypes: dict[Foreign, np.dtype[Any]]
    codes: bytes  # DLPack's, for each of BY_NUMPY
    is_grad_enabled: Callable[[], bool]
    modes: tuple[Callable[[], bool], ...]  # each says whether calls are to be left to Python
    mark_written: Callable[[Foreign], None]


_NO_CODE = 255


class Torch(Library):
    name, array_class, knows_graphs = "torch", "Tensor", True

    def view(self, array: Foreign) -> Tensor:
        try:
            return self._device_view(array) if array.is_cuda else self._host_view(array)
        except (TypeError, RuntimeError) as error:
            if type(error) not in (TypeError, RuntimeError, NotImplementedError):  # CUDA's own
                raise
            raise self._refusal(array, error) from None

    def _host_view(self, tensor: Foreign) -> NDArray:
        dtype = numpy_dtype(tensor.dtype)
        carrier = _CARRIERS.get(dtype)
        if tensor.requires_grad or self._is_functional(tensor):
            self._check(tensor)
        if carrier is not None:
            tensor = tensor.view(_torch_dtype(self.module, carrier))
        array: NDArray = tensor.numpy()
        return array if carrier is None else array.view(dtype)

    def _device_view(self, tensor: Foreign) -> Tensor:
        """Its array interface lacks bfloat16, float8 and the stream, so it is read directly."""
        from .cuda_interface import device_array

        self._check(tensor)
        dtype = numpy_dtype(tensor.dtype)
        strides = [step * dtype.itemsize for step in tensor.stride()]
        fields = tensor.data_ptr(), tensor.shape, strides, dtype
        ordinal, storage = tensor.device.index, tensor.untyped_storage()
        array = device_array(tensor, *fields, ordinal, self.current_stream(ordinal), self)
        end = layout.address(array) + layout.reach(array)[1]
        if array.size and not ((first := storage.data_ptr()) and end <= first + storage.nbytes()):
            raise TypeError("it has no storage, or one that is too small for it")
        return array

    def _check(self, tensor: Foreign) -> None:
        """Raises unless a tensor's memory holds its values, and no gradient would be lost."""
        if tensor.requires_grad and self.module.is_grad_enabled():
            raise TypeError(
                "the tensor requires grad, and simdfrag records no gradients; pass "
                "tensor.detach(), or call under torch.no_grad()"
            )
        if tensor.layout != self.module.strided:
            raise TypeError(f"a tensor must be dense, not {tensor.layout}; call .to_dense()")
        if tensor.is_neg():
            raise TypeError("the tensor is a negated view; call .resolve_neg()")
        if self._is_functional(tensor):
            raise TypeError("the tensor has no memory of its own; call outside functionalize")

    def _is_functional(self, tensor: Foreign) -> bool:
        """`tensor.numpy()` would give such a one's shape over memory that is not its values."""
        is_functional = getattr(self.module, "_is_functional_tensor", None)
        return bool(is_functional and is_functional(tensor))

    def _refusal(self, tensor: Foreign, error: Exception) -> TypeError:
        """Finds the cause only once a view has failed, so a sound tensor pays for no checks."""
        if tensor.is_nested:
            return TypeError("a nested tensor has no single shape; call .to_padded_tensor(value)")
        if tensor.is_quantized:
            return TypeError(f"the tensor is quantized, as {tensor.dtype}; call .dequantize()")
        if tensor.is_meta:
            return TypeError("a meta tensor has no values")
        if not (tensor.is_cpu or tensor.is_cuda):
            return TypeError(f"simdfrag cannot reach a tensor on {tensor.device}; call .cpu()")
        try:
            numpy_dtype(tensor.dtype)
            self._check(tensor)
        except TypeError as cause:
            return cause
        return TypeError(f"cannot reach the memory of this {type(tensor).__name__}: {error}")

    def exchange(self) -> Exchange | None:
        """None for a version that lacks some of it."""
        torch = self.module
        try:
            api = torch.Tensor.__dlpack_c_exchange_api__
            # The tracer warns of a view only if Python makes it, and a transform wraps tensors.
            modes = torch._C._is_tracing, torch._C._are_functorch_transforms_active
        except AttributeError:
            return None
        from ..backends.dlpack import type_code

        dtypes = {own: d for d in BY_NUMPY if (own := _torch_dtype(torch, d)) is not None}
        codes = bytes(
            type_code(t) if d in dtypes.values() else _NO_CODE for d, t in BY_NUMPY.items()
        )
        return Exchange(
            api=api,
            tensor=torch.Tensor,
            parameter=torch.nn.Parameter,
            size=torch.Size,
            dtype=torch.dtype,
            dtypes=dtypes,
            codes=codes,
            is_grad_enabled=torch.is_grad_enabled,
            modes=modes,
            mark_written=torch.autograd.graph.increment_version,  # which skips inference tensors
        )

    def allocate(self, shape: Shape, dtype: np.dtype[Any], ordinal: int) -> tuple[int, object]:
        torch = self.module
        own = _torch_dtype(torch, dtype) or _torch_dtype(torch, _CARRIERS[dtype])
        tensor = torch.empty(shape, dtype=own, device=torch.device("cuda", ordinal))
        return tensor.data_ptr(), tensor

    def current_stream(self, ordinal: int) -> int:
        torch = sys.modules.get(self.name)
        cuda = getattr(torch, "cuda", None)
        if not (cuda and cuda.is_initialized()):
            return 0
        quick = getattr(self.module._C, "_cuda_getCurrentRawStream", None)  # it makes no Stream
        return int(quick(ordinal) if quick else cuda.current_stream(ordinal).cuda_stream)

    def wrap(self, result: Any, base: Foreign | None) -> Foreign | None:
        torch = self.module
        if type(result) is np.ndarray and result.base is None and result.dtype not in _CARRIERS:
            return torch.from_numpy(result)  # the usual case: a new array
        dtype = _torch_dtype(torch, result.dtype)
        if dtype is None:
            return None
        on_host = isinstance(result, np.ndarray)
        if base is not None and not result.flags.aligned:
            base = None  # a tensor starts a whole number of elements into its storage
        # No tensor steps backwards. One that is read-only may be an expanded view of its base.
        is_frozen = on_host and base is None and not result.flags.writeable
        if min(result.strides, default=0) < 0 or is_frozen:
            result, base = result.copy(), None
        if not on_host:
            return _view_of(result._owner, result, dtype)
        if base is not None:
            return _view_of(base, result, dtype)
        carrier = _CARRIERS.get(result.dtype)
        if carrier is None:
            return torch.from_numpy(result)
        return torch.from_numpy(result.view(carrier)).view(dtype)

    def mark_written(self, array: Foreign) -> None:
        """So that autograd refuses a gradient that needs the old values."""
        graph = self.module.autograd.graph
        if hasattr(graph, "increment_version") and not array.is_inference():
            graph.increment_version(array)


def _view_of(base: Foreign, array: Tensor, dtype: Foreign) -> Foreign:
    """The tensor where `array` lies. It has the version counter of `base`, for autograd.

    It is detached last, so that a `torch.autograd.Function` may return it to be changed in place.
    """
    size, view = array.itemsize, base
    start, steps = layout.address(array), [stride // size for stride in array.strides]
    if base.dtype == dtype and base.data_ptr() == start:
        return view.as_strided(array.shape, steps).detach()
    storage = base.untyped_storage()
    if base.dtype != dtype:
        length = storage.nbytes() // size * size // base.element_size()
        view = view.as_strided((length,), (1,), 0).view(dtype)
    offset = (start - storage.data_ptr()) // size if array.size else 0
    return view.as_strided(array.shape, steps, offset).detach()


TORCH = Torch()


def staying_wide(on_narrow: Callable[[], None]) -> contextlib.AbstractContextManager[object]:
    """In its block, a cast of float64 is skipped, and any other narrow result is reported."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    def is_narrow(dtype: object) -> bool:
        return isinstance(dtype, torch.dtype) and dtype.is_floating_point and dtype.itemsize < 8

    class StayingWide(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, op: Foreign, types: object, args: Foreign = (), kwargs: Foreign = None
        ) -> object:
            options = dict(kwargs or {})
            if op is torch.ops.aten._to_copy.default and is_narrow(options.get("dtype")):
                options["dtype"] = torch.float64
            result = op(*args, **options)
            if any(is_narrow(getattr(x, "dtype", None)) for x in tree_leaves(result)):
                on_narrow()
            return result

    return StayingWide()
