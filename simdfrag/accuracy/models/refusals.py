"""The models and inputs of which no true figure can be given."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn

from .tensors import extremes

NO_TRUTH = "there is no float64 result to compare with"
_UNFOLLOWED = "is compiled or scripted, so its ops cannot be followed. Check the plain module"


def refuse_compiled(model: object, name: str = "the model") -> None:
    is_script = isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    marks = "_orig_mod", "_torchdynamo_orig_callable", "_compiled_call_impl"
    known = (
        {**getattr(model, "__dict__", {}), **getattr(model, "_modules", {})}
        if not is_script
        else {}
    )
    forward = getattr(known.get("forward"), "__dict__", {})
    if is_script or any((known | forward).get(mark) is not None for mark in marks):
        raise ValueError(f"{name} {_UNFOLLOWED}, from before torch.compile or torch.jit")


def refuse_lazy(module: nn.Module, name: str) -> None:
    if isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params():
        raise ValueError(f"{name} is lazy, and has no weights yet. Run the model once first")


def weights_of(modules: Mapping[str, nn.Module]) -> Iterator[tuple[str, Tensor]]:
    """Of the buffers, only a norm's statistics: others may hold infinities by design."""
    for prefix, module in modules.items():
        yield from module.named_parameters(prefix, recurse=False)
        buffers = module.named_buffers(prefix, recurse=False)
        yield from ((name, x) for name, x in buffers if name.endswith(("_mean", "_var")))


def refuse_lost(named: Iterable[tuple[str, Tensor]], may_mask: bool = False) -> None:
    """float64 would start from the same infinity, and so agree with any harm that it does."""
    for name, x in named:
        if x.is_floating_point() and x.numel():
            low, high = extremes(x.detach())
            if not (high < math.inf and (may_mask or low > -math.inf)):
                raise ValueError(
                    f"{NO_TRUTH}: {name} already holds an infinity or a NaN. If the cast to "
                    f"{x.dtype} made it, keep that tensor in a wider type"
                )
