"""A card's tensor cores are checked against the model before their first use."""

import itertools

import numpy as np
import pytest
from oracles.tensor_cores import Oracle, solved
from support import assert_same_bits, bits, emulation
from support.units import ARCHS, DISTINCT, REAL, UNITS, tiered

import simdfrag as sf
from simdfrag.backends.cuda import probes

HALVES = UNITS["hopper-f16-f32"]


def launches(gpu, unit, device=0):
    """How many a right product takes."""
    operands, expected = solved(unit)
    arrays = [sf.cuda.to_device(x, device) for x in operands]
    gpu.clear_calls()
    assert_same_bits(unit.mma(*arrays).numpy(), expected)
    return len(gpu.launches())


@pytest.mark.parametrize("emulated_gpu", [90], indirect=True)
def test_they_run_once_on_each_card(emulated_gpu):
    assert [launches(emulated_gpu, HALVES, device) for device in (0, 0, 1, 1, 0)] == [2, 1, 2, 1, 1]


@pytest.mark.wide
@pytest.mark.parametrize("emulated_gpu", [90], indirect=True)
def test_they_run_once_for_each_unit_and_not_for_the_model(emulated_gpu):
    names = ["hopper-f16-f32", "hopper-f16-f16", "hopper-bf16-f32", "ampere-f16-f32"] * 2
    assert [launches(emulated_gpu, UNITS[name]) for name in names] == [2, 2, 2, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("name", tiered([name for name in DISTINCT if name in REAL]))
def test_they_tell_every_other_rule_apart(name):
    """That of another generation, and one that differs only in L or only in F."""
    unit = UNITS[name]
    rules = {other for other in UNITS.values() if other[1:3] == unit[1:3] and other[3:] != unit[3:]}
    rules |= {unit._replace(length=length) for length in (unit.length // 2, unit.length * 2)}
    rules |= {unit._replace(fraction=unit.fraction + change) for change in (-1, 1)}
    operands = probes.probes(sf.TensorCore.of(unit.generation, *unit.types, unit.total))
    own = bits(Oracle(unit).mma(*operands))
    assert [rule for rule in rules if (bits(Oracle(rule).mma(*operands)) == own).all()] == []


MISMATCHES = [
    (name, other)
    for name, other in itertools.product(REAL, ("volta", "ampere", "hopper"))
    if UNITS[f"{other}-f16-f32"].fraction != UNITS[name].fraction
]


@pytest.mark.parametrize(("name", "other"), tiered(MISMATCHES, [(str(HALVES), "ampere")]))
def test_a_mismatch_is_an_error_each_time_and_nothing_is_written(name, other):
    unit = UNITS[name]
    with emulation.installed(ARCHS[unit.generation], rounds_as=ARCHS[other]):
        operands, expected = solved(unit)
        *arrays, out = map(sf.cuda.to_device, [*operands, np.ones_like(expected)])
        for _ in range(4):  # enough for a call to be replayed
            with pytest.raises(
                sf.cuda.CudaError, match=f"tensor_core='{unit.generation}'.* differ"
            ):
                sf.mma(*arrays, tensor_core=unit.generation, out=out)
        assert_same_bits(out.numpy(), np.ones_like(expected))


@pytest.mark.wide
def test_a_card_with_a_mismatch_still_runs_the_model():
    with emulation.installed(90, rounds_as=70) as gpu:
        with pytest.raises(sf.cuda.CudaError, match="probes differ"):
            launches(gpu, HALVES)
        assert launches(gpu, UNITS["ampere-f16-f32"]) == 1
