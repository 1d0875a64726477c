"""One lane-wise op, run at once on arrays. Eager fragments run the same code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends import lanewise
from ..backends.base import Backend, Number, Tensor
from ..backends.choice import backend_for
from ..backends.layout import is_device
from ..interop.arrays import adopt, adopt_writable
from ..ir.dtypes import BY_NUMPY, DType
from ..ir.nodes import EACH, Function, Location
from .promotion import WEAK, narrow, operand_types, plain
from .trace import Trace
from .traced import Traced, node_of
from .value import Value, typed


@functools.cache
def function_for(
    op: str, types: tuple[DType, ...], attr: Any = None, scalars: tuple[int, ...] = ()
) -> Function:
    """The trace of one op, so that arrays and eager fragments follow the tracer's typing.

    `scalars` numbers the operands that are passed by value.
    """
    trace = Trace(op, lanewise=True)
    with trace.recording():
        shapes = [() if i in scalars else (EACH,) for i in range(len(types))]
        operands = [
            Traced(trace, trace.param("param", *p)) for p in zip(types, shapes, strict=True)
        ]
        result = trace.broadcast(node_of(Traced._compute(op, operands, attr)), (EACH,))
    function = trace.finish([result])
    for node in (*function.params, *function.body):  # it serves every line, not the first to ask
        node.loc = Location(__file__, 0)
    return function


def run(
    op: str, operands: Sequence[Any], attr: Any = None, out: object = None
) -> tuple[Any, Backend]:
    """Computes `op` over arrays and scalars that broadcast. Gives the array, and who made it."""
    inputs = [x if type(x) in WEAK else operand(x) for x in operands]
    if not WEAK.keys().isdisjoint(map(type, inputs)):
        kinds = tuple(map(typed, inputs))
        types = operand_types(op, kinds) if attr is None else (kinds[0].dtype,)
        inputs = [
            Number.of(x, narrow(x, dtype), dtype) if kind.weak else x
            for x, kind, dtype in zip(inputs, kinds, types, strict=True)
        ]
    types = tuple([BY_NUMPY[x.dtype] for x in inputs])
    outs: list[Tensor] = [] if out is None else [adopt_writable(out, "out")]
    if any(map(is_device, [*inputs, *outs])):
        # By value, a number needs no copy to the GPU, and leaves the arrays on the dense path.
        scalars = tuple(i for i, x in enumerate(inputs) if not (x.ndim or is_device(x)))
        function = function_for(op, types, attr, scalars)
    else:
        function = function_for(op, types, attr)
    backend = backend_for([*inputs, *outs])
    return lanewise.run(backend, function, inputs, outs)[0], backend


def operand(value: Any) -> Any:
    """A Value or a Python scalar as it is, and anything else as an array."""
    if type(value) is np.ndarray:
        return adopt(value)
    if isinstance(value, Value):
        return value
    return plain(value) if type(plain(value)) in WEAK else adopt(value)
