"""A launch as data, in the form that csrc/python/plan.h makes it again."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ..base import Tensor


class Kind(enum.IntEnum):
    LAUNCH = 0
    MAP = 1
    MAP_DENSE = 2


class Input(NamedTuple):
    """An operand that may be a constant. A program takes it by value, and a map by its address."""

    array: Tensor


Word: TypeAlias = int | Tensor | Input
"""An array stands for its address."""


class Step(NamedTuple):
    kind: Kind
    code: int  # the address of a program, or of an sf_mapping
    size: int  # the arena, the rank, or the number of elements
    parts: int  # that threads could share
    large: int  # nonzero if that is sure to pay
    words: Sequence[Word]
    elements: int | None  # of work, if that is known
    owner: object  # keeps the code and its tables loaded
