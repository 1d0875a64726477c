"""How far a result is from float64, which line is to blame, and what would mend it."""

from .checking import check
from .report import Report
from .results import Element, Errors, Finding
from .ulps import assert_ulp, ulp_error

__all__ = ["Element", "Errors", "Finding", "Report", "assert_ulp", "check", "ulp_error"]
