"""The shapes and types of a matrix product, and which program runs it.

As usual, `a` is m x k, `b` is k x n and the result is m x n.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from ... import core as sf
from ..accumulators import DType, Types, promoted, sum_types
from ..packing import packed_batches
from ..views import common_shape, joined, spread
from .programs import matmul_blocks, matmul_vector, matmul_warps
from .schedules import (
    BLOCKS_PER_THREAD,
    MIN_DEPTH_TO_PAIR,
    block_schedule,
    vector_schedule,
    warp_schedule,
)

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


@sf.op(arrays=("a", "b"))
def matmul(
    a: sf.Tensor,
    b: sf.Tensor,
    *,
    accumulate: DTypeLike | None = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """The matrix product, with NumPy's rules for batches and vectors.

    Each output is one chain of `mac`s from zero, k ascending, then one cast to `dtype`. Floats
    accumulate in float32 at least, unless `accumulate` names another type.
    """
    return _product("matmul", a, b, None, _types([a, b], dtype, accumulate), out)


@sf.op(arrays=("x", "w", "bias"))
def linear(
    x: sf.Tensor,
    w: sf.Tensor,
    bias: sf.Tensor | None = None,
    *,
    accumulate: DTypeLike | None = None,
    dtype: DTypeLike | None = None,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """`x @ w.T + bias`, for weights of shape (outputs, inputs).

    The sums are `matmul`'s. The bias is added in the accumulator's type, before the one cast.
    """
    if w.ndim != 2 or x.shape[-1:] != w.shape[1:]:
        raise ValueError(
            f"linear takes x of shape (..., inputs) and w of shape (outputs, inputs), not "
            f"{x.shape} and {w.shape}"
        )
    if bias is not None and bias.shape != w.shape[:1]:
        raise ValueError(f"the bias must have shape {w.shape[:1]}, not {bias.shape}")
    types = _types([x, w] if bias is None else [x, w, bias], dtype, accumulate)
    return _product("linear", x, w.T, bias, types, out)


@sf.op(arrays=("a", "b"))
def matrix_dot(a: sf.Tensor, b: sf.Tensor, accum: np.generic, dtype: DType) -> sf.Tensor:
    """`matmul`'s sums and then `accum`, all in `dtype`."""
    if max(a.ndim, b.ndim) > 2:
        raise ValueError(
            f"dot takes vectors and matrices, not shapes {a.shape} and {b.shape}; "
            "use sf.matmul for batches"
        )
    return _product("dot", a, b, accum, Types(accumulator=dtype, result=dtype), out=None)


def _types(
    operands: list[sf.Tensor], dtype: DTypeLike | None, accumulate: DTypeLike | None
) -> Types:
    common = promoted(*(x.dtype for x in operands))
    return sum_types(common, common if dtype is None else dtype, accumulate)


def _batch_shape(name: str, a: sf.Tensor, b: sf.Tensor) -> tuple[int, ...]:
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
    b: sf.Tensor,
    bias: sf.Tensor | np.generic | None,
    types: Types,
    out: sf.Tensor | None,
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
    a = spread(a, (*batch, m, k))
    b = spread(b if columns else b.reshape(k, 1), (*batch, k, n))
    arrays = [y.reshape(*batch, m, n), a, b]
    for results, left, right in packed_batches(arrays, len(batch), written=[0]):
        _launch(left, right, wide_bias, results, types.accumulator)
    return y


def _launch(
    a: sf.Tensor, b: sf.Tensor, bias: sf.Tensor, out: sf.Tensor, accumulator: DType
) -> None:
    """Recasts the product in the shape that runs fastest, and picks the program for that."""
    outer, inner, m, n = out.shape
    if inner > 1 and b.strides[1] == 0 and len(joined([a, out], 1, 3)) == 1:
        # Matrices that share `b` are one tall matrix, for which `b` is packed fewer times.
        m *= inner
        a = a.reshape(outer, 1, m, a.shape[3])
        b = b[:, :1]
        out = out.reshape(outer, 1, m, n)
    if n == 1 and m > 1:
        # Lanes run along the columns, so make those many: the transpose of a @ b is b.T @ a.T.
        a, b = _transposed(b), _transposed(a)
        out = _transposed(out)
        if len(bias):
            bias = spread(bias, (m,))

    target = sf.target_of(out)
    if target.is_gpu:
        _launch_warps(a, b, bias, out, accumulator, target)
    elif out.shape[2] == 1:
        _launch_vector(a, b, bias, out, accumulator, target)
    else:
        _launch_blocks(a, b, bias, out, accumulator, target)


def _launch_warps(
    a: sf.Tensor,
    b: sf.Tensor,
    bias: sf.Tensor,
    out: sf.Tensor,
    accumulator: DType,
    target: sf.Target,
) -> None:
    outer, inner, m, n = out.shape
    schedule = warp_schedule(target, m == 1)
    tiles = sf.cdiv(m, schedule.rows) * sf.cdiv(n, schedule.lanes)
    matmul_warps[tiles, inner, outer](a, b, bias, out, accumulator=accumulator, schedule=schedule)


def _launch_vector(
    a: sf.Tensor,
    b: sf.Tensor,
    bias: sf.Tensor,
    out: sf.Tensor,
    accumulator: DType,
    target: sf.Target,
) -> None:
    outer, inner, _, n = out.shape
    b, b_transposed = _as_stored(b)
    schedule = vector_schedule(target, accumulator)
    # Unless `b` is transposed, each further instance makes the runs of memory shorter.
    wanted = _instances(BLOCKS_PER_THREAD if b_transposed else 1, matrices=outer * inner)
    width = schedule.width(n, wanted, b_transposed)
    launch = matmul_vector[sf.cdiv(n, width), inner, outer]
    launch(a, b, b_transposed, bias, out, width, accumulator=accumulator, schedule=schedule)


def _launch_blocks(
    a: sf.Tensor,
    b: sf.Tensor,
    bias: sf.Tensor,
    out: sf.Tensor,
    accumulator: DType,
    target: sf.Target,
) -> None:
    outer, inner, m, n = out.shape
    k = a.shape[3]
    a, a_transposed = _as_stored(a)
    b, b_transposed = _as_stored(b)
    schedule = block_schedule(target, accumulator)
    wanted = _instances(BLOCKS_PER_THREAD, matrices=outer * inner)
    paired = target.multiplies_pairs and a.dtype == b.dtype == ml_dtypes.bfloat16
    paired = paired and accumulator == np.float32 and k >= MIN_DEPTH_TO_PAIR
    height, width, depth = schedule.block(m, n, k, wanted, steps=2 if paired else 1)
    blocks = sf.cdiv(m, height) * sf.cdiv(n, width)
    done = sf.empty((outer, inner, blocks if paired else 0), np.bool_, like=out)
    arguments = a, a_transposed, b, b_transposed, bias, out, done, height, width, depth
    launch = matmul_blocks[blocks, inner, outer]
    if paired:
        launch(*arguments, accumulator=accumulator, schedule=schedule._replace(paired=True))
    launch(*arguments, accumulator=accumulator, schedule=schedule)


def _instances(per_thread: int, matrices: int) -> int:
    """How many instances each matrix should be cut into, to keep the threads busy."""
    threads = sf.get_num_threads()
    return sf.cdiv(per_thread * threads, matrices) if threads > 1 else 1


def _as_stored(x: sf.Tensor) -> tuple[sf.Tensor, bool]:
    """`x` or its transpose, whichever has the shorter steps along its last axis, and which."""
    if _step(x, axis=2) < _step(x, axis=3):
        return _transposed(x), True
    return x, False


def _step(x: sf.Tensor, axis: int) -> float:
    """The bytes between neighbours. An axis that never moves is no use to the lanes."""
    stride = abs(x.strides[axis])
    return stride if stride and x.shape[axis] > 1 else math.inf


def _transposed(x: sf.Tensor) -> sf.Tensor:
    return x.transpose(0, 1, 3, 2)
