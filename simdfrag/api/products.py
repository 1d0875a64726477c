"""`matmul` and `linear`, which take arrays or packed weights, and `mma` of arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ..backends.base import Tensor
from ..jit.arrays import asarray
from ..jit.op import op
from ..lang import products
from ..lang.promotion import WEAK
from ..lang.value import shape_of, typed
from ..tensor.matmul import ops
from ..tensor.matmul.packed import Packed, fields

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def matmul(
    a: Tensor | Packed,
    b: Tensor | Packed,
    *,
    accumulate: DTypeLike | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    tensor_core: str | None = None,
) -> Tensor:
    """The matrix product, with NumPy's rules for batches and vectors.

    Each output is one chain of `mac`s from zero, k ascending, then one cast to `dtype`. Floats
    accumulate in float32 at least, unless `accumulate` names another type. With `tensor_core`,
    the chain is that generation's, in float32 or half.
    """
    if type(a) is Packed:
        a, b = (b, a.T) if getattr(b, "shape", None) == a.shape[1:] else (a.unpack(), b)
    if type(b) is Packed:
        y = ops.packed_matmul(a, *fields(b), accumulate, dtype, out, tensor_core)
    else:
        y = ops.matmul(a, b, accumulate=accumulate, dtype=dtype, out=out, tensor_core=tensor_core)
    return cast(Tensor, y)


def linear(
    x: Tensor,
    w: Tensor | Packed,
    bias: Tensor | None = None,
    *,
    accumulate: DTypeLike | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    tensor_core: str | None = None,
) -> Tensor:
    """`x @ w.T + bias`, for weights of shape (outputs, inputs).

    The sums are `matmul`'s. The bias is added in the accumulator's type, before the one cast.
    """
    if type(w) is Packed:
        y = ops.packed_linear(x, *fields(w), bias, accumulate, dtype, out, tensor_core)
    else:
        y = ops.linear(
            x, w, bias, accumulate=accumulate, dtype=dtype, out=out, tensor_core=tensor_core
        )
    return cast(Tensor, y)


@op(arrays=("a", "b"))
def _mma_of_arrays(
    a: Tensor, b: Tensor, c: Tensor | float, tensor_core: str | None, *, out: Tensor | None = None
) -> Tensor:
    if type(c) not in WEAK:
        c = asarray(c)
    dtype, _ = products.mma_types(a, b, c, tensor_core)
    start = products.converted(c, dtype) if typed(c).weak else c
    total = asarray(start, dtype.numpy, like=None if shape_of(c) else a)
    return cast(Tensor, ops.mma(a, b, total, tensor_core, out))


products.ARRAY_FORMS["mma"] = _mma_of_arrays
