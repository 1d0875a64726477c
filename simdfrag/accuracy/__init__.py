"""How far a result is from float64."""

from .checking import check
from .report import Element, Report
from .ulps import assert_ulp, ulp_error

__all__ = ["Element", "Report", "assert_ulp", "check", "ulp_error"]
