"""`simdfrag check`: from a command line to a function, its inputs and a verdict."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import math
import os
import traceback
import types
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy import Report, check
from ..accuracy.progress import shown
from ..accuracy.reports.wording import ulps
from ..interop.torch import is_module
from ..io.contents import listed
from ..ir.dtypes import BY_NAME, FLOATS, as_dtype
from ..ir.tensor_cores import GENERATIONS
from ..jit.program import Program
from . import importing, inputs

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
    place, _, name = options.function.rpartition(":")
    if not place or not name:
        raise ValueError(f"expected FILE.py:NAME or MODULE:NAME, not {options.function!r}")
    name = unicodedata.normalize("NFKC", name)  # as Python does with the names in a file
    given = [*map(inputs.parse, options.input)]
    if options.tensor_core:
        given.append(inputs.Input("tensor_core", options.tensor_core))
    with contextlib.ExitStack() as stack:
        with _user_code(f"cannot run {place}", importing.source_of(place)):
            module = stack.enter_context(importing.imported(place))
        file = vars(module).get("__file__")
        path = Path(file) if file else None
        read = [p for p in (path, *(each.path for each in given)) if p]
        _check_outputs([p for p in (options.json, options.html) if p], read)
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
        with _user_code(f"cannot check {name}", path), shown(f"checking {name}") as progress:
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


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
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


def _check_keywords(keywords: Iterable[str], name: str) -> None:
    own = inspect.signature(check).parameters
    if clash := [k for k in keywords if k in own and own[k].kind is own[k].KEYWORD_ONLY]:
        raise ValueError(f"cannot pass {clash[0]}= to {name}, since check has that option itself")


def _for_narrowing(value: Any, dtype: np.dtype[Any]) -> Any:
    """`check` narrows only float64, and it reports what that loses."""
    if isinstance(value, np.ndarray) and as_dtype(value.dtype).is_float and value.dtype != dtype:
        return value.astype(np.float64, copy=False)
    return value


@contextlib.contextmanager
def _user_code(what: str, path: Path | None) -> Iterator[None]:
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


def _find(module: types.ModuleType, place: str, name: str, grid: tuple[int, ...] | None) -> Any:
    with _user_code(f"cannot get {name} from {place}", None):  # a module may have `__getattr__`
        found = hasattr(module, name)
    if not found:
        origins = {key: getattr(value, "__module__", "") for key, value in vars(module).items()}
        own = [key for key, origin in origins.items() if origin == module.__name__]
        raise ValueError(f"{place} has no {name!r}; it defines {listed(own)}")
    function = getattr(module, name)
    if not callable(function):
        raise ValueError(f"{name} in {place} is of type {type(function).__name__}, not a function")
    if isinstance(function, Program) and not grid:
        raise ValueError(f"{name} is a program, so it needs --grid")
    if grid and not isinstance(function, Program):
        raise ValueError(f"--grid is for a program, and {name} is not one")
    return function
