"""The functions that the build compiles into the extension, so that they need no compiler.

Each module here has `exercise(dtype)`, which makes small calls. Whatever those calls launch is
built in, and is later found by the fingerprint of its trace. Anything else still works: it is
compiled on first use.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator

from ...backends.collecting import collecting
from ...ir.dtypes import BFLOAT16, FLOAT32, HALF
from ...ir.nodes import Function
from ...targets import TargetSpec

TYPES = (HALF.numpy, BFLOAT16.numpy, FLOAT32.numpy)


def functions(target: TargetSpec) -> Iterator[Function]:
    """Those of one target, as they are traced with its schedules, so that compiling can begin."""
    seen: set[Function] = set()
    for module in pkgutil.iter_modules(__path__):
        for dtype in TYPES:
            with collecting(target) as launched:
                importlib.import_module(f"{__name__}.{module.name}").exercise(dtype)
            yield from dict.fromkeys(function for function in launched if function not in seen)
            seen.update(launched)
