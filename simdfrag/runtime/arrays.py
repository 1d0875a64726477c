"""Arrays as callers give them: conversion, checks of `out`, overlap and addresses.

An array here is a NumPy array or a DeviceArray, whose module is imported once one is seen.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.dtypes import BY_NUMPY, DType, NDArray, as_dtype
from ..ir.nodes import Shape
from . import tensors
from .observer import observing
from .tape import refuse, taping

if TYPE_CHECKING:
    from ..backends.cuda.array import Place

_OVERLAP_EFFORT = 10_000
_NUMBERS = frozenset({bool, int, float, *(dtype.type for dtype in BY_NUMPY)})


def refuse_masked(value: Any) -> None:
    # NumPy loads this module on first use, and until then there is no masked array.
    if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("a masked array would lose its mask; pass x.filled(value) instead")


def host_view(value: Any) -> NDArray | None:
    """The memory of an array, a CPU tensor, a buffer or a DLPack producer; None for all else."""
    if isinstance(value, np.ndarray):
        refuse_masked(value)
        return np.asarray(value)
    if isinstance(value, (int, float, np.generic, list, tuple)):
        return None
    if tensors.is_tensor(value):
        return tensors.to_array(value)
    try:
        buffer = memoryview(value)
    except (TypeError, BufferError, ValueError):  # it has none, or none for its element type
        pass
    else:
        return np.asarray(buffer)
    if hasattr(value, "__dlpack__"):
        from ..interop import dlpack

        try:
            return dlpack.view(value)
        except TypeError:
            if not hasattr(value, "__array__"):  # which may gather it from several devices
                raise
    return None


def _converted(value: Any) -> NDArray:
    """What has no memory to view. NumPy alone would drop the masks of a sequence's items."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        if not _NUMBERS.issuperset(map(type, value)):
            value = [item if type(item) in _NUMBERS else _any_array(item) for item in value]
        return np.asarray(value)
    array = np.asanyarray(value)
    refuse_masked(array)
    return np.asarray(array)


def _any_array(value: Any) -> NDArray:
    view = host_view(value)
    return _converted(value) if view is None else view


def as_array(value: Any) -> NDArray:
    """A plain host array of a supported type in native byte order: a view where it can be."""
    if type(value) is not np.ndarray:
        value = _any_array(value)
    array: NDArray = value
    return array if array.dtype in BY_NUMPY else array.astype(as_dtype(array.dtype).numpy)


def adopt(value: Any) -> Any:
    """A DeviceArray view of anything on a GPU, which keeps its kind and stream; else `as_array`."""
    view = None if type(value) is np.ndarray else _device_view(value)
    return as_array(value) if view is None else view


def _device_view(value: Any) -> Any | None:
    name = "__cuda_array_interface__"
    if tensors.is_tensor(value):
        if not value.is_cuda:
            return None
    # The class comes first, as the property may raise for an array that serves here.
    elif not (hasattr(type(value), name) or hasattr(value, name)):
        return None
    from ..interop import foreign

    return foreign.view(value)


def is_device(array: Any) -> bool:
    """Whether an array that `adopt` gave is on a GPU."""
    return hasattr(array, "_for_caller")


def to_host(array: Any) -> Any:
    """A host copy of a device array, which waits for the GPU. Anything else is left as it is."""
    if isinstance(array, np.ndarray):
        refuse()  # the caller is about to read it
    view = _device_view(array)
    return array if view is None else view.numpy()


def finish(result: Any) -> Any:
    """A result as the caller gets it: of the arguments' kind, or a NumPy scalar if without axes."""
    if is_device(result):
        return result._for_caller()
    if observer := observing.get():
        return observer.present(result)
    if result.ndim:
        return result
    scalar = result[()]
    if tape := taping.get():
        tape.read(scalar, result)
    return scalar


def place_of(arrays: Sequence[Any]) -> Place | None:
    """Where on a GPU a call on these arrays runs; None if they are all on the host."""
    resident = [*filter(is_device, arrays)]
    if not resident:
        return None
    if len(resident) < len(arrays):
        raise TypeError(
            "one call was given both host and device arrays; move the host arrays to the GPU "
            "with sf.cuda.to_device, or bring the others back"
        )
    from ..backends.cuda.array import common_place

    return common_place(resident)


def address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.address)


def broadcast_strides(array: Any, rank: int) -> list[int]:
    """The strides of `array` once it is broadcast to `rank` axes."""
    own = (0 if n == 1 else stride for n, stride in zip(array.shape, array.strides, strict=True))
    return [*[0] * (rank - array.ndim), *own]


def check_writable(array: Any, what: str) -> Any:
    """`array` or a view of it, if every element can be written, each at a place of its own."""
    if type(array) is not np.ndarray:
        name, view = type(array).__name__, _device_view(array)
        array = host_view(array) if view is None else view
        if array is None:
            raise TypeError(
                f"{what} must be a NumPy array, not {name}; a tensor, a writable buffer or a "
                "device array serves too"
            )
    if not array.dtype.isnative:
        raise TypeError(f"{what} has the byte order {array.dtype.str}; it must be native")
    flags = array.flags
    if not flags.forc and array.size and not _distinct_elements(array):
        raise ValueError(f"{what} has elements that share memory (strides {array.strides})")
    if not flags.writeable:
        raise ValueError(f"{what} is read-only")
    return array


def _distinct_elements(array: NDArray) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            # Axes that interleave may still never meet. Such views are rare, so list the places.
            steps = [np.arange(n) * s for n, s in zip(array.shape, array.strides, strict=True)]
            places = np.sort(sum(np.ix_(*steps)), axis=None) if stride else np.zeros(2)
            return bool(np.diff(places).min() >= array.itemsize)
        reach += stride * (length - 1)
    return True


def check_out(out: Any, dtype: DType, shape: Shape | None = None) -> Any:
    """`out` as a plain array, if it can take a result of this type, and of this shape if given."""
    out = check_writable(out, "out")
    if out.dtype != dtype.numpy:
        raise TypeError(
            f"out holds {out.dtype} but the result is {dtype}; nothing is cast unless asked "
            "for with astype"
        )
    if shape is not None and out.shape != shape:
        raise ValueError(f"out has shape {out.shape} but the result has shape {shape}")
    return adopt(out)


def overlap(first: Any, second: Any) -> bool:
    """Whether two arrays share a byte. A case too hard to settle counts as yes."""
    if is_device(first) != is_device(second):
        return False
    if is_device(first):  # all devices share one range of addresses
        first, second = first._outline(), second._outline()
    try:
        return np.shares_memory(first, second, _OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def apart_from(array: Any, outs: Sequence[Any]) -> Any:
    """`array`, or a copy if writing `outs` lane by lane could change it before it is read."""
    for out in outs:
        if array is not out and overlap(array, out) and not same_elements(array, out):
            refuse()
            return array.copy() if is_device(array) else array.copy(order="K")
    return array


def same_elements(first: Any, second: Any) -> bool:
    layouts = [(address(a), a.shape, a.strides, a.itemsize) for a in (first, second)]
    return layouts[0] == layouts[1]
