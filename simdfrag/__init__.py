"""SIMD fragments for half precision, with the same correctly rounded bits on every target."""

from numpy import float16 as half
from numpy import float32, float64

from . import accuracy
from .api.forms import dot
from .lang.caller import TraceError
from .lang.fragments import Array
from .lang.kernel import Kernel, kernel
from .lang.math import add, astype, mac, multiply, subtract
from .runtime.compiler import CompileError
from .runtime.targets import current_target, target, targets
from .runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CompileError",
    "Kernel",
    "TraceError",
    "accuracy",
    "add",
    "astype",
    "current_target",
    "dot",
    "float32",
    "float64",
    "get_num_threads",
    "half",
    "kernel",
    "mac",
    "multiply",
    "set_num_threads",
    "subtract",
    "target",
    "targets",
]
