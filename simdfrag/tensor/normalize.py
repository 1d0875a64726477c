"""`layer_norm` and `rms_norm`, over the last axis."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from .. import core as sf
from .accumulators import mean_types, rounded_option
from .packing import packed_batches
from .ranges import can_leave_range, magnitude
from .rows import segments
from .rows.row import Row, Term
from .rows.segments import Segment
from .rows.walks import ByRows, ByTiles
from .rows.wide import ByBlocks, whole_row
from .schedules import Index, Tiles, tiles_for

_RESCALED_EXPONENT = 30
"""Where a rescaled row has its greatest element. The squares of any number of those fit, and
an element is far larger than its result, so it does not underflow first."""


class Schedule(NamedTuple):
    group: int  # the most rows of one instance
    tiles: Tiles | None = None  # given if those are the rows of a tile
    whole: int | None = None  # given on a GPU: the lanes of `ByBlocks`


def schedule_for(target: sf.Target, x: sf.Tensor) -> tuple[Schedule, int]:
    """For the rows of (outer, inner, length), and how many of them an instance takes."""
    if target.is_gpu:  # which hides the wait for a sum with other instances
        return Schedule(1, whole=whole_row(target, x)), 1
    tiles = tiles_for(target)
    tiles = tiles._replace(longest=2 * tiles.longest)  # there are no terms to keep
    if tiles.suit(x):
        return Schedule(tiles.height, tiles), tiles.height
    most = 8
    # Each pass should find the rows in the first-level cache, beside the next ones and `out`.
    fitting = target.l1_bytes // 4 // max(1, x.shape[2] * x.dtype.itemsize)
    return Schedule(most), max(1, min(most, fitting))


def _folds(centre: bool) -> int:
    return 3 if centre else 1


@sf.program
def normalize_rows(
    x: sf.Memory,
    out: sf.Memory,
    weight: sf.Memory | None,
    bias: sf.Memory | None,
    eps: sf.Scalar,
    exact_eps: sf.Scalar | None,
    group: sf.Scalar,
    partials: sf.Memory | None,
    *,
    centre: bool,
    schedule: Schedule,
) -> None:
    """Each pass waits for the sum of the one before, so `group` rows take turns at each.

    `exact_eps` is a float64, given if a row may have to be rescaled. Its `gain` is then not 1.
    """
    first = sf.program_id(0) * group
    count, shape = sf.minimum(group, x.shape[1] - first), (schedule.group, 1)
    means, residues, scales, gains = (sf.scratch(eps.dtype, shape, zeroed=False) for _ in range(4))
    segment, on_gpu = None, schedule.whole is not None
    if partials is not None:
        segment = Segment(partials, _folds(centre), x.shape[2], on_gpu=on_gpu, more=True)
    only = None if schedule.whole is None else ByBlocks(x, first, segment, schedule.whole)

    def each_row() -> Iterator[tuple[Index, Row]]:
        if schedule.tiles:
            yield 0, ByTiles(x, *schedule.tiles)
        elif only:
            yield 0, only
        else:
            for i in sf.range(count):
                yield i, ByRows(x, first + i, segment)

    def get(table: sf.Memory, i: Index) -> sf.Value:
        return table.load((i, 0), shape if schedule.tiles else (), bounds_check=False)

    def put(table: sf.Memory, i: Index, value: sf.Value) -> None:
        table.store((i, 0), value, bounds_check=False)

    def centred(i: Index, row: Row, gain: sf.Value | None = None) -> Term:
        if not centre:
            return lambda j: row.load(x, j) if gain is None else row.load(x, j) * gain
        mean, residue = get(means, i), get(residues, i)
        if gain is None:
            return lambda j: (row.load(x, j) - mean) - residue
        return lambda j: sf.mac(row.load(x, j), gain, -mean) - residue

    def mean_less(row: Row, offset: sf.Value | int) -> sf.Value:
        return row.mean(lambda j: row.load(x, j) - offset)

    def mean_square(row: Row, values: Term) -> sf.Value:
        def square(j: sf.Scalar) -> sf.Value:
            row.prefetch(out, j)
            value = values(j)
            return value * value

        return row.mean(square)

    if centre:
        for i, row in each_row():
            put(means, i, mean_less(row, 0))
        # A rounded mean can be further from the true one than the elements of a nearly constant
        # row are. The mean of what it leaves over makes up for that.
        for i, row in each_row():
            put(residues, i, mean_less(row, get(means, i)))
    for i, row in each_row():
        put(scales, i, mean_square(row, centred(i, row)))
    for i in sf.range(schedule.group if schedule.tiles else count):
        square, mean = scales[i, 0], means[i, 0] if centre else None
        scales[i, 0] = 1 / sf.sqrt(square + eps)
        if exact_eps is not None:
            gains[i, 0] = 1
            if _out_of_range(square, eps, mean):
                found = _rescaled(ByRows(x, first + i, segment), x, exact_eps, mean)
                gains[i, 0], means[i, 0], residues[i, 0], scales[i, 0] = found
    for i, row in each_row():
        values = centred(i, row, None if exact_eps is None else get(gains, i))
        scale = get(scales, i)
        for j in row.steps():
            row.prefetch(x, j, rows_ahead=1 if schedule.tiles else group)
            row.store(out, j, _affine(values(j) * scale, weight, bias, j))


def _out_of_range(square: sf.Scalar, eps: sf.Scalar, mean: sf.Scalar | None) -> sf.Scalar:
    """Whether a row's mean square has overflowed, or has underflowed where that can show."""
    least = np.finfo(eps.dtype).smallest_normal
    wrong = ~sf.isfinite(square + eps) | (square + eps < least)
    # Whatever eps is, the mean of a tiny row may be subnormal, and so too coarse to take off.
    return wrong if mean is None else wrong | (sf.mac(mean, mean, square) < least)


def _rescaled(
    row: Row, x: sf.Memory, exact_eps: sf.Scalar, plain_mean: sf.Scalar | None
) -> tuple[sf.Scalar, sf.Scalar, sf.Scalar, sf.Scalar]:
    """A power of two, and the mean, the residue and the scale of the row times that."""
    info = np.finfo(row.dtype)
    peak = row.peak(lambda j: abs(row.load(x, j)))
    size = sf.maximum(peak, sf.sqrt(exact_eps).astype(row.dtype))
    exponent = (magnitude(size) >> info.nmant) - (info.maxexp - 1)
    field = sf.minimum(_RESCALED_EXPONENT - exponent, info.maxexp - 1) + (info.maxexp - 1)
    gain = sf.bitcast(field << info.nmant, row.dtype)

    mean = residue = square = cast(sf.Scalar, row.dtype.type(0))
    if plain_mean is not None:  # that of a row of zeros stays, as its sign shows in the result
        mean = sf.where(peak == 0, plain_mean, 0)

    def term(passed: sf.Scalar, j: sf.Scalar) -> sf.Value:
        value = sf.mac(row.load(x, j), gain, -mean) - residue
        return value * sf.where(passed == 2, value, 1)

    # One copy of the code makes the three passes. A row of zeros, which is common, needs none.
    for passed in sf.range(sf.where(peak == 0, 3, 2 if plain_mean is None else 0), 3):
        result = row.mean(functools.partial(term, passed))
        if passed == 0:
            mean = result
        elif passed == 1:
            residue = result
        else:
            square = result

    eps = (exact_eps * gain * gain).astype(row.dtype)
    eps = sf.where(exact_eps > 0, sf.maximum(eps, info.smallest_normal), 0)  # or 0 / 0 may follow
    return gain, mean, residue, 1 / sf.sqrt(square + eps)


def _affine(
    y: sf.Value, weight: sf.Memory | None, bias: sf.Memory | None, j: sf.Scalar
) -> sf.Value:
    """`y * weight + bias` for the step at `j`, rounded once. Either may be left out."""

    def load(parameter: sf.Memory) -> sf.Value:
        return parameter.load(j, y.shape[-1]).astype(y.dtype)

    if weight is None:
        return y if bias is None else y + load(bias)
    return y * load(weight) if bias is None else sf.mac(y, load(weight), load(bias))


def _parameter(name: str, value: sf.Tensor | None, length: int) -> sf.Tensor | None:
    if value is None:
        return None
    # Converted here and not by `sf.op`, which would make an array of PyTorch's normalized_shape.
    given: object = value
    if isinstance(given, tuple) and given == (length,) != (1,):
        raise TypeError(f"{name} is an array; a norm is over the last axis, and takes no shape")
    value = sf.asarray(value)
    if value.shape != (length,):
        raise ValueError(f"{name} must have the shape {(length,)} of a row, not {value.shape}")
    return value


def _normalize(
    x: sf.Tensor,
    weight: sf.Tensor | None,
    bias: sf.Tensor | None,
    eps: float,
    out: sf.Tensor | None,
    *,
    centre: bool,
) -> sf.Tensor:
    wide, result = mean_types("a row", x.dtype)
    shape = x.shape or (1,)
    weight, bias = _parameter("weight", weight, shape[-1]), _parameter("bias", bias, shape[-1])
    if not isinstance(eps, numbers.Real | np.generic):
        raise TypeError(f"eps must be a number, not {eps!r}")
    if not 0 <= float(eps) <= float(np.finfo(wide).max):
        raise ValueError(f"eps must be finite in {wide} and not negative, not {eps}")
    if can_leave_range(x.dtype, wide):
        wide_eps, exact_eps = rounded_option(float(eps), wide), np.float64(eps)
    else:  # only a row with nothing to divide can tell the least eps from a smaller one
        least = float(np.finfo(wide).smallest_subnormal) if eps else 0
        wide_eps, exact_eps = rounded_option(max(float(eps), least), wide), None
    y = sf.empty(x.shape, result, like=x, out=out)

    target = sf.target_of(x)
    arrays = [x.reshape(shape), y.reshape(shape)]
    for source, results in packed_batches(arrays, len(shape) - 1, written=[1]):
        outer, inner, _ = source.shape
        schedule, group = schedule_for(target, source)
        arguments = source, results, weight, bias, wide_eps, exact_eps, group
        is_short = schedule.tiles or schedule.whole
        launches = [(1, None)] if is_short else segments.launches(source, _folds(centre))
        for count, partials in launches:
            launch = normalize_rows[sf.cdiv(inner, group), outer, count]
            launch(*arguments, partials, centre=centre, schedule=schedule)
    return y


@sf.op(arrays=("x",))
def layer_norm(
    x: sf.Tensor,
    weight: sf.Tensor | None = None,
    bias: sf.Tensor | None = None,
    eps: float = 1e-5,
    *,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axis, in float32 or wider."""
    return _normalize(x, weight, bias, eps, out, centre=True)


@sf.op(arrays=("x",))
def rms_norm(
    x: sf.Tensor,
    weight: sf.Tensor | None = None,
    bias: sf.Tensor | None = None,
    eps: float = 1e-5,
    *,
    out: sf.Tensor | None = None,
) -> sf.Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight + bias` over the last axis, in float32 or wider."""
    return _normalize(x, weight, bias, eps, out, centre=False)
