"""`reproducible`: a block in which PyTorch's arithmetic has one result, whatever the shapes.

Every op is judged at the level of ATen. That is slow in Python, so the calls that a transformer
makes most are answered one level up, where they never reach it.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import (
    BuiltinFunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    WrapperDescriptorType,
)

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn import Parameter, functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..accuracy.models.tape import is_random
from ..accuracy.models.tensors import name_of, named_arguments, tensors_in, written_by
from ..accuracy.models.watching import line_in_model, whole_ops
from ..lang import caller
from . import covered, scripts
from .covered import COVERED, EXACT, GIVE_FLOATS, INEXACT_WITH, Cover
from .packing import PackedWeights
from .products import Products

_COMPILED = BuiltinFunctionType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType
_HARMLESS = {
    *("__get__", "__getitem__", "size", "dim", "numel", "stride", "is_floating_point"),
    *("view", "reshape", "transpose", "permute", "unsqueeze", "squeeze", "expand", "contiguous"),
    *("to", "float", "type_as", "cat", "neg", "split", "chunk", "where", "relu", "clamp"),
}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_ARITHMETIC = {Tensor.add, Tensor.sub, Tensor.mul}
_EXPOSING = {"numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage"}


class UncoveredOpError(NotImplementedError):
    """Under `reproducible`, an op whose bits may vary has no cover."""


class _Innermost(threading.local):
    """Any enclosing block may be the one that answers a call, so all take their products here."""

    products = Products(None, True)

    @contextlib.contextmanager
    def using(self, products: Products) -> Iterator[None]:
        outer, self.products = self.products, products
        try:
            yield
        finally:
            self.products = outer


_innermost = _Innermost()


@contextlib.contextmanager
def reproducible(
    *, strict: bool = True, pack: bool = True, tensor_core: str | None = None, tf32: bool = True
) -> Iterator[list[str]]:
    """In this block and thread, a row's bits depend on no other row, thread count or target.

    Nor do they depend on right padding, or on whether a token is prefilled or decoded. An op that
    may vary and is not covered raises `UncoveredOpError`. With `strict=False` it runs, and its name
    goes to the list that the block yields, and to a warning. No gradients are recorded. With
    `pack`, the weights that are used for decoding get a second, packed copy until the block ends.

    With `tensor_core`, every matrix product and attention has that generation's arithmetic, and one
    of a type that it lacks is not covered. float32 goes in as tf32, unless `tf32` is false: then it
    keeps the chain of `mac`s. Where blocks nest, the innermost chooses both.
    """
    ops = _Ops(strict, PackedWeights())
    with (
        _innermost.using(Products(tensor_core, tf32)),
        torch.no_grad(),
        _one_thread(),
        scripts.noticing(ops.refuse),
        _Calls(ops, pack),
    ):
        yield ops.uncovered
    if ops.uncovered:
        names = ", ".join(ops.uncovered)
        caller.warn(f"these ops are not covered, so their results may vary: {names}")


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """PyTorch's idle workers spin, on the cores that ours need. Little is left for them to do."""
    count = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        yield
    finally:
        if torch.get_num_threads() == 1:  # else the block has set another
            torch.set_num_threads(count)


def _has_floats(tensors: Sequence[Tensor]) -> bool:
    return any(x.is_floating_point() or x.is_complex() for x in tensors)


class _Ops(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, strict: bool, weights: PackedWeights) -> None:
        super().__init__()
        self._strict, self.weights, self.uncovered = strict, weights, list[str]()

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        options, name = {**(keywords or {})}, name_of(op).removesuffix("_")
        operands, written = tensors_in([*args, *options.values()]), written_by(op, (args, options))
        for tensor in written:
            self.weights.forget(tensor)
        given = (*args, *options.values())
        has_floats = _has_floats(operands) or any(
            isinstance(x, float) or getattr(x, "is_floating_point", None) is True for x in given
        )
        is_plain = all(
            x.layout == torch.strided and not (x.is_complex() or x.is_meta) for x in operands
        )
        products = _innermost.products
        cover = products.covers.get(name) or COVERED.get(name)
        if cover and is_plain and (has_floats or name in GIVE_FLOATS):
            result = self._cover(cover, args, options, written)
            if result is not NotImplemented:
                return result
        elif (
            op.is_view
            or torch.Tag.inplace_view in op.tags
            or self._is_exact(op, name, args, options)
        ):
            return op(*args, **options)
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)
        if is_composite and not cover:
            with self:  # not `op.decompose`, whose steps depend on what has been imported
                return op._op_dk(_COMPOSITE, *args, **options)
        if _has_floats(operands) or is_random(op, (args, options)):
            reason = products.shortfall(operands[0]) if name in products.covers else ""
            self.refuse(f"{op.namespace}.{name_of(op)}", reason)
        result = op(*args, **options)
        if _has_floats(tensors_in(result)):
            self.refuse(f"{op.namespace}.{name_of(op)}")
        return result

    @staticmethod
    def _is_exact(
        op: OpOverload, name: str, args: Sequence[object], options: Mapping[str, object]
    ) -> bool:
        return name in EXACT and not any(
            map(named_arguments(op, (args, options)).get, INEXACT_WITH)
        )

    @staticmethod
    def _cover(
        cover: Cover,
        args: Sequence[object],
        options: Mapping[str, object],
        written: Sequence[Tensor],
    ) -> object:
        result = cover(*args, **{name: x for name, x in options.items() if name != "out"})
        if not (written and isinstance(result, Tensor)):
            return result
        target = written[0].resize_(result.shape) if "out" in options else written[0]
        if not torch.can_cast(result.dtype, target.dtype):
            raise RuntimeError(f"a {result.dtype} result cannot be cast to {target.dtype}")
        return target.copy_(result)

    def refuse(self, name: str, reason: str = "") -> None:
        if self._strict:
            why = f": {reason}" if reason else " for these arguments, and its result may vary"
            message = (
                f"{name} is not covered{why}. reproducible(strict=False) would run it, and list it"
            )
            raise UncoveredOpError(caller.located(message, line_in_model()))
        if name not in self.uncovered:
            self.uncovered.append(name)


def _is_one_step(a: Tensor, b: object) -> bool:
    """Whether PyTorch's own sum or product of these is one IEEE operation."""
    if type(b) is float:
        return a.dtype is torch.float32
    return isinstance(b, Tensor) and a.dtype is b.dtype and not a.dtype.is_complex


def _on_floats(cover: Cover) -> Cover:
    def call(x: object, /, *args: object, **keywords: object) -> object:
        is_plain = isinstance(x, Tensor) and x.is_floating_point() and x.ndim
        return cover(x, *args, **keywords) if is_plain else NotImplemented

    return call


class _Calls(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, ops: _Ops, pack: bool) -> None:
        super().__init__()
        self._ops, self._packs = ops, pack
        silu = COVERED["silu"]
        self._shortcuts: dict[object, tuple[Cover, set[str]] | None] = {
            functional.linear: (_on_floats(self._linear), set()),
            functional.scaled_dot_product_attention: (
                _on_floats(lambda *args, **more: _innermost.products.attention(*args, **more)),
                {"attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa"},
            ),
            functional.silu: (
                _on_floats(lambda x, inplace: NotImplemented if inplace else silu(x)),
                {"inplace"},
            ),
            Tensor.pow: (_on_floats(covered.power), set()),
            Tensor.mean: (_on_floats(covered.mean), {"dim", "keepdim"}),
            torch.rsqrt: (_on_floats(COVERED["rsqrt"]), set()),
        }
        self._harmless: set[object] = set()

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> object:
        products = _innermost.products
        is_plain = type(weight) is Parameter and weight.ndim == 2 and weight.dtype is x.dtype
        if (
            self._packs
            and is_plain
            and not products.shortfall(x)
            and (bias is None or (bias.dtype is x.dtype and bias.shape == weight.shape[:1]))
        ):
            return self._ops.weights.linear(x, weight, bias, products.unit_for(x))
        return NotImplemented

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        if function in self._harmless:
            return function(*args, **keywords) if keywords else function(*args)
        if function in _ARITHMETIC and not keywords and len(args) == 2 and _is_one_step(*args):
            return function(*args)
        options, shortcut = keywords or {}, self._shortcuts.get(function)
        is_plain = shortcut and args and options.keys() <= shortcut[1]
        if shortcut and is_plain and not torch._C._is_any_autocast_enabled():
            result = shortcut[0](*args, **options)
            if result is not NotImplemented:
                return result
        name = getattr(function, "__name__", "")
        if name in _HARMLESS and isinstance(function, _COMPILED) and "out" not in options:
            self._harmless.add(function)
        elif name in _EXPOSING and isinstance(args[0], Tensor):
            self._ops.weights.forget(args[0], for_good=True)
        with whole_ops(), self._ops:  # as PyTorch takes an op apart by its shapes
            return function(*args, **options)
