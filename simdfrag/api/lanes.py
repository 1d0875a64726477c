"""What a tensor op does when it is given a fragment or a traced value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from ..lang.caller import TraceError
from ..lang.fragments import Fragment, from_array
from ..lang.memory import Memory
from ..lang.traced import Traced
from ..lang.value import MAX_LANES

Function = TypeVar("Function", bound=Callable[..., Any])


def on_arrays(op: Function) -> Function:
    """An op that has only a tensor form. A fragment stays a fragment, if the result can be one."""

    @functools.wraps(op)
    def call(*args: Any, **keywords: Any) -> Any:
        if any(isinstance(arg, Traced | Memory) for arg in args):
            raise TraceError(
                f"sf.{op.__name__} is a tensor op, which takes whole arrays and cannot be traced. "
                "Call it outside the kernel or program, or compose it from the lane-wise "
                "functions, sf.sum, sf.max, sf.dot and sf.mma"
            )
        result = op(*args, **keywords)
        if not (args and isinstance(args[0], Fragment) and type(result) is np.ndarray):
            return result
        is_out = any(result is given for given in (*args, *keywords.values()))
        fits = result.ndim <= 2 and 0 < result.size <= MAX_LANES
        return from_array(result) if fits and not is_out else result

    return cast(Function, call)
