"""A header for a GPU: the `__global__` function, its launcher, and a kernel's `__device__` one."""

from __future__ import annotations

import math
import re

from ...ir.tensor_cores import GENERATIONS
from ...targets import CPU_TARGETS, WARP, TargetSpec
from ..abi import GRID_WORDS
from ..cpu import c
from ..cuda import cu
from ..cuda.cu import (
    ARENA_LIMIT,
    BLOCK_THREADS,
    BLOCK_WARPS,
    MAX_BLOCKS,
    MAX_GRID,
    MAX_RANK,
    PLAIN_SHARED,
    VECTOR_BYTES,
    CudaSource,
)
from ..writer import Writer
from . import header
from .header import Sources
from .signature import Form, Parameter, Signature, c_type

_GLOBAL = re.compile(r'extern "C" __global__ void (__launch_bounds__\(.*?\) )?')
# nvcc defines no macro for these flags, but the optimiser knows, and the assembler then says so.
_FTZ_CHECK = """
extern "C" __device__ int __nvvm_reflect(const char *);
static __device__ __forceinline__ void sf_check_flags() {
    if (__nvvm_reflect("__CUDA_FTZ"))
        asm volatile("error__use_fast_math_and_ftz_would_change_the_results__leave_them_off;");
}
"""
# Whether a T can hold lanes of type Lane. A signed or floating number is a lane, never packed bits.
_HOLDS = """
template <class T, class Lane> constexpr bool sf_holds = sizeof(T) % sizeof(Lane) == 0;
template <class T, class Lane> constexpr bool sf_holds<T *, Lane> = false;
template <class Lane> constexpr bool sf_holds<int, Lane> = sizeof(Lane) == 4 && Lane(0.5) == 0;
template <class Lane> constexpr bool sf_holds<float, Lane> = sizeof(Lane) == 4 && Lane(0.5) != 0;
template <class Lane> constexpr bool sf_holds<double, Lane> = sizeof(Lane) == 8 && Lane(0.5) != 0;
template <class T> constexpr bool sf_is_const = false;
template <class T> constexpr bool sf_is_const<const T> = true;
"""


def write(signature: Signature, target: TargetSpec, sources: Sources) -> str:
    source = cu.generate(signature.function, target, annotate=True)
    code = source.text.partition("\n")[2]
    bounds = next(_GLOBAL.finditer(code))[1] or ""
    out, on_host = Writer(annotate=False), Writer(annotate=False)
    if signature.form is Form.LANES:
        _lanes(signature, source, out)
        _launch_lanes(signature, source, on_host)
    else:
        _program(signature, source, bounds, out)
        _launch_program(signature, source, on_host)
    settings = f"#define __CUDACC_RTC__\n#define __CUDA_ARCH__ {10 * target.arch}\n"
    primitives = settings + header.spliced(sources, target.header)
    code = _GLOBAL.sub("static SF_INLINE void ", code)
    code = re.sub(r"(const sf_words<\d+>) words", r"\1 &words", code)
    inner = header.with_primitives(sources, primitives, code, also_for=out.text())
    tables = header.tables(source.tables, "static __device__ const")
    holds = _HOLDS * (signature.form is not Form.PROGRAM)
    body = [_FTZ_CHECK, tables, _private(holds + inner), out.text()]
    if signature.form is Form.FRAGMENTS:
        alone = settings + header.spliced(sources, target.header, leaving_out=["warp.h"])
        body.append(_in_one_thread(signature, source, alone, sources))
    body.append(f"#ifndef __CUDACC_RTC__\n{on_host.text()}#endif\n")
    notes = [
        f"The __global__ function is {signature.name}_kernel. {_how_to_launch(signature, source)}",
        *header.fault_notes(source.faults),
    ]
    head = _head(target, source)
    return header.finished(signature, f"sm_{target.arch}", notes, head, "\n".join(body))


def _private(code: str) -> str:
    """To each file that includes it, which need not use all of it."""
    push = "#pragma nv_diagnostic push\n#pragma nv_diag_suppress 177, 550\n"
    return f"{push}namespace {{\n{code}}}\n#pragma nv_diagnostic pop\n"


def _how_to_launch(signature: Signature, source: CudaSource) -> str:
    if signature.form is Form.LANES:
        return "Any blocks of whole warps will do."
    memory = "dynamic shared memory" if source.shared else "the device memory at sf_arenas"
    threads = source.warps * WARP
    return f"An instance is a block of {threads} threads, with {source.arena} bytes of {memory}."


def _archs(source: CudaSource) -> tuple[int, ...]:
    """The only cards whose tensor cores round as it needs, if it uses them."""
    return GENERATIONS[source.units[0].generation] if source.units else ()


def _head(target: TargetSpec, source: CudaSource) -> str:
    text = header.refusal("!defined(__CUDACC__)", "this header is CUDA C++")
    older = f"defined(__CUDA_ARCH__) && __CUDA_ARCH__ < {10 * target.arch}"
    text += header.refusal(older, f"this header is for sm_{target.arch} and later")
    if archs := _archs(source):
        other = "".join(f" && __CUDA_ARCH__ != {10 * arch}" for arch in archs)
        reason = f"this header needs the tensor cores of {source.units[0].generation}"
        text += header.refusal(f"defined(__CUDA_ARCH__){other}", reason)
    text += header.refusal("__cplusplus < 201703L", "this header needs C++17")
    sizes = {8: "char", 16: "short", 32: "int", 64: "long long"}
    types = "".join(
        f"typedef signed {name} int{bits}_t;\ntypedef unsigned {name} uint{bits}_t;\n"
        for bits, name in sizes.items()
    )
    includes = "".join(f"#include <{name}.h>\n" for name in ("math", "stdint", "string"))
    types += "typedef long long intptr_t;\n"
    return f"{text}#ifdef __CUDACC_RTC__\n{types}#else\n{includes}#endif\n"


def _global(signature: Signature, out: Writer, bounds: str = "", *extra: str) -> str:
    """NVRTC's users find it by name. For nvcc it is a template, which costs nothing if unused."""
    for line in ("#ifdef __CUDACC_RTC__", 'extern "C"', "#else", "template <class = void> static"):
        out.line(line)
    out.line("#endif")
    parameters = ", ".join([*signature.declarations, *extra])
    return f"__global__ void {bounds}{signature.name}_kernel({parameters})"


def _words(name: str, words: list[str]) -> str:
    return f"const sf_words<{len(words)}> {name} = {{{{{', '.join(words)}}}}};"


def _tables(source: CudaSource) -> list[str]:
    return [header.table_symbol(*table) for table in source.tables]


def _lanes(signature: Signature, source: CudaSource, out: Writer) -> None:
    inputs = [p for p in signature.parameters if not p.is_written]
    results = signature.parameters[len(inputs) :]
    arrays = [p for p in signature.parameters if p.is_array]
    tables = [f"(int64_t)(intptr_t){table}" for table in _tables(source)]
    operands = [*(next(p.words()) for p in inputs), *tables, *(next(p.words()) for p in results)]
    walk = ["1", "n", *["0"] * (MAX_RANK - 1)]
    walk += (word for p in arrays for word in (str(p.node.dtype.size), *["0"] * (MAX_RANK - 1)))
    with out.block(_global(signature, out)):
        for line in ("sf_check_flags();", "if (n <= 0) return;", *signature.scalar_words()):
            out.line(line)
        addresses = " | ".join(f"(intptr_t){p.name}" for p in arrays)
        with out.block(f"if (({addresses}) % {VECTOR_BYTES} == 0)"):
            out.line(_words("sf_given", ["n", *operands]))
            out.line("sf_dense(sf_given);")
        with out.block("else"):
            out.line(_words("sf_given", ["n", *operands, *walk]))
            out.line("sf_strided(sf_given);")

    with out.block(_device(signature, out)):
        _check_fragments(signature, out)
        counts = [f"sizeof {p.name} / {p.node.dtype.size}" for p in arrays]
        out.line(f"constexpr unsigned sf_count = {counts[-1]}, sf_pairs = (sf_count + 1) / 2;")
        same = " && ".join(f"{count} == sf_count" for count in counts)
        out.line(f'static_assert({same}, "the fragments must have one length");')
        for line in ("sf_check_flags();", *signature.scalar_words()):
            out.line(line)
        scalars = ["0" if p.is_array else next(p.words()) for p in inputs]
        out.line(f"const sf_i64 sf_operands[] = {{{', '.join([*scalars, *tables, '0'])}}};")
        for name, node, is_written, *_ in arrays:
            out.line(f"sf_pair<{c_type(node.dtype)}> sf_own_{name}[sf_pairs] = {{}};")
            if not is_written:
                out.line(f"memcpy(sf_own_{name}, &{name}, sizeof {name});")
        pairs = (
            f"sfv_truth(sf_own_{p.name}[sf_i])" if _is_mask(p) else f"sf_own_{p.name}[sf_i]"
            for p in arrays
        )
        out.line("#pragma unroll")
        with out.block("for (unsigned sf_i = 0; sf_i < sf_pairs; sf_i++)"):
            out.line(f"sf_lanes({', '.join(['sf_operands', *pairs])});")
        for name, *_ in results:
            out.line(f"memcpy((void *)&{name}, sf_own_{name}, sizeof {name});")


def _is_mask(parameter: Parameter) -> bool:
    return parameter.node.dtype.kind == "b" and not parameter.is_written


def _device(signature: Signature, out: Writer, result: str = "void") -> str:
    """A fragment is of any type that is laid out as its lanes."""
    arrays = [p for p in signature.parameters if p.is_array]
    out.line(f"template <{', '.join(f'class sf_type_{p.name}' for p in arrays)}>")
    parameters = (
        f"{'const ' * (not p.is_written)}sf_type_{p.name} &{p.name}"
        if p.is_array
        else p.declaration
        for p in signature.parameters
    )
    name = f"{signature.name}_device"
    return f"static __device__ __forceinline__ {result} {name}({', '.join(parameters)})"


def _check_fragments(signature: Signature, out: Writer) -> None:
    for name, node, is_written, *_ in (p for p in signature.parameters if p.is_array):
        holds = f"sf_holds<sf_type_{name}, {c_type(node.dtype)}>"
        out.line(f'static_assert({holds}, "{name} must be {node.dtype} lanes, and no pointer");')
        if is_written:
            out.line(f'static_assert(!sf_is_const<sf_type_{name}>, "{name} is written");')


def _in_one_thread(signature: Signature, on_warps: CudaSource, alone: str, sources: Sources) -> str:
    """Its lanes meet, so one thread does it as a CPU without vectors would."""
    source = c.generate(
        signature.function, CPU_TARGETS["scalar"], "sf_main", annotate=True, linkage="SF_INLINE "
    )
    meter = "struct sf_meter {};\nSF_INLINE int sf_spend(sf_meter *, int64_t) { return 0; }\n"
    fault = "struct sf_fault { int64_t site, index, rows; };\n"
    primitives = alone + meter + fault + header.spliced(sources, "access.h")
    inner = header.with_primitives(sources, primitives, source.text)
    out, tables = Writer(annotate=False), [header.table_symbol(*table) for table in source.tables]
    words = signature.program_words(tables)
    with out.block(_device(signature, out, "int" if source.faults else "void")):
        _check_fragments(signature, out)
        for p in (p for p in signature.parameters if p.is_array):
            size = math.prod(p.fragment) * p.node.dtype.size
            fits = f"sizeof {p.name} - {size} <= {p.node.dtype.size}"
            out.line(f'static_assert({fits}, "{p.description}");')
            words[words.index(next(p.words()))] = f"(int64_t)(intptr_t)&{p.name}"
        for line in ("sf_check_flags();", *signature.scalar_words()):
            out.line(line)
        out.line(f"const int64_t n = 1, sf_given[] = {{{', '.join(words)}}}, sf_id[3] = {{}};")
        out.line(f"alignas(128) char sf_arena[{max(1, source.arena)}];")
        out.line("sf_alone::sf_fault sf_found = {};")
        out.line("sf_alone::sf_main(sf_given, sf_id, sf_arena, &sf_found, nullptr);")
        if source.faults:
            out.line("return (int)sf_found.site;")
    alone = _private(f"namespace sf_alone {{\n{inner}}}\n")
    others = header.tables(
        (t for t in source.tables if t not in on_warps.tables), "static __device__ const"
    )
    return f"{others}{alone}\n{out.text()}"


def _program(signature: Signature, source: CudaSource, bounds: str, out: Writer) -> None:
    extra = "int64_t *sf_found = 0", "char *sf_arenas = 0", "int64_t sf_first = 0"
    words = signature.program_words(_tables(source))
    words += "(int64_t)(intptr_t)sf_found", "(int64_t)(intptr_t)sf_arenas", "sf_first"
    with out.block(_global(signature, out, bounds, *extra)):
        for line in ("sf_check_flags();", *signature.scalar_words(), _words("sf_given", words)):
            out.line(line)
        out.line("sf_grid(sf_given);")


def _launcher(signature: Signature) -> str:
    parameters = ", ".join([*signature.declarations, "cudaStream_t stream = 0"])
    return f"template <class = void>\nstatic inline cudaError_t {signature.name}({parameters})"


def _launch(signature: Signature, shape: str, *extra: str) -> str:
    arguments = ", ".join([*signature.arguments, *extra])
    return f"{signature.name}_kernel<<<{shape}, stream>>>({arguments});"


def _launch_lanes(signature: Signature, source: CudaSource, out: Writer) -> None:
    with out.block(_launcher(signature)):
        out.line("if (n <= 0) return cudaSuccess;")
        out.line(f"const int64_t sf_blocks = (n - 1) / {BLOCK_THREADS * source.elements} + 1;")
        blocks = f"(unsigned)(sf_blocks < {MAX_BLOCKS} ? sf_blocks : {MAX_BLOCKS})"
        out.line(_launch(signature, f"{blocks}, {BLOCK_THREADS}, 0"))
        out.line("return cudaGetLastError();")


def _launch_program(signature: Signature, source: CudaSource, out: Writer) -> None:
    """It waits only if the program has a gather or an assert, to say whether one failed."""
    together = BLOCK_WARPS if source.warps == 1 else 1
    together = max(1, min(together, PLAIN_SHARED // max(1, source.arena)))
    size, threads = together * source.arena, together * source.warps * WARP
    shared, most = (size, MAX_GRID) if source.shared else (0, max(1, ARENA_LIMIT // size))
    grid = signature.program_words([])[:GRID_WORDS]

    def step(call: str) -> None:
        out.line(f"if (sf_status == cudaSuccess) sf_status = {call};")

    with out.block(_launcher(signature)):
        out.line(f"if ({signature.misfit()}) return cudaErrorInvalidValue;")
        out.line(f"const int64_t sf_total = {' * '.join(grid)};")
        out.line("if (!sf_total) return cudaSuccess;")
        out.line(f"const int64_t sf_wanted = (sf_total - 1) / {together} + 1;")
        out.line(f"const unsigned sf_blocks = (unsigned)(sf_wanted < {most} ? sf_wanted : {most});")
        out.line("cudaError_t sf_status = cudaSuccess;")
        out.line("int64_t *sf_found = 0;")
        out.line("char *sf_arenas = 0;")
        if archs := _archs(source):  # a later card could run the PTX, and would round otherwise
            out.line("int sf_device = 0, sf_major = 0, sf_minor = 0;")
            step("cudaGetDevice(&sf_device)")
            for part in ("Major", "Minor"):
                attribute = f"cudaDevAttrComputeCapability{part}"
                step(f"cudaDeviceGetAttribute(&sf_{part.lower()}, {attribute}, sf_device)")
            right = " || ".join(f"10 * sf_major + sf_minor == {arch}" for arch in archs)
            step(f"{right} ? cudaSuccess : cudaErrorInvalidDevice")
        if shared > PLAIN_SHARED:
            attribute = "cudaFuncAttributeMaxDynamicSharedMemorySize"
            step(f"cudaFuncSetAttribute({signature.name}_kernel<>, {attribute}, {shared})")
        if source.faults:
            step("cudaMallocAsync((void **)&sf_found, 3 * sizeof *sf_found, stream)")
            step("cudaMemsetAsync(sf_found, 0, 3 * sizeof *sf_found, stream)")
        if not source.shared:
            step(f"cudaMallocAsync((void **)&sf_arenas, (size_t)sf_blocks * {size}, stream)")
        each = f"(int64_t)sf_blocks * {together}" if source.shared else "sf_total"
        goes_on = "sf_status == cudaSuccess && sf_first < sf_total"
        with out.block(f"for (int64_t sf_first = 0; {goes_on}; sf_first += {each})"):
            shape = f"sf_blocks, {threads}, {shared}"
            out.line(_launch(signature, shape, "sf_found", "sf_arenas", "sf_first"))
            out.line("sf_status = cudaGetLastError();")
        if not source.shared:
            out.line("if (sf_arenas) cudaFreeAsync(sf_arenas, stream);")
        if source.faults:
            out.line("int64_t sf_site = 0;")
            step("cudaMemcpyAsync(&sf_site, sf_found, 8, cudaMemcpyDeviceToHost, stream)")
            out.line("if (sf_found) cudaFreeAsync(sf_found, stream);")
            step("cudaStreamSynchronize(stream)")
            step("sf_site ? cudaErrorAssert : cudaSuccess")
        out.line("return sf_status;")
