# Generated: edit the source, then run `python tools/generate_stub.py`.
# mypy: disable-error-code="overload-overlap"

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, SupportsFloat, TypeAlias, TypeVar, overload

import numpy as np
from ml_dtypes import bfloat16 as bfloat16
from ml_dtypes import float8_e4m3fn as float8_e4m3fn
from ml_dtypes import float8_e5m2 as float8_e5m2
from numpy import bool_ as bool_
from numpy import float16 as float16
from numpy import float16 as half
from numpy import float32 as float32
from numpy import float64 as float64
from numpy import int8 as int8
from numpy import int16 as int16
from numpy import int32 as int32
from numpy import int64 as int64
from numpy import uint8 as uint8
from numpy import uint16 as uint16
from numpy import uint32 as uint32
from numpy import uint64 as uint64
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import accuracy as accuracy
from . import cuda as cuda
from .api.ops import Packed as Packed
from .api.ops import Row as Row
from .api.ops import launch_rows as launch_rows
from .core import Array as Array
from .core import Carry as Carry
from .core import CompileError as CompileError
from .core import Kernel as Kernel
from .core import Memory as Memory
from .core import Program as Program
from .core import Scalar as Scalar
from .core import Target as Target
from .core import Tensor as Tensor
from .core import TensorCore as TensorCore
from .core import Tile as Tile
from .core import TraceError as TraceError
from .core import Value as Value
from .core import cdiv as cdiv
from .core import op as op
from .core import program as program
from .core import target_of as target_of
from .core import when as when
from .lang.control import Range
from .runtime.scopes import Scope
from .tensor.attention.options import Causal

__version__: str
__all__ = [
    "Array",
    "Carry",
    "CompileError",
    "Kernel",
    "Memory",
    "Packed",
    "Program",
    "Row",
    "Scalar",
    "Target",
    "Tensor",
    "TensorCore",
    "Tile",
    "TraceError",
    "Value",
    "abs",
    "accuracy",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "asarray",
    "astype",
    "attention",
    "bfloat16",
    "bitcast",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bool_",
    "broadcast_to",
    "cdiv",
    "ceil",
    "clip",
    "concat",
    "copy",
    "copyto",
    "cos",
    "cuda",
    "cumsum",
    "current_target",
    "debug",
    "divide",
    "dot",
    "dropout",
    "empty",
    "equal",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "export",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "fma",
    "fmax",
    "fmin",
    "format",
    "full",
    "gather",
    "gelu",
    "get_include",
    "get_num_threads",
    "greater",
    "greater_equal",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "interleave",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "kernel",
    "launch_rows",
    "layer_norm",
    "left_shift",
    "less",
    "less_equal",
    "linear",
    "load",
    "log",
    "log1p",
    "log2",
    "log_softmax",
    "logsumexp",
    "mac",
    "mac_pairs",
    "mask_fill",
    "mask_where",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mma",
    "multiply",
    "negative",
    "no_replay",
    "norm",
    "normal",
    "not_equal",
    "num_programs",
    "op",
    "pack",
    "pow",
    "prod",
    "program",
    "program_id",
    "range",
    "reciprocal",
    "relu",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "right_shift",
    "rint",
    "rms_norm",
    "rsqrt",
    "save",
    "scratch",
    "set_num_threads",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "sqrt",
    "std",
    "subtract",
    "sum",
    "switch",
    "tail_mask",
    "take",
    "tan",
    "tanh",
    "target",
    "target_of",
    "targets",
    "tile",
    "transpose",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uniform",
    "use_warps",
    "var",
    "when",
    "where",
    "zeros",
]

class _Tensor(Protocol):
    def data_ptr(self) -> int: ...

class _Exporter(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

class _OnDevice(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

class _TorchType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...

_Lanes = TypeVar("_Lanes", bound=Value)
_Foreign = TypeVar("_Foreign", bound=_Tensor | _OnDevice)
_Scalar: TypeAlias = complex | np.generic
_Out: TypeAlias = NDArray[Any] | Tensor | _Tensor | _OnDevice
_Operand: TypeAlias = ArrayLike | Value | Tensor | _Tensor | _Exporter | _OnDevice
_Type: TypeAlias = DTypeLike | _TorchType
_Axes: TypeAlias = int | Sequence[int] | None

@overload
def abs(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`abs(x)`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def abs(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def abs(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def abs(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def add(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a + b`, rounded once.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def add(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def add(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def add(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def all(x: _Operand, axis: _Axes = None, out: _Out | None = None, keepdims: bool = False) -> Any:
    """Whether no element over `axis` is zero.

    A fragment or a tile folds by halves, in its own type.
    """

def any(x: _Operand, axis: _Axes = None, out: _Out | None = None, keepdims: bool = False) -> Any:
    """Whether some element over `axis` is not zero.

    A fragment or a tile folds by halves, in its own type.
    """

def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: _Type | None = ...,
    *,
    like: _Operand | None = None,
) -> Any:
    """`start + i*step`, up to but not including `stop`. Each element is rounded alone, once.

    The length is NumPy's. An integer type needs integer arguments, and must hold every element.
    The result is a tensor, or on a GPU, if the array `like` is.
    """

def argmax(
    x: _Operand, axis: _Axes = None, out: _Out | None = None, *, keepdims: bool = False
) -> Any:
    """The place of the first greatest element, or first NaN. Several axes count in C order."""

def argmin(
    x: _Operand, axis: _Axes = None, out: _Out | None = None, *, keepdims: bool = False
) -> Any:
    """The place of the first least element, or first NaN. Several axes count in C order."""

def asarray(x: object, dtype: _Type | None = None, *, like: _Operand | None = None) -> Any:
    """`x` as an array: itself or a view, unless it has to be cast to `dtype` or moved.

    A Python number is rounded once, with a warning if it overflows or vanishes. A host array is
    copied to the GPU if `like` is there.
    """

@overload
def astype(
    x: _Lanes,
    dtype: _Type,
    /,
    *,
    saturate: bool = False,
    rounding: str = "nearest",
    seed: Any = None,
    out: _Out | None = None,
    counter: Value | int | None = None,
) -> _Lanes:
    """Converts to another element type, rounding once, to nearest even.

    A float becomes an integer by truncating and saturating, and NaN gives 0. Integers wrap, and
    floats overflow to infinity (float8_e4m3fn, to NaN), unless `saturate` clamps them to the
    largest finite value.

    On floats, `rounding="stochastic"` picks one of the two neighbours, each as likely as
    it is near. A `seed` gives the same choices everywhere, and None draws a fresh one.

    With `counter=` and a `seed` it works on fragments, in traced code too. A lane with the
    counter i gets what element i of an array would. Give the first lane's counter, or one for each.
    """

@overload
def astype(
    x: _Foreign,
    dtype: _Type,
    /,
    *,
    saturate: bool = False,
    rounding: str = "nearest",
    seed: Any = None,
    out: _Out | None = None,
    counter: Value | int | None = None,
) -> _Foreign: ...
@overload
def astype(
    x: _Scalar,
    dtype: _Type,
    /,
    *,
    saturate: bool = False,
    rounding: str = "nearest",
    seed: Any = None,
    out: _Out | None = None,
    counter: Value | int | None = None,
) -> Any: ...
@overload
def astype(
    x: _Operand,
    dtype: _Type,
    /,
    *,
    saturate: bool = False,
    rounding: str = "nearest",
    seed: Any = None,
    out: _Out | None = None,
    counter: Value | int | None = None,
) -> NDArray[Any]: ...
@overload
def attention(
    q: _Foreign,
    k: _Operand,
    v: _Operand,
    mask: _Operand | None = None,
    causal: Causal = False,
    scale: SupportsFloat | None = None,
    *,
    softcap: SupportsFloat | None = None,
    grouped: bool = False,
    out: _Out | None = None,
    tensor_core: str | None = None,
) -> _Foreign:
    """`softmax(q @ k.mT * scale + mask) @ v` in float32, rounded once, without storing the scores.

    The shapes are (..., L, E), (..., S, E) and (..., S, Ev), and the batch axes broadcast. With
    `grouped`, k and v may have fewer heads (axis -3) than q, each for a run of q's heads.

    `scale` defaults to 1 / sqrt(E). `softcap` makes a score `softcap * tanh(score / softcap)`. Then
    a float `mask` is added, and a bool one keeps the keys where it is true. With `causal` True or
    "upper_left", query i sees key j only if j <= i. With "lower_right", for decoding against a
    cache, it is j <= i + S - L. A query that sees no key gives zeros.

    With `tensor_core`, both products are that generation's, and the weights are rounded to the
    type of `v` for the second, as in flash attention.
    """

@overload
def attention(
    q: _Scalar,
    k: _Operand,
    v: _Operand,
    mask: _Operand | None = None,
    causal: Causal = False,
    scale: SupportsFloat | None = None,
    *,
    softcap: SupportsFloat | None = None,
    grouped: bool = False,
    out: _Out | None = None,
    tensor_core: str | None = None,
) -> Any: ...
@overload
def attention(
    q: _Operand,
    k: _Operand,
    v: _Operand,
    mask: _Operand | None = None,
    causal: Causal = False,
    scale: SupportsFloat | None = None,
    *,
    softcap: SupportsFloat | None = None,
    grouped: bool = False,
    out: _Out | None = None,
    tensor_core: str | None = None,
) -> NDArray[Any]: ...
@overload
def bitcast(x: _Lanes, dtype: _Type, /, *, out: _Out | None = None) -> _Lanes:
    """Reads each lane's bits as another type of the same size."""

@overload
def bitcast(x: _Foreign, dtype: _Type, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def bitcast(x: _Scalar, dtype: _Type, /, *, out: _Out | None = None) -> Any: ...
@overload
def bitcast(x: _Operand, dtype: _Type, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def bitwise_and(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a & b`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def bitwise_and(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def bitwise_and(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def bitwise_and(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def bitwise_or(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a | b`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def bitwise_or(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def bitwise_or(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def bitwise_or(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def bitwise_xor(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a ^ b`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def bitwise_xor(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def bitwise_xor(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def bitwise_xor(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def broadcast_to(x: _Lanes, shape: int | Sequence[int]) -> _Lanes:
    """`x` repeated along new first axes and those of length 1. An array gives a read-only view.

    A tensor gives an expanded one.
    """

@overload
def broadcast_to(x: _Foreign, shape: int | Sequence[int]) -> _Foreign: ...
@overload
def broadcast_to(x: _Scalar, shape: int | Sequence[int]) -> Any: ...
@overload
def broadcast_to(x: _Operand, shape: int | Sequence[int]) -> NDArray[Any]: ...
@overload
def ceil(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The least whole number not below `x`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def ceil(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def ceil(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def ceil(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def clip(
    x: _Lanes,
    /,
    min: _Operand | None = None,
    max: _Operand | None = None,
    *,
    out: _Out | None = None,
) -> _Lanes:
    """`minimum(maximum(x, min), max)`. A bound of None is left out."""

@overload
def clip(
    x: _Foreign,
    /,
    min: _Operand | None = None,
    max: _Operand | None = None,
    *,
    out: _Out | None = None,
) -> _Foreign: ...
@overload
def clip(
    x: _Scalar,
    /,
    min: _Operand | None = None,
    max: _Operand | None = None,
    *,
    out: _Out | None = None,
) -> Any: ...
@overload
def clip(
    x: _Operand,
    /,
    min: _Operand | None = None,
    max: _Operand | None = None,
    *,
    out: _Out | None = None,
) -> NDArray[Any]: ...
def concat(
    parts: Iterable[Any],
    axis: int | None = 0,
    out: _Out | None = None,
    *,
    dtype: _Type | None = None,
) -> Any:
    """Arrays or tiles joined along `axis`, or fragments and scalars end to end. Types promote.

    With `axis=None` each part is flattened first. `out` and `dtype` are for arrays.
    """

@overload
def copy(x: _Foreign, *, out: _Out | None = None) -> _Foreign:
    """A new array in C order with the same bits, or those bits written to `out`."""

@overload
def copy(x: _Scalar, *, out: _Out | None = None) -> Any: ...
@overload
def copy(x: _Operand, *, out: _Out | None = None) -> NDArray[Any]: ...
def copyto(target: _Out, source: object) -> None:
    """Writes `source` to `target`, broadcasting it and casting it as `astype` does."""

@overload
def cos(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The cosine of `x` radians. In float32, rounded once from float64, alike on all targets.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def cos(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def cos(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def cos(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def cumsum(
    x: _Foreign,
    axis: int | None = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    *,
    accumulate: _Type | None = None,
    order: str = "chain",
) -> _Foreign:
    """The running sum along `axis`, or of all elements in C order, accumulated as `sum` is.

    With `order="chain"` each sum is the one before plus an element. `order="tree"` adds in pairs:
    its error grows with the logarithm of the length, and a long row is shared among threads.
    """

@overload
def cumsum(
    x: _Scalar,
    axis: int | None = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    *,
    accumulate: _Type | None = None,
    order: str = "chain",
) -> Any: ...
@overload
def cumsum(
    x: _Operand,
    axis: int | None = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    *,
    accumulate: _Type | None = None,
    order: str = "chain",
) -> NDArray[Any]: ...
def current_target() -> str:
    """The name of the target that a call on host arrays would run on now.

    In traced code it is the target being compiled for, and the function is traced for each.
    """

def debug() -> Scope:
    """In a `with` block, Python itself runs your kernels and programs, on real values.

    The bits are the same, and `print`, pdb and `assert` work. It raises at an access outside an
    unchecked array, a read of scratch that was never written, an index that wrapped, and a race
    between instances. Built-in ops stay compiled.
    """

@overload
def divide(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a / b`, rounded once.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def divide(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def divide(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def divide(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def dot(a: _Operand, b: _Operand, accum: _Operand = 0, *, lanes: int | None = None) -> Any:
    """The sum of `a[i] * b[i]` and `accum`, computed and returned in the type of `accum`.

    `half(0)` asks for a half accumulator and `float32(0)` for a float one. A Python number means
    float32, or the operands' type if that is wider.

    Fragments make one chain of `mac`s, i ascending. Arrays are summed in blocks of 64 chains, on
    all threads; `lanes=L` follows a hand-written loop of L chains instead. If either array
    is a matrix, the sums are `matmul`'s, and `accum` is added last.
    """

@overload
def dropout(
    x: _Foreign,
    p: Any,
    *,
    seed: Any = None,
    rescale: bool = True,
    out: _Out | None = None,
    counter: Value | int | None = None,
) -> _Foreign:
    """Zeroes each element with probability `p`, and with `rescale` divides the rest by `1 - p`.

    Which are dropped depends only on `p`, the seed and the index in C order, so the same call on
    a gradient is the backward pass. A seed of None draws a fresh one.

    With `counter=` and a `seed` it works on fragments, in traced code too. A lane with the
    counter i gets what element i of an array would. Give the first lane's counter, or one for each.
    """

@overload
def dropout(
    x: _Scalar,
    p: Any,
    *,
    seed: Any = None,
    rescale: bool = True,
    out: _Out | None = None,
    counter: Value | int | None = None,
) -> Any: ...
@overload
def dropout(
    x: _Operand,
    p: Any,
    *,
    seed: Any = None,
    rescale: bool = True,
    out: _Out | None = None,
    counter: Value | int | None = None,
) -> NDArray[Any]: ...
def empty(
    shape: int | Sequence[int],
    dtype: _Type = ...,
    *,
    like: _Operand | None = None,
    out: _Out | None = None,
) -> Any:
    """A new array in C order, with any values. It is a tensor, or on a GPU, if `like` is.

    If `out` is given it is returned instead, once it is seen to have this shape and type.
    """

@overload
def equal(
    a: _Lanes, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> _Lanes:
    """`a == b`. With `epsilon`, lanes that are apart by at most that much are equal too."""

@overload
def equal(
    a: _Foreign, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> _Foreign: ...
@overload
def equal(
    a: _Scalar, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> Any: ...
@overload
def equal(
    a: _Operand, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> NDArray[Any]: ...
@overload
def erf(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The error function. In float32, within 2 ulp and the same bits everywhere.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def erf(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def erf(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def erf(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def exp(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """e to the power `x`. In float32, within 2 ulp and the same bits everywhere.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def exp(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def exp(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def exp(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def exp2(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """2 to the power `x`. In float32, rounded once from float64, alike on all targets.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def exp2(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def exp2(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def exp2(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def expm1(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`exp(x) - 1`, accurate near 0. In float32, rounded once from float64, alike on all targets.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def expm1(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def expm1(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def expm1(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def export(
    function: Kernel | Program,
    /,
    *example_arguments: object,
    target: str | None = None,
    name: str | None = None,
    **constants: object,
) -> str:
    """A kernel or a program as the text of one header, which needs no other file and no Python.

    The arguments give the types, as in a call, and any other keywords are built in. `target` is a
    CPU target or an architecture such as "sm_80", which need not run here; the default is the
    current one. The entry is called `name`, or else as the function is.
    """

@overload
def floor(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The greatest whole number not above `x`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def floor(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def floor(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def floor(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def floor_divide(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a // b`, as in NumPy. Where `b` is 0, floats give `a / b` and integers 0.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def floor_divide(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def floor_divide(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def floor_divide(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def fma(a: _Lanes, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a*b + c`, rounded once. With a float32 `c`, halves are multiplied exactly."""

@overload
def fma(a: _Foreign, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def fma(a: _Scalar, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def fma(a: _Operand, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def fmax(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """The greater, ignoring NaN.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def fmax(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def fmax(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def fmax(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def fmin(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """The lesser, ignoring NaN.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def fmin(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def fmin(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def fmin(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def format(x: _Operand, spec: str = "") -> str:
    """The values of an array, fragment or scalar as text, or with "x" or "b" their bits.

    "x", "X" and "b" give every digit of the bit pattern, after a prefix if "#" comes first. Any
    other `spec` is Python's, such as ".3f", and formats each value. No element is left out.
    """

def full(
    shape: int | Sequence[int],
    fill_value: _Operand,
    dtype: _Type | None = None,
    *,
    like: _Operand | None = None,
) -> Any:
    """An array of `fill_value`, which broadcasts. It is a tensor, or on a GPU, if `like` is.

    With no `dtype`, Python numbers give half, and a NumPy scalar or an array keeps its type.
    """

def gather(
    table: _Operand | Memory,
    indices: _Operand,
    *,
    lanes: int | None = None,
    start: Value | np.integer[Any] | int = 0,
) -> Any:
    """Rows of a table with two axes, shaped `indices.shape + (C,)`.

    Indices in a fragment give a tile, and indices in an array an array. A negative index counts
    from the end, and one out of range is an IndexError. For a tile, `lanes` and `start` pick part
    of each row, with zeros past its ends. Without `lanes`, a program is compiled for each width.
    """

@overload
def gelu(x: _Lanes, /, *, approximate: str = "none", out: _Out | None = None) -> _Lanes:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate="tanh"` its tanh form.

    In float32 they are within 6 and 3 ulp.
    """

@overload
def gelu(x: _Foreign, /, *, approximate: str = "none", out: _Out | None = None) -> _Foreign: ...
@overload
def gelu(x: _Scalar, /, *, approximate: str = "none", out: _Out | None = None) -> Any: ...
@overload
def gelu(x: _Operand, /, *, approximate: str = "none", out: _Out | None = None) -> NDArray[Any]: ...
def get_include() -> str:
    """The folder that holds `simdfrag/array.hpp`, for `-I` or for CMake's `simdfrag_ROOT`."""

def get_num_threads() -> int:
    """The most threads a call uses: `SIMDFRAG_NUM_THREADS`, or the cores open to the process."""

@overload
def greater(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a > b`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def greater(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def greater(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def greater(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def greater_equal(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a >= b`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def greater_equal(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def greater_equal(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def greater_equal(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def interleave(*parts: Any) -> Any:
    """Lanes taken in turn from fragments of one length: a[0], b[0], a[1], b[1] and so on.

    Tiles interleave their columns.
    """

@overload
def invert(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`~x`; logical on bool.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def invert(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def invert(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def invert(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def isfinite(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """Whether `x` is neither NaN nor an infinity.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def isfinite(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def isfinite(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def isfinite(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def isinf(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """Whether `x` is an infinity.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def isinf(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def isinf(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def isinf(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def isnan(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """Whether `x` is NaN.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def isnan(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def isnan(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def isnan(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def kernel(function: Callable[..., Any]) -> Kernel:
    """Makes a function a kernel: traced once for each signature, and compiled to one fused loop.

    Call it on fragments for a fragment, or on arrays of any shape and stride, which broadcast.
    `out=` takes an array, or a tuple for several results, and may overlap the inputs. Scalars are
    run-time values; keyword-only arguments are fixed when tracing.
    """

@overload
def layer_norm(
    x: _Foreign,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    eps: float = 1e-05,
    *,
    out: _Out | None = None,
) -> _Foreign:
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axis, in float32 or wider."""

@overload
def layer_norm(
    x: _Scalar,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    eps: float = 1e-05,
    *,
    out: _Out | None = None,
) -> Any: ...
@overload
def layer_norm(
    x: _Operand,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    eps: float = 1e-05,
    *,
    out: _Out | None = None,
) -> NDArray[Any]: ...
@overload
def left_shift(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a << b`; 0 where `b` is negative or past the width.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def left_shift(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def left_shift(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def left_shift(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def less(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a < b`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def less(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def less(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def less(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def less_equal(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a <= b`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def less_equal(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def less_equal(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def less_equal(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def linear(
    x: _Foreign,
    w: _Operand | Packed,
    bias: _Operand | None = None,
    *,
    accumulate: _Type | None = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    tensor_core: str | None = None,
) -> _Foreign:
    """`x @ w.T + bias`, for weights of shape (outputs, inputs).

    The sums are `matmul`'s. The bias is added in the accumulator's type, before the one cast.
    """

@overload
def linear(
    x: _Scalar,
    w: _Operand | Packed,
    bias: _Operand | None = None,
    *,
    accumulate: _Type | None = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    tensor_core: str | None = None,
) -> Any: ...
@overload
def linear(
    x: _Operand,
    w: _Operand | Packed,
    bias: _Operand | None = None,
    *,
    accumulate: _Type | None = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    tensor_core: str | None = None,
) -> NDArray[Any]: ...
def load(path: str | os.PathLike[str], names: Iterable[str] | None = None) -> Any:
    """The array, or the dict of arrays, in a .npy, .npz or .safetensors file, or a sharded index.

    With `names`, it reads only those arrays, and gives a dict. It never unpickles. The arrays are
    on the host, writable, and in native byte order.
    """

@overload
def log(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The natural logarithm. In float32, within 2 ulp and the same bits everywhere.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def log(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def log(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def log(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def log1p(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`log(1 + x)`, accurate near 0. In float32, rounded once from float64, alike on all targets.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def log1p(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def log1p(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def log1p(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def log2(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The logarithm to base 2. In float32, rounded once from float64, alike on all targets.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def log2(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def log2(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def log2(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def log_softmax(x: _Foreign, axis: int = -1, *, out: _Out | None = None) -> _Foreign:
    """`x - logsumexp(x)` along `axis`, in float32 or wider, and accurate near 0 too."""

@overload
def log_softmax(x: _Scalar, axis: int = -1, *, out: _Out | None = None) -> Any: ...
@overload
def log_softmax(x: _Operand, axis: int = -1, *, out: _Out | None = None) -> NDArray[Any]: ...
def logsumexp(
    x: _Operand, axis: _Axes = None, *, keepdims: bool = False, out: _Out | None = None
) -> Any:
    """`log(sum(exp(x)))` over `axis`, in float32 or wider, with no overflow on the way."""

@overload
def mac(a: _Lanes, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a*b + c`, rounded once. With a float32 `c`, halves are multiplied exactly."""

@overload
def mac(a: _Foreign, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def mac(a: _Scalar, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def mac(a: _Operand, b: _Operand, c: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def mac_pairs(a: Value, b: Value, c: Value) -> Value:
    """In traced code, two `mac`s into float32 `c`, of the bfloat16 halves of uint32 `a` and `b`.

    The high halves come first. Subnormal operands and sums are taken as zeros of their sign. It is
    fast only where the target's `multiplies_pairs` is true.
    """

@overload
def mask_fill(x: _Lanes, mask: _Operand, value: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """The scalar `value` where `mask` is true and `x` elsewhere, in the type of `x`."""

@overload
def mask_fill(
    x: _Foreign, mask: _Operand, value: _Operand, /, *, out: _Out | None = None
) -> _Foreign: ...
@overload
def mask_fill(
    x: _Scalar, mask: _Operand, value: _Operand, /, *, out: _Out | None = None
) -> Any: ...
@overload
def mask_fill(
    x: _Operand, mask: _Operand, value: _Operand, /, *, out: _Out | None = None
) -> NDArray[Any]: ...
@overload
def mask_where(x: _Lanes, mask: _Operand, value: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`value` where `mask` is true and `x` elsewhere, in the type of `x`. All three broadcast."""

@overload
def mask_where(
    x: _Foreign, mask: _Operand, value: _Operand, /, *, out: _Out | None = None
) -> _Foreign: ...
@overload
def mask_where(
    x: _Scalar, mask: _Operand, value: _Operand, /, *, out: _Out | None = None
) -> Any: ...
@overload
def mask_where(
    x: _Operand, mask: _Operand, value: _Operand, /, *, out: _Out | None = None
) -> NDArray[Any]: ...
def matmul(
    a: _Operand | Packed,
    b: _Operand | Packed,
    *,
    accumulate: _Type | None = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    tensor_core: str | None = None,
) -> Any:
    """The matrix product, with NumPy's rules for batches and vectors.

    Each output is one chain of `mac`s from zero, k ascending, then one cast to `dtype`. Floats
    accumulate in float32 at least, unless `accumulate` names another type. With `tensor_core`,
    the chain is that generation's, in float32 or half.
    """

def max(
    x: _Operand,
    axis: _Axes = None,
    out: _Out | None = None,
    keepdims: bool = False,
    initial: _Operand | None = None,
) -> Any:
    """The greatest element over `axis`, or `initial` if that is greater or there is none.

        NaN is passed on, and -0 is below +0.


    A fragment or a tile folds by halves, in its own type.
    """

@overload
def maximum(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """The greater. NaN is passed on, and -0 is below +0.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def maximum(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def maximum(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def maximum(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def mean(
    x: _Operand,
    axis: _Axes = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    keepdims: bool = False,
) -> Any:
    """The mean over `axis`, computed in float32 or wider. The mean of nothing is NaN."""

def min(
    x: _Operand,
    axis: _Axes = None,
    out: _Out | None = None,
    keepdims: bool = False,
    initial: _Operand | None = None,
) -> Any:
    """The least element over `axis`, or `initial` if that is less or there is none.

        NaN is passed on, and -0 is below +0.


    A fragment or a tile folds by halves, in its own type.
    """

@overload
def minimum(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """The lesser. NaN is passed on, and -0 is below +0.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def minimum(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def minimum(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def minimum(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def mma(
    a: _Operand,
    b: _Operand,
    c: _Operand = 0,
    *,
    tensor_core: str | None = None,
    out: _Out | None = None,
) -> Any:
    """`a @ b + c`: each element of `c` takes one `mac` for each k, ascending, in c's type.

    It takes tiles, or arrays of the shapes (..., M, K), (..., K, N) and (..., M, N), whose batch
    axes broadcast. A scalar `c` fills the result; a Python number means float32, or int32 for
    integers. `tensor_core` names a generation of NVIDIA's, whose rounding then takes the place of
    `mac`'s: "volta", "turing", "ampere", "ada", "hopper" or "blackwell".
    """

@overload
def multiply(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a * b`, rounded once.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def multiply(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def multiply(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def multiply(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def negative(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`-x`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def negative(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def negative(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def negative(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def no_replay() -> None:
    """In an `@sf.op`, says that this call is not to be replayed: it has drawn a seed, say."""

def norm(
    x: _Operand,
    *,
    axis: _Axes = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    keepdims: bool = False,
) -> Any:
    """The Euclidean norm over `axis`, computed in float32 or wider."""

def normal(
    shape: int | Sequence[int],
    mean: Any = 0.0,
    std: Any = 1.0,
    *,
    seed: Any = None,
    dtype: _Type | None = ...,
    like: _Operand | None = None,
    counter: Value | int | None = None,
) -> Any:
    """Random values from a normal distribution, drawn in float64 and rounded once to `dtype`.

    A seed gives the same values everywhere, and None draws a fresh one. The result is a tensor,
    or on a GPU, if the array `like` is.

    With `counter=` and a `seed` it works on fragments, in traced code too. A lane with the
    counter i gets what element i of an array would. Give the first lane's counter, or one for each.
    """

@overload
def not_equal(
    a: _Lanes, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> _Lanes:
    """The opposite of `equal`."""

@overload
def not_equal(
    a: _Foreign, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> _Foreign: ...
@overload
def not_equal(
    a: _Scalar, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> Any: ...
@overload
def not_equal(
    a: _Operand, b: _Operand, /, *, epsilon: _Operand | None = None, out: _Out | None = None
) -> NDArray[Any]: ...
def num_programs(axis: int = 0) -> Value:
    """The length of an axis of the grid."""

def pack(w: _Operand | Packed, axis: int = -1) -> Packed:
    """A copy of a matrix, in its own type, laid out for `linear` and `matmul`. No bit changes.

    `axis` is the one that products will sum along: the last for `sf.linear(x, w)`, and 0 for
    `sf.matmul(x, w)`. A product along the other has the right bits too, but gains no speed.
    """

@overload
def pow(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a ** b`, within 1 ulp. A negative power of an integer is truncated toward zero."""

@overload
def pow(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def pow(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def pow(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def prod(
    x: _Operand,
    axis: _Axes = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    keepdims: bool = False,
    initial: _Operand | None = None,
    *,
    accumulate: _Type | None = None,
) -> Any:
    """The product over `axis`, accumulated in float32 or wider unless `accumulate` names a type.

        `initial` is the last factor, in that type.


    A fragment or a tile folds by halves, in its own type.
    """

def program_id(axis: int = 0) -> Value:
    """This instance's index along an axis of the grid."""

def range(
    start: int | np.integer | Value,
    stop: int | np.integer | Value | None = None,
    step: int | np.integer | Value = 1,
) -> Range:
    """A loop that is never unrolled, with the arguments of Python's `range`.

    Python's own gives the same if an argument is a run-time value. A run-time step of 0 makes no
    trips.
    """

@overload
def reciprocal(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`1 / x`, rounded once.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def reciprocal(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def reciprocal(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def reciprocal(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def relu(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`maximum(x, 0)`.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def relu(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def relu(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def relu(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def remainder(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a % b`, with the sign of `b`, rounded once. Where `b` is 0, floats give NaN and integers 0.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def remainder(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def remainder(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def remainder(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def repeat(x: _Foreign, repeats: _Operand, axis: int | Sequence[int] | None = None) -> _Foreign:
    """Each element `repeats` times along `axis`: one count for all, or one for each element.

    With no axis the result is flat. A tuple of axes takes one count for each axis, or one for all.
    """

@overload
def repeat(x: _Scalar, repeats: _Operand, axis: int | Sequence[int] | None = None) -> Any: ...
@overload
def repeat(
    x: _Operand, repeats: _Operand, axis: int | Sequence[int] | None = None
) -> NDArray[Any]: ...
@overload
def reshape(x: _Lanes, shape: int | Sequence[int]) -> _Lanes:
    """The same elements, in C order, in another shape, where one length may be -1.

    An array gives a view if its strides allow one, and else a copy.
    """

@overload
def reshape(x: _Foreign, shape: int | Sequence[int]) -> _Foreign: ...
@overload
def reshape(x: _Scalar, shape: int | Sequence[int]) -> Any: ...
@overload
def reshape(x: _Operand, shape: int | Sequence[int]) -> NDArray[Any]: ...
def result_type(*operands: object) -> np.dtype[Any]:
    """The element type that an op on these arrays, values, types and Python numbers computes in."""

@overload
def right_shift(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a >> b`; only the sign is left where `b` is negative or past the width.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def right_shift(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def right_shift(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def right_shift(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def rint(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The nearest whole number, ties to even.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def rint(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def rint(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def rint(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def rms_norm(
    x: _Foreign,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    eps: float = 1e-05,
    *,
    out: _Out | None = None,
) -> _Foreign:
    """`x / sqrt(mean(x * x) + eps) * weight + bias` over the last axis, in float32 or wider."""

@overload
def rms_norm(
    x: _Scalar,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    eps: float = 1e-05,
    *,
    out: _Out | None = None,
) -> Any: ...
@overload
def rms_norm(
    x: _Operand,
    weight: _Operand | None = None,
    bias: _Operand | None = None,
    eps: float = 1e-05,
    *,
    out: _Out | None = None,
) -> NDArray[Any]: ...
@overload
def rsqrt(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`1 / sqrt(x)`; -inf at -0. In float32, within 2 ulp and the same bits everywhere.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def rsqrt(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def rsqrt(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def rsqrt(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def save(
    path: str | os.PathLike[str], x: _Operand, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes an array, or a dict of them, as .npy, .npz or .safetensors, whole or not at all.

    The suffix names the format. Only .safetensors holds bfloat16, float8 and `metadata`, a dict of
    strings such as `{"format": "pt"}`.
    """

def scratch(dtype: _Type, shape: int | Sequence[int], *, zeroed: bool = True) -> Memory:
    """Memory that belongs to one instance of a program, with a shape fixed when tracing.

    It starts as zeros. With `zeroed=False` it starts with anything, so store before you load.
    """

def set_num_threads(count: int) -> None:
    """Limits each call to `count` threads, in the whole process. Results do not depend on it."""

@overload
def sigmoid(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`1 / (1 + exp(-x))`. In float32, within 2 ulp and the same bits everywhere.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def sigmoid(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def sigmoid(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def sigmoid(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def silu(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`x * sigmoid(x)`. In float32, within 3 ulp and the same bits everywhere.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def silu(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def silu(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def silu(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def sin(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The sine of `x` radians. In float32, rounded once from float64, alike on all targets.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def sin(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def sin(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def sin(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def softmax(
    x: _Foreign, axis: int = -1, *, mask: _Operand | None = None, out: _Out | None = None
) -> _Foreign:
    """`exp(x) / sum(exp(x))` along `axis`, in float32 or wider, over the places where `mask` is
    true. The others give 0, even if they are the whole row.
    """

@overload
def softmax(
    x: _Scalar, axis: int = -1, *, mask: _Operand | None = None, out: _Out | None = None
) -> Any: ...
@overload
def softmax(
    x: _Operand, axis: int = -1, *, mask: _Operand | None = None, out: _Out | None = None
) -> NDArray[Any]: ...
@overload
def sqrt(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The square root, rounded once.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def sqrt(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def sqrt(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def sqrt(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def std(
    x: _Operand,
    axis: _Axes = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    """The square root of `var`, taken before the result is narrowed."""

@overload
def subtract(a: _Lanes, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a - b`, rounded once.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def subtract(a: _Foreign, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def subtract(a: _Scalar, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def subtract(a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def sum(
    x: _Operand,
    axis: _Axes = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    keepdims: bool = False,
    initial: _Operand | None = None,
    *,
    accumulate: _Type | None = None,
) -> Any:
    """The sum over `axis`, accumulated in float32 or wider unless `accumulate` names a type.

        `initial` is added last, in that type.


    A fragment or a tile folds by halves, in its own type.
    """

def switch(cases: _Operand, choices: Sequence[Any], /, *, out: _Out | None = None) -> Any:
    """In each lane, `choices[case]`. Cases are integers, or bools, of which false picks the first.

    A case out of range is a ValueError. Traced code cannot raise, and there it picks the last.
    """

def tail_mask(count: int | np.integer | Value, lanes: int) -> Array:
    """A fragment of `lanes` bools, true for the lanes before `count`, which is any integer scalar.

    In a loop over `i`, `tail_mask(n - i, lanes)` marks the lanes that a load at `i` finds before
    `n`. It costs nothing on the trips where they all are.
    """

def take(x: _Operand, indices: _Operand, axis: int | None = None, out: _Out | None = None) -> Any:
    """The slices at `indices` along `axis`, or with no axis the elements, counted in C order.

    The axes of `indices` replace that axis. A negative index counts from the end, and one out of
    range is an IndexError, before anything is written. A device array takes host indices too.
    """

@overload
def tan(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The tangent of `x` radians. In float32, rounded once from float64, alike on all targets.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def tan(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def tan(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def tan(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
@overload
def tanh(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """The hyperbolic tangent. In float32, within 2 ulp and the same bits everywhere.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def tanh(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def tanh(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def tanh(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def target(name: str) -> Scope:
    """Runs the calls in a `with` block on one target. The choice is local to the thread or task.

    On "cuda", host arrays are copied to the GPU and back. Device arrays always run on their GPU.
    """

def targets() -> list[str]:
    """The CPU targets that run here, best first. "scalar" and "reference" are always last."""

@overload
def tile(x: _Foreign, reps: int | Sequence[int]) -> _Foreign:
    """`x` laid end to end `reps` times, with one count for each of the last axes."""

@overload
def tile(x: _Scalar, reps: int | Sequence[int]) -> Any: ...
@overload
def tile(x: _Operand, reps: int | Sequence[int]) -> NDArray[Any]: ...
@overload
def transpose(x: _Lanes, axes: Sequence[int] | None = None) -> _Lanes:
    """`x` with its axes in the order `axes`, or reversed. An array gives a view."""

@overload
def transpose(x: _Foreign, axes: Sequence[int] | None = None) -> _Foreign: ...
@overload
def transpose(x: _Scalar, axes: Sequence[int] | None = None) -> Any: ...
@overload
def transpose(x: _Operand, axes: Sequence[int] | None = None) -> NDArray[Any]: ...
@overload
def trunc(x: _Lanes, /, *, out: _Out | None = None) -> _Lanes:
    """`x` without its fraction.

    Works lane by lane. On arrays, `out=` takes the result.
    """

@overload
def trunc(x: _Foreign, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def trunc(x: _Scalar, /, *, out: _Out | None = None) -> Any: ...
@overload
def trunc(x: _Operand, /, *, out: _Out | None = None) -> NDArray[Any]: ...
def uniform(
    shape: int | Sequence[int],
    low: float = 0.0,
    high: float = 1.0,
    *,
    seed: Any = None,
    dtype: _Type | None = ...,
    like: _Operand | None = None,
    counter: Value | int | None = None,
) -> Any:
    """Random values that are at least `low` and always below `high`.

    Each value of `dtype` in that range is as likely as the gap above it is wide. A seed gives the
    same values everywhere, and None draws a fresh one. The result is a tensor, or on a GPU, if
    the array `like` is.

    With `counter=` and a `seed` it works on fragments, in traced code too. A lane with the
    counter i gets what element i of an array would. Give the first lane's counter, or one for each.
    """

def use_warps(warps: int) -> None:
    """As `@sf.program(warps=)`, for a number that depends on the program's keyword arguments.

    It holds for the whole program, wherever it stands. Of several, the greatest counts.
    """

def var(
    x: _Operand,
    axis: _Axes = None,
    dtype: _Type | None = None,
    out: _Out | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    """The variance over `axis`, in two passes in float32 or wider. It divides by `n - ddof`.

    `ddof` may be a fraction, and `correction` is another name for it.
    """

@overload
def where(mask: _Lanes, a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> _Lanes:
    """`a` in the lanes where the bool `mask` is true, and `b` in the others."""

@overload
def where(mask: _Foreign, a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> _Foreign: ...
@overload
def where(mask: _Scalar, a: _Operand, b: _Operand, /, *, out: _Out | None = None) -> Any: ...
@overload
def where(
    mask: _Operand, a: _Operand, b: _Operand, /, *, out: _Out | None = None
) -> NDArray[Any]: ...
def zeros(
    shape: int | Sequence[int], dtype: _Type | None = ..., *, like: _Operand | None = None
) -> Any:
    """An array of +0. It is a tensor, or on a GPU, if the array `like` is."""
