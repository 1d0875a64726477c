"""Picks the program for a product. Its arrays have two batch axes and then a matrix.

`bias` has the accumulator's type, and is empty when there is nothing to add.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ... import core as sf
from ..schedules import GRAIN_SIZE, has_special_cases
from ..views import joined, spread
from .batches import matmul_batches
from .blocks import matmul_blocks
from .operands import PANEL
from .packed import Packed, fields
from .schedules import (
    BLOCKS_PER_THREAD,
    MIN_DEPTH_TO_PAIR,
    batch_schedule,
    block_schedule,
    has_unit,
    row_schedule,
    tile_schedule,
    unit_schedule,
    vector_schedule,
)
from .tiles import matmul_row, matmul_tiles
from .units import matmul_units
from .vector import matmul_vector


class _Stored(NamedTuple):
    """`b`, as the programs take it."""

    array: sf.Tensor
    transposed: bool
    packed: bool = False


def launch(a: sf.Tensor, b: sf.Tensor, bias: sf.Tensor, out: sf.Tensor) -> None:
    """Recasts the product in the shape that runs fastest."""
    if b.strides[1] == 0:
        a, out = _stacked(a, out)
        b = b[:, : a.shape[1]]
    target = sf.target_of(out)
    if has_special_cases(target) and _launch_batches(a, b, bias, out, target):
        return
    m, n = out.shape[2:]
    if n == 1 and m > 1:
        # Lanes run along the columns, so make those many: the transpose of a @ b is b.T @ a.T.
        a, b, out = _transposed(b), _transposed(a), _transposed(out)
        if len(bias):
            bias = spread(bias, (m,))
    _launch(a, _Stored(*_as_stored(b)), bias, out, target)


def launch_packed(a: sf.Tensor, b: Packed, bias: sf.Tensor, out: sf.Tensor) -> None:
    target, (panels, _, axis) = sf.target_of(out), fields(b)
    if target.is_gpu and axis:
        launch(a, spread(b.unpack(), (*a.shape[:2], *b.shape)), bias, out)
        return
    a, out = _stacked(a, out)
    panels = spread(panels, (len(a), *panels.shape))
    _launch(a, _Stored(panels, transposed=axis == 1, packed=True), bias, out, target)


def launch_mma(
    a: sf.Tensor,
    b: sf.Tensor | Packed,
    c: sf.Tensor | None,
    bias: sf.Tensor,
    out: sf.Tensor,
    tensor_core: str | None,
) -> None:
    """By `sf.mma` of tiles. The chains start from `c`, if it is given."""
    if isinstance(b, Packed) and fields(b)[2]:
        b = spread(b.unpack(), (*a.shape[:2], *b.shape))
    if c is None and (isinstance(b, Packed) or b.strides[1] == 0):
        a, out = _stacked(a, out)
    outer, inner, m, n = out.shape
    if isinstance(b, Packed):
        panels = fields(b)[0]
        stored = _Stored(spread(panels, (outer, *panels.shape)), transposed=False, packed=True)
    else:
        stored = _Stored(*_as_stored(b[:, :inner]))
    target, (a, a_transposed) = sf.target_of(out), _as_stored(a)
    is_real = has_unit(target, tensor_core, a.dtype)
    schedule = unit_schedule(target, out.shape, a.dtype, is_real=is_real, packed=stored.packed)
    matmul_units[schedule.tiles(m, n), inner, outer](
        *(a, stored.array, c, bias, out),
        a_transposed=a_transposed,
        b_transposed=stored.transposed,
        packed=stored.packed,
        tensor_core=tensor_core,
        is_real=is_real,
        schedule=schedule,
    )


def _stacked(a: sf.Tensor, out: sf.Tensor) -> tuple[sf.Tensor, sf.Tensor]:
    """Matrices that share `b` as one tall matrix if they can be, so that `b` is read once."""
    outer, inner, m, n = out.shape
    if inner == 1 or len(joined([a, out], 1, 3)) != 1:
        return a, out
    return a.reshape(outer, 1, inner * m, a.shape[3]), out.reshape(outer, 1, inner * m, n)


def _launch(a: sf.Tensor, b: _Stored, bias: sf.Tensor, out: sf.Tensor, target: sf.Target) -> None:
    if target.is_gpu:
        _launch_tiles(a, b, bias, out, target)
    elif out.shape[2] == 1:
        _launch_vector(a, b, bias, out, target)
    else:
        _launch_blocks(a, b, bias, out, target)


def _launch_tiles(
    a: sf.Tensor, b: _Stored, bias: sf.Tensor, out: sf.Tensor, target: sf.Target
) -> None:
    outer, inner, m, n = out.shape
    constants = {"b_transposed": b.transposed, "packed": b.packed, "accumulator": bias.dtype}
    if m == 1:
        program, schedule = matmul_row, row_schedule(out.shape, b.array.dtype)
    else:
        program, schedule = matmul_tiles, tile_schedule(target, out.shape, bias.dtype, b.packed)
        a, constants["a_transposed"] = _as_stored(a)
    launch = program[schedule.tiles(m, n), inner, outer]
    launch(a, b.array, bias, out, schedule=schedule, **constants)


def _launch_vector(
    a: sf.Tensor, b: _Stored, bias: sf.Tensor, out: sf.Tensor, target: sf.Target
) -> None:
    outer, inner, _, n = out.shape
    schedule, along_rows = vector_schedule(target, bias.dtype), not (b.transposed or b.packed)
    # Along rows, each further instance makes the runs of memory shorter.
    wanted = _instances(1 if along_rows else BLOCKS_PER_THREAD, matrices=outer * inner)
    width = schedule.width(n, wanted, along_rows=along_rows)
    program = matmul_vector[sf.cdiv(n, width), inner, outer]
    program(a, *b, bias, out, width, accumulator=bias.dtype, schedule=schedule)


def _launch_blocks(
    a: sf.Tensor, b: _Stored, bias: sf.Tensor, out: sf.Tensor, target: sf.Target
) -> None:
    (outer, inner, m, n), k = out.shape, a.shape[3]
    schedule = block_schedule(target, bias.dtype)
    wanted = _instances(BLOCKS_PER_THREAD, matrices=outer * inner)
    paired = target.multiplies_pairs and a.dtype == b.array.dtype == ml_dtypes.bfloat16
    paired = paired and bias.dtype == np.float32 and k >= MIN_DEPTH_TO_PAIR
    block = schedule.block(m, n, k, wanted)
    if b.transposed or b.packed:  # a run of memory has only these columns
        block = block._replace(sweep=schedule.lanes if b.transposed else PANEL)
    blocks = sf.cdiv(m, block.height) * sf.cdiv(n, block.width)
    done = sf.empty((outer, inner, blocks if paired else 0), np.bool_, like=out)
    arguments = *_as_stored(a), *b, bias, out, done, *block
    program = matmul_blocks[blocks, inner, outer]
    if paired:
        program(*arguments, accumulator=bias.dtype, schedule=schedule._replace(paired=True))
    program(*arguments, accumulator=bias.dtype, schedule=schedule)


def _launch_batches(
    a: sf.Tensor, b: sf.Tensor, bias: sf.Tensor, out: sf.Tensor, target: sf.Target
) -> bool:
    """Does nothing, and says so, unless there are many matrices, each tiny and in one run."""
    (outer, inner, m, n), k = out.shape, a.shape[3]
    schedule = batch_schedule(target, bias.dtype)
    if not schedule.suits(inner, m, n, k):
        return False
    arguments: list[sf.Tensor | bool] = []
    for x, transposed in map(_as_stored, (a, b, out)):
        if len(joined([x], 2, 4)) > 1:
            return False
        arguments += x.reshape(outer, inner, x.shape[2] * x.shape[3]), transposed
    count = sf.cdiv(GRAIN_SIZE, m * n * k) * schedule.lanes
    program = matmul_batches[sf.cdiv(inner, count), outer]
    program(*arguments, bias, m, n, k, count, accumulator=bias.dtype, schedule=schedule)
    return True


def _instances(per_thread: int, matrices: int) -> int:
    """How many instances each matrix should be cut into, to keep the threads busy."""
    threads = sf.get_num_threads()
    return sf.cdiv(per_thread * threads, matrices) if threads > 1 else 1


def _as_stored(x: sf.Tensor) -> tuple[sf.Tensor, bool]:
    """`x` or its transpose, whichever has the shorter steps along its last axis, and which."""
    if _step(x, axis=2) < _step(x, axis=3):
        return _transposed(x), True
    return x, False


def _step(x: sf.Tensor, axis: int) -> float:
    """The bytes between neighbours. An axis that never moves is no use to the lanes."""
    stride = abs(x.strides[axis])
    return stride if stride and x.shape[axis] > 1 else math.inf


def _transposed(x: sf.Tensor) -> sf.Tensor:
    return x.transpose(0, 1, 3, 2)
