"""The array that a checked function works on: NumPy's operators on it go through simdfrag."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backends.base import BoxedScalar, Tensor, Wrapper
from ...backends.choice import chosen
from ...ir.dtypes import BY_NUMPY, NDArray
from ...ir.ops import OPS
from ...lang import caller, math
from ...tensor.matmul.ops import matmul
from ...tensor.reduce import ops as reductions

_ALIASES = {"absolute": "abs", "power": "pow"}
_VIEWS = {  # these keep the shadow, or do not read the values
    *("reshape", "transpose", "swapaxes", "moveaxis", "squeeze", "expand_dims", "flip"),
    *("split", "array_split", "shape", "ndim", "size", "result_type", "broadcast_to"),
    *("empty_like", "zeros_like", "ones_like", "full_like", "array_repr", "array_str"),
}


class ShadowHolder(Wrapper):
    """A backend that holds shadows."""

    @abc.abstractmethod
    def rearrange(
        self, move: Callable[..., Any], arrays: Sequence[Tensor], into: Tensor | None = None
    ) -> Any:
        """Applies a NumPy function that only moves elements to the arrays and their shadows."""


def _shadow_holder() -> ShadowHolder | None:
    """That of the running check, if any."""
    backend = chosen.get()
    while isinstance(backend, Wrapper):
        if isinstance(backend, ShadowHolder):
            return backend
        backend = backend.inner
    return None


def _unfollowed(name: str) -> None:
    caller.warn(
        f"the accuracy check cannot follow NumPy's {name}, so it takes the result as exact and "
        "loses sight of earlier errors; use the simdfrag op",
        always=True,  # the real run cannot have said it
    )


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, ShadowArray) else value


def _method(function: Callable[..., Any]) -> Any:
    return lambda self, *args, **options: function(self, *args, **options)


class ShadowArray(np.ndarray[Any, Any]):
    """An array whose float64 shadow the running check holds."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = _ALIASES.get(ufunc.__name__, ufunc.__name__)
        if _shadow_holder() and method == "__call__" and options.keys() <= {"out"}:
            (out,) = options.get("out", (None,))
            if name == "square":
                name, inputs = "multiply", inputs * 2
            if name == "pow" or name == "matmul" or name in OPS:
                function = {"pow": math.pow, "matmul": matmul}.get(name)
                result = function(*inputs) if function else math.apply(name, inputs)
                return result if out is None else math.astype(result, out.dtype, out=out)
        if _shadow_holder():
            _unfollowed(name if method == "__call__" else f"{name}.{method}")
        plain = {key: _plain(value) for key, value in options.items()}
        return getattr(ufunc, method)(*_plain(inputs), **plain)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if _shadow_holder() and name not in _VIEWS:
            if name in ("sum", "prod", "mean", "var", "std", "max", "min"):
                return getattr(reductions, name)(*args, **options)
            if name == "where" and len(args) == 3:
                return math.where(*args)
            _unfollowed(name)
            return function(*_plain(args), **options)
        return super().__array_function__(function, types, args, options)

    def __getitem__(self, index: Any) -> Any:
        picked = super().__getitem__(_plain(index))
        if isinstance(picked, np.ndarray) and _is_view(picked, self):
            return picked
        return self._moved(lambda plane: plane[_plain(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        def assign(plane: NDArray, lanes: NDArray) -> NDArray:
            plane[_plain(index)] = lanes
            return plane

        holder = _shadow_holder()
        if holder is None:
            assign(np.asarray(self), value)
        else:
            holder.rearrange(assign, [self, math.astype(value, self.dtype)], into=self)

    def _moved(self, move: Callable[[NDArray], Any]) -> Any:
        holder = _shadow_holder()
        return move(np.asarray(self)) if holder is None else holder.rearrange(move, [self])

    def copy(self, order: Any = "C") -> Any:
        return self._moved(lambda plane: plane.copy(order))

    def flatten(self, order: Any = "C") -> Any:
        return self._moved(lambda plane: plane.flatten(order))

    def ravel(self, order: Any = "C") -> Any:
        return self.reshape(-1, order=order)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        new = super().reshape(*shape, **options)
        return new if _is_view(new, self) else self._moved(lambda p: p.reshape(*shape, **options))

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype) in BY_NUMPY:
            return math.astype(self, dtype)
        return np.asarray(self).astype(dtype, *args, **options)

    sum, prod = _method(reductions.sum), _method(reductions.prod)
    max, min = _method(reductions.max), _method(reductions.min)
    mean, var, std = _method(reductions.mean), _method(reductions.var), _method(reductions.std)


class ShadowScalar(ShadowArray, BoxedScalar):
    """One without axes, where the real run has a NumPy scalar."""


def _is_view(first: NDArray, second: NDArray) -> bool:
    return bool(np.may_share_memory(np.asarray(first), np.asarray(second)))
