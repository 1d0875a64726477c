"""A schedule changes how fast an op is, and never its bits."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, later, normal

import simdfrag as sf
from simdfrag import float32, float64, half
from simdfrag.backends.collecting import collecting
from simdfrag.targets import CPU_TARGETS, REFERENCE, gpu
from simdfrag.tensor import indexing, normalize
from simdfrag.tensor.attention import schedules as attention
from simdfrag.tensor.matmul import schedules as matmul
from simdfrag.tensor.matmul.operands import PANEL
from simdfrag.tensor.reduce import schedules as reduce
from simdfrag.tensor.rows import launch as rows

AVX2 = CPU_TARGETS["avx2"]

# Its caches are so small that the small arrays below take every path that large ones would.
CRAMPED = dataclasses.replace(AVX2, name="cramped", registers=12, l1_bytes=2048, l2_bytes=16384)

WIDE = np.empty((1, 64, 2048), half)

CPUS = [*CPU_TARGETS.values(), CRAMPED]
TARGETS = [*CPUS, gpu(60), gpu(90)]


def name_of(target):
    return f"sm_{target.arch}" if target.is_gpu else target.name


def products(dtype):
    a, b, bias = normal(0, (13, 37), dtype), normal(1, (37, 70), dtype), normal(2, 70, dtype)
    return [
        sf.linear(a, b.T, bias),
        sf.matmul(np.asfortranarray(a), np.asfortranarray(b)),
        sf.matmul(a[0], b),
        sf.matmul(a, b[:, 0]),
        sf.linear(a, sf.pack(b.T)),
        sf.matmul(a[0], sf.pack(b)),
        sf.matmul(b.reshape(37, 10, 7), b.reshape(37, 7, 10)),
    ]


def attentions(dtype):
    q, k, v = normal(0, (9, 19), dtype), normal(1, (67, 19), dtype), normal(2, (67, 35), dtype)
    return [sf.attention(q, k, v, mask=normal(3, (9, 67)) > -1)]


def walks(dtype):
    x = normal(0, (67, 131), dtype)
    long_row = normal(1, 4200, dtype)
    return [sf.softmax(long_row), sf.softmax(x, 0), sf.logsumexp(x, 0), sf.log_softmax(x[:2])]


def norms(dtype):
    x = normal(0, (9, 70), dtype)
    return [sf.layer_norm(x, x[0], x[1]), sf.rms_norm(x)]


def reductions(dtype):
    x = normal(0, (67, 260), dtype)
    return [sf.var(x, 0), sf.argmax(x, 0)]


def takes(dtype):
    x = normal(0, (3, 150), dtype)
    return [sf.take(x[:, :width], [2, -3], 0) for width in (2, 17, 70, 150)]


@pytest.mark.parametrize("dtype", [float32, later(float64)])
@pytest.mark.parametrize(
    "calls", [products, *map(later, (attentions, walks, norms, reductions, takes))]
)
def test_every_targets_schedule_gives_the_same_bits(calls, dtype):
    """The reference runs them, which also reports any unchecked access outside scratch."""
    with collecting(REFERENCE):
        expected = calls(dtype)
    for target in TARGETS:
        with collecting(target):
            actual = calls(dtype)
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same_bits(*pair, note=f"call {i} for {name_of(target)}")


def test_programs_are_traced_with_the_targets_schedule():
    x, traced = normal(0, (2, 2)), set()
    for target in (AVX2, CPU_TARGETS["avx512"], gpu(60)):
        with collecting(target) as functions:
            sf.matmul(x, x)
        traced.update(functions)
    assert len(traced) == 3


@pytest.mark.parametrize("accumulator", [np.dtype(float32), np.dtype(half)], ids=str)
def test_avx2_gets_the_schedules_that_were_timed(accumulator):
    blocks = 6, 4, 16, 0, 16, 32, 256, 1 << 16, 1 << 15, False
    assert matmul.block_schedule(AVX2, accumulator) == blocks
    assert matmul.vector_schedule(AVX2, accumulator) == (16, 8, (16, 8), 4096, 1 << 14)
    assert attention.schedule_for(AVX2, accumulator) == (6, 16, 132, 256, 128, (16, 16), 9, 1)
    assert rows.schedule_for(AVX2, WIDE).cached_terms == 1 << 17
    assert rows.schedule_for(AVX2, WIDE[..., :100]).tiles == (4, 896)
    assert rows.schedule_for(AVX2, WIDE.transpose(0, 2, 1)).columns == 64
    assert normalize.schedule_for(AVX2, WIDE) == ((8, None, None), 2)
    assert reduce.schedule_for(AVX2) == (128, 512, None)
    assert indexing.schedule_for(AVX2) == (16, 64, False)


@pytest.mark.parametrize("record", [*CPU_TARGETS.values(), REFERENCE], ids=name_of)
def test_the_tile_of_sums_fits_the_registers(record):
    dtype = np.dtype(float32)
    schedule = matmul.block_schedule(record, dtype)
    if record.name in ("scalar", "reference"):
        assert schedule.lanes >= 16
    else:
        vectors = schedule.lanes // record.lanes[dtype]
        assert record.registers // 2 < schedule.rows * vectors < record.registers - vectors


@settings(max_examples=500, deadline=None)
@given(
    st.sampled_from(CPUS),
    st.sampled_from([np.dtype(float32), np.dtype(float64)]),
    *[st.integers(low, 5000) for low in (1, 1, 0)],
    st.integers(1, 64),
)
def test_a_block_fits_the_scratch_that_the_program_uses_unchecked(record, dtype, m, n, k, wanted):
    schedule = matmul.block_schedule(record, dtype)
    height, width, depth, sweep = schedule.block(m, n, k, wanted)
    assert height % schedule.rows == width % PANEL == depth % schedule.piece == sweep % PANEL == 0
    assert min(height, width, depth, sweep) > 0
    assert sf.cdiv(height, schedule.square) * schedule.square * depth <= schedule.max_packed
    assert height * (sweep if k <= depth else max(width, sweep)) <= schedule.max_sums
