"""`simdfrag check`: from a command line to a function, its inputs and a verdict."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import math
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy import Report, check
from ..accuracy.progress import shown
from ..accuracy.reports.wording import ulps
from ..interop.torch import is_module
from ..ir.dtypes import BY_NAME, FLOATS, as_dtype
from ..ir.tensor_cores import GENERATIONS
from ..jit.program import Program
from . import inputs, user_code

OUTSIDE_BOUND = 1


def _bound(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number, zero or more, not {text!r}")


def _grid(text: str) -> tuple[int, ...]:
    with contextlib.suppress(ValueError):
        sizes = tuple(map(int, text.split(",")))
        if len(sizes) <= 3 and min(sizes) > 0:
            return sizes
    raise argparse.ArgumentTypeError(f"expected one to three positive lengths, not {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("function", metavar="FILE.py:NAME",
        help="a kernel, a program, a function or a PyTorch module; or MODULE:NAME")  # fmt: skip
    add("--input", nargs="+", action="extend", required=True, metavar="[PARAMETER=]VALUE",
        help="a number, a .npy, .npz, .safetensors or .index.json FILE, or FILE:KEY; "
        "a file of named arrays fills the parameters of those names")  # fmt: skip
    add("--max-ulp", type=_bound, metavar="N",
        help="a bound on the largest error (default: 1, unless the next is given)")  # fmt: skip
    add("--max-normwise", type=_bound, metavar="X", help="a bound on the normwise error")
    add("--grid", type=_grid, metavar="X[,Y[,Z]]", help="the grid of a program")
    add("--dtype", choices=[dtype.name for dtype in FLOATS], metavar="TYPE",
        help="convert every float array to this: %(choices)s "
        "(default: float64 becomes half, or a module's type, and others stay)")  # fmt: skip
    add("--tensor-core", choices=[*GENERATIONS], metavar="NAME",
        help="pass this as the function's tensor_core=: %(choices)s")  # fmt: skip
    add("--reference", metavar="NAME",
        help="a function beside it that gives the truth from float64 inputs")  # fmt: skip
    add("--json", type=Path, metavar="FILE", help="write the report as JSON")
    add("--html", type=Path, metavar="FILE", help="write the report as one page")


def run(options: argparse.Namespace) -> int:
    place, name = user_code.split(options.function)
    given = [*map(inputs.parse, options.input)]
    if options.tensor_core:
        given.append(inputs.Input("tensor_core", options.tensor_core))
    with contextlib.ExitStack() as stack:
        module, path = user_code.load(stack, place)
        read = [p for p in (path, *(each.path for each in given)) if p]
        user_code.check_outputs([p for p in (options.json, options.html) if p], read)
        function = _find(module, place, name, options.grid)
        args, keywords = inputs.bind(
            function.forward if is_module(function) else function, name, given
        )
        _check_keywords(keywords, name)
        reference = options.reference and _find(module, place, options.reference, None)
        dtype = options.dtype and BY_NAME[options.dtype].numpy
        if options.dtype:
            args = [_for_narrowing(arg, dtype) for arg in args]
        if options.grid:
            function = function[options.grid]
        with user_code.running(f"cannot check {name}", path), shown(f"checking {name}") as progress:
            report = check(
                function, *args, reference=reference, dtype=dtype, progress=progress, **keywords
            )
    if not report.count:
        raise ValueError(f"{name} gave no elements to check on these inputs")
    verdicts = [*_verdicts(report, options.max_ulp, options.max_normwise)]
    print(report, "", *(text for text, _ in verdicts), sep="\n")
    if options.json:
        report.to_json(options.json)
    if options.html:
        report.to_html(options.html)
    return 0 if all(within for _, within in verdicts) else OUTSIDE_BOUND


def _verdicts(
    report: Report, max_ulp: float | None, max_normwise: float | None
) -> Iterator[tuple[str, bool]]:
    loss, largest, normwise = report.narrowing, report.max_ulp, report.normwise
    if loss and (loss.new_nans or loss.new_infs):  # the inputs do not fit their type
        largest = math.inf
    if largest == math.inf:
        normwise = math.inf
    max_ulp = 1 if max_ulp is None and max_normwise is None else max_ulp
    for name, error, bound in (
        (f"largest error, {ulps(largest)} ulp", largest, max_ulp),
        (f"normwise error, {normwise:.3g}", normwise, max_normwise),
    ):
        if bound is not None:
            side = "within" if error <= bound else "outside"
            yield f"The {name}, is {side} the bound of {bound:g}.", error <= bound


def _check_keywords(keywords: Iterable[str], name: str) -> None:
    own = inspect.signature(check).parameters
    if clash := [k for k in keywords if k in own and own[k].kind is own[k].KEYWORD_ONLY]:
        raise ValueError(f"cannot pass {clash[0]}= to {name}, since check has that option itself")


def _for_narrowing(value: Any, dtype: np.dtype[Any]) -> Any:
    """`check` narrows only float64, and it reports what that loses."""
    if isinstance(value, np.ndarray) and as_dtype(value.dtype).is_float and value.dtype != dtype:
        return value.astype(np.float64, copy=False)
    return value


def _find(module: types.ModuleType, place: str, name: str, grid: tuple[int, ...] | None) -> Any:
    function = user_code.find(module, place, name)
    if isinstance(function, Program) and not grid:
        raise ValueError(f"{name} is a program, so it needs --grid")
    if grid and not isinstance(function, Program):
        raise ValueError(f"--grid is for a program, and {name} is not one")
    return function
