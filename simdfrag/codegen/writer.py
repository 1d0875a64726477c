"""Indented source text, with the Python lines as comments."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

from ..ir.nodes import Location


def comment(text: str) -> str:
    """A C comment that no text can break out of."""
    printable = re.sub(r"[^ -~]|[\\?]", "_", text)
    return "/* " + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", printable) + " */"


class Writer:
    """Collects lines. Without `annotate`, no name or text of the user's gets into them."""

    def __init__(self, annotate: bool) -> None:
        self.annotate = annotate
        self._lines: list[str] = []
        self._ahead: list[str] = []
        self._depth = 0
        self._last: Location | None = None

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def note(self, text: str) -> None:
        if self.annotate:
            self.line(comment(text))

    def origin(self, loc: Location) -> None:
        """Names the Python line of the statements that follow, if it has changed."""
        if self.annotate and loc != self._last and loc.line:
            self._last = loc
            self.note(f"{os.path.basename(loc.file)}:{loc.line}  {loc.text}".rstrip())

    @contextlib.contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """What is written here goes ahead of the function that is being written."""
        outer = self._lines, self._depth, self._last
        self._lines, self._depth, self._last = [], 0, None
        yield
        self._ahead += [*self._lines, ""]
        self._lines, self._depth, self._last = outer

    def text(self) -> str:
        return "\n".join(self._ahead + self._lines) + "\n"
