"""The edits that `tune` makes to a model, and the same as plain PyTorch."""

from __future__ import annotations

import copy
import functools
import pprint
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

_PRELUDE = """\
import torch
from torch.utils._pytree import tree_map_only

def cast(values, dtype):
    one = lambda x: x.to(dtype) if x.is_floating_point() else x
    return tree_map_only(torch.Tensor, one, values)
"""


@dataclass(frozen=True)
class Edits:
    """Names of modules, as `get_submodule` takes them."""

    dtype: torch.dtype
    """The model's narrow type."""
    widened: tuple[str, ...] = ()
    """Their weights become float32."""
    wide_inputs: tuple[str, ...] = ()
    """Their float arguments are cast to float32."""
    narrow_inputs: tuple[str, ...] = ()
    narrow_outputs: tuple[str, ...] = ()
    autocast: str | None = None
    """The device whose autocast is off in the widened ones, if the model runs under it."""
    unnested: tuple[str, ...] = ()
    """Each `nn.TransformerEncoder` with an edit inside, which its nested tensors cannot take."""

    def apply(self, model: nn.Module) -> None:
        for module in map(model.get_submodule, self.widened):
            module.float()
            if self.autocast:
                module.forward = functools.partial(_without_autocast, self.autocast, module.forward)
        for names, dtype in ((self.wide_inputs, torch.float32), (self.narrow_inputs, self.dtype)):
            for module in map(model.get_submodule, names):
                module.register_forward_pre_hook(
                    functools.partial(_inputs, dtype), with_kwargs=True
                )
        for module in map(model.get_submodule, self.narrow_outputs):
            module.register_forward_hook(functools.partial(_output, self.dtype))
        for module in map(model.get_submodule, self.unnested):
            module.use_nested_tensor = False

    def code(self) -> str:
        """Python that does to `model` what `apply` does."""
        off = f"module.forward = torch.autocast({self.autocast!r}, enabled=False)(module.forward)"
        before = "module.register_forward_pre_hook(lambda _, *x: cast(x, {}), with_kwargs=True)"
        after = f"module.register_forward_hook(lambda _, x, y: cast(y, {self.dtype}))"
        widen, hook = ["module.float()", *[off] * bool(self.autocast)], before.format(torch.float32)
        loops = [
            *_loop([n for n in self.widened if n in self.wide_inputs], *widen, hook),
            *_loop([n for n in self.widened if n not in self.wide_inputs], *widen),
            *_loop([n for n in self.wide_inputs if n not in self.widened], hook),
            *_loop(self.narrow_inputs, before.format(self.dtype)),
            *_loop(self.narrow_outputs, after),
            *_loop(self.unnested, "module.use_nested_tensor = False"),
        ]
        return "\n".join([_PRELUDE, *loops, ""]) if loops else ""


def _loop(names: Collection[str], *body: str) -> Iterator[str]:
    if names:
        listed = pprint.pformat([*names], width=96, compact=True)[1:-1].splitlines()
        yield "for module in map(model.get_submodule, ["
        yield from (f"    {line.lstrip()}" for line in listed)
        yield "]):"
        yield from (f"    {line}" for line in body)


def cast(values: object, dtype: torch.dtype) -> object:
    return tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, values)


# The pickle of a tuned model names these three.
def _inputs(dtype: torch.dtype, module: nn.Module, *given: object) -> object:
    return cast(given, dtype)


def _output(dtype: torch.dtype, module: nn.Module, args: object, output: object) -> object:
    return cast(output, dtype)


def _without_autocast(
    device: str, forward: Callable[..., object], /, *args: object, **keywords: object
) -> object:
    with torch.autocast(device, enabled=False):
        return forward(*args, **keywords)


def sharing_weights(model: nn.Module, shared: Callable[[Tensor], bool]) -> nn.Module:
    """A copy whose `shared` tensors are new objects on the same memory."""
    memo = {id(x): x.detach() for x in model.buffers() if shared(x)}
    memo |= {id(p): nn.Parameter(p.data, p.requires_grad) for p in model.parameters() if shared(p)}
    # `weight_norm` and pruning keep a computed weight, which deepcopy refuses.
    held = (x for module in model.modules() for x in vars(module).values() if isinstance(x, Tensor))
    memo |= {id(x): x.detach().clone() for x in held if not x.is_leaf}
    return copy.deepcopy(model, memo)


def size_of(module: nn.Module) -> int:
    return sum(x.nbytes for x in (*module.parameters(), *module.buffers()))
