"""Targets: their records, and which one a call is traced for and runs on."""

import re

import numpy as np
import pytest
from support import all_targets
from support.replays import WARM

import simdfrag as sf
from simdfrag.backends import choice
from simdfrag.ir.dtypes import BY_NUMPY
from simdfrag.runtime import native
from simdfrag.runtime.sources import CSRC
from simdfrag.targets import CPU_TARGETS


@pytest.mark.parametrize("best", ["avx512", "avx2"])
def test_the_best_target_that_was_built_is_chosen(monkeypatch, best):
    monkeypatch.delenv("SIMDFRAG_TARGET", raising=False)
    monkeypatch.setattr(choice, "targets", lambda: ["avx512", "avx2", "scalar", "reference"])
    monkeypatch.setattr(native, "built_targets", lambda: ["scalar", "avx2", best])
    assert choice.default.__wrapped__().target.name == best


def test_a_build_has_every_target_that_its_cpu_runs():
    assert set(sf.targets()[:-1]) <= set(native.built_targets())


@sf.program
def tell(out):
    out[0] = len(sf.current_target())
    out[1] = sf.target_of(out).lanes[np.dtype(sf.float32)]


def test_traced_code_is_told_the_target_that_it_is_compiled_for():
    out, kernel = np.zeros(2, np.int64), sf.kernel(lambda x: x + len(sf.current_target()))
    for name in all_targets() * WARM:
        with sf.target(name):
            tell[1](out)
            assert out.tolist() == [len(name), sf.target_of(out).lanes[np.dtype(sf.float32)]]
            assert kernel(out * 0).tolist() == [len(name)] * 2
    with sf.target("scalar"):
        tell[1](out)
    assert out.tolist() == [6, 1]


def test_source_is_traced_for_the_target_that_it_names():
    seen = []

    @sf.kernel
    def note(x):
        with sf.target("reference"):  # which is where eager work runs, and no more
            seen.append(repr(sf.target_of(x)) + sf.current_target())
        return x

    for name in ("neon", "sm_80"):
        note.source(np.zeros(1), target=name)
    assert seen == ["<simdfrag target neon>neon", "<simdfrag target sm_80>cuda"]


def test_device_arrays_are_traced_for_their_gpu(emulated_gpu):
    out = sf.cuda.to_device(np.zeros(2, np.int64))
    tell[1](out)
    assert out.numpy().tolist() == [len("cuda"), 32]


def test_a_function_that_does_not_ask_is_traced_once_for_all_targets(capsys):
    kernel = sf.kernel(lambda x: print("traced") or x)
    for name in all_targets():
        with sf.target(name):
            kernel(np.zeros(1, sf.half))
    assert capsys.readouterr().out == "traced\n"


@pytest.mark.parametrize("record", CPU_TARGETS.values(), ids=CPU_TARGETS)
def test_a_record_has_the_lanes_of_its_header(record):
    text = (CSRC / record.header).read_text()
    text += "".join((CSRC / name).read_text() for name in re.findall(r'#include "(.*)"', text))
    stated = sorted(map(int, re.findall(r"#define SF_LANES (\d+)", text)))
    assert [*record.widths] == (stated or [1])
    assert record.lanes.keys() == BY_NUMPY.keys()
