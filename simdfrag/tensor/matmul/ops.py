"""The shapes and types of a matrix product.

As usual, `a` is m x k, `b` is k x n and the result is m x n.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ... import core as sf
from ..accumulators import DType, Types, element_type, promoted, sum_types
from ..packing import packed_batches
from ..views import common_shape, spread
from .launch import launch, launch_mma, launch_packed
from .packed import Packed

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Weights: TypeAlias = sf.Tensor | Packed


@sf.op(arrays=("a", "b"))
def matmul(
    a: sf.Tensor,
    b: sf.Tensor,
    *,
    accumulate: DTypeLike | None = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    tensor_core: str | None = None,
) -> sf.Tensor:
    """`sf.matmul` on arrays."""
    return _product(
        "matmul", a, b, None, _types([a, b], dtype, accumulate, tensor_core), out, tensor_core
    )


@sf.op(arrays=("x", "w", "bias"))
def linear(
    x: sf.Tensor,
    w: sf.Tensor,
    bias: sf.Tensor | None = None,
    *,
    accumulate: DTypeLike | None = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    tensor_core: str | None = None,
) -> sf.Tensor:
    """`sf.linear` on arrays."""
    return _linear(x, w, bias, accumulate, dtype, out, tensor_core)


def _linear(
    x: sf.Tensor,
    w: Weights,
    bias: sf.Tensor | None,
    accumulate: DTypeLike | None,
    dtype: DTypeLike | None,
    out: sf.Tensor | None,
    tensor_core: str | None,
) -> sf.Tensor:
    if w.ndim != 2 or x.shape[-1:] != w.shape[1:]:
        raise ValueError(
            f"linear takes x of shape (..., inputs) and w of shape (outputs, inputs), not "
            f"{x.shape} and {w.shape}"
        )
    if bias is not None and bias.shape != w.shape[:1]:
        raise ValueError(f"the bias must have shape {w.shape[:1]}, not {bias.shape}")
    types = _types([x, w] if bias is None else [x, w, bias], dtype, accumulate, tensor_core)
    return _product("linear", x, w.T, bias, types, out, tensor_core)


@sf.op(arrays=("x", "bias"))
def packed_linear(
    x: sf.Tensor,
    panels: sf.Tensor,
    outputs: int,
    axis: int,
    bias: sf.Tensor | None = None,
    accumulate: DTypeLike | None = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
    tensor_core: str | None = None,
) -> sf.Tensor:
    """`linear` on the fields of a `Packed`, which a replay can tell apart."""
    return _linear(x, Packed(panels, outputs, axis), bias, accumulate, dtype, out, tensor_core)


@sf.op(arrays=("a",))
def packed_matmul(
    a: sf.Tensor,
    panels: sf.Tensor,
    outputs: int,
    axis: int,
    accumulate: DTypeLike | None,
    dtype: DTypeLike | None,
    out: sf.Tensor | None,
    tensor_core: str | None = None,
) -> sf.Tensor:
    """The same for `matmul`."""
    b = Packed(panels, outputs, axis)
    return _product(
        "matmul", a, b, None, _types([a, b], dtype, accumulate, tensor_core), out, tensor_core
    )


@sf.op(arrays=("a", "b"))
def matrix_dot(a: sf.Tensor, b: sf.Tensor, accum: np.generic, dtype: DType) -> sf.Tensor:
    """`matmul`'s sums and then `accum`, all in `dtype`."""
    if max(a.ndim, b.ndim) > 2:
        raise ValueError(
            f"dot takes vectors and matrices, not shapes {a.shape} and {b.shape}; "
            "use sf.matmul for batches"
        )
    return _product("dot", a, b, accum, Types(accumulator=dtype, result=dtype), out=None)


@sf.op(arrays=("a", "b", "c"))
def mma(
    a: sf.Tensor, b: sf.Tensor, c: sf.Tensor, tensor_core: str | None, out: sf.Tensor | None
) -> sf.Tensor:
    """`sf.mma` on arrays. `c` has the accumulator's type."""
    if min(a.ndim, b.ndim) < 2:
        raise ValueError(
            f"mma takes arrays of the shapes (..., M, K) and (..., K, N), not {a.shape} and "
            f"{b.shape}; use sf.matmul for vectors"
        )
    sides = a.shape[-2], b.shape[-1]
    batch = _batch_shape("mma", a, b)
    try:
        shape = (*common_shape(batch, c.shape[:-2]), *sides)
        c = sf.broadcast_to(c, shape)
    except ValueError:
        wanted = (*batch, *sides)
        raise ValueError(
            f"the accumulator of mma must fit the shape {wanted}, not {c.shape}"
        ) from None
    y = sf.empty(shape, c.dtype, like=a, out=out)
    if y.size:
        factors = (spread(x, (*shape[:-2], *x.shape[-2:])) for x in (a, b))
        no_bias = sf.empty((0,), c.dtype, like=a)
        for results, left, right, start in packed_batches(
            [y, *factors, c], y.ndim - 2, written=[0]
        ):
            launch_mma(left, right, start, no_bias, results, tensor_core)
    return y


def _types(
    operands: list[Weights],
    dtype: DTypeLike | None,
    accumulate: DTypeLike | None,
    tensor_core: str | None,
) -> Types:
    common = promoted(*(x.dtype for x in operands))
    if tensor_core is not None:
        accumulate = np.float32 if accumulate is None else element_type(accumulate)
        sf.TensorCore.of(tensor_core, operands[0].dtype, operands[1].dtype, accumulate)
    return sum_types(common, common if dtype is None else dtype, accumulate)


def _batch_shape(name: str, a: sf.Tensor, b: Weights) -> tuple[int, ...]:
    """The leading axes of the result, if the operands fit together."""

    def refusal(reason: str) -> ValueError:
        return ValueError(f"{name} cannot multiply the shapes {a.shape} and {b.shape}: {reason}")

    if not a.ndim or not b.ndim:
        raise refusal("each needs an axis; use sf.multiply to scale")
    columns, rows = a.shape[-1], b.shape[-2 if b.ndim > 1 else 0]
    if columns != rows:
        raise refusal(f"the inner lengths {columns} and {rows} differ")
    try:
        return common_shape(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise refusal("their batch axes do not broadcast") from None


def _product(
    name: str,
    a: sf.Tensor,
    b: Weights,
    bias: sf.Tensor | np.generic | None,
    types: Types,
    out: sf.Tensor | None,
    tensor_core: str | None = None,
) -> sf.Tensor:
    """Brings vectors, matrices and batches of any rank to the four axes that the programs take."""
    batch = _batch_shape(name, a, b)
    # A vector is one row on the left and one column on the right. The result lacks that axis.
    rows = (a.shape[-2],) if a.ndim > 1 else ()
    columns = (b.shape[-1],) if b.ndim > 1 else ()
    m = rows[0] if rows else 1
    n = columns[0] if columns else 1
    k = a.shape[-1]
    y = sf.empty((*batch, *rows, *columns), types.result, like=a, out=out)
    if not m or not n:
        return y
    wide_bias = sf.empty((0 if bias is None else n,), types.accumulator, like=a)
    if bias is not None:
        sf.copyto(wide_bias, bias)
    arrays = [y.reshape(*batch, m, n), spread(a, (*batch, m, k))]
    if isinstance(b, Packed):
        for results, left in packed_batches(arrays, len(batch), written=[0]):
            if tensor_core:
                launch_mma(left, b, None, wide_bias, results, tensor_core)
            else:
                launch_packed(left, b, wide_bias, results)
    else:
        arrays.append(spread(b if columns else b.reshape(k, 1), (*batch, k, n)))
        for results, left, right in packed_batches(arrays, len(batch), written=[0]):
            if tensor_core:
                launch_mma(left, right, None, wide_bias, results, tensor_core)
            else:
                launch(left, right, wide_bias, results)
    return y
