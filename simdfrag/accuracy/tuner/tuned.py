"""A kernel or a program with edits, and the account of what they did."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ...backends.base import Grid
from ...jit.kernel import Kernel
from ...jit.program import Program
from ...lang import trace as tracing
from .editing import ChangeSet, Tunable, edited
from .limits import Limit

_ACTIONS = {"widen": "widen {} to float32", "fuse": "fuse {} into mac"}


class Edit(NamedTuple):
    """One op that `tune` changed."""

    kind: str  # "widen" to float32, or "fuse" with its product into mac
    op: str
    file: str
    line: int
    source: str
    ulp_without: float  # with this edit left out, or the run that it was tried in, on a sample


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
    limits: tuple[Limit, ...] = ()
    untracked: tuple[str, ...] = ()

    @property
    def is_within(self) -> bool:
        return self.after.max_ulp <= self.max_ulp

    @property
    def is_safe(self) -> bool:
        return self.is_within and not any(limit.is_grave for limit in self.limits)


class _Tuned:
    __name__: str

    def _keep(self, original: Tunable, change_set: ChangeSet, tuning: Tuning) -> None:
        self.original = original
        self.__wrapped__ = original._python_function  # pickle looks here if this takes its name
        self.edits, self.before, self.after = tuning.edits, tuning.before, tuning.after
        self.limits = tuning.limits
        self._change_set, self._tuning = change_set, tuning

    def explain(self) -> str:
        """The edits under their source lines, with the error and the time before and after."""
        tuning, count = self._tuning, len(self.edits)
        edits_made = f"with {count or 'no'} edit{'s' * (count != 1)}"
        verdict = f"{'' if tuning.is_within else 'NOT '}within {tuning.max_ulp:g} ulp {edits_made}"
        if tuning.is_within and not tuning.is_safe:
            verdict = f"NOT safe {edits_made}, since the stored type is the limit"
        lines = [f"{self.__name__}: {verdict}"]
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
        lines += (f"  limit:  {limit}" for limit in self.limits)
        return "\n".join([*lines, *(f"  note:   {line}" for line in tuning.untracked)])


class TunedKernel(_Tuned, Kernel):
    """What `tune` returns: `original` with `edits`, measured `before` and `after` them."""

    def __init__(self, original: Kernel, change_set: ChangeSet, tuning: Tuning) -> None:
        super().__init__(edited(original, change_set))
        self._keep(original, change_set, tuning)

    def _constructor_args(self) -> tuple[object, ...]:
        return self.original, self._change_set, self._tuning


class TunedProgram(_Tuned, Program):
    """The same for a program. Called without a grid, it takes the one that it was tuned on."""

    def __init__(
        self, original: Program, change_set: ChangeSet, tuning: Tuning, grid: Grid
    ) -> None:
        super().__init__(edited(original, change_set), original._bounds_check, original._warps)
        self._keep(original, change_set, tuning)
        self._grid = grid

    def _constructor_args(self) -> tuple[object, ...]:
        return self.original, self._change_set, self._tuning, self._grid

    def __call__(self, *args: object, **kwargs: object) -> object:
        launch = super().__call__ if tracing.current.get() else self[self._grid]
        return launch(*args, **kwargs)


def _place(edit: Edit) -> tuple[str, int, str]:
    return edit.file, edit.line, edit.source


class TuneError(ValueError):
    """No edits that `tune` tried meet the bound, or a stored type is too narrow for any to help.

    `best` is the kernel or program that came closest.
    """

    def __init__(self, best: TunedKernel | TunedProgram) -> None:
        tuning, name = best._tuning, best.__name__
        if tuning.is_within:
            cause = f"no edit makes {name} safe: the stored type is the limit. The best"
        else:
            cause = (
                f"found no ops to widen or fuse that bring {name} within {tuning.max_ulp:g} ulp; "
                "the best"
            )
        super().__init__(
            f"{cause} reached is {best.after.max_ulp:.6g} ulp, "
            f"which this error holds as .best\n{best.explain()}"
        )
        self.best = best

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.best,)
