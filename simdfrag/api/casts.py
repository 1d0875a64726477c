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
from ..tensor.random.ops import round_stochastically


@replayed
def astype(
    x: Tensor | Value,
    dtype: DTypeLike,
    /,
    *,
    saturate: bool = False,
    rounding: str = "nearest",
    seed: int | None = None,
    out: Tensor | None = None,
) -> Any:
    if rounding == "nearest":
        if seed is not None:
            raise TypeError('seed= has no effect without rounding="stochastic"')
        return math.astype(x, dtype, saturate=saturate, out=out)
    if rounding != "stochastic":
        raise ValueError(f'rounding must be "nearest" or "stochastic", not {rounding!r}')
    if isinstance(x, Value | Memory):
        raise TypeError(
            'rounding="stochastic" is for whole arrays, outside kernels and programs: it draws by '
            "each element's index, which a fragment or a traced value does not have"
        )
    return round_stochastically(x, dtype, saturate, seed, out=out)


astype.__doc__ = f"""{inspect.getdoc(math.astype)}

On arrays of floats, `rounding="stochastic"` picks one of the two neighbours, each as likely as
it is near. A `seed` gives the same choices everywhere, and None draws a fresh one.
"""
