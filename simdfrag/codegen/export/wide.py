"""Keeps vectors that are wider than a register out of the signatures of functions.

GCC remarks on the ABI of such a function even if it is always inlined, and no pragma around it
stops that. So each becomes a macro.
"""

from __future__ import annotations

import re

_INLINED = r"static inline __attribute__\(\(always_inline, unused\)\) "
_FUNCTION = re.compile(rf"(?m)^{_INLINED}(\w+) (\w+) ?\(([^()]*)\)(;| \{{.*(?:\n    .*)*)")


def as_macros(text: str, wide: str) -> str:
    """`wide` is a pattern for those types. Each primitive has one `return`, at its end."""

    def macro(function: re.Match[str]) -> str:
        result, name, parameters, body = function.groups()
        declared = [*map(str.strip, parameters.split(","))]
        if not any(re.search(wide, x) for x in (result, *declared) if "*" not in x):
            return function[0]
        if body == ";":
            return ""
        # The arguments are taken first, since they may use the names of the parameters.
        places = [f"{name}_{i}" for i in range(len(declared))]
        taken = (re.sub(r"\w+$", f"{p}_ = {p};", d) for d, p in zip(declared, places, strict=True))
        named = (f"{d} = {p}_;" for d, p in zip(declared, places, strict=True))
        body = re.sub(r"(?s)\breturn (.*);\s*\}$", rf"({result})(\1); }}", body).replace(
            "\n", " \\\n"
        )
        steps = f"{' '.join(taken)} {' '.join(named)} ({body.strip()});"
        return f"#define {name}({', '.join(places)}) ({{ {steps} }})"

    return _FUNCTION.sub(macro, text)
