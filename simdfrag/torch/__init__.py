"""Unchanged PyTorch models: find the layer that breaks in half, mend it, run it reproducibly."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("simdfrag.torch needs PyTorch: pip install 'simdfrag[torch]'") from error

from .checking import check
from .invariance import UncoveredOpError, reproducible
from .tuning import TuneError, Tuning, tune

__all__ = ["TuneError", "Tuning", "UncoveredOpError", "check", "reproducible", "tune"]


def __dir__() -> list[str]:
    return __all__
