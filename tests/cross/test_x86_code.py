"""What the compilers make of the x86 targets' code."""

import re
import subprocess

import numpy as np
import pytest
from foreign import Machine, on_x86, tool

import simdfrag as sf
from simdfrag.backends.collecting import collecting
from simdfrag.lang.math import apply
from simdfrag.targets import CPU_TARGETS

pytestmark = [pytest.mark.cross, on_x86]


def disassembly(call, name, cc):
    with collecting(CPU_TARGETS[name]) as functions:
        call()
    library, _ = Machine(CPU_TARGETS[name], (cc,)).compile(functions[0])
    return subprocess.check_output([tool("objdump"), "-d", library], text=True)


@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_the_upper_halves_of_the_registers_are_cleared_for_the_caller(name, cc):
    assert "vzeroupper" in disassembly(lambda: sf.add(np.ones(64, sf.float32), 1), name, cc)


@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_float64_extremes_are_not_found_one_lane_at_a_time(name):
    @sf.kernel
    def extremes(x, y):
        return [apply(op, (x, y)) for op in ("at_least", "at_most", "minimum", "maximum")]

    code = disassembly(lambda: extremes(np.ones(64), np.ones(64)), name, "gcc")
    assert re.search(r"v(min|cmp\w*)pd", code)
    assert not re.search(r"vu?comisd", code)
