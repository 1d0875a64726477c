"""The functions that the build compiles into the extension, so that they need no compiler.

Each module here has `exercise(dtype)`, which makes small calls. Whatever those calls launch is
built in, and is later found by the fingerprint of its trace. Anything else still works: it is
compiled on first use.
"""

from __future__ import annotations

import importlib
import pkgutil

from ...backends.collecting import collecting
from ...ir.dtypes import BFLOAT16, FLOAT32, HALF
from ...ir.nodes import Function
from ...targets import TargetSpec

TYPES = (HALF.numpy, BFLOAT16.numpy, FLOAT32.numpy)


def functions(target: TargetSpec) -> list[Function]:
    """Those of one target, traced with its schedules."""
    with collecting(target) as launched:
        for module in pkgutil.iter_modules(__path__):
            for dtype in TYPES:
                importlib.import_module(f"{__name__}.{module.name}").exercise(dtype)
    return list(dict.fromkeys(launched))
