"""A kernel with edits, and the account of what they did."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from ...jit.kernel import Kernel
from .editing import ChangeSet, edited

_ACTIONS = {"widen": "widen {} to float32", "fuse": "fuse {} into mac"}


class Edit(NamedTuple):
    """One op that `tune` changed."""

    kind: str  # "widen" to float32, or "fuse" with its product into mac
    op: str
    file: str
    line: int
    source: str
    ulp_without: float  # with only this edit left out, the error is at least this


class Measurement(NamedTuple):
    """The error and the time of one call, on the inputs given to `tune`."""

    max_ulp: float
    seconds: float


class Tuning(NamedTuple):
    """What `tune` was asked for, and what it measured."""

    max_ulp: float
    target: str
    edits: tuple[Edit, ...]
    before: Measurement
    after: Measurement


class TunedKernel(Kernel):
    """What `tune` returns: `original` with `edits`, measured `before` and `after` them."""

    def __init__(self, original: Kernel, change_set: ChangeSet, tuning: Tuning) -> None:
        super().__init__(edited(original, change_set))
        self.original = original
        self.__wrapped__ = original._python_function  # pickle looks here if this takes its name
        self.edits, self.before, self.after = tuning.edits, tuning.before, tuning.after
        self._change_set, self._tuning = change_set, tuning

    def _constructor_args(self) -> tuple[Any, ...]:
        return self.original, self._change_set, self._tuning

    def explain(self) -> str:
        """The edits under their source lines, with the error and the time before and after."""
        bound, count = self._tuning.max_ulp, len(self.edits)
        verdict = "within" if self.after.max_ulp <= bound else "NOT within"
        lines = [f"{self.__name__}: {verdict} {bound:g} ulp with {count or 'no'} edit"
                 + "s" * (count != 1)]  # fmt: skip
        ordered = sorted(self.edits, key=_place)
        for (file, line, source), edits in itertools.groupby(ordered, _place):
            lines.append(f"  {file}:{line}: {source}".rstrip())
            alike: dict[str, list[float]] = {}  # an unrolled loop may have hundreds
            for edit in edits:
                alike.setdefault(_ACTIONS[edit.kind].format(edit.op), []).append(edit.ulp_without)
            for action, without in alike.items():
                times, which = ("", "it") if len(without) == 1 else (f" (x{len(without)})", "one")
                lines.append(f"    {action + times:<34} without {which}: {min(without):.4g} ulp")
        for name, (ulps, seconds) in (("before", self.before), ("after", self.after)):
            time = f"{seconds * 1e3:.3g} ms on {self._tuning.target}"
            lines.append(f"  {name + ':':<7} max {ulps:.4g} ulp, {time}")
        return "\n".join(lines)


def _place(edit: Edit) -> tuple[str, int, str]:
    return edit.file, edit.line, edit.source


class TuneError(ValueError):
    """No edits that `tune` tried meet the bound. `best` is the kernel that came closest."""

    def __init__(self, best: TunedKernel) -> None:
        super().__init__(
            f"found no ops to widen or fuse that bring {best.__name__} within "
            f"{best._tuning.max_ulp:g} ulp; the best reached is {best.after.max_ulp:.6g} ulp, "
            f"which this error holds as .best\n{best.explain()}"
        )
        self.best = best

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.best,)
