"""The stand-in for a value while a kernel or a program is traced."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.dtypes import BOOL, FLOAT64, INT64, UINT64, DType, NDArray
from ..ir.nodes import EACH, Node, Shape
from ..ir.ops import OPS
from ..ir.tensor_cores import TensorCore
from . import caller
from . import trace as tracing
from .caller import NO_SOURCE, TraceError
from .promotion import WEAK, Typed, narrow, operand_types
from .python_scalars import Operand
from .trace import NeedsLanes, Trace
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

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To a user's `isinstance`, a Python scalar is the bool, int or float it stands for."""
        stands_in = self._weak and self._trace is tracing.current.get()
        return python_type(self) if stands_in and not caller.is_asked_by_us() else Traced

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    def _checked(self) -> Node:
        tracing.check_scope(self._trace, self._block, "a traced value", self._node.loc)
        return self._node

    @classmethod
    def _operate(cls, op: str, operands: Sequence[Any]) -> Traced:
        if not all(typed(operand).weak for operand in operands):
            return cls._compute(op, operands, None)
        trace = trace_of(operands)
        return Traced(trace, trace.scalars.operate(op, _unwrapped(operands)), weak=True)

    @classmethod
    def _compute(cls, op: str, operands: Sequence[Any], attr: Any) -> Traced:
        trace = trace_of(operands)
        if op == "cast":
            return Traced(trace, trace.cast(_cast_source(trace, operands[0], *attr), *attr))
        if op == "bitcast":
            source = node_of(operands[0])
            if source.dtype.size != attr.size or BOOL in (source.dtype, attr):
                raise TypeError(f"bitcast needs numbers of one size, not {source.dtype} and {attr}")
            return Traced(trace, trace.lanewise(op, [source], attr))
        if op == "where":
            operands = [as_mask(operands[0]), *operands[1:]]
        kinds = tuple(map(typed, operands))
        if OPS[op].predicate and _mixes_signs(kinds):
            return cls._compare_mixed(op, *operands)
        types = operand_types(op, kinds)
        nodes = [node_of(operand, dtype) for operand, dtype in zip(operands, types, strict=True)]
        node = trace.lanewise(op, nodes, BOOL if OPS[op].predicate else types[-1])
        if len(node.shape) == 2:
            check_shape(node.shape)
        if weak := all(kind.weak for kind in kinds) and node.dtype in _WEAK:
            trace.scalars.note_function(node, _unwrapped(operands))
        return Traced(trace, node, weak)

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
    def _chain(cls, op: str, a: Any, b: Any, total: Any, unit: TensorCore | None = None) -> Traced:
        trace = trace_of((a, b, total))
        nodes = [node_of(a), node_of(b), node_of(total)]
        return Traced(trace, trace.emit(op, nodes, nodes[2].dtype, nodes[2].shape, unit))

    def _reduce(self, op: str, axis: int, shape: Shape) -> Traced:
        attr = op, axis if axis < 0 else -1
        return Traced(
            self._trace, self._trace.emit("reduce", [self._checked()], self._type, shape, attr)
        )

    def _constant(self, lanes: NDArray) -> Traced:
        return Traced(self._trace, self._trace.constant(lanes))

    def _now(self) -> Any:
        """Under `sf.debug`, the Python number, NumPy scalar or fragment that it is."""
        trace, node = self._trace, self._node
        if not trace.is_eager:
            self._checked()
            raise TraceError(
                "a traced value is not known until the compiled code runs, so Python and NumPy "
                "cannot use it. Use sf's functions, sf.range for a loop, a keyword-only parameter "
                "for a number that must be known when tracing, or sf.debug() to look at it"
            )
        if not self._weak:
            return trace.shown(node)
        if (power := trace.scalars.power(node)) and trace.value_of(power.is_float):
            node = power.value
        return trace.value_of(node).item()

    def __str__(self) -> str:
        return str(self._now()) if self._trace.is_eager else repr(self)

    def __format__(self, spec: str) -> str:
        return format(self._now(), spec) if self._trace.is_eager and spec else str(self)

    def __repr__(self) -> str:
        if self._trace.is_eager:
            return repr(self._now())
        sizes = ", ".join(":" if size == EACH else str(size) for size in self._node.shape)
        return f"<traced {self._type}{f'[{sizes}]' if sizes else ''} from {self._node.loc}>"

    def __bool__(self) -> bool:
        check_condition(self)
        if self._trace.is_eager:
            return bool(self._now())
        if self._trace.is_lanewise:
            raise NeedsLanes
        raise TraceError(
            "a traced value has no truth value here. It has one in `if`, `while`, `and`, `or` and "
            "`not`, but not beside `:=`, nor in a comprehension's `if`, `in` or a library. "
            f"{NO_SOURCE}. "
            "sf.when and sf.where work anywhere"
        )

    def __index__(self) -> int:
        self._trace.check_index(self._node)
        return operator.index(self._now())

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._now())

    def __int__(self) -> int:
        return int(self._now())

    def __float__(self) -> float:
        return float(self._now())

    def __round__(self, digits: int | None = None) -> float:
        return round(self.tolist(), digits)  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self._now(), dtype)

    def tolist(self) -> Any:
        """Under `sf.debug`, the lanes as Python numbers."""
        return np.asarray(self).tolist()

    def __array_function__(self, function: Any, types: object, args: Any, keywords: Any) -> Any:
        name = function.__name__
        if self._trace.is_eager or name in _LANELESS:
            given = (
                np.asarray(x) if type(x) is Traced and name not in _LANELESS else x for x in args
            )
            return function._implementation(*given, **keywords)
        raise TraceError(
            f"NumPy's {name} cannot be traced; use simdfrag's functions, such as sf.sum for np.sum"
        )


def python_type(value: Traced) -> type:
    """That of the Python scalar which it stands for, if it does."""
    if not value._weak:
        return Traced
    if value._trace.scalars.power(value._node):
        raise TraceError("whether this power is an int or a float is not known when tracing")
    return next(kind for kind, dtype in WEAK.items() if dtype is value._type)


def check_condition(value: Traced) -> None:
    """Raises unless it is a scalar."""
    if (value._node if value._trace.is_eager else value._checked()).shape:
        raise TraceError(
            "a traced value with lanes has no truth value, so `if`, `while`, `and`, `or`, `not`, "
            "`min` and `max` cannot use it. Choose lanes with sf.where(mask, a, b), combine masks "
            "with &, | and ~, or reduce one with sf.any or sf.all"
        )


_LANELESS = "shape", "ndim", "size", "result_type"  # NumPy's functions that read no lane
_WEAK = frozenset(WEAK.values())


def _unwrapped(operands: Sequence[Any]) -> list[Operand]:
    return [x._node if isinstance(x, Traced) else x for x in operands]


def _cast_source(trace: Trace, value: Any, dtype: DType, saturate: bool) -> Node:
    """What `astype` converts: of a Python scalar, the form that serves this type."""
    if not (isinstance(value, Traced) and value._weak and value._type is INT64):
        return node_of(value)
    if dtype.is_float and trace.scalars.power(value._node):
        return node_of(value, FLOAT64)
    return trace.scalars.convert(value._node, INT64, wraps=dtype.is_integer and not saturate)


def as_mask(value: Any) -> Any:
    """A sum of Python bools is an int, but where a mask is wanted it is true if any of them is."""
    is_count = isinstance(value, Traced) and value._trace.scalars.is_count(value._node)
    return value != 0 if is_count and value._weak else value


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
    if source.weak:
        return trace.scalars.convert(operand._node, dtype)
    return trace.cast(operand._node, dtype)


def node_as(operand: Any, dtype: DType, what: str) -> Node:
    """The node for a value that must have `dtype` already, or be a Python scalar."""
    source = typed(*lanes_or_scalars([operand]))
    if not source.weak and source.dtype is not dtype:
        raise TraceError(f"{what} holds {dtype}, but the value is {source.dtype}; use astype")
    return node_of(operand, dtype)
