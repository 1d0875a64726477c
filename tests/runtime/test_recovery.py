"""A fault that passes leaves no lasting damage, and a compiler does not outlive its process."""

import contextlib
import errno
import os
import resource
import shlex
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cached, later, only, run_python
from support.replays import WARM, replays

import simdfrag as sf
from simdfrag.backends.cpu import loader, setbacks
from simdfrag.backends.cuda import nvrtc
from simdfrag.backends.reference import REFERENCE
from simdfrag.runtime import cache, compiler, folders, native, notices

X = np.full(3, 3, sf.half)
CC = shlex.join(compiler.find())
OUTPUT = 'for word; do [ "$last" = -o ] && out=$word; last=$word; done'


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spare").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spare"))
    monkeypatch.setattr(folders, "SYSTEM_TEMPORARIES", ())
    monkeypatch.setattr(notices, "_given", {})


@pytest.fixture
def kernel(compiles):
    return sf.kernel(lambda x: x * x + 2)


@pytest.fixture
def use_compiler(monkeypatch):
    def use(text):
        Path("wrapper").write_text(f"#!/bin/sh\n{OUTPUT}\n{text}\n")
        Path("wrapper").chmod(0o700)
        monkeypatch.setenv("CC", str(Path("wrapper").absolute()))

    return use


@pytest.fixture
def assert_recovered(monkeypatch):
    """The next call is native, later ones are replayed, and the cache holds just their code."""

    def check(kernel):
        with monkeypatch.context() as patch:
            patch.setattr(REFERENCE, "map", lambda *_: pytest.fail("it ran on the reference"))
            before = replays()
            assert [kernel(X)[0] for _ in range(WARM)] == [11] * WARM
            assert replays() > before
        (entry,) = cached(cache.directory())
        assert native.load(entry, loader.ENTRY)
        assert not os.listdir("spare")

    return check


def once(text):
    return f'[ -e done ] && exec {CC} "$@"\n: > done\n{text}'


JUNK = {
    "text": 'echo junk > "$out"',
    "truncated": f'{CC} "$@" && truncate -s 5000 "$out"',
    "empty": ': > "$out"',
    "another library": f'echo "int other;" | {CC} -shared -x c - -o "$out"',
}


@pytest.mark.parametrize("junk", only(["truncated"], JUNK))
def test_junk_from_the_compiler_is_built_again(kernel, use_compiler, assert_recovered, junk):
    use_compiler(once(JUNK[junk]))
    assert_recovered(kernel)


def test_junk_that_an_earlier_process_cached_is_built_again():
    name = cache.entry_name("so", "junk")

    def use(path):
        if path.read_bytes().startswith(b"junk"):
            raise OSError("invalid ELF header")
        return path

    path = cache.fetch(name, lambda draft: draft.write_text("junk"))
    assert cache.load(name, lambda draft: draft.write_text("code"), use) == path
    cache.discard(name)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('echo part > "$out"; kill -9 $$', r"ended by signal 9 \(Killed"),
        later("kill -9 0", "ended by signal 9"),
        later("echo 'cc1: out of memory'; exit 4", "out of memory"),
    ],
)
def test_a_compiler_that_fails_for_a_while(kernel, use_compiler, assert_recovered, text, words):
    use_compiler(f'[ -e done ] && exec {CC} "$@"\n{text}')
    for _ in range(WARM):
        with pytest.raises(sf.CompileError, match=words):
            kernel(X)
    Path("done").touch()
    assert_recovered(kernel)


@contextlib.contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextlib.contextmanager
def free_descriptors(count):
    with limited(resource.RLIMIT_NOFILE, 256), contextlib.ExitStack() as stack:
        held = []
        stack.callback(lambda: [*map(os.close, held)])
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(held.pop())
        yield


@contextlib.contextmanager
def failing(owner, name, number):
    def fail(*args, **keywords):
        raise OSError(number, os.strerror(number))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, fail)
        yield


FAULTS = {
    "no descriptor": (lambda: free_descriptors(0), "just now.*Too many open files"),
    "no process": (lambda: failing(os, "posix_spawn", errno.EAGAIN), "just now.*unavailable"),
    "no memory": (lambda: failing(os, "posix_spawn", errno.ENOMEM), "just now.*memory"),
    "no room": (lambda: limited(resource.RLIMIT_FSIZE, 0), "any temporary folder.*too large"),
    "read-only": (lambda: failing(Path, "mkdir", errno.EROFS), "any temporary folder.*Read-only"),
    "no dlopen": (lambda: failing(native, "load", errno.EMFILE), "just now"),
}


@pytest.mark.parametrize("fault", only(["no descriptor", "no process"], FAULTS))
def test_the_call_after_a_fault_is_native(kernel, assert_recovered, fault):
    with sf.target("reference"):
        kernel(X)  # for the imports
    kernel.source(X), loader.sources.header_stamp(), native.builtins_are_current()
    during, words = FAULTS[fault]
    with pytest.warns(RuntimeWarning, match=words) as caught, during():
        results = [kernel(X)[0] for _ in range(WARM)]
    assert (results, len(caught)) == ([11] * WARM, 1)
    assert_recovered(kernel)


@pytest.mark.wide
@pytest.mark.parametrize("free", range(4))
def test_a_process_whose_first_calls_lack_descriptors(tmp_path, free):
    done = run_python(
        """
        import contextlib, os, resource, sys, warnings, numpy as np, simdfrag as sf
        from simdfrag.backends.reference import REFERENCE
        from simdfrag.runtime import native
        x, kernel, held = np.ones(3, sf.half), sf.kernel(lambda x: x * x + 2), []
        calls = [lambda: kernel(x)[0], lambda: sf.sum(x), lambda: sf.add(x, 2)[0]]
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(int(sys.argv[1])):
            os.close(held.pop())
        with warnings.catch_warnings(record=True):
            for call in calls * 3:
                with contextlib.suppress(OSError, sf.CompileError):
                    assert call() == 3
        [*map(os.close, held)]
        REFERENCE.map = REFERENCE.launch = None
        assert [call() for call in calls * 3] == [3] * 9
        before = native.calls().counts()[1]
        [call() for call in calls]
        print(native.calls().counts()[1] - before, native.builtins_are_current())
        """,
        free,
        SIMDFRAG_CACHE_DIR=str(tmp_path / "cache"),
    )
    assert (done.stdout, done.stderr) == ("3 True\n", "")
    assert len(cache.entries(tmp_path / "cache")) == 1


def test_a_cache_that_was_unusable_for_a_moment_is_used_again(monkeypatch):
    monkeypatch.setenv("SIMDFRAG_CACHE_DIR", "cache")
    monkeypatch.setattr(cache, "REST_SECONDS", 1000)

    def is_cached(label, fault=None):
        def build(draft):
            if fault and cache.directory() in draft.parents:
                raise OSError(fault, os.strerror(fault))
            draft.write_text(label)

        return cache.load(cache.entry_name("so", label), build, Path.absolute).exists()

    Path("cache").touch()
    with pytest.warns(RuntimeWarning, match="cannot cache"):
        assert not is_cached("a")
    Path("cache").unlink()
    assert is_cached("a")
    # A folder that wasted a build gets a rest, in which it still serves what it has.
    assert [is_cached("b", errno.ENOSPC), is_cached("b"), is_cached("a")] == [False, False, True]
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 1000)
    assert is_cached("b")


def test_a_missing_compiler_is_looked_for_only_now_and_then(kernel, assert_recovered, monkeypatch):
    found, searches, clock = [None], [], [0]
    monkeypatch.setattr(compiler, "find", lambda: searches.append(1) or found[0])
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with pytest.warns(RuntimeWarning, match="reference"):
        results = [kernel(X)[0] for _ in range(20)]
    assert (results, len(searches)) == ([11] * 20, 1)
    monkeypatch.setenv("CC", CC)
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        kernel(X), kernel(X)
    assert len(searches) == 2
    found[0], clock[0] = shlex.split(CC), setbacks.SEARCH_SECONDS
    assert_recovered(kernel)


def test_a_compiler_that_only_writes_junk_is_not_run_on_every_call(
    kernel, compiles, use_compiler, monkeypatch
):
    use_compiler(JUNK["text"])
    monkeypatch.setattr(time, "monotonic", lambda: len(compiles))  # a second for each
    with pytest.warns(RuntimeWarning, match="too short.*reference"):
        assert [kernel(X)[0] for _ in range(20)] == [11] * 20
    assert (len(compiles), os.listdir(cache.directory())) == (2 * (cache.ATTEMPTS + 1), [])


def test_a_cubin_that_the_driver_refuses_is_built_again(emulated_gpu, monkeypatch):
    x, kernel = sf.cuda.to_device(X), sf.kernel(lambda x: x * x + 2.0625)
    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "compile_cubin", lambda text, arch: b"junk" * 99)
        patch.setattr(nvrtc, "OPTIONS", options := (*nvrtc.OPTIONS, f"-DNEW_ENTRY={os.getpid()}"))
        with pytest.raises(sf.cuda.CudaError, match="cuModuleLoadData"):
            kernel(x)
    monkeypatch.setattr(nvrtc, "OPTIONS", options)
    assert kernel(x).numpy()[0] == 11.0625


@pytest.mark.wide
def test_nvrtc_recovers_from_a_lack_of_descriptors():
    source = '#include "simd_sm60.cu"\nextern "C" __global__ void f() {}'
    nvrtc.load()
    with free_descriptors(0), pytest.raises((sf.CompileError, sf.cuda.CudaError)):
        nvrtc.compile_cubin(source, 75)
    assert nvrtc.compile_cubin(source, 75).startswith(b"\x7fELF")


def is_running(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


HANGS = 'trap "" INT TERM HUP\nsleep 120 &\necho $$ $! > note~\nmv note~ note\nwait'
PRELUDE = """
import concurrent.futures, os, signal, sys, threading, time, numpy as np, simdfrag as sf
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
def work(): print(sf.kernel(lambda x: x * x + 2)(np.ones(1, sf.half))[0])
"""
CALLERS = {
    "main": "work()",
    "daemon": "threading.Thread(target=work, daemon=True).start(); time.sleep(120)",
    "thread": "threading.Thread(target=work).start(); time.sleep(120)",
    "pool": "with concurrent.futures.ThreadPoolExecutor() as pool: pool.submit(work).result()",
    "forked": """
threading.Thread(target=work).start()
while not os.path.exists("begun"): time.sleep(0.01)
if not os.fork(): os.rename("begun", "ready"), sys.stdin.read(), os._exit(0)
time.sleep(120)""",
}


@contextlib.contextmanager
def python(code):
    """A process in a group of its own, as a shell would start it."""
    variables = {"PYTHONPATH": str(ROOT), "SIMDFRAG_CACHE_DIR": "cache"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", PRELUDE + code]
    with subprocess.Popen(
        command, env=os.environ | variables, start_new_session=True, **pipes
    ) as p:
        try:
            yield p
        finally:
            p.kill()


@pytest.mark.parametrize(
    ("caller", "send", "number"),
    [
        ("main", os.kill, signal.SIGTERM),
        later("main", os.killpg, signal.SIGKILL),
        later("thread", os.kill, signal.SIGHUP),
        later("forked", os.kill, signal.SIGKILL),
        later("daemon", os.kill, signal.SIGINT),
        later("thread", os.kill, signal.SIGINT),
        later("pool", os.killpg, signal.SIGINT),
    ],
)
def test_a_compiler_that_hangs_ends_with_python(use_compiler, caller, send, number):
    use_compiler(HANGS.replace("wait", ": > begun\nwait"))
    with python(CALLERS[caller]) as process:
        wait_until(Path("ready" if caller == "forked" else "begun").exists)
        processes = Path("note").read_text().split()
        assert all(map(is_running, processes))
        send(process.pid, number)
        assert process.wait(60) == -number
        wait_until(lambda: not any(map(is_running, processes)))


@pytest.mark.wide
def test_a_program_that_handles_ctrl_c_finishes_its_compile(use_compiler):
    use_compiler(f': > begun\nuntil [ -e handled ]; do sleep 0.01; done\nexec {CC} "$@"')
    handler = "signal.signal(signal.SIGINT, lambda *_: os.makedirs('handled', exist_ok=True))\n"
    with python(handler + CALLERS["pool"]) as process:
        wait_until(Path("begun").exists)
        # Python sleeps through a signal that comes just as its main thread begins to wait.
        wait_until(lambda: Path("handled").exists() or os.killpg(process.pid, signal.SIGINT))
        assert process.communicate(timeout=60) == (b"3.0\n", b"")


@pytest.mark.parametrize("on_main", [True, False])
def test_a_compile_leaves_only_what_its_wrapper_meant_to(use_compiler, on_main):
    use_compiler('sleep 120 &\necho $! > server\n: > "$out"')
    seen = []

    def work():
        children = Path(f"/proc/self/task/{threading.get_native_id()}/children")
        seen.append((children.read_text(), os.listdir("/proc/self/fd")))
        compiler.run(compiler.find(), "", Path("output"), [])
        seen.append((children.read_text(), os.listdir("/proc/self/fd")))

    thread = threading.Thread(target=work)
    work() if on_main else (thread.start(), thread.join())
    server = int(Path("server").read_text())
    assert is_running(server)
    os.kill(server, signal.SIGKILL)
    assert seen[0] == seen[1]
