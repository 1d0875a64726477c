"""Run inside each installation, to compare what its compiler made with the reference."""

import functools

import numpy as np
import pytest
from support import built_in_targets, conformance, normal, on_every_target

import simdfrag as sf
from simdfrag.backends import choice
from simdfrag.backends.cpu import loader
from simdfrag.ir.dtypes import BFLOAT16, FLOAT32, HALF, UINT64


@pytest.fixture(params=built_in_targets())
def running(request):
    return lambda: sf.target(request.param)


@pytest.mark.parametrize("dtype", [HALF, BFLOAT16, FLOAT32, UINT64], ids=repr)
def test_every_op_and_cast(running, dtype):
    conformance.check_every_op(running, dtype)
    conformance.check_every_cast(running, dtype)


def test_hard_operands(running):
    conformance.check_hard_halves(running)
    conformance.check_signed_zeros(running, FLOAT32)


def test_programs(running):
    conformance.check_tiles(running, HALF)
    for seed in range(2):
        conformance.check_random_program(running, seed)


@pytest.mark.parametrize("dtype", [sf.half, sf.bfloat16, sf.float32])
def test_built_in_ops(dtype, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    # A backend asks for the compiler once, to choose its schedules, so these must be new.
    monkeypatch.setattr(choice, "_cpu", functools.cache(choice._cpu.__wrapped__))
    monkeypatch.setattr(loader, "_find_compiler", lambda: pytest.fail("this op is not built in"))
    monkeypatch.setattr("support.all_targets", lambda: [*built_in_targets(), "reference"])
    x = normal(0, (19, 70), dtype)
    row = x[0]
    lanewise = sf.exp, sf.gelu, sf.tanh, sf.sigmoid, sf.rint, sf.isnan
    along = sf.sum, sf.max, sf.std, sf.argmin, sf.cumsum, sf.softmax, sf.logsumexp
    on_every_target(
        lambda: (
            *(op(x) for op in lanewise),
            *(op(x, row) for op in (sf.add, sf.multiply, sf.divide, sf.minimum)),
            *(op(x, axis=axis) for op in along for axis in (0, 1)),
            sf.mac(x, row, x[::-1]),
            sf.dot(row, x[1]),
            sf.matmul(x, x.T),
            sf.matmul(x, row),
            sf.layer_norm(x, row, row),
            sf.attention(x, x, x, causal=True),
            sf.take(x, np.array([3, -1]), axis=0),
            sf.normal(99, seed=1, dtype=dtype),
        )
    )
