"""A function as text: for people to read, and to recognise it by."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence

from .nodes import EACH, Access, Function, Node


def dump(function: Function) -> str:
    """One line a node, with the Python file and line that made it."""
    return "\n".join(_lines(function, exact=False)) + "\n"


def fingerprint(function: Function) -> str:
    """The same for two functions that compute the same way, whatever their names and lines."""
    return hashlib.sha256("\n".join(_lines(function, exact=True)).encode()).hexdigest()[:32]


def _lines(function: Function, exact: bool) -> Iterator[str]:
    names = {node: f"%{i}" for i, node in enumerate([*function.params, *function.nodes()])}

    def block(nodes: Sequence[Node], indent: str) -> Iterator[str]:
        for node in nodes:
            operands = ", ".join([*(names[arg] for arg in node.args), *_attribute(node, exact)])
            line = f"{node.op}({operands})"
            if node.op == "loop":
                line = f"for {names[node]} in {line}:"
            elif node.op == "block":
                line = f"block {names[node]}:"
            elif node.op == "if":
                line = f"if {operands}:"
            elif node.kind.gives_value:
                line = f"{names[node]}: {_type(node)} = {line}"
            line = indent + line
            where = f"{os.path.basename(node.loc.file)}:{node.loc.line}"
            yield line if exact else f"{line:<60} # {where}"
            for position, inner in enumerate(node.blocks):
                if position and inner:
                    yield f"{indent}else:"
                yield from block(inner, indent + "    ")

    params = ", ".join(f"{names[param]}: {_type(param)}" for param in function.params)
    yield f"def {'' if exact else function.name}({params}):"
    yield from block(function.body, "    ")
    if function.results:
        yield "    return " + ", ".join(names[result] for result in function.results)


def _type(node: Node) -> str:
    if node.op == "array":
        return f"{node.dtype} array of rank {node.attr}"
    sizes = ", ".join(":" if size == EACH else str(size) for size in node.shape)
    return f"{node.dtype}[{sizes}]" if sizes else node.dtype.name


def _attribute(node: Node, exact: bool) -> list[str]:
    if node.attr is None or node.attr is False:
        return []
    if exact:
        return [repr(node.attr)]
    if node.op in ("const", "permute"):
        items = node.attr if node.op == "permute" else node.constant.ravel().tolist()
        text = " ".join(map(str, items[:8])) + (" ..." if len(items) > 8 else "")
        return [f"[{text}]" if node.shape else text]
    if node.attr is True:
        return ["saturate" if node.op == "cast" else "endless"]
    return [node.attr.value if isinstance(node.attr, Access) else str(node.attr)]
