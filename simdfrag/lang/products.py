"""Chains of multiply-adds across the lanes of fragments and tiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..backends.base import Tensor
from ..ir.dtypes import FLOAT32, UINT32, DType
from ..ir.tensor_cores import TensorCore
from .fragments import Tile
from .math import astype
from .memory import Memory
from .promotion import accumulator_type, common_type, narrow
from .trace import active
from .traced import Traced, node_of, trace_of
from .value import Value, family, lanes_or_scalars, shape_of, typed

ARRAY_FORMS: dict[str, Callable[..., Tensor]] = {}
"""api/ fills this in. The form for arrays is a tensor op, which is written with that for tiles."""


def accumulator(name: str, a: Any, b: Any, accum: Any) -> Any:
    """`accum` in the type that the products of `a` and `b` are summed in."""
    (accum,) = lanes_or_scalars([accum])
    dtype = accumulator_type(name, common_type([typed(a), typed(b)]), typed(accum))
    return converted(accum, dtype)


def converted(value: Any, dtype: DType) -> Any:
    """A value in `dtype`, with the warnings that are due if it is a Python scalar."""
    if isinstance(value, Traced):
        return Traced(trace_of([value]), node_of(value, dtype))
    if typed(value).weak:
        return narrow(value, dtype)[()]
    return value if typed(value).dtype is dtype else astype(value, dtype)


def dot(a: Any, b: Any, accum: Any = 0) -> Any:
    """`accum = mac(a[i], b[i], accum)` for i ascending, in the type of `accum`."""
    a, b, accum = lanes_or_scalars([a, b, accum])
    shapes = [shape_of(x) for x in (a, b, accum)]
    if len(shapes[0]) != 1 or len(shapes[1]) != 1 or shapes[2]:
        raise ValueError(
            f"dot takes two fragments and a scalar, not the shapes {shapes}; tiles use sf.mma"
        )
    if shapes[0] != shapes[1]:
        raise ValueError(f"lane counts differ: {shapes[0][0]} and {shapes[1][0]}")
    total = accumulator("dot", a, b, accum)
    return (family([a, b, total]) or Value)._chain("dot", a, b, total)


def mma_types(a: Any, b: Any, c: Any, tensor_core: str | None) -> tuple[DType, TensorCore | None]:
    """The accumulator's type, and the unit if one is named."""
    left, right, total = map(typed, (a, b, c))
    if tensor_core is None:
        return accumulator_type("mma", common_type([left, right]), total), None
    dtype = FLOAT32 if total.weak else total.dtype
    return dtype, TensorCore.of(tensor_core, left.dtype.numpy, right.dtype.numpy, dtype.numpy)


def mma(
    a: Any, b: Any, c: Any = 0, *, tensor_core: str | None = None, out: Tensor | None = None
) -> Any:
    """`a @ b + c`: each element of `c` takes one `mac` for each k, ascending, in c's type.

    It takes tiles, or arrays of the shapes (..., M, K), (..., K, N) and (..., M, N), whose batch
    axes broadcast. A scalar `c` fills the result; a Python number means float32, or int32 for
    integers. `tensor_core` names a generation of NVIDIA's, whose rounding then takes the place of
    `mac`'s: "volta", "turing", "ampere", "ada", "hopper" or "blackwell".
    """
    if not any(isinstance(x, Value | Memory) for x in (a, b, c)):
        return ARRAY_FORMS["mma"](a, b, c, tensor_core, out=out)
    if out is not None:
        raise TypeError("out= is for arrays; use the tile that mma returns")
    a, b, c = lanes_or_scalars([a, b, c])
    left, right, shape = (shape_of(x) for x in (a, b, c))
    if len(left) != 2 or len(right) != 2 or left[1] != right[0]:
        raise ValueError(f"mma takes an R x K and a K x C tile, not the shapes {left} and {right}")
    wanted = (left[0], right[1])
    if shape not in ((), wanted):
        raise ValueError(f"the accumulator of mma must have shape {wanted}, not {shape}")
    dtype, unit = mma_types(a, b, c, tensor_core)
    total = converted(c, dtype)
    if not shape:
        total = Tile[typed(total).dtype, left[0], right[1]].full(total)
    return (family([a, b, total]) or Value)._chain("mma", a, b, total, unit)


def mac_pairs(a: Value, b: Value, c: Value) -> Value:
    """In traced code, two `mac`s into float32 `c`, of the bfloat16 halves of uint32 `a` and `b`.

    The high halves come first. Subnormal operands and sums are taken as zeros of their sign. It is
    fast only where the target's `multiplies_pairs` is true.
    """
    trace, operands = active("sf.mac_pairs"), lanes_or_scalars([a, b, c])
    found = [typed(operand).dtype for operand in operands]
    if found != [UINT32, UINT32, FLOAT32]:
        raise TypeError(f"mac_pairs takes uint32, uint32 and float32, not {found}")
    return Traced(trace, trace.lanewise("mac_pairs", [*map(node_of, operands)], FLOAT32))
