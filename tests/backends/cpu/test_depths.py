"""`dot` and `mma` of every depth up to 128, on the CPU's compiled targets."""

import pytest
from support import conformance

import simdfrag as sf

TARGETS = sf.targets()[:-1]


@pytest.mark.wide
@pytest.mark.parametrize("turn", range(len(conformance.DEPTHS)))
@pytest.mark.parametrize("name", TARGETS)
def test_every_depth(name, turn):
    conformance.check_depths_by_turns(lambda: sf.target(name), turn, TARGETS.index(name))
