"""`simdfrag export`: from a command line to a function, the types of its arguments and a header."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import re
import sys
from pathlib import Path

import numpy as np

from ..api.export import annotated, export
from ..io.atomic_write import atomic_write
from ..ir.dtypes import BOOL, BY_NAME, HALF
from ..ir.tensor_cores import GENERATIONS
from ..jit.kernel import Kernel
from ..jit.program import Program
from ..lang.fragments import from_array
from . import inputs, user_code

_TYPE = re.compile(
    r"(?:(\w+)=)?(?:(Array|Tile)\[(\w+)((?:, *\d+)+)\]|(\w+)(?:(\(\))|\[([\d, ]*)\])?)"
)
_TYPES = {**BY_NAME, "float16": HALF, "bool": BOOL}
_NUMBERS = {"float": 1.0, "int": 1, "bool": True}
_WORDS = {
    **_NUMBERS,
    "None": None,
    "True": True,
    "False": False,
    **{name: name for name in GENERATIONS},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("function", metavar="FILE.py:NAME", help="a kernel or a program; or MODULE:NAME")
    add("--target", help="a CPU target, or sm_60 and later (default: this machine's best)")
    add("--name", help="of the entry (default: the function's)")
    add("--input", nargs="+", action="extend", default=[], metavar="[PARAMETER=]EXAMPLE",
        help="an array such as half or float32[8,64], a fragment such as Array[half,8], a scalar "
        "such as float, int or half(), None, or what `check` takes. The default for a parameter "
        "is its own, a scalar if it is annotated float, int or bool, and else half")  # fmt: skip
    add("-o", "--output", type=Path, metavar="FILE.h", help="(default: standard output)")


def run(options: argparse.Namespace) -> int:
    place, name = user_code.split(options.function)
    given = [*map(_example, options.input)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))  # which is for the header
        module, path = user_code.load(stack, place)
        read = [p for p in (path, *(each.path for each in given)) if p]
        user_code.check_outputs([options.output] if options.output else [], read)
        function = user_code.find(module, place, name)
        is_traced = isinstance(function, Kernel | Program)  # or export says what it is
        args, keywords = inputs.bind(function, name, given, _default) if is_traced else ([], {})
        if taken := keywords.keys() & {"target", "name"}:
            raise ValueError(f"the keyword {taken.pop()} of {name} is also export's own; rename it")
        hint = " (--input gives the types and axes)" * isinstance(function, Program)
        with user_code.running(f"cannot export {name}{hint}", path):
            text = export(function, *args, target=options.target, name=options.name, **keywords)
    if options.output:
        with atomic_write(options.output) as file:
            file.write(text.encode())
    else:
        sys.stdout.write(text)
    return 0


def _example(text: str) -> inputs.Input:
    if not (match := _TYPE.fullmatch(text)):
        return inputs.parse(text)
    parameter, family, lane, lanes, word, is_scalar, shape = match.groups()
    if word in _WORDS and not is_scalar and shape is None:
        return inputs.Input(parameter, inputs.Given(_WORDS[word]))
    if (dtype := _TYPES.get(lane or word)) is None:
        return inputs.parse(text)
    sizes = [1] if (lanes or shape) is None else [*map(int, re.findall(r"\d+", lanes or shape))]
    array = np.broadcast_to(np.zeros((), dtype.numpy), sizes)
    value = from_array(array.copy()) if family else dtype.numpy.type(0) if is_scalar else array
    return inputs.Input(parameter, inputs.Given(value))


def _default(parameter: inspect.Parameter) -> object:
    return _NUMBERS.get(str(annotated(parameter)), np.zeros(1, np.float16))
