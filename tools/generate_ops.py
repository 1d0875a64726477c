"""Writes ops.md from the op table and the docstrings. Run `python tools/generate_ops.py`."""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import simdfrag as sf
from simdfrag.ir.ops import SECTIONS, Op

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "ops.md"

OTHER_SECTIONS = {
    "Conversions": "astype bitcast",
    "Masks": "mask_where mask_fill switch",
    "Shapes and indices": "reshape transpose broadcast_to concat interleave gather take repeat "
    "tile copy",
    "Reductions": "sum prod min max any all mean var std norm argmax argmin cumsum",
    "Products": "dot mma mac_pairs matmul linear pack",
    "Rows": "softmax log_softmax logsumexp layer_norm rms_norm attention",
    "New arrays": "zeros full arange uniform normal dropout",
    "Files and text": "save load format",
    "Kernels and programs": "kernel program program_id num_programs use_warps range when scratch "
    "tail_mask cdiv debug",
    "Writing tensor ops": "op empty asarray copyto result_type target_of launch_rows no_replay",
    "Accuracy": "accuracy.check accuracy.tune accuracy.sweep accuracy.compare "
    "accuracy.ulp_error accuracy.assert_ulp",
    "Targets and threads": "targets target current_target get_num_threads set_num_threads",
    "C and C++": "export get_include",
    "CUDA": "cuda.is_available cuda.describe cuda.to_device cuda.synchronize cuda.compile "
    "cuda.launches",
}
"""The public functions outside the op table, by heading. Their docstrings describe them."""

INTRODUCTION = """\
# Operations

<!-- Generated: edit the op table or a docstring, then run `python tools/generate_ops.py`. -->

Every public function, as `sf.name`. Those down to [Masks](#masks) work lane by lane on fragments,
tiles, traced values, arrays and scalars, and on arrays they take `out=`. A function of floats
promotes integers to a float type. [Numerics](numerics.md) gives the rounding rules, and
[Programs](../guide/programs.md) the methods of fragments, tiles and memory.
"""

KINDS = {"f": "float", "i": "integer", "u": "integer", "b": "bool"}


def call(name: str) -> str:
    """How a function is called, with its other names and without `out=`."""
    function = operator.attrgetter(name)(sf)
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "out"
    ]
    bare = str(inspect.Signature(parameters)).replace(", /", "")
    bare = re.sub(r"<class 'numpy\.(\w+)'>|dtype\('?(\w+)'?\)", r"\1\2", bare)
    bare = re.sub(r"\bfloat16\b", "half", bare)
    aliases = [other for other in sf.__all__ if other != name and getattr(sf, other) is function]
    return ", ".join(f"`{text}`" for text in [name + bare, *aliases])


def description(name: str) -> str:
    doc = inspect.getdoc(operator.attrgetter(name)(sf))
    if not doc:
        raise ValueError(f"sf.{name} needs a docstring")
    return " ".join(doc.split())


def op_row(op: Op) -> Sequence[str]:
    """A function with parameters that its op lacks is described by its own docstring."""
    parameters = inspect.signature(getattr(sf, op.name)).parameters.keys() - {"out"}
    kinds = ", ".join(dict.fromkeys(KINDS[kind] for kind in op.kinds))
    return call(op.name), kinds, op.doc if len(parameters) == op.arity else description(op.name)


def section(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    return f"\n## {title}\n\n{line(columns)}{'|---' * len(columns)}|\n{''.join(map(line, rows))}"


def render() -> str:
    page = INTRODUCTION
    for title, ops in SECTIONS.items():
        rows = [op_row(op) for op in ops if op.public]
        page += section(title, ("Function", "Types", "Gives"), rows)
    for title, names in OTHER_SECTIONS.items():
        rows = [(call(name), description(name)) for name in names.split()]
        page += section(title, ("Function", "Meaning"), rows)
    return page


if __name__ == "__main__":
    PAGE.write_text(render())
