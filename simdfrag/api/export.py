"""`sf.export`: a kernel or a program as a header for C, C++ or CUDA."""

from __future__ import annotations

import functools
import inspect
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..backends.choice import current_target
from ..jit.kernel import Kernel
from ..jit.program import Program
from ..jit.source import target_named
from ..lang.fragments import Fragment
from ..runtime import compiler
from ..runtime.dynamo import untraced
from ..runtime.fp_mode import default_arithmetic
from ..runtime.sources import CSRC
from ..targets import REFERENCE, TargetSpec

if TYPE_CHECKING:
    from ..codegen.export.signature import Signature


class _Sources:
    def read(self, name: str) -> str:
        return (CSRC / name).read_text()

    def expand(self, text: str) -> str:
        if (command := compiler.find()) is None:
            raise compiler.CompileError("export needs a C preprocessor: set CC to GCC or Clang")
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "expanded")
            options = ["-E", "-C", "-P", "-undef", "-nostdinc", "-ffreestanding", "-w"]
            compiler.run(command, text, output, options)
            return output.read_text()


@untraced
def export(
    function: Kernel | Program,
    /,
    *example_arguments: object,
    target: str | None = None,
    name: str | None = None,
    **constants: object,
) -> str:
    """A kernel or a program as the text of one header, which needs no other file and no Python.

    The arguments give the types, as in a call, and any other keywords are built in. `target` is a
    CPU target or an architecture such as "sm_80", which need not run here; the default is the
    current one. The entry is called `name`, or else as the function is.
    """
    from ..codegen.export import cpu, cuda, names

    _check_exportable(function)
    entry = names.check_entry(function.__name__ if name is None else name)
    target = current_target() if target is None else target
    record = target_named("scalar" if target == REFERENCE.name else target)
    signature = _signature(function, entry, example_arguments, constants, record)
    with default_arithmetic():
        return (cuda.write if record.is_gpu else cpu.write)(signature, record, _Sources())


def _check_exportable(function: Callable[..., object]) -> None:
    if isinstance(function, Kernel | Program):
        return
    if isinstance(function, functools.partial):
        raise TypeError("export takes a program without its grid, which the entry is given")
    if not callable(function):
        raise TypeError(f"export takes a kernel or a program, not {type(function).__name__}")
    raise TypeError(
        f"{getattr(function, '__name__', function)} is not an @sf.kernel or an @sf.program, which "
        "are all that can be exported. A tensor op or a plain function is Python, which allocates "
        "and chooses launches by shape. Export its programs, or wrap lane-wise math in a kernel"
    )


def _signature(
    function: Kernel | Program,
    entry: str,
    args: Sequence[object],
    constants: dict[str, object],
    target: TargetSpec,
) -> Signature:
    from ..codegen.export import signature

    args, constants = function._bind(args, constants)
    named = [*zip(_parameters(function), args, strict=False)]
    # C would truncate 0.5 for a float whose example happens to be 1.
    args = [float(x) if type(x) is int and annotated(p) == "float" else x for p, x in named]
    given = [parameter.name for parameter, arg in named if arg is not None]
    if isinstance(function, Program):
        traced = function._specialize_bound(args, constants, target=target)[0]
        lengths = dict(traced.lengths)
        for number, arg in enumerate(arg for arg in args if arg is not None):
            if isinstance(arg, Fragment):
                lengths |= {(number, axis): length for axis, length in enumerate(arg.shape)}
        return signature.of_program(entry, traced.function, given, lengths)
    variant, data, _ = function._specialize_bound(args, constants, target=target)
    results = [shape for _, shape in variant.results.types]
    shapes = [*(x.shape for x in data), *results]
    return signature.of_kernel(entry, variant.function, given, shapes, len(results))


def annotated(parameter: inspect.Parameter) -> object:
    """The name of its type, whether or not annotations are evaluated."""
    return getattr(parameter.annotation, "__name__", parameter.annotation)


def _parameters(function: Kernel | Program) -> Iterator[inspect.Parameter]:
    """One for each positional argument."""
    for name, parameter in function._signature.parameters.items():
        if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
            yield from (parameter.replace(name=f"{name}{number}") for number in itertools.count())
        yield parameter
