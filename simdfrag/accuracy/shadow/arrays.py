"""What a checked function holds in place of an array or a NumPy scalar.

It is no subclass of `ndarray`, which `numpy.asarray` and any C code would see through unnoticed.
So each use of one is either followed, or noted as the place where a value left the check.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from ...backends.base import Proxy, Wrapper
from ...backends.choice import chosen
from ...interop.boundary import map_nested, plain_types
from ...ir.dtypes import BY_NUMPY, FLOAT64, NDArray
from ...runtime.fp_mode import default_arithmetic
from . import numpy_calls
from .numpy_calls import Operand
from .run import Mode, Run

Result = TypeVar("Result")
Function: TypeAlias = Callable[..., object]

_LAYOUT = {"shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags", "device"}
_PARTS = {"T", "mT", "real", "imag"}
_NUMBERS = {"item", "tolist", "is_integer", "as_integer_ratio", "hex"}
_BYTES = {"tobytes", "tofile", "byteswap", "data", "ctypes", "getfield"}
_UNFOLLOWED = {"flat", "base", "dump", "dumps", "resize", "setflags", "setfield"}
_BINARY = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow",
    "floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul", "and": "bitwise_and",
    "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_OTHERS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert",
    "getitem": "getitem", "setitem": "setitem", "contains": "contains",
}  # fmt: skip


def follow(
    run: Run, name: str, function: Function, args: Sequence[object], keywords: Mapping[str, object]
) -> object:
    """A call of NumPy's, made on the real arrays and on their shadows."""
    if run.is_over:
        return function(*map_nested(_as_held, args), **map_nested(_as_held, dict(keywords)))

    def inward(value: object) -> object:
        if type(value) is not ShadowArray:
            return value
        if value._run is not run:  # of an earlier run
            return _as_held(value)
        return Operand(value._array, value._is_scalar, value)

    def outward(value: object) -> object:
        if type(value) is not Operand:
            return value
        given = value.holder is not None
        return value.holder if given else handed_out(run, value.array, value.is_scalar)

    with default_arithmetic():
        given = map_nested(inward, (tuple(args), dict(keywords)))
        return map_nested(outward, numpy_calls.follow(run, name, function, *given))


def handed_out(run: Run, array: NDArray, is_scalar: bool) -> object:
    held = ShadowArray(run, array, is_scalar)
    return held.released("it runs on plain arrays") if run.mode is Mode.PLAIN else held


def _as_held(value: object) -> object:
    """What the real run has."""
    if type(value) is not ShadowArray:
        return value
    return value._array[()] if value._is_scalar else value._array


class ShadowArray(Proxy):
    __slots__ = ("__weakref__", "_array", "_is_scalar", "_run")
    __array_priority__ = 0.0

    def __init__(self, run: Run, array: NDArray, is_scalar: bool = False) -> None:
        self._run, self._array, self._is_scalar = run, array, is_scalar

    __class__ = property(lambda self: _claimed_class(self))  # for isinstance

    @staticmethod
    def real(value: object) -> object:
        """The real array, if `value` stands for one."""
        return value._array if type(value) is ShadowArray else value

    @staticmethod
    def can_hold(array: NDArray) -> bool:
        return array.dtype in BY_NUMPY

    def _for_launch(self) -> NDArray:
        backend = chosen.get()
        while isinstance(backend, Wrapper):
            if getattr(backend, "run", None) is self._run:
                return self._array
            backend = backend.inner
        return np.asarray(self.released("an op runs in another thread"))

    def released(self, reason: str, *, seldom_back: bool = False) -> NDArray | np.generic:
        """The value for code that the check cannot follow."""
        array = self._array
        if not self._run.is_over:
            with default_arithmetic():
                array = numpy_calls.release(self._run, array, reason, seldom_back)
        return array[()] if self._is_scalar else array

    def _decided(self, convert: Callable[[Any], Result], what: str) -> Result:
        """A truth value or an integer, which loses nothing if float64 agrees with it."""
        real = convert(_as_held(self))
        if self._run.is_over:
            return real
        with default_arithmetic():
            if convert(self._run.exact(self._array)[()]) == real:
                return real
        return convert(self.released(f"float64 comes to another {what}"))

    def _follow(self, name: str, function: Function, /, *args: object, **keywords: object) -> Any:
        return follow(self._run, name, function, args, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(_as_held(self), name)
        if name in _LAYOUT:
            return found
        if name in _PARTS:
            return self._follow("transpose", operator.attrgetter(name), self)
        if name in _BYTES and _is_narrow(self._array.dtype):
            self._run.distrust(f"{name} gives the bits of a narrow type")
        if name in _NUMBERS or name in _BYTES or name in _UNFOLLOWED or not callable(found):
            return getattr(self.released(f"{name} takes a value out of NumPy"), name)

        def method(array: object, /, *args: object, **keywords: object) -> object:
            return getattr(array, name)(*args, **keywords)

        in_place = name in ("sort", "partition")
        return functools.partial(
            self._follow, f"{name} in place" if in_place else name, method, self
        )

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> NDArray:
        array = np.asarray(self.released("it becomes a plain array"))
        if dtype is not None and _is_narrow(dtype) and self._run.is_beyond_escape:
            self._run.distrust(f"a value is rounded to {dtype} out of sight")
        return np.array(array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        return np.asarray(self.released("it goes to another library")).__dlpack__(**options)

    def __dlpack_device__(self) -> object:
        return self._array.__dlpack_device__()

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: object, **options: object) -> Any:
        name = ufunc.__name__ if how == "__call__" else f"{ufunc.__name__}.{how}"
        return self._follow(name, getattr(ufunc, how), *inputs, **options)

    def __array_function__(
        self, function: Function, types: object, args: Sequence[object], options: dict[str, object]
    ) -> object:
        return follow(self._run, function.__name__, function, args, options)

    def __divmod__(self, other: object) -> object:
        return self._follow("divmod", divmod, self, other)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[object]:
        return (self[i] for i in range(len(self)))  # type: ignore[index]

    def __bool__(self) -> bool:
        return self._decided(bool, "decision")

    def __int__(self) -> int:
        return self._decided(int, "integer")

    def __index__(self) -> int:
        return self._decided(operator.index, "index")

    def __float__(self) -> float:
        return float(self.released("it becomes a Python number"))

    def __complex__(self) -> complex:
        return complex(self.released("it becomes a Python number"))

    def __round__(self, digits: int | None = None) -> object:
        return self._decided(round, "integer") if digits is None else self.round(digits)

    def __hash__(self) -> int:
        hash(_as_held(self))  # which an array refuses
        return hash(self.released("it becomes a key"))

    def __repr__(self) -> str:
        return repr(self.released("it becomes text", seldom_back=True))

    def __str__(self) -> str:
        return str(self.released("it becomes text", seldom_back=True))

    def __format__(self, how: str) -> str:
        return format(self.released("it becomes text", seldom_back=True), how)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.released("it is pickled").__reduce_ex__(protocol)

    def __copy__(self, memo: object = None) -> object:
        return self.copy("K")

    __deepcopy__ = __copy__


def _claimed_class(held: ShadowArray) -> type:
    """ml_dtypes believes `isinstance`, and would read a scalar out of our memory."""
    kind: type = held._array.dtype.type
    return np.ndarray if not held._is_scalar else kind if kind.__module__ == "numpy" else np.generic


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype in BY_NUMPY and BY_NUMPY[dtype].is_float and BY_NUMPY[dtype] is not FLOAT64


def _operator(name: str, function: Function, reflected: bool = False) -> Function:
    def method(self: ShadowArray, /, *others: object) -> object:
        if others and getattr(others[0], "__array_ufunc__", True) is None:  # a fragment, say
            return NotImplemented
        return self._follow(name, function, *((*others, self) if reflected else (self, *others)))

    return method


def _in_place(name: str, function: Function) -> Function:
    def method(self: ShadowArray, other: object) -> object:
        if self._is_scalar:
            return NotImplemented
        return self._follow(name, lambda a, b, out: function(a, b), self, other, out=self)

    return method


for _short, _name in {**_BINARY, **_OTHERS}.items():
    _function = getattr(operator, f"__{_short}__")
    setattr(ShadowArray, f"__{_short}__", _operator(_name, _function))
    if _short in _BINARY:
        setattr(ShadowArray, f"__r{_short}__", _operator(_name, _function, reflected=True))
        setattr(ShadowArray, f"__i{_short}__", _in_place(_name, getattr(operator, f"i{_short}")))
plain_types.add(ShadowArray)
