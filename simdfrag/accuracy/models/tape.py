"""The record of a model's real run: each op, with its real operands and results."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ...ir.nodes import Location
from ...lang.caller import located
from .tensors import (
    Arguments,
    Key,
    extremes,
    key_of,
    leaves,
    mapped,
    name_of,
    named_arguments,
    tensors_in,
    written_by,
)
from .watching import Decisions, Model, line_in_model, whole_ops

_OP_NAMES = {"to": "astype", "_to_copy": "astype", "type_as": "astype", "sub": "subtract"}
_OP_NAMES |= {"rsub": "subtract", "mul": "multiply", "div": "divide"}


def is_random(op: OpOverload, arguments: Arguments) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    named = named_arguments(op, arguments)
    rate = next((named[name] for name in ("dropout_p", "dropout", "p") if name in named), 1)
    return named.get("train", named.get("training")) is not False and (
        isinstance(rate, Tensor) or rate != 0 or "bernoulli" in name_of(op)
    )


@dataclass(eq=False, slots=True)
class Step:
    """An op that made or changed a tensor. Views are not steps, since they share a storage."""

    op: OpOverload
    arguments: Arguments
    operands: list[Tensor]
    targets: list[Tensor]  # the operands that it writes, and then its new results
    values: list[Tensor]  # what it left in each
    before: list[Tensor]  # what was in those that it writes
    fresh: list[int]  # the places of the new results among all that it returned
    loc: Location
    module: str
    is_given: bool  # whether its values are random or undefined, and so have no error
    peak: float = 0  # of the values, but for masks. NaN or infinity if any is

    @property
    def name(self) -> str:
        name = name_of(self.op).rstrip("_")
        return _OP_NAMES.get(name, name.lstrip("_"))


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    outputs: dict[str, Tensor] = field(default_factory=dict)  # as they lie in the run's storages
    layers: dict[tuple[str, int], Tensor] = field(default_factory=dict)  # each call's first result
    made: set[Key] = field(default_factory=set)  # the storages that some step writes
    outside: dict[int, Tensor] = field(default_factory=dict)  # those that the run did not create
    draws: list[object] = field(default_factory=list)  # the results of random ops
    clamps: set[Location] = field(default_factory=set)  # those that also hold in float64
    decisions: Decisions = field(default_factory=Decisions)
    _position: int = 0

    def is_constant(self, tensor: Tensor) -> bool:
        return key_of(tensor) not in self.made

    def seek(self, position: int) -> None:
        """Gives every storage what it held after so many steps. At 0 the model is as it was."""
        forward, back = self.steps[self._position : position], self.steps[position : self._position]
        writes = [(s.targets, s.values[: len(s.before)]) for s in forward if s.before]
        writes += ((s.targets, s.before) for s in reversed(back) if s.before)
        self._position = position
        for targets, contents in writes:
            with torch.inference_mode():
                for target, content in zip(targets, contents, strict=False):
                    target.copy_(content)

    @contextlib.contextmanager
    def same_noise(self) -> Iterator[None]:
        """For another run of the same call, whatever its types."""
        if not self.draws:
            yield
            return
        with whole_ops(), _Redrawing(iter(self.draws)):
            yield

    def put_back(self) -> None:
        """Undoes what another run of the same call has written outside itself."""
        for step in (step for step in reversed(self.steps) if step.before):
            with torch.inference_mode():
                for target, content in zip(step.targets, step.before, strict=False):
                    if key_of(target)[0] in self.outside:
                        target.copy_(content)


def record(model: Model, like: Tape | None = None) -> tuple[Tape, dict[str, Tensor]]:
    """With copies of the outputs. The tape is at its start. `like` is of the unedited model."""
    like = like or Tape()
    tape = Tape(clamps=like.clamps)

    def keep(name: str, call: int, output: object) -> None:
        if first := next(leaves(output), None):
            tape.layers[name, call] = first[1].clone()

    try:
        with model.running():
            with like.same_noise(), model.hooked(keep), tape.decisions, _Recording(model, tape):
                returned = model.call()
            tape.outputs = {path: tensor.detach() for path, tensor in leaves(returned)}
            return tape, {path: tensor.clone() for path, tensor in tape.outputs.items()}
    finally:
        tape._position = len(tape.steps)
        tape.seek(0)


class _Redrawing(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, draws: Iterator[object]) -> None:
        super().__init__()
        self._draws = draws

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        returned = op(*args, **keywords or {})
        if is_random(op, (args, keywords or {})):
            drawn = tensors_in(next(self._draws, None))
            for result, old in zip(tensors_in(returned), drawn, strict=False):
                result.copy_(old)
        return returned


class _Recording(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, model: Model, tape: Tape) -> None:
        super().__init__()
        self._model, self._tape, self._created = model, tape, set[int]()

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        tape, arguments = self._tape, (args, keywords or {})
        operands = tensors_in([*args, *arguments[1].values()])
        known = {key_of(x)[0]: x for x in operands}
        tape.outside.update((key, known[key]) for key in known.keys() - self._created)
        if torch.Tag.inplace_view in op.tags:  # which changes no element
            return op(*args, **arguments[1])
        if is_drawn := is_random(op, arguments):
            self._refuse_dropout(op, arguments)
        written = written_by(op, arguments)
        before = [x.clone() for x in written]
        returned = op(*args, **arguments[1])
        results = tensors_in(returned)
        fresh = [i for i, x in enumerate(results) if key_of(x)[0] not in known]
        if is_drawn:
            tape.draws.append([x.clone() for x in results])
        if fresh or written:
            new = [results[i].detach() for i in fresh]
            before = [
                b if b.shape == x.shape else x.clone() for b, x in zip(before, written, strict=True)
            ]
            kept = mapped(Tensor.detach, arguments)
            step = Step(
                op,
                kept,
                tensors_in([*kept[0], *kept[1].values()]),
                [*(x.detach() for x in written), *new],
                [*(x.clone() for x in written), *new],
                before,
                fresh,
                line_in_model(),
                self._model.module,
                is_drawn or "empty" in name_of(op),
            )
            step.peak = 0 if step.is_given else max(map(_peak, step.values), key=_nan_first)
            self._created.update(key_of(x)[0] for x in new)
            tape.made.update(map(key_of, step.targets))
            tape.steps.append(step)
        return returned

    def _refuse_dropout(self, op: OpOverload, arguments: Arguments) -> None:
        if (
            "dropout" in name_of(op)
            or {"dropout", "dropout_p"} & named_arguments(op, arguments).keys()
        ):
            where = f" in {self._model.module}" * bool(self._model.module)
            message = (
                f"dropout is on{where}, as in training mode, so each run differs. Call model.eval()"
            )
            raise ValueError(located(message, line_in_model()))


def _nan_first(value: float) -> float:
    return math.inf if math.isnan(value) else value


def _peak(tensor: Tensor) -> float:
    if not (tensor.is_floating_point() and tensor.numel()):
        return 0
    low, high = extremes(tensor)
    is_mask = -math.inf < low <= 0.99 * torch.finfo(tensor.dtype).min
    return abs(high) if is_mask or math.isnan(high) else max(-low, high)
