"""The mistakes that compiled code would not report."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...backends.base import Grid
from ...ir.dtypes import NDArray
from ...ir.eval import reference
from ...ir.eval.interpreter import Interpreter
from ...ir.nodes import Access, Location, Node, rows_and_columns
from ...lang import caller

_GROWING: dict[str, Callable[..., NDArray]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "left_shift": lambda a, b: a << np.clip(b, 0, 64),
    "floor_divide": lambda a, b: np.where(b == 0, 0, a // np.where(b == 0, 1, b)),
    "cast": operator.pos,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "where": np.where,
}
"""The ops whose result is wrong if an operand has wrapped. After any other, that was meant."""


class _Touch(NamedTuple):
    instance: int
    action: str
    loc: Location


class _Wrapped(NamedTuple):
    exact: NDArray  # of Python's integers
    origin: Node


class Launch:
    """Which instance first did each thing to each element, by its address."""

    def __init__(self, name: str, grid: Grid, names: Sequence[str]) -> None:
        self.name, self.grid, self.names = name, grid, names
        self.written: set[int] = set()  # of the arguments
        self._touches: dict[str, dict[int, _Touch]] = {}

    def touch(self, number: int, array: NDArray, index: list[NDArray], touch: _Touch) -> None:
        offsets = sum(axis * stride for axis, stride in zip(index, array.strides, strict=True))
        addresses = np.ravel(array.ctypes.data + offsets).tolist()
        for action, touches in self._touches.items():
            if action == touch.action != "stores to":  # whose order cannot show
                continue
            for lane, address in enumerate(addresses):
                if (first := touches.get(address)) and first.instance != touch.instance:
                    element = ", ".join(str(axis[lane]) for axis in index) or "()"
                    raise self._race(f"{self.names[number]}[{element}]", first, touch)
        touches = self._touches.setdefault(touch.action, {})
        for address in addresses:
            touches.setdefault(address, touch)

    def _race(self, element: str, first: _Touch, second: _Touch) -> RuntimeError:
        a, b = (self.place(touch.instance) for touch in (first, second))
        message = (
            f"two instances of {self.name} race on {element}: instance {b} {second.action} it "
            f"here, and instance {a} {first.action} it at {first.loc}. Instances run in any order; "
            "give each its own elements, or use atomic_add"
        )
        return RuntimeError(caller.located(message, second.loc))

    def place(self, instance: int) -> int | tuple[int, ...]:
        ids = tuple(map(int, np.unravel_index(instance, self.grid, order="F")))
        return ids[0] if self.grid[1:] == (1, 1) else ids


class Watch:
    """Over one instance."""

    def __init__(self, machine: Interpreter, launch: Launch | None, instance: int) -> None:
        self._machine, self._launch, self._instance = machine, launch, instance
        self.numbers: dict[Node, int] = {}  # of the parameters
        self._wrapped: dict[Node, _Wrapped] = {}
        self._written: dict[Node, NDArray] = {}  # of each scratch that starts with anything

    def follow(self, node: Node) -> None:
        """Notes the value that an integer would have if nothing had wrapped."""
        values, wrapped = self._machine.values, self._wrapped
        if node.op == "scratch" and not node.attr[1]:
            self._written[node] = np.zeros(values[node].shape, bool)
        elif node.op in ("var", "get", "set"):
            target = node.args[0] if node.op == "set" else node
            source = wrapped.get(node.args[-1])
            wrapped.pop(target, None)
            wrapped.update({target: source} if source else {})
        elif (exact := self._exact(node)) is not None and np.any(
            exact != values[node].astype(object)
        ):
            origins = (wrapped[arg].origin for arg in node.args if arg in wrapped)
            wrapped[node] = _Wrapped(exact, next(origins, node))

    def _exact(self, node: Node) -> NDArray | None:
        if node.op == "reduce" and node.attr[0] == "add" and node.dtype.is_integer:
            return np.asarray(
                self._held(node.args[0]).sum(node.attr[1], keepdims=True), object
            ).reshape(1, *rows_and_columns(node.shape))
        moves = node.kind.moves_lanes and any(arg in self._wrapped for arg in node.args)
        if (
            not (node.dtype.is_integer and (moves or node.op in _GROWING))
            or node.args[-1].dtype.is_float
        ):
            return None
        if node.op == "cast" and (node.attr or node.dtype.kind == "u"):  # a clamp, or a mask
            return None
        args = [*map(self._held, node.args)]
        return np.asarray(
            reference.evaluate(node, args) if moves else _GROWING[node.op](*args), object
        )

    def _held(self, node: Node) -> NDArray:
        """Its lanes as Python's integers, as they would be if nothing had wrapped."""
        lanes = self._wrapped[node].exact if node in self._wrapped else self._machine.values[node]
        return np.broadcast_to(lanes.astype(object), (1, *rows_and_columns(node.shape)))

    def access(self, node: Node, args: list[NDArray], loc: Location) -> None:
        """Raises if this access is a mistake."""
        for operand in node.args[1 if node.op == "gather" else 2 :]:
            self.check_not_wrapped(operand, loc)
        index, inside = self._machine.lanes_of(node, args)
        *index, inside = np.broadcast_arrays(*index, inside)
        memory, is_scratch = node.memory, node.memory.op == "scratch"
        name = (
            self._launch.names[self.numbers[memory]]
            if self._launch and not is_scratch
            else "scratch"
        )
        if node.attr is Access.INSIDE and not inside.all():
            element, shape = _first(index[is_scratch:], ~inside), args[0].shape[is_scratch:]
            message = f"{name}[{element}] is outside its shape {shape}, and bounds_check is off"
            raise IndexError(caller.located(message, loc))
        if node.op == "gather" and not _has_rows(args):
            return  # which the gather reports itself
        index = [axis[inside] % n for axis, n in zip(index, args[0].shape, strict=True)]
        if (written := self._written.get(memory)) is not None:
            if node.kind.reads and not caller.is_ours(node.loc) and not written[(*index,)].all():
                element = _first(index[1:], ~written[(*index,)])
                message = f"scratch[{element}] is read but was never written, so it holds anything"
                raise RuntimeError(caller.located(message, loc))
            written[(*index,)] |= node.kind.writes
        elif self._launch and not is_scratch and inside.any():
            action = "stores to" if node.kind.writes else "loads"
            action = f"takes an atomic {node.attr} of" if node.op == "atomic" else action
            number = self.numbers[memory]
            self._launch.written.update([number] * node.kind.writes)
            self._launch.touch(number, args[0], index, _Touch(self._instance, action, loc))

    def check_not_wrapped(self, index: Node, loc: Location) -> None:
        if index in self._wrapped:
            exact, origin = self._wrapped[index]
            exact, actual = np.broadcast_arrays(exact, self._machine.values[index].astype(object))
            wrong = exact != actual
            message = (
                f"this index wrapped: it is {actual[wrong][0]}, not {exact[wrong][0]}, as "
                f"{origin.dtype} overflowed at {origin.loc}. Widen it first, with astype(sf.int64)"
            )
            raise IndexError(caller.located(message, loc))


def _has_rows(args: list[NDArray]) -> bool:
    height = args[0].shape[-2]
    return bool(np.all((args[1] >= -height) & (args[1] < height)))


def _first(index: list[NDArray], where: NDArray) -> str:
    return ", ".join(str(axis[where][0]) for axis in index)
