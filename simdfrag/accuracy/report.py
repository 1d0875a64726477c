"""What a check found."""

from __future__ import annotations

from dataclasses import dataclass

from .results import Errors, Finding


@dataclass(frozen=True)
class Report(Errors):
    """A function's error against float64 on the same inputs, and the lines that cause it."""

    name: str
    target: str
    dtypes: tuple[str, ...]
    """The type of each result."""
    findings: tuple[Finding, ...]
    """Worst first. Sound code has none."""
    roundings: tuple[Finding, ...]
    """Ordinary roundings that add up or are magnified to more than 1 ulp, worst first."""
    narrowing: Errors | None
    """If float64 inputs were narrowed, what that alone does to exact results, in the same ulps."""
    sites: tuple[tuple[str, int], ...]
    """The file and line of each of the user's ops that ran, in order."""

    def __str__(self) -> str:
        lines = [
            f"{self.name} on {self.target}, {self.count:,} elements against float64",
            f"  max   {self.max_ulp:.4g} ulp",
            f"  mean  {self.mean_ulp:.4g} ulp",
        ]
        return "\n".join([*lines, f"  worst {self.worst}"] if self.worst else lines)
