"""Repeats a trace's arithmetic on Python scalars in Python itself, before each launch.

So a call raises what Python would, warns of a number that its type loses, and is refused if int64
and float64 would not give Python's value.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias, cast

import numpy as np

from ..backends.base import Number as Argument
from ..backends.base import Tensor
from ..backends.choice import no_replay
from ..ir.dtypes import FLOAT64, INT64, NDArray
from ..ir.eval import reference
from ..ir.nodes import Location, Node
from ..lang import caller
from ..lang.promotion import Number, narrow
from ..lang.python_scalars import Conditions, Formula, Operand, Use
from ..lang.trace import Trace
from ..runtime.fp_mode import default_arithmetic

Values: TypeAlias = dict[Node, Number]

_EXACT = 1 << FLOAT64.precision  # up to this, an integer is the same in Python, int64 and float64


class ScalarChecks:
    """What one trace needs checked. Arithmetic on lengths alone is trusted, as they are small."""

    def __init__(self, trace: Trace) -> None:
        scalars = trace.scalars
        self._name, self._places = trace.name, {p: i for i, p in enumerate(trace.params)}
        self._formulas, self._uses = scalars.formulas, scalars.uses
        self._narrowings = list(dict.fromkeys(scalars.narrowings))
        from_arguments: set[Operand | None] = {*trace.params}
        for formula in self._formulas:
            if formula.node and not from_arguments.isdisjoint(formula.operands):
                from_arguments.add(formula.node)
        needed: set[Operand | None] = {node for node, _ in self._narrowings}
        self._usual: list[Formula] = []
        for formula in reversed(self._formulas):
            risky = formula.may_differ and not from_arguments.isdisjoint(formula.operands)
            if risky or formula.node in needed:
                self._usual.append(formula)
                needed.update(formula.operands)
        self._usual.reverse()
        self._inputs = _inputs([x for f in self._usual for x in f.operands])
        self._narrowed = _inputs(node for node, _ in self._narrowings)

    def check(self, args: Sequence[Tensor]) -> None:
        if not (self._usual or self._narrowings):
            return
        values = {node: self._input(node, args) for node in (*self._inputs, *self._narrowed)}
        for node in self._inputs:
            if node.op == "param" and isinstance(arg := args[self._places[node]], Argument):
                arg.inspected = True
        errors = _evaluate(self._usual, values)
        if errors or any(map(_is_doubtful, values, values.values())):
            self._examine(args, errors)
        for node, dtype in self._narrowings:
            if node in values:
                narrow(values[node], dtype)
            if node.op == "param" and isinstance(arg := args[self._places[node]], Argument):
                arg.types.append(dtype)

    def _input(self, node: Node, args: Sequence[Tensor]) -> Number:
        if node.op == "dim":
            length: int = args[self._places[node.memory]].shape[node.attr]
            return length
        array = node.constant if node.op == "const" else cast(NDArray, args[self._places[node]])
        number: Number = array.item()
        return number

    def _examine(self, args: Sequence[Tensor], errors: list[tuple[Formula, Exception]]) -> None:
        """Raises if Python would, or if a value that the launch uses would not be Python's."""
        steps: list[Formula | Use] = [*self._formulas, *self._uses]
        conditions = (x for step in steps for x in step.conditions)
        inputs = _inputs([*conditions, *(x for f in self._formulas for x in f.operands)])
        values = {node: self._input(node, args) for node in inputs}
        compiled = {node: np.array(value, node.dtype.numpy) for node, value in values.items()}
        _evaluate(self._formulas, values)
        for formula, error in errors:
            runs = _runs(formula.conditions, values)
            if runs:
                raise _at(error, formula.loc) from None
            no_replay()  # which would not ask again whether the line runs
            if runs is None:
                caller.warn(f"if {self._name} reaches this line, Python would raise "
                            f"{type(error).__name__}: {_at(error, formula.loc)}")  # fmt: skip
        for use in self._uses:
            if use.node in values and (wrong := self._difference(use, values[use.node], compiled)):
                if _runs(use.conditions, values) is not False:
                    raise _at(wrong, use.loc)
                no_replay()

    def _difference(
        self, use: Use, wanted: Number, compiled: dict[Node, NDArray]
    ) -> Exception | None:
        dtype = use.converted.dtype
        if isinstance(wanted, float) and not dtype.is_float:
            return TypeError(
                f"Python's value is the float {wanted!r}, but {self._name} needs {dtype} here. A "
                "negative power of an int is a float; pass the base as a float"
            )
        if dtype.is_float and isinstance(wanted, int) and abs(wanted) > FLOAT64.highest:
            return OverflowError("int too large to convert to float")
        got = _compiled(use.converted, compiled)
        if dtype.is_float:
            with caller.muted():
                expected = float(narrow(wanted, dtype, converting=True))
            same = float(got) == expected or (math.isnan(expected) and math.isnan(float(got)))
        elif use.node.dtype is INT64:
            held = int(_compiled(use.node, compiled))
            same = (held - wanted) % (1 << 64) == 0 if use.wraps else held == wanted
        else:
            same = got.item() == wanted
        if same:
            return None
        return OverflowError(
            f"Python's value is {wanted!r}, but {self._name} computes scalars in int64 and float64 "
            f"and would have {got.item()!r}. Compute it before the call, or pass a float"
        )


def _inputs(operands: Iterable[Operand]) -> list[Node]:
    nodes = dict.fromkeys(x for x in operands if isinstance(x, Node))
    return [node for node in nodes if node.op in ("param", "dim", "const")]


def _evaluate(formulas: Iterable[Formula], values: Values) -> list[tuple[Formula, Exception]]:
    """Adds to `values`. What follows from an error is left out."""
    errors: list[tuple[Formula, Exception]] = []
    for formula in formulas:
        operands = [values.get(x) if isinstance(x, Node) else x for x in formula.operands]
        if None in operands:
            continue
        try:
            value = formula.function(*operands)
        except (ArithmeticError, ValueError, TypeError) as error:
            errors.append((formula, error))
        else:
            if formula.node:
                values[formula.node] = value
    return errors


def _is_doubtful(node: Node, value: Number) -> bool:
    return node.dtype is INT64 and (type(value) is float or abs(value) > _EXACT)


def _runs(conditions: Conditions, values: Values) -> bool | None:
    """Whether a line is reached; None if only the launch can tell."""
    if any(values[node] <= 0 for node in conditions if node in values):
        return False
    return all(node in values for node in conditions) or None


def _compiled(node: Node, values: dict[Node, NDArray]) -> NDArray:
    """A value as the launch would compute it."""
    pending = [node]
    with default_arithmetic():
        while pending:
            if pending[-1] in values:
                pending.pop()
            elif missing := [arg for arg in pending[-1].args if arg not in values]:
                pending += missing
            else:
                last = pending.pop()
                values[last] = reference.evaluate(last, [values[arg] for arg in last.args])
    return values[node]


def _at(error: Exception, loc: Location) -> Exception:
    return type(error)(caller.located(str(error.args[-1]), loc))
