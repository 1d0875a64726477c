"""Targets, threads, the compiler and the cache."""

import concurrent.futures
import dataclasses
import threading

import numpy as np
import pytest
from support import assert_same_bits, cached, normal, run_python

import simdfrag as sf
from simdfrag import half
from simdfrag.backends.cpu import loader
from simdfrag.runtime import cache, native, sources
from simdfrag.targets import CPU_TARGETS

X = np.full(3, 3, half)


def fresh_kernel():
    return sf.kernel(lambda x: x * x + x)


def test_targets_end_with_the_portable_ones():
    assert sf.targets()[-2:] == ["scalar", "reference"]


def test_a_target_is_local_to_its_block_and_thread():
    before, seen = sf.current_target(), []
    with sf.target("reference"):
        thread = threading.Thread(target=lambda: seen.append(sf.current_target()))
        thread.start()
        thread.join()
        assert sf.current_target() == "reference"
    assert seen == [before] == [sf.current_target()]


def test_a_target_that_cannot_run_is_refused(monkeypatch):
    absent = dataclasses.replace(CPU_TARGETS["scalar"], name="sve", needs="an SVE CPU")
    monkeypatch.setitem(CPU_TARGETS, "sve", absent)
    with pytest.raises(ValueError, match=r"'sve' needs an SVE CPU.*scalar, reference"):
        sf.target("sve")
    with pytest.raises(ValueError, match="'vax' is unknown"):
        sf.target("vax")


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("SIMDFRAG_TARGET", "scalar", "scalar"),
        ("SIMDFRAG_TARGET", "vax", "ValueError: SIMDFRAG_TARGET 'vax' is unknown"),
        ("SIMDFRAG_NUM_THREADS", "7", " 7"),
        ("SIMDFRAG_NUM_THREADS", "0", "ValueError: SIMDFRAG_NUM_THREADS must be from 1"),
    ],
)
@pytest.mark.wide
def test_environment(variable, value, expected):
    code = "import simdfrag as sf; print(sf.current_target(), sf.get_num_threads())"
    done = run_python(code, **{variable: value})
    assert expected in done.stdout + done.stderr


def test_a_bad_thread_count_is_refused():
    with pytest.raises(ValueError, match="not 0"):
        sf.set_num_threads(0)


def test_large_inputs_start_threads_and_small_ones_do_not():
    done = run_python(
        """
        import os, numpy as np, simdfrag as sf
        def started(call, n):
            before = len(os.listdir("/proc/self/task"))
            call(np.ones(n, sf.half), np.ones(n, sf.half))
            return len(os.listdir("/proc/self/task")) - before
        sf.set_num_threads(3)
        print(started(sf.add, 1000), started(sf.dot, 1000), started(sf.add, 1 << 20))
        sf.set_num_threads(4)
        print(started(sf.dot, 1 << 20))
        """,
        SIMDFRAG_TARGET="scalar",
    )
    assert done.stdout.split() == ["0", "0", "2", "1"], done.stderr


def test_calls_from_many_threads(threads):
    threads(3)
    data = normal(0, (8, 200_000))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: [sf.multiply(x, x) for _ in range(20)][-1], data))
    assert_same_bits(np.stack(results), data * data)


def test_threads_work_after_a_fork():
    done = run_python(
        """
        import os, numpy as np, simdfrag as sf
        sf.set_num_threads(2)
        x = np.ones(1 << 20, sf.half)
        sf.add(x, x)
        if not os.fork():
            right = (sf.add(x, x) == 2).all() and len(os.listdir("/proc/self/task")) == 2
            os._exit(7 if right else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """,
        SIMDFRAG_TARGET="scalar",
    )
    assert done.stdout.split() == ["7"], done.stderr


def test_a_cached_kernel_is_not_compiled_again(compiles):
    assert fresh_kernel()(X)[0] == 12
    loader._loaded.clear()
    assert fresh_kernel()(X)[0] == 12
    assert len(compiles) == len(cached(cache.directory())) == 1


def test_a_damaged_entry_is_rebuilt(compiles):
    fresh_kernel()(X)
    (entry,) = cached(cache.directory())
    damaged = entry.read_bytes()[:1000]
    entry.unlink()  # the loaded copy must stay whole
    entry.write_bytes(damaged)
    loader._loaded.clear()
    assert fresh_kernel()(X)[0] == 12
    assert len(compiles) == 2


def test_a_cache_that_others_can_write_is_not_used(compiles):
    cache.directory().mkdir()
    cache.directory().chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert fresh_kernel()(X)[0] == 12
    assert not list(cache.directory().iterdir())


def test_without_a_compiler_kernels_run_on_the_reference_after_one_warning(compiles, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(RuntimeWarning, match="no-such-compiler.*reference") as caught:
        results = fresh_kernel()(X)[0], sf.kernel(lambda x: x * x - x)(X)[0]
    assert (results, len(caught)) == ((12, 6), 1)


def test_a_failing_compiler_is_reported_and_leaves_nothing(compiles, monkeypatch):
    monkeypatch.setenv("CC", "cc -no-such-flag")
    with pytest.raises(sf.CompileError, match=r"(?s)Set CC.*no-such-flag"):
        fresh_kernel()(X)
    assert not list(cache.directory().iterdir())


def test_fast_math_in_cc_changes_nothing(compiles, monkeypatch):
    monkeypatch.setenv("CC", "cc -ffast-math -ffp-contract=fast")
    tiny = np.array([1, 1e-45], np.float32)
    assert sf.kernel(lambda x, y: (x + y) - y)(tiny, np.float32(2**25)).tolist() == [0, 0]
    assert (tiny * tiny[0])[1] > 0


def test_a_stale_extension_is_noticed(monkeypatch):
    assert native.builtins_are_current()
    monkeypatch.setattr(sources, "generator_stamp", lambda: "edited")
    with pytest.warns(RuntimeWarning, match="stale.*make build"):
        assert not native.builtins_are_current.__wrapped__()
    monkeypatch.setattr(sources, "runtime_stamp", lambda: "edited")
    with pytest.raises(ImportError, match="make build"):
        native.extension.__wrapped__()
