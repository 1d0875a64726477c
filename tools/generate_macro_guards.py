"""Writes the two headers that keep the primitives' macros from those who include array.hpp."""

from __future__ import annotations

import re
from pathlib import Path

CSRC = Path(__file__).resolve().parent.parent / "csrc"
DETAIL = CSRC / "simdfrag" / "detail"
NOTICE = "// Generated: run `python tools/generate_macro_guards.py`.\n"


def macros() -> list[str]:
    """All that primitives.hpp may define, itself or through what it includes."""
    own = DETAIL / "primitives.hpp"
    paths = [own, *CSRC.glob("simd_*"), CSRC / "compilers.h", CSRC / "warp.h"]
    names = {name for p in paths for name in re.findall(r"(?m)^#define (\w+)", p.read_text())}
    return sorted(names - {"SIMDFRAG_DETAIL_PRIMITIVES_HPP"})


def render() -> dict[Path, str]:
    names = macros()
    push = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in names)
    pop = "".join(f'#pragma pop_macro("{name}")\n' for name in names)
    return {DETAIL / "push_macros.hpp": NOTICE + push, DETAIL / "pop_macros.hpp": NOTICE + pop}


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text)
