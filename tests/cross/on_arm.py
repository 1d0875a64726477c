"""What run_on_arm.py asks of its build, before the tests that any machine runs."""

import platform

import numpy as np
from support import cached, normal, on_every_target, run_python

import simdfrag as sf
from simdfrag.runtime import cache

EM_AARCH64 = 183  # the machine in an ELF header


def test_neon_is_chosen():
    assert platform.machine() == "aarch64"
    assert (sf.targets(), sf.current_target()) == (["neon", "scalar", "reference"], "neon")


def test_built_in_ops_need_no_compiler(compiles):
    x = np.ones((9, 70), sf.half)
    with sf.target("neon"):
        results = sf.mac(x, x, x), sf.sum(x, 0), sf.linear(x, x)
    assert ([result.min() for result in results], compiles) == ([2, 9, 70], [])


def test_a_new_kernel_is_compiled_for_arm_and_cached(compiles):
    x = normal(0, 133)
    on_every_target(lambda: sf.kernel(lambda x: sf.mac(x, x, 3) / x)(x))
    assert ["simd_neon.h" in text for text in compiles] == [True, False]
    assert [path.read_bytes()[18] for path in cached(cache.directory())] == [EM_AARCH64] * 2


def test_a_cpu_without_half_arithmetic_falls_back_to_scalar():
    script = """
        import numpy as np, simdfrag as sf
        print(sf.targets(), sf.add(np.ones(9, sf.half), 2)[8])
    """
    done = run_python(script, QEMU_CPU="cortex-a53")
    assert done.stdout == "['scalar', 'reference'] 3.0\n", done.stderr
