"""The stand-in for a value while a kernel or a program is traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..ir.dtypes import BOOL, FLOAT64, UINT64, DType, NDArray
from ..ir.nodes import EACH, Node, Shape
from ..ir.ops import OPS
from . import trace as tracing
from .caller import TraceError
from .promotion import WEAK, Typed, narrow, operand_types
from .trace import Narrowing, NeedsLanes, Trace
from .value import Value, check_shape, lanes_or_scalars, typed


class Traced(Value):
    """A node of the trace being recorded. Operating on it adds more."""

    __slots__ = ("_block", "_node", "_trace", "_type", "_weak")
    _is_traced = True

    def __init__(self, trace: Trace, node: Node, weak: bool = False) -> None:
        self._trace = trace
        self._block = trace.blocks[-1]
        self._node = node
        self._type = node.dtype
        self._weak = weak

    @property
    def shape(self) -> Shape:
        if self._node.shape == (EACH,):
            self._checked()
            raise NeedsLanes
        return self._node.shape

    def _checked(self) -> Node:
        tracing.check_scope(self._trace, self._block, "a traced value", self._node.loc)
        return self._node

    @classmethod
    def _compute(cls, op: str, operands: Sequence[Any], attr: Any) -> Traced:
        trace = trace_of(operands)
        if op == "cast":
            return Traced(trace, trace.cast(node_of(operands[0]), *attr))
        if op == "bitcast":
            source = node_of(operands[0])
            if source.dtype.size != attr.size or BOOL in (source.dtype, attr):
                raise TypeError(f"bitcast needs numbers of one size, not {source.dtype} and {attr}")
            return Traced(trace, trace.lanewise(op, [source], attr))
        kinds = tuple(map(typed, operands))
        if OPS[op].predicate and _mixes_signs(kinds):
            return cls._compare_mixed(op, *operands)
        types = operand_types(op, kinds)
        nodes = [node_of(operand, dtype) for operand, dtype in zip(operands, types, strict=True)]
        node = trace.lanewise(op, nodes, BOOL if OPS[op].predicate else types[-1])
        if len(node.shape) == 2:
            check_shape(node.shape)
        return Traced(trace, node, weak=all(kind.weak for kind in kinds) and node.dtype in _WEAK)

    @classmethod
    def _compare_mixed(cls, op: str, a: Any, b: Any) -> Traced:
        """Compares a signed integer with a uint64 exactly; their common type, float64, cannot."""
        signed_first = typed(a).dtype.kind == "i"
        negative = cls._compute("less", (a if signed_first else b, 0), None)
        if_negative = OPS[op].meaning(*((-1, 0) if signed_first else (0, -1)))
        unsigned = [cls._compute("cast", (x,), (UINT64, False)) for x in (a, b)]
        return cls._compute(
            "where", (negative, if_negative, cls._compute(op, unsigned, None)), None
        )

    @classmethod
    def _rearrange(cls, sources: Sequence[Any], places: NDArray) -> Traced:
        trace, dtype = trace_of(sources), typed(sources[0]).dtype
        node = trace.permute([node_of(source, dtype) for source in sources], places)
        return Traced(trace, node)

    @classmethod
    def _chain(cls, op: str, a: Any, b: Any, total: Any) -> Traced:
        trace = trace_of((a, b, total))
        nodes = [node_of(a), node_of(b), node_of(total)]
        return Traced(trace, trace.emit(op, nodes, nodes[2].dtype, nodes[2].shape))

    def _reduce(self, op: str, axis: int, shape: Shape) -> Traced:
        attr = op, axis if axis < 0 else -1
        return Traced(
            self._trace, self._trace.emit("reduce", [self._checked()], self._type, shape, attr)
        )

    def __repr__(self) -> str:
        sizes = ", ".join(":" if size == EACH else str(size) for size in self._node.shape)
        return f"<traced {self._type}{f'[{sizes}]' if sizes else ''} from {self._node.loc}>"

    def __bool__(self) -> NoReturn:
        self._checked()
        raise TraceError(
            "a traced value has no truth value: it is not known until the compiled code runs, so "
            "`if`, `while`, `and`, `or`, `not`, `min` and `max` cannot use it. Choose lanes with "
            "sf.where(mask, a, b), combine masks with &, | and ~, or branch with sf.when"
        )

    def _unknown(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._checked()
        raise TraceError(
            "a traced value is not known until the compiled code runs, so Python and NumPy cannot "
            "use it. Use sf's functions, sf.range for a loop, or a keyword-only parameter for a "
            "number that must be known when tracing"
        )

    __index__ = __int__ = __float__ = __array__ = _unknown


_WEAK = frozenset(WEAK.values())


def _mixes_signs(kinds: Sequence[Typed]) -> bool:
    return Typed(UINT64) in kinds and any(not k.weak and k.dtype.kind == "i" for k in kinds)


def trace_of(operands: Sequence[Any]) -> Trace:
    """The trace being recorded. An operand that belongs to another is refused by name."""
    for operand in operands:
        if isinstance(operand, Traced):
            operand._checked()
    return tracing.active("a traced value")


def node_of(operand: Any, dtype: DType | None = None) -> Node:
    """The node for a traced value, a fragment or a scalar, converted to `dtype` if one is given."""
    trace = trace_of([operand])
    (operand,) = lanes_or_scalars([operand])
    source = typed(operand)
    dtype = dtype or source.dtype
    if not isinstance(operand, Traced):
        constant = narrow(operand, dtype) if source.weak else np.asarray(operand)
        node = trace.constant(constant.astype(typed(constant).dtype.numpy))
        if source.weak and dtype.is_float:
            trace.literals[node] = operand
        return trace.cast(node, dtype)
    node = operand._node
    if source.weak and dtype is not FLOAT64 and not dtype.holds(source.dtype):
        if source.dtype.is_float and not dtype.is_float:
            raise TraceError(f"a float argument is used where {dtype} is needed")
        if node in trace.known_at_launch:
            trace.narrowings.append(Narrowing(node, dtype))
    return trace.cast(node, dtype)


def node_as(operand: Any, dtype: DType, what: str) -> Node:
    """The node for a value that must have `dtype` already, or be a Python scalar."""
    source = typed(*lanes_or_scalars([operand]))
    if not source.weak and source.dtype is not dtype:
        raise TraceError(f"{what} holds {dtype}, but the value is {source.dtype}; use astype")
    return node_of(operand, dtype)
