"""Ctrl-C, and other signal handlers, in the middle of a call or a compile."""

import contextlib
import functools
import os
import shlex
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same_bits, normal, only, run_python
from support.interrupts import BRIEF, ENDLESS, GRID, count_up, ctrl_c
from support.modes import MODES, caller_mode
from support.replays import WARM, ordinary, replays

import simdfrag as sf
from simdfrag.replay.plan import Plan
from simdfrag.runtime import cache, compiler, interrupts, native
from simdfrag.tensor import shapes

PATHS = ["ordinary", "replayed"]


@sf.program
def fill_a_large_arena(out):
    kept = sf.scratch(sf.int64, 1 << 17)
    kept[out[0]] = 7
    out[0] = kept[0]


@sf.kernel
def tangle(x):
    for _ in range(6):
        x = sf.tanh(x) + 1
    return x


@pytest.fixture(autouse=True)
def surroundings():
    native.calls().forget()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with sf.target("scalar"):
        yield
    left = signal.signal(signal.SIGINT, before)
    assert not isinstance(left, interrupts._Deferral)


@pytest.fixture(params=[1, 3], ids=["alone", "shared"])
def any_threads(request, threads):
    threads(request.param)


@contextlib.contextmanager
def by_way_of(path, rehearsal):
    """The block's call takes this path. `rehearsal` has its signature."""
    for _ in range(3 if path == "replayed" else 1):
        rehearsal()
    before = replays()
    with ordinary() if path == "ordinary" else contextlib.nullcontext():
        yield
    assert (replays() > before) == (path == "replayed")


def counted_interrupts():
    seen = []

    def handler(number, frame):
        seen.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handler)
    return seen


@pytest.mark.parametrize("path", PATHS)
def test_a_program_stops_between_instances(any_threads, path):
    steps, out = np.zeros(1, np.int64), np.zeros(GRID, np.int64)
    with by_way_of(path, lambda: count_up[GRID](steps, out=out)):
        steps[0], out[:] = ENDLESS, 0
        with pytest.raises(KeyboardInterrupt), ctrl_c(out.any):
            count_up[GRID](steps, out=out)
    done = np.flatnonzero(out)
    assert 0 < len(done) < GRID // 8
    assert (out[done] == ENDLESS + done).all()
    steps[0] = 5
    count_up[GRID](steps, out=out)
    assert (out == 5 + np.arange(GRID)).all()


@sf.program
def spin(steps, out, *, form):
    """One instance, which says that it has begun and then takes as long as `steps` says."""
    out[0] = 1
    total = sf.Carry(sf.float64(0))

    def step():
        total.value = total.value + 1.0

    def loop(count, body):
        for _ in sf.range(count):
            body()

    if form == "flat":
        loop(steps[0], step)
    elif form == "short inner loops":
        loop(steps[0], lambda: loop(sf.minimum(steps[0], 100), step))
    elif form == "inner loops of unknown length":
        loop(steps[0], lambda: loop(steps[1], step))
    else:  # each of these loops is short
        with sf.when(steps[0] > 9):
            functools.reduce(lambda body, _: lambda: loop(16, body), range(10), step)()
    out[1] = total.value.astype(sf.int64) + 1


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "form",
    only(["flat"], ["flat", "short inner loops", "inner loops of unknown length", "a deep nest"]),
)
def test_a_long_instance_is_cut_short(path, form):
    """To the end, each would take most of an hour."""
    steps, out = np.array([0, 3]), np.zeros(2, np.int64)
    with by_way_of(path, lambda: spin[1](steps, out=out, form=form)):
        steps[0], out[:] = 1 << 41, 0
        with pytest.raises(KeyboardInterrupt), ctrl_c(out.any):
            spin[1](steps, out=out, form=form)
    assert out.tolist() == [1, 0]
    steps[0] = 0
    spin[1](steps, out=out, form=form)
    assert out.tolist() == [1, 1]


def test_the_long_instances_of_workers_are_cut_short(threads):
    threads(3)
    steps, out = np.array([1 << 41, 0]), np.zeros(1 << 17, np.int64)  # large, so shared at once
    with pytest.raises(KeyboardInterrupt), ctrl_c(out[:1].any):
        spin[3](steps, out=out, form="flat")
    assert not out[1]


def test_a_handler_that_returns_leaves_a_long_instance_whole():
    steps, out, seen = np.array([1 << 27, 0]), np.zeros(2, np.int64), []
    inner = np.zeros(1, np.int64)
    fill_a_large_arena[1](inner)
    signal.signal(signal.SIGINT, lambda *_: (seen.append(out[1]), fill_a_large_arena[1](inner)))
    while 0 not in seen:  # until a signal has come in the middle
        out[:] = 0
        with ctrl_c(out.any):
            spin[1](steps, out=out, form="flat")
        assert out[1] == steps[0] + 1
        steps *= 2
        assert steps[0] < 1 << 32


def test_only_a_loop_that_may_be_long_pays_for_polls():
    steps = np.zeros(2, np.int64)
    for form, payments in ("short inner loops", 1), ("inner loops of unknown length", 2):
        assert spin.source(steps, out=steps.copy(), form=form).count("sf_spend") == payments


@pytest.mark.integration
@pytest.mark.parametrize("op", ["matmul", "kernel"])
def test_an_op_that_makes_its_own_result_stops(any_threads, monkeypatch, op):
    """To the end, these would take minutes. Untouched pages of a result cost nothing."""
    a = np.broadcast_to(sf.half(1), (1 << 14, 1 << 10))
    call = {"matmul": lambda a: sf.matmul(a, a.T), "kernel": tangle}[op]
    if op == "kernel":
        a = np.broadcast_to(sf.float32(1), (1 << 15, 1 << 14))
    expected, watches = call(a[:8, :8]), []
    monkeypatch.setattr(
        interrupts,
        "watch",
        lambda *args, make=interrupts.watch: (watches.append(make(*args)), watches[-1])[1],
    )
    with pytest.raises(KeyboardInterrupt), ctrl_c(lambda: watches and watches[-1].due):
        call(a)
    assert watches[-1].stopped
    assert_same_bits(call(a[:8, :8]), expected)


def test_only_a_users_out_holds_ctrl_c_back(monkeypatch):
    """These fill their own result through `out=`."""
    made = []
    monkeypatch.setattr(interrupts, "_Deferral", lambda handler: made.append(handler) or 1 / 0)
    x = np.ones((71, 73), sf.half)  # a first call of each, so in Python
    sf.copy(x.T), sf.concat([x, x]), sf.tile(x, 2), sf.repeat(x, 2), sf.reshape(x.T, -1)
    sf.full(x.shape, 1.0)
    assert not made
    with pytest.raises(ZeroDivisionError):
        sf.copy(x.T, out=np.empty((73, 71), sf.half))


def writers():
    """Calls of some tenths of a second, with the shape of their `out` and what it should hold."""
    a, x = np.ones((32, 3, 128, 128), sf.half), np.broadcast_to(sf.float32(99), 1 << 21)
    return {
        "matmul": (lambda out: sf.matmul(a, a, out=out), a.shape, sf.half(128)),
        "kernel": (lambda out: tangle(x, out=out), x.shape, tangle(x[:1])[0]),
    }


@pytest.mark.integration
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("op", ["matmul", "kernel"])
def test_out_is_finished_unless_ctrl_c_comes_twice(any_threads, path, op):
    call, shape, value = writers()[op]
    out, seen = np.zeros(shape, value.dtype), counted_interrupts()
    begun = out.reshape(-1)[:1].any
    with by_way_of(path, lambda: call(out)):
        out[...] = 0
        with pytest.raises(KeyboardInterrupt), ctrl_c(begun):
            call(out)
        assert (out == value).all()
        out[...] = 0
        with pytest.raises(KeyboardInterrupt), ctrl_c(begun, lambda: len(seen) == 2):
            call(out)
        assert set(np.unique(out)) == {0, value}


@pytest.mark.parametrize("launches_replayed", [False, True])
@pytest.mark.parametrize("by_position", [False, True])
@pytest.mark.parametrize("times", [1, 2])
def test_ctrl_c_between_the_launches_of_one_op(monkeypatch, launches_replayed, by_position, times):
    parts, out, moves = [np.ones(2, sf.half)] * 4, np.zeros(8, sf.half), []
    for _ in range(WARM * launches_replayed):
        shapes.move(np.zeros(8, sf.half)[:2], parts[0])

    def interrupted(*args, move=shapes.move):
        moves.append(move(*args))
        if len(moves) <= times:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(shapes, "move", interrupted)
    before = replays()
    with pytest.raises(KeyboardInterrupt):
        sf.concat(parts, 0, out) if by_position else sf.concat(parts, out=out)
    assert out.sum() == (8 if times == 1 else 4)
    assert (replays() - before == len(moves)) == launches_replayed
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_reference_finishes_an_update_in_place():
    x = np.zeros(1 << 18, sf.half)
    with sf.target("reference"), pytest.raises(KeyboardInterrupt), ctrl_c(x[:1].any):
        sf.mac(x, x, 1, out=x), time.sleep(60)  # the signal may be late
    assert (x == 1).all()


def test_an_interrupted_recording_is_made_again(monkeypatch):
    x = normal(0, (4, 9))
    sf.softmax(x)
    with monkeypatch.context() as patch:
        patch.setattr(Plan, "add_step", lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            sf.softmax(x)
    before = replays()
    for _ in range(WARM):
        sf.softmax(x)
    assert replays() > before


@pytest.mark.parametrize("path", PATHS)
def test_a_handler_may_call_simdfrag_and_has_the_callers_mode(any_threads, path):
    steps, out, seen = np.zeros(1, np.int64), np.zeros(GRID, np.int64), []
    x, lib = np.ones(1 << 20, sf.half), native.extension().lib

    def handler(number, frame):
        mode, cell = lib.sf_enter_default_mode(), np.zeros(1, np.int64)
        lib.sf_leave_default_mode(mode)
        unfinished = not out.all()
        fill_a_large_arena[1](cell)
        seen.append((unfinished, mode, cell[0], sf.sum(x, dtype=sf.float32)))

    handler(0, None)
    signal.signal(signal.SIGINT, handler)
    with caller_mode("up"), by_way_of(path, lambda: count_up[GRID](steps, out)):
        steps[0], out[:] = 4 * BRIEF, 0
        with ctrl_c(out.any):
            count_up[GRID](steps, out)
    assert seen[1:] == [(True, MODES["up"], 7, 1 << 20)]
    assert (out == 4 * BRIEF + np.arange(GRID)).all()


def test_any_exception_of_a_handler_stops_a_call_at_once(any_threads):
    a, out = np.ones((1 << 12, 64, 64), sf.half), np.zeros((1 << 12, 64, 64), sf.half)
    signal.signal(signal.SIGINT, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught, ctrl_c(out[0].any):
        sf.matmul(a, a, out=out)
    assert (caught.traceback[-1].name, out[-1].any()) == ("<lambda>", False)


@pytest.mark.integration
@pytest.mark.parametrize("count", [1, 3])
def test_a_handler_may_fork(count):
    done = run_python(
        """
        import os, signal, sys, numpy as np, simdfrag as sf
        sys.path.append(sys.argv[1])
        from support.interrupts import BRIEF, GRID, count_up, ctrl_c

        def run(count, *conditions):
            out[:] = 0
            with ctrl_c(*conditions):
                count_up[GRID](np.array([count]), out)
            return (out == count + np.arange(GRID)).all()

        out = np.zeros(GRID, np.int64)
        signal.signal(signal.SIGINT, lambda *_: os.fork())
        try:
            right = run(4 * BRIEF, out.any)
        except RuntimeError as error:
            os._exit(7 if "forked" in str(error) and run(999) else 1)
        print(right, os.waitstatus_to_exitcode(os.wait()[1]))
        """,
        ROOT / "tests",
        SIMDFRAG_TARGET="scalar",
        SIMDFRAG_NUM_THREADS=str(count),
    )
    assert done.stdout.split() == ["True", "7"], done.stderr


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


@pytest.mark.parametrize("op", ["kernel", "tensor op"])
def test_ctrl_c_ends_the_compiler_and_leaves_nothing(compiles, tmp_path, monkeypatch, op):
    wrapper, note = tmp_path / "stalls", tmp_path / "processes"
    wrapper.write_text(
        f'#!/bin/sh\n[ -e {note} ] && exec {shlex.join(compiler.find())} "$@"\n'
        f": > $TMPDIR/part\nsleep 600 &\necho $$ $! > {note}~\nmv {note}~ {note}\nwait\n"
    )
    wrapper.chmod(0o700)
    monkeypatch.setenv("CC", str(wrapper))
    x, out = np.full(4, 3, sf.half), np.zeros(4, sf.half)
    kernel = sf.kernel(lambda x: x * x - x)
    call = kernel if op == "kernel" else functools.partial(interrupts.defer_sigint, kernel)
    with pytest.raises(KeyboardInterrupt), ctrl_c(note.exists):
        call(x, out=out)
    for _ in range(3000):  # a process that is killed takes a moment to go
        if not (alive := [*filter(is_running, note.read_text().split())]):
            break
        time.sleep(0.01)
    assert (alive, os.listdir(cache.directory()), out.any()) == ([], [], False)
    assert call(x, out=out).tolist() == [6] * 4


def test_take_finishes_out(monkeypatch):
    x, out = np.ones((4, 4), sf.half), np.zeros((2, 4), sf.half)

    def interrupted(real=interrupts.launching):
        real(), signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(interrupts, "launching", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sf.take(x, [0, 1], 0, out)
    assert out.all()


def test_a_tall_matmul_stops(threads):
    threads(1)
    a, out = np.broadcast_to(sf.half(1), (1 << 18, 64)), np.zeros((1 << 18, 64), sf.half)
    signal.signal(signal.SIGINT, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), ctrl_c(out[0].any):
        sf.matmul(a, a[:64], out=out)
    assert not out[-1].any()
