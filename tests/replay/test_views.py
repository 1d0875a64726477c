"""Symbolic arrays have the layouts that NumPy's have, and overlap when those do."""

import contextlib
import random

import numpy as np
import pytest

from simdfrag.backends import choice, layout
from simdfrag.replay import views
from simdfrag.replay.plan import Plan, Unrepeatable
from simdfrag.replay.recorder import Recorder
from simdfrag.replay.symbolic import Buffer, SymbolicArray

ROOT = np.zeros((4, 6, 1, 6), np.float16)


def twin_of_root():
    recorder = Recorder(choice.current(), Plan((), ()), may_trace=False)
    return SymbolicArray(recorder, Buffer(), views.View(ROOT.shape, ROOT.strides), ROOT.dtype)


def random_index(rng):
    def bound():
        return rng.choice([None, None, rng.randint(-7, 7)])

    part = slice(bound(), bound(), rng.choice([None, None, 1, 2, -1, -3]))
    return rng.choice([part, part, part, slice(None), rng.randint(-3, 3), None, ...])


def random_view(rng, x):
    axis, other = (rng.randint(-x.ndim, x.ndim) for _ in range(2))
    index = tuple(random_index(rng) for _ in range(rng.randint(0, 3)))
    order = rng.sample(range(x.ndim), x.ndim)
    shape = [rng.choice([1, 1, 2, 3, 4, 6, *x.shape]) for _ in range(rng.randint(0, 3))]
    shape.insert(rng.randint(0, len(shape)), -1)
    ones = [*x.shape]
    ones.insert(rng.randint(0, x.ndim), 1)
    wider = [2] * rng.randint(0, 1) + [rng.choice([n, n, 3]) for n in x.shape]
    return rng.choice([
        *[lambda x: x[index]] * 4, *[lambda x: x.reshape(shape)] * 3, lambda x: x.reshape(*ones),
        lambda x: x.reshape(x.shape), lambda x: x.transpose(order), lambda x: x.T, lambda x: x.mT,
        lambda x: np.broadcast_to(x, wider), lambda x: x.view("u2"), lambda x: x.ravel(),
        lambda x: np.moveaxis(x, axis, other), lambda x: np.swapaxes(x, axis, other),
        lambda x: np.expand_dims(x, axis), lambda x: x.squeeze(), lambda x: np.squeeze(x, axis),
    ])  # fmt: skip


def random_pairs(rng, twin, depth):
    """A chain of views, each as NumPy has it and as we do."""
    real = ROOT
    for _ in range(depth):
        take = random_view(rng, real)
        with contextlib.suppress(Unrepeatable, ValueError, IndexError):
            twin = take(twin)
            try:
                real = take(real)
            except (ValueError, IndexError) as error:
                pytest.fail(f"NumPy refuses the view: {error}")
            yield real, twin


def described(x):
    flags = x.flags
    return x.shape, x.strides, x.dtype, flags.c_contiguous, flags.f_contiguous, flags.writeable


def test_views_and_new_arrays_have_numpys_layout():
    rng, count = random.Random(0), 0
    for _ in range(800):
        for real, twin in random_pairs(rng, twin_of_root(), 6):
            assert type(real) is np.ndarray
            assert described(twin) == described(real)
            assert not real.size or twin._offset == layout.address(real) - layout.address(ROOT)
            like = choice.current().empty(real.shape, np.dtype("f4"), real)
            assert views.new(real.shape, 4, twin)[:2] == (like.shape, like.strides)
            count += 1
    assert count > 3000


def test_overlap_is_numpys():
    rng, twin = random.Random(1), twin_of_root()
    pairs = [pair for _ in range(60) for pair in random_pairs(rng, twin, 3)]
    answers = set()
    for (a, twin_a), (b, twin_b) in (rng.sample(pairs, 2) for _ in range(4000)):
        answers.add(expected := np.shares_memory(a, b))
        assert layout.overlap(twin_a, twin_b) == expected
        assert not a.size or layout.same_elements(twin_a, twin_b) == layout.same_elements(a, b)
    assert answers == {False, True}
