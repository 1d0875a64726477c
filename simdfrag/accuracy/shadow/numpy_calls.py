"""Follows any of NumPy's functions, by calling it on the real arrays and again on their shadows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...interop.boundary import map_nested
from ...ir.dtypes import BY_NUMPY, FLOAT64, DType, NDArray
from ...ir.ops import EXACT
from .losses import OWN, SUMS, Loss, Outcome, injected
from .memory import Storage, address_of
from .run import Mode, Run

_NAMES = {"absolute": "abs", "power": "pow", "add.reduce": "sum", "add.accumulate": "cumsum"}
_CONVERTING = {
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require"),
    *("astype", "setitem", "fill", "copyto", "put", "full", "full_like", "fromiter"),
}
_ABOUT_LAYOUT = {
    *("shape", "ndim", "size", "result_type", "can_cast", "common_type", "min_scalar_type"),
    *("shares_memory", "may_share_memory", "iscomplexobj", "isrealobj"),
}
_VIEWS = {  # or copies, where the layout allows no view
    *("getitem", "reshape", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "flip"),
    *("ravel", "view", "broadcast_to", "atleast_1d", "atleast_2d", "diagonal"),
}
_MOVES = {
    *("copy", "flatten", "take", "repeat", "tile", "concatenate", "stack", "hstack", "vstack"),
    *("sort", "sort in place", "max", "min", "amax", "amin", "zeros_like", "ones_like"),
    *("empty_like", "zeros", "ones", "empty", "positive", "sign", *_VIEWS, *EXACT),
}
_CHANGES_FIRST = {
    *("setitem", "fill", "copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis"),
    *("sort in place", "partition in place"),
}
_ACCUMULATES = {
    *("sum", "nansum", "cumsum", "cumulative_sum", "mean", "nanmean", "average", "var", "std"),
    *("dot", "vdot", "inner", "matmul", "vecdot", "tensordot", "einsum", "norm", "vector_norm"),
    *("trace", "convolve", "correlate", "add.at", "add.reduceat"),
}
_LANEWISE = {*SUMS, "multiply", "divide", "pow", "sqrt", "log", "log2", "log10", "log1p"}
_LANEWISE |= {"arcsin", "arccos", "arccosh", "arctanh", "remainder", "square"}


@dataclass(frozen=True, eq=False)
class Operand:
    """An argument or a result, which the real run has as an array or as a NumPy scalar."""

    array: NDArray
    is_scalar: bool = False
    holder: object = None  # what the function gave for it

    def like(self, array: NDArray) -> object:
        return array[()] if self.is_scalar else array


def release(run: Run, array: NDArray, reason: str, seldom_back: bool = False) -> NDArray:
    """What code that the check cannot follow is given for an array. It may write to that."""
    storage = run.memory.find(array)
    if not BY_NUMPY[array.dtype].is_float and not (storage and storage.dtype.is_float):
        if storage:
            run.memory.forget_if_exact(storage)
        if not storage or storage.plane is None:
            return array
    run.escape(reason, seldom_back=seldom_back)
    with run.shadow(array, storage) as exact:
        return array if run.mode is Mode.REAL else _nudged(run, exact)


def _nudged(run: Run, exact: NDArray) -> NDArray:
    """Unevenly, or a norm would undo it."""
    if not (run.way.nudge and exact.dtype == np.float64):
        return exact
    return np.asarray(exact * (1 - run.way.nudge * np.resize([1, 0.75, 0.875], exact.shape)))


def follow(
    run: Run,
    name: str,
    function: Callable[..., object],
    args: tuple[object, ...],
    keywords: dict[str, object],
) -> object:
    """Arrays come and go as `Operand`s."""
    call = _Call(run, _NAMES.get(name, name), function, args, keywords)
    if name in _ABOUT_LAYOUT:
        return call.real()
    result = call.without_shadows()
    return call.with_shadows() if result is None else result


def _leaves(value: object) -> list[object]:
    found: list[object] = []
    map_nested(found.append, value)
    return found


def _as_operand(value: object) -> object:
    is_ours = type(value) is np.ndarray or isinstance(value, np.generic)
    if is_ours and (array := np.asarray(value)).dtype in BY_NUMPY:
        return Operand(array, array is not value)
    return value


def _narrow_type(value: object) -> DType | None:
    """The type that an argument names, if it is a float below float64."""
    if isinstance(value, (np.dtype, type)) or (isinstance(value, str) and value[-1:] not in "ij,"):
        with contextlib.suppress(TypeError, ValueError, SyntaxError, Warning):
            dtype = BY_NUMPY.get(np.dtype(value))
            return dtype if dtype and dtype.is_float and dtype is not FLOAT64 else None
    return None


class _Call:
    def __init__(
        self,
        run: Run,
        name: str,
        function: Callable[..., object],
        args: tuple[object, ...],
        keywords: dict[str, object],
    ) -> None:
        self._run, self._name, self._function = run, name, function
        self._args, self._keywords = map_nested(_as_operand, (args, keywords))
        self._leaves = _leaves((self._args, self._keywords))
        self._operands = [x for x in self._leaves if type(x) is Operand]
        changed = _leaves(self._keywords.get("out"))
        self._changes_first = name in _CHANGES_FIRST or name.endswith(".at")
        changed += self._args[:1] if self._changes_first else ()
        self._changed = [x for x in changed if type(x) is Operand]

    def _with(self, convert: Callable[[object], object]) -> object:
        args, keywords = map_nested(convert, (self._args, self._keywords))
        return self._function(*args, **keywords)

    def real(self) -> object:
        return self._with(lambda x: x.like(x.array) if type(x) is Operand else x)

    def _in_float64(self, arrays: dict[Operand, NDArray]) -> object:
        def convert(value: object) -> object:
            if type(value) is Operand:
                return value.like(arrays[value])
            is_formula = self._name == "einsum" and value is self._args[0]
            return np.float64 if not is_formula and _narrow_type(value) else value

        return self._with(convert)

    def without_shadows(self) -> object:
        """The result, if it is a view, or if only exact elements are moved. Else None."""
        if self._changed or self._name not in _MOVES or not self._operands:
            return None
        first, *others = (self._run.meet(x.array) for x in self._operands)
        if any(storage and storage.plane is not None for storage in others):
            return None
        is_exact = first is None or first.plane is None
        if not (is_exact or self._name in _VIEWS) or self._name in EXACT or "out" in self._keywords:
            return None
        result = _as_operand(self.real())
        if type(result) is not Operand:
            return None
        source = self._operands[0].array
        if not (result.array.size and np.may_share_memory(result.array, source)):
            if not is_exact or result.array.dtype != source.dtype:
                return None
            self._run.adopt(result.array)
        return result

    def with_shadows(self) -> object:
        run = self._run
        if calls_back := any(callable(x) and not isinstance(x, type) for x in self._leaves):
            run.escape(f"{self._name} calls back on plain arrays")
        elif not all(map(_is_known, self._leaves)):
            return self._unfollowed()
        storages = {x: run.writing(x.array) for x in self._changed}
        with contextlib.ExitStack() as stack:
            exact = {
                x: stack.enter_context(run.shadow(x.array, storages.get(x) or self._storage(x)))
                for x in self._operands
            }
            self._take_numbers(exact)
            nudged = {x: _nudged(run, array) for x, array in exact.items()}
            losses = self._losses()
            given = {x: run.memory.widened(x.array) for x in self._operands if losses}
            before = self._terms(exact) if losses else []
            real, ideal = self.real(), self._in_float64(nudged if calls_back else exact)
            unrounded = self._in_float64(given) if losses else ideal
            if self._changes_first:
                first = self._args[0]
                triples = [(first.array, exact[first], given.get(first))]
            else:
                triples = [*zip(*map(_leaves, (real, ideal, unrounded)), strict=False)]
                if not all(_agree(mine, theirs) for mine, theirs, _ in triples):
                    run.escape(f"the result of {self._name} cannot be shadowed")
                    ideal = self._in_float64(nudged) if run.way.nudge else ideal
                    return real if run.mode is Mode.REAL else ideal
            results = iter([self._result(*triple, losses, before) for triple in triples])
        for x in self._changed:
            run.has_written(x.array)
        return real if self._changes_first else map_nested(lambda _: next(results), real)

    def _storage(self, x: Operand) -> Storage | None:
        """An array of floats gets a shadow, since a function may write to any argument."""
        storage = self._run.meet(x.array)
        keeps = storage and (storage.plane is not None or storage.dtype.is_float)
        return storage if keeps else None

    def _unfollowed(self) -> object:
        reason = f"{self._name} is given another library's object"
        return self._with(
            lambda x: x.like(release(self._run, x.array, reason)) if type(x) is Operand else x
        )

    def _take_numbers(self, exact: dict[Operand, NDArray]) -> None:
        """In arithmetic, the rounding of a Python number to a narrow type is a site of its own."""
        types = {BY_NUMPY[x.array.dtype] for x in self._operands}
        if self._name not in _LANEWISE or len(types) != 1 or self._keywords.keys() - {"out"}:
            return
        (dtype,) = types
        numbers = [x for x in self._args if dtype.is_float and type(x) in (int, float)]
        for number in numbers:
            if (narrow := np.array(float(number), dtype.numpy)).astype(float) != number:
                operand = Operand(narrow, is_scalar=True)
                exact[operand] = self._run.constant(number, narrow)
                self._operands.append(operand)
                self._args = tuple(operand if x is number else x for x in self._args)

    def _losses(self) -> Loss:
        types = {BY_NUMPY[x.array.dtype] for x in self._operands}
        named = {*filter(None, map(_narrow_type, self._leaves))}
        narrow = named | {t for t in types if t.is_float and t is not FLOAT64}
        has_numbers = any(type(x) is float for x in self._leaves)
        converts = len(types | named) > 1 or has_numbers
        is_exact = self._name in _MOVES or self._name in _CONVERTING
        possible = OWN if narrow and (converts or not is_exact) else Loss.NONE
        if possible and self._name in SUMS:
            possible |= Loss.CANCELLATION
        op = "astype" if self._name in _CONVERTING else self._name
        return self._run.losses_at(op, possible, self._name in _ACCUMULATES)

    def _terms(self, exact: dict[Operand, NDArray]) -> list[NDArray]:
        if self._name not in _LANEWISE:
            return []
        return [np.array(exact.get(x, x) if type(x) is Operand else x, float) for x in self._args]

    def _result(
        self, real: object, ideal: object, unrounded: object, losses: Loss, terms: list[NDArray]
    ) -> object:
        result = _as_operand(real)
        if type(result) is not Operand:
            return real
        run, array, exact = self._run, result.array, np.asarray(ideal)
        dtype = BY_NUMPY[array.dtype]
        if dtype.is_float and exact.dtype != np.float64:
            run.distrust(f"{self._name} computes in {exact.dtype} whatever it is given")
        if losses and dtype.is_float:
            wide, accumulates = run.memory.widened(array), self._name in _ACCUMULATES
            outcome = Outcome(self._name, dtype, wide, np.asarray(unrounded), terms, accumulates)
            exact = injected(outcome, exact, losses)
        source = next((x for x in self._operands if np.may_share_memory(x.array, array)), None)
        if source is None:
            run.adopt(array, exact)
        elif array.flags.writeable and not self._is_current(array, exact):
            with run.shadow(array, run.writing(array)) as shadow:
                shadow[...] = exact
        is_given = source is not None and source.array is array and source.holder is not None
        return source if is_given else result

    def _is_current(self, array: NDArray, exact: NDArray) -> bool:
        known = self._run.exact(array)
        if address_of(known) == address_of(exact):
            return True
        return bool(np.array_equal(known, exact, equal_nan=known.dtype.kind == "f"))


def _is_known(value: object) -> bool:
    plain = (Operand, int, float, complex, str, slice, range, type, np.dtype, np.generic)
    return value is None or value is ... or isinstance(value, plain) or type(value) is np.ndarray


def _agree(real: object, ideal: object) -> bool:
    """Whether a result in float64 can be the shadow of the real one."""
    if type(result := _as_operand(real)) is Operand:
        return bool(np.asarray(ideal).shape == result.array.shape)
    return not isinstance(real, (float, complex, np.ndarray, np.generic)) and real == ideal
