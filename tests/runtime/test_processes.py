"""Threads, forks, the caller's floating-point mode, a missing compiler, and memory over time."""

import gc
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, built_in_targets, hard_halves, normal, run_python
from support.modes import MODES, caller_mode
from support.replays import WARM, replays

import simdfrag as sf
from simdfrag.backends.cpu import loader
from simdfrag.runtime import compiler, native


@pytest.mark.wide
def test_threads_race_through_the_first_calls_of_a_process(tmp_path):
    done = run_python(
        """
        import sys, threading, warnings, numpy as np, simdfrag as sf
        warnings.simplefilter("error")
        sys.setswitchinterval(1e-5)
        shared, barrier, right = sf.kernel(lambda x: x * x - x), threading.Barrier(6), []
        x = (np.arange(300_000) % 8).astype(sf.half)

        def work(i):
            own = sf.kernel(lambda x: x * x + i % 2)
            checks = [
                lambda: (shared(x) == x * x - x).all(),
                lambda: (own(x) == x * x + i % 2).all(),
                lambda: sf.sum(x, dtype=sf.float32) == 1_050_000,
                lambda: (sf.Array[sf.half, 4].full(i) * sf.Array[sf.half, 4].full(2))[3] == 2 * i,
            ]
            barrier.wait()
            right.append(all(checks[(i + k) % 4]() for k in range(20)))

        threads = [threading.Thread(target=work, args=(i,)) for i in range(6)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(right)
        """,
        SIMDFRAG_CACHE_DIR=str(tmp_path),
        SIMDFRAG_TARGET="scalar",
        SIMDFRAG_NUM_THREADS="3",
    )
    assert (done.stdout, done.stderr) == (f"{[True] * 6}\n", "")


FORKING = """
    import os, sys, threading, time, numpy as np, simdfrag as sf
    x = np.ones(1 << 20, sf.half)

    def works():
        return (sf.kernel(lambda x: x * 3 - x)(x) == 2).all() and sf.sum(x, dtype="f4") == 1 << 20

    def status():
        return os.waitstatus_to_exitcode(os.wait()[1])
"""
FORKING_SETTINGS = {"SIMDFRAG_TARGET": "scalar", "SIMDFRAG_NUM_THREADS": "3"}


@pytest.mark.integration
def test_forks_while_other_threads_start_up_and_call():
    done = run_python(
        FORKING
        + """
    import signal
    right, over = [], threading.Event()

    def call():
        while not over.is_set():
            right.append(works())

    threads = [threading.Thread(target=call) for _ in range(2)]
    [thread.start() for thread in threads]
    for k in range(12):
        while k > 5 and len(right) < k:
            time.sleep(0.001)
        if not os.fork():
            signal.alarm(200)
            os._exit(7 if works() else 1)
        time.sleep(0.001 * k)
    over.set()
    [thread.join() for thread in threads]
    print({status() for _ in range(12)}, set(map(bool, right)))
    """,
        **FORKING_SETTINGS,
    )
    assert done.stdout == "{7} {True}\n", done.stderr


@pytest.mark.wide
def test_a_fork_waits_for_an_import_that_the_child_would_need():
    done = run_python(
        FORKING
        + """
    import importlib.machinery, signal
    create, importing = importlib.machinery.ExtensionFileLoader.create_module, threading.Event()

    def slowly(self, spec):
        importing.set(), time.sleep(0.2)
        return create(self, spec)

    importlib.machinery.ExtensionFileLoader.create_module = slowly
    threading.Thread(target=sf.targets).start()
    importing.wait()
    if not os.fork():
        signal.alarm(60)
        os._exit(7 if works() else 1)
    print(status())
    """,
        **FORKING_SETTINGS,
    )
    assert done.stdout == "7\n", done.stderr


def test_a_fork_while_another_thread_compiles(tmp_path):
    """One child exits as Python does, and one outlives the compile. Neither may disturb it."""
    begun, resume, wrapper = tmp_path / "begun", tmp_path / "resume", tmp_path / "waits"
    wrapper.write_text(
        f"#!/bin/sh\nif mkdir {begun}; then until [ -e {resume} ]; do sleep 0.01; done; fi\n"
        f'echo >> {tmp_path}/runs\nexec {shlex.join(compiler.find())} "$@"\n'
    )
    wrapper.chmod(0o700)
    done = run_python(
        FORKING
        + """
    # More source than a pipe would hold.
    from simdfrag.runtime import compiler
    run = compiler.run
    compiler.run = lambda command, text, *rest: run(command, text + " " * 200_000, *rest)
    right = []
    thread = threading.Thread(target=lambda: right.append(works()))
    thread.start()
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.01)
    if not os.fork():
        sys.exit(7 if works() else 1)
    first, (reading, writing) = status(), os.pipe()
    if not os.fork():
        os.close(writing), os.read(reading, 1), os._exit(7)
    os.mkdir(sys.argv[2])
    thread.join()
    os.close(writing)
    print(*right, first, status())
    """,
        begun,
        resume,
        **FORKING_SETTINGS,
        SIMDFRAG_CACHE_DIR=str(tmp_path / "cache"),
        CC=str(wrapper),
    )
    assert done.stdout.split() == ["True", "7", "7"], done.stderr
    assert (tmp_path / "runs").read_text() == "\n\n"


def sensitive_results():
    """Ops on ties and subnormals, with enough elements for threads."""
    a, b, c = (hard_halves(np.random.default_rng(seed), 1 << 18) for seed in range(3))
    tiny, wide = normal(0, (512, 512), sf.float32) * 2.0**-130, normal(1, (512, 512), sf.float32)
    return lambda: [
        sf.mac(a, b, c),
        sf.mac(a[:-1:2], b[1::2], c[1]),
        sf.multiply(tiny, wide),
        sf.astype(wide, sf.half),
        sf.sum(tiny, axis=1),
        sf.matmul(tiny[:16], wide),
        sf.softmax(wide),
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", built_in_targets())
def test_workers_and_replays_under_the_callers_mode(threads, name, mode):
    call = sensitive_results()
    with sf.target(name):
        threads(1)
        expected = call()
        threads(3)
        before = replays()
        with caller_mode(mode):  # which also checks that the mode is given back
            runs = [call() for _ in range(4)]
    assert replays() >= before + len(expected)
    for results in runs:
        for i, pair in enumerate(zip(results, expected, strict=True)):
            assert_same_bits(*pair, f"result {i}")


@pytest.mark.wide
def test_workers_that_start_under_the_callers_mode():
    """A new thread inherits its maker's mode."""
    done = run_python(
        """
        import sys, numpy as np, simdfrag as sf
        from simdfrag.runtime import native
        x = np.full(1 << 22, 3, np.uint32).view(sf.float32)
        native.extension().lib.sf_leave_default_mode(int(sys.argv[1]))
        for _ in range(9):
            results = sf.add(x, x), sf.sum(x.reshape(-1, 64), 1)
            print(*np.unique(np.concatenate(results).view("u4")))
        """,
        MODES["flush"],
        SIMDFRAG_NUM_THREADS="4",
    )
    assert done.stdout == "6 192\n" * 9, done.stderr


def test_without_a_compiler_built_in_ops_stay_native(tmp_path):
    done = run_python(
        """
        import threading, warnings, numpy as np, simdfrag as sf
        from simdfrag.backends.reference import REFERENCE
        x, interpreted = np.ones((8, 8), sf.half), []
        for name in ("map", "launch"):
            run = getattr(REFERENCE, name)
            setattr(REFERENCE, name, lambda *args, run=run: (interpreted.append(args), run(*args)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for a in (x, x.astype(sf.float32), x.astype(sf.bfloat16)):
                sf.add(a, 1), sf.mac(a, a, a), sf.exp(a), sf.dot(a[0], a[1]), sf.sum(a, 0)
                sf.matmul(a, a), sf.softmax(a), sf.layer_norm(a), sf.attention(a, a, a)
            print(len(interpreted), len(caught))
            barrier, sums = threading.Barrier(4), []

            def work(k):
                barrier.wait()
                sums.append(sf.kernel(lambda x: x * x + k)(x)[0, 0])

            threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            sf.program(lambda x: x.store((0, 0), x.load((0, 0), 8) * 5))[1](x)
            print(len(interpreted), len(caught), sum(sums), x[0, 7], caught[0].message)
        """,
        PATH=str(tmp_path),
        CC="",
        SIMDFRAG_TARGET=built_in_targets()[0],
    )
    assert done.stdout.startswith("0 0\n5 1 10.0 5.0 no C compiler was found"), done.stderr


@pytest.mark.wide
def test_a_kernel_that_nothing_uses_is_unloaded(compiles, monkeypatch, tmp_path):
    def mapped():
        gc.collect()
        lines = Path("/proc/self/maps").read_text().splitlines()
        return len({line.split()[5] for line in lines if str(tmp_path) in line})

    monkeypatch.setattr(loader, "MAX_KEPT", 1)
    x = np.ones(1, sf.half)
    kernels = [sf.kernel(lambda x, *, k=k: x * x + k) for k in range(3)]
    for _ in range(WARM):
        assert [kernel(x)[0] for kernel in kernels] == [1, 2, 3]
        assert mapped() == 3
    del kernels[1:]
    native.calls().forget()
    assert (mapped(), kernels[0](x)[0]) == (2, 1)  # one in use, and the latest


MEASURING = """
    import gc, itertools, os, sys, numpy as np, simdfrag as sf
    x, out, box = np.ones((4, 16), sf.half), np.ones((4, 16), sf.half), [0]
    a, rows = sf.Array[sf.half, 8].full(1), np.ones((4096, 4096), sf.float32)
    kernel = sf.kernel(lambda x, s: x * s + x)
    mutable = sf.kernel(lambda x: x * box[0])
    gathers = lambda x, i: x.store((0, 0), sf.gather(x, i.load(0, 1), lanes=4))

    def replayed(i):
        sf.add(x, x), sf.softmax(x, out=out), sf.sum(x), kernel(x, 1 + i / 1e7)

    def fragments(i):
        (a + a) * a - a

    def shapes(i):
        view = rows[: 1 + i % 7, : 1 + i // 7 % 999 : 1 + i // 6993]
        for _ in range(2):
            sf.add(view, i), sf.sum(view, axis=1, out=np.empty(len(view), sf.float32))

    def definitions(i):
        for _ in range(3):
            sf.kernel(lambda x: x * x - x)(x)
        sf.program(gathers)[1](x, np.zeros(1, sf.int32))

    def captures(i):
        box[0] = i
        with sf.target("reference"):
            mutable(rows[0, :4])

    def highest(numbers):
        # Tables fill and are emptied, so the peaks are compared.
        samples = []
        for i in numbers:
            step(i)
            if i % (len(numbers) // 16) == 0:
                gc.collect()
                pages = int(open("/proc/self/statm").read().split()[1])
                samples.append((sys.getallocatedblocks(), pages * os.sysconf("SC_PAGESIZE")))
        return np.max(samples, axis=0)

    step, warm, count = globals()[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
    first = highest(range(warm))
    print(*highest(range(warm, warm + count)) - first, first[0])
"""


@pytest.mark.integration
@pytest.mark.parametrize(
    ("work", "warm", "count", "blocks"),
    [
        ("replayed", 1000, 250_000, 200),  # of four calls each
        ("fragments", 1000, 350_000, 200),  # of three
        ("shapes", 4096, 12_288, 6000),
        ("definitions", 4096, 4096, 1000),
        ("captures", 1024, 3072, 1000),
    ],
)
def test_memory_stays_flat(work, warm, count, blocks):
    done = run_python(MEASURING, work, warm, count, SIMDFRAG_TARGET=built_in_targets()[0])
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    more_blocks, more_bytes, _ = map(int, done.stdout.split())
    assert more_blocks < blocks
    assert more_bytes < 2 << 20
