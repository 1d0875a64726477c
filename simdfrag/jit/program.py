"""`@sf.program`: a grid of instances that load, loop and store."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from sys import modules
from typing import Any, overload

import numpy as np

from ..backends.base import Grid, Tensor
from ..backends.choice import no_replay
from ..backends.layout import check_together, is_device
from ..interop.arrays import adopt_writable
from ..interop.boundary import is_foreign
from ..ir.dtypes import INT64
from ..lang import caller
from ..lang import trace as tracing
from ..lang.caller import TraceError
from ..lang.control import checked_warps
from ..lang.fragments import Fragment
from ..lang.memory import array_param, fragment_param
from ..lang.origins import is_library
from ..lang.trace import Trace
from ..replay.sizes import index
from ..runtime import dynamo
from ..runtime.dynamo import DYNAMO
from .converting.calls import in_place
from .debugging import running
from .scalars import ScalarChecks
from .specialize import Kind, Specialized, TracedFunction, scalar_param

_PLAIN_LENGTH = 1 << 21  # three shorter lengths cannot overflow
_FOR_FRAGMENTS = {
    "arange": "Write sf.Array[sf.int32, N].iota() for lanes that count, or loop with range",
    **{
        name: f"For a fragment, write sf.{name}(N, seed=seed, counter=i)"
        for name in ("uniform", "normal")
    },
}


class Program(TracedFunction[None]):
    """A traced function that runs once for each point of a grid: `program[grid](arguments)`."""

    __slots__ = ("_bounds_check", "_latest", "_warps")
    _ranked = True

    def __init__(
        self, function: Callable[..., Any], bounds_check: bool = True, warps: int = 1
    ) -> None:
        super().__init__(function)
        self._bounds_check, self._warps = bounds_check, checked_warps(warps)
        self._latest: tuple[object, Callable[..., None]] | None = None  # a grid, and its launch

    def _constructor_args(self) -> tuple[Any, ...]:
        return self._python_function, self._bounds_check, self._warps

    def __getitem__(self, grid: int | Sequence[int]) -> Callable[..., None]:
        if DYNAMO in modules and dynamo.is_compiling():
            return functools.partial(self._launch, grid)
        latest = self._latest
        if latest and grid is latest[0]:
            return latest[1]
        sizes = _plain_grid(grid)
        launch = functools.partial(self._replay, sizes or _as_grid(grid))
        if sizes:  # any other grid may be mutable
            self._latest = grid, launch
        return launch

    @dynamo.untraced
    def _launch(self, grid: int | Sequence[int], /, *args: Any, **kwargs: Any) -> None:
        self[grid](*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Inside another program, traces the body in place."""
        if (trace := tracing.current.get()) is None:
            raise TypeError(f"a program needs a grid: call it as {self.__name__}[grid](...)")
        trace.warps = max(trace.warps, self._warps)
        return in_place(self._python_function)(*args, **kwargs)

    def _call(self, grid: Grid, /, *args: Any, **kwargs: Any) -> None:
        if tracing.current.get() is not None:
            raise TraceError(self._cannot_launch(), caller.user_location())
        bound, constants = self._bind(args, kwargs)
        if is_foreign(bound):
            self._call_foreign((grid, *bound), {}, constants)
            return
        if running.is_debugged(self._python_function):
            self._debug(grid, bound, constants)
            return
        variant, data, backend = self._specialize_bound(bound, constants)
        given = [(number, arg) for number, arg in enumerate(bound, 1) if arg is not None]
        for number, arg in map(given.__getitem__, variant.function.written):
            adopt_writable(arg, f"argument {number} of {self.__name__}, which it stores to,")
        if any(map(is_device, data)):
            # Scalars and fragments travel with the launch. Arrays must be there already.
            arrays = [i for i in variant.function.arrays if not isinstance(given[i][1], Fragment)]
            check_together([data[i] for i in arrays])
        for number in variant.function.combined:
            if is_device(array := data[number]):
                continue
            no_replay()  # which does not look at a host array's address
            if isinstance(array, np.ndarray) and not array.flags.aligned:
                raise ValueError(
                    f"an atomic needs an aligned array; copy argument {given[number][0]}"
                )
        if 0 not in grid:
            variant.scalars.check(data)
        backend.launch(variant.function, grid, data)

    def _cannot_launch(self) -> str:
        if not is_library(self._python_function):
            return f"traced code cannot launch a grid; call {self.__name__}(...) in place"
        name = caller.tensor_op() or self.__name__
        advice = _FOR_FRAGMENTS.get(name, "Call it outside the kernel or program")
        return f"sf.{name} makes a whole array here, which traced code cannot do. {advice}"

    def _run(
        self,
        trace: Trace,
        kinds: Sequence[Kind | None],
        data: Sequence[Tensor],
        constants: dict[str, Any],
    ) -> None:
        trace.bounds_check, trace.warps = self._bounds_check, self._warps
        args = [kind and parameter(trace, kind) for kind in kinds]
        trace.shapes.update(zip(trace.params, (x.shape for x in data), strict=True))
        if trace.call(in_place(self._python_function), *args, **constants) is not None:
            raise TraceError(f"{self.__name__} returned a value; a program stores its results")

    def _trace(
        self, kinds: Sequence[Kind | None], data: Sequence[Tensor], constants: dict[str, Any]
    ) -> Specialized[None]:
        trace = Trace(self.__name__, is_program=True)
        with trace.recording():
            self._run(trace, kinds, data, constants)
        function = trace.finish()
        return Specialized(function, ScalarChecks(trace), None, trace.guards)

    def _debug(self, grid: Grid, args: Sequence[Any], constants: dict[str, Any]) -> None:
        data: list[Tensor] = []
        kinds = [self._classify(arg, data) for arg in args]
        names = itertools.chain(
            [*self._signature.parameters][: self._positional], itertools.repeat("args")
        )
        given = [name for name, kind in zip(names, kinds, strict=False) if kind]
        body = functools.partial(self._run, kinds=kinds, data=data, constants=constants)
        running.run_program(self.__name__, body, grid, data, given)


def parameter(trace: Trace, kind: Kind) -> Any:
    """What a program's body is given for one argument."""
    if kind.form == "array" and isinstance(kind.shape, int):
        return array_param(trace, kind.dtype, kind.shape)
    if kind.form == "fragment" and isinstance(kind.shape, tuple):
        return fragment_param(trace, kind.dtype, kind.shape)
    return scalar_param(trace, kind)


def _plain_grid(grid: int | Sequence[int]) -> Grid | None:
    """The usual grids, which need few checks."""
    if type(grid) is int and 0 <= grid < _PLAIN_LENGTH:
        return grid, 1, 1
    if type(grid) is tuple and 2 <= len(grid) <= 3:
        x, y, z = grid[0], grid[1], grid[2] if len(grid) == 3 else 1
        if type(x) is type(y) is type(z) is int and 0 <= x | y | z < _PLAIN_LENGTH:
            return x, y, z
    return None


def _as_grid(grid: int | Sequence[int]) -> Grid:
    try:
        sizes = [*map(index, grid if isinstance(grid, tuple | list) else (grid,))]
    except TypeError:
        raise TypeError(f"a grid is an int or a tuple of ints, not {grid!r}") from None
    if not (
        1 <= len(sizes) <= 3 and all(0 <= n <= INT64.highest for n in (*sizes, math.prod(sizes)))
    ):
        raise ValueError(f"a grid has one to three lengths, none negative or vast, not {grid!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@overload
def program(
    function: Callable[..., Any], /, *, bounds_check: bool = True, warps: int = 1
) -> Program: ...
@overload
def program(
    *, bounds_check: bool = True, warps: int = 1
) -> Callable[[Callable[..., Any]], Program]: ...
def program(
    function: Callable[..., Any] | None = None, /, *, bounds_check: bool = True, warps: int = 1
) -> Any:
    """Makes a function a program, to be launched as `function[grid](arguments)`.

    Array arguments become memory to load from and store to, scalars and fragments are run-time
    values, and keyword-only arguments are fixed when tracing. Instances run in any order, on any
    thread. With `bounds_check=False` the program promises to stay inside its arrays; breaking
    that promise corrupts memory, except on the "reference" target, which reports it.

    On a GPU an instance is `warps` warps, a power of two up to 32. They share its lanes and its
    scratch memory. That changes no result, and a CPU ignores it.
    """
    if function is None:
        return functools.partial(Program, bounds_check=bounds_check, warps=checked_warps(warps))
    return Program(function, bounds_check, warps)
