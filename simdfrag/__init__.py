"""SIMD fragments for half precision, with the same correctly rounded bits on every target."""

import importlib as _importlib
import typing as _typing

from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from numpy import (
    bool_,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from numpy import float16 as half

from .api.forms import gather
from .api.replayed import (
    all,
    any,
    argmax,
    argmin,
    astype,
    attention,
    concat,
    copy,
    cumsum,
    dot,
    dropout,
    full,
    layer_norm,
    linear,
    log_softmax,
    logsumexp,
    matmul,
    max,
    mean,
    min,
    norm,
    normal,
    prod,
    rms_norm,
    softmax,
    std,
    sum,
    tile,
    uniform,
    var,
    zeros,
)
from .api.shapes import broadcast_to, repeat, reshape, take, transpose
from .jit.composites import equal, mask_fill, mask_where, not_equal, switch
from .jit.kernel import Kernel, kernel
from .jit.program import Program, program
from .lang.arrange import interleave
from .lang.caller import TraceError
from .lang.control import Carry, num_programs, program_id, when
from .lang.control import loop as range
from .lang.fragments import Array, Tile
from .lang.fragments import named_class as _named_class
from .lang.math import (
    abs,
    add,
    bitcast,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    ceil,
    clip,
    cos,
    divide,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    floor_divide,
    fmax,
    fmin,
    gelu,
    greater,
    greater_equal,
    invert,
    isfinite,
    isinf,
    isnan,
    left_shift,
    less,
    less_equal,
    log,
    log1p,
    log2,
    mac,
    maximum,
    minimum,
    multiply,
    negative,
    pow,
    reciprocal,
    relu,
    remainder,
    right_shift,
    rint,
    rsqrt,
    sigmoid,
    silu,
    sin,
    sqrt,
    subtract,
    tan,
    tanh,
    trunc,
    where,
)
from .lang.math import mac as fma
from .lang.memory import Memory, scratch
from .lang.products import mma
from .runtime.compiler import CompileError
from .runtime.targets import current_target, target, targets
from .runtime.threads import get_num_threads, set_num_threads

if _typing.TYPE_CHECKING:
    from . import accuracy, cuda
else:
    _OTHER_NAMES = {
        "absolute": "abs", "bool": "bool_", "concatenate": "concat", "logical_and": "bitwise_and",
        "logical_not": "invert", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor",
        "power": "pow", "round": "rint",
    }  # fmt: skip

    def __dir__():
        return [*__all__, "__version__"]

    def __getattr__(name):
        """Imports `sf.accuracy` and `sf.cuda` on first use. Finds `Array[half, 2]` for pickle."""
        if name in ("accuracy", "cuda"):
            return _importlib.import_module(f".{name}", __name__)
        if found := _named_class(name):
            return found
        hint = f"; it is called {_OTHER_NAMES[name]}" if name in _OTHER_NAMES else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")


from .io.files import load, save
from .io.text import format
from .tensor.initialisers import arange

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Carry",
    "CompileError",
    "Kernel",
    "Memory",
    "Program",
    "Tile",
    "TraceError",
    "abs",
    "accuracy",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "astype",
    "attention",
    "bfloat16",
    "bitcast",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bool_",
    "broadcast_to",
    "ceil",
    "clip",
    "concat",
    "copy",
    "cos",
    "cuda",
    "cumsum",
    "current_target",
    "divide",
    "dot",
    "dropout",
    "equal",
    "erf",
    "exp",
    "exp2",
    "expm1",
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
    "norm",
    "normal",
    "not_equal",
    "num_programs",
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
    "take",
    "tan",
    "tanh",
    "target",
    "targets",
    "tile",
    "transpose",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uniform",
    "var",
    "when",
    "where",
    "zeros",
]
