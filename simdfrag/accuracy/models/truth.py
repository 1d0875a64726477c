"""A model's run in float64, with no float64 copy of its weights.

Python is told that every float tensor is float64, so a model that looks at types does as after
`model.double()`. Each op widens its own operands, and nothing is ever rounded.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ...lang.caller import located
from .refusals import NO_TRUTH
from .tape import Tape, is_random
from .tensors import (
    CLAMPS,
    GATHERS,
    MASKING,
    Arguments,
    Key,
    Product,
    clamp_bounds,
    is_narrow,
    key_of,
    leaves,
    mapped,
    name_of,
    tensors_in,
    whole,
    wide_form,
    widened,
    window,
    written_by,
)
from .watching import Decisions, Model, line_in_model


def run_in_float64(
    model: Model, tape: Tape, on_layer: Callable[[str, int, Tensor], None]
) -> dict[str, Tensor]:
    """The outputs. `on_layer` gets the first result of each call of a module."""
    widening = _Widening(tape)
    decisions = widening.decisions = _AsFloat64(widening)

    def on_output(name: str, call: int, output: object) -> None:
        if first := next(leaves(output), None):
            on_layer(name, call, widening.read(first[1]))

    try:
        with model.running(), _without_autocast():
            with model.hooked(on_output), decisions, widening:
                returned = model.call()
            outputs = {path: widening.read(x).clone() for path, x in leaves(returned)}
    except Exception as error:
        _refuse_branch(tape, decisions)
        if isinstance(error, _Refusal | MemoryError):
            raise
        where = f"in {model.module or 'the model'}"
        raise ValueError(
            f"{NO_TRUTH}: {where}, float64 raises {type(error).__name__}: {error}"
        ) from error
    _refuse_branch(tape, decisions)
    return outputs


def _refuse_branch(tape: Tape, decisions: Decisions) -> None:
    if loc := tape.decisions.parting(decisions):
        message = f"{NO_TRUTH}: control flow takes another branch in float64, on a value read"
        raise ValueError(located(message, loc)) from None


@contextlib.contextmanager
def _without_autocast() -> Iterator[None]:
    """The model may switch it on again. It then casts to float64, and must not keep the casts."""
    with torch.autocast("cpu", enabled=False, cache_enabled=False), torch._C._DisableAutocast():
        yield


def _reads_bits(tensor: Tensor, dtype: torch.dtype) -> bool:
    """`x.view(x.dtype)` does not."""
    return bool(dtype != torch.float64 if tensor.is_floating_point() else dtype.is_floating_point)


class _Refusal(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(located(f"{NO_TRUTH}: {reason}", line_in_model()))


class _AsFloat64(Decisions):
    def __init__(self, widening: _Widening) -> None:
        super().__init__()
        self._widening = widening

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        result = super().__torch_function__(function, types, args, keywords)
        return torch.float64 if is_narrow(result) else result

    def released(self, tensor: Tensor) -> Tensor:
        with torch._C._DisableTorchDispatch():
            return self._widening.read(tensor)


class _Widening(TorchDispatchMode):  # type: ignore[misc]
    """A tensor from outside the run is never written. It gets a float64 plane that is."""

    decisions: Decisions

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._known, self._draws = dict(tape.outside), iter(tape.draws)
        self._planes: dict[Key, Tensor] = {}
        self._clamps = tape.clamps

    def read(self, tensor: Tensor) -> Tensor:
        return widened(self._current(tensor))

    def _current(self, tensor: Tensor) -> Tensor:
        plane = self._planes.get(key_of(tensor)) if self._planes else None
        return tensor if plane is None else window(plane, tensor)

    def _admit(self, tensor: Tensor, op: str) -> None:
        """Raises for a narrow tensor that code out of our sight may have rounded."""
        if (key := key_of(tensor)[0]) not in self._known:
            is_literal = op == "lift_fresh" and not self.decisions.floats
            if not (is_literal or isinstance(tensor, torch.nn.Parameter)):
                raise _Refusal(f"a {tensor.dtype} tensor comes from code outside PyTorch")
            self._known[key] = tensor

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        name, arguments = name_of(op), (args, keywords or {})
        for tensor in tensors_in([*args, *arguments[1].values()]):
            if tensor.itemsize < 4 and tensor.is_floating_point():
                self._admit(tensor, name)
        if torch.Tag.inplace_view in op.tags:
            return op(*args, **arguments[1])
        if op is torch.ops.aten.view.dtype and _reads_bits(*args):
            raise _Refusal("the bits of a float are read as another type")
        written = written_by(op, arguments)
        for tensor in written:
            key = key_of(tensor)
            if key not in self._planes and (key[0] in self._known or is_narrow(tensor.dtype)):
                self._planes[key], self._known[key[0]] = widened(whole(tensor).clone()), tensor
        if is_random(op, arguments):
            return self._drawn(op, written)
        returned = self._compute(op, mapped(self._current, arguments))
        return written[0] if op._schema.is_mutable and isinstance(returned, Tensor) else returned

    def _drawn(self, op: OpOverload, written: Sequence[Tensor]) -> object:
        """The same noise as in the real run."""
        if (drawn := next(self._draws, None)) is None:
            raise _Refusal("it draws other random numbers in float64")
        results = [widened(x.clone()) for x in tensors_in(drawn)]
        for tensor, result in zip(written, results, strict=False):
            self._current(tensor).copy_(result)
        results = [*written] or results
        return results[0] if len(op._schema.returns) == 1 else tuple(results)

    def _compute(self, op: OpOverload, arguments: Arguments) -> object:
        name, (args, keywords) = name_of(op), arguments
        if product := Product.of(op, arguments, lambda _: True):
            return product(widened(args[product.place]))[0]
        if name in GATHERS or (op.is_view and name != "to" and op is not torch.ops.aten.view.dtype):
            returned = op(*args, **keywords)
            if not isinstance(returned, Tensor) or key_of(returned) == key_of(args[0]):
                return returned
            return widened(returned)
        is_copy = name == "to" and any(map(is_narrow, [*args, *keywords.values()]))
        if name.rstrip("_") in CLAMPS and all(x < MASKING for x in clamp_bounds(arguments)):
            self._clamps.add(line_in_model())
        args, keywords = mapped(widened, arguments, torch.float64)
        returned = wide_form(op)(*args, **keywords)
        if isinstance(returned, Tensor):  # a new one may have PyTorch's default type
            return Tensor.clone(returned) if is_copy and returned is args[0] else widened(returned)
        return returned
