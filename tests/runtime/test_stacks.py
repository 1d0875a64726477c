"""Calls from threads whose stacks are smaller than the runtime's buffers, or a program's frame."""

import pytest
from support import ROOT, later, run_python

START = """
import sys, threading, numpy as np, simdfrag as sf

def in_a_small_thread(task):
    with sf.target("reference"):
        expected = task()
    results = []
    threading.stack_size(int(sys.argv[1]) << 10)
    for _ in range(2):  # the second has a spare stack of its own
        thread = threading.Thread(target=lambda: results.extend(task() for _ in range(3)))
        thread.start()
        thread.join()
    print(len(results), all(np.array_equal(result, expected) for result in results))
"""

TASKS = {
    "strided, dense and eager": """
x = np.arange(64 * 64).reshape(64, 64).astype(sf.half)
a = sf.Array[sf.half, 5].full(3)
in_a_small_thread(lambda: sf.add(x.T, x) + sf.add(x, x) + np.asarray(a * a)[0])
""",
    "a large frame": """
@sf.program
def reverse(x, out):
    rows = [x.load((i, 0), 512) * 2 for i in range(60)]
    for i, row in enumerate(reversed(rows)):
        out.store((i, 0), row)

def task():
    out = np.zeros((60, 512), np.float32)
    reverse[4](np.arange(60 * 512, dtype=np.float32).reshape(60, 512), out)
    return out

in_a_small_thread(task)
""",
    "a kernel with many live values": """
from long_traces import live_values
powers, (x,) = live_values(2500)
in_a_small_thread(lambda: powers(np.tile(x, 20)))
""",
    "ops within ops": """
x = np.linspace(-1, 1, 40 * 64).reshape(40, 64).astype(sf.half)
attend = sf.op(lambda x: sf.attention(sf.layer_norm(x), x, sf.softmax(x.T).T))
in_a_small_thread(lambda: sf.matmul(attend(x), x.T))
""",
}


@pytest.mark.parametrize(
    ("name", "kibibytes"),
    [
        ("strided, dense and eager", 32),
        *(later(name, 64) for name in TASKS),
        later("a large frame", 128),
    ],
)
def test_a_small_stack_gives_the_result(name, kibibytes):
    done = run_python(START + TASKS[name], kibibytes, PYTHONPATH=f"{ROOT}:{ROOT / 'benchmarks'}")
    assert (done.returncode, done.stdout) == (0, "6 True\n"), done.stderr


@pytest.mark.wide
def test_no_memory_for_a_spare_stack_is_an_error():
    script = """
        import resource, threading, numpy as np, simdfrag as sf

        def task():
            with open("/proc/self/statm") as file:
                used = int(file.read().split()[0]) * resource.getpagesize()
            limits = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (used + (2 << 20), limits[1]))
            for call in calls:
                try:
                    call()
                except MemoryError:
                    print("refused")
            resource.setrlimit(resource.RLIMIT_AS, limits)
            print(sf.sum(sf.add(x, x)))

        x, a = np.ones(4, sf.half), sf.Array[sf.half, 4].zeros()
        calls = [lambda: sf.add(x, x), lambda: sf.sum(x), lambda: a + a]
        for call in calls * 3:
            call()
        threading.stack_size(64 << 10)
        threading.Thread(target=task).start()
    """
    done = run_python(script)
    assert done.stdout.split() == ["refused"] * 3 + ["8.0"], done.stderr


@pytest.mark.wide
def test_nvrtc_has_room_too():
    script = """
        import threading, numpy as np, simdfrag as sf
        from simdfrag.backends.cuda import nvrtc

        text = sf.kernel(lambda x: sf.tanh(x) + 1).source(np.ones(4, np.float32), target="sm_80")
        threading.stack_size(64 << 10)
        threading.Thread(target=lambda: print(nvrtc.compile_cubin(text, 80)[1:4])).start()
    """
    done = run_python(script)
    assert (done.returncode, done.stdout) == (0, "b'ELF'\n"), done.stderr
