"""Keeps packed copies of the weights that a model decodes with."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..api.ops import Packed, linear, pack

FEW_ROWS = 8
USES = 2
"""A weight is packed after so many products with few rows, as the copy costs about as much."""


@dataclass(slots=True)
class _Entry:
    weight: Tensor  # which keeps its address and its identity from being used again
    memory: Tensor
    state: tuple[object, ...]
    uses: int = 0
    packed: Packed | None = None


class PackedWeights:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._exposed: set[int] = set()
        self._storages: set[int] = set()

    def linear(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, tensor_core: str | None
    ) -> object:
        """For a matrix that is a parameter."""
        entry = self._entries.get(id(weight))
        version = 0 if weight.is_inference() else weight._version
        state = weight.data_ptr(), weight.shape, weight.stride(), weight.dtype, version
        if entry is None or entry.state != state:
            entry = self._entries[id(weight)] = _Entry(weight, weight.detach(), state)
            self._storages.add(weight.untyped_storage().data_ptr())
        if entry.packed is None and x.numel() <= FEW_ROWS * x.shape[-1] and weight.is_cpu:
            entry.uses += 1
            if entry.uses > USES and weight.untyped_storage().data_ptr() not in self._exposed:
                entry.packed = pack(weight)
        return linear(x, entry.packed or weight, bias, tensor_core=tensor_core)

    def forget(self, tensor: Tensor, for_good: bool = False) -> None:
        """Its storage is being written or, `for_good`, handed to code that could write unseen."""
        if tensor.layout != torch.strided:
            return
        storage = tensor.untyped_storage().data_ptr()
        if for_good and (storage in self._storages or isinstance(tensor, torch.nn.Parameter)):
            self._exposed.add(storage)
        if storage in self._storages:
            self._entries.clear()
            self._storages.clear()
