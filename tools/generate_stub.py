"""Writes simdfrag/__init__.pyi. Run `python tools/generate_stub.py`.

Most functions are made at import, from the op table or by a wrapper, so an editor that reads the
source sees neither their parameters nor their docstrings. The stub spells both out, and adds what
no annotation of the source can say once: that a result is of its first argument's kind.
"""

from __future__ import annotations

import ast
import inspect
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import simdfrag as sf
from simdfrag.api import ops
from simdfrag.ir.ops import OPS

SOURCE = Path(sf.__file__)
STUB = SOURCE.with_suffix(".pyi")

PREAMBLE = """\
# Generated: edit the source, then run `python tools/generate_stub.py`.
# mypy: disable-error-code="overload-overlap"

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, SupportsFloat, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

{imports}
from .lang.control import Range
from .runtime.scopes import Scope
from .tensor.attention.options import Causal

__version__: str
__all__ = {names}

class _Tensor(Protocol):
    def data_ptr(self) -> int: ...

class _Exporter(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

class _OnDevice(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

class _TorchType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...

_Lanes = TypeVar("_Lanes", bound=Value)
_Foreign = TypeVar("_Foreign", bound=_Tensor | _OnDevice)
_Scalar: TypeAlias = complex | np.generic
_Out: TypeAlias = NDArray[Any] | Tensor | _Tensor | _OnDevice
_Operand: TypeAlias = ArrayLike | Value | Tensor | _Tensor | _Exporter | _OnDevice
_Type: TypeAlias = DTypeLike | _TorchType
_Axes: TypeAlias = int | Sequence[int] | None
"""

TYPES = {
    "_Operand": "x a b c q k v w mask weight bias value indices cases accum min max epsilon "
    "fill_value repeats like condition scale initial",
    "_Out": "out target",
    "_Type": "dtype accumulate",
    "int | Sequence[int]": "shape reps",
    "_Operand | Memory": "table",
}
"""For the parameters that the source leaves as Any or calls a Tensor. Others stay so."""

SAME_KIND = {
    "_Lanes": "mask_fill mask_where astype bitcast fma transpose reshape broadcast_to",
    "_Foreign": "mask_fill mask_where astype bitcast fma transpose reshape broadcast_to copy tile "
    "repeat cumsum softmax log_softmax layer_norm rms_norm attention linear dropout",
}
"""Besides the op table, the functions whose result is like their first argument, and no scalar."""

# The source has these right, but inspect sees through their decorators or past their overloads.
AS_WRITTEN = {"program", "when", "op", "cdiv", "launch_rows", "target_of"}


def annotate(parameter: inspect.Parameter) -> inspect.Parameter:
    written = str(parameter.annotation).replace("Axes", "_Axes").replace("DTypeLike", "_Type")
    # What a body is given is not what a caller gives.
    if written in ("Any", "Initial") or "Tensor" in written:
        written = next((t for t, names in TYPES.items() if parameter.name in names.split()), "Any")
        written += " | Packed" * ("Packed" in str(parameter.annotation))
        written += " | None" * (parameter.default is None and written != "Any")
    plain = isinstance(parameter.default, bool | int | float | str | None)
    default = parameter.default if plain or parameter.default is parameter.empty else _Text("...")
    return parameter.replace(annotation=_Text(written), default=default)


class _Text(str):
    """Appears in a signature without quotes."""

    __repr__ = str.__str__


def definitions(name: str) -> Iterator[str]:
    function = getattr(sf, name)
    signature = inspect.signature(function)
    parameters = [*map(annotate, signature.parameters.values())]
    doc = textwrap.indent(f'"""{inspect.getdoc(function)}\n"""', "    ")
    kinds = [k for k, names in SAME_KIND.items() if name in names.split() or name in OPS]
    if not kinds:
        result = "Any" if "Tensor" in signature.return_annotation else signature.return_annotation
        yield f"def {name}{inspect.Signature(parameters)} -> {result}:\n{doc}"
        return
    cases = [*((kind, kind) for kind in kinds), ("_Scalar", "Any"), ("_Operand", "NDArray[Any]")]
    for given, result in cases:
        parameters[0] = parameters[0].replace(annotation=_Text(given))
        yield f"@overload\ndef {name}{inspect.Signature(parameters)} -> {result}:\n{doc}"
        doc = "    ..."  # editors show the first overload's for all


def imports(spelled_out: list[str]) -> Iterator[str]:
    """Where each of the other public names comes from."""
    named = {
        alias.asname
        or alias.name: f"from {'.' * node.level}{node.module or ''} import {alias.name}"
        for node in ast.walk(ast.parse(SOURCE.read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for name in sorted(set(sf.__all__) - set(spelled_out)):
        module = ".api.ops" if name in ops.__all__ else ".core"
        yield f"{named.get(name, f'from {module} import {name}')} as {name}"


def render() -> str:
    functions = [
        n for n in sf.__all__ if inspect.isfunction(getattr(sf, n)) and n not in AS_WRITTEN
    ]
    text = PREAMBLE.format(imports="\n".join(imports(functions)), names=sf.__all__)
    text += "\n".join(definition for name in functions for definition in definitions(name))
    for tool in (["check", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *tool, "--quiet", f"--stdin-filename={STUB}"]
        text = subprocess.run(
            command, input=text, capture_output=True, text=True, check=True
        ).stdout
    return text


if __name__ == "__main__":
    STUB.write_text(render())
