import numpy as np
import pytest
from support import bits, later, on_every_target, random_programs

import simdfrag as sf

SEEDS = [
    *range(5),
    *map(later, range(5, 16)),
    *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(16, 300)),
]


def launcher(seed):
    program, grid, arguments = random_programs.make(seed)
    with sf.target("reference"):
        x, y, scale, *blank = arguments()

    def launch():
        outs = tuple(array.copy() for array in blank)
        program[grid](x, y, scale, *outs)
        return outs

    return launch


@pytest.mark.parametrize("seed", SEEDS)
def test_all_targets_agree(seed):
    on_every_target(launcher(seed))


def test_the_programs_give_varied_results():
    with sf.target("reference"):
        distinct = [len(np.unique(bits(launcher(seed)()[0]))) for seed in range(16)]
    assert sum(count > 5 for count in distinct) >= 8
