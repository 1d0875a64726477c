"""What the checker, the tuner and the sweep ask of a call, however it is run."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...backends.base import Grid
from ...interop.arrays import as_array
from ...ir.dtypes import DType, NDArray, as_dtype
from ...ir.nodes import Location, Shape
from ...jit.program import Program
from ...lang.caller import located
from ...lang.math import astype
from ..reports.results import Element
from ..shadow.losses import Switch
from ..shadow.machine import Machine
from ..shadow.run import Survey

BLOCK = 1 << 15
"""Results are measured this many elements at a time, so that memory does not grow."""


class Call(NamedTuple):
    """A function with its arguments, which are on the host."""

    function: Callable[..., object]
    inputs: Sequence[object]
    keywords: Mapping[str, object]
    narrow: DType | None = None  # what float64 arrays are rounded to first
    reference: object = None


class Piece(NamedTuple):
    """A run of the elements of one result, in C order."""

    output: int
    start: int
    actual: NDArray
    exact: NDArray
    shadow: NDArray  # which is `exact`, unless a reference was given
    narrowing: (
        tuple[NDArray, NDArray] | None
    )  # exact results after narrowing the inputs, and before


class Probe(Protocol):
    """Experiments, as some elements of the results feel them."""

    def __len__(self) -> int: ...

    def result(self, switch: Switch) -> NDArray: ...

    def effect(self, switch: Switch) -> NDArray:
        """How far each moves from its float64 value."""

    def part(self, places: NDArray) -> Probe: ...


class Measured:
    """The results of a call, as a tally describes them."""

    shapes: list[Shape]
    dtypes: list[DType]

    def __init__(self, call: Call, machine: Machine) -> None:
        self.call, self.machine = call, machine
        self.written: Sequence[int] = ()  # the inputs that are results too
        self.names = parameter_names(call)
        self._shown: dict[tuple[int, bool], list[NDArray | None]] = {}

    def inputs_at(self, output: int, places: NDArray, given: bool = False) -> list[NDArray | None]:
        """Each argument that lines up with a result. Unless as `given`, they are narrowed."""
        shape = self.shapes[output]
        if (output, given) not in self._shown:
            lined_up = [_lined_up(x, shape) for x in self.call.inputs]
            self._shown[output, given] = [
                None if i in self.written else x for i, x in enumerate(lined_up)
            ]
        index = np.unravel_index(places, shape or (1,))
        picked = [x if x is None else np.atleast_1d(x)[index] for x in self._shown[output, given]]
        pairs = zip(picked, self.call.inputs, strict=True)
        return [
            astype(x, self.call.narrow)
            if x is not None and not given and is_narrowed(self.call, whole)
            else x
            for x, whole in pairs
        ]

    def element(
        self, output: int, place: int, values: tuple[float, float, float], given: bool = False
    ) -> Element:
        """`values` are the actual one, the reference and the error."""
        index = tuple(map(int, np.unravel_index(place, self.shapes[output])))
        inputs = self.inputs_at(output, np.array([place]), given)
        numbers = tuple(None if x is None else x.item() for x in inputs)
        types = tuple(None if x is None else as_dtype(x.dtype).name for x in inputs)
        dtype = "float64" if given else self.dtypes[output].name
        return Element(output, index, *values, numbers, dtype, self.names, types)


class Subject(Measured, abc.ABC):
    batch: float
    """How many spoiled elements are worth a round of experiments."""

    def __init__(self, call: Call, machine: Machine, survey: Survey) -> None:
        super().__init__(call, machine)
        self.survey = survey
        self.untracked: dict[Location, str] = {}

    @abc.abstractmethod
    def pieces(self) -> Iterator[Piece]: ...

    @abc.abstractmethod
    def pick(self, piece: Piece, places: NDArray) -> list[NDArray]:
        """What `probe` needs of some elements of the latest piece. Picks may be joined."""

    @abc.abstractmethod
    def probe(self, picks: Sequence[NDArray]) -> Probe: ...


def is_narrowed(call: Call, value: object) -> bool:
    is_wide = isinstance(value, np.ndarray) and value.ndim > 0 and value.dtype == np.float64
    return is_wide and call.narrow is not None


def narrowed(call: Call, value: object) -> object:
    return astype(value, call.narrow) if is_narrowed(call, value) else value


def given_truth(call: Call, inputs: Sequence[object], shapes: Sequence[Shape]) -> list[NDArray]:
    """The results of the user's reference."""
    given = call.reference(*map(_widened, inputs)) if callable(call.reference) else call.reference
    truth = [as_array(x) for x in (given if isinstance(given, tuple) else (given,))]
    if (found := [x.shape for x in truth]) != [*shapes]:
        raise ValueError(f"the reference has the shapes {found}, but the results have {[*shapes]}")
    return truth


def refusal(loc: Location, reason: str) -> ValueError:
    return ValueError(
        located(f"there is no float64 result to trust: {reason}", loc)
        + "\nPass reference=, a function of the inputs as float64, or its results"
    )


def _widened(value: object) -> object:
    if value is None or isinstance(value, int | float | str):
        return value
    array = as_array(value)
    return array.astype(float if as_dtype(array.dtype).is_float else array.dtype)


def _lined_up(value: object, shape: Shape) -> NDArray | None:
    try:
        return np.broadcast_to(as_array(value), shape)
    except (TypeError, ValueError):
        return None


def traced_function(function: Callable[..., object]) -> Callable[..., object]:
    """The program of `program[grid]`, which binds a method of that. Else `function`."""
    owner = getattr(getattr(function, "func", None), "__self__", None)
    return owner if isinstance(owner, Program) else function


def grid_of(function: Callable[..., object]) -> Grid:
    """That of `program[grid]`. Anything else is one instance."""
    is_launch = (
        isinstance(function, functools.partial) and traced_function(function) is not function
    )
    return function.args[0] if is_launch else (1, 1, 1)  # type: ignore[attr-defined]


def parameter_names(call: Call) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(traced_function(call.function)).parameters.values()
    except (TypeError, ValueError):  # some built-in functions have no signature
        return ()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    names += (f"{rest}[{i}]" for i in range(len(call.inputs)))
    return tuple(names[: len(call.inputs)])
