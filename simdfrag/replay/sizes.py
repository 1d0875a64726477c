"""Symbolic integers: the lengths, strides and int arguments that a general plan leaves open.

A `Size` has the value of the call being recorded, and acts as that int. Arithmetic on it goes on a
tape, and so does the outcome of each comparison, as a guard. Any other use pins it: a guard says
that it has just this value, and from then on it is a constant. So every call that passes the guards
would have taken the same path through the Python.

It is no subclass of int, since C code would read the value of one unnoticed.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, SupportsIndex, TypeVar, cast

import numpy as np

from ..backends.layout import as_word
from ..ir.dtypes import FLOAT64, INT64, DType, NDArray
from .tape import Op, Register, Tape

Item = TypeVar("Item")
Operator = Callable[[Any, Any], Any]


class Pinning:
    """Stands for an immutable number, which it pins at any use that a subclass does not take on."""

    __slots__ = ()

    def _pin(self) -> object:
        """The number itself."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> object:
        getattr(self.__class__, name)  # to ask for what the number lacks is no use of it
        return getattr(self._pin(), name)

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: object = None) -> NDArray:
        return np.array(self._pin(), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **keywords: object
    ) -> object:
        return getattr(ufunc, method)(*map(pinned, args), **keywords)


def pinned(value: Item) -> Item:
    """What `value` stands for, if it is symbolic."""
    return cast(Item, value._pin()) if isinstance(value, Pinning) else value


def _pinning(function: Callable[..., object], reflected: bool = False) -> Callable[..., object]:
    return lambda *args: function(*map(pinned, args[::-1] if reflected else args))


_BINARY: dict[str, Callable[..., object]] = {"divmod": divmod, "pow": pow}
for _name in "add sub mul truediv floordiv mod lshift rshift and or xor".split():  # noqa: SIM905
    _BINARY[_name] = getattr(operator, f"__{_name}__")
for _name, _function in _BINARY.items():
    setattr(Pinning, f"__{_name}__", _pinning(_function))
    setattr(Pinning, f"__r{_name}__", _pinning(_function, reflected=True))
for _function in (
    *(operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge),
    *(operator.neg, operator.pos, operator.invert, operator.index, abs, round),
    *(math.floor, math.ceil, math.trunc, bool, int, float, complex, hash, str, repr, format),
):
    setattr(Pinning, f"__{_function.__name__}__", _pinning(_function))
Pinning.__reduce_ex__ = _pinning(lambda value, _: (pinned, (value,)))  # type: ignore[method-assign,assignment]


def _arithmetic(op: Op, function: Operator) -> tuple[Operator, Operator]:
    """The method, and its reflection."""

    def method(a: object, b: object) -> object:
        size = _open(a, b)
        if size is None:
            return function(pinned(a), pinned(b))
        try:
            value = function(value_of(a), value_of(b))
        except Exception:  # it is raised again below, once it is sure to be for every call
            value = None
        if value is None or not INT64.lowest <= value <= INT64.highest:
            return function(pinned(a), pinned(b))
        return size._computed(op, a, b, value)

    return method, lambda b, a: method(a, b)


def _comparison(function: Operator, op: Op, opposite: Op, swap: bool = False) -> Operator:
    """`a op b` is guarded if it holds, and else `b opposite a`."""

    def method(a: Size, b: object) -> object:
        size = _open(a, b)
        if size is None:
            if a._register is None:
                return function(a._value, b)
            # No int64 equals one of these, or is ordered otherwise against it than another is.
            is_far = type(b) in (int, float) and not INT64.lowest <= cast(float, b) < -INT64.lowest
            if is_far or type(b) in _NO_NUMBERS:
                return function(a._value, b)
            if type(b) is float and math.isfinite(b):  # doubled, one between two ints is odd
                return function(2 * a, math.floor(b) + math.ceil(b))
            return function(a._pin(), pinned(b))
        holds = function(a._value, value_of(b))
        first, second = (b, a) if swap else (a, b)
        if holds:
            size._guard(op, first, second)
        else:
            size._guard(opposite, second, first)
        return holds

    return method


_NO_NUMBERS = type(None), type(...), str, tuple, slice


class Size(Pinning):
    """An int64 in a register of a tape."""

    __slots__ = ("_known", "_register", "_tape", "_value")
    __class__ = property(lambda self: int)  # for isinstance
    __hash__ = Pinning.__hash__

    def __init__(self, tape: Tape, register: Register, known: dict[Register, Size]) -> None:
        """`known` has the one `Size` of each register, so that a pin reaches all who hold it."""
        self._tape, self._value, self._known = tape, tape.values[register], known
        self._register: Register | None = register  # None once it is a constant
        known[register] = self

    def _pin(self) -> int:
        if self._register is not None:
            self._guard(Op.EQUAL, self, self._value)
        return self._value

    def _operand(self, value: Any) -> Register:
        register: Register | None = value._register if type(value) is Size else None
        return self._tape.constant(int(value_of(value))) if register is None else register

    def _computed(self, op: Op, a: Any, b: Any, value: int) -> int:
        if not is_open(a) and op in _COMMUTATIVE:
            a, b = b, a
        if op in _DIVISIONS and is_open(b):  # Python would raise, even if the result is not used
            self._guard(Op.NOT_EQUAL, b, 0)
        elif op in _SHIFTS and is_open(b):
            self._guard(Op.LESS_EQUAL, 0, b)
        elif not is_open(b):
            b = value_of(b)
            if b == _IDENTITIES.get(op):
                return cast(int, a)
            if (op, b) in _GIVE_ZERO:
                return 0
            if op is Op.FLOOR_DIVIDE and b > 0 and b.bit_count() == 1:
                op, b = Op.RIGHT_SHIFT, b.bit_length() - 1
        register = self._tape.compute(op, self._operand(a), self._operand(b), value)
        size = self._known.get(register)
        return cast(int, Size(self._tape, register, self._known) if size is None else size)

    def _guard(self, op: Op, a: Any, b: Any) -> None:
        first, second = self._operand(a), self._operand(b)
        if first == second:
            return
        self._tape.guard(op, first, second)
        if op is Op.EQUAL:  # what follows need not ask again
            same = min(first, second) if is_open(a) and is_open(b) else None
            for size in filter(is_open, (a, b)):
                size._register = same

    __add__, __radd__ = _arithmetic(Op.ADD, operator.add)
    __sub__, __rsub__ = _arithmetic(Op.SUBTRACT, operator.sub)
    __mul__, __rmul__ = _arithmetic(Op.MULTIPLY, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(Op.FLOOR_DIVIDE, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(Op.REMAINDER, operator.mod)
    __and__, __rand__ = _arithmetic(Op.AND, operator.and_)
    __or__, __ror__ = _arithmetic(Op.OR, operator.or_)
    __xor__, __rxor__ = _arithmetic(Op.XOR, operator.xor)
    __lshift__, __rlshift__ = _arithmetic(Op.LEFT_SHIFT, operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(Op.RIGHT_SHIFT, operator.rshift)
    _absolute, _ = _arithmetic(Op.ABSOLUTE, lambda a, _: abs(a))
    _bit_length, _ = _arithmetic(Op.BIT_LENGTH, lambda a, _: a.bit_length())

    __eq__ = _comparison(operator.eq, Op.EQUAL, Op.NOT_EQUAL)
    __ne__ = _comparison(operator.ne, Op.NOT_EQUAL, Op.EQUAL)
    __lt__ = _comparison(operator.lt, Op.LESS, Op.LESS_EQUAL)
    __le__ = _comparison(operator.le, Op.LESS_EQUAL, Op.LESS)
    __gt__ = _comparison(operator.gt, Op.LESS, Op.LESS_EQUAL, swap=True)
    __ge__ = _comparison(operator.ge, Op.LESS_EQUAL, Op.LESS, swap=True)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __pos__(self) -> Size:
        return self

    def __neg__(self) -> object:
        return 0 - self

    def __invert__(self) -> object:
        return -1 - self

    def __abs__(self) -> object:
        return self._absolute(0)

    def __divmod__(self, other: object) -> tuple[object, object]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[object, object]:
        return other // self, other % self

    def bit_length(self) -> object:
        return self._bit_length(0)


_COMMUTATIVE = {Op.ADD, Op.MULTIPLY, Op.AND, Op.OR, Op.XOR}
_DIVISIONS, _SHIFTS = {Op.FLOOR_DIVIDE, Op.REMAINDER}, {Op.LEFT_SHIFT, Op.RIGHT_SHIFT}
_IDENTITIES = {Op.ADD: 0, Op.SUBTRACT: 0, Op.MULTIPLY: 1, Op.FLOOR_DIVIDE: 1}
_GIVE_ZERO = {(Op.MULTIPLY, 0), (Op.REMAINDER, 1)}


def is_open(value: Any) -> bool:
    """Whether this is a `Size` that has not been pinned."""
    return type(value) is Size and value._register is not None


def value_of(value: Any) -> Any:
    """In the call being recorded. No guard notes this, so let nothing depend on it."""
    return value._value if type(value) is Size else value


def register_of(size: int) -> Register:
    """Of one that is open."""
    return cast(Register, cast(Size, size)._register)


def _open(a: Any, b: Any) -> Size | None:
    """An open one of two operands, if the other can go on its tape too."""
    size, other = (a, b) if is_open(a) else (b, a)
    if not is_open(size):
        return None
    if type(other) is Size:
        fits = other._register is None or other._tape is size._tape
    else:
        fits = type(other) in (int, bool) and INT64.lowest <= other <= INT64.highest
    return cast(Size, size) if fits else None


def index(value: SupportsIndex) -> int:
    """`operator.index`, without its pin."""
    return cast(int, value) if isinstance(value, Size) else operator.index(value)


def fits(value: int, dtype: DType) -> bool:
    """Whether `word_of` takes this int: it is in the type's range, and a float64 holds it."""
    if dtype.is_float:
        return abs(value) <= min(int(dtype.highest), 1 << FLOAT64.precision)
    return dtype.is_integer and dtype.lowest <= value <= dtype.highest


def word_of(value: int, rounded: NDArray, dtype: DType) -> int:
    """The bits of an int in an element type, as a launch takes them. `rounded` has today's."""
    if not is_open(value):
        return as_word(rounded)
    if not dtype.is_float:
        return value if dtype.size == 8 else value & (1 << 8 * dtype.size) - 1
    form = dtype.precision | dtype.size << 8 | -dtype.min_exponent << 16
    return cast(Size, value)._computed(Op.TO_FLOAT, value, form, as_word(rounded))


class Inputs:
    """Hands out the sizes of a call's signature in order. Those that have not varied are ints."""

    def __init__(self, values: tuple[int, ...], varied: bytes) -> None:
        self.tape = Tape(values)
        self._known: dict[Register, Size] = {}
        sizes = [Size(self.tape, register, self._known) for register in range(len(values))]
        pairs = zip(sizes, varied, strict=True)
        self._left = [cast(int, size) if is_free else size._pin() for size, is_free in pairs][::-1]

    def take(self, expected: int | None = None) -> int:
        size = self._left.pop()
        if expected is not None and value_of(size) != expected:
            raise ValueError("another thread has changed an argument")
        return size

    def close(self) -> None:
        """A `Size` that outlives its recording is a constant."""
        for size in self._known.values():
            size._register = None
        self._known.clear()
