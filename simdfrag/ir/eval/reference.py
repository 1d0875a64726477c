"""The value of each pure node, in NumPy. It shares no arithmetic with csrc/.

Values here have three axes: program instances, rows and columns. An axis of length one broadcasts.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..builder import Builder
from ..dtypes import FLOAT32, FLOAT64, DType, NDArray, as_dtype
from ..expr import Expr
from ..kinds import no_rule
from ..nodes import EACH, Function, Node, rows_and_columns
from ..ops import OPS
from ..rounding import cast, round_to
from . import tensor_cores


def apply(name: str, *args: NDArray) -> NDArray:
    """One op of the table on arrays of one type. Call it with NumPy's warnings off."""
    op = OPS[name]
    dtype = as_dtype(args[-1].dtype)
    if name == "where":
        return np.where(*args)
    if not dtype.is_float:
        return np.asarray(op.meaning(*args))
    if op.float32 and (dtype is FLOAT32 or (dtype.is_narrow and op.narrow is op.float32)):
        return evaluate_lanewise(_algorithm(name, dtype), args)[0]
    meaning = op.float64 if dtype is FLOAT64 and op.float64 else op.meaning
    result = np.asarray(meaning(*(arg.astype(float, copy=False) for arg in args)))
    return result if op.predicate else round_to(result, dtype)


@functools.cache
def _algorithm(name: str, dtype: DType) -> Function:
    builder, op = Builder(), OPS[name]
    params = [Node("param", (), dtype, (EACH,), None, builder.loc) for _ in range(op.arity)]
    assert op.float32 is not None
    result = op.float32(*(Expr(builder, param) for param in params))
    return Function(name, params, builder.blocks[0], [result.node])


@functools.cache
def table(name: str, dtype: DType) -> NDArray:
    """The bits of a tabulated op at every input, and spare entries for a four-byte gather."""
    inputs = np.arange(2 ** (8 * dtype.size) + 4).astype(dtype.bits.numpy).view(dtype.numpy)
    with np.errstate(all="ignore"):
        return apply(name, inputs).view(dtype.bits.numpy)


def evaluate_lanewise(function: Function, args: Sequence[NDArray]) -> list[NDArray]:
    """The results of a lane-wise function. Each value is dropped after its last use."""
    values = dict(zip(function.params, args, strict=True))
    last_use = {arg: node for node in function.body for arg in node.args}
    for node in function.body:
        values[node] = evaluate(node, [values[arg] for arg in node.args])
        for arg in node.args:
            if last_use[arg] is node and arg not in function.results:
                values.pop(arg, None)
    return [values[result] for result in function.results]


def evaluate(node: Node, args: Sequence[NDArray]) -> NDArray:
    """The value of a node that touches neither memory nor a carried variable."""
    if node.op in OPS:
        return apply(node.op, *args)
    extent = rows_and_columns(node.shape)
    match node.op:
        case "const":
            return node.constant.reshape(1, *extent) if node.shape else node.constant
        case "cast" | "truncate":
            return cast(args[0], node.dtype, bool(node.attr))
        case "high_half":
            return np.asarray(args[0] >> 16).astype(np.uint16)
        case "as_high_half":
            return np.asarray(args[0].astype(np.uint32) << 16)
        case "bitcast":
            return args[0].view(node.dtype.numpy)
        case "broadcast":
            return args[0]
        case "mac_pairs":
            return _mac_pairs(*args)
        case "lookup":
            entries = table(node.attr, node.dtype)
            return np.asarray(entries[args[0].view(entries.dtype)]).view(node.dtype.numpy)
    if not (args and node.kind.pure and node.kind.memory is None):
        raise no_rule("the reference", node.kind)
    instances = max(len(arg) if arg.ndim else 1 for arg in args)
    expanded = [
        np.broadcast_to(value, (instances, *rows_and_columns(arg.shape)))
        for arg, value in zip(node.args, args, strict=True)
    ]
    return _across_lanes(node, expanded).reshape(instances, *extent)


def _mac_pairs(a: NDArray, b: NDArray, total: NDArray) -> NDArray:
    def flushed(x: NDArray) -> NDArray:
        return np.where(np.abs(x) < 2.0**-126, np.copysign(np.float32(0), x), x)

    total = flushed(total)
    for shift in (16, 0):
        x, y = (flushed(np.asarray(pair >> shift << 16).view(np.float32)) for pair in (a, b))
        # The sum is judged once it is rounded to 24 bits, as if the exponent had no floor.
        _, exponent = np.frexp(wide := x.astype(np.float64) * y + total)
        rounded = np.ldexp(np.ldexp(wide, -exponent).astype(np.float32).astype(float), exponent)
        fused = apply("mac", x, y, total)
        total = np.where(np.abs(rounded) < 2.0**-126, np.copysign(np.float32(0), fused), fused)
    return total


def _across_lanes(node: Node, args: Sequence[NDArray]) -> NDArray:
    match node.op:
        case "permute":
            lanes = np.concatenate([arg.reshape(len(arg), -1) for arg in args], axis=1)
            return lanes[:, node.attr]
        case "pairs":
            return np.ascontiguousarray(args[0]).view(np.uint32)
        case "tail_mask":
            return np.arange(node.lanes) < args[0]
        case "pick":
            return np.take_along_axis(args[0], args[1], axis=node.attr)
        case "reduce":
            name, axis = node.attr
            lanes = np.moveaxis(args[0], axis, 0)
            while len(lanes) > 1:
                half = 1 << (len(lanes) - 1).bit_length() - 1
                paired = len(lanes) - half
                folded = apply(name, lanes[:paired], lanes[half:])
                lanes = np.concatenate([folded, lanes[paired:half]])
            return np.asarray(lanes[0])
        case "mma" if node.attr:
            return tensor_cores.mma(node.attr, *args)
        case "dot" | "mma":
            return _chain(node, *(cast(arg, node.dtype) for arg in args))
    raise no_rule("the reference", node.kind)


def _chain(node: Node, a: NDArray, b: NDArray, total: NDArray) -> NDArray:
    if node.op == "dot":
        b = b.swapaxes(1, 2)
    for k in range(a.shape[2]):
        total = apply("mac", a[:, :, k : k + 1], b[:, k : k + 1], total)
    return total
