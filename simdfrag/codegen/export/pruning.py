"""Keeps, of the expanded primitives, those that some code uses.

This reads only csrc/, whose every name has one of a few prefixes.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

OURS = re.compile(r"\b(?:sf[vw]?|SFV?|avx2|avx512|neon|ptx)_\w+")

_STRING = r'"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(rf"{_STRING}|^#[^\n]*|[{{}}();]", re.MULTILINE)
_TYPE = re.compile(r"\s*(template\s*<[^{;]*?>\s*)?(typedef|struct|union|using)\b")


def without_comments(text: str) -> str:
    return re.sub(r"(?s)/\*.*?\*/", "", text)


def _definitions(text: str) -> Iterator[str]:
    """The declarations at the top level."""
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "{(") - (token[0] in "})")
        ends_function = token[0] == "}" and not _TYPE.match(text, start)
        if not depth and (token[0] == ";" or ends_function):
            yield text[start : token.end()].strip()
            start = token.end()


def _name(definition: str) -> str | None:
    """What it declares."""
    head = re.sub(
        r"__attribute__\s*\(\(.*?\)\)(?=[\s;])|^template\s*<.*?>", "", definition, count=2
    )
    if head.startswith("typedef"):
        names = OURS.findall(head)[-1:]
    elif _TYPE.match(head):
        names = OURS.findall(head)[:1]
    else:
        names = OURS.findall(head.partition("(")[0])[-1:]
    return names[0] if names and not head.startswith("namespace") else None


def used(primitives: str, code: str) -> str:
    """The definitions that `code` needs, in their order."""
    definitions = [(_name(text), text) for text in _definitions(primitives)]
    by_name: dict[str | None, list[str]] = {}
    for name, text in definitions:
        by_name.setdefault(name, []).append(text)
    needed: set[str] = set()
    pending = [without_comments(code)]
    while pending:
        new = {*OURS.findall(pending.pop())} - needed
        needed |= new
        pending += (text for name in new for text in by_name.get(name, ()))
    return "".join(f"{_tidy(text)}\n" for name, text in definitions if name in needed)


def _tidy(definition: str) -> str:
    """A macro leaves its function on one line, or on several with odd gaps."""
    lines = (" ".join(line.split()) for line in definition.splitlines() if line.strip())
    return textwrap.indent("\n".join(lines), "    ").lstrip()


def blocks_used(header: str, code: str) -> str:
    """Of a header that is not to be expanded, the paragraphs that define a name in `code`."""
    paragraphs = [text.strip() for text in without_comments(header).split("\n\n")]
    names = {*OURS.findall(code)}
    return "".join(
        f"{text}\n" for text in paragraphs if names & {*re.findall(r"#define (\w+)", text)}
    )
