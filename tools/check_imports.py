"""The rules on imports that `make lint` checks, besides the order of the layers.

Imports inside functions and under `TYPE_CHECKING` count as any other.
"""

from __future__ import annotations

import graphlib
import sys
from collections.abc import Iterator, Mapping, Set
from types import ModuleType

import grimp

import simdfrag
from simdfrag import core

Imports = Mapping[str, Set[str]]


def read_imports() -> Imports:
    graph = grimp.build_graph(simdfrag.__name__, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def circles(imports: Imports) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"an import circle: {' -> '.join(reversed(error.args[1]))}"


def private_imports(imports: Imports) -> Iterator[str]:
    """tensor/ may import only itself and core.py."""

    def is_tensor(module: str) -> bool:
        return module.split(".")[1:2] == ["tensor"]

    for module in sorted(filter(is_tensor, imports)):
        for other in sorted(imports[module]):
            if not is_tensor(other) and other != core.__name__:
                yield f"{module} imports {other}; tensor ops get only the names in {core.__name__}"


def private_names(offered: ModuleType) -> Iterator[str]:
    """core.py may hold only what a user has under the same name."""
    for name, value in vars(offered).items():
        is_public = name in simdfrag.__all__ and getattr(simdfrag, name) is value
        if not (is_public or name.startswith("__")):
            yield f"{offered.__name__}.{name} is not the public simdfrag.{name}"


if __name__ == "__main__":
    imports = read_imports()
    sys.exit("\n".join([*circles(imports), *private_imports(imports), *private_names(core)]) or 0)
