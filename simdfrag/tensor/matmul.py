"""Matrix products: their shapes and types, and which schedule of multipliers.py runs them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..lang.arrays import (
    as_array,
    broadcast_to,
    empty,
    get_num_threads,
    on_device,
    promote_types,
    to_host,
)
from ..lang.products import accumulator
from .accumulators import Types, sum_types
from .multipliers import (
    DEPTH,
    KEPT,
    LANES,
    PACKED,
    SPAN,
    STRIP,
    WARP,
    WIDTH,
    matmul_blocks,
    matmul_vector,
    matmul_warps,
)
from .output import Output, copy_into
from .views import batches, joined, pieces

SHARES = 4  # blocks shrink until there are this many for each thread
SMALL = 96  # but a side this short is not halved: packing would cost more than threads gain
TALLEST = 1536  # rows of a block, which Ctrl-C has to wait for
WARP_ROWS = 8  # two lanes of each for a thread: 16 registers of float32 sums


def matmul(a: Any, b: Any, *, accumulate: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """The matrix product, with NumPy's rules for batches and vectors.

    Each output is one chain of `mac`s from zero, k ascending, then one cast to `dtype`. Floats
    accumulate in float32 at least, unless `accumulate` names another type.
    """
    a, b = as_array(a), as_array(b)
    return _product("matmul", a, b, None, _types([a, b], dtype, accumulate), out)


def linear(
    x: Any, w: Any, bias: Any = None, *, accumulate: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    """`x @ w.T + bias`, for weights of shape (outputs, inputs).

    The sums are `matmul`'s. The bias is added in the accumulator's type, before the one cast.
    """
    x, w = as_array(x), as_array(w)
    if w.ndim != 2 or x.shape[-1:] != w.shape[1:]:
        raise ValueError(
            f"linear takes x of shape (..., inputs) and w of shape (outputs, inputs), not "
            f"{x.shape} and {w.shape}"
        )
    operands = [x, w]
    if bias is not None:
        bias = as_array(bias)
        if bias.shape != w.shape[:1]:
            raise ValueError(f"the bias must have shape {w.shape[:1]}, not {bias.shape}")
        operands.append(bias)
    return _product("linear", x, w.transpose(1, 0), bias, _types(operands, dtype, accumulate), out)


def matrix_dot(a: Any, b: Any, accum: Any) -> Any:
    """`matmul`'s sums and then `accum`, in the type that the dot of two vectors has."""
    a, b, accum = as_array(a), as_array(b), to_host(accum)
    if max(a.ndim, b.ndim) > 2:
        raise ValueError(
            f"dot takes vectors and matrices, not shapes {a.shape} and {b.shape}; "
            "use sf.matmul for batches"
        )
    if np.ndim(accum):
        raise ValueError(f"the accum of dot must be a scalar, not of shape {np.shape(accum)}")
    common = promote_types(a.dtype, b.dtype)
    if type(accum) is int and common.kind in "iub":  # NumPy's result: sums wrap, or are logical
        last = np.array((np.uint64 if common.kind == "u" else np.int64)(accum)).astype(common)
    else:
        last = np.array(accumulator("dot", a, b, accum))
    return _product("dot", a, b, last, Types(last.dtype, last.dtype), None)


def _types(operands: list[Any], dtype: Any, accumulate: Any) -> Types:
    common = operands[0].dtype
    for x in operands[1:]:
        common = promote_types(common, x.dtype)
    return sum_types(common, common if dtype is None else dtype, accumulate)


def _batch_shape(name: str, a: Any, b: Any) -> tuple[int, ...]:
    problem = f"{name} cannot multiply the shapes {a.shape} and {b.shape}"
    if not a.ndim or not b.ndim:
        raise ValueError(f"{problem}: each needs an axis; use sf.multiply to scale")
    columns, rows = a.shape[-1], b.shape[-2:][0]
    if columns != rows:
        raise ValueError(f"{problem}: the inner lengths {columns} and {rows} differ")
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"{problem}: their batch axes do not broadcast") from None


def _product(name: str, a: Any, b: Any, bias: Any, types: Types, out: Any) -> Any:
    batch = _batch_shape(name, a, b)
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]  # a vector has no such axis
    (m,), k, (n,) = rows or (1,), a.shape[-1], columns or (1,)
    output = Output((*batch, *rows, *columns), types.result, out, [a, b])
    if not m or not n:
        return output.done()
    addend = empty((0 if bias is None else n,), types.accumulator, like=a)
    if bias is not None:
        copy_into(addend, bias if bias.ndim else bias[()])
    results = output.array.reshape(*batch, m, n)
    a = broadcast_to(a, (*batch, m, k))
    b = broadcast_to(b if columns else b.reshape(k, 1), (*batch, k, n))
    for z, x, y in batches([results, a, b], len(batch)):
        _launch(x, y, addend, z)
    return output.done()


def _transposed(x: Any) -> Any:
    return x.transpose(0, 1, 3, 2)


def _as_stored(x: Any) -> tuple[Any, bool]:
    """The view whose last axis takes the shorter steps, and whether that is the transpose."""
    down, across = (abs(x.strides[i]) if x.shape[i] > 1 else 0 for i in (2, 3))
    flipped = (down or np.inf) < (across or np.inf)
    return _transposed(x) if flipped else x, flipped


def _launch(a: Any, b: Any, bias: Any, out: Any) -> None:
    outer, inner, m, n = out.shape
    k = a.shape[3]
    if inner > 1 and b.strides[1] == 0 and len(joined([a, out], 1, 3)) == 1:
        # Matrices that share `b` are one tall matrix, for which `b` is packed fewer times.
        inner, m = 1, inner * m
        a, b, out = a.reshape(outer, 1, m, k), b[:, :1], out.reshape(outer, 1, m, n)
    if n == 1 and m > 1:  # lanes run along the columns, so make those many
        a, b, out, m, n = _transposed(b), _transposed(a), _transposed(out), n, m
        bias = broadcast_to(bias, (n,)) if len(bias) else bias

    if on_device(out):
        rows = 1 if m == 1 else WARP_ROWS
        matmul_warps[pieces(m, rows) * pieces(n, WARP), inner, outer](a, b, bias, out, rows=rows)
        return
    b, b_flipped = _as_stored(b)
    threads = get_num_threads()
    wanted = pieces(SHARES * threads, outer * inner) if threads > 1 else 1
    if m == 1:
        # Short pieces of long rows defeat the prefetcher, but short runs of whole rows do not.
        shares = wanted if b_flipped else pieces(threads, outer * inner)
        narrowest = LANES if b_flipped else SPAN // 8
        width = _side(n, min(SPAN, max(narrowest, _side(n, pieces(n, shares), LANES))), LANES)
        matmul_vector[pieces(n, width), inner, outer](a, b, bias, out, b_flipped, width)
        return
    a, a_flipped = _as_stored(a)
    height, width, depth = _block(m, n, k, wanted)
    blocks = matmul_blocks[pieces(m, height) * pieces(n, width), inner, outer]
    blocks(a, b, bias, out, a_flipped, b_flipped, k, height, width, depth)


def _side(length: int, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts `length` evenly, into as many pieces as `most` would."""
    return pieces(pieces(length, pieces(length, most)), unit) * unit


def _block(m: int, n: int, k: int, wanted: int) -> tuple[int, int, int]:
    """The height, width and depth for about `wanted` instances, within the program's scratch."""
    depth = _side(max(k, 1), DEPTH, LANES)
    width = _side(n, min(WIDTH, PACKED // depth // LANES * LANES), LANES)
    height = _side(m, TALLEST if k <= depth else KEPT // width // STRIP * STRIP, STRIP // 2)
    while pieces(m, height) * pieces(n, width) < wanted and max(height, width) > SMALL:
        if height > 4 * width or width <= SMALL:  # `b` is dearer to convert again than `a`
            height = _side(m, pieces(height, 2), STRIP // 2)
        else:
            width = _side(n, pieces(width, 2), LANES)
    return height, width, depth
