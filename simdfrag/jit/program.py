"""`@sf.program`: a grid of instances that load, loop and store."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, overload

from ..interop import boundary
from ..ir.dtypes import INT64, NDArray
from ..lang import replay
from ..lang import trace as tracing
from ..lang.caller import TraceError
from ..lang.fragments import Fragment
from ..lang.memory import array_param, fragment_param
from ..lang.trace import Trace
from ..runtime import tensors
from ..runtime.arrays import check_writable, is_device, place_of
from ..runtime.launch import Grid, Launcher
from .scalars import ScalarChecks
from .specialize import Kind, Specialized, TracedFunction, scalar_param

_PLAIN_LENGTH = 1 << 21  # three shorter lengths cannot overflow


class Program(TracedFunction[Launcher]):
    """A traced function that runs once for each point of a grid: `program[grid](arguments)`."""

    _ranked = True

    def __init__(self, function: Callable[..., Any], bounds_check: bool = True) -> None:
        super().__init__(function)
        self._bounds_check = bounds_check
        self._latest: tuple[object, Callable[..., None]] | None = None  # a grid, and its launch
        self._stores: set[tuple[int, ...]] = set()  # the arguments that each launch has stored to

    def _constructor_args(self) -> tuple[Any, ...]:
        return self._python_function, self._bounds_check

    def __getitem__(self, grid: int | Sequence[int]) -> Callable[..., None]:
        latest = self._latest
        if latest and grid is latest[0]:
            return latest[1]
        sizes = _plain_grid(grid)
        launch = functools.partial(self._replay, sizes or _as_grid(grid))
        if sizes:  # any other grid may be mutable
            self._latest = grid, launch
        return launch

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Inside another program, traces the body in place."""
        if tracing.current.get() is None:
            raise TypeError(f"a program needs a grid: call it as {self.__name__}[grid](...)")
        return self._python_function(*args, **kwargs)

    def _replay(self, /, *args: Any, **kwargs: Any) -> None:
        captures = self._captures
        if captures is None or captures.mutable or captures.changed():
            self._launch(*args, **kwargs)
        else:
            replay.call(captures.number, True, self._launch, args, kwargs)

    def _launch(self, grid: Grid, /, *args: Any, **kwargs: Any) -> None:
        if tracing.current.get() is not None:
            raise TraceError(
                f"traced code cannot launch a grid; call {self.__name__}(...) in place"
            )
        bound, constants = self._bind(args, kwargs)
        if boundary.is_foreign(bound):
            self._launch_on_tensors(grid, bound, constants)
            return
        variant, data = self._specialize(bound, constants)
        given = [i for i, arg in enumerate(bound) if arg is not None]
        stored = tuple(given[place] for place in variant.runner.written)
        for i in stored:
            check_writable(bound[i], f"argument {i + 1} of {self.__name__}, which it stores to,")
        self._stores.add(stored)
        if any(map(is_device, data)):
            # Scalars and fragments travel with the launch. Arrays must be there already.
            triples = zip(given, data, variant.function.params, strict=True)
            place_of(
                [x for i, x, p in triples if p.op == "array" and not isinstance(bound[i], Fragment)]
            )
        variant.scalars.check(data)
        variant.runner(grid, data)

    def _launch_on_tensors(self, grid: Grid, args: Sequence[Any], constants: Any) -> None:
        views = [*map(boundary.Crossing().inward, args)]
        self._replay(grid, *views, **constants)
        stored, *others = self._stores  # which spares a replayed launch the search for its trace
        if others:
            given = [i for i, view in enumerate(views) if view is not None]
            stored = tuple(given[i] for i in self._specialize(views, constants)[0].runner.written)
        for i in stored:
            if tensors.is_tensor(args[i]):
                tensors.mark_written(args[i])

    def _trace(
        self, kinds: Sequence[Kind | None], data: Sequence[NDArray], constants: dict[str, Any]
    ) -> Specialized[Launcher]:
        trace = Trace(self.__name__, is_program=True)
        trace.bounds_check = self._bounds_check
        with trace.recording():
            args = [kind and parameter(trace, kind) for kind in kinds]
            trace.examples.update(zip(trace.params, data, strict=True))
            if self._python_function(*args, **constants) is not None:
                raise TraceError(f"{self.__name__} returned a value; a program stores its results")
        function = trace.finish()
        return Specialized(function, Launcher(function), ScalarChecks(trace), trace.guards)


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
        sizes = [*map(operator.index, grid if isinstance(grid, tuple | list) else (grid,))]
    except TypeError:
        raise TypeError(f"a grid is an int or a tuple of ints, not {grid!r}") from None
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0 or max(math.prod(sizes), *sizes) > INT64.highest:
        raise ValueError(f"a grid has one to three lengths, none negative or vast, not {grid!r}")
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@overload
def program(function: Callable[..., Any], /, *, bounds_check: bool = True) -> Program: ...
@overload
def program(*, bounds_check: bool = True) -> Callable[[Callable[..., Any]], Program]: ...
def program(function: Callable[..., Any] | None = None, /, *, bounds_check: bool = True) -> Any:
    """Makes a function a program, to be launched as `function[grid](arguments)`.

    Array arguments become memory to load from and store to, scalars and fragments are run-time
    values, and keyword-only arguments are fixed when tracing. Instances run in any order, on any
    thread. With `bounds_check=False` the program promises to stay inside its arrays; breaking
    that promise corrupts memory, except on the "reference" target, which reports it.
    """
    if function is None:
        return functools.partial(Program, bounds_check=bounds_check)
    return Program(function, bounds_check)
