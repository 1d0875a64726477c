"""Finds the ops that make an infinity or a NaN, and measures what each does to the output.

The tape is replayed in float64, once as it is and once with each group of faults put in.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .tape import Step, Tape
from .tensors import (
    CLAMPS,
    GATHERS,
    Key,
    Product,
    clamp_bounds,
    distance,
    key_of,
    mapped,
    name_of,
    tensors_in,
    whole,
    wide_form,
    widened,
    window,
)

MOST_GROUPS, MOST_ROUNDS = 6, 3


@dataclass(eq=False)
class Fault:
    """A step whose real result has an infinity or a NaN that it did not merely hand on."""

    place: int  # on the tape
    number: int  # among the step's values
    mask: Tensor
    exact: Tensor  # what float64 makes of the step
    kind: str
    origin: int  # the step to blame, which for a division by a vanished value is an earlier one
    effect: float = 0  # the norm of the output's change
    change: Sequence[Tensor] = ()


def in_float64(step: Step, read: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """A step's values. `read` gives each operand; those that the step writes are written."""
    views: dict[int, Tensor] = {}
    convert = read if name_of(step.op) in GATHERS else lambda x: widened(read(x))
    args, keywords = mapped(
        lambda x: views.setdefault(id(x), convert(x)), step.arguments, torch.float64
    )
    results = tensors_in(wide_form(step.op)(*args, **keywords))
    new = (widened(results[i]) for i in step.fresh)
    known = {key_of(x) for x in views.values()}
    written = [read(x) for x in step.targets[: len(step.before)]]
    return [*written, *(x.clone() if key_of(x) in known else x for x in new)]


def candidates(tape: Tape) -> Iterator[Fault]:
    inexact = set[Key]()  # what comes of weights and float inputs, and not of positions alone
    for place, step in enumerate(tape.steps):
        floats = [x for x in step.operands if x.is_floating_point()]
        if may_differ := any(tape.is_constant(x) or key_of(x) in inexact for x in floats):
            inexact.update(map(key_of, step.targets))
        if math.isfinite(step.peak):
            continue
        tape.seek(place)
        numbers = [x for x in step.arguments[0] if isinstance(x, float)]  # as for a mask
        is_handed = not all(map(math.isfinite, numbers)) or not all(
            bool(widened(x, torch.float32).isfinite().all()) for x in floats
        )
        if is_handed and math.isnan(step.peak) and any(bool(x.isnan().any()) for x in floats):
            continue
        lane = _Lane()
        lane.prepare(step)
        with contextlib.suppress(RuntimeError):  # the op has no float64 form
            for number, exact in enumerate(in_float64(step, lane.read)):
                real = widened(step.values[number])
                if real.shape != exact.shape:
                    continue
                overflows = ~real.isfinite() & exact.isfinite()
                if overflows.any():
                    yield Fault(place, number, overflows, exact, "overflow", place)
                elif may_differ and not is_handed and not real.isfinite().all():
                    yield Fault(place, number, ~real.isfinite(), exact, "invalid", place)


def harmful(
    tape: Tape, faults: Sequence[Fault], least: float, advance: Callable[[], object]
) -> list[Fault]:
    """Those that move the output by more than `least`. Of a group that is not split, the first."""
    sites: dict[object, list[Fault]] = {}
    for fault in faults:
        step = tape.steps[fault.place]
        sites.setdefault((step.loc, step.name, fault.kind), []).append(fault)
    groups, found, earlier = _merged([*sites.values()]), list[Fault](), list[Fault]()
    for rounds_left in reversed(range(MOST_ROUNDS)):
        if not groups:
            break
        clean, *spoiled = _Replay(tape, groups).outputs()
        advance()
        unsure = []
        for group, outputs in zip(groups, spoiled, strict=True):
            effect = math.hypot(*map(distance, outputs, clean))
            group = [fault for fault in group if fault.mask.any()]
            if effect <= least or not group:
                continue
            modules: dict[object, list[Fault]] = {}
            for fault in group:
                step = tape.steps[fault.place]
                modules.setdefault((step.module, step.loc, step.name), []).append(fault)
            group[0].effect, group[0].change = effect, [*map(torch.sub, outputs, clean)]
            if len(modules) > 1 and rounds_left:
                unsure.append((group[0], [*modules.values()]))
            else:
                found.append(group[0])
        pending = [first for first, _ in unsure]
        groups = [part for _, parts in unsure for part in _merged(parts)]
        if not (found or pending):
            return earlier  # which do harm only together
        earlier = pending
    return found


def _merged(groups: list[list[Fault]]) -> list[list[Fault]]:
    size = -(-len(groups) // MOST_GROUPS) or 1
    return [
        [f for group in groups[i : i + size] for f in group] for i in range(0, len(groups), size)
    ]


class _Lane:
    """The float64 storages of one replay. What it lacks is as in its `base`, or else real."""

    def __init__(self, base: _Lane | None = None) -> None:
        self.planes: dict[Key, Tensor] = {}
        self._base = base

    def _plane(self, key: Key) -> Tensor | None:
        own = self.planes.get(key)
        return self._base._plane(key) if own is None and self._base else own

    def read(self, tensor: Tensor) -> Tensor:
        plane = self._plane(key_of(tensor))
        return tensor if plane is None else window(plane, tensor)

    def prepare(self, step: Step) -> None:
        """Takes its own copy of what the step is about to write."""
        for target in step.targets[: len(step.before)]:
            if (key := key_of(target)) not in self.planes:
                plane = self._plane(key)
                self.planes[key] = widened(whole(target if plane is None else plane).clone())

    def keep(self, step: Step, values: Sequence[Tensor]) -> None:
        for number, (target, value) in enumerate(zip(step.targets, values, strict=True)):
            if number < len(step.before):
                self.read(target).copy_(value)
            elif (
                value.stride() == target.stride()
                and value.storage_offset() == target.storage_offset()
            ):
                self.planes[key_of(target)] = value
            else:
                plane = self.planes[key_of(target)] = value.new_zeros(whole(target).shape)
                window(plane, target).copy_(value)


class _Replay:
    def __init__(self, tape: Tape, groups: Sequence[Sequence[Fault]]) -> None:
        self._tape, self._clean = tape, _Lane()
        self._faults = {_Lane(self._clean): {f.place: f for f in group} for group in groups}
        faults = [fault for group in groups for fault in group]
        self._traces_zeros = any(fault.kind != "overflow" for fault in faults)
        self._start = 0 if self._traces_zeros else min(fault.place for fault in faults)
        self._vanished: dict[Key, tuple[int, str]] = {}  # who first made a zero of what is none

    def outputs(self) -> list[list[Tensor]]:
        """Those of the clean replay, and then of each group's."""
        tape, lanes = self._tape, [self._clean, *self._faults]
        tape.seek(self._start)
        last_use = {key_of(x): step for step in tape.steps for x in (*step.operands, *step.targets)}
        for output in tape.outputs.values():
            last_use.pop(key_of(output), None)
        for place, step in [*enumerate(tape.steps)][self._start :]:
            keys = {key_of(x) for x in (*step.operands, *step.targets)}
            apart = [
                n for n, faults in self._faults.items() if place in faults or keys & n.planes.keys()
            ]
            self._perform(place, step, [self._clean, *apart])
            for key in keys:
                for lane in lanes if last_use.get(key) is step else ():
                    lane.planes.pop(key, None)
        return [[widened(lane.read(x)) for x in tape.outputs.values()] for lane in lanes]

    def _perform(self, place: int, step: Step, lanes: Sequence[_Lane]) -> None:
        for lane in reversed(lanes):
            lane.prepare(step)
        if product := Product.of(step.op, step.arguments, self._tape.is_constant):
            x = step.arguments[0][product.place]
            results = [
                [y.clone()] for y in product(torch.stack([widened(n.read(x)) for n in lanes]))[0]
            ]
        else:
            results = [_values(self._tape, step, lane) for lane in lanes]
        if self._traces_zeros:
            self._trace_zeros(place, step, results[0])
        for lane, values in zip(lanes, results, strict=True):
            if fault := self._faults.get(lane, {}).get(place):
                fault.exact = results[0][fault.number].clone()
                fault.mask = fault.mask & fault.exact.isfinite()
                real = widened(step.values[fault.number])
                values[fault.number] = torch.where(fault.mask, real, values[fault.number])
                sources = [
                    self._vanished[k] for k in map(key_of, step.operands) if k in self._vanished
                ]
                if fault.kind != "overflow" and sources:
                    fault.origin, fault.kind = sources[-1]
            lane.keep(step, values)

    def _trace_zeros(self, place: int, step: Step, values: Sequence[Tensor]) -> None:
        for target, real, exact in zip(step.targets, step.values, values, strict=True):
            if real.is_floating_point() and (lost := exact[widened(real) == 0].abs()).any():
                is_small = bool(lost.max() < torch.finfo(real.dtype).smallest_normal)
                own = place, "underflow" if is_small else "cancellation"
                earlier = (self._vanished.get(key_of(x)) for x in step.operands)
                self._vanished[key_of(target)] = next(filter(None, earlier), own)


def _values(tape: Tape, step: Step, lane: _Lane) -> list[Tensor]:
    """The real ones, if float64 cannot do the step, or gives other shapes."""
    if not step.is_given:
        is_guard = _is_guard(step) and step.loc not in tape.clamps
        x = widened(lane.read(step.operands[0])).clone() if is_guard else None
        with contextlib.suppress(RuntimeError, IndexError):
            values = in_float64(step, lane.read)
            if [x.shape for x in values] == [x.shape for x in step.values]:
                return values if x is None else [torch.where(x.isinf(), values[0], x)]
    return [widened(x.clone()) for x in step.values]


def _is_guard(step: Step) -> bool:
    """Whether it clamps to the ends of its type. That catches an overflow, and is part of one."""
    if step.name not in CLAMPS or not step.targets[0].is_floating_point():
        return False
    edge = 0.9 * torch.finfo(step.targets[0].dtype).max
    return all(bound >= edge for bound in clamp_bounds(step.arguments))
