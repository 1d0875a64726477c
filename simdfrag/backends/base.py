"""The one interface through which every call runs."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from ..ir.dtypes import DType, NDArray
from ..ir.nodes import Function, Shape
from ..targets import TargetSpec

Grid: TypeAlias = tuple[int, int, int]


class Tensor(Protocol):
    """For annotations: a NumPy array or a `DeviceArray`, as the body of an `@sf.op` is given.

    It lists what the two have in common. None of it touches an element.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one element to the next, along each axis."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""

    @property
    def ndim(self) -> int:
        """The number of axes."""

    @property
    def size(self) -> int:
        """The number of elements."""

    @property
    def itemsize(self) -> int:
        """The bytes in an element."""

    @property
    def nbytes(self) -> int:
        """The bytes in all elements."""

    @property
    def flags(self) -> Any:
        """NumPy's flags, such as `c_contiguous` and `writeable`."""

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Tensor: ...

    def reshape(self, *args: Any, **keywords: Any) -> Tensor:
        """The elements in C order in another shape: a view if it can be, and else a copy."""

    def transpose(self, *args: Any, **keywords: Any) -> Tensor:
        """A view with the axes in another order."""

    def view(self, *args: Any, **keywords: Any) -> Tensor:
        """The same bytes as another element type."""


class Number(np.ndarray[Any, Any]):
    """A Python number on its way to a backend: an array without axes that knows its origin."""

    value: float
    """Before it was rounded."""
    types: list[DType]
    """Each that it has been checked against, its own first."""
    inspected = False
    """Whether something else was computed from it on the host."""

    @classmethod
    def of(cls, value: float, rounded: NDArray, dtype: DType) -> Number:
        if isinstance(rounded, Symbolic):  # an int, of which nothing need be noted
            return cast(Number, rounded)
        number = rounded.view(cls)
        number.value, number.types = value, [dtype]
        return number


class Proxy:
    """What a backend may hand out in place of an array, to see what is done with it."""

    __slots__ = ()

    def _for_launch(self) -> NDArray:
        """The array, for a caller who touches no element but through the backend."""
        raise NotImplementedError


class Symbolic(Proxy):
    """One that has no address, and whose lengths may be open. It goes to the backend itself."""

    __slots__ = ()

    def _distance(self, other: Tensor) -> int | None:
        """The bytes to its first element from that of `other`; None if the two lie apart."""
        raise NotImplementedError

    def _overlaps(self, other: Tensor) -> bool:
        raise NotImplementedError


class ScalarProxy:
    """The same in place of a scalar result, which is only to be passed on to the caller."""

    __slots__ = ()


def unboxed(result: NDArray) -> NDArray | np.generic:
    """A result without axes as a NumPy scalar."""
    return result if result.ndim else result[()]


class Backend(abc.ABC):
    """Allocates and runs. Its arguments have been converted and checked.

    Only `target`, `empty`, `copy`, `map` and `launch` need writing. The rest lets a wrapper follow
    results into the caller's code.
    """

    numpy_results = False
    """Whether new host results stay NumPy arrays, whatever the kind of the arguments."""

    @property
    @abc.abstractmethod
    def target(self) -> TargetSpec:
        """What functions are traced and scheduled for."""

    @abc.abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> Tensor:
        """A new array: in C order, or with its axes in the memory order of `model`'s."""

    @abc.abstractmethod
    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        """Runs a lane-wise function over the shape of `outs`, to which the inputs broadcast.

        An input shares no memory with a result, unless element for element.
        """

    @abc.abstractmethod
    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        """Runs each instance of a program. Scalars come as arrays without axes."""

    @abc.abstractmethod
    def copy(self, array: Tensor) -> Tensor:
        """A new array with the same elements."""

    def accept(self, array: Tensor) -> Tensor:
        """The memory of another library's array or of a device array, as a call is to read it."""
        return array

    def before_reading(self, array: Tensor) -> None:  # noqa: B027
        """Says that the host is about to copy a result's elements."""

    def expose(self, array: Tensor) -> Tensor:
        """An array as the body of an op gets it."""
        return array

    def deliver(self, result: Tensor, convert: Callable[[NDArray], object] = unboxed) -> Any:
        """A result as the caller gets it. `convert` gives a host array its final form."""
        return convert(result) if isinstance(result, np.ndarray) else result

    def no_replay(self) -> None:  # noqa: B027
        """Says that the call in progress does something that its launches would not repeat."""

    def before_trace(self) -> None:  # noqa: B027
        """Says that a kernel or a program is about to be traced."""

    def on(self, other: Backend) -> Backend:
        """What takes this one's place when a `with` block or a device array asks for `other`."""
        return other


class HostBackend(Backend):
    """One whose arrays are NumPy's."""

    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> Tensor:
        if isinstance(model, np.ndarray) and not model.flags.c_contiguous:
            return np.empty_like(model, dtype, subok=False)
        return np.empty(shape, dtype)

    def copy(self, array: Tensor) -> Tensor:
        return np.array(array, order="K")


class Wrapper(Backend):
    """Passes everything on to another backend. A subclass overrides what it has to see."""

    def __init__(self, inner: Backend) -> None:
        self.inner = inner
        self.numpy_results = self.numpy_results or inner.numpy_results

    @property
    def target(self) -> TargetSpec:
        return self.inner.target

    def empty(self, shape: Shape, dtype: np.dtype[Any], model: Tensor | None = None) -> Tensor:
        return self.inner.empty(shape, dtype, model)

    def map(self, function: Function, inputs: Sequence[Tensor], outs: Sequence[Tensor]) -> None:
        self.inner.map(function, inputs, outs)

    def launch(self, function: Function, grid: Grid, args: Sequence[Tensor]) -> None:
        self.inner.launch(function, grid, args)

    def copy(self, array: Tensor) -> Tensor:
        return self.inner.copy(array)

    def accept(self, array: Tensor) -> Tensor:
        return self.inner.accept(array)

    def before_reading(self, array: Tensor) -> None:
        self.inner.before_reading(array)

    def expose(self, array: Tensor) -> Tensor:
        return self.inner.expose(array)

    def deliver(self, result: Tensor, convert: Callable[[NDArray], object] = unboxed) -> Any:
        return self.inner.deliver(result, convert)

    def no_replay(self) -> None:
        self.inner.no_replay()

    def before_trace(self) -> None:
        self.inner.before_trace()

    def on(self, other: Backend) -> Backend:
        """A twin around `other`. The two share their state, so keep that in mutable objects."""
        twin = copy.copy(self)
        twin.inner = self.inner.on(other)
        return twin
