"""What a check found."""

from __future__ import annotations

from dataclasses import dataclass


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
class Report:
    """The error of a function against float64, over all elements of all its results."""

    name: str
    target: str
    count: int
    max_ulp: float
    mean_ulp: float
    worst: Element | None
    """None only if there are no elements."""

    def __str__(self) -> str:
        lines = [
            f"{self.name} on {self.target}, {self.count:,} elements against float64",
            f"  max   {self.max_ulp:.4g} ulp",
            f"  mean  {self.mean_ulp:.4g} ulp",
        ]
        return "\n".join([*lines, f"  worst {self.worst}"] if self.worst else lines)
