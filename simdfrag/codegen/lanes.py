"""The C expression for one chunk of a lane-wise node."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from ..ir.dtypes import FLOAT32, INT64, DType
from ..ir.nodes import Node
from ..ir.ops import OPS
from .layout import carrier

_BY_LANE = frozenset({"pow", "floor_divide", "remainder"})


def is_literal(node: Node) -> bool:
    return node.op == "const" and node.lanes == 1


def calls_a_function(node: Node) -> bool:
    """Whether the primitive takes its lanes one by one, through libm or a division or a loop."""
    return node.op in OPS and (OPS[node.op].tabulated or node.op in _BY_LANE)


def literal(value: np.generic, dtype: DType) -> str:
    """An exact constant. Narrow floats are written as their bits."""
    if dtype.is_narrow:
        return hex(int(value.view(dtype.bits.numpy)))
    number = value.item()
    if not dtype.is_float:
        if number == INT64.lowest:
            return f"({number + 1} - 1)"
        return f"{int(number)}{'u' * (dtype.kind == 'u')}"
    if not math.isfinite(number):
        return f"sf_view_{dtype.code}({int(value.view(dtype.bits.numpy)):#x}u)"
    return re.sub(r"\.?0*p", "p", float(number).hex()) + "f" * (dtype is FLOAT32)


def table_name(op: str, dtype: DType) -> str:
    return f"{op}_{dtype.code}_table"


def table_parameter(op: str, dtype: DType) -> str:
    return f"const sf_{carrier(dtype)} *{table_name(op, dtype)}"


def expression(node: Node, prefix: str, operands: Sequence[str]) -> str:
    """A call of the node's primitive. `prefix` picks the scalar or the vector form."""
    source, result = node.args[-1].dtype, node.dtype
    args = ", ".join(operands)
    match node.op:
        case "broadcast":
            return args
        case "cast" | "truncate":
            return f"{prefix}_{result.code}_from_{source.code}({args})"
        case "bitcast":
            if carrier(source) != source.bits.code:
                args = f"{prefix}_bits_{source.code}({args})"
            if carrier(result) != result.bits.code:
                args = f"{prefix}_view_{result.code}({args})"
            return args
        case "lookup":
            return f"{prefix}_lookup_{carrier(result)}({table_name(node.attr, result)}, {args})"
        case "where":
            return f"{prefix}_where_{carrier(result)}({args})"
    return f"{prefix}_{node.op}_{source.code}({args})"
