"""Runs a function once for each instance of a grid, or for each fragment of its arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ...backends import choice
from ...backends.base import Backend, Grid, Tensor, Wrapper
from ...interop.boundary import NotingWrites
from ...ir.dtypes import NDArray
from ...ir.nodes import Node
from ...lang.caller import TraceError
from ...lang.origins import is_library
from ...lang.trace import ONE_AT_A_TIME
from ...lang.value import MAX_LANES
from ...runtime.dynamo import untraced
from ...runtime.scopes import Scope, scope
from ..scalars import ScalarChecks
from .eager import EagerTrace
from .hazards import Launch

Returned: TypeAlias = tuple[bool, list[Node]]
"""Whether a kernel gave a tuple, and the values."""

Results: TypeAlias = tuple[bool, list[NDArray]]

Body: TypeAlias = Callable[[EagerTrace], Returned | None]
"""Makes the parameters in a trace, and calls the user's function on them."""


class _Debugging(Wrapper):
    """Under it no call is replayed, so each reaches `is_debugged`."""


@untraced
def debug() -> Scope:
    """In a `with` block, Python itself runs your kernels and programs, on real values.

    The bits are the same, and `print`, pdb and `assert` work. It raises at an access outside an
    unchecked array, a read of scratch that was never written, an index that wrapped, and a race
    between instances. Built-in ops stay compiled.
    """
    return scope(choice.chosen, lambda: _Debugging(choice.current()))


def _wrappers() -> Iterator[Backend]:
    backend = choice.chosen.get()
    while isinstance(backend, Wrapper):
        yield backend
        backend = backend.inner


def is_debugged(function: object) -> bool:
    """The accuracy check has a wrapper of its own, and needs a trace."""
    nearest = next((w for w in _wrappers() if not isinstance(w, NotingWrites)), None)
    return isinstance(nearest, _Debugging) and not is_library(function)


def _on_host(data: Sequence[Tensor]) -> list[NDArray]:
    if not all(isinstance(x, np.ndarray) for x in data):
        raise TypeError("sf.debug runs on the host; copy the GPU arrays there first")
    return [*map(np.asarray, data)]


def _run(trace: EagerTrace, body: Body, data: Sequence[NDArray]) -> Results:
    trace.arguments = data
    with trace.recording():
        several, nodes = body(trace) or (False, [])
    ScalarChecks(trace).check(data)
    return several, [*map(trace.value_of, nodes)]


def run_program(
    name: str, body: Body, grid: Grid, data: Sequence[Tensor], names: Sequence[str]
) -> None:
    arrays = _on_host(data)
    launch = Launch(name, grid, names)
    try:
        for instance in range(math.prod(grid)):
            _run(EagerTrace(name, launch, instance), body, arrays)
    finally:
        for wrapper, number in itertools.product(_wrappers(), launch.written):
            if isinstance(wrapper, NotingWrites):
                wrapper.note(data[number])


def run_on_fragments(name: str, body: Body, data: Sequence[Tensor]) -> Results:
    return _run(EagerTrace(name), body, _on_host(data))


def _lanewise(body: Body, trace: EagerTrace) -> Returned | None:
    """An `assert` may look across the lanes, but no result may."""
    returned = body(trace)
    needed = set(returned[1] if returned else ())
    for node in reversed(trace.blocks[0]):
        if node in needed and not (node.op == "load" and node.memory.op == "array"):
            if not (node.kind.lanewise or (node.op == "const" and not node.shape)):
                raise TraceError(ONE_AT_A_TIME, node.loc)
            needed.update(node.args)
    return returned


def run_on_arrays(name: str, body: Body, data: Sequence[Tensor]) -> Results:
    """The arrays are broadcast, and cut into the longest fragments that there can be."""
    arrays = _on_host(data)
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    size, parts = math.prod(shape), []
    flat = [np.broadcast_to(x, shape).flat if x.ndim else x for x in arrays]
    for start in range(0, size, MAX_LANES):
        lanes = [x if isinstance(x, np.ndarray) else x[start : start + MAX_LANES] for x in flat]
        count = min(MAX_LANES, size - start)
        several, results = run_on_fragments(name, lambda trace: _lanewise(body, trace), lanes)
        parts.append([np.broadcast_to(result, count) for result in results])
    return several, [np.concatenate(pieces).reshape(shape) for pieces in zip(*parts, strict=True)]
