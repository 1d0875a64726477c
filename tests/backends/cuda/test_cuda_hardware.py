"""The conformance vectors on this machine's GPU. They need no oracle package."""

import functools

import numpy as np
import pytest
import support
from support import conformance

import simdfrag as sf
from simdfrag.ir.dtypes import ALL, BFLOAT16, FLOAT32, FLOAT64, HALF, INT8


@pytest.fixture(params=["cuda"])
def running(request):
    if not support.with_cuda:
        pytest.skip("needs an NVIDIA GPU")
    return functools.partial(sf.target, request.param)


@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_op_and_cast(running, dtype):
    conformance.check_every_op(running, dtype)
    conformance.check_every_cast(running, dtype)


@pytest.mark.parametrize("dtype", [HALF, FLOAT32, FLOAT64], ids=repr)
def test_a_choice_keeps_the_sign_of_zero(running, dtype):
    conformance.check_signed_zeros(running, dtype)


def test_half_arithmetic_on_hard_operands(running):
    conformance.check_hard_halves(running)


@pytest.mark.parametrize("accum", [np.float16(0.5), np.float32(0.5)], ids=repr)
def test_dot(running, accum):
    conformance.check_dot(running, accum)


@pytest.mark.parametrize("dtype", [HALF, BFLOAT16, FLOAT32, FLOAT64, INT8], ids=repr)
def test_tiles_and_lane_operations(running, dtype):
    conformance.check_tiles(running, dtype)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(running, seed):
    conformance.check_random_program(running, seed)
