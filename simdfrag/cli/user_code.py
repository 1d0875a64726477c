"""Finds the function that a command line names, and reports what goes wrong in it."""

from __future__ import annotations

import contextlib
import os
import traceback
import types
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..io.contents import listed
from . import importing


def split(text: str) -> tuple[str, str]:
    """The file or the module, and the name in it."""
    place, _, name = text.rpartition(":")
    if not place or not name:
        raise ValueError(f"expected FILE.py:NAME or MODULE:NAME, not {text!r}")
    return place, unicodedata.normalize("NFKC", name)  # as Python does with the names in a file


def load(stack: contextlib.ExitStack, place: str) -> tuple[types.ModuleType, Path | None]:
    """The module, which lasts as long as the stack, and its file."""
    with running(f"cannot run {place}", importing.source_of(place)):
        module = stack.enter_context(importing.imported(place))
    file = vars(module).get("__file__")
    return module, Path(file) if file else None


def find(module: types.ModuleType, place: str, name: str) -> Any:
    with running(f"cannot get {name} from {place}", None):  # a module may have `__getattr__`
        found = hasattr(module, name)
    if not found:
        origins = {key: getattr(value, "__module__", "") for key, value in vars(module).items()}
        own = [key for key, origin in origins.items() if origin == module.__name__]
        raise ValueError(f"{place} has no {name!r}; it defines {listed(own)}")
    function = getattr(module, name)
    if not callable(function):
        raise ValueError(f"{name} in {place} is of type {type(function).__name__}, not a function")
    return function


@contextlib.contextmanager
def running(what: str, path: Path | None) -> Iterator[None]:
    """No failure here may exit with 0 or 1, which are verdicts."""
    try:
        yield
    except (Exception, SystemExit) as error:
        # The last line that ran in the file, or at the top of a module that was being imported.
        own = path and os.path.realpath(path)
        lines = [
            f"{os.path.relpath(frame.filename)}:{frame.lineno}: "
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.name == "<module>" or os.path.realpath(frame.filename) == own
        ]
        where = lines[-1] if lines else ""
        raise ValueError(f"{what}: {where}{type(error).__name__}: {error}") from error


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuses a slip before the run, which may be long, and before either file is written."""
    taken = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        real = Path(os.path.realpath(path))
        if str(real) in taken:
            raise ValueError(f"cannot write {path}: it is also an input or the other report")
        if not real.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {real.parent}")
        if real.exists() and not real.is_file():
            raise ValueError(f"cannot write {path}: it is not a regular file")
        if not all(os.access(p, os.W_OK) for p in (real, real.parent) if p.exists()):
            raise ValueError(f"cannot write {path}: permission denied")
        taken.add(str(real))
