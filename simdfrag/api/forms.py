"""Ops that have one form for fragments and another for arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..backends.base import Tensor
from ..backends.layout import is_device
from ..interop.arrays import adopt, has_cuda_interface, is_on_gpu, to_host
from ..jit.arrays import asarray
from ..lang import arrange, math, products
from ..lang.fragments import Fragment
from ..lang.memory import Memory
from ..lang.traced import Traced
from ..lang.value import Value, family
from ..replay.cache import replayed, unreplayed
from ..tensor import cumsum as running
from ..tensor import dot as vectors
from ..tensor import indexing, rows, shapes
from ..tensor.accumulators import DType, is_float, promoted, sum_types
from ..tensor.matmul.ops import matrix_dot
from ..tensor.order import Combine
from ..tensor.reduce import ops as reductions
from ..tensor.reduce.launch import Axes, lenient_axis
from .lookups import is_plain_lookup


@replayed
def dot(
    a: Tensor | Value,
    b: Tensor | Value,
    accum: Tensor | Value | np.generic | float = 0,
    *,
    lanes: int | None = None,
) -> Any:
    """The sum of `a[i] * b[i]` and `accum`, computed and returned in the type of `accum`.

    `half(0)` asks for a half accumulator and `float32(0)` for a float one. A Python number means
    float32, or the operands' type if that is wider.

    Fragments make one chain of `mac`s, i ascending. Arrays are summed in blocks of 64 chains, on
    all threads; `lanes=L` follows a hand-written loop of L chains instead. If either array
    is a matrix, the sums are `matmul`'s, and `accum` is added last.
    """
    if family((a, b)):
        if lanes not in (None, 1):
            raise TypeError("lanes= is for arrays; the dot of two fragments is always one chain")
        return products.dot(a, b, accum)
    a, b = adopt(a), adopt(b)
    if isinstance(accum, Fragment):
        accum = _only_lane(accum)
    if a.ndim < 2 and b.ndim < 2:
        return vectors.dot(a, b, *_typed_accum(a, b, _beside(a, accum)), lanes)
    if lanes is not None:
        raise TypeError("lanes= is for vectors; each output of a matrix product is one chain")
    if np.ndim(accum := _beside(a, accum)):
        raise ValueError(f"the accum of dot must be a scalar, not of shape {np.shape(accum)}")
    return matrix_dot(a, b, *_typed_accum(a, b, accum))


def _only_lane(accum: Fragment) -> np.generic:
    lanes = np.asarray(accum)
    if lanes.size != 1:
        raise ValueError(
            f"the accum of dot must be a scalar or a fragment of one lane, not of {lanes.size} "
            "lanes; pick one, or add them up with sf.sum"
        )
    lane: np.generic = lanes.flat[0]
    return lane


def _beside(a: Tensor, accum: object) -> Any:
    """`accum` where it is, unless that is a GPU and the operands are on the host."""
    return adopt(accum) if is_device(a) and is_on_gpu(accum) else to_host(accum)


def _typed_accum(a: Tensor, b: Tensor, accum: Any) -> tuple[Any, DType]:
    """`accum` as a scalar that can sum the products of two arrays, and the type of the result."""
    common = promoted(a.dtype, b.dtype)
    if type(accum) is int and not is_float(common):  # NumPy's result: sums wrap, or are logical
        return np.uint64(accum) if common.kind == "u" else np.int64(accum), common
    if is_on_gpu(accum) and not accum.ndim:
        dtype = products.accumulator("dot", a, b, accum.dtype.type(0)).dtype
        return asarray(accum, dtype), dtype
    scalar = products.accumulator("dot", a, b, to_host(accum))[()]
    return scalar, scalar.dtype


@unreplayed
def gather(
    table: Tensor | Memory | Value,
    indices: Tensor | Value,
    *,
    lanes: int | None = None,
    start: Value | np.integer[Any] | int = 0,
) -> Any:
    """Rows of a table with two axes, shaped `indices.shape + (C,)`.

    Indices in a fragment give a tile, and indices in an array an array. A negative index counts
    from the end, and one out of range is an IndexError. For a tile, `lanes` and `start` pick part
    of each row, with zeros past its ends. Without `lanes`, a program is compiled for each width.
    """
    if isinstance(table, Memory) or family((table, indices)):
        return arrange.gather(table, indices, lanes, start)
    if lanes is not None or start:
        raise TypeError("lanes= and start= are for fragments; slice an array instead")
    if is_plain_lookup(table, indices, 0) and table.ndim == 2:
        return indexing.take_unchecked(table, indices, 0)
    return indexing.gather(table, indices)


@replayed
def concat(
    parts: Iterable[Any],
    axis: int | None = 0,
    out: Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    """Arrays or tiles joined along `axis`, or fragments and scalars end to end. Types promote.

    With `axis=None` each part is flattened first. `out` and `dtype` are for arrays.
    """
    if getattr(axis, "ndim", 0):
        raise TypeError("concat takes its parts in one list, as in concat([a, b])")
    parts = list(parts if isinstance(parts, Iterable) else adopt(parts))
    if not family(parts):
        return shapes.concat(parts, axis, out, dtype)
    if out is not None or dtype is not None:
        raise TypeError("out= and dtype= are for arrays; convert a fragment with astype")
    if axis is None:
        parts, axis = [x.reshape(-1) if isinstance(x, Value) else x for x in parts], 0
    return arrange.concat(parts, axis)


# The library's own ops hold views already, so they call it without this conversion and check.
@unreplayed
@functools.wraps(rows.launch_rows)
def launch_rows(*args: Any, **keywords: Any) -> None:
    for a in args[1:]:
        if not (isinstance(a, (np.ndarray, *rows.NOT_ARRAYS)) or has_cuda_interface(a)):
            raise TypeError(
                f"launch_rows takes NumPy, PyTorch and GPU arrays, not {type(a).__name__}; call it "
                "in the body of an @sf.op, which converts any other kind"
            )
    rows.launch_rows(*args, **keywords)


def _reduction(tensor_form: Callable[..., Any], op: Combine | None = None) -> Callable[..., Any]:
    name = tensor_form.__name__

    @functools.wraps(tensor_form)
    def reduce(x: Tensor | Value, axis: Axes = None, *args: object, **options: Any) -> Any:
        if not isinstance(x, Value):
            return tensor_form(x, axis, *args, **options)
        if args or options.keys() - {"keepdims", *["initial"] * bool(op)}:
            raise TypeError(
                f"the {name} of a fragment or a tile takes only axis, keepdims and, if it is not "
                "logical, initial. It stays in the lanes' type, so use astype first for another"
            )
        initial = options.pop("initial", None)
        result = getattr(x, name)(lenient_axis(x.ndim, axis), **options)
        if op is None or initial is None:
            return result
        if not isinstance(initial, Value):
            return op(result, reductions.initial_value(name, op, initial, x.dtype))
        if initial.ndim:
            raise TypeError(f"the initial of {name} must be one real number, not {initial!r}")
        combined = op(result, initial)
        if combined.dtype != x.dtype:
            raise TypeError(
                f"the initial of {name} is {initial.dtype}, which lanes of {x.dtype} may not hold; "
                "convert it with astype"
            )
        return combined

    reduce.__doc__ = (
        f"{tensor_form.__doc__}\n\nA fragment or a tile folds by halves, in its own type."
    )
    return replayed(reduce)


sum, prod = _reduction(reductions.sum, math.add), _reduction(reductions.prod, math.multiply)
min, max = _reduction(reductions.min, math.minimum), _reduction(reductions.max, math.maximum)
any, all = _reduction(reductions.any), _reduction(reductions.all)


def _position(tensor_form: Callable[..., Any]) -> Callable[..., Any]:
    name = tensor_form.__name__

    @functools.wraps(tensor_form)
    def find(
        x: Tensor | Value, axis: Axes = None, out: Tensor | None = None, *, keepdims: bool = False
    ) -> Any:
        if not isinstance(x, Traced):
            return tensor_form(x, axis, out, keepdims=keepdims)
        _no_out(name, out)
        return getattr(x, name)(lenient_axis(x.ndim, axis), keepdims=keepdims)

    return replayed(find)


argmax, argmin = _position(reductions.argmax), _position(reductions.argmin)


@replayed
@functools.wraps(running.cumsum)
def cumsum(
    x: Tensor | Value,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    *,
    accumulate: DTypeLike | None = None,
    order: str = "chain",
) -> Any:
    if not isinstance(x, Traced):
        return running.cumsum(x, axis, dtype, out, accumulate=accumulate, order=order)
    _no_out("cumsum", out)
    wide, result = sum_types(x.dtype, dtype, accumulate)
    return x.astype(wide)._scan(axis, order).astype(result)


def _no_out(name: str, out: Tensor | None) -> None:
    if out is not None:
        raise TypeError(f"out= is for arrays; in traced code, use the value that {name} returns")
