"""How far a result is from float64, which line is to blame, and what would mend it."""

from .checking import check
from .report import Report
from .results import Element, Errors, Finding
from .tuned import TunedKernel, TuneError
from .tuning import tune
from .ulps import assert_ulp, ulp_error

__all__ = [
    "Element",
    "Errors",
    "Finding",
    "Report",
    "TuneError",
    "TunedKernel",
    "assert_ulp",
    "check",
    "tune",
    "ulp_error",
]
