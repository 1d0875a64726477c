"""Checks each option of `attention`, and gives it in the form that the program takes."""

from __future__ import annotations

import math
import numbers
from typing import Literal, SupportsFloat, TypeAlias, cast

import numpy as np

from ... import core as sf
from ..accumulators import DType

Causal: TypeAlias = bool | Literal["upper_left", "lower_right"]

_ORDER = "The order is (q, k, v, mask, causal, scale): there is no dropout_p, as PyTorch has"


def _kind(value: object) -> str:
    """NumPy's letter for the kind of a number or an array without axes, and "" for all else."""
    if isinstance(value, bool):
        return "b"
    if isinstance(value, numbers.Real):
        return "i" if isinstance(value, numbers.Integral) else "f"
    if getattr(value, "shape", None) != ():
        return ""
    return str(cast(sf.Tensor, value).dtype.kind).replace("V", "f")  # as ml_dtypes has its floats


def _is_flag(value: object) -> bool:
    return _kind(value) == "b" or (_kind(value) in ("i", "u") and value in (0, 1))


def _real(name: str, value: SupportsFloat, hint: str = "") -> float:
    if _kind(value) not in ("i", "u", "f"):
        raise TypeError(f"{name} must be one real number, not {value!r}{hint}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def checked_reach(causal: Causal | None, queries: int, keys: int) -> int:
    """Query i may see the keys up to i + this."""
    choices = 'causal must be False, True, "upper_left" or "lower_right"'
    if isinstance(causal, str):
        if causal not in ("upper_left", "lower_right"):
            raise ValueError(f"{choices}, not {causal!r}")
        return keys - queries if causal == "lower_right" else 0
    if causal is not None and not _is_flag(causal):
        raise TypeError(f"{choices}, not {causal!r}. {_ORDER}")
    return 0 if causal else keys


def checked_scale(scale: SupportsFloat | None, features: int) -> float:
    if scale is None:
        return 1 / math.sqrt(max(features, 1))
    return _real("scale", scale, f". {_ORDER}" if _kind(scale) == "b" else "")


def checked_softcap(softcap: SupportsFloat | None, wide: DType) -> np.generic:
    """0 stands for none."""
    if softcap is None:
        return cast(np.generic, wide.type(0))
    cap, limits = _real("softcap", softcap), np.finfo(wide)
    if cap <= 0:
        raise ValueError(f"softcap must be positive, not {softcap}; for no cap, pass None")
    if not float(limits.smallest_subnormal) <= cap <= float(limits.max):
        raise ValueError(f"softcap must be in the range of the {wide} scores, not {softcap}")
    return cast(np.generic, wide.type(cap))


def checked_grouped(grouped: bool) -> bool:
    if not _is_flag(grouped):
        raise TypeError(
            f"grouped must be True or False, not {grouped!r}; the groups follow from the shapes"
        )
    return bool(grouped)


def checked_mask(given: object, scores: tuple[int, ...]) -> sf.Tensor:
    """Bools or floats that broadcast to the shape of the scores."""
    if isinstance(given, str):
        raise TypeError(f"mask must be an array, not {given!r}; for that, pass causal=")
    # A number would shift every score alike, to no effect.
    if isinstance(given, float | np.generic) and _kind(given) == "f":
        raise TypeError(f"mask must be an array, not the number {given}; for a scale, pass scale=")
    mask = sf.asarray(given)
    if mask.dtype.kind in "iu":
        # Ones and zeros may be meant as flags, but a list such as [0, -1] can only be a bias.
        if not (isinstance(given, list | tuple) and np.min(given) < 0):
            raise TypeError(
                "mask must hold bools, where true keeps a key, or floats to add to the scores, "
                f"not {mask.dtype}; for ones and zeros, pass mask != 0"
            )
        mask = sf.asarray(given, np.float64)
    ends = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(own not in (1, full) for own, full in ends):
        raise ValueError(f"mask of shape {mask.shape} does not broadcast to {scores}")
    return mask
