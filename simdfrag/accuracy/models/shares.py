"""Splits the error of the output among the roundings of all ops, in one backward pass.

To first order the error `e` is the sum over the ops of `J d`, where `d` is an op's own rounding
error and `J` the derivative of the output by its result. The gradient of `e . output` gives each
op's `e . J d`. These add up to `e . e`, so each is that op's share.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .tape import Step, Tape
from .tensors import (
    GATHERS,
    Key,
    Product,
    key_of,
    mapped,
    name_of,
    tensors_in,
    whole,
    wide_form,
    widened,
    window,
)


class Rounding(NamedTuple):
    """One of a step's values. It is valid only until the next is asked for."""

    step: Step
    real: Tensor
    exact: Tensor  # from the real operands
    parts: Tensor  # of `share`, for each element
    share: float


def roundings(
    tape: Tape, errors: Sequence[Tensor], advance: Callable[[float], object]
) -> Iterator[Rounding]:
    """From the last step to the first. `errors` has one for each output."""
    total, gradients = sum(float(e.square().sum()) for e in errors), _Gradients(tape)
    for output, error in zip(tape.outputs.values(), errors, strict=True):
        gradients.add(output, (error / total**0.5).float())
    for place in reversed(range(len(tape.steps) if total else 0)):
        step = tape.steps[place]
        given = [gradients.take(x, i >= len(step.before)) for i, x in enumerate(step.targets)]
        if step.is_given or all(gradient is None for gradient in given):
            continue
        tape.seek(place)
        for real, exact, gradient in zip(
            step.values, _backward(tape, step, given, gradients), given, strict=False
        ):
            if gradient is not None and real.shape == exact.shape:
                parts = ((widened(real, exact.dtype) - exact) * gradient).nan_to_num_(0, 0, 0)
                if share := float(parts.sum()) / total**0.5:
                    yield Rounding(step, real, exact, parts, share)
        advance(1 - place / len(tape.steps))


def _backward(
    tape: Tape, step: Step, given: Sequence[Tensor | None], gradients: _Gradients
) -> list[Tensor]:
    """Hands a step's gradients on to its operands, and gives its values before rounding."""
    floats = [x for x in step.targets if x.is_floating_point()]
    dtype = torch.float32 if all(x.itemsize < 4 for x in floats) else torch.float64
    if product := Product.of(step.op, step.arguments, tape.is_constant):
        x = step.arguments[0][product.place]
        exact, gradient = product(widened(x, dtype), given[0])
        gradients.add(x, gradient)
        return [exact]
    if name_of(step.op) in GATHERS and tape.is_constant(step.operands[0]):
        return []
    written = {
        (key_of(x), x.storage_offset()): i for i, x in enumerate(step.targets[: len(step.before)])
    }
    sources, values = list[tuple[Tensor, Tensor]](), dict[int, Tensor]()

    def operand(tensor: Tensor) -> Tensor:
        wide = widened(tensor, dtype)
        wide = wide.clone() if wide.is_inference() else wide
        if tensor.is_floating_point() and not tape.is_constant(tensor):
            sources.append((tensor, wide := wide.detach().requires_grad_()))
        number = written.get((key_of(tensor), tensor.storage_offset()))
        return wide if number is None else values.setdefault(number, wide.clone())

    # An op with no derivative ends the thread, and what lies before it then has no share.
    with torch.inference_mode(False), torch.enable_grad(), contextlib.suppress(RuntimeError):
        args, keywords = mapped(operand, step.arguments, dtype)
        if "out" in keywords:
            del keywords["out"]
            results = tensors_in(step.op.overloadpacket(*args, **keywords))
        else:
            returned = tensors_in(wide_form(step.op)(*args, **keywords))
            results = [*(values[i] for i in sorted(values)), *(returned[i] for i in step.fresh)]
        pairs = [
            (x, g.to(x.dtype))
            for x, g in zip(results, given, strict=False)
            if g is not None and x.requires_grad
        ]
        if pairs:
            outputs, seeds = zip(*pairs, strict=True)
            found = torch.autograd.grad(
                outputs, [leaf for _, leaf in sources], seeds, allow_unused=True
            )
            for (tensor, _), gradient in zip(sources, found, strict=True):
                if gradient is not None:
                    gradients.add(tensor, gradient)
        return [x.detach() for x in results]
    return []


class _Gradients:
    """A float32 plane for each storage, so that views and writes in place need no rules."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._planes = tape, dict[Key, Tensor]()

    def add(self, tensor: Tensor, gradient: Tensor) -> None:
        if self._tape.is_constant(tensor):
            return
        key, gradient = key_of(tensor), gradient.float().nan_to_num(0, 0, 0)
        if key not in self._planes:
            self._planes[key] = gradient.new_zeros(whole(tensor).shape)
        plane = self._planes[key]
        if _overlaps(tensor):
            places = window(torch.arange(len(plane), device=plane.device), tensor)
            plane.index_add_(0, places.flatten(), gradient.flatten())
        else:
            window(plane, tensor).add_(gradient)

    def take(self, tensor: Tensor, is_new: bool) -> Tensor | None:
        """What was there before a write has no say in what came after it."""
        plane = (self._planes.pop if is_new else self._planes.get)(key_of(tensor), None)
        if plane is None or is_new:
            return plane if plane is None else window(plane, tensor)
        gradient = window(plane, tensor).clone()
        window(plane, tensor).zero_()
        return gradient


def _overlaps(tensor: Tensor) -> bool:
    reach = 0
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and stride <= reach:
            return True
        reach += stride * (length - 1)
    return False
