"""The pinned results that release 0.1 got wrong.

A digest covers a whole array. So the wrong rows are put back before it is taken, and it still pins
all the others. tests/tensor/test_range.py checks what those rows are now.
"""

import numpy as np

from simdfrag import bfloat16, float32

# Rows of `cases.special_rows`, whose sums left the range of float32.
ONE_HUGE, ALL_HUGE, ALL_TINY = [9, 10], [26, 27], [28, 29, 30, 31]

# The magnitude that the release gave. Its signs were right.
WRONG = {
    "mean edges": [(ALL_HUGE, np.inf)],
    "var edges": [(ALL_HUGE, np.inf)],
    "std edges": [(ONE_HUGE + ALL_HUGE, np.inf)],
    "norm edges": [(ONE_HUGE, np.inf), (ALL_TINY, 0)],
    "layer_norm edges": [(ONE_HUGE, 0), (ALL_HUGE, np.nan)],
    "rms_norm edges": [(ONE_HUGE + ALL_HUGE, 0)],
}


def as_released(case, result):
    if case in WRONG and result.dtype in (bfloat16, float32):
        for rows, magnitude in WRONG[case]:
            result[rows] = np.copysign(magnitude, result[rows].astype(float))
    return result
