"""Comparisons and data that many tests use."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import simdfrag as sf
from simdfrag.runtime import cache, native

ROOT = Path(__file__).resolve().parents[2]

# Around every vector width, the runtime's padding and a sum's 64 lanes.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]

with_cuda = False  # conftest.py sets this if there is a GPU, real or emulated


def all_targets():
    """The targets under test. The reference is last."""
    *compiled, reference = sf.targets()
    return [*compiled, *(["cuda"] if with_cuda else []), reference]


def built_in_targets():
    """The targets here that the extension has ops for, best first."""
    return [name for name in sf.targets()[:-1] if name in native.built_targets()]


def later(*values):
    """A parameter that `make test` leaves to `make test-integration`."""
    return pytest.param(*values, marks=pytest.mark.wide)


def only(quick, values):
    """Parameters, of which `make test` runs those in `quick`."""
    return [value if value in quick else later(value) for value in values]


class Library:
    """A module that is imported on first use, so that its tests can be collected without it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        # pytest asks each global of a test file whether it is a fixture or a test.
        if attribute.startswith(("__", "_pytest", "_fixture")):
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


def source_files():
    """The files of the working tree that git tracks or would, relative to ROOT."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def copy_sources(copy):
    """Makes a folder a copy of the working tree. What was built in its build/ stays."""
    for folder in {name.partition("/")[0] for name in source_files() if "/" in name}:
        shutil.rmtree(copy / folder, ignore_errors=True)
    for name in source_files():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)


def cached(folder):
    """The entries of a kernel cache, which must hold their seals and nothing else."""
    entries = sorted(entry.path for entry in cache.entries(folder))
    assert all(map(cache._is_sound, entries))
    assert {path.with_suffix("") for path in set(folder.iterdir()) - {*entries}} == {*entries}
    return entries


def is_float(dtype):
    return np.dtype(dtype).kind not in "iub"


def bits(values):
    """The bit patterns, with every NaN made the same: its sign and payload are unspecified."""
    array = np.array(values)
    patterns = array.view(f"u{array.itemsize}").copy()
    if is_float(array.dtype):
        with np.errstate(all="ignore"):
            patterns[np.isnan(array.astype(np.float64))] = np.iinfo(patterns.dtype).max
    return patterns


def assert_same_bits(actual, expected, note=""):
    __tracebackhide__ = True
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    wrong = np.flatnonzero(bits(actual) != bits(expected))
    assert not len(wrong), (
        f"{note}: {len(wrong)} of {actual.size} differ; at {wrong[:5]} got "
        f"{actual.ravel()[wrong[:5]]}, expected {expected.ravel()[wrong[:5]]}"
    )


def on_every_target(call):
    """The result of `call`, after checking that every target gives the reference's bits."""
    __tracebackhide__ = True
    with sf.target("reference"):
        expected = call()
    for name in all_targets()[:-1]:
        with sf.target(name):
            actual = call()
        pairs = (
            zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
        )
        for i, pair in enumerate(pairs):
            assert_same_bits(*pair, note=f"result {i} on {name}")
    return expected


def any_bits(rng, shape, dtype):
    """Uniformly random bit patterns, so all exponents and NaN."""
    if np.dtype(dtype) == bool:
        return rng.random(shape) < 0.5
    unsigned = np.dtype(f"u{np.dtype(dtype).itemsize}")
    return rng.integers(np.iinfo(unsigned).max, size=shape, dtype=unsigned, endpoint=True).view(
        dtype
    )


def normal(seed, shape, dtype=np.float16):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def hard_halves(rng, count):
    """Halves weighted to ties (few significant bits), subnormals, zeros and overflow."""
    fraction = rng.integers(1024, size=count)
    short = fraction & (0x3FF << rng.integers(11, size=count)) & 0x3FF
    fraction = np.choose(rng.integers(4, size=count), [fraction, short, short | 1, short ^ 0x3FF])
    ranges = [(0, 1), (0, 4), (5, 10), (13, 18), (13, 18), (21, 24), (28, 31), (0, 32)]
    exponent = np.choose(rng.integers(8, size=count), [rng.integers(*r, count) for r in ranges])
    magnitude = exponent << 10 | fraction
    special = rng.choice([0, 0, 0, 1, 0x3FF, 0x400, 0x7BFF, 0x7C00], count)
    magnitude = np.where(rng.random(count) < 0.08, special, magnitude)
    return (magnitude | rng.integers(2, size=count) << 15).astype(np.uint16).view(np.float16)


def run_python(code, *args, **environment):
    """Runs a script in a new interpreter, with extra environment variables."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
