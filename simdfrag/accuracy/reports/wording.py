"""What a report says, whether in a terminal or on a page."""

from __future__ import annotations

import linecache
import math
from typing import NamedTuple

from ...ir.tensor_cores import TensorCore
from .results import Contents, Errors, Finding


class Explanation(NamedTuple):
    cause: str
    hint: str


EXPLANATIONS = {
    "overflow": Explanation(
        "The value is too large for its type.",
        "Scale the operands down first, or compute this in float32.",
    ),
    "underflow": Explanation(
        "The value is so small that its type keeps few of its bits, or none.",
        "Scale the operands up first, or compute this in float32.",
    ),
    "absorption": Explanation(
        "A small addend is rounded away beside a much larger value.",
        "Add or accumulate in float32, or combine the small terms first.",
    ),
    "cancellation": Explanation(
        "Nearly equal values cancel, and what is left is mostly earlier rounding error.",
        "Avoid the difference (expm1, log1p, mac, centring first), or widen its operands.",
    ),
    "invalid": Explanation(
        "The op has no value for these operands, although it has one in float64.",
        "Clamp the operands to the op's domain, or compute them in float32.",
    ),
    "rounding": Explanation(
        "Its ordinary rounding errors add up, or later ops magnify them.",
        "Compute this in float32, and keep its result in float32.",
    ),
}
PARTIAL = "Blame is partial: errors cannot be followed past these lines"
NARROWING = "Narrowing the inputs, apart from the above"
ROUNDINGS = "Ordinary roundings that add up to more than 1 ulp"
BRIEF = 5
"""How many roundings are listed."""


def printable(text: str) -> str:
    """`text` with control and other invisible characters written as Python escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ulps(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.4g}"


def subject(report: Contents) -> str:
    """What follows the function's name."""
    types = ", ".join(dict.fromkeys(report.dtypes) if report.outputs else report.dtypes)
    return (
        f"on {report.target}, {counted(report.errors.count, 'element')} of {types} against float64"
    )


def statistics(errors: Errors) -> list[tuple[str, str]]:
    # Rounded down, so that 100% means every element. The first rounding undoes that of the share.
    share = math.floor(round(errors.correctly_rounded * 1e4, 9)) / 100
    percentiles = (f"{p:g}%: {ulps(value)}" for p, value in errors.percentiles.items())
    return [
        ("max", f"{ulps(errors.max_ulp)} ulp"),
        ("mean", f"{ulps(errors.mean_ulp)} ulp"),
        ("correctly rounded", f"{share:g}%"),
        ("percentiles", ", ".join(percentiles)),
        ("max absolute", f"{errors.max_abs:.4g}"),
        ("normwise", f"{errors.normwise:.4g}"),
        ("new NaNs", f"{errors.new_nans:,}"),
        ("new infinities", f"{errors.new_infs:,}"),
    ]


def narrowing(errors: Errors) -> str:
    parts = [f"max {ulps(errors.max_ulp)} ulp", f"mean {ulps(errors.mean_ulp)} ulp"]
    if errors.new_nans or errors.new_infs:
        parts.append(f"new NaNs {errors.new_nans:,}, new infinities {errors.new_infs:,}")
    return ", ".join(parts)


def no_findings(report: Contents) -> str:
    if report.untracked:
        return "No findings among the ops that could be followed."
    if report.errors.max_ulp <= 1:
        return "No findings."
    return (
        "No findings: no overflow, underflow, absorption, cancellation or invalid op is to blame."
    )


def place(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}" + (f":{finding.column}" if finding.column else "")


def marker(finding: Finding) -> int | None:
    """The place of the op in `finding.source`, if the file still has that line."""
    line = linecache.getline(finding.file, finding.line)
    if not (finding.column and finding.source and line.strip() == finding.source):
        return None
    return finding.column - 1 - (len(line) - len(line.lstrip()))


def untracked(report: Contents) -> list[str]:
    return [
        f"{lost.file}:{lost.line}: {lost.reason}" + f", in `{lost.source}`" * bool(lost.source)
        for lost in report.untracked
    ]


def percent(share: float) -> str:
    return (
        f"{100 * share:.2g}%"
        if share < 0.995
        else f"{100 * share:,.0f}%".replace("inf%", "infinitely")
    )


def module_name(name: str) -> str:
    return name or "the model itself"


def outputs(report: Contents) -> list[tuple[str, str]]:
    """The error of the first few, and the least headroom."""
    shown = [f"{path} {percent(error)}" for path, error in [*report.outputs.items()][:3]]
    shown += [f"and {len(report.outputs) - 3} more"] * (len(report.outputs) > 3)
    rows = [("outputs", ", ".join(shown))] * (len(shown) > 1)
    for layer in sorted(report.layers, key=lambda layer: layer.headroom)[:1]:
        rows.append(("least headroom", f"{layer.headroom:.3g}x, in {module_name(layer.module)}"))
    return rows


def title(finding: Finding) -> str:
    unit = f" on {finding.tensor_core.generation}" if finding.tensor_core else ""
    return f"{finding.kind} in {finding.op}{unit}" + f" of {finding.module}" * bool(finding.module)


def extent(finding: Finding) -> str:
    if finding.effect is not None:
        return f"which puts the output {percent(finding.effect)} off"
    return f"{counted(finding.count, 'element')}, up to {ulps(finding.example.ulp)} ulp"


def _on_a_unit(finding: Finding, unit: TensorCore) -> Explanation:
    """The usual advice, to use float32, is of no help where the unit has that already."""
    is_half, otherwise = unit.accumulator == "half", "or leave out tensor_core=."
    if way := {"overflow": "down", "underflow": "up"}.get(finding.kind):
        if is_half:
            otherwise = "or give the tensor core a float32 accumulator."
        elif finding.op not in ("mma", "attention"):  # the others may narrow their sums
            otherwise = "or ask for a wider result."
        cause = EXPLANATIONS[finding.kind].cause
        return Explanation(cause, f"Scale the operands {way} first, {otherwise}")
    if is_half:
        return Explanation(
            f"The tensor core rounds its sum to half after every {unit.products} products.",
            "Give the tensor core a float32 accumulator.",
        )
    if unit.inputs == "tf32" and finding.kind == "rounding":
        return Explanation(
            "tf32 drops the low 13 bits of each float32 operand, so products err toward zero.",
            f"Split each operand into its high and low bits and add three products, {otherwise}",
        )
    if finding.op == "attention":
        return Explanation(
            "The weights are rounded to the type of v, and the tensor core cuts its sums.",
            f"Use a type with more bits for q, k and v, {otherwise}",
        )
    return Explanation(
        f"The tensor core cuts each term toward zero, {unit.fraction_bits} bits below the largest "
        "of its step, so errors of one sign add up.",
        f"Start short runs of k from zero and add their results in float32, {otherwise}",
    )


def details(finding: Finding) -> list[tuple[str, str]]:
    unit = finding.tensor_core
    cause, hint = _on_a_unit(finding, unit) if unit else EXPLANATIONS[finding.kind]
    if finding.op == "constant":
        hint = "Choose a constant that the type can hold, or widen the operand beside it."
    if finding.module is not None:
        hint = "Run this module in float32. simdfrag.torch.tune finds which others have to follow."
    return [("cause", cause), ("example", str(finding.example)), ("hint", hint)]


def roundings_heading(report: Contents) -> str:
    return "The modules whose roundings count most" if report.outputs else ROUNDINGS


def roundings(report: Contents) -> list[str]:
    lines = [
        f"{place(r)}: {title(r).partition(' in ')[2]}, {extent(r)}"
        for r in report.roundings[:BRIEF]
    ]
    more = len(report.roundings) - BRIEF
    return [*lines, f"and {more} more"] if more > 0 else lines
