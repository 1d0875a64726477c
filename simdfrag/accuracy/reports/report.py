"""What a check found."""

from __future__ import annotations

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...io.atomic_write import atomic_write
from ...runtime.fp_mode import in_default_mode
from . import page, text
from .results import Contents, Errors, Finding, Layer, Untracked

JSON_VERSION = 1
"""Goes up when a key is removed or changes its meaning."""


@dataclass(frozen=True)
class Report(Errors):
    """A function's error against float64 on the same inputs, and the lines that cause it."""

    name: str
    target: str
    dtypes: tuple[str, ...]
    """The type of each result."""
    findings: tuple[Finding, ...]
    """First the one whose repair helps most. Sound code has none."""
    roundings: tuple[Finding, ...]
    """Lesser roundings that add up or are magnified to more than 1 ulp, in the same order."""
    narrowing: Errors | None
    """If float64 inputs were narrowed, what that alone does to exact results, in the same ulps."""
    sites: tuple[tuple[str, int], ...]
    """The file and line of each of the user's ops that ran, in order."""
    untracked: tuple[Untracked, ...] = ()
    """Where the thread was lost, if anywhere. Blame is then partial."""
    layers: tuple[Layer, ...] = ()
    """Of a model, in the order in which they end."""
    outputs: dict[str, float] = field(default_factory=dict, hash=False)
    """Of a model: the path of each float tensor in its output, and the normwise error of that."""

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"outputs": {}} | state)  # which an older pickle lacks

    @in_default_mode
    def __str__(self) -> str:
        return text.render(_contents(self))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return page.fragment(_contents(self))

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Every field as strict JSON, which is also written to `path` if there is one.

        A number that is not finite is the string "Infinity", "-Infinity" or "NaN".
        """
        fields = {"format": "simdfrag.accuracy", "version": JSON_VERSION, **_plain(asdict(self))}
        fields["blame"] = "partial" if self.untracked else "complete"
        return _written(json.dumps(fields, allow_nan=False) + "\n", path)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One self-contained page, which is also written to `path` if there is one."""
        return _written(page.document(_contents(self)), path)


def _contents(report: Report) -> Contents:
    return Contents(
        name=report.name,
        target=report.target,
        dtypes=report.dtypes,
        errors=report,
        findings=report.findings,
        roundings=report.roundings,
        narrowing=report.narrowing,
        sites=report.sites,
        untracked=report.untracked,
        layers=report.layers,
        outputs=report.outputs,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {k if isinstance(k, str) else f"{k:g}": _plain(v) for k, v in value.items()}
    if isinstance(value, tuple | list):
        return [*map(_plain, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def _written(content: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        with atomic_write(Path(path)) as file:
            file.write(content.encode())
    return content
