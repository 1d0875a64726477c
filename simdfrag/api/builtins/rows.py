"""The softmax family along both kinds of axis, and the norms with their usual parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...tensor.logsumexp import log_softmax, logsumexp
from ...tensor.normalize import MANY, layer_norm, rms_norm
from ...tensor.schedules import FEW
from ...tensor.softmax import softmax


def exercise(dtype: np.dtype[Any]) -> None:
    row, columns = np.ones(2, dtype), np.ones((2, FEW), dtype)
    for x in (row, columns):
        for function in (softmax, log_softmax, logsumexp):
            function(x, 0)
        softmax(x, 0, mask=True)
    layer_norm(row)
    rms_norm(row)
    for x in (row, np.ones((MANY, 2), dtype)):
        layer_norm(x, row, row)
        rms_norm(x, row)
