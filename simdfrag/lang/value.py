"""What fragments, tiles and traced values have in common: operators and lane operations."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeAlias, TypeVar

import numpy as np

from ..interop import boundary
from ..interop.arrays import as_array, as_array_if_array, element_type, host_view, library_of
from ..interop.numpy import refuse_masked
from ..ir.builder import lane_numbers
from ..ir.dtypes import BOOL, FLOAT32, INT64, UINT64, DType, NDArray, as_dtype, promote
from ..ir.nodes import Shape
from ..ir.tensor_cores import TensorCore
from . import scans
from .promotion import WEAK, Typed, plain

if TYPE_CHECKING:
    from typing_extensions import Self

Lanes = TypeVar("Lanes", bound="Value")

MAX_LANES = 16384
"""The most lanes in a fragment or a tile: 128 x 128, or 32 x 512."""


def check_shape(shape: Sequence[Any]) -> Shape:
    """The shape of a scalar, a fragment or a tile, if it is within the limit."""
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError as error:
        raise TypeError(f"lane counts must be Python ints known when tracing: {error}") from None
    if len(sizes) > 2:
        raise ValueError(f"a fragment has one axis and a tile two, so {sizes} is neither")
    if min(sizes, default=1) < 1 or math.prod(sizes) > MAX_LANES:
        raise ValueError(
            f"a fragment or tile has from 1 to {MAX_LANES} lanes, not {' x '.join(map(str, sizes))}"
            "; for more, use an array, or sf.range in an @sf.program"
        )
    return sizes


def typed(operand: Any) -> Typed:
    """The type of a value, a scalar or an array."""
    if isinstance(operand, Value):
        return Typed(operand._type, operand._weak)
    if type(operand) in WEAK:
        return Typed(WEAK[type(operand)], weak=True)
    return Typed(as_dtype(operand.dtype))


def shape_of(operand: Any) -> Shape:
    """The shape of a value, an array or a scalar."""
    return tuple(getattr(operand, "shape", ()))


def is_scalar(operand: Any) -> bool:
    """Whether this is a Python scalar, a NumPy scalar or an array without axes."""
    if isinstance(operand, np.ndarray):
        refuse_masked(operand)
        return not operand.ndim
    return type(operand) in WEAK or isinstance(operand, np.generic)


def as_numpy(operand: Any) -> Any:
    """Any library's host array as NumPy's. Values, scalars and lists are left as they are."""
    array = None if isinstance(operand, (Value, np.generic)) else as_array_if_array(operand)
    return operand if array is None else array


def family(operands: Sequence[Any]) -> type[Value] | None:
    """The class that computes with these operands: traced if any is, or None for plain arrays."""
    found: type[Value] | None = None
    for operand in operands:
        if isinstance(operand, Value) and (found is None or operand._is_traced):
            found = type(operand)
    return found


def lanes_or_scalars(operands: Sequence[Any]) -> list[Any]:
    """The operands of an op on values, refusing arrays: a fragment stays a fragment."""
    checked = [plain(operand) for operand in operands]
    return [x if isinstance(x, Value) or is_scalar(x) else _foreign_scalar(x) for x in checked]


def _foreign_scalar(operand: Any) -> NDArray:
    """Another library's array without axes."""
    if isinstance(operand, type | np.dtype):
        raise TypeError(f"expected a value, not the type {operand}; write float32(0), say")
    view = host_view(operand)
    if view is None or view.ndim:
        raise TypeError(
            f"cannot combine a fragment or a traced value with {type(operand).__name__}; "
            "make a fragment with Array[T, N](values), or pass the array as an argument"
        )
    return view


def compute(op: str, operands: Sequence[Any], attr: Any = None) -> Any:
    """A lane-wise op of which at least one operand is a Value."""
    kind = family(operands)
    assert kind is not None
    return kind._compute(op, lanes_or_scalars(operands), attr)


def _operator(op: str, operands: Sequence[Any]) -> Any:
    """The same for one of Python's operators, which on Python scalars alone means what it does."""
    kind = family(operands)
    assert kind is not None
    return kind._operate(op, lanes_or_scalars(operands))


def _binary(op: str, *, swap: bool = False) -> Callable[[Lanes, Any], Lanes]:
    def method(self: Value, other: Any) -> Any:
        if not (isinstance(other, _OPERANDS) or library_of(other)):
            return NotImplemented
        return _operator(op, (other, self) if swap else (self, other))

    return method


def _unary(op: str) -> Callable[[Lanes], Lanes]:
    return lambda self: _operator(op, (self,))


def _reduction(op: str, doc: str, logical: bool = False) -> Callable[..., Any]:
    def method(self: Value, axis: int | None = None, keepdims: bool = False) -> Any:
        x = self.astype(BOOL) if logical else self
        if axis is None:
            shape = (1,) * x.ndim if keepdims else ()
            return (x if x.ndim == 1 else x.reshape(-1))._reduce(op, 0, shape)
        axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
        shape = (*x.shape[:axis], *(1,) * keepdims, *x.shape[axis + 1 :])
        return x._reduce(op, axis - x.ndim, shape)

    method.__doc__ = f"{doc} of all lanes or along an axis, folded by halves."
    return method


def _position(extreme: str, doc: str) -> Callable[..., Any]:
    def method(self: Value, axis: int | None = None, *, keepdims: bool = False) -> Any:
        x = self if self.ndim else self.reshape(1)
        places = x._places() if axis is None else np.indices(x.shape)[axis]
        found = (x == getattr(x, extreme)(axis, keepdims=x.ndim > 1)) | (x != x)
        lanes = x._constant(places.astype(np.int32))
        first = compute("where", (found, lanes, MAX_LANES)).min(axis, keepdims)
        return first.astype(np.int64)

    method.__doc__ = f"The place of the first {doc} lane, or of the first NaN, as an int64."
    return method


class Value:
    """An immutable scalar, fragment or tile: an `Array`, a `Tile`, or any value in traced code."""

    __slots__ = ()
    __array_ufunc__ = None  # so that half(2) * fragment comes here, and stays a fragment
    __hash__ = None  # type: ignore[assignment]

    _is_traced: ClassVar[bool] = False
    _type: DType
    _weak: bool

    def __init_subclass__(cls) -> None:
        boundary.plain_types.add(cls)

    @classmethod
    def _compute(cls, op: str, operands: Sequence[Any], attr: Any) -> Any:
        """A table op, or "cast" with attr (type, saturate), or "bitcast" with attr type."""
        raise NotImplementedError

    @classmethod
    def _operate(cls, op: str, operands: Sequence[Any]) -> Any:
        return cls._compute(op, operands, None)

    @classmethod
    def _rearrange(cls, sources: Sequence[Any], places: NDArray) -> Any:
        """Takes the numbered lanes of `sources`, which are of one type, laid end to end."""
        raise NotImplementedError

    @classmethod
    def _chain(cls, op: str, a: Any, b: Any, total: Any, unit: TensorCore | None = None) -> Any:
        """`dot` or `mma`, with checked operands and `total` in the accumulator's type."""
        raise NotImplementedError

    def _reduce(self, op: str, axis: int, shape: Shape) -> Any:
        raise NotImplementedError

    def _constant(self, lanes: NDArray) -> Value:
        """A value of this family."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        """`(N,)` for a fragment, `(R, C)` for a tile and `()` for a traced scalar."""
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self._type.numpy

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def astype(self, dtype: Any, *, saturate: bool = False) -> Self:
        """Converts each lane, rounding once. `saturate` clamps to the type's finite range."""
        return compute("cast", (self,), (element_type(dtype), bool(saturate)))

    def bitcast(self, dtype: Any) -> Self:
        """Reads each lane's bits as another type of the same size."""
        return compute("bitcast", (self,), element_type(dtype))

    def _places(self) -> NDArray:
        return lane_numbers(self.shape)[0]

    def _take(self, places: Any) -> Any:
        places = np.asarray(places)
        check_shape(places.shape)
        return self._rearrange([self], places)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no lanes")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """A lane, a row or a slice, by NumPy's rules. The index is fixed when tracing."""
        return self._take(self._places()[_static(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("fragments are immutable; x.replace(index, value) gives a changed copy")

    def replace(self, index: Any, value: Any) -> Self:
        """A copy with the lanes at `index` set to `value`, a scalar or lanes of the same type."""
        (value,) = lanes_or_scalars([value])
        source = typed(value)
        if not source.weak and source.dtype is not self._type:
            raise TypeError(f"cannot put {source.dtype} in lanes of {self._type}; use astype")
        places, new = lane_numbers(self.shape, shape_of(value))
        places[_static(index)] = new
        return (family([self, value]) or Value)._rearrange([self, value], places)

    def shuffle(self, indices: Sequence[int]) -> Self:
        """The lanes (of a tile, the columns) at `indices`, which may repeat or leave some out."""
        return self._take(self._places().take(_static(indices), axis=-1))

    def reshape(self, *shape: Any) -> Any:
        """The same lanes, in C order, as a fragment or a tile of another shape."""
        return self._take(self._places().reshape(*shape))

    def transpose(self) -> Self:
        """A tile with rows and columns exchanged."""
        return self._take(self._places().T)

    @property
    def T(self) -> Self:
        """The same as `transpose()`."""
        return self.transpose()

    sum = _reduction("add", "The sum, in the lanes' own type,")
    prod = _reduction("multiply", "The product, in the lanes' own type,")
    min = _reduction("minimum", "The least")
    max = _reduction("maximum", "The greatest")
    any = _reduction("bitwise_or", "The logical OR", logical=True)
    all = _reduction("bitwise_and", "The logical AND", logical=True)
    argmin, argmax = _position("min", "least"), _position("max", "greatest")

    def cumsum(self, axis: int | None = None, *, order: str = "chain") -> Any:
        """The running sums, as `sf.cumsum` gives them: floats are summed in float32 or wider."""
        dtype = self._type
        wide = promote(dtype, FLOAT32) if dtype.is_float else UINT64 if dtype.kind == "u" else INT64
        sums = self.astype(wide)._scan(axis, order)
        return sums.astype(dtype) if dtype.is_float else sums

    def _scan(self, axis: int | None, order: str) -> Value:
        if not isinstance(order, str) or order not in scans.ORDERS:
            raise ValueError(f'the order of cumsum must be "chain" or "tree", not {order!r}')
        x = self.reshape(-1) if axis is None or not self.ndim else self
        if np.lib.array_utils.normalize_axis_index(axis or 0, x.ndim):
            return scans.ORDERS[order](x.T).T
        return scans.ORDERS[order](x)

    def __matmul__(self, other: Any) -> NoReturn:
        raise TypeError("@ cannot name an accumulator: use sf.dot on fragments, sf.mma on tiles")

    def __pos__(self) -> Self:
        return self

    def __pow__(self, other: Any) -> Self:
        square = type(other) is int and other == 2 and self._type is not BOOL
        return self * self if square else _binary("pow")(self, other)

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return other // self, other % self

    __rpow__ = _binary("pow", swap=True)
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("invert")
    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", swap=True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", swap=True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", swap=True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", swap=True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", swap=True)
    __lshift__, __rlshift__ = _binary("left_shift"), _binary("left_shift", swap=True)
    __rshift__, __rrshift__ = _binary("right_shift"), _binary("right_shift", swap=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]


Scalar: TypeAlias = Value
"""For annotations: a `Value` without axes, such as an index or a program's scalar argument."""

_OPERANDS = (Value, int, float, np.generic, np.ndarray, list, tuple)


def _static(index: Any) -> Any:
    """An index that NumPy can read. A traced one refuses with its own message."""
    if isinstance(index, tuple):
        return tuple(map(_static, index))
    is_array = isinstance(index, Value | list | range | np.ndarray) or library_of(index)
    return as_array(index) if is_array else index
