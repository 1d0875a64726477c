"""Checks a call's Python scalars against the types they meet, as eager code would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends.base import Number, Tensor
from ..ir.eval import reference
from ..ir.nodes import Node
from ..lang.promotion import narrow
from ..lang.trace import Trace
from ..runtime.fp_mode import default_arithmetic


class ScalarChecks:
    """Repeats a trace's scalar arithmetic on the host, so a loss is reported before it runs."""

    def __init__(self, trace: Trace) -> None:
        self._params = trace.params
        self._narrowings = list(dict.fromkeys(trace.narrowings))

    def check(self, args: Sequence[Tensor]) -> None:
        if self._narrowings:
            values: dict[Node, Any] = dict(zip(self._params, args, strict=True))
            for node, dtype in self._narrowings:
                value = _value(node, values)
                narrow(value.item(), dtype)
                if isinstance(value, Number):
                    value.types.append(dtype)


def _value(node: Node, values: dict[Node, Any]) -> Any:
    if node not in values:
        args = [_value(arg, values) for arg in node.args]
        if node.op == "dim":
            values[node] = np.array(args[0].shape[node.attr])
            return values[node]
        for arg in args:
            if isinstance(arg, Number):
                arg.inspected = True
        with default_arithmetic():
            values[node] = reference.evaluate(node, [np.asarray(arg) for arg in args])
    return values[node]
