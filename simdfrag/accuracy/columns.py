"""Where in its line an op stands: at its operator, or at the name of the function it calls."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import re
import warnings
from typing import TypeAlias

from ..ir.nodes import Location
from ..jit.converting.sources import parse
from .shadow.losses import Site

_ByEnd: TypeAlias = dict[tuple[int | None, int | None], list[ast.expr | ast.AugAssign]]
_BEFORE_OPERATOR = re.compile(r"(?:[\s)\\]|#.*)*")


def place_of(site: Site) -> tuple[Location, int | None]:
    """The line, which may be a later one of a long expression, and the column from 1."""
    file = site.loc.file
    if site.span is None:
        return Location(*site.loc), None
    (line, last_line, start, stop), lines = site.span, linecache.getlines(file)
    if last_line > len(lines):
        return Location(*site.loc), start + 1
    nodes = _by_end("".join(lines)).get((last_line, stop), [])
    exact = [n for n in nodes if (n.lineno, n.col_offset) == (line, start)]
    before: ast.expr | None = None
    match next(iter(exact or [n for n in nodes if isinstance(n, ast.Call)]), None):
        case ast.BinOp(left=before) | ast.Compare(left=before) | ast.AugAssign(target=before):
            line, start = before.end_lineno or line, before.end_col_offset or start
        case ast.Call(func=ast.Attribute(attr=name, end_lineno=int(line), end_col_offset=int(end))):
            start = end - len(name.encode())
    column = len(lines[line - 1].encode()[:start].decode(errors="ignore"))
    if before and (skipped := _BEFORE_OPERATOR.match("".join(lines[line - 1 :]), column)):
        text = skipped.string[: skipped.end()]
        line, column = line + text.count("\n"), len(text.rpartition("\n")[2])
    return Location(file, line), column + 1


@functools.lru_cache(8)
def _by_end(source: str) -> _ByEnd:
    nodes: _ByEnd = {}
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for node in ast.walk(parse(source)):
            if isinstance(node, ast.expr | ast.AugAssign):
                nodes.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
    return nodes
