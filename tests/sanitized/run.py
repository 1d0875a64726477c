"""Runs tests under AddressSanitizer and UBSan. The arguments go to pytest.

A copy of the working tree is built in build/sanitized, with no built-in ops. Each op is then
compiled on first use, and takes the sanitizers from CC as users' kernels do.
"""

import compileall
import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from support import ROOT, copy_sources

COPY = ROOT / "build" / "sanitized"
CHECKS = "address,undefined,float-cast-overflow"
CC = f"gcc -fsanitize={CHECKS} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1"
ADDRESS_OPTIONS = [
    "detect_leaks=0",  # Python frees little when it exits
    "allocator_may_return_null=1",  # as malloc does, which tests of MemoryError need
    "malloc_context_size=2",  # Python allocates all the time, and deep stacks make that slow
    "handle_segv=0",  # pytest's handler names the test
]
# Each new signature takes seconds to compile, so the tensor ops run their tests of shapes and
# edges, and not those of types. The reference and the emulated GPU are no part of the product's C.
SUITE = [
    "sanitized",
    "backends/cpu/test_guard_pages.py::test_a_kernel",
    "backends/cpu/test_guard_pages.py::test_a_lookup",
    "backends/cpu/test_guard_pages.py::test_a_program",
    "backends/cpu/test_guard_pages.py::test_gather_in_a_program",
    "backends/cpu/test_guard_pages.py::test_a_call_on_several_threads[scalar]",
    "backends/cpu/test_guard_pages.py::test_products[scalar-float16]",
    "ir/test_lanewise.py",
    "jit/test_program.py",
    "replay/test_replay.py",
    "tensor/test_matmul.py::test_blocks_carry_one_chain_for_any_thread_count",
    "tensor/test_rows.py::test_the_order_is_the_documented_one",
    "tensor/test_reductions.py::test_the_order_is_the_documented_one",
    "tensor/test_attention.py::test_matches_float64_in_any_layout",
    "tensor/test_attention.py::test_same_bits_on_every_target",
    "tensor/test_attention.py::test_a_query_alone_in_a_batch_or_on_any_threads",
]
LEFT_OUT = ["reference]", "reference-", "device", "cuda", "gpu", "(test_tensor_ops and scalar)"]
LEFT_OUT += ["((test_replay or test_lanewise) and avx512)"]  # whose masks ASan cannot see
LEFT_OUT += ["test_a_built_in_is_loaded"]  # this build has none
MARKS = "wide or not (slow or integration)"
CHOICE = " and ".join(f"not {words}" for words in LEFT_OUT)


def build(variables):
    copy_sources(COPY)
    compileall.compile_dir(COPY / "simdfrag", quiet=1)  # parsing is slow under ASan
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=COPY, env=variables | {"SIMDFRAG_BUILTINS": "0"}, check=True)


def library(name):
    path = subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
    if not os.path.isabs(path):
        raise SystemExit(f"GCC has no {name}; see docs/guide/building.md")
    return path


def main(arguments):
    # Python is not built with ASan, whose library must load first. The C++ library must be there
    # by then too, or ASan aborts at the first exception that an extension throws.
    preload = f"{library('libasan.so')} {library('libstdc++.so')}"
    variables = os.environ | {
        "CC": f"env -u LD_PRELOAD {CC}",
        "PYTHONPATH": f"{COPY}:{COPY / 'tests'}",
    }
    build(variables)
    variables |= {
        "LD_PRELOAD": preload,
        "PYTHONMALLOC": "malloc",  # or small objects share pools that ASan cannot see into
        "ASAN_OPTIONS": ":".join(ADDRESS_OPTIONS),
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    if not any(word.startswith("tests/") for word in arguments):
        arguments = ["-k", CHOICE, *arguments, *(f"tests/{name}" for name in SUITE)]
    # A report is the last thing that a process writes, so pytest must not hold it back.
    options = ["-p", "sanitized.plugin", "--capture=sys", "-m", MARKS]
    command = [sys.executable, "-m", "pytest", *options, *arguments]
    return subprocess.run(command, cwd=COPY, env=variables).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
