"""Dot products recorded on real cards, from the folder that an environment variable names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support import assert_same_bits
from support.units import TYPES, UNITS

VARIABLE = "SIMDFRAG_TENSOR_CORE_DATA"
CARDS = {"volta": "V100", "ampere": "A100", "ada": "Ada", "hopper": "H100", "blackwell": "B200"}
FIELDS = {"f32": "c d", "f16": "c16 d16"}

# Neither the files nor the papers' single cases have these.
UNRECORDED = {"hopper-f8-f16", "blackwell-f8-f16"}
RECORDED = [name for name in UNITS if name not in UNRECORDED]


def folder():
    if not (path := os.environ.get(VARIABLE)):
        pytest.skip(f"{VARIABLE} is not set")
    return Path(path)


def _viewed(patterns, name):
    return np.asarray(patterns, f"u{TYPES[name].itemsize}").view(TYPES[name])


def recorded(unit):
    """For each file, and for the single cases of each type: a and b by rows, c and the result."""
    singles = json.loads((folder() / "probes.json").read_text())
    for kind in ("e4m3", "e5m2") if unit.inputs == "f8" else (unit.inputs,):
        kinds = kind, kind, unit.sums, unit.sums
        path = folder() / f"{CARDS.get(unit.generation)}_{kind}.npz"
        if path.exists():
            with np.load(path) as file:
                if {*(names := f"a b {FIELDS[unit.sums]}".split())} <= {*file}:
                    yield [*map(_viewed, (file[name] for name in names), kinds)]
        key = unit.generation, kind, unit.sums
        if rows := [row for row in singles if (row["gpu"], row["type"], row["acc"]) == key]:
            depth = max(len(row["a"]) for row in rows)
            factors = ([row[x] + [0] * (depth - len(row[x])) for row in rows] for x in "ab")
            yield [*map(_viewed, [*factors, *([row[x] for row in rows] for x in "cd")], kinds)]


def check(unit, mma, side=16):
    """`mma` takes batches. The recorded products are the diagonals of its square results."""
    __tracebackhide__ = True
    found = [*recorded(unit)]
    assert found, f"{folder()} has nothing for {unit}"
    for a, b, c, d in found:
        count = -(-len(d) // side)
        a, b = (np.resize(x, (count, side, x.shape[1])) for x in (a, b))
        starts = np.resize(c, (count, side, 1)).repeat(side, axis=2)
        results = np.asarray(mma(a, b.swapaxes(1, 2).copy(), starts))
        assert_same_bits(results.diagonal(0, 1, 2).ravel()[: len(d)], d, f"{unit}, {a.dtype}")
