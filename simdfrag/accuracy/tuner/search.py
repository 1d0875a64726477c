"""Looks for a small set of changes that brings an error within a bound."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from ...ir.nodes import span_of
from .editing import Change, ChangeSet

Changes: TypeAlias = frozenset[Change]

FEW = 32  # changes, which are tried one by one
MOST_GROUPS = 16


class Score(NamedTuple):
    """An error, in an order that still tells candidates apart when all have a NaN somewhere."""

    infinite: int  # how many elements are infinitely far off
    largest: float  # the ulps of the worst of the others


class Search:
    """A local search among the changes of `possible`. Its answer has no group to spare.

    Each step tries a bounded number of groups, and another follows only if a third of the changes
    have gone. So the number of candidates grows with the logarithm of the number of ops.
    """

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

    def groups(self, changes: Iterable[Change]) -> list[Changes]:
        """Each change alone; of many, all copies of an op in the source; of many such, runs."""
        ordered = sorted(changes)
        if len(ordered) <= FEW:
            return [frozenset([change]) for change in ordered]
        copies: dict[object, list[Change]] = {}
        for change in ordered:
            op, loc, _ = self._possible.sites[change.site]
            copies.setdefault((op, loc, span_of(loc), change.product), []).append(change)
        ops, size = [*copies.values()], -(-len(copies) // MOST_GROUPS)
        runs = (ops[first : first + size] for first in range(0, len(ops), size))
        return [frozenset(itertools.chain(*run)) for run in runs]

    def _descend(self, changes: Changes, goal: Score) -> Changes:
        """More edits are not always better: rounding twice can lose what rounding once keeps."""
        groups = self.groups(self._possible.changes)
        for _ in groups:
            start = changes
            for group in groups:
                other = changes - group if group <= changes else _with(changes, group)
                changes = min(changes, other, key=self.score)
            if changes == start or self.score(changes) <= goal:
                break
        return changes

    def _shrink(self, changes: Changes, goal: Score) -> Changes:
        while True:
            size = len(changes)
            changes = self._fused(self._dropped(changes, goal), goal)
            if len(changes) == size or 3 * len(changes) > max(2 * size, 3 * FEW):
                return changes

    def _dropped(self, changes: Changes, goal: Score) -> Changes:
        """Long runs first, so that the many ops that do not matter go in a few steps."""
        groups = self.groups(changes)
        for run in (1 << power for power in reversed(range(len(groups).bit_length()))):
            groups = [group for group in groups if group <= changes]
            for first in range(0, len(groups), max(run // 2, 1)):
                fewer = changes.difference(*groups[first : first + run])
                if self.score(fewer) <= goal:
                    changes = fewer
        return changes

    def _fused(self, changes: Changes, goal: Score) -> Changes:
        """A `mac` may do for a widened product and a widened sum."""

        def replaced(fuse: Change) -> Changes:
            product = self._possible.sites[fuse.site].operands[fuse.product]
            return changes & {Change(fuse.site), Change(product)}

        fusions = (c for c in self._possible.changes if c.product >= 0 and replaced(c))
        for group in self.groups(fusions):
            fewer = _with(changes.difference(*map(replaced, group)), group)
            if len(fewer) < len(changes) and self.score(fewer) <= goal:
                changes = fewer
        return changes


def _with(changes: Changes, more: Changes) -> Changes:
    """A sum can take in only one of its two products."""
    return frozenset({(c.site, c.product < 0): c for c in (*changes, *sorted(more))}.values())
