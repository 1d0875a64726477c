"""The softmax family along a fast axis, and the norms with their usual parameters.

These programs are among the slowest to compile, so their other forms wait for first use.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.logsumexp import log_softmax, logsumexp
from ...tensor.normalize import layer_norm, rms_norm
from ...tensor.softmax import softmax


def exercise(dtype: np.dtype[Any]) -> None:
    row = np.ones(2, dtype)
    for function in (softmax, log_softmax, logsumexp):
        function(row)
    softmax(row, mask=True)
    layer_norm(row, row, row)
    rms_norm(row, row)
