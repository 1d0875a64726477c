"""Tensors in nests and in storages, and PyTorch's ops on them in a wider type."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import TypeAlias

import torch
from torch import Tensor
from torch._ops import OpOverload

Arguments: TypeAlias = tuple[Sequence[object], Mapping[str, object]]
Key: TypeAlias = tuple[int, torch.dtype]
"""A storage, read as one type."""

BLOCK = 1 << 18
"""The elements of a weight matrix that are widened at a time."""
MASKING = 1e300
"""A float64 beyond this is `finfo.min` in a mask, and no value."""
GATHERS = {"embedding", "index", "index_select", "gather", "take"}
CLAMPS = {"clamp", "clip"}


def is_narrow(dtype: object) -> bool:
    return isinstance(dtype, torch.dtype) and dtype.is_floating_point and dtype != torch.float64


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For our own ops in the midst of a run."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def key_of(tensor: Tensor) -> Key:
    try:
        return tensor.untyped_storage()._cdata, tensor.dtype
    except (RuntimeError, NotImplementedError):
        raise ValueError(f"only dense tensors can be followed, not {tensor.layout}") from None


def name_of(op: OpOverload) -> str:
    return str(op.overloadpacket.__name__)


def window(plane: Tensor, tensor: Tensor) -> Tensor:
    """The part that `tensor` covers of a `plane`, which has an item for each of its storage's."""
    return plane.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def whole(tensor: Tensor) -> Tensor:
    """All of its storage."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def widened(tensor: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """Through float32, since only those conversions are vectorised."""
    if not tensor.is_floating_point() or tensor.dtype == dtype:
        return tensor
    return (tensor.float() if tensor.itemsize < 4 else tensor).to(dtype)


def wide_form(op: OpOverload) -> Callable[..., object]:
    """The op, or one that does the same and takes float64."""
    form: Callable[..., object] = _grouped_product if name_of(op) == "_grouped_mm" else op
    return form


def _grouped_product(
    a: Tensor, b: Tensor, offs: Tensor | None = None, bias: None = None, out_dtype: object = None
) -> Tensor:
    """The product of a mixture of experts. `offs` has the end of each group in a matrix."""
    if offs is None:
        return a @ b
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if a.ndim == b.ndim:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    if a.ndim == 3:
        return _grouped_product(b.mT, a.mT, offs).mT
    rest = a.new_zeros(len(a) - groups[-1].stop, b.shape[-1])
    return torch.cat([*(a[group] @ x for group, x in zip(groups, b, strict=True)), rest])


def mapped(
    convert: Callable[[Tensor], object], arguments: Arguments, dtype: torch.dtype | None = None
) -> tuple[list[object], dict[str, object]]:
    """An op's arguments with each tensor converted, and `dtype` for each narrow type."""

    def one(value: object) -> object:
        if isinstance(value, Tensor):
            return convert(value)
        if isinstance(value, list | tuple) and value and not isinstance(value[0], int):
            return [*map(one, value)]
        return dtype if dtype and is_narrow(value) else value

    return [*map(one, arguments[0])], {name: one(x) for name, x in arguments[1].items()}


def tensors_in(value: object) -> list[Tensor]:
    """Those of an op's arguments or results."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def named_arguments(op: OpOverload, arguments: Arguments) -> dict[str, object]:
    parameters = op._schema.arguments
    given = dict(zip((p.name for p in parameters), arguments[0], strict=False))
    return {p.name: p.default_value for p in parameters} | given | dict(arguments[1])


def clamp_bounds(arguments: Arguments) -> list[float]:
    """The least magnitude of each."""
    given = (x for x in (*arguments[0][1:], *arguments[1].values()) if x is not None)
    bounds = (torch.as_tensor(x, dtype=torch.float64) for x in given)
    return [float(x.abs().min()) for x in bounds if x.numel()]


def written_by(op: OpOverload, arguments: Arguments) -> list[Tensor]:
    """A norm in training mode updates its statistics, though its schema does not say so."""
    if not (op._schema.is_mutable or name_of(op).endswith("_norm")):
        return []
    named = named_arguments(op, arguments)
    names = [p.name for p in op._schema.arguments if p.alias_info and p.alias_info.is_write]
    if named.get("training") or named.get("use_input_stats"):
        names += "running_mean", "running_var"
    return tensors_in([named.get(name) for name in dict.fromkeys(names)])


def leaves(
    value: object, path: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, Tensor]]:
    """The float tensors in a model's output, with a path to each. A cache is looked into too."""
    seen = set() if seen is None else seen
    if isinstance(value, Tensor):
        if value.is_floating_point():
            yield path.lstrip(".") or "output", value
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, Mapping):
            items = [(f".{key}", item) for key, item in value.items()]
        elif isinstance(value, list | tuple):
            items = [(f"[{i}]", item) for i, item in enumerate(value)]
        else:
            slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
            items = [(f".{name}", item) for name, item in (state_of(value) | slots).items()]
        for step, item in items if not isinstance(value, torch.nn.Module) else ():
            yield from leaves(item, path + step, seen)


def state_of(value: object) -> dict[str, object]:
    """The attributes of a plain object."""
    is_code = isinstance(value, type | ModuleType | FunctionType | Tensor)
    state = None if is_code else getattr(value, "__dict__", None)
    return state if type(state) is dict else {}


def distance(first: Tensor, second: Tensor) -> float:
    """The norm of the difference of float64s. Equal infinities, NaNs and masks are at 0."""
    difference = first - second
    if math.isfinite(size := float(difference.norm())) and size < 1e150:
        return size
    same = (
        (first == second)
        | (first.isnan() & second.isnan())
        | (second.abs() > MASKING) & second.isfinite()
    )
    return float(difference.masked_fill(same, 0).nan_to_num(math.inf, math.inf, -math.inf).norm())


def extremes(tensor: Tensor) -> tuple[float, float]:
    """The least and the greatest of some floats. Both are NaN if any is."""
    low, high = torch.aminmax(tensor if tensor.itemsize > 1 else tensor.float())
    return float(low), float(high)


def magnitude(tensor: Tensor) -> float:
    """The norm of the finite values of a float64 tensor."""
    if (size := float(tensor.norm())) < 1e150:
        return size
    return float(tensor.masked_fill(~(tensor.abs() < MASKING), 0).norm())


class Product:
    """`x @ matrix + bias`, where the matrix is so large that it is widened a block at a time."""

    def __init__(self, place: int, matrix: Tensor, bias: Tensor | None) -> None:
        self.place, self.matrix, self.bias = place, matrix, bias

    @classmethod
    def of(
        cls, op: OpOverload, arguments: Arguments, is_constant: Callable[[Tensor], bool]
    ) -> Product | None:
        match name_of(op), *arguments[0]:
            case "linear", _, Tensor() as weight, *rest:
                product = cls(0, weight.t(), next(iter(rest), None))
            case "addmm", Tensor() as bias, _, Tensor() as weight if bias.ndim == 1:
                product = cls(1, weight, bias.expand(weight.shape[1]))
            case "matmul" | "mm", _, Tensor() as weight:
                product = cls(0, weight, None)
            case _:
                return None
        is_large = weight.ndim == 2 and weight.numel() > BLOCK and is_narrow(weight.dtype)
        constants = tensors_in([weight, product.bias])
        return (
            product if is_large and not arguments[1] and all(map(is_constant, constants)) else None
        )

    def blocks(self, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
        depth, width = self.matrix.shape
        step = max(BLOCK // depth, 64)
        for columns in (slice(start, start + step) for start in range(0, width, step)):
            yield columns, widened(self.matrix[:, columns], dtype)

    def __call__(self, x: Tensor, gradient: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """In the type of `x`. With the result's gradient, it also gives that of `x`."""
        rows, parts = x.reshape(-1, x.shape[-1]), []
        back = torch.zeros_like(rows)
        for columns, block in self.blocks(x.dtype):
            parts.append(rows @ block)
            if gradient is not None:
                back.addmm_(gradient.reshape(len(rows), -1)[:, columns].to(x.dtype), block.t())
        result = torch.cat(parts, 1).view(*x.shape[:-1], self.matrix.shape[1])
        bias = 0 if self.bias is None else widened(self.bias, x.dtype)
        return result.add_(bias), back.view(x.shape)
