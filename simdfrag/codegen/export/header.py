"""What the headers for CPUs and GPUs have in common."""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Protocol

from ...ir.dtypes import DType
from ...ir.eval import reference
from ...ir.nodes import Location
from ..lanes import table_name
from ..layout import carrier
from ..writer import comment
from . import pruning
from .signature import Signature

_CODE = "sf_where_the_code_begins"


class Sources(Protocol):
    """csrc/, which this package does not read by itself."""

    def read(self, name: str) -> str:
        """One file."""

    def expand(self, text: str) -> str:
        """Through the C preprocessor, which keeps comments and knows no macro of its own."""


def spliced(sources: Sources, *headers: str, leaving_out: Sequence[str] = ()) -> str:
    """Their text, with that of the headers that they include in place, and no system header."""

    def included(match: re.Match[str]) -> str:
        name = match[1]
        skipped = name is None or name in ("compilers.h", *leaving_out)
        return "" if skipped else spliced(sources, name, leaving_out=leaving_out)

    text = "\n".join(pruning.without_comments(sources.read(name)) for name in headers)
    return re.sub(r'(?m)^#include (?:"(.*)"|<.*>)', included, text)


def with_primitives(sources: Sources, primitives: str, code: str, also_for: str = "") -> str:
    """`code`, after the primitives that it or `also_for` uses. It keeps compilers.h's macros."""
    expanded, _, code = sources.expand(f"{primitives}\n{_CODE}\n{code}").partition(_CODE)
    return f"{pruning.used(expanded, code + also_for)}\n{_indented(code)}"


def _indented(code: str) -> str:
    """The preprocessor does not keep the layout."""
    lines, depth = [], 0
    for line in filter(None, map(str.strip, code.splitlines())):
        bare = pruning.without_comments(line)
        lines.append("    " * (depth - line.startswith("}")) + line)
        depth += bare.count("{") - bare.count("}")
    return "".join(f"{line}\n" for line in lines)


def table_symbol(op: str, dtype: DType) -> str:
    return f"sf_{table_name(op, dtype)}"


def tables(used: Iterable[tuple[str, DType]], qualifiers: str) -> str:
    text = ""
    for op, dtype in used:
        entries = textwrap.fill(", ".join(map(str, reference.table(op, dtype).tolist())), 100)
        element = f"uint{carrier(dtype)[1:]}_t"
        text += f"{qualifiers} {element} {table_symbol(op, dtype)}[] = {{\n{entries}\n}};\n"
    return text


def fault_notes(faults: Sequence[Location]) -> list[str]:
    return [f"Fault {number}: {_place(loc)}" for number, loc in enumerate(faults, 1)]


def _place(loc: Location) -> str:
    return f"{loc.file.rpartition('/')[2]}:{loc.line}  {loc.text}".rstrip()


def refusal(condition: str, reason: str) -> str:
    return f'#if {condition}\n#error "{reason}"\n#endif\n'


def finished(signature: Signature, target: str, notes: Sequence[str], head: str, body: str) -> str:
    """Gives every name of ours in `body` the entry's as a prefix, so that headers cannot clash."""
    name = signature.name
    macros = dict.fromkeys(re.findall(r"(?m)^#define (\w+)", body))
    body += "".join(f"#undef {macro}\n" for macro in macros)
    pieces = re.split(r"(?s)(/\*.*?\*/)", body)
    pieces[::2] = (
        pruning.OURS.sub(lambda own: own[0] if own[0] == name else f"{name}_{own[0]}", piece)
        for piece in pieces[::2]
    )
    text = "\n".join([head, *signature.structs(), "", "".join(pieces)])
    # Two different headers for one name must clash, and not leave out the second in silence.
    guard = f"SIMDFRAG_EXPORT_{hashlib.sha256(text.encode()).hexdigest()[:16].upper()}"
    about = [
        f"{name}, {signature.form.value}, exported by simdfrag for {target}.",
        *signature.notes(),
        *notes,
    ]
    return "\n".join(
        [*map(comment, about), f"#ifndef {guard}", f"#define {guard}\n", text, "#endif\n"]
    )
