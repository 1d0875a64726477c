"""The kernel cache: its key, what it trusts, its faults, its size and its command."""

import contextlib
import errno
import hashlib
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cached, run_python

import simdfrag as sf
from simdfrag.backends.cpu import loader
from simdfrag.backends.cuda import loader as cuda_loader
from simdfrag.backends.cuda import nvrtc
from simdfrag.cli import main as cli
from simdfrag.runtime import cache, compiler, folders, native, sources
from simdfrag.targets import CPU_TARGETS

X = np.full(3, 3, sf.half)
CC = shlex.join(compiler.find())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The cache, which does not exist yet. The only temporary folder is `spare`, beside it."""
    (tmp_path / "spare").mkdir()
    monkeypatch.setenv("SIMDFRAG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SIMDFRAG_CACHE_SIZE", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spare"))
    monkeypatch.setattr(folders, "SYSTEM_TEMPORARIES", ())
    yield tmp_path / "cache"
    assert not os.listdir(tmp_path / "spare")


def run_kernels(count=1):
    """As a new process would."""
    loader._loaded.clear()
    for k in range(count):
        assert sf.kernel(lambda x, *, k: x * x + k)(X, k=k + 5)[0] == 14 + k


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return str(path)


def fetch(label, size=0):
    """An entry that starts with its label, and whether it had to be built."""
    built = []

    def build(path):
        built.append(path.write_bytes(label.encode().ljust(size)))

    path, content = cache.load(cache.entry_name("so", label), build, lambda p: (p, p.read_bytes()))
    assert content.rstrip() == label.encode()
    return path, bool(built)


def one_warning(pattern, call):
    with pytest.warns(RuntimeWarning, match=pattern) as caught:
        call()
    assert len(caught) == 1


def test_the_key_covers_all_that_makes_the_code(compiles, monkeypatch, tmp_path):
    monkeypatch.setattr(
        compiler, "run", lambda _, text, to, __: (compiles.append(text), to.touch())
    )
    monkeypatch.setattr(native, "load", lambda *args: "an address")
    target, text, options = CPU_TARGETS["scalar"], ["int f;"], tmp_path / "options"
    options.write_text("-g")
    script(tmp_path / "hidden" / "gcc-99", "")
    script(tmp_path / "late" / "cc", "")
    wrapper = script(tmp_path / "wrapper", f'exec {tmp_path}/hidden/gcc-99 "$@"')
    changes = {
        "nothing yet": lambda: None,
        "the source": lambda: text.append("int g;"),
        "the headers": lambda: monkeypatch.setattr(sources, "header_stamp", lambda: "edited"),
        "our flags": lambda: monkeypatch.setattr(compiler, "FLAGS", (*compiler.FLAGS, "-g")),
        "the flags in CC": lambda: monkeypatch.setenv("CC", f"{CC} -march=native"),
        "the CPU": lambda: monkeypatch.setattr(native, "cpu_features", lambda: "another"),
        "the compiler": lambda: monkeypatch.setenv("CC", f"{wrapper} @{options}"),
        "a file of options": lambda: options.write_text("-g3"),
        "the wrapper": lambda: script(Path(wrapper), f'{tmp_path}/hidden/gcc-99 "$@"'),
        "what it wraps": lambda: script(tmp_path / "hidden" / "gcc-99", "# upgraded"),
        "a compiler on the path": lambda: monkeypatch.setenv("PATH", f"{tmp_path}/late", ":"),
        "its version": lambda: script(tmp_path / "late" / "cc", "# upgraded"),
        "the include path": lambda: monkeypatch.setenv("CPATH", str(tmp_path)),
        "the compiler's passes": lambda: monkeypatch.setenv("COMPILER_PATH", str(tmp_path)),
    }
    for count, (name, change) in enumerate(changes.items(), 1):
        change()
        for _ in range(2):
            loader._compile("".join(text), target)
            assert len(compiles) == count, name


def test_every_core_describes_the_cpu_alike():
    cores, seen = os.sched_getaffinity(0), set()
    try:
        for core in cores:
            os.sched_setaffinity(0, {core})
            seen.add(native.cpu_features.__wrapped__())
    finally:
        os.sched_setaffinity(0, cores)
    assert seen == {native.cpu_features()}


def test_all_that_is_made_is_private_under_any_umask(compiles, monkeypatch, folder):
    monkeypatch.setenv("SIMDFRAG_CACHE_DIR", str(folder / "deeper"))
    before = os.umask(0)
    try:
        run_kernels()
    finally:
        os.umask(before)
    modes = [path.stat().st_mode & 0o777 for path in (folder, *sorted(folder.rglob("*")))]
    assert modes == [0o700, 0o700, 0o700, 0o600]


@pytest.mark.parametrize(
    ("where", "mode", "trusted"),
    [
        ("parent/cache", 0o755, True),
        ("parent/cache", 0o770, False),
        ("parent/cache", 0o1777, False),
        ("parent", 0o777, False),
        ("parent", 0o1777, True),
    ],
)
@pytest.mark.parametrize("linked", [False, True])
def test_which_folders_are_trusted(tmp_path, monkeypatch, where, mode, trusted, linked):
    real = tmp_path / "parent" / "cache"
    (tmp_path / "link").symlink_to(real)
    monkeypatch.setenv("SIMDFRAG_CACHE_DIR", str(tmp_path / "link" if linked else real))
    path, _ = fetch("a")
    (tmp_path / where).chmod(mode)
    if trusted:
        assert fetch("a") == (path, False)
    else:
        results = []
        one_warning("other users can write", lambda: results.extend(map(fetch, "ab")))
        assert [(real in p.parents, built) for p, built in results] == [(False, True)] * 2
    assert cached(real) == [path]


def test_what_another_user_owns_is_not_trusted(folder, monkeypatch):
    path, _ = fetch("a")
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert not cache._is_sound(path)
    with pytest.raises(PermissionError, match="other users"):
        folders.private(folder)


def replace_with_folder(path, other):
    path.unlink()
    (path / "inside").mkdir(parents=True)


def replace_with_link(path, other):
    elsewhere = path.rename(path.parent.parent / path.name)
    path.symlink_to(elsewhere)


def seal_of(path):
    (seal,) = path.parent.glob(f"{path.name}.*")
    return seal


def replace_with_sealed_copy(path, other):
    shutil.copy(other, path)
    shutil.copy(seal_of(other), f"{path}{seal_of(other).suffix}")


def rewrite_as_version_0_1(path, other):
    """Its entries ended with their digest."""
    seal_of(path).unlink()
    path.write_bytes(b"a" + hashlib.sha256(path.name.encode() + b"\0a").digest())


DAMAGE = {
    "no seal": lambda path, other: seal_of(path).unlink(),
    "only a seal": lambda path, other: path.unlink(),
    "another entry and its seal": replace_with_sealed_copy,
    "an older format": rewrite_as_version_0_1,
    "empty": lambda path, other: path.write_bytes(b""),
    "truncated": lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
    "one byte": lambda path, other: path.write_bytes(b"A" + path.read_bytes()[1:]),
    "another entry": lambda path, other: shutil.copy(other, path),
    "a folder": replace_with_folder,
    "a pipe": lambda path, other: (path.unlink(), os.mkfifo(path)),
    "a link": replace_with_link,
    "writable by others": lambda path, other: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(damage):
    path, _ = fetch("a")
    DAMAGE[damage](path, fetch("b")[0])
    assert [fetch("a"), fetch("a")] == [(path, True), (path, False)]


def test_an_entry_is_what_the_compiler_wrote(compiles, folder, monkeypatch):
    def run(command, text, output, options, real=compiler.run):
        real(command, text, output, options)
        written.append(output.read_bytes())

    written = []
    monkeypatch.setattr(compiler, "run", run)
    run_kernels()
    assert [path.read_bytes() for path in cached(folder)] == written


@pytest.mark.parametrize("step", ["replace", "touch"])
def test_a_rival_may_publish_other_bytes_at_any_step(folder, monkeypatch, step):
    name, real = cache.entry_name("so", "a"), getattr(Path, step)

    def after_the_rival(*args):
        patch.undo()
        cache.fetch(name, lambda draft: draft.write_text("theirs"))
        return real(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Path, step, after_the_rival)
        path = cache.fetch(name, lambda draft: draft.write_text("ours"))
    assert cached(folder) == [path]
    assert path.read_text() == {"replace": "ours", "touch": "theirs"}[step]
    cache.discard(name)
    assert not os.listdir(folder)


def test_an_unreadable_entry_is_replaced(monkeypatch):
    path, _ = fetch("a")
    inode, read = path.stat().st_ino, Path.read_bytes

    def failing(self):  # no mode keeps root out
        if self.stat().st_ino == inode:
            raise OSError(errno.EIO, "Input/output error")
        return read(self)

    monkeypatch.setattr(Path, "read_bytes", failing)
    assert fetch("a") == (path, True)


def test_nothing_has_the_entrys_name_until_it_is_whole(folder):
    name = cache.entry_name("so", "a")

    def build(draft):
        draft.write_text("half")
        assert not (folder / name).exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fetch(name, build)
    assert not os.listdir(folder)


def test_a_folder_that_cannot_be_made_falls_back(compiles, folder):
    folder.write_text("a file")
    one_warning("cannot cache.*not a folder", lambda: run_kernels(2))
    assert len(compiles) == 2


@pytest.mark.parametrize("complaint", ["No space left on device", "Disk quota exceeded"])
def test_a_compiler_that_fills_the_disk_falls_back(compiles, folder, monkeypatch, complaint):
    text = f'case $TMPDIR in {folder}/*) echo "as: {complaint}" >&2; exit 1;; esac\nexec {CC} "$@"'
    monkeypatch.setenv("CC", script(folder.parent / "filling", text))
    one_warning(f"cannot cache.*{complaint}", lambda: run_kernels(2))
    assert (len(compiles), os.listdir(folder)) == (3, [])


def test_a_folder_that_may_not_hold_code_falls_back(compiles, folder, monkeypatch):
    def load(path, symbol, real=native.load):
        if folder in path.parents:
            raise OSError(f"{path}: failed to map segment from shared object")
        return real(path, symbol)

    monkeypatch.setattr(native, "load", load)
    one_warning("cannot cache.*failed to map", lambda: run_kernels(2))
    assert len(compiles) == 3


@pytest.mark.parametrize("room", [0, 3000])  # for nothing, or for the source alone
def test_when_every_write_fails_the_reference_runs(compiles, folder, room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        one_warning("any temporary folder.*too large.*reference", lambda: run_kernels(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not os.listdir(folder)
    run_kernels()
    assert len(cached(folder)) == 1


def test_a_cubin_needs_no_folder(folder, monkeypatch):
    folder.write_text("a file")
    monkeypatch.delenv("TMPDIR")
    monkeypatch.setattr(nvrtc, "version", lambda arch: (12, 0))
    monkeypatch.setattr(nvrtc, "compile_cubin", lambda text, arch: text.encode())
    images = []
    one_warning("only in memory", lambda: images.extend(cuda_loader.cubin(t, 60) for t in "ab"))
    assert images == [b"a", b"b"]


def test_the_cache_may_be_deleted_during_a_compile(compiles, folder, monkeypatch):
    mark = folder.parent / "deleted"
    text = f'[ -e {mark} ] || {{ : > {mark}; rm -r {folder}; }}\nexec {CC} "$@"'
    monkeypatch.setenv("CC", script(folder.parent / "deleting", text))
    run_kernels()
    assert (len(compiles), len(cached(folder))) == (2, 1)


def test_an_entry_may_be_evicted_just_before_it_is_loaded(compiles, folder, monkeypatch):
    def load(path, symbol, real=native.load):
        if len(compiles) == 1:
            path.unlink()
        return real(path, symbol)

    monkeypatch.setattr(native, "load", load)
    run_kernels()
    assert (len(compiles), len(cached(folder))) == (2, 1)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("cc 'open", "no command"), ("{}", "cannot run the C compiler"), ("true", "wrote nothing")],
)
def test_a_broken_compiler_is_not_taken_for_a_broken_disk(
    compiles, folder, monkeypatch, setting, message
):
    (folder.parent / "junk").write_bytes(b"\0junk")
    (folder.parent / "junk").chmod(0o700)
    monkeypatch.setenv("CC", setting.format(folder.parent / "junk"))
    with pytest.raises(sf.CompileError, match=message):
        run_kernels()


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setenv("SIMDFRAG_CACHE_SIZE", "3.5K")
    paths = {label: fetch(label, 1000)[0] for label in "abc"}
    for moment, path in enumerate(paths.values()):
        os.utime(path, (moment, moment))
    assert fetch("a") == (paths["a"], False)
    assert {fetch("d", 1000)[0], paths["a"], paths["c"]} == set(cached(folder))
    assert [fetch("larger than the limit", 9000)[0]] == cached(folder)


def test_the_size_stays_bounded_without_measuring_each_time(folder, monkeypatch):
    monkeypatch.setenv("SIMDFRAG_CACHE_SIZE", "16000")
    measured, entries = [], cache.entries
    monkeypatch.setattr(cache, "entries", lambda path: (measured.append(path), entries(path))[1])
    for i in range(300):
        fetch(str(i), 100)
        assert min(i + 1, 150) <= len(os.listdir(folder)) / 2 <= 160
    assert not any(fetch(path.read_text().strip())[1] for path in cached(folder))
    assert len(measured) < 40


@pytest.mark.parametrize(
    ("text", "size"), [("0", 0), ("77", 77), ("2k", 2048), ("1.5 MiB", 3 << 19), ("2GB", 2 << 30)]
)
def test_sizes(monkeypatch, text, size):
    monkeypatch.setenv("SIMDFRAG_CACHE_SIZE", text)
    assert cache.limit() == size


@pytest.mark.parametrize("text", ["-1", "lots", "1e9", "5X"])
def test_a_bad_size_is_refused(monkeypatch, folder, text):
    monkeypatch.setenv("SIMDFRAG_CACHE_SIZE", text)
    with pytest.raises(ValueError, match="SIMDFRAG_CACHE_SIZE must be a size"):
        fetch("a")
    assert not folder.exists()


def belongings(folder):
    """Old files of the user's, some of which look like entries."""
    names = ["notes.txt", "a" * 40 + ".so", "simdfrag-1.so", "simdfrag-building-site/plan"]
    names += [f"simdfrag-{'d' * 40}.so.backup", f"notes.{'e' * 64}"]
    paths = [folder / name for name in (*names, f"simdfrag-{'b' * 40}.so/thesis")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (folder / f"simdfrag-building-{'c' * 16}").symlink_to(paths[3].parent)
    for path in folder.iterdir():
        os.utime(path, (0, 0), follow_symlinks=False)
    return paths


def test_eviction_takes_abandoned_builds_and_nothing_of_the_users(folder, monkeypatch):
    folder.mkdir(0o700)
    paths = belongings(folder)
    monkeypatch.setenv("SIMDFRAG_CACHE_SIZE", "0")
    with folders.working(folder) as old, folders.working(folder) as live:
        (old / "draft").touch()
        os.utime(old, (0, time.time() - 2 * cache.ABANDONED_SECONDS))
        fetch("a")
        assert (old.exists(), live.exists()) == (False, True)
    assert {path.read_text() for path in paths} == {"mine"}


@pytest.mark.parametrize("word", ["clear", "--clear"])
def test_the_command_shows_and_clears(folder, capsys, word):
    def output(*words):
        assert cli.main(["cache", *words]) == 0
        return " ".join(capsys.readouterr().out.split())

    assert output() == f"folder {folder} holds 0 entries, 0.0 MiB limit 256.0 MiB"
    assert (output(word), folder.exists()) == (f"removed 0 entries, 0.0 MiB from {folder}", False)
    made = [fetch(label, 1 << 20)[0] for label in "ab"]
    paths = belongings(folder)
    assert "holds 2 entries, 2.0 MiB" in output()
    assert "removed 2 entries, 2.0 MiB" in output(word)
    assert not any([*folder.glob(f"{path.name}*")] for path in made)
    assert {path.read_text() for path in paths} == {"mine"}
    folder.chmod(0o777)
    assert "nothing that is used: other users can write to it" in output()


@pytest.mark.parametrize("name", ["-o x", "@a b'c\"d;$(touch e)%s\\", "caf\u00e9\udcff\n,-Wl"])
def test_the_folders_name_is_only_a_name(compiles, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMDFRAG_CACHE_DIR", name)
    run_kernels()
    assert (sorted(os.listdir()), len(cached(Path(name)))) == (sorted([name, "spare"]), 1)


def test_no_name_reaches_the_source_or_the_command(compiles, folder, monkeypatch):
    log = folder.parent / "words"
    monkeypatch.setenv("CC", script(folder.parent / "logs", f'echo "$@" >> {log}\nexec {CC} "$@"'))
    text = (
        "def {f}({x}, {y}, *, {k}):\n"
        "    {y}.store(0, sf.gather({x}, sf.Array[sf.int32, 1]([1]), lanes=2)[0] * 3)  # {k}"
    )
    plain, odd = (
        {"f": "f", "x": "x", "y": "y", "k": "k"},
        {"f": "main", "x": "int", "y": "marker_\u00e9", "k": "asm"},
    )
    for names, file in ((plain, "plain.py"), (odd, '-marker"*/\n#error \\')):
        space, out = {"sf": sf}, np.zeros(2, sf.half)
        exec(compile(text.format(**names), file, "exec"), space)
        loader._loaded.clear()
        cache.clear()
        sf.program(space[names["f"]])[1](np.ones((2, 2), sf.half), out, **{names["k"]: file})
        assert out.tolist() == [3, 3]
    first, second = re.sub(r"building-\w+", "", log.read_text()).splitlines()
    assert (compiles[0], first) == (compiles[1], second)


RACER = """
import sys, numpy as np, simdfrag as sf
print(flush=True)
sys.stdin.read()
x = np.arange(40, dtype=sf.half)
for k in (3, 4, 5):
    assert (sf.kernel(lambda x, *, k: x * x + k)(x, k=k) == x * x + k).all()
print("right")
"""


@pytest.mark.integration
@pytest.mark.parametrize(("size", "kept"), [("1G", {3}), ("0", {0, 1})])
def test_eight_processes_race_on_an_empty_cache(folder, size, kept):
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "SIMDFRAG_CACHE_SIZE": size}
    variables["SIMDFRAG_TARGET"] = "scalar"
    # With no room, they evict each other's entries so fast that one may give the cache up.
    command = [sys.executable, "-Werror", *["-Wignore:cannot cache"] * (size == "0"), "-c", RACER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": variables, "text": True}
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(8)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.close()
        assert [racer.stdout.read() for racer in racers] == ["right\n"] * 8
    # An eviction may take the seal of an entry that is being published again.
    assert len(cache.entries(folder) if size == "0" else cached(folder)) in kept


def test_a_process_that_ignores_its_children_can_compile():
    done = run_python(
        """
        import signal, numpy as np, simdfrag as sf
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print(sf.kernel(lambda x: x * x - 2)(np.full(1, 3, sf.half))[0])
        """,
        SIMDFRAG_TARGET="scalar",
    )
    assert (done.stdout, done.stderr) == ("7.0\n", "")
