"""Arrays and scratch memory as a program sees them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..interop.arrays import element_type
from ..ir.dtypes import INT64, UINT64, DType
from ..ir.nodes import Access, Node, Shape, common_shape, memory_rank
from . import trace as tracing
from .caller import TraceError, user_location
from .trace import Trace
from .traced import Traced, node_as, node_of
from .value import Value, check_shape, lanes_or_scalars, shape_of, typed

MAX_SCRATCH_BYTES = 4 << 20
"""The most scratch memory in one instance of a program."""


def index_node(index: Any, what: str = "an index") -> Node:
    """An integer scalar as int64."""
    if not typed(*lanes_or_scalars([index])).dtype.is_integer or shape_of(index):
        raise TraceError(f"{what} must be an integer scalar, not {index!r}")
    return node_of(index, INT64)


def _has_lanes(index: Any) -> bool:
    axes = index if isinstance(index, tuple) else (index,)
    return any(isinstance(axis, Value) and axis.ndim for axis in axes)


def _lanes_of_index(index: Any) -> Node:
    if not (dtype := typed(*lanes_or_scalars([index])).dtype).is_integer:
        raise TraceError(f"an index must be an integer, or lanes of integers, not {dtype}")
    return node_of(index, INT64)


class Memory:
    """An array argument of a program, or scratch memory. Reach its elements by load and store."""

    __slots__ = ("_block", "_node", "_trace")
    __array_ufunc__ = None

    def __init__(self, trace: Trace, node: Node) -> None:
        self._trace = trace
        self._block = trace.blocks[-1]
        self._node = node

    def _checked(self) -> Node:
        tracing.check_scope(self._trace, self._block, "memory", self._node.loc)
        return self._node

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self._node.dtype.numpy

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return memory_rank(self._node)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Run-time integers for an array, and Python ints for scratch."""
        node, trace = self._checked(), self._trace
        if node.op == "scratch":
            return tuple(node.attr[0])
        return tuple(Traced(trace, trace.dim(node, axis), weak=True) for axis in range(self.ndim))

    def static_length(self, axis: int) -> int:
        """The length of an axis as a Python int. The program is compiled anew for each length."""
        node, trace = self._checked(), self._trace
        axis = np.lib.array_utils.normalize_axis_index(axis, self.ndim)
        if node.op == "scratch":
            return int(node.attr[0][axis])
        length = trace.guards[trace.params.index(node), axis] = trace.shapes[node][axis]
        return int(length)

    def load(
        self, index: Any, lanes: Any = (), *, fill: Any = 0, bounds_check: bool | None = None
    ) -> Any:
        """Reads from `index`, which has one integer for each axis.

        `lanes=N` gives a fragment along the last axis, `lanes=(R, C)` a tile over the last two,
        and the default a scalar. Lanes outside the array, at negative indices too, get `fill`.

        With fragments of integers in `index`, each lane is read from its own place; `lanes=N` then
        gives a tile, with N elements from each.
        """
        shape = check_shape(lanes if isinstance(lanes, tuple | list) else (lanes,))
        padding = node_as(fill, self._node.dtype, "the array")
        if padding.shape:
            raise TraceError(f"fill must be a scalar, not of shape {padding.shape}")
        if _has_lanes(index):
            places = self._windows(index, shape)
            return Traced(
                self._trace, self._each("take", places, padding, self._check(bounds_check))
            )
        return Traced(self._trace, self._access("load", index, shape, padding, bounds_check))

    def store(self, index: Any, value: Any, *, bounds_check: bool | None = None) -> None:
        """Writes a scalar, a fragment or a tile at `index`. Lanes outside the array are dropped."""
        node = node_as(value, self._node.dtype, "the array")
        if _has_lanes(index):
            self._each("scatter", index, node, self._check(bounds_check))
        else:
            self._access("store", index, node.shape, node, bounds_check)

    def scatter(self, indices: Any, values: Any, *, bounds_check: bool | None = None) -> None:
        """Writes each lane at its own index. Indices and values broadcast against each other.

        Lanes outside the array are dropped, and of several with one index the last stays.
        """
        self.store(indices, values, bounds_check=bounds_check)

    def atomic_add(self, index: Any, value: Any) -> None:
        """Adds to the integers that `store` would write. Any instances may do so at once."""
        self._atomic("add", index, value)

    def atomic_min(self, index: Any, value: Any) -> None:
        """Lowers to `value` the integers that `store` would write, as `atomic_add` adds."""
        self._atomic("minimum", index, value)

    def atomic_max(self, index: Any, value: Any) -> None:
        """Raises to `value` the integers that `store` would write, as `atomic_add` adds."""
        self._atomic("maximum", index, value)

    def _atomic(self, op: str, index: Any, value: Any) -> None:
        if not (dtype := self._node.dtype).is_integer:
            raise TraceError(
                f"atomics are for integers, whose result no order can change, not for {dtype}. "
                "Store each instance's part, and reduce those"
            )
        node = node_as(value, dtype, "the array")
        self._each(
            "atomic", index if _has_lanes(index) else self._windows(index, node.shape), node, op
        )

    def _windows(self, index: Any, shape: Shape) -> tuple[Any, ...]:
        """The index of each element of a window of this shape that starts at `index`."""
        places = [*self._axes(index)]
        if shape and _has_lanes(index):
            if len(shape) > 1 or max(map(len, map(shape_of, places))) > 1:
                raise TraceError("a fragment of indices takes lanes=N, and a tile of them no lanes")
            places = [x.reshape(-1, 1) if shape_of(x) else x for x in places]
        if len(shape) > self.ndim:
            raise TraceError(f"a value of shape {shape} does not fit {self.ndim} axes")
        for axis, steps in enumerate(np.indices(shape, sparse=True), -len(shape)):
            start = Traced(self._trace, _lanes_of_index(places[axis]))
            places[axis] = start + Traced(self._trace, self._trace.constant(steps))
        return (*places,)

    def _each(self, op: str, index: Any, value: Node, attr: Access | str) -> Node:
        operands = [value, *map(_lanes_of_index, self._axes(index))]
        shape = check_shape(common_shape(operand.shape for operand in operands))
        return self._trace.emit(op, [self._checked(), *operands], self._node.dtype, shape, attr)

    def gather(self, indices: Any, lanes: int | None = None, start: Any = 0) -> Any:
        """`lanes` elements from `start` on, of each listed row of a table with two axes.

        As in `sf.gather`, a fragment of indices gives a tile, and a scalar a fragment.
        """
        (indices,) = lanes_or_scalars([indices])
        check_gather(self.ndim, indices)
        trace, rows = self._trace, node_of(indices)
        if rows.dtype is UINT64:  # or a huge index would wrap to a negative one, which is valid
            rows = trace.lanewise("minimum", [rows, trace.number(INT64.highest, UINT64)], UINT64)
        args = [self._checked(), trace.cast(rows, INT64), index_node(start)]
        shape = check_shape((*rows.shape, self.static_length(1) if lanes is None else lanes))
        return Traced(trace, trace.emit("gather", args, self._node.dtype, shape))

    def prefetch(self, index: Any, count: int = 1, *, level: int = 1) -> None:
        """Hints that the element at `index` will be needed soon, or `count` from there in memory.

        It changes no result, and any index is safe. A GPU ignores it. A CPU fetches their lines
        into the cache of that `level`, 1 or 2. The second can wait for many more lines at once.
        """
        if type(level) is not int or level not in (1, 2):
            raise ValueError(f"the level of a prefetch is 1 or 2, not {level!r}")
        operands, (count,) = [self._checked(), *self._starts(index)], check_shape([count])
        self._trace.emit("prefetch", operands, self._node.dtype, (), (count, level))

    def _axes(self, index: Any) -> tuple[Any, ...]:
        starts = index if isinstance(index, tuple) else (index,)
        if len(starts) != self.ndim:
            raise TraceError(f"the array has {self.ndim} axes, but the index has {len(starts)}")
        return starts

    def _starts(self, index: Any) -> list[Node]:
        return [*map(index_node, self._axes(index))]

    def _check(self, wanted: bool | None) -> Access:
        checked = self._trace.bounds_check if wanted is None else wanted
        return Access.CHECKED if checked else Access.INSIDE

    def _access(self, op: str, index: Any, shape: Shape, value: Node, check: bool | None) -> Node:
        starts = self._starts(index)
        if len(shape) > self.ndim:
            raise TraceError(f"cannot {op} a value of shape {shape} with {self.ndim} axes")
        args = [self._checked(), value, *starts]
        return self._trace.emit(op, args, self._node.dtype, shape, self._check(check))

    def __getitem__(self, index: Any) -> Any:
        return self.load(_no_slices(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.store(_no_slices(index), value)

    def _not_a_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            "in a program an array is memory, not a value: read lanes with x.load(index, lanes), "
            "and its length with x.shape[axis]",
            user_location(),
        )

    __len__ = __iter__ = __bool__ = __array__ = __neg__ = _not_a_value
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _not_a_value

    def __repr__(self) -> str:
        if self._trace.is_eager:
            return repr(self._trace.shown(self._node))
        return f"<{self._node.op} of {self._node.dtype} with {self.ndim} axes>"


def _no_slices(index: Any) -> Any:
    if any(isinstance(i, slice) for i in (index if isinstance(index, tuple) else (index,))):
        raise TraceError("[] reaches one element; for several, use x.load(index, lanes) or x.store")
    return index


def array_param(trace: Trace, dtype: DType, rank: int) -> Memory:
    return Memory(trace, trace.param("array", dtype, (), rank))


def fragment_param(trace: Trace, dtype: DType, shape: Shape) -> Any:
    """A fragment that is passed as a small array."""
    return array_param(trace, dtype, len(shape)).load((0,) * len(shape), shape, bounds_check=False)


def scratch(dtype: Any, shape: int | Sequence[int], *, zeroed: bool = True) -> Memory:
    """Memory that belongs to one instance of a program, with a shape fixed when tracing.

    It starts as zeros. With `zeroed=False` it starts with anything, so store before you load.
    """
    trace, element = tracing.active("sf.scratch"), element_type(dtype)
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if min(sizes, default=1) < 1:
        raise ValueError(f"each length of scratch memory must be at least 1, not {sizes}")
    trace.scratch_bytes += math.prod(sizes) * element.size
    if trace.scratch_bytes > MAX_SCRATCH_BYTES:
        raise ValueError(
            f"{trace.name} asks for {trace.scratch_bytes} bytes of scratch memory; the limit is "
            f"{MAX_SCRATCH_BYTES}. Work in smaller blocks, or pass an array to use as workspace"
        )
    return Memory(trace, trace.emit("scratch", (), element, (), (sizes, bool(zeroed))))


def check_gather(rank: int, indices: Any) -> None:
    """Raises unless these indices can pick rows of a table with `rank` axes."""
    if rank != 2 or len(shape_of(indices)) > 1:
        raise ValueError(
            "gather takes a table with two axes and a fragment of indices, "
            f"not {rank} and {len(shape_of(indices))} axes"
        )
    if not typed(indices).dtype.is_integer:
        raise TypeError(f"gather indices must be integers, not {typed(indices).dtype}")
