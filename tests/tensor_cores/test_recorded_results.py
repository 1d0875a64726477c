"""Every result that was recorded on a card, or published, comes out here."""

import json

import numpy as np
import pytest
from oracles.tensor_cores import Oracle
from support import assert_same_bits, emulation, recordings
from support.recordings import RECORDED
from support.units import ARCHS, DISTINCT, REAL, UNITS, tiered

import simdfrag as sf

QUICK = ["hopper-f16-f32"]


def test_no_result_is_left_out():
    count = len(json.loads((recordings.folder() / "probes.json").read_text()))
    for path in recordings.folder().glob("*.npz"):
        with np.load(path) as file:
            count += sum(len(file[name]) for name in file if name.startswith("d"))
    assert count == sum(len(d) for name in RECORDED for *_, d in recordings.recorded(UNITS[name]))


@pytest.mark.parametrize("name", tiered(RECORDED, QUICK))
def test_on_every_target(target, name):
    recordings.check(UNITS[name], UNITS[name].mma)


@pytest.mark.parametrize("name", tiered(REAL, QUICK))
def test_by_the_cards_instruction(name):
    unit = UNITS[name]
    with emulation.installed(ARCHS[unit.generation]) as gpu, sf.target("cuda"):
        recordings.check(unit, unit.mma)
        assert all(launch.mmas for launch in gpu.counters())


@pytest.mark.parametrize("name", tiered(RECORDED, wide={*DISTINCT} & {*REAL} | {"ada-f8-f32"}))
def test_by_the_model_on_a_gpu(emulated_gpu, name):
    with sf.target("cuda"):
        recordings.check(UNITS[name], UNITS[name].mma)
    assert emulated_gpu.launches()


@pytest.mark.parametrize("name", tiered(RECORDED))
def test_by_the_oracle(name):
    for *operands, d in recordings.recorded(UNITS[name]):
        a, b, c = (x[:1000] for x in operands)
        sums = Oracle(UNITS[name]).mma(a[:, None], b[..., None], c[:, None, None])
        assert_same_bits(sums.ravel(), d[:1000])
