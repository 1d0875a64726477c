"""Checks a call's Python scalars against the types they meet, as eager code would."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ir.dtypes import NDArray
from ..ir.eval import reference
from ..ir.nodes import Node
from ..lang.promotion import narrow
from ..lang.trace import Trace
from ..runtime.reference import default_arithmetic
from ..runtime.tape import taping


class ScalarChecks:
    """Repeats a trace's scalar arithmetic on the host, so a loss is reported before it runs."""

    def __init__(self, trace: Trace) -> None:
        self._params = trace.params
        self._narrowings = list(dict.fromkeys(trace.narrowings))

    def check(self, args: Sequence[NDArray]) -> None:
        if self._narrowings:
            values = dict(zip(self._params, args, strict=True))
            for node, dtype in self._narrowings:
                narrow(_value(node, values).item(), dtype)
                if tape := taping.get():
                    tape.checked(values[node] if node.op == "param" else None, dtype)


def _value(node: Node, values: dict[Node, NDArray]) -> NDArray:
    if node not in values:
        args = [_value(arg, values) for arg in node.args]
        if node.op == "dim":
            values[node] = np.array(args[0].shape[node.attr])
        else:
            with default_arithmetic():
                values[node] = reference.evaluate(node, args)
    return values[node]
