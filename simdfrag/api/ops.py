"""Every public function that is a tensor op, or has one as its form for arrays."""

from __future__ import annotations

from ..tensor.attention.ops import attention
from ..tensor.indexing import repeat
from ..tensor.initialisers import arange, full, zeros
from ..tensor.logsumexp import log_softmax, logsumexp
from ..tensor.matmul.packed import Packed, pack
from ..tensor.normalize import layer_norm, rms_norm
from ..tensor.reduce.ops import mean, norm, std, var
from ..tensor.rows import Row
from ..tensor.shapes import copy, tile
from ..tensor.softmax import softmax
from .casts import astype
from .export import export
from .forms import (
    all,
    any,
    argmax,
    argmin,
    concat,
    cumsum,
    dot,
    gather,
    launch_rows,
    max,
    min,
    prod,
    sum,
)
from .lookups import take
from .products import linear, matmul
from .random import dropout, normal, uniform

__all__ = [
    "Packed", "Row", "all", "any", "arange", "argmax", "argmin", "astype", "attention", "concat",
    "copy", "cumsum", "dot", "dropout", "export", "full", "gather", "launch_rows", "layer_norm",
    "linear", "log_softmax", "logsumexp", "matmul", "max", "mean", "min", "norm", "normal", "pack",
    "prod", "repeat", "rms_norm", "softmax", "std", "sum", "take", "tile", "uniform", "var",
    "zeros",
]  # fmt: skip

# A pickle then holds the public name, which outlives any move of the code.
for _name in __all__:
    if _name not in ("Packed", "Row"):  # `inspect` finds the source of a class by its module
        globals()[_name].__module__ = "simdfrag"
