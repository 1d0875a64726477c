"""`astype`, which is a lane-wise op or a tensor op according to how it rounds."""

from __future__ import annotations

import inspect
from typing import Any

from numpy.typing import DTypeLike

from ..backends.base import Tensor
from ..lang import math
from ..lang.memory import Memory
from ..lang.value import Value
from ..replay.cache import replayed
from ..tensor.random import lanes
from ..tensor.random.ops import round_stochastically
from .random import COUNTER, as_lanes, check_fragment_form


@replayed
def astype(
    x: Tensor | Value,
    dtype: DTypeLike,
    /,
    *,
    saturate: bool = False,
    rounding: str = "nearest",
    seed: Any = None,
    out: Tensor | None = None,
    counter: Value | int | None = None,
) -> Any:
    if rounding == "nearest":
        if seed is not None or counter is not None:
            raise TypeError('seed= and counter= have no effect without rounding="stochastic"')
        return math.astype(x, dtype, saturate=saturate, out=out)
    if rounding != "stochastic":
        raise ValueError(f'rounding must be "nearest" or "stochastic", not {rounding!r}')
    if counter is not None:
        check_fragment_form("astype", "out", out)
        return lanes.round_stochastically(as_lanes(x), dtype, saturate, seed, counter)
    if isinstance(x, Value | Memory):
        raise TypeError(
            'rounding="stochastic" draws by the index of each element in a whole array. For a '
            "fragment, give seed= and counter=, the index of its first lane"
        )
    return round_stochastically(x, dtype, saturate, seed, out=out)


astype.__doc__ = f"""{inspect.getdoc(math.astype)}

On floats, `rounding="stochastic"` picks one of the two neighbours, each as likely as
it is near. A `seed` gives the same choices everywhere, and None draws a fresh one.{COUNTER}"""
