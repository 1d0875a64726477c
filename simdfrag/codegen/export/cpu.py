"""A header for a CPU target, in what C and C++ have in common."""

from __future__ import annotations

import re

from ...ir.dtypes import FLOAT32
from ...targets import TargetSpec
from ..abi import KERNEL_STEP, Source
from ..cpu import c
from ..layout import PREFIXES
from ..values import Values
from ..writer import Writer
from . import header, pruning, wide
from .header import Sources
from .signature import GRID, Form, Signature, c_type

STACK_ARENA = 16 << 10  # a larger one is allocated
BAD_ARGUMENTS, NO_MEMORY = -1, -2

_BODY = "sf_main"
_UNSAFE_MATH = (
    "defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || \\\n"
    "    defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)"
)
# Flags that define no macro. Clang refuses this pragma under most parts of fast math, at any -O.
_UNANNOUNCED = """\
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(except, on, push) /* fast math would change the results: leave it off here */
#pragma float_control(pop)
#pragma clang diagnostic pop
#elif defined(__cplusplus)
static_assert(sizeof 0.5 == 8, "-fsingle-precision-constant would change the results");
#else
_Static_assert(sizeof 0.5 == 8, "-fsingle-precision-constant would change the results");
#endif
"""
# A product that has been rounded must not be fused with a sum.
_PRODUCT = r"= (sf[vw]?_(?:multiply|divide)_f(?:{})\(.*\));"


def write(signature: Signature, target: TargetSpec, sources: Sources) -> str:
    source = c.generate(signature.function, target, _BODY, annotate=True, linkage="SF_OUTLINED ")
    register = max(16, FLOAT32.size * target.lanes[FLOAT32.numpy])
    # Without half arithmetic, a half product is a float32 one narrowed, which nothing can fuse.
    product = _PRODUCT.format("16|32|64" if target.native.half else "32|64")
    code = re.sub(product, rf"= SF_ROUNDED(\1, {register});", source.text)
    out = Writer(annotate=False)
    (_kernel if signature.form is Form.LANES else _program)(signature, source, out)
    primitives = "#define __GNUC__\n" + header.spliced(sources, target.header, "abi.h", "access.h")
    # The entry stands outside the pragmas, so that it can be inlined into any caller.
    entry = out.text()
    inner = header.with_primitives(sources, primitives, code, also_for=entry)
    if "x86_64" in target.machines:
        vectors = rf"\b{PREFIXES[len(target.widths)]}_[iuf]64\b"
        inner = wide.as_macros(inner, vectors)
        if re.search(rf"(?m)^static __attribute__.*{vectors}", inner):  # a long function's routine
            entry += '#pragma GCC diagnostic ignored "-Wpsabi"\n'
    mode = pruning.without_comments(sources.read("runtime/mode.h"))
    mode = re.sub(r"#ifndef \w+_H\n.*\n|#include .*\n|#endif\s*\Z", "", mode)
    before, after = _pragmas(target)
    body = [
        pruning.blocks_used(sources.read("compilers.h"), inner + entry),
        re.sub(r"\n\n+", "\n", mode).lstrip(),
        header.tables(source.tables, "static const"),
        f"{before}{inner}{after}",
        entry,
    ]
    notes = [f"It needs {target.needs}."] * bool(target.needs) + header.fault_notes(source.faults)
    return header.finished(signature, target.name, notes, _head(target), "\n".join(body))


def _head(target: TargetSpec) -> str:
    includes = ["math.h", "stddef.h", "stdint.h", "stdlib.h", "string.h"]
    text = header.refusal("!defined(__GNUC__)", "this header needs GCC or Clang")
    text += header.refusal(_UNSAFE_MATH, "fast math would change the results: leave it off here")
    text += header.refusal(
        "__FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2 || __FLT_EVAL_METHOD__ < 0",
        "excess precision would change the results: use SSE arithmetic",
    )
    text += _UNANNOUNCED
    if target.machines:
        wrong = f"!defined(__{target.machines[0]}__)"
        text += header.refusal(wrong, f"this header is for {target.needs}")
    if "aarch64" in target.machines:
        lacks = "defined(__clang__) && !defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)"
        text += header.refusal(lacks, f"Clang needs {target.flags[0]} for this header")
        includes += "arm_fp16.h", "arm_neon.h"
    elif target.machines:
        includes += ["immintrin.h"]
    text += "".join(f"#include <{name}>\n" for name in includes)
    for_the_mode = "#if defined(__x86_64__)\n#include <xmmintrin.h>\n#elif !defined(__aarch64__)\n"
    return text + f"{for_the_mode}#include <fenv.h>\n#endif\n" * (not target.machines)


def _pragmas(target: TargetSpec) -> tuple[str, str]:
    """What the library's compiler flags do, for the lines between the two."""
    features = ",".join(flag.removeprefix("-m") for flag in target.flags)
    gcc = ["GCC push_options", 'GCC optimize("fp-contract=off", "no-math-errno", "no-tree-ter")']
    gcc += [f'GCC target("{features}")'] * bool(features)
    clang = []
    if "x86_64" in target.machines:
        clang = [
            f'clang attribute push(__attribute__((target("{features}"))), apply_to = function)'
        ]

    def by_compiler(for_clang: list[str], for_gcc: list[str]) -> str:
        first, second = ("".join(f"#pragma {p}\n" for p in own) for own in (for_clang, for_gcc))
        return f"#ifdef __clang__\n{first}#else\n{second}#endif\n"

    quiet = ['GCC diagnostic ignored "-Wpsabi"', 'GCC diagnostic ignored "-Wpedantic"']
    # GCC 12's own intrinsics set this off in C++.
    unset = by_compiler(
        [],
        [
            'GCC diagnostic ignored "-Wmaybe-uninitialized"',
            'GCC diagnostic ignored "-Wuninitialized"',
        ],
    )
    for_nvcc = "#ifdef __NVCC__\n#pragma nv_diagnostic {}\n#endif\n".format
    return (
        for_nvcc(
            "push\n#pragma nv_diag_suppress 1675"
        )  # it passes on the pragmas that it remarks on
        + by_compiler(clang, gcc)
        + "".join(f"#pragma {p}\n" for p in ("GCC diagnostic push", *quiet))
        + unset,
        "#pragma GCC diagnostic pop\n"
        + by_compiler(["clang attribute pop"] * len(clang), ["GCC pop_options"])
        + for_nvcc("pop"),
    )


def _opening(signature: Signature, result: str) -> str:
    parameters = ", ".join(signature.declarations)
    return f"static inline __attribute__((unused)) {result} {signature.name}({parameters})"


def _kernel(signature: Signature, source: Source, out: Writer) -> None:
    """The generated loop takes whole steps, so what is left goes through buffers."""
    inputs = [p for p in signature.parameters if not p.is_written]
    results = signature.parameters[len(inputs) :]
    arrays = [p for p in signature.parameters if p.is_array]

    def call(count: str, prefix: str) -> None:
        operands = [prefix + p.name if p.is_array else f"&{p.name}" for p in inputs]
        operands += (header.table_symbol(*table) for table in source.tables)
        operands += (prefix + p.name for p in results)
        pointers = ", ".join(f"(char *)(uintptr_t){operand}" for operand in operands)
        out.line(f"char *const sf_operands[] = {{{pointers}}};")
        out.line(f"{_BODY}({count}, sf_operands);")

    with out.block(_opening(signature, "void")):
        out.line("SF_CHECK_FLAGS();")
        out.line("if (n <= 0) return;")
        out.line(f"const int64_t sf_whole = n & -{KERNEL_STEP};")
        out.line(f"const size_t sf_rest = (size_t)(n & {KERNEL_STEP - 1});")
        out.line("const uint64_t sf_mode = sf_enter_mode();")
        with out.block():
            call("sf_whole", "")
        with out.block("if (sf_rest)"):
            for name, node, is_written, *_ in arrays:
                out.line(f"{c_type(node.dtype)} sf_last_{name}[{KERNEL_STEP}] = {{0}};")
                if not is_written:
                    out.line(
                        f"memcpy(sf_last_{name}, {name} + sf_whole, sf_rest * sizeof *{name});"
                    )
            call(str(KERNEL_STEP), "sf_last_")
            for name, *_ in results:
                out.line(f"memcpy({name} + sf_whole, sf_last_{name}, sf_rest * sizeof *{name});")
        out.line("sf_leave_mode(sf_mode);")


def _program(signature: Signature, source: Source, out: Writer) -> None:
    """A kernel on fragments is one too. It returns nothing, unless something can go wrong."""
    is_allocated, alignment = source.arena > STACK_ARENA, Values.ALIGNMENT
    has_status = signature.form is Form.PROGRAM or bool(source.faults) or is_allocated
    words = signature.program_words([header.table_symbol(*table) for table in source.tables])
    with out.block("static inline void sf_renew(sf_meter *meter)"):
        out.line("meter->credit = INT64_MAX;")
    with out.block(_opening(signature, "int" if has_status else "void")):
        out.line("SF_CHECK_FLAGS();")
        out.line(f"if ({signature.misfit()}) return{f' {BAD_ARGUMENTS}' * has_status};")
        for line in signature.scalar_words():
            out.line(line)
        out.line(f"const int64_t sf_words[] = {{{', '.join(words)}}};")
        if is_allocated:
            out.line(f"char *const sf_room = (char *)malloc({source.arena + alignment});")
            out.line(f"if (!sf_room) return {NO_MEMORY};")
        else:
            out.line(f"char sf_room[{source.arena + alignment}];")
        out.line(f"char *const sf_arena = sf_room + (-(uintptr_t)sf_room & {alignment - 1});")
        out.line("sf_fault sf_found = {0, 0, 0};")
        out.line("sf_meter sf_unlimited = {INT64_MAX, sf_renew};")
        out.line("int64_t sf_id[3];")
        out.line("const uint64_t sf_mode = sf_enter_mode();")
        for axis in reversed(range(len(GRID))):
            at = f"sf_id[{axis}]"
            out.line(f"for ({at} = 0; {at} < sf_words[{axis}] && !sf_found.site; {at}++)")
        with out.block():
            out.line(f"{_BODY}(sf_words, sf_id, sf_arena, &sf_found, &sf_unlimited);")
        out.line("sf_leave_mode(sf_mode);")
        if is_allocated:
            out.line("free(sf_room);")
        if has_status:
            out.line("return (int)sf_found.site;")
