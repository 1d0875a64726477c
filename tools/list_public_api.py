"""Writes tests/public_api.txt. Run `python tools/list_public_api.py`, and read the difference."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import simdfrag as sf
from simdfrag.cli import main as cli

RECORD = Path(__file__).resolve().parent.parent / "tests" / "public_api.txt"


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "simdfrag"


def public() -> Iterator[tuple[str, Any]]:
    """Each public name with its object. A field of a record comes with None."""
    for prefix, module in (("sf", sf), ("sf.accuracy", sf.accuracy), ("sf.cuda", sf.cuda)):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{prefix}.{name}", value
            if not (inspect.isclass(value) and _is_ours(value)):
                continue
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            members: dict[str, Any] = dict.fromkeys(field.name for field in fields)
            for base in filter(_is_ours, value.__mro__):
                members.update({own: getattr(value, own) for own in vars(base) if own[0] != "_"})
            for member in sorted(members):
                yield f"{prefix}.{name}.{member}", members[member]


def _default(value: Any) -> Any:
    """A default as it reads in any version of NumPy."""
    if isinstance(value, tuple):
        return tuple(map(_default, value))
    is_type = isinstance(value, np.dtype) or (inspect.isclass(value) and _is_scalar_type(value))
    return np.dtype(value).name if is_type else value


def _is_scalar_type(value: type) -> bool:
    return issubclass(value, np.generic)


def _parameters(value: Any) -> str:
    if not (inspect.isroutine(value) and _is_ours(value)):
        return ""
    bare = [
        parameter.replace(annotation=parameter.empty, default=_default(parameter.default))
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def _flags(parser: argparse.ArgumentParser, command: str) -> Iterator[str]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield f"{command} {name}"
                yield from _flags(inner, f"{command} {name}")
        elif action.dest != "help":
            yield f"{command} {' '.join(action.option_strings) or action.dest.upper()}"


def render() -> str:
    names = (name + _parameters(value) for name, value in public())
    return "".join(f"{line}\n" for line in (*names, *_flags(cli.parser(), "simdfrag")))


if __name__ == "__main__":
    RECORD.write_text(render())
