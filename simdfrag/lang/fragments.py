"""`Array[T, N]` and `Tile[T, R, C]`: values that compute at once, in native code."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, cast

import numpy as np

from ..backends.base import Backend
from ..backends.choice import backend_for, chosen, current, no_replay
from ..backends.cpu.backend import CpuBackend
from ..interop.arrays import as_array, element_type
from ..ir import rounding
from ..ir.dtypes import BY_NAME, DType, NDArray, as_dtype
from ..ir.nodes import Shape, common_shape
from ..ir.product import mma_program
from ..ir.tensor_cores import TensorCore
from ..runtime import native
from ..runtime.fp_mode import default_arithmetic
from . import single
from .promotion import WEAK, narrow, plain
from .traced import Traced, node_of, trace_of
from .value import Lanes, Value, as_numpy, check_shape, family, is_scalar, typed

if TYPE_CHECKING:
    from typing_extensions import Self

_METHODS = {
    "add": "__add__", "subtract": "__sub__", "multiply": "__mul__", "divide": "__truediv__",
    "negative": "__neg__", "abs": "__abs__", "invert": "__invert__", "mac": "_mac",
    "bitwise_and": "__and__", "bitwise_or": "__or__", "bitwise_xor": "__xor__",
    "less": "__lt__", "less_equal": "__le__", "greater": "__gt__", "greater_equal": "__ge__",
    "equal": "__eq__", "not_equal": "__ne__",
}  # fmt: skip


class _Sized(type):
    """Makes `Array[half, 2]` a class, the same one each time."""

    def __getitem__(cls: type[Lanes], parameters: Any) -> type[Lanes]:  # type: ignore[misc]
        return cast(type[Lanes], _sized(cls, parameters))


def _sized(cls: Any, parameters: Any) -> type[Fragment]:
    if hasattr(cls, "_type"):
        raise TypeError(f"{cls.__name__} already has its type and size")
    if not isinstance(parameters, tuple) or len(parameters) != cls._rank + 1:
        raise TypeError(f"write {cls.__name__}[{'T, N' if cls._rank == 1 else 'T, R, C'}]")
    return fragment_class(element_type(parameters[0]), check_shape(parameters[1:]))


def _direct(op: str, general: Callable[[Value, Any], Any]) -> Callable[[Lanes, Any], Lanes]:
    """An operator that goes straight to C when both operands are of one class."""

    def method(self: Fragment, other: Any) -> Any:
        if type(other) is type(self):
            call = self._calls.get((op, chosen.get())) or type(self)._prepare(op, 2)
            return call(self, other)
        return general(self, other)

    return cast(Callable[[Lanes, Any], Lanes], method)


class Fragment(Value, metaclass=_Sized):
    """The base of `Array` and `Tile`."""

    __slots__ = ("_data",)
    _weak = False
    _rank: ClassVar[int]
    _shape: ClassVar[Shape]
    _calls: ClassVar[dict[tuple[str, Backend | None], Callable[..., Any]]]
    _data: bytes  # the lanes in C order

    def __new__(cls, values: Any) -> Self:
        return cls._holding(values)

    @classmethod
    def _holding(cls, values: Any) -> Any:
        cls._require_size()
        if isinstance(values, Value):
            _match(cls, values.shape)
            return values.astype(cls._type)
        if isinstance(array := as_numpy(values), np.ndarray):
            _match(cls, array.shape)
            return from_array(_convert(array, cls._type))
        lanes = _flatten(cls, values)
        if family(lanes) is Traced:
            trace = trace_of(lanes)
            nodes = [node_of(lane, cls._type) for lane in lanes]
            return Traced(trace, trace.permute(nodes, np.arange(len(nodes)).reshape(cls._shape)))
        return from_array(np.array([_convert(x, cls._type) for x in lanes]).reshape(cls._shape))

    @classmethod
    def _require_size(cls) -> None:
        if not hasattr(cls, "_type"):
            example = "Array[half, 2]" if cls._rank == 1 else "Tile[half, 4, 8]"
            raise TypeError(f"{cls.__name__} needs an element type and a size, as in {example}")

    @classmethod
    def full(cls, value: Any) -> Self:
        """`value` in every lane. It may be traced."""
        cls._require_size()
        if isinstance(value, Traced) and not value.shape:
            trace = trace_of([value])
            node = trace.broadcast(node_of(value, cls._type), cls._shape)
            return cast("Self", Traced(trace, node))
        if not is_scalar(plain(as_numpy(value))):
            raise TypeError(f"full takes a scalar, not {type(value).__name__}")
        return from_array(np.full(cls._shape, _convert(value, cls._type)))

    @classmethod
    def zeros(cls) -> Self:
        """+0 in every lane."""
        return cls.full(0)

    @classmethod
    def iota(cls) -> Self:
        """0, 1, 2 and so on, in C order, each rounded on its own."""
        cls._require_size()
        narrow(math.prod(cls._shape) - 1, cls._type)
        return cls(np.arange(math.prod(cls._shape)).reshape(cls._shape))

    @classmethod
    def from_bits(cls, bits: Any) -> Self:
        """The lanes that have these bit patterns."""
        cls._require_size()
        unsigned = fragment_class(cls._type.bits, cls._shape)(bits)
        if isinstance(unsigned, Traced):
            return cast("Self", unsigned.bitcast(cls._type))
        lanes = np.asarray(unsigned)
        return from_array(lanes != 0 if cls._type.kind == "b" else lanes.view(cls._type.numpy))

    @property
    def shape(self) -> Shape:
        return self._shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        view = np.frombuffer(self._data, self._type.numpy).reshape(self._shape)
        array = view if copy is False else view.copy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def tolist(self) -> Any:
        """The lanes as Python numbers; for a tile, a list of rows."""
        with default_arithmetic():  # widening would flush a subnormal
            return np.asarray(self).tolist()

    def __repr__(self) -> str:
        with default_arithmetic():
            return f"{type(self).__name__}({_literal(self.tolist())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._type.name, self._shape, self._data)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a fragment has no single truth value; use sf.any(mask) or sf.all(mask), "
            "or choose lanes with sf.where(mask, a, b)"
        )

    @classmethod
    def _prepare(cls, op: str, arity: int) -> Callable[..., Any]:
        """A call of `op` on operands of this class, with as little Python as can be."""
        function, backend = single.function_for(op, (cls._type,) * arity, None), current()
        kernel = backend.kernels[function] if isinstance(backend, CpuBackend) else None
        if kernel is None:
            return lambda *operands: from_array(_run(op, [*map(unwrap, operands)]))
        result_class = fragment_class(function.results[0].dtype, cls._shape)
        lanes, field = math.prod(cls._shape), vars(Fragment)["_data"]
        call = cls._calls[op, chosen.get()] = native.calls().fragment_op(
            kernel.address, lanes, result_class, field, kernel.table_addresses, kernel
        )
        if op in _METHODS and chosen.get() is None:
            # From now on the operator runs no Python, unless it has to.
            own, name = fragment_class(cls._type, cls._shape), _METHODS[op]
            choices = own, call, getattr(Fragment, name), chosen
            setattr(own, name, native.calls().fragment_method(*choices))
        return cast(Callable[..., Any], call)

    __add__ = _direct("add", Value.__add__)
    __sub__ = _direct("subtract", Value.__sub__)
    __mul__ = _direct("multiply", Value.__mul__)

    def _mac(self, b: Fragment, c: Fragment) -> Any:
        """`sf.mac` of three operands of one class."""
        return (self._calls.get(("mac", chosen.get())) or type(self)._prepare("mac", 3))(self, b, c)

    @classmethod
    def _compute(cls, op: str, operands: Sequence[Any], attr: Any) -> Any:
        if attr is None and {*map(type, operands)} == {cls}:
            call = cls._calls.get((op, chosen.get())) or cls._prepare(op, len(operands))
            return call(*operands)
        check_shape(common_shape(x.shape for x in operands if isinstance(x, Fragment)))
        return from_array(_run(op, [unwrap(x) for x in operands], attr))

    @classmethod
    def _rearrange(cls, sources: Sequence[Any], places: NDArray) -> Any:
        dtype = typed(sources[0]).dtype
        lanes = np.concatenate([_convert(unwrap(source), dtype).ravel() for source in sources])
        return from_array(np.asarray(lanes[places]))

    @classmethod
    def _chain(cls, op: str, a: Any, b: Any, total: Any, unit: TensorCore | None = None) -> Any:
        left, right, total = np.asarray(a), np.asarray(b), np.asarray(total)
        if unit:
            return from_array(_on_a_tensor_core(unit, left, right, total))
        for k in range(left.shape[-1]):
            total = _run("mac", [left[..., k : k + 1], right[k], total])
        return from_array(total if op == "mma" else total.reshape(()))

    def _constant(self, lanes: NDArray) -> Any:
        return from_array(lanes)

    def _reduce(self, op: str, axis: int, shape: Shape) -> Any:
        lanes = np.moveaxis(np.asarray(self), axis, 0)
        while len(lanes) > 1:
            half = 1 << (len(lanes) - 1).bit_length() - 1
            paired = lanes[: len(lanes) - half]
            _run(op, [paired, lanes[half:]], out=paired)
            lanes = lanes[:half]
        return from_array(lanes.reshape(shape))


class Array(Fragment):
    """A fragment: `Array[T, N]` is the class of N lanes of element type T.

    `Array[half, 2]([1.5, 2])` makes one. Operators work lane by lane and round once.
    """

    __slots__ = ()
    _rank = 1


class Tile(Fragment):
    """A two-dimensional fragment: `Tile[T, R, C]` has R rows of C lanes.

    An `R x 1` or `1 x C` operand broadcasts, and so does a fragment of C lanes.
    """

    __slots__ = ()
    _rank = 2


_classes: dict[tuple[DType, Shape], type[Fragment]] = {}


def fragment_class(dtype: DType, shape: Shape) -> type[Fragment]:
    if (dtype, shape) not in _classes:
        base = Array if len(shape) == 1 else Tile
        name = f"{base.__name__}[{', '.join(map(str, (dtype, *shape)))}]"
        fields = {"__slots__": (), "__module__": "simdfrag", "_type": dtype, "_shape": shape}
        made: Any = _Sized(name, (base,), {**fields, "_calls": {}})
        _classes.setdefault((dtype, shape), made)  # of two racing threads, the first wins
    return _classes[dtype, shape]


def named_class(name: str) -> type[Fragment] | None:
    """The class that has this name, such as "Array[half, 2]", which is how pickle asks for it."""
    match = re.fullmatch(r"Array\[(\w+), (\d+)\]|Tile\[(\w+), (\d+), (\d+)\]", name)
    dtype, *sizes = filter(None, match.groups()) if match else [""]
    if dtype not in BY_NAME:
        return None
    return fragment_class(BY_NAME[dtype], check_shape([*map(int, sizes)]))


def from_array(array: NDArray) -> Any:
    """The fragment or tile with these lanes, or the NumPy scalar if there are no axes."""
    if not array.ndim:
        return array[()]
    return _restore(as_dtype(array.dtype).name, array.shape, array.tobytes())


def _restore(dtype: str, shape: Shape, data: bytes) -> Fragment:
    fragment = object.__new__(fragment_class(BY_NAME[dtype], shape))
    fragment._data = data
    return fragment


def _run(op: str, operands: Sequence[Any], attr: Any = None, out: NDArray | None = None) -> Any:
    """An op whose result is read on the host, where no replay could follow it."""
    no_replay()
    result, backend = single.run(op, operands, attr, out)
    backend.before_reading(result)
    return result


def _on_a_tensor_core(unit: TensorCore, a: NDArray, b: NDArray, c: NDArray) -> Any:
    no_replay()
    backend = backend_for([a, b, c])
    result = backend.empty(c.shape, c.dtype)
    program = mma_program(unit, *((as_dtype(x.dtype), x.shape) for x in (a, b)))
    backend.launch(program, (1, 1, 1), [a, b, c, result])
    backend.before_reading(result)
    return result


def unwrap(operand: Any) -> Any:
    """A fragment's lanes as an array; anything else as it is."""
    return operand.__array__(copy=False) if isinstance(operand, Fragment) else operand


def _convert(value: Any, dtype: DType) -> NDArray:
    if type(plain(value)) in WEAK:
        return narrow(plain(value), dtype, converting=True)
    array = as_array(value)
    if array.dtype == dtype.numpy:
        return array
    with default_arithmetic():
        return rounding.cast(array, dtype)


def _match(cls: type[Fragment], shape: Shape) -> None:
    if shape != cls._shape:
        given, wanted = (" x ".join(map(str, sizes)) or "1" for sizes in (shape, cls._shape))
        raise ValueError(f"{cls.__name__} needs a sequence of {wanted} values, not {given}")


def _flatten(cls: type[Fragment], values: Any) -> list[Any]:
    if cls._rank == 2 and isinstance(values, Iterable):
        values = [*map(as_numpy, values)]
    try:
        rows = [list(row) for row in values] if cls._rank == 2 else [list(values)]
    except TypeError:
        hint = f"{cls.__name__}.full(x) repeats a scalar"
        raise TypeError(f"{cls.__name__} cannot be made from {values!r}; {hint}") from None
    for row in rows or [[]]:
        _match(cls, (len(rows), len(row))[-cls._rank :])
    lanes = [plain(as_numpy(lane)) for row in rows for lane in row]
    for lane in lanes:
        if not (is_scalar(lane) or (isinstance(lane, Traced) and not lane.shape)):
            raise TypeError(f"each lane of {cls.__name__} must be a number, not {lane!r}")
    return lanes


def _literal(lanes: Any) -> str:
    """Python source for a number or nested lists of them, infinities and NaN included."""
    if isinstance(lanes, list):
        return f"[{', '.join(map(_literal, lanes))}]"
    return repr(lanes) if math.isfinite(lanes) else f"float('{lanes}')"
