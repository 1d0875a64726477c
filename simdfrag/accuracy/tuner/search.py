"""Looks for a small set of changes that brings an error within a bound."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .editing import Change, ChangeSet

Changes: TypeAlias = frozenset[Change]


class Score(NamedTuple):
    """An error, in an order that still tells candidates apart when all have a NaN somewhere."""

    infinite: int  # how many elements are infinitely far off
    largest: float  # the ulps of the worst of the others


class Search:
    """A local search among the changes of `possible`. Its answer has no change to spare."""

    def __init__(self, possible: ChangeSet, score: Callable[[Changes], Score]) -> None:
        self._possible = possible
        self.score = functools.cache(score)

    def run(self, max_ulp: float) -> Changes:
        """Few changes that meet the bound or, failing that, come as close as any tried."""
        goal = Score(0, max_ulp)
        widened = frozenset(c for c in self._possible.changes if c.product < 0)
        fused = frozenset({c.site: c for c in self._possible.changes if c.product >= 0}.values())
        starts = [frozenset[Change](), fused, widened, widened | fused]
        if min(map(self.score, starts)) > goal:
            starts.append(self._descend(min(starts, key=self.score), goal))
            goal = max(goal, self.score(starts[-1]))
        found = [self._shrink(start, goal) for start in starts if self.score(start) <= goal]
        return min(found, key=lambda changes: (len(changes), self.score(changes)))

    def _descend(self, changes: Changes, goal: Score) -> Changes:
        """More edits are not always better: rounding twice can lose what rounding once keeps."""
        while self.score(changes) > goal:
            start = changes
            for change in self._possible.changes:
                changes = min(changes, self._toggled(changes, change), key=self.score)
            if changes == start:
                break
        return changes

    def _shrink(self, changes: Changes, goal: Score) -> Changes:
        while True:
            size = len(changes)
            # Long runs first, so that the many ops that do not matter go in a few steps.
            for run in (1 << power for power in reversed(range(size.bit_length() + 1))):
                ordered = sorted(changes)
                for first in range(0, len(ordered), max(run // 2, 1)):
                    fewer = changes.difference(ordered[first : first + run])
                    if self.score(fewer) <= goal:
                        changes = fewer
            for fuse in (c for c in self._possible.changes if c.product >= 0):
                product = self._possible.sites[fuse.site].operands[fuse.product]
                fewer = self._toggled(changes - {Change(fuse.site), Change(product), fuse}, fuse)
                if len(fewer) < len(changes) and self.score(fewer) <= goal:
                    changes = fewer
            if len(changes) == size:
                return changes

    @staticmethod
    def _toggled(changes: Changes, change: Change) -> Changes:
        """A sum can take in only one of its two products."""
        if change.product >= 0:
            changes -= {Change(change.site, 1 - change.product)}
        return changes ^ {change}
