"""Runs a model with some modules in float32, and finds the casts that the others then need.

A float32 result flows on for as long as PyTorch lets it, since a value that has overflowed once
will again. It is narrowed only where a module cannot take it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..accuracy.models.checking import plain_run
from ..accuracy.models.tape import Tape
from ..accuracy.models.watching import Model, skips_padding
from .edits import Edits, cast


class Choice(NamedTuple):
    """A module to run in float32: all of it, or only its own ops on its arguments."""

    module: str
    is_whole: bool


def is_within(name: str, outer: str) -> bool:
    return not outer or name == outer or name.startswith(outer + ".")


def _types(values: object) -> list[torch.dtype]:
    return [x.dtype for x in tree_leaves(values) if isinstance(x, Tensor) and x.is_floating_point()]


class Trials:
    """Of a copy of the model, which is as it was after each."""

    def __init__(self, root: nn.Module, model: Model, tape: Tape) -> None:
        self.model, self._tape = model, tape
        self.root = root
        self.modules = dict(self.root.named_modules())
        self.parents: dict[str, str | None] = {}  # of the modules that run, in that order
        self.runs = 0
        self._usual: dict[tuple[str, str], list[torch.dtype]] = {}  # of inputs and of outputs
        self._strict: set[type] = set()  # the classes that have raised on a mix of types
        self._stack: list[str] = []
        self._found: dict[str, dict[str, None]] = {}
        self._chosen: Sequence[Choice] = ()
        self._autocast: str | None = None
        self._run(Edits(torch.float32))
        types = [x.dtype for step in tape.steps for x in step.values if x.is_floating_point()]
        self._dtype = next((dtype for dtype in types if dtype.itemsize == 2), torch.float16)

    @contextlib.contextmanager
    def applied(self, edits: Edits) -> Iterator[None]:
        try:
            edits.apply(self.root)
            yield
        finally:
            self.model.state.restore()  # which takes the hooks off and narrows the weights

    def fit(self, chosen: Sequence[Choice]) -> tuple[Edits, Mapping[str, Tensor]] | None:
        """The edits that make a choice run, and its outputs. None if there are none."""
        self._chosen = chosen = self._with_tied(chosen)
        whole = tuple(name for name, is_whole in chosen if is_whole)
        edits = Edits(
            self._dtype, whole, tuple(name for name, _ in chosen), autocast=self._autocast
        )
        while True:
            try:
                outputs = self._run(edits)
            except (RuntimeError, AssertionError):
                failed = self._stack[-1] if self._stack else ""
                if type(self.modules[failed]) in self._strict or self._is_wide(failed):
                    return None
                self._strict.add(type(self.modules[failed]))
                continue
            more = {name: (*getattr(edits, name), *found) for name, found in self._found.items()}
            return Edits(
                self._dtype,
                wide_inputs=edits.wide_inputs,
                autocast=self._autocast,
                widened=more["widened"],
                narrow_inputs=more["narrow_inputs"],
                narrow_outputs=more["narrow_outputs"],
                unnested=self._unnested({*edits.wide_inputs}.union(*more.values())),
            ), outputs

    def _unnested(self, edited: set[str]) -> tuple[str, ...]:
        nesting = (name for name, module in self.modules.items() if skips_padding(module))
        return tuple(n for n in nesting if any(is_within(e, n) for e in edited - {n}))

    def _with_tied(self, chosen: Sequence[Choice]) -> list[Choice]:
        """With the modules that share a weight with a widened one, and without any inside one."""
        whole = [name for name, is_whole in chosen if is_whole]
        weights = {id(p) for name in whole for p in self.modules[name].parameters()}
        whole += (
            name
            for name in self.parents
            if not weights.isdisjoint(map(id, self.modules[name].parameters(recurse=False)))
        )
        outermost = {n for n in whole if not any(is_within(n, o) and n != o for o in set(whole))}
        rest = {n for n, _ in chosen if not any(is_within(n, outer) for outer in outermost)}
        return [
            Choice(name, name in outermost) for name in self.parents if name in outermost | rest
        ]

    def _is_wide(self, name: str) -> bool:
        return any(is_within(name, n) if is_whole else name == n for n, is_whole in self._chosen)

    def _run(self, edits: Edits) -> dict[str, Tensor]:
        self.runs += 1
        self._stack = []
        self._found = {"widened": {}, "narrow_inputs": {}, "narrow_outputs": {}}
        with self.applied(edits):
            for name, module in self.modules.items():
                module.register_forward_pre_hook(
                    functools.partial(self._enter, name), with_kwargs=True
                )
                module.register_forward_hook(functools.partial(self._leave, name))
            return plain_run(self.model, self._tape)

    def _is_changed(self, name: str, side: str, values: object) -> bool:
        types = _types(values)
        return types != self._usual.setdefault((name, side), types) and torch.float32 in types

    def _enter(self, name: str, module: nn.Module, *given: object) -> object:
        self.parents.setdefault(name, self._stack[-1] if self._stack else None)
        self._stack.append(name)
        if self.runs == 1:
            devices = (d for d in ("cpu", "cuda") if torch.is_autocast_enabled(d))
            self._autocast = self._autocast or next(devices, None)
        is_changed = self._is_changed(name, "inputs", given)
        if name in self._found["narrow_inputs"]:
            return cast(given, self._dtype)
        if not is_changed or self._is_wide(name):
            return None
        ranks = [p.ndim for p in module.parameters(recurse=False) if p.itemsize < 4]
        is_strict = type(module) in self._strict
        if is_strict and set(ranks) == {1} and not next(module.children(), None):
            # A norm is small, and is what brings large values back into range.
            module.float()
            self._found["widened"][name] = self._found["narrow_outputs"][name] = None
        elif is_strict or max(ranks, default=0) > 1:
            self._found["narrow_inputs"][name] = None
            return cast(given, self._dtype)
        return None

    def _leave(self, name: str, module: nn.Module, args: object, output: object) -> object:
        self._stack.pop()
        parent = self._stack[-1] if self._stack else None
        is_changed = self._is_changed(name, "output", output)
        if (
            is_changed
            and parent is not None
            and type(self.modules[parent]) in self._strict
            and not self._is_wide(parent)
        ):
            self._found["narrow_outputs"][name] = None
        return cast(output, self._dtype) if name in self._found["narrow_outputs"] else None
