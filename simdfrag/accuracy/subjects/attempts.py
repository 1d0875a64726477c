"""Calls of a whole function, as it is or beside its shadow, that leave its arrays as they were."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...backends import choice
from ...interop.arrays import as_array, to_host
from ...interop.boundary import map_nested
from ...ir.dtypes import NDArray, as_dtype
from ...ir.nodes import Location
from ...jit.kernel import Kernel
from ...jit.program import Program
from ...lang import caller
from ...lang.fragments import Fragment, from_array
from ...runtime.fp_mode import default_arithmetic
from ..shadow.arrays import ShadowArray, handed_out
from ..shadow.backend import OnHost, ShadowBackend
from ..shadow.hooks import watching
from ..shadow.losses import Switch
from ..shadow.machine import Machine
from ..shadow.run import Mode, Run, Survey, Way
from .base import Call, narrowed, traced_function
from .surroundings import Surroundings


class Attempt(NamedTuple):
    run: Run
    actual: list[NDArray]
    exact: list[NDArray]
    failed: bool = False


class Attempts:
    """Arrays are numbered: first those among the arguments, then those that are found."""

    def __init__(self, call: Call, machine: Machine, survey: Survey) -> None:
        self._call, self._machine, self._survey = call, machine, survey
        self.inputs = [narrowed(call, x) for x in call.inputs]
        self._is_traced = isinstance(traced_function(call.function), Program | Kernel)
        self._given = self._arguments(lambda x: x)[2]
        others = [*_leaves(self.inputs), *call.keywords.values()]
        found = [call.function] * (not self._is_traced)
        self._surroundings = Surroundings(
            *found, *(x for x in others if not isinstance(x, dict | list))
        )
        survey.numbers |= self._surroundings.numbers
        self.written: list[int] | None = None
        """Known after the first attempt."""

    @property
    def written_inputs(self) -> list[int]:
        arrays = [self._given[i] for i in self.written or () if i < len(self._given)]
        return [i for i, x in enumerate(self.inputs) if any(x is array for array in arrays)]

    @property
    def start(self) -> Location:
        """The function's first line."""
        function = traced_function(self._call.function)
        with contextlib.suppress(AttributeError):
            code = getattr(function, "_python_function", function).__code__
            if not caller.is_ours(start := Location(code.co_filename, code.co_firstlineno)):
                return start
        return caller.user_location()

    def _arguments(
        self, convert: Callable[[object], object]
    ) -> tuple[list[object], dict[str, object], list[object]]:
        """With what has become of each array. Other keywords than arrays are left as they are."""
        arrays: list[object] = []

        def each(value: object) -> object:
            result = convert(value)
            arrays.extend([result] * isinstance(value, np.ndarray))
            return result

        def keyword(value: object) -> object:
            if self._is_traced and not isinstance(value, np.ndarray):
                return value
            found = [x for x in _leaves(value) if isinstance(x, np.ndarray)]
            return map_nested(each, value) if found else value

        args = map_nested(each, self.inputs)
        return args, {name: keyword(x) for name, x in self._call.keywords.items()}, arrays

    def prepared(
        self, function: Callable[..., object] | None = None
    ) -> Callable[[], tuple[object, list[object]]]:
        """One plain call, of this function or of another like it, on copies of the arrays."""
        args, keywords, arrays = self._arguments(_private)
        found: dict[int, object] = {**self._surroundings.copies()}

        def call() -> tuple[object, list[object]]:
            with self._surroundings.replaced(found):
                returned = (function or self._call.function)(*args, **keywords)
            return returned, [*arrays, *found.values()]

        return call

    def really(self) -> tuple[object, list[object]]:
        # NumPy's warnings are left out, as the report says it better.
        with default_arithmetic(), choice.using(OnHost(choice.current())):
            return self.prepared()()

    def results(self, returned: object, arrays: Sequence[object]) -> list[NDArray]:
        """What a function returned, or else the arrays that it stored to."""
        if self.written is None:
            self.written = [i for i, x in enumerate(arrays) if _differ(x, self._original(i))]
        if returned is None:
            if not self.written:
                raise TypeError("the function neither returned a result nor stored to an argument")
            returned = tuple(arrays[i] for i in self.written)
        several = returned if isinstance(returned, tuple | list | dict) else (returned,)
        return [as_array(to_host(ShadowArray.real(x))) for x in _flat(several)]

    def _original(self, number: int) -> object:
        return [*self._given, *self._surroundings.arrays.values()][number]

    def make(
        self, way: Way, switch: Switch | None = None, starts: Sequence[object] | None = None
    ) -> Attempt:
        """`starts` has what the float64 run takes for each input, if that is not the real one."""
        is_first = way == Way() and starts is None
        known = self._survey
        aside = Survey(constants=known.constants, numbers=known.numbers)
        run = Run(self._machine, known if is_first or switch else aside, way, switch)
        try:
            actual, exact = self._shadowed(run, starts or self.inputs)
        except Exception as error:
            if isinstance(error, MemoryError):
                raise
            reason = f"watched, it raises {type(error).__name__}: {error}".partition("\n")[0]
            run.distrust(reason, caller.raised_by_user(error) or self.start)
            return Attempt(run, [], [], failed=True)
        finally:
            run.finish()
        run.note_arrivals(actual)
        return Attempt(run, actual, exact)

    def _shadowed(self, run: Run, starts: Sequence[object]) -> tuple[list[NDArray], list[NDArray]]:
        originals = {id(x): start for x, start in zip(self.inputs, starts, strict=True)}
        widened, held = run.way.widened, list[NDArray]()

        def hold(value: object, is_copied: bool = False) -> object:
            start = originals.get(id(value), value)
            if isinstance(value, Fragment):
                is_wide = widened and _is_float(value)
                return from_array(np.asarray(value, float)) if is_wide else value
            if not _can_hold(value):
                return value
            if widened and _is_float(value):
                value = start = np.asarray(start, float)[() if np.isscalar(value) else ...]
            array = np.asarray(value) if is_copied else np.array(value, order="K")
            run.adopt(array, None if start is value else np.asarray(start))
            held.append(array)
            return handed_out(run, array, isinstance(value, np.generic))

        function = self._call.function
        if any(isinstance(x, Fragment) for x in self.inputs) and not (widened or self._is_traced):
            function = Kernel(function)  # a fragment has no address to keep a shadow under
        with default_arithmetic():
            args, keywords, arrays = self._arguments(hold)
            copies = self._surroundings.copies()
            is_traced = function is not self._call.function
            found = {key: x if is_traced else hold(x, True) for key, x in copies.items()}
        with (
            self._surroundings.replaced(found, run.way.mode is not Mode.PLAIN and not is_traced),
            choice.using(ShadowBackend(choice.current(), run)),
            caller.muted(),
            watching(run),
        ):
            returned = function(*args, **keywords)
        arrays += found.values()
        if self.written is None:
            pairs = ((x, self._original(i)) for i, x in enumerate(arrays))
            self.written = [i for i, pair in enumerate(pairs) if _is_written(run, *pair)]
        with default_arithmetic():
            actual = self.results(returned, arrays)
            return actual, [*map(run.exact, actual)]


def _leaves(value: object) -> list[object]:
    found: list[object] = []
    map_nested(found.append, value)
    return found


def _flat(several: object) -> list[object]:
    """An inner list of numbers, or of arrays of one shape, is one result."""
    flat: list[object] = []
    for x in several.values() if isinstance(several, dict) else several:  # type: ignore[attr-defined]
        if (
            isinstance(x, tuple | list)
            and len({getattr(leaf, "shape", ()) for leaf in _leaves(x)}) == 1
        ):
            with contextlib.suppress(ValueError):
                x = np.stack(x) if type(x[0]) is ShadowArray else np.array(x)
        flat += _flat(x) if isinstance(x, tuple | list | dict) else [x] * (x is not None)
    return flat


def _private(value: object) -> object:
    """A copy of an array, in case the function writes to it. Anything else is left as it is."""
    return np.array(value, order="K") if type(value) is np.ndarray else value


def _can_hold(value: object) -> bool:
    is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
    return is_numpy and ShadowArray.can_hold(np.asarray(value))


def _is_float(value: object) -> bool:
    return as_dtype(np.asarray(value).dtype).is_float


def _differ(first: object, second: object) -> bool:
    return np.asarray(first).tobytes() != np.asarray(second).tobytes()


def _is_written(run: Run, held: object, original: object) -> bool:
    array = np.asarray(ShadowArray.real(held))
    storage = run.memory.find(array)
    return bool(storage and storage.written) or (run.has_escapes and _differ(array, original))
