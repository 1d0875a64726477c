"""Keeps `torch.compile` out of the library, whose NumPy it would take for tensor code.

Each entry point begins with

    if DYNAMO in modules and is_compiling():
        return outside(itself, args, keywords)

That breaks the graph, and the call runs as it would without `torch.compile`. The first test is all
that a process without PyTorch pays, and Dynamo can answer both as it traces.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from sys import modules
from typing import Any, TypeAlias, TypeVar, cast

DYNAMO = "torch._dynamo"

Entry: TypeAlias = Callable[..., Any]
Callee = TypeVar("Callee", bound=Entry)


def is_compiling() -> bool:
    """Whether Dynamo is tracing this very line, or has passed over it and waits for the next call.

    It passes over a function that is given no tensor, or an array of a type that it does not know.
    """
    torch = modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    try:
        return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())
    except AttributeError:  # that is private
        return False


def _call(entry: Entry, args: Sequence[object], keywords: Mapping[str, object]) -> Any:
    # Many functions share an entry point's code. Unless told to pass over it, Dynamo compiles it
    # for each kind of argument, and logs a warning at the ninth. The way to tell it is private.
    with contextlib.suppress(AttributeError, TypeError):
        frames = modules[DYNAMO].eval_frame
        skip = frames.FrameAction.SKIP
        frames.set_code_exec_strategy(entry.__code__, frames.FrameExecStrategy(skip, skip))
    return entry(*args, **keywords)


def _outside_first(entry: Entry, args: Sequence[object], keywords: Mapping[str, object]) -> Any:
    global outside
    outside = modules["torch"].compiler.disable(_call)
    return outside(entry, args, keywords)


outside = _outside_first


def untraced(function: Callee) -> Callee:
    """Makes an entry point of a function that can afford one more call."""

    @functools.wraps(function)
    def entry(*args: object, **keywords: object) -> Any:
        if DYNAMO in modules and is_compiling():
            return outside(entry, args, keywords)
        return function(*args, **keywords)

    return cast(Callee, entry)
