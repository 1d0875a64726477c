"""simdfrag::Array on the host: half and float against SoftFloat, bfloat16 against the reference."""

import io
import platform
import re

import fragments
import numpy as np
import pytest
from fragments import HERE, TYPES, compile_cpp, run, spelled
from support import ROOT, any_bits, assert_same_bits, later

import simdfrag as sf
from simdfrag.targets import CPU_TARGETS
from tools import generate_macro_guards

# On each target, these lengths between them take full vectors, part of one and a single lane.
CASES = [
    *(("half", lanes, count) for lanes, count in [(2, 500), (17, 1200), (29, 100)]),
    *((name, lanes, 150) for name in ("bfloat16", "float") for lanes in (17, 27)),
]
ON_ARM = platform.machine() in CPU_TARGETS["neon"].machines
QEMU = "qemu-aarch64", "-cpu", "max", *(() if ON_ARM else ("-L", "/usr/aarch64-linux-gnu"))
ARM_CLANG = "clang", "--target=aarch64-linux-gnu", "-nostdinc++"


def check_operations(command, target, folder, emulator=()):
    calls = "".join(f"run<{spelled(name)}, {lanes}, {count}>();" for name, lanes, count in CASES)
    program, spec = folder / "host", CPU_TARGETS[target]
    compile_cpp(command, *spec.flags, f"-DCASES={calls}", HERE / "host.cpp", "-o", program, "-lm")
    given = b"".join(fragments.operands(*case).tobytes() for case in CASES)
    output = io.BytesIO(run(*emulator, program, input=given))
    assert output.read(1)[0] == spec.lanes[np.dtype(sf.half)]
    for case in CASES:
        results = fragments.blank_results(*case)
        for array in results:
            assert output.readinto(array.view(np.uint8)) == array.nbytes
        fragments.check(case[0], *results)


def build_and_run(text, folder, *flags, **options):
    (folder / "main.cpp").write_text(text)
    compile_cpp(["g++"], *flags, folder / "main.cpp", "-o", folder / "main")
    return run(folder / "main", **options)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_cases_catch_a_fused_product_and_a_mac_that_rounds_twice():
    for case in CASES[1], CASES[3], CASES[5]:
        rows, dots = fragments.expected(*case)
        a, b, c = fragments.operands(*case).transpose(1, 0, 2)
        fused = fragments.by_reference("mul_add", a, c, b)
        assert np.count_nonzero(abs(fused) > abs(rows["a * c + b"])) > 50
        assert np.count_nonzero(np.isfinite(dots)) > 50
    for case in CASES[1], CASES[3]:
        a, b, c = fragments.operands(*case).astype(float).transpose(1, 0, 2)
        with np.errstate(all="ignore"):
            twice = (a * b + c).astype(sf.float32).astype(TYPES[case[0]])
        assert np.count_nonzero(abs(twice) > abs(fragments.expected(*case)[0]["mac"]))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("g++ -O2", "avx2"),
        later("g++ -O2", "scalar"),
        later("g++ -O3 -march=native", "avx512"),
        later("clang++ -O2 -ffp-contract=fast", "scalar"),
        later("clang++ -O0", "avx2"),
        later("clang++ -O3 -march=native -ffp-contract=fast", "avx512"),
        later("g++ -O2", "neon"),
        *(
            pytest.param(f"{compiler} {level}", name, marks=pytest.mark.slow)
            for compiler in ("g++", "clang++")
            for level in ("-O0", "-O3")
            for name in CPU_TARGETS
        ),
    ],
)
def test_operations(command, name, tmp_path):
    if name not in sf.targets():
        pytest.skip(f"needs {CPU_TARGETS[name].needs}")
    check_operations(command.split(), name, tmp_path)


@pytest.mark.wide
@pytest.mark.skipif("avx2" not in sf.targets(), reason="needs FMA")
def test_scalar_code_is_not_fused(tmp_path):
    check_operations(["g++", "-O2", "-mfma"], "scalar", tmp_path)


@pytest.mark.cross
@pytest.mark.parametrize("name", ["neon", "scalar"])
def test_operations_on_arm(name, tmp_path):
    check_operations([*ARM_CLANG, "-O2", "-ffp-contract=fast"], name, tmp_path, QEMU)


CONVERSIONS = """
#include <simdfrag/array.hpp>
#include <stdio.h>
template <class From> static void convert() {
    static From in[COUNT];
    if (fread(in, sizeof in, 1, stdin) != 1) return;
    for (From x : in) {
        const simdfrag::Array<float, 2> out = {simdfrag::half(x), simdfrag::bfloat16(x)};
        fwrite(&out, sizeof out, 1, stdout);
    }
}
int main() {
    convert<float>(), convert<double>();
    convert<int>(), convert<long>(), convert<unsigned long>();
}
"""


@pytest.mark.wide
def test_a_number_is_rounded_once(tmp_path):
    """The numbers lie on ties of both types, and next to them."""
    rng, count = np.random.default_rng(0), 6000
    ties = (rng.integers(1 << 11, 1 << 12, count) >> rng.choice([0, 3], count)) | 1
    steps, signs = rng.integers(-1, 2, count), rng.choice([-1, 1], count)
    scaled = signs * np.ldexp(ties, rng.choice([*range(-40, 8), *range(-146, -130), 119], count))
    with np.errstate(all="ignore"):
        sources = [
            np.where(steps, any_bits(rng, count, np.float32), scaled.astype(np.float32)),
            (scaled.view(np.int64) + steps).view(np.float64),
            (signs * (ties << rng.integers(19, size=count)) + steps).astype(np.int32),
            signs * (ties << rng.integers(51, size=count)) + steps,
            ((ties << rng.integers(53, size=count)) + steps).view(np.uint64),
        ]
    given = b"".join(x.tobytes() for x in sources)
    output = build_and_run(CONVERSIONS, tmp_path, "-O2", f"-DCOUNT={count}", input=given)
    results = np.frombuffer(output, np.float32).reshape(len(sources), count, 2)
    with sf.target("reference"):
        for source, result in zip(sources, results, strict=True):
            for got, dtype in zip(result.T, (sf.half, sf.bfloat16), strict=True):
                wanted = sf.astype(sf.astype(source, dtype), sf.float32)
                assert_same_bits(got, wanted, f"{source.dtype} to {dtype}")


INTERFACE = """
#include <simdfrag/array.hpp>
#include <assert.h>
#include <type_traits>
using namespace simdfrag;
static_assert(std::is_trivial_v<Array<half, 3>> && std::is_standard_layout_v<Array<half, 3>>);
static_assert(alignof(Array<half, 3>) == 2 && alignof(Array<half, 6>) == 4);
static_assert(alignof(Array<bfloat16, 8>) == 16 && alignof(Array<float, 64>) == 16);
static_assert(std::is_same_v<decltype(dot(Array<half, 2>{}, Array<half, 2>{}, 0)), float>);
static_assert(!std::is_convertible_v<half, float> && !std::is_convertible_v<half, bfloat16>);
int main() {
    unsigned short bits[] = {0, 0x3c00, 0x4000, 0x4200, 7};
    auto a = Array<half, 3>::load(bits + 1);
    a += 1;
    a[0] = -a[1] * 2 + 1;
    a.store(bits);
    assert(bits[0] == 0xc500 && bits[2] == 0x4400 && bits[3] == 0x4200);
    float sum = 0;
    for (bfloat16 x : astype<bfloat16>(a * 65)) sum += float(x);
    assert(sum == -324 + 195 + 260 && a.size() == 3);
    assert(float(mac(3, half(683), 0x1p-20)) == 2050);
    const Array<float, 1> one(5), zero{};
    assert(mac(2, 3, one + zero)[0] == 11);
}
"""


@pytest.mark.wide
def test_layout_and_element_access(tmp_path):
    build_and_run(INTERFACE, tmp_path, "-fsanitize=address,undefined")


@pytest.mark.wide
def test_the_documented_program(tmp_path):
    (text,) = re.findall(r"(?s)```cpp\n(.*?)```", (ROOT / "docs/guide/cpp.md").read_text())
    assert build_and_run(text, tmp_path).decode() == re.search(r"// prints (.*\n)", text)[1]


@pytest.mark.wide
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_file_defines_nothing_for_the_linker_to_merge(compiler, tmp_path):
    """Or code built for one instruction set could stand in for that of another."""
    body = "".join(
        f"void f(Operands<{t}, 3> &a, Results<{t}, 3> &b, float *c) {{ operate(a, b, c); }}\n"
        for t in map(spelled, TYPES)
    )
    (tmp_path / "one.cpp").write_text(f'#include "operations.hpp"\n{body}')
    flags = "-O0", "-march=native", f"-I{HERE}", "-c"
    compile_cpp([compiler], *flags, tmp_path / "one.cpp", "-o", tmp_path / "one.o")
    symbols = run("nm", "-C", "--defined-only", "--extern-only", tmp_path / "one.o").decode()
    assert len(re.findall(r" T f\(", symbols)) == len(TYPES)
    assert not re.findall(r"(?m)^\w+ \w (?!f\(|DW\.ref\.|__clang_call_terminate).*", symbols)


@pytest.mark.parametrize(
    "flag", ["-ffast-math", later("-ffinite-math-only"), later("-funsafe-math-optimizations")]
)
def test_fast_math_is_refused(flag):
    errors = compile_cpp(["g++"], flag, "-E", HERE / "operations.hpp", fails=True)
    assert "fast math changes simdfrag's results" in errors


@pytest.mark.wide
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
def test_so_are_the_parts_that_clang_has_no_macro_for():
    flags = "-funsafe-math-optimizations", "-fsyntax-only"
    errors = compile_cpp(["clang++"], *flags, HERE / "operations.hpp", fails=True)
    assert "fast math changes simdfrag's results" in errors


@pytest.mark.parametrize("name", [name for name in sf.targets() if name in CPU_TARGETS])
def test_macros_are_left_as_found(name):
    def macros(text):
        text = f"#define V 1\n#define P 2\n#define SF_INLINE 3\n{text}".encode()
        flags = *CPU_TARGETS[name].flags, "-E", "-dM", "-xc++", "-"
        return set(compile_cpp(["g++"], *flags, input=text).decode().splitlines())

    system = ["math.h", "stdint.h", "string.h", "arm_neon.h" if ON_ARM else "immintrin.h"]
    before = "".join(f"#include <{header}>\n" for header in system)
    without, found = macros(before), macros(f"{before}#include <simdfrag/array.hpp>")
    assert without <= found
    added = {line.split()[1] for line in found - without}
    assert {n for n in added if not re.fullmatch(r"SIMDFRAG_\w+_HPP", n)} == {"SIMDFRAG_INLINE"}


def test_the_macro_guards_are_current():
    current = all(path.read_text() == text for path, text in generate_macro_guards.render().items())
    assert current, "run `python tools/generate_macro_guards.py`"
