"""How far a result is from float64, which line is to blame, and what would mend it."""

from .checking import check
from .comparing import Comparison, compare
from .reports.report import Report
from .reports.results import Element, Errors, Finding, Layer, Untracked
from .sweeps.sweeping import Sweep, sweep
from .tuner.limits import Limit
from .tuner.tuned import Edit, Measurement, TunedKernel, TunedProgram, TuneError
from .tuner.tuning import tune
from .ulps import assert_ulp, ulp_error

__all__ = [
    "Comparison",
    "Edit",
    "Element",
    "Errors",
    "Finding",
    "Layer",
    "Limit",
    "Measurement",
    "Report",
    "Sweep",
    "TuneError",
    "TunedKernel",
    "TunedProgram",
    "Untracked",
    "assert_ulp",
    "check",
    "compare",
    "sweep",
    "tune",
    "ulp_error",
]


def __dir__() -> list[str]:
    return __all__
