"""The softmax family along both kinds of axis, and the norms with their usual parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.logsumexp import log_softmax, logsumexp
from ...tensor.normalize import MIN_ROWS_TO_WIDEN, layer_norm, rms_norm
from ...tensor.schedules import SHORT_AXIS
from ...tensor.softmax import softmax


def exercise(dtype: np.dtype[Any]) -> None:
    row, columns = np.ones(2, dtype), np.ones((2, SHORT_AXIS), dtype)
    for x in (row, columns):
        for function in (softmax, log_softmax, logsumexp):
            function(x, 0)
        softmax(x, 0, mask=True)
    layer_norm(row)
    rms_norm(row)
    for x in (row, np.ones((MIN_ROWS_TO_WIDEN, 2), dtype)):
        layer_norm(x, row, row)
        rms_norm(x, row)
