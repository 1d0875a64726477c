"""The records that a check is made of. report.py puts them together and shows them."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.dtypes import BY_NAME
from ...ir.rounding import round_number
from ...ir.tensor_cores import TensorCore
from ...runtime.fp_mode import in_default_mode

KINDS = ("overflow", "underflow", "absorption", "cancellation", "invalid", "rounding")


@in_default_mode
def digits(value: float, dtype: str | None, extra: int = 0) -> str:
    """The fewest digits that name `value` among the numbers of its type, and `extra` more."""
    element = BY_NAME.get(dtype or "float64")
    if element is None or not element.is_float or not math.isfinite(value):
        return repr(value)
    nearest = round_number(value, element)
    needed = next(n for n in range(18) if round_number(float(f"{value:.{n}e}"), element) == nearest)
    if 1 <= abs(value) < 1e6:  # a whole number is written out
        needed = max(needed, len(f"{abs(value):.0f}") - 1 - extra)
    least = math.ceil(element.precision * math.log10(2)) - 1 if extra else 0
    return repr(float(f"{value:.{min(max(needed, least) + extra, 16)}e}"))


@dataclass(frozen=True)
class Element:
    """One element of a result."""

    output: int
    """Which of the function's results it is in."""
    index: tuple[int, ...]
    actual: float
    reference: float
    ulp: float
    inputs: tuple[float | None, ...]
    """Each argument at this index; None for one that does not line up with the result."""
    dtype: str | None = None
    """That of `actual`."""
    names: tuple[str, ...] = ()
    """Of the parameters that took `inputs`."""
    input_dtypes: tuple[str | None, ...] = ()

    def __str__(self) -> str:
        text = f"{digits(self.actual, self.dtype)} for {digits(self.reference, self.dtype, 2)}"
        if self.index:
            text = f"at {list(self.index)}, {text}"
        if self.output:
            text = f"in result {self.output}, {text}"
        given = itertools.zip_longest(self.inputs, self.names, self.input_dtypes)
        shown = [
            f"{name or f'argument {i}'}={digits(value, dtype)}"
            for i, (value, name, dtype) in enumerate(given)
            if value is not None
        ]
        return f"{text}, from {', '.join(shown)}" if shown else text


@dataclass(frozen=True)
class Finding:
    """An op whose loss is the main cause of some results being more than 1 ulp off."""

    kind: str
    """One of KINDS."""
    op: str
    file: str
    line: int
    source: str
    """The text of that line, if it could be read."""
    count: int
    """How many elements of the results it spoils."""
    example: Element
    """The worst of them."""
    column: int | None = None
    """Of the operator or the function's name, from 1. Python 3.10 does not keep it."""
    module: str | None = None
    """In a model, the innermost module that runs the op. `count` and `example` are then of the op's
    own result."""
    effect: float | None = None
    """In a model, the part of the output's normwise error that is this finding's."""
    tensor_core: TensorCore | None = None
    """The unit that the op runs on, if it names one."""


@dataclass(frozen=True)
class Layer:
    """A module of a model, over all its calls."""

    module: str
    kind: str
    """Its class."""
    error: float
    """The normwise error of its first result, with all that it has inherited."""
    headroom: float
    """The factor by which its result and its own ops' values could grow before they overflow."""
    effect: float
    """The part of the output's normwise error that its own ops cause. It is negative if theirs
    cancels some of the others'."""


@dataclass(frozen=True)
class Untracked:
    """A line past which the check could not follow errors, so that no later op is blamed."""

    file: str
    line: int
    source: str
    reason: str


@dataclass(frozen=True)
class Errors:
    """The error of all elements of all results."""

    count: int
    max_ulp: float
    mean_ulp: float
    percentiles: dict[float, float]
    """The ulps at 50, 90, 99 and 99.9 percent, rounded up by at most 1%."""
    correctly_rounded: float
    """The share of elements, from 0 to 1, that are the reference rounded once."""
    max_abs: float
    normwise: float
    """The Euclidean norm of the error over that of the reference, where the type can hold it."""
    new_nans: int
    new_infs: int
    """Like `new_nans`, those that the rounded reference does not have."""
    worst_elements: tuple[Element, ...]
    """Up to ten, worst first."""
    histogram: tuple[tuple[float, int], ...]
    """(edge, count): the elements with more ulps than the last edge, and at most this one."""
    samples: tuple[tuple[float, float], ...]
    """(input, ulps) of a few thousand elements, the worst among them, for plotting.

    The input is the first argument that lines up with the result, or else the reference.
    """

    @property
    def worst(self) -> Element | None:
        """None only if there are no elements."""
        return self.worst_elements[0] if self.worst_elements else None


class Contents(NamedTuple):
    """What text.py and page.py show. `Report`, which calls them, describes each field."""

    name: str
    target: str
    dtypes: tuple[str, ...]
    errors: Errors
    findings: tuple[Finding, ...]
    roundings: tuple[Finding, ...]
    narrowing: Errors | None
    sites: tuple[tuple[str, int], ...]
    untracked: tuple[Untracked, ...]
    layers: tuple[Layer, ...]
    outputs: dict[str, float]
