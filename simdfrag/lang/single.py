"""One lane-wise op, run at once on arrays. Eager fragments run the same code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..ir.dtypes import BY_NUMPY, DType, NDArray
from ..ir.nodes import EACH
from ..runtime.arrays import as_array
from ..runtime.lanewise import Lanewise
from .promotion import WEAK, narrow, operand_types, plain
from .trace import Trace
from .traced import Traced, node_of
from .value import Value, typed


@functools.cache
def kernel_for(op: str, types: tuple[DType, ...], attr: Any = None) -> Lanewise:
    """The kernel of one op, so that arrays and eager fragments follow the tracer's typing."""
    trace = Trace(op, lanewise=True)
    with trace.recording():
        operands = [Traced(trace, trace.param("param", dtype, (EACH,))) for dtype in types]
        result = node_of(Traced._compute(op, operands, attr))
    return Lanewise(trace.finish([result]))


def run(op: str, operands: Sequence[Any], attr: Any = None, out: Any = None) -> NDArray:
    """Computes `op` over arrays and scalars that broadcast."""
    inputs = [x if type(x) in WEAK else operand(x) for x in operands]
    if not WEAK.keys().isdisjoint(map(type, inputs)):
        kinds = tuple(map(typed, inputs))
        types = operand_types(op, kinds) if attr is None else (kinds[0].dtype,)
        inputs = [
            narrow(x, t) if k.weak else x for x, k, t in zip(inputs, kinds, types, strict=True)
        ]
    kernel = kernel_for(op, tuple([BY_NUMPY[x.dtype] for x in inputs]), attr)
    return kernel(inputs, None if out is None else (out,))[0]


def operand(value: Any) -> Any:
    """A Value or a Python scalar as it is, and anything else as an array."""
    if isinstance(value, Value):
        return value
    return plain(value) if type(plain(value)) in WEAK else as_array(value)
