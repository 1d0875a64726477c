"""The sanitizers report a fault that is planted in each kind of native code."""

import re
import textwrap
from pathlib import Path

import pytest
from support import ROOT, run_python

from simdfrag.codegen.cpu import c
from simdfrag.runtime import native
from simdfrag.targets import CPU_TARGETS

pytestmark = pytest.mark.sanitized

START = """
import sys
sys.path.insert(0, sys.argv[1])
import sanitized.plugin
import numpy as np, simdfrag as sf
from numpy.lib.stride_tricks import as_strided
from simdfrag.codegen.cpu import c

def plant(macro):
    prelude = c.prelude
    c.prelude = lambda target: f"{prelude(target)}\\n#define {macro}\\n"
"""

SCRATCH = """
    @sf.program(bounds_check=False)
    def fill(out, index, *, size):
        buffers = [sf.scratch(sf.half, size) for _ in range(3)]
        for buffer, i in zip(buffers, (0, index, 0)):
            buffer[i] = out[0]
        out[0] = buffers[0][size - 1] + buffers[1][size - 1] + buffers[2][0]

    def run(bad):
        fill[1](np.ones(1, sf.half), {index} if bad else {size} - 1, size={size})
"""

# Each defines `run(bad)`. After it come the words that the report must have.
FAULTS = {
    "array in a program": (
        """
        move = sf.program(lambda x, i: x.store(0, x.load(i, 16)), bounds_check=False)
        run = lambda bad: move[1](np.ones(32, sf.half), 16 + bad)
        """,
        "AddressSanitizer",
        "sf_main",
    ),
    "small scratch": (
        SCRATCH.format(size=64, index=64),
        "stack-buffer-overflow|insufficient space",
    ),
    "past large scratch": (SCRATCH.format(size=4096, index=4096), "heap-buffer-overflow"),
    "before large scratch": (SCRATCH.format(size=4096, index=-1), "heap-buffer-overflow"),
    "array in a library op": (
        "run = lambda bad: sf.sum(as_strided(np.ones(4096, sf.half)[64:], (4032 + 64 * bad,)))",
        "AddressSanitizer",
        "sf_main",
    ),
    "array in the runtime": (
        "run = lambda bad: sf.negative(as_strided(np.ones(10, sf.half), (5 + bad,), (4,)))",
        "heap-buffer-overflow",
        "runtime/map.c",
    ),
    "signed overflow": (
        """
        plant("sf_add_i32(a, b) ((a) + (b))")
        add = sf.program(lambda x: x.__setitem__(0, x[0] + x[1]))
        run = lambda bad: add[1](np.array([2**31 - 1, bad], sf.int32))
        """,
        "runtime error: signed integer overflow",
    ),
    "shift": (
        """
        plant("sf_left_shift_u32(a, b) ((a) << (b))")
        shift = sf.program(lambda x: x.__setitem__(0, x[0] << x[1]))
        run = lambda bad: shift[1](np.array([1, 31 + bad], sf.uint32))
        """,
        "runtime error: shift exponent 32",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_ends_the_process(name):
    code, *patterns = FAULTS[name]
    end = 'run(False); print("sound", flush=True); run(True); print("survived")'
    done = run_python(f"{START}\n{textwrap.dedent(code)}\n{end}", ROOT / "tests")
    assert (done.stdout, done.returncode) == ("sound\n", 1), done.stderr
    assert [p for p in patterns if not re.search(p, done.stderr)] == [], done.stderr


def test_this_process_has_the_sanitized_extension_and_separate_scratch():
    content = Path(native.extension().__file__).read_bytes()
    assert b"__asan_report_load8" in content
    assert b"__ubsan_handle_add_overflow_abort" in content
    assert b"python/calls.c" in content
    assert "OWN_BLOCK" in c.prelude(CPU_TARGETS["scalar"])
