"""Says once, with the cause, that a function is being traced on every call."""

from __future__ import annotations

import types
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from ..backends.base import Tensor
from ..ir.dump import fingerprint
from ..ir.nodes import Function
from ..lang import caller
from ..lang.origins import is_library
from ..targets import TargetSpec

# A few traces are usual, so each cause has a count that tells a habit from a beginning.
MUTABLE_TRACES = 3
CHANGING_TRACES = 8
REMADE_TRACES = 16


@dataclass
class _Remade:
    """The first traces of the kernels that have been made from one piece of code."""

    latest: Hashable = None
    streak: int = 0
    told: bool = False


_remade: weakref.WeakKeyDictionary[types.CodeType, _Remade] = weakref.WeakKeyDictionary()


class Retraces:
    """Counts the traces of one kernel or program."""

    def __init__(self, function: object, name: str) -> None:
        self.streak = 0
        """Traces in a row for one signature. A call that needs none sets it to 0."""
        self.changed = ""
        """The captured value that has changed since the last trace."""
        self._name = name
        self._silent = is_library(function)
        self._code = function.__code__ if isinstance(function, types.FunctionType) else None
        self._mutable = 0
        self._latest: tuple[Hashable, Mapping[str, Hashable]] | None = None

    def note_mutable(self, reason: str) -> None:
        """A trace that cannot be kept."""
        if self._silent or caller.is_muted():
            return
        self._mutable += 1
        if self._mutable >= MUTABLE_TRACES:
            self._tell(
                f"{reason}. Pass the value as an argument, or keep it in a number, a tuple or a "
                "named tuple"
            )

    def note_kept(self, signature: Hashable, keys: Mapping[str, Hashable]) -> None:
        """A trace for these types, on one target, and for these keyword-only arguments."""
        if self._silent or caller.is_muted():
            return
        latest, changed = self._latest, self.changed
        self._latest, self.changed = (signature, keys), ""
        self.streak = self.streak + 1 if latest and latest[0] == signature else 1
        if latest is None or self.streak < CHANGING_TRACES:
            return
        if changed:
            self._tell(f"`{changed}` keeps changing. Pass it as a positional argument")
        elif names := [name for name, key in keys.items() if key != latest[1].get(name)]:
            self._tell(
                f"its keyword-only argument `{names[0]}` keeps changing. Make it positional if it "
                "is a number, or else reuse one value"
            )
        else:
            self._tell("it builds in the length of an array, which keeps changing. Give lanes=")

    def note_birth(self, function: Function, data: Sequence[Tensor], target: TargetSpec) -> None:
        """Any trace. The first is compared with those of other kernels with the same code."""
        code, self._code = self._code, None
        if code is None or self._silent or caller.is_muted():
            return
        remade = _remade.setdefault(code, _Remade())
        latest = fingerprint(function), target.name, *(x.shape for x in data)
        remade.latest, remade.streak = latest, remade.streak + 1 if remade.latest == latest else 1
        if remade.streak >= REMADE_TRACES and not remade.told:
            self._tell("it is made anew each time. Decorate it once, outside the loop or function")
            remade.told = True

    def _tell(self, cause: str) -> None:
        caller.warn(f"{self._name} is traced on every call, which is slow: {cause}")
        self._silent = True  # not if a filter has made that an error, as the next must be too
