"""Ops as a user would write them."""

import simdfrag as sf


@sf.program
def scaling(x, factor, y):
    i = sf.program_id() * 64
    y.store(i, x.load(i, 64) * factor)


def scale_into(y, x, factor):
    scaling[sf.cdiv(x.shape[0], 64)](x, factor, y)
    return y


@sf.op
def double(x):
    return scale_into(sf.empty(x.shape, x.dtype, like=x), x, 2)


@sf.op(arrays="x")
def scale(x, factor=2, out=None):
    return scale_into(sf.empty(x.shape, x.dtype, like=x, out=out), x, factor)


@sf.op
def decay(state, rate):
    """Updates `state` in place, and leaves `rate` alone."""
    sf.multiply(state, rate, out=state)
