"""Faults of the system that may pass, as other programs report them."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""Another folder may have room."""

SHORTAGES = (errno.ENFILE, errno.EMFILE, errno.ENOMEM, errno.EAGAIN)
"""Of descriptors, memory or processes. No other folder would do better."""


def raise_if_named(text: str, numbers: Iterable[int]) -> None:
    """Raises the OSError that a compiler's log or the loader's message tells of, if any."""
    for number in numbers:
        if os.strerror(number) in text:
            raise OSError(number, os.strerror(number))
