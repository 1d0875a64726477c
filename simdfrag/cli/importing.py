"""Imports the user's file or module, as Python would."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

ALIAS = "__simdfrag_check__"
"""The name of a script, and of a package whose own name is taken or cannot be imported."""

_INIT = "__init__.py"


def source_of(place: str) -> Path | None:
    """The file that `place` names, or None if it names a module."""
    is_name = all(map(str.isidentifier, place.split("."))) and not place.endswith(".py")
    if is_name and not os.path.isfile(place):
        return None
    return Path(place, _INIT) if os.path.isdir(place) else Path(place)


@contextlib.contextmanager
def imported(place: str) -> Iterator[ModuleType]:
    """The module. After the block, the search path and the user's modules are as they were."""
    search, known, path = sys.path[:], {*sys.modules}, source_of(place)
    first, last = Path.cwd(), []
    if path:
        path = _located(path)
        depth = _depth(path)
        first = path.parents[depth] if depth else path.resolve().parent
        # A script would find its neighbours, and `python -m` what is in the current folder.
        last = [path.parent, Path.cwd()]
    try:
        sys.path[:] = [str(first), *search, *map(str, last)]
        importlib.invalidate_caches()
        module = _import_file(path, depth) if path else importlib.import_module(place)
        if str(first) not in search and str(first) in sys.path:
            # What simdfrag has yet to import must not find a namesake of the user's.
            sys.path.remove(str(first))
            sys.path.append(str(first))
        yield module
    finally:
        _forget({*sys.modules} - known, [first, *last])
        sys.path[:] = search


def _located(path: Path) -> Path:
    """Its absolute path. A link is followed only if that leads into a package from outside one."""
    folder = path.parent.resolve() if ".." in path.parts else path.parent.absolute()
    real = path.resolve()
    leads_in = (real.parent / _INIT).is_file() and not (folder / _INIT).is_file()
    return real if leads_in else folder / path.name


def _depth(path: Path) -> int:
    """How many packages the file lies in. Those with no __init__.py show by relative imports."""
    depth = _reach(path)
    for level, folder in enumerate(path.parents):
        if (folder / _INIT).is_file() and (level < depth or folder.name.isidentifier()):
            depth = max(depth, level + max(1, _reach(folder / _INIT)))
        elif level >= depth:
            break
    return min(max(depth, path.name == _INIT), len(path.parents) - 1)


def _reach(path: Path) -> int:
    """The most dots that an import in the file starts with."""
    nodes = ast.walk(ast.parse(path.read_bytes(), path))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _import_file(path: Path, depth: int) -> ModuleType:
    if not depth:
        return _execute(ALIAS, path)
    top = path.parents[depth - 1]
    name = top.name if _imports_as_itself(top) else _execute(ALIAS, top / _INIT).__name__
    package = importlib.import_module(".".join([name, *path.parent.relative_to(top).parts]))
    if path.name == _INIT:
        return package
    name = f"{package.__name__}.{path.stem}"
    if path.stem.isidentifier() and _is_found_at(name, path):
        return importlib.import_module(name)
    return _execute(f"{package.__name__}.{ALIAS}", path)


def _imports_as_itself(folder: Path) -> bool:
    return folder.name.isidentifier() and _is_found_at(folder.name, folder)


def _is_found_at(name: str, place: Path) -> bool:
    """Whether importing `name` would give this file or folder, and not a namesake."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # one that is imported, and has no spec
        return False
    return place.resolve() in map(Path.resolve, _places(spec))


def _places(spec: importlib.machinery.ModuleSpec | None) -> list[Path]:
    """The folders of a package, or the file of another module."""
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [*map(Path, spec.submodule_search_locations)]
    return [Path(spec.origin)] if spec.origin else []


def _execute(name: str, path: Path) -> ModuleType:
    """Runs a file as a module, whatever its suffix. A package may lack its __init__.py."""
    spec = importlib.machinery.ModuleSpec(name, None, origin=str(path))
    if path.name == _INIT:
        spec.submodule_search_locations = [str(path.parent)]
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if path.name != _INIT or path.exists():
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _forget(names: set[str], folders: Sequence[Path]) -> None:
    """Drops those of the modules that came from one of the folders."""
    specs = {
        name: getattr(sys.modules[name], "__spec__", None) for name in names if "." not in name
    }
    own = {name for name, spec in specs.items() if any(p.parent in folders for p in _places(spec))}
    for name in names:
        if name.partition(".")[0] in (ALIAS, *own):
            del sys.modules[name]
