"""What the compilers make of the x86 targets' code."""

import subprocess

import numpy as np
import pytest
from foreign import Machine, on_x86, tool

import simdfrag as sf
from simdfrag.backends.collecting import collecting
from simdfrag.targets import CPU_TARGETS

pytestmark = [pytest.mark.cross, on_x86]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_the_upper_halves_of_the_registers_are_cleared_for_the_caller(name, cc):
    with collecting(CPU_TARGETS[name]) as functions:
        sf.add(np.ones(64, sf.float32), 1)
    library, _ = Machine(CPU_TARGETS[name], (cc,)).compile(functions[0])
    assert b"vzeroupper" in subprocess.check_output([tool("objdump"), "-d", library])
