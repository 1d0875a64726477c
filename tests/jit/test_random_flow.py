"""Random control flow means what it does in plain Python."""

import numpy as np
import pytest
from support import assert_same_bits, later, on_every_target, random_flow

import simdfrag as sf


def seeds(quick, wide, slow):
    rest = (pytest.param(seed, marks=pytest.mark.slow) for seed in range(wide, slow))
    return [*range(quick), *map(later, range(quick, wide)), *rest]


@pytest.mark.parametrize("seed", seeds(1, 5, 300))
def test_every_target_gives_pythons_bits(seed, tmp_path):
    launch, expected = random_flow.make(seed, tmp_path)
    assert_same_bits(on_every_target(launch), expected)


@pytest.mark.parametrize("seed", seeds(4, 40, 2000))
def test_so_do_the_reference_and_the_debugger(seed, tmp_path):
    launch, expected = random_flow.make(1000 + seed, tmp_path)
    for way in (sf.target("reference"), sf.debug()):
        with way:
            assert_same_bits(launch(), expected)


@pytest.mark.usefixtures("emulated_gpu")
@pytest.mark.parametrize("seed", seeds(0, 3, 100))
def test_so_does_a_gpu(seed, tmp_path):
    launch, expected = random_flow.make(seed, tmp_path)
    with sf.target("cuda"):
        assert_same_bits(launch(), expected)


def test_the_programs_do_something(tmp_path):
    outputs = [random_flow.make(seed, tmp_path)[1] for seed in range(20)]
    assert sum(len(np.unique(out)) > 6 for out in outputs) >= 10
