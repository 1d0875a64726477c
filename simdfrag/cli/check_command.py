"""`simdfrag check`: from a command line to a function, its inputs and a verdict."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import os
import sys
import time
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy import check
from ..accuracy.reports.wording import printable, ulps
from ..io.files import load
from ..ir.dtypes import BY_NAME, FLOATS, as_dtype
from ..jit.program import Program

OUTSIDE_BOUND = 1
QUIET_SECONDS = 1.0
"""A run shows its progress once it has taken this long."""
_MODULE = "__simdfrag_check__"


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
    add("function", metavar="FILE.py:NAME", help="a kernel, a program or a plain function")
    add("--input", nargs="+", action="extend", required=True, metavar="[PARAMETER=]VALUE",
        help="a number, a .npy, .npz or .safetensors FILE, or FILE:KEY; "
        "a file of named arrays fills the parameters of those names")  # fmt: skip
    add("--max-ulp", type=_bound, default=1.0, metavar="N", help="the bound (default: 1)")
    add("--grid", type=_grid, metavar="X[,Y[,Z]]", help="the grid of a program")
    add("--dtype", choices=[dtype.name for dtype in FLOATS], metavar="TYPE",
        help="convert every float array to this: %(choices)s "
        "(default: float64 becomes half, and others stay)")  # fmt: skip
    add("--json", type=Path, metavar="FILE", help="write the report as JSON")
    add("--html", type=Path, metavar="FILE", help="write the report as one page")


def run(options: argparse.Namespace) -> int:
    file, _, name = options.function.rpartition(":")
    if not file or not name:
        raise ValueError(f"expected FILE.py:NAME, not {options.function!r}")
    path, files = Path(file), _Files()
    given = [_read_input(text, files) for text in options.input]
    _check_outputs([p for p in (options.json, options.html) if p], [path, *files])
    with _imported(path) as module:
        function = _find(module, path, name, options.grid)
        args, keywords = _bind(function, name, given)
        dtype = options.dtype and BY_NAME[options.dtype].numpy
        if options.dtype:
            args = [_for_narrowing(arg, dtype) for arg in args]
        if options.grid:
            function = function[options.grid]
        with _user_code(f"cannot check {name}", path), _progress(name) as progress:
            report = check(function, *args, dtype=dtype, progress=progress, **keywords)
    if not report.count:
        raise ValueError(f"{name} gave no elements to check on these inputs")
    within = report.max_ulp <= options.max_ulp
    verdict = f"{'within' if within else 'outside'} the bound of {options.max_ulp:g}"
    print(f"{report}\n\nThe largest error, {ulps(report.max_ulp)} ulp, is {verdict}.")
    if options.json:
        report.to_json(options.json)
    if options.html:
        report.to_html(options.html)
    return 0 if within else OUTSIDE_BOUND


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


class _Files(dict[Path, Any]):
    """Each file's content, read once."""

    def __missing__(self, path: Path) -> Any:
        try:
            self[path] = load(path)
        except Exception as error:  # a damaged header can raise nearly anything
            if str(path) in str(error):
                raise ValueError(str(error)) from None
            raise ValueError(f"cannot load {path}: {type(error).__name__}: {error}") from None
        return self[path]


def _listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more or "none"


def _read_input(text: str, files: _Files) -> tuple[str | None, Any]:
    """The parameter that `text` names, if any, and a number, an array or a dict of arrays."""
    parameter, equals, rest = text.partition("=")
    if equals and parameter.isidentifier() and not os.path.exists(text):
        value = _read_value(rest, files)
        return parameter, _only(value, rest) if isinstance(value, dict) else value
    return None, _read_value(text, files)


def _read_value(text: str, files: _Files) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    # A path and a key can each hold a colon.
    for end in [len(text), *(i for i, c in enumerate(text) if c == ":")]:
        if os.path.isfile(text[:end]):
            break
    else:
        raise ValueError(f"the input {text!r} is not a number, and there is no such file")
    path, key = Path(text[:end]), text[end + 1 :]
    content = files[path]
    if end == len(text):
        return content
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds one array with no name, so leave out ':{key}'")
    if key not in content:
        raise ValueError(f"{path} has no array {key!r}; it has {_listed([*content])}")
    return content[key]


def _only(arrays: dict[str, Any], what: str) -> Any:
    if len(arrays) != 1:
        raise ValueError(f"{what} has the arrays {_listed([*arrays])}; choose one as FILE:KEY")
    return next(iter(arrays.values()))


def _bind(
    function: Callable[..., Any], name: str, given: Sequence[tuple[str | None, Any]]
) -> tuple[list[Any], dict[str, Any]]:
    """Inputs with a name go to that parameter. The others fill what is left, in order."""
    signature = inspect.signature(function)
    parameters = signature.parameters
    named: dict[str, Any] = {}
    unnamed = []
    for parameter, value in given:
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
        else:
            break
    try:
        bound = signature.bind(*args, *unnamed, **named)
    except TypeError as error:
        raise ValueError(f"the inputs do not fit {name}{signature}: {error}") from None
    own = inspect.signature(check).parameters
    if clash := [k for k in bound.kwargs if k in own and own[k].kind is own[k].KEYWORD_ONLY]:
        raise ValueError(f"cannot pass {clash[0]}= to {name}, since check has that option itself")
    return [*bound.args], bound.kwargs


def _for_narrowing(value: Any, dtype: np.dtype[Any]) -> Any:
    """`check` narrows only float64, and it reports what that loses."""
    if isinstance(value, np.ndarray) and as_dtype(value.dtype).is_float and value.dtype != dtype:
        return value.astype(np.float64, copy=False)
    return value


@contextlib.contextmanager
def _user_code(what: str, path: Path) -> Iterator[None]:
    """No failure here may exit with 0 or 1, which are verdicts."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.absolute())]
        where = f"{path}:{lines[-1]}: " if lines else ""
        raise ValueError(f"{what}: {where}{type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _imported(path: Path) -> Iterator[types.ModuleType]:
    """Runs the file as Python runs a script, beside its neighbours, but not as `__main__`."""
    source = path.read_bytes()
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path.absolute())
    search = sys.path[:]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with _user_code(f"cannot run {path}", path):
            exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
        yield module
    finally:
        sys.path[:] = search
        sys.modules.pop(_MODULE, None)


def _find(module: types.ModuleType, path: Path, name: str, grid: tuple[int, ...] | None) -> Any:
    names = vars(module)
    if name not in names:
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == _MODULE]
        raise ValueError(f"{path} has no {name!r}; it defines {_listed(own)}")
    function = names[name]
    if not callable(function):
        raise ValueError(f"{name} in {path} is of type {type(function).__name__}, not a function")
    if isinstance(function, Program) and not grid:
        raise ValueError(f"{name} is a program, so it needs --grid")
    if grid and not isinstance(function, Program):
        raise ValueError(f"--grid is for a program, and {name} is not one")
    return function


@contextlib.contextmanager
def _progress(name: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, or a line for each tenth in a log."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    label, start, tenths = f"checking {printable(name)}", time.monotonic(), -1
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(escape(label))

    def update(done: int, total: int) -> None:
        nonlocal tenths
        if time.monotonic() - start < QUIET_SECONDS or not total:
            return
        if console.is_interactive:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif done * 10 // total != tenths:
            tenths = done * 10 // total
            print(f"{label}: {done * 100 // total}% of {total:,} elements", file=sys.stderr)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
