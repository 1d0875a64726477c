"""The records that a check is made of. report.py puts them together and shows them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

KINDS = ("overflow", "underflow", "absorption", "cancellation", "invalid")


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

    def __str__(self) -> str:
        text = f"{self.actual!r} for {self.reference!r}"
        if self.index:
            text = f"at {list(self.index)}, {text}"
        if self.output:
            text = f"in result {self.output}, {text}"
        if any(value is not None for value in self.inputs):
            text += f", from ({', '.join('...' if x is None else repr(x) for x in self.inputs)})"
        return text


@dataclass(frozen=True)
class Finding:
    """An op whose loss is the main cause of some results being more than 1 ulp off."""

    kind: str
    """One of KINDS, or "rounding" in `Report.roundings`."""
    op: str
    file: str
    line: int
    source: str
    """The text of that line, if it could be read."""
    count: int
    """How many elements of the results it spoils."""
    example: Element
    """The worst of them."""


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
