"""SIMD fragments for half precision, whose basic arithmetic has the same bits on every target."""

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

from .runtime.fp_mode import importing as _importing

with _importing():
    from . import core as _core
    from .api import ops as _ops
    from .api.ops import *  # noqa: F403
    from .core import *  # noqa: F403
    from .io.files import load, save
    from .io.text import format
    from .lang.fragments import named_class as _named_class
    from .moved import install as _forward_moved_modules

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
            with _importing():
                return _importlib.import_module(f".{name}", __name__)
        if found := _named_class(name):
            return found
        hint = f"; it is called {_OTHER_NAMES[name]}" if name in _OTHER_NAMES else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")


__version__ = "0.1.0"

_forward_moved_modules()

__all__ = [
    "accuracy", "bfloat16", "bool_", "cuda", "float8_e4m3fn", "float8_e5m2", "float16", "float32",
    "float64", "format", "half", "int8", "int16", "int32", "int64", "load", "save", "uint8",
    "uint16", "uint32", "uint64",
]  # fmt: skip
__all__ += _ops.__all__
__all__ += [name for name in vars(_core) if not name.startswith("_")]
__all__.sort()
