"""`launch_rows`, and the choice of a walk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ... import core as sf
from ..order import BLOCK, CHAINS
from ..packing import needs_packing, packed_batches
from ..schedules import ColumnTile, Tiles, by_columns, column_tile, floats_in, tiles_for
from ..views import axis_last, batches
from . import segments
from .row import Row
from .segments import Segment
from .walks import ByColumns, ByRows, ByTiles
from .wide import ByBlocks, ByColumnTiles, whole_row

NOT_ARRAYS = int, float, np.generic, type(None)


class Schedule(NamedTuple):
    """How rows are walked. A program is given one as `walk`, and calls it to get its `Row`."""

    cached_terms: int = 0  # held from one pass to the next, going by rows; a multiple of BLOCK
    tiles: Tiles | None = None  # given to go by tiles
    columns: int = 0  # rows side by side, given to go by columns
    folds: int = 0  # peaks and sums that the segments of a row may share, going by rows
    column_tile: ColumnTile | None = None  # given to go by columns on a GPU
    whole: int | None = None  # given to go by rows on a GPU: the lanes of `ByBlocks`

    @property
    def rows(self) -> int:
        """Those of one instance."""
        return self.tiles.height if self.tiles else self.columns or 1

    def __call__(self, x: sf.Memory, partials: sf.Memory | None = None) -> Row:
        if self.tiles:
            return ByTiles(x, *self.tiles)
        if self.column_tile:
            return ByColumnTiles(x, self.column_tile)
        if self.columns:
            return ByColumns(x, self.columns)
        if self.folds and partials is None:
            raise TypeError("launch_rows was given folds, so call walk(x, partials)")
        on_gpu, segment = self.whole is not None, None
        if partials is not None:
            segment = Segment(partials, self.folds, x.shape[2], on_gpu=on_gpu)
        if self.whole is not None:
            return ByBlocks(x, sf.program_id(0), segment, self.whole)
        return ByRows(x, sf.program_id(0), segment, self.cached_terms)


def schedule_for(
    target: sf.Target, x: sf.Tensor, folds: int = 0, *, overruns: bool = False
) -> Schedule:
    """For the rows of (outer, inner, length). `overruns` says that another array's are longer."""
    if target.is_gpu and overruns:  # a wide step would write far more of them
        return Schedule(columns=CHAINS if by_columns(x) else 0)
    if target.is_gpu and by_columns(x):
        return Schedule(columns=(tile := column_tile(x)).columns, column_tile=tile)
    if target.is_gpu:
        return Schedule(whole=(whole := whole_row(target, x)), folds=0 if whole else folds)
    if (tiles := tiles_for(target)).suit(x):
        return Schedule(tiles=tiles)
    if by_columns(x):  # the chains take half of the first-level cache, and the elements the rest
        return Schedule(columns=floats_in(target.l1_bytes // 2) // CHAINS)
    return Schedule(floats_in(target.l2_bytes) // BLOCK * BLOCK, folds=folds)


def launch_rows(
    program: sf.Program,
    x: sf.Tensor,
    /,
    *others: sf.Tensor | np.generic | float | None,
    axis: int = -1,
    folds: int = 0,
    **constants: object,
) -> None:
    """Runs `program(x, *others, walk=..., **constants)` on each row of `x` along `axis`.

    Call it in the body of an `@sf.op`. In the program, `walk(x)` gives the `sf.Row`, through which
    every array is loaded and stored. The arrays among `others` have the shape of `x`, except that
    their length along `axis` may differ. Scalars and None are passed as they are. An array without
    axes is a row of one element.

    `folds`, the number of peaks and sums that the program makes, lets threads share a very long
    row. The program then takes a last argument, `partials`, and calls `walk(x, partials)`.
    """
    if type(folds) is not int or folds < 0:
        raise ValueError(f"folds counts the program's peaks and sums, and cannot be {folds!r}")
    given = [x, *others]
    arrays = {i: a for i, a in enumerate(given) if not isinstance(a, NOT_ARRAYS)}
    axis = normalize_axis_index(axis, x.ndim or 1)
    order = axis_last(x.ndim or 1, axis)
    for a in arrays.values():
        if a.shape != x.shape and _across(a, axis) != _across(x, axis):
            raise ValueError(
                f"launch_rows along axis {axis} needs the other axes to match, but got arrays of "
                f"shapes {x.shape} and {a.shape}; use sf.broadcast_to to repeat one"
            )
    rows = [a.transpose(order) if a.ndim else a.reshape(1) for a in arrays.values()]
    target, rank = sf.target_of(x), len(order) - 1

    def launches(views: Sequence[sf.Tensor]) -> Iterator[tuple[int, list[object], Schedule]]:
        overruns = target.is_gpu and any(view.shape[2] > views[0].shape[2] for view in views)
        walk = schedule_for(target, views[0], folds, overruns=overruns)
        laid = (view.transpose(0, 2, 1) if walk.columns else view for view in views)
        args = [next(laid) if i in arrays else a for i, a in enumerate(given)]
        for count, partials in segments.launches(views[0], folds) if walk.folds else [(1, None)]:
            yield count, [*args, partials] if folds else [*args], walk

    written: list[int] = []
    if needs_packing(rows, rank):  # only the program's trace tells which copies must go back
        _, args, walk = next(launches(next(batches(rows, rank))))
        variant = program._specialize(args, {"walk": walk, **constants})[0]  # noqa: SLF001
        passed = [i for i, a in enumerate(given) if a is not None]
        stored = [passed[p] for p in variant.function.written if p < len(passed)]
        written = [*map([*arrays].index, stored)]
    for views in packed_batches(rows, rank, written, read=written):
        outer, inner, _ = views[0].shape
        for count, args, walk in launches(views):
            program[sf.cdiv(inner, walk.rows), outer, count](*args, walk=walk, **constants)


def _across(x: sf.Tensor, axis: int) -> tuple[int, ...]:
    """The shape, with 1 for the length along `axis`."""
    return tuple(1 if i == axis else length for i, length in enumerate(x.shape))
