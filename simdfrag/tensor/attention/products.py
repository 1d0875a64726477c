"""The two products of tiles.py: as chains of `mac`s, or in a tensor core's arithmetic."""

from __future__ import annotations

from typing import NamedTuple

from ... import core as sf
from ..matmul.operands import Matrix
from ..matmul.tiles import Operand, Stage, padded
from ..matmul.units import STEPS, Staged
from .schedules import KEYS


class Chains:
    """For a GPU. They are too short to gain from reading ahead, and other instances run instead."""

    def scores(
        self,
        q: sf.Memory,
        k: sf.Memory,
        top: sf.Scalar,
        first: sf.Scalar,
        sums: sf.Value,
        depth: int,
    ) -> sf.Value:
        """Adds those of the queries from `top` on with the keys from `first` on."""
        queries, keys = padded(q, k)
        for e in sf.range(0, q.shape[3], 2 * depth):
            tiles = [
                (
                    queries.load(top, start, (len(sums), depth)),
                    keys.load(first, start, (KEYS, depth)),
                )
                for start in (e, e + depth)
            ]
            stages = [Stage(sums, depth) for _ in tiles]
            for stage, (rows, columns) in zip(stages, tiles, strict=True):
                stage.put_rows(rows.T)
                stage.put_columns(columns.T)
            for stage in stages:
                sums = stage.add_to(sums)
        return sums

    def weighted(
        self, weights: sf.Value, v: sf.Memory, first: sf.Scalar, left: sf.Scalar, sums: sf.Value
    ) -> sf.Value:
        """Adds the values of the keys from `first` on, from the feature `left` on."""
        stage = Stage(sums, KEYS)
        stage.put_rows(weights.T)
        stage.put_columns(Matrix(v).load(first, left, (KEYS, sums.shape[1])))
        return stage.add_to(sums)


class Unit(NamedTuple):
    """The same for a tensor core. If it is the card's own, the operands go by shared memory."""

    name: str
    is_real: bool

    def scores(
        self,
        q: sf.Memory,
        k: sf.Memory,
        top: sf.Scalar,
        first: sf.Scalar,
        sums: sf.Value,
        depth: int,
    ) -> sf.Value:
        queries, keys = Operand(Matrix(q).load, top, True), Operand(Matrix(k).load, first, True)
        for e in sf.range(0, q.shape[3], depth):
            if not self.is_real:
                a, b = queries.fetch(e, depth, len(sums)), keys.fetch(e, depth, KEYS)
                sums = sf.mma(a, b.T, sums, tensor_core=self.name)
            else:
                x = Staged(queries, q.dtype, depth, len(sums))
                y = Staged(keys, k.dtype, depth, KEYS)
                x.copy(e)
                y.copy(e)
                for step in sf.range(0, depth, STEPS):
                    sums = sf.mma(x.steps(step).T, y.steps(step), sums, tensor_core=self.name)
        return sums

    def weighted(
        self, weights: sf.Value, v: sf.Memory, first: sf.Scalar, left: sf.Scalar, sums: sf.Value
    ) -> sf.Value:
        weights, values = weights.astype(v.dtype), Operand(Matrix(v).load, left, False)
        if not self.is_real:
            return sf.mma(
                weights, values.fetch(first, KEYS, sums.shape[1]), sums, tensor_core=self.name
            )
        staged = Staged(values, v.dtype, KEYS, sums.shape[1])
        staged.copy(first)
        for step in range(0, KEYS, STEPS):
            sums = sf.mma(
                weights[:, step : step + STEPS], staged.steps(step), sums, tensor_core=self.name
            )
        return sums
