"""Where a C++ build finds the template library."""

from __future__ import annotations

from .sources import CSRC


def get_include() -> str:
    """The folder that holds `simdfrag/array.hpp`, for `-I` or for CMake's `simdfrag_ROOT`."""
    return str(CSRC)
