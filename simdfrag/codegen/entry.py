"""Unpacking a generated function's arguments, which C and CUDA do alike."""

from __future__ import annotations

from ..ir.nodes import Function
from .abi import GRID_WORDS, tables_of
from .body import Body
from .lanes import table_name
from .layout import carrier
from .writer import Writer


def write_instance(function: Function, body: Body, declarator: str, *extra: str) -> int:
    """One instance of a program, as sf_program in csrc/abi.h. Returns its number of words."""
    values, out = body.values, body.out
    used = {arg for node in function.nodes() for arg in node.args}
    context = [
        "const int64_t *words",
        "const int64_t *id",
        "char *arena",
        "sf_fault *fault",
        *extra,
    ]
    with out.block(f"{declarator}({', '.join(context)})"):
        out.line(", ".join(f"(void){item.rpartition('*')[2]}" for item in context) + ";")
        word = GRID_WORDS
        for param in function.params:
            name = values.name(param)
            if param.op == "array":
                rank = param.attr
                fields, items = "char *data;", [f"(char *)(intptr_t)words[{word}]"]
                if rank:
                    fields += f" int64_t shape[{rank}], strides[{rank}];"
                    for first in (word + 1, word + 1 + rank):
                        items.append(f"{{{', '.join(f'words[{first + i}]' for i in range(rank))}}}")
                text = f"const struct {{ {fields} }} {name} = {{{', '.join(items)}}};"
                word += 1 + 2 * rank
            else:
                loaded = f"{values.primitive('load', param)}(words + {word})"
                text = f"const {values.type(param)} {name} = {loaded};"
                word += 1
            if param.op == "array" and body.grouping.is_long:
                values.places[param] = f"{text} (void){name};"
            elif param in used:
                out.line(text)
        word = name_tables(function, out, "(intptr_t)words", word)
        body.cut(context)
        body.block(function.body)
        out.line("return 0;")
    return word


def name_tables(function: Function, out: Writer, source: str, first: int) -> int:
    """Names the lookup tables, which start at `source[first]`. Returns where they end."""
    tables = tables_of(function)
    for i, (op, dtype) in enumerate(tables, first):
        pointer = f"const sf_{carrier(dtype)} *"
        out.line(f"{pointer}const {table_name(op, dtype)} = ({pointer}){source}[{i}];")
    return first + len(tables)
