"""The softmax family by each kind of walk, and the norms with their usual parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.logsumexp import log_softmax, logsumexp
from ...tensor.normalize import layer_norm, rms_norm
from ...tensor.schedules import SHORT_AXIS
from ...tensor.softmax import softmax


def exercise(dtype: np.dtype[Any]) -> None:
    row, matrix = np.ones(SHORT_AXIS, dtype), np.ones((SHORT_AXIS, SHORT_AXIS), dtype)
    for x, axis in ((row, 0), (matrix, 0), (matrix, 1)):
        for function in (softmax, log_softmax, logsumexp):
            function(x, axis)
        softmax(x, axis, mask=True)
    for x in (row, matrix):
        for parameters in ([], [row, row]):
            layer_norm(x, *parameters)
            rms_norm(x, *parameters[:1])
