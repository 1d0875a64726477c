"""The same values, laid out differently in memory."""

import numpy as np


def relaid(rng, values):
    """A copy with steps, reversals and an order of axes chosen at random."""
    order = rng.permutation(values.ndim)
    steps = rng.choice([1, 1, 1, 2, -1, -3], values.ndim)
    base = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], values.dtype)
    view = base.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]
    view[...] = values
    return view
