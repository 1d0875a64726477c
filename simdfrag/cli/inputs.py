"""The `--input`s of a command, and the parameters that they go to."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..io.contents import LONE_NAME, listed
from ..io.files import load, opened
from ..ir.dtypes import NDArray

Default: TypeAlias = Callable[[inspect.Parameter], object]
"""The value for a positional parameter that has neither an input nor a default of its own."""


class Stored(NamedTuple):
    """An array that has not been read yet."""

    path: Path
    key: str


class Given(NamedTuple):
    """A value that is in no file."""

    value: object


class Input(NamedTuple):
    parameter: str | None
    value: float | str | Given | Stored | dict[str, Stored]
    path: Path | None = None


def parse(text: str) -> Input:
    """Reads no more of a file than the names in it."""
    parameter, equals, rest = text.partition("=")
    if equals and parameter.isidentifier() and not os.path.exists(text):
        _, value, path = _parse_value(rest)
        return Input(parameter, _only(value, rest) if isinstance(value, dict) else value, path)
    return _parse_value(text)


def _parse_value(text: str) -> Input:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return Input(None, number(text))
    # A path and a key can each hold a colon.
    for end in [len(text), *(i for i, c in enumerate(text) if c == ":")]:
        if os.path.isfile(text[:end]):
            break
    else:
        raise ValueError(f"the input {text!r} is not a number, and there is no such file")
    path, key = Path(text[:end]), text[end + 1 :]
    with reading(path), opened(path) as contents:
        arrays = {name: Stored(path, name) for name in contents.names}
    if end == len(text):
        return Input(None, arrays[LONE_NAME] if contents.lone else arrays, path)
    if contents.lone:
        raise ValueError(f"{path} holds one array with no name, so leave out ':{key}'")
    if key not in arrays:
        raise ValueError(f"{path} has no array {key!r}; it has {listed([*arrays])}")
    return Input(None, arrays[key], path)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong is bad input: an uncaught error would exit with 1, which is a verdict."""
    try:
        yield
    except Exception as error:
        if str(path) in str(error):
            raise ValueError(str(error)) from None
        raise ValueError(f"cannot load {path}: {type(error).__name__}: {error}") from None


def _only(arrays: dict[str, Stored], what: str) -> Stored:
    if len(arrays) != 1:
        raise ValueError(f"{what} has the arrays {listed([*arrays])}; choose one as FILE:KEY")
    return next(iter(arrays.values()))


def bind(
    function: Callable[..., object],
    name: str,
    given: Sequence[Input],
    default: Default | None = None,
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments and keywords of the call. Only the arrays among them are read, once each."""
    bound = _assign(inspect.signature(function), name, given, default)
    arrays: dict[Stored, NDArray] = {}

    def read(value: object) -> object:
        if isinstance(value, Given):
            return value.value
        if not isinstance(value, Stored):
            return value
        if value not in arrays:
            with reading(value.path):
                arrays[value] = load(value.path, [value.key])[value.key]
        return arrays[value]

    return [*map(read, bound.args)], {key: read(value) for key, value in bound.kwargs.items()}


def _assign(
    signature: inspect.Signature, name: str, given: Sequence[Input], default: Default | None
) -> inspect.BoundArguments:
    """Inputs with a name go to that parameter. The others fill what is left, in order."""
    parameters = signature.parameters
    named: dict[str, object] = {}
    unnamed = []
    for parameter, value, _ in given:
        found = {parameter: value} if parameter else {}
        if isinstance(value, dict):
            found = {key: array for key, array in value.items() if key in parameters}
            if not found:
                value = _only(value, f"a file that names no parameter of {name}{signature}")
        if twice := found.keys() & named.keys():
            raise ValueError(f"the parameter {min(twice)} of {name} is given twice")
        named |= found
        if not found:
            unnamed.append(value)
    args = []
    for p in parameters.values():
        if p.kind > p.POSITIONAL_OR_KEYWORD:
            break
        if p.name in named or unnamed:
            args.append(named.pop(p.name) if p.name in named else unnamed.pop(0))
        elif default:
            args.append(default(p) if p.default is p.empty else p.default)
        else:
            break
    try:
        return signature.bind(*args, *unnamed, **named)
    except TypeError as error:
        raise ValueError(f"the inputs do not fit {name}{signature}: {error}") from None
