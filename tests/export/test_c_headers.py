"""Headers for CPUs: the library's bits, whatever builds them."""

import random
import re
import subprocess

import numpy as np
import pytest
from support import assert_same_bits, exported, guards, later, normal, random_programs
from support.exported import build, call, compile_text, for_kernel, for_program
from support.modes import MODES, caller_mode

import simdfrag as sf
from simdfrag import Array, float32, half

TARGETS = sf.targets()[:-1]
BEST = TARGETS[0]
NATIVE = "-O3 -march=native"


@sf.kernel
def blend(x, y, weight):
    return sf.exp(x) * weight + y, sf.sin(x).astype(float32) * (y.astype(float32) / 3) + 0.1


@sf.kernel
def centred(a, b, offset):
    return a - a.max(), sf.dot(a, b, offset)


@sf.program
def weigh_rows(table, rows, out, scale, unused, *, lanes=8):
    i = sf.program_id(1) * 2 + sf.program_id(0)
    spare = sf.scratch(float32, 8192)
    spare[i] = rows[i].astype(float32)
    out.store((i, 0), table.gather(rows[i]).astype(float32) * scale + spare[i])


def placed(arrays, side):
    return [guards.Island(1 << 20).place(x, side) if np.ndim(x) else x for x in arrays]


def check_kernel(entry, kernel, n, args, side="end"):
    """`args` hold n elements, or n fragments."""
    with sf.target("reference"):
        expected = kernel(*args)
    expected = expected if isinstance(expected, tuple) else (expected,)
    outs = placed([np.zeros_like(x) for x in expected], side)
    call(entry, for_kernel(n, *placed(args, side), *outs))
    for actual, right in zip(outs, expected, strict=True):
        assert_same_bits(actual, right)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    x, lanes = np.zeros(1, half), Array[half, 5].zeros()
    table, rows, out = np.zeros((1, 20), half), np.zeros(1, np.int32), np.zeros((1, 1), float32)
    headers = {
        "blend": sf.export(blend, x, x, 0.5),
        "plain": sf.export(blend, x, x, 0.5, target="scalar", name="plain"),
        "centred": sf.export(centred, lanes, lanes, float32(0)),
        "weigh_rows": sf.export(weigh_rows, table, rows, out, 2.0, None),
    }
    return build(tmp_path_factory.mktemp("samples"), headers)


@pytest.mark.parametrize("name", ["blend", "plain"])
def test_any_n(samples, name):
    for n in (0, 1, 63, 64, 65, 1000):
        for side in guards.SIDES:
            check_kernel(samples[name], blend, n, [*normal(n, (2, n)), 0.3], side)


def test_a_result_may_take_an_inputs_place(samples):
    x, y = normal(0, (2, 100))
    expected = blend(x, y, 0.3)[0]
    call(samples["blend"], for_kernel(100, x, y, 0.3, x, np.zeros(100, float32)))
    assert_same_bits(x, expected)


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_mode_changes_nothing_and_is_kept(samples, mode):
    x, y = normal(0, (2, 1000))
    y[:100] *= 1e-4
    expected, outs = blend(x, y, 0.3), (np.zeros(1000, half), np.zeros(1000, float32))
    arguments = for_kernel(1000, x, y, 0.3, *outs)
    with caller_mode(mode):
        call(samples["blend"], arguments)
    for actual, right in zip(outs, expected, strict=True):
        assert_same_bits(actual, right)


def test_a_kernel_across_lanes_takes_n_fragments(samples):
    (a, b), outs = normal(0, (2, 3, 5)), (np.zeros((3, 5), half), np.zeros(3, float32))
    call(samples["centred"], for_kernel(3, *placed([a, b], "end"), float32(0.1), *outs))
    for i in range(3):
        expected = centred(Array[half, 5](a[i]), Array[half, 5](b[i]), float32(0.1))
        for actual, right in zip(outs, expected, strict=True):
            assert_same_bits(actual[i], right)


def test_a_program_says_what_went_wrong(samples):
    table, rows = normal(0, (40, 7)).T[:, ::2], np.array([6, -1, 0, 3, 3, 2], np.int32)
    out, expected = np.zeros((2, 6, 20), float32)

    def status(grid, table):
        return call(samples["weigh_rows"], for_program(grid, table, rows, out, 0.3))

    weigh_rows[2, 3](table, rows, expected, 0.3, None)
    assert status((2, 3), table) == 0
    assert_same_bits(out, expected)
    assert status((2, 3), table[:6]) == 1  # the gather
    assert status((2, 3), table[:, :19]) == status((2, -1), table) == -1


@pytest.mark.wide
def test_a_programs_fragment_must_have_its_length(tmp_path):
    @sf.program
    def put(nothing, free, out):
        out.store(0, free + sf.scratch(half, 1 << 14).load(0, 8))

    lanes, out = normal(0, 8), np.zeros(8, half)
    header = sf.export(put, None, Array[half, 8](lanes), out)
    assert "free_.shape[0] must be 8" in header
    entry = build(tmp_path, {"put": header}, "gcc", "-O1")["put"]
    assert call(entry, for_program([1], lanes[:3], out)) == -1
    assert call(entry, for_program([1], lanes, out)) == 0
    assert_same_bits(out, lanes)


def random_kernel(seed):
    plan, rng = random.Random(seed), np.random.default_rng(seed)
    types = [plan.choice(random_programs.TYPES) for _ in "ab"]
    steps = [step for i, step in enumerate(random_programs.STEPS) if i not in (12, 13, 14)]

    def body(a, b, scale):
        choose, values = random.Random(seed).choice, [a, b, a * scale]
        for _ in range(5):
            values = [*values, choose(steps)(*(choose(values) for _ in "abc"))]
        wide = a.astype(float32)
        return values[-1] + values[-2], wide * b.astype(float32) + wide

    with sf.target("reference"):
        return sf.kernel(body), [*(random_programs.data(rng, 333, t) for t in types), 0.7]


BUILDS = [
    *(later(command, flags, 0) for command in ("gcc", "clang") for flags in ("-O0", NATIVE)),
    later("g++", NATIVE, 1),
    later("clang++", f"{NATIVE} -ffp-contract=fast", 2),
    *(
        pytest.param(command, flags, first, marks=pytest.mark.slow)
        for command in ("gcc", "clang", "g++", "clang++")
        for flags in ("-O0", NATIVE)
        for first in range(3, 12)
    ),
]


@pytest.mark.parametrize(("command", "flags", "first"), BUILDS)
def test_random_kernels_and_programs(tmp_path, command, flags, first):
    """Each target has its own, and all are in one file."""
    seeds = {f"{target}_{first}": 3 * first + i for i, target in enumerate(TARGETS)}
    kernels = {name: random_kernel(seed) for name, seed in seeds.items()}
    programs = {name: random_programs.make(seed) for name, seed in seeds.items()}
    headers = {}
    with sf.target("reference"):
        for name, target in zip(seeds, TARGETS, strict=True):
            (kernel, args), (program, _, arguments) = kernels[name], programs[name]
            headers[f"k_{name}"] = sf.export(kernel, *args, target=target, name=f"k_{name}")
            headers[f"p_{name}"] = sf.export(program, *arguments(), target=target, name=f"p_{name}")
    entries = build(tmp_path, headers, command, flags)
    for name in seeds:
        program, grid, arguments = programs[name]
        with sf.target("reference"):
            program[grid](*(expected := arguments()))
        for side in guards.SIDES:
            check_kernel(entries[f"k_{name}"], kernels[name][0], 333, kernels[name][1], side)
            with sf.target("reference"):
                args = placed(arguments(), side)
            assert call(entries[f"p_{name}"], for_program([grid], *args)) == 0
            for actual, right in zip(args[-2:], expected[-2:], strict=True):
                assert_same_bits(actual, right, name)


@pytest.mark.wide
def test_a_tuned_kernel(tmp_path):
    x = (normal(0, 500) * 100).astype(half)
    plain = sf.kernel(lambda x: sf.sqrt(x * x + 1))
    tuned = sf.accuracy.tune(plain, x, max_ulp=1)
    assert tuned.edits
    check_kernel(
        build(tmp_path, {"fixed": sf.export(tuned, x, name="fixed")})["fixed"], tuned, 500, [x]
    )


@pytest.mark.wide
def test_one_header_in_two_files_and_twice_in_one(tmp_path):
    (tmp_path / "double.h").write_text(
        sf.export(sf.kernel(lambda x: x + x), normal(0, 1, float32), name="twice")
    )
    include = '#include "double.h"\n'
    (tmp_path / "other.c").write_text(f"{include}void other(float *x) {{ twice(1, x, x); }}\n")
    main = """void other(float *);
    int main(void) { float x = 3; twice(1, &x, &x); other(&x); return (int)x; }"""
    flags = "-std=c11", "-pedantic", *exported.STRICT, tmp_path / "other.c"
    done, program = compile_text(tmp_path, 2 * include + main + "\n", "gcc", *flags)
    assert done.stderr == ""
    assert subprocess.run([program]).returncode == 12


@pytest.mark.wide
def test_two_different_headers_for_one_name_clash(tmp_path):
    x = np.zeros(1, half)
    text = "".join(sf.export(blend, x, x, weight, target="scalar") for weight in (1, 1.0))
    assert "blend" in compile_text(tmp_path, text, "gcc", "-c")[0].stderr


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("gcc", "-ffast-math"),
        *(later("gcc", flag) for flag in ("-Ofast", "-ffinite-math-only", "-fno-signed-zeros")),
        later("gcc", "-fsingle-precision-constant"),
        *(
            later("clang", flag)
            for flag in ("-ffast-math", "-O1 -ffast-math -fno-finite-math-only")
        ),
        *(later("clang", f"-O1 -f{part}") for part in ("reciprocal-math", "no-signed-zeros")),
        *(later("clang", f"-O1 -fno-honor-{kind}") for kind in ("nans", "infinities")),
    ],
)
def test_flags_that_change_results_are_an_error(tmp_path, command, flag):
    header = sf.export(sf.kernel(lambda x: x + x), np.zeros(1, half), target="scalar", name="f")
    done, _ = compile_text(tmp_path, f"{header}void *used = f;", command, *flag.split(), "-c")
    assert done.returncode
    assert "would change the results" in done.stderr


def test_it_holds_only_what_it_uses_and_names_the_lines():
    x = np.zeros(1, half)
    header = sf.export(blend, x, x, 0.5, target="avx2")
    assert "sf.exp(x) * weight + y" in header
    assert not re.findall(r'#include "', header)
    assert re.findall(r"(\w+)_table\[\] =", header) == ["blend_sf_sin_f16"]
    for name in re.findall(r"(?m)^static inline __attribute__\(\(always.*? (\w+)\(", header):
        assert len(re.findall(rf"\b{name}\b", header)) > 1, name
    declared = "void blend(int64_t n, const uint16_t *x, const uint16_t *y, double weight, "
    assert declared + "uint16_t *out0, float *out1)" in header


@pytest.mark.wide
def test_parameters_with_awkward_names(tmp_path):
    @sf.kernel
    def awkward(n, int, é, sf_main, stream, memcpy, M_PI, intptr_t, *out0):
        return n + int * é - sf_main + memcpy * M_PI * intptr_t + stream + out0[0], out0[1]

    args = [*normal(0, (4, 70)), True, *normal(2, (3, 70)), np.int8(3), normal(1, 70)]
    entry = build(tmp_path, {"awkward": sf.export(awkward, *args)}, "g++", "-O1")["awkward"]
    check_kernel(entry, awkward, 70, args)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "not a C identifier") for name in (None, "2x", "a-b", "é", "", 3)),
        *((name, "reserved word") for name in ("int", "class", "__x")),
        *((name, "standard library") for name in ("exp", "sqrtf", "main")),
    ],
)
def test_bad_names(name, reason):
    with pytest.raises(ValueError, match=reason):
        sf.export(sf.kernel(lambda x: x), np.zeros(1), name=name)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (sf.softmax, "softmax is not an @sf.kernel.*Python"),
        (sf.op(lambda x: x), "is Python"),
        (weigh_rows[1], "without its grid"),
        (3, "not int"),
    ],
)
def test_what_cannot_be_exported(function, reason):
    with pytest.raises(TypeError, match=reason):
        sf.export(function, np.zeros(1))


@pytest.mark.cross
def test_for_arm(tmp_path):
    x, y = normal(0, (2, 100))
    arrays = {"x": x, "y": y, **dict(zip(("first", "second"), blend(x, y, 0.3), strict=True))}
    text = sf.export(blend, x, y, 0.3, target="neon")
    for name, array in arrays.items():
        lanes = ", ".join(map(hex, array.view(f"u{array.itemsize}")))
        text += f"static const uint{8 * array.itemsize}_t {name}[] = {{{lanes}}};\n"
    text += """int main(void) {
        uint16_t a[100]; float b[100];
        blend(100, x, y, 0.3, a, b);
        return 7 + !!memcmp(a, first, sizeof a) + 2 * !!memcmp(b, second, sizeof b);
    }"""
    flags = "-O3", "-static", *exported.STRICT
    done, program = compile_text(tmp_path, text, "aarch64-linux-gnu-gcc", *flags)
    assert done.stderr == ""
    assert subprocess.run(["qemu-aarch64", "-cpu", "max", program]).returncode == 7
