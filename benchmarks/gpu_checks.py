"""The GPU's results against the reference's: the vectors and the calls that the tests define."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from verdicts import FAILED, NOT_RUN, PASSED, Job, Row

import simdfrag as sf

LIBRARIES = {"torch": "PyTorch", "cupy": "CuPy"}
SHARES = 3  # of the calls, for each library

support = importlib.import_module("support")
VECTORS = importlib.import_module("support.conformance").VECTORS
CALLS = {
    name: call
    for name, call in importlib.import_module("support.array_calls").CALLS.items()
    if not name.startswith("accuracy.")  # which takes host arrays
}


def vector_jobs() -> list[Job]:
    return [Job(name, vector, (name,)) for name in VECTORS]


def vector(name: str) -> None:
    VECTORS[name](lambda: sf.target("cuda"))


def op_jobs() -> list[Job]:
    return [Job(name, op, (name,)) for name in CALLS]


def op(name: str, put: Callable[[Any], Any] = sf.cuda.to_device) -> None:
    """The call on device arrays gives the reference's bits, in an array of their kind."""
    with sf.target("reference"):
        expected = CALLS[name]()
    call = CALLS[name].swapped(put)
    result, kind = call(), type(put(np.zeros(1, sf.half)))
    assert type(result) is kind, f"a {type(result).__name__} came of {kind.__name__} arguments"
    support.assert_same_bits(sf.cuda.to_device(result).numpy(), expected, name)


def library_jobs() -> list[Job]:
    return [
        Job(f"{title} arrays, {share + 1} of {SHARES}", library, (name, share))
        for name, title in LIBRARIES.items()
        for share in range(SHARES)
    ]


def uploader(name: str) -> Callable[[Any], Any] | None:
    """The library's own way from NumPy to the GPU, if it is installed and has one."""
    if not importlib.util.find_spec(name):
        return None
    module = importlib.import_module(name)
    if not module.cuda.is_available():
        return None
    return (lambda x: module.from_numpy(x.copy()).cuda()) if name == "torch" else module.asarray


def library(name: str, share: int) -> Iterator[Row]:
    title = LIBRARIES[name]
    if not (put := uploader(name)):
        if share == 0:
            yield Row(f"{title} arrays", "not installed with CUDA", NOT_RUN)
        return
    passed = 0
    for call in [*CALLS][share::SHARES]:
        try:
            op(call, put)
            passed += 1
        except Exception as error:
            yield Row(f"{call} on {title} arrays", f"{type(error).__name__}: {error}", FAILED)
            sf.cuda.synchronize()  # raises if a kernel has spoiled the context
    if passed:
        yield Row(f"{title} arrays, {share + 1} of {SHARES}", f"{passed} calls", PASSED)
