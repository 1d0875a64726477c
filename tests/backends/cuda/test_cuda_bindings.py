"""The cffi declarations against NVIDIA's headers, and compiling with no GPU."""

import re
import subprocess

import numpy as np
import pytest
from support import run_python
from support.emulation.build import cuda_include

import simdfrag as sf
from simdfrag.backends.cuda import driver, nvrtc
from simdfrag.runtime import cache, sources

X = np.ones(8, sf.half)


@sf.kernel
def blend(x, y):
    return x * y + x  # the line to quote


def mismatches(header, declarations, constants):
    """What the C compiler says against these declarations, given the real ones."""
    lines = [f"#include <{header}>", "#include <stdint.h>"]
    for base, names in re.findall(r"typedef (unsigned long long|\w+) (.*);", declarations):
        for name in names.split(", "):
            lines.append(f'_Static_assert(sizeof({name}) == sizeof({base}), "{name}");')
    # C refuses to declare a function again with other types.
    prototypes = re.sub(r"typedef .*;", "", declarations)
    lines += [f"void *use_{name} = {name};" for name in re.findall(r"(\w+)\(", prototypes)]
    lines.append(prototypes)
    lines += [f'_Static_assert({name} == {value}, "{name}");' for name, value in constants.items()]
    folders = [cuda_include(), cuda_include().parent.parent / "cuda_nvrtc" / "include"]
    command = ["cc", "-fsyntax-only", "-Werror", *(f"-I{f}" for f in folders), "-x", "c", "-"]
    return subprocess.run(command, input="\n".join(lines), capture_output=True, text=True).stderr


@pytest.mark.parametrize(("module", "header"), [(driver, "cuda.h"), (nvrtc, "nvrtc.h")])
def test_declarations_and_constants_are_those_of_the_header(module, header):
    constants = {k: v for k, v in vars(module).items() if re.match("CUDA_|CU_|NVRTC_", k)}
    assert constants
    assert mismatches(header, module.DECLARATIONS, constants) == ""


def test_no_function_is_bound_by_a_name_that_the_header_replaces():
    """Such a symbol is still in the library, with the 32-bit sizes of early CUDA."""
    command = ["cc", "-E", "-dM", f"-I{cuda_include()}", "-include", "cuda.h", "-x", "c", "-"]
    macros = subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    renamed = set(re.findall(r"#define (cu\w+) ", macros))
    assert "cuMemAlloc" in renamed
    assert not renamed & set(re.findall(r"(\w+)\(", driver.DECLARATIONS))


@pytest.mark.parametrize(
    ("declarations", "constants"),
    [
        ("CUresult cuMemAlloc_v2(CUdeviceptr *address, int bytes);", {}),
        ("CUresult cuNoSuchFunction(void);", {}),
        ("typedef int CUstream;", {}),
        ("", {"CUDA_ERROR_NO_DEVICE": 101}),
    ],
)
def test_the_header_check_catches_mistakes(declarations, constants):
    assert "error" in mismatches("cuda.h", declarations, constants)


@pytest.fixture
def no_driver(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "library_path", lambda: str(tmp_path / "libcuda.so.1"))


def test_source_and_cubins_need_no_driver_and_are_cached(tmp_path):
    code = """
        import numpy as np, simdfrag as sf
        from simdfrag.backends.cuda import driver, nvrtc

        driver.load = None
        runs, real = [], nvrtc.compile_cubin
        nvrtc.compile_cubin = lambda *args: (runs.append(real(*args)), runs[-1])[1]
        square, x = sf.kernel(lambda x: x * x), np.ones(3, sf.half)
        assert "sf_dense" in square.source(x, target="sm_60")
        cubins = [sf.cuda.compile(square, x, arch=arch) for arch in ("sm_60", "sm_90", "sm_60")]
        assert cubins == [*runs, runs[0]] and runs[0] != runs[1] and runs[0][:4] == b"\\x7fELF"
    """
    done = run_python(code, SIMDFRAG_CACHE_DIR=str(tmp_path), SIMDFRAG_TARGET="scalar")
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("*.cubin"))) == 2


def test_source_quotes_the_python_line():
    assert "the line to quote" in blend.source(X, X, target="sm_75")


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (nvrtc, "version", lambda arch: (99, 0)),
        (nvrtc, "OPTIONS", ("--other",)),
        (sources, "cuda_stamp", lambda: "edited"),
        (sources, "header_stamp", lambda: "edited"),
    ],
)
def test_a_cubin_is_compiled_again_when_its_makings_change(
    monkeypatch, tmp_path, owner, name, value
):
    monkeypatch.setattr(cache, "directory", lambda: tmp_path)
    images = iter([b"first", b"second"])
    monkeypatch.setattr(nvrtc, "compile_cubin", lambda text, arch: next(images))
    assert [sf.cuda.compile(blend, X, X) for _ in range(2)] == [b"first", b"first"]
    monkeypatch.setattr(owner, name, value)
    assert sf.cuda.compile(blend, X, X) == b"second"


@pytest.mark.parametrize("arch", ["sm_52", "sm60", "60", 60, "sm_060", None])
def test_a_bad_architecture_is_named(arch):
    with pytest.raises(ValueError, match=f"'sm_60' or a later one, not {arch!r}"):
        sf.cuda.compile(blend, X, X, arch=arch)


def test_compile_takes_only_traced_functions():
    with pytest.raises(TypeError, match=r"takes an @sf\.kernel or an @sf\.program"):
        sf.cuda.compile(lambda x: x, X)


def test_a_compile_error_carries_the_log():
    done = run_python(
        "from simdfrag.backends.cuda import nvrtc; nvrtc.compile_cubin('oops x;', 75)"
    )
    assert re.search(r"CompileError: NVRTC failed for sm_75:\n.*oops", done.stderr)


@pytest.mark.usefixtures("no_driver")
def test_without_a_driver():
    assert not sf.cuda.is_available()
    assert re.match("not available: .*install it", sf.cuda.describe())
    for call in (lambda: sf.target("cuda"), lambda: sf.cuda.to_device(X), sf.cuda.synchronize):
        with pytest.raises(sf.cuda.CudaError, match=r"NVIDIA driver .* did not load; install it"):
            call()


def test_without_nvrtc(emulated_gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(nvrtc, "library_paths", lambda: iter([str(tmp_path / "libnvrtc.so.12")]))
    nvrtc.load.cache_clear()
    assert not sf.cuda.is_available()
    x = sf.cuda.to_device(X)
    for call in (lambda: blend(x, x), lambda: sf.cuda.compile(blend, X, X)):
        with pytest.raises(sf.cuda.CudaError, match=r"NVRTC.* not found; install .*`cuda12` extra"):
            call()


def test_pascal_with_cuda_13(emulated_gpu, monkeypatch):
    monkeypatch.setattr(nvrtc.load(), "version", (13, 0))
    monkeypatch.setattr(nvrtc.load(), "architectures", [75, 80, 86, 89, 90, 100, 120])
    assert not sf.cuda.is_available()
    with pytest.raises(sf.cuda.CudaError, match=r"13\.0 .* sm_60; .*Pascal.*`cuda12` extra"):
        sf.target("cuda")


@pytest.mark.parametrize(
    ("emulated_gpu", "remedy"), [(52, "Pascal"), (990, "newer NVRTC")], indirect=["emulated_gpu"]
)
def test_a_card_too_old_or_too_new(emulated_gpu, remedy):
    assert not sf.cuda.is_available()
    assert remedy in sf.cuda.describe()


def test_nvrtc_is_found_without_cuda_pathfinder():
    done = run_python("""
        import sys
        sys.modules["cuda.pathfinder"] = None
        from simdfrag.backends.cuda import nvrtc
        assert nvrtc.compile_cubin('extern "C" __global__ void f() {}', 75)[:4] == b"\\x7fELF"
    """)
    assert done.returncode == 0, done.stderr


def test_work_on_the_cpu_imports_nothing_of_cuda():
    code = """
        import sys, numpy as np, simdfrag as sf
        sf.dot(np.ones(3, sf.half), sf.add([1, 2, 3], np.ones(3, sf.half)).astype(sf.half))
        print([name for name in sys.modules if "cuda" in name], "cuda" in sf.targets())
    """
    done = run_python(code, SIMDFRAG_TARGET="scalar")
    assert (done.stdout, done.stderr) == ("[] False\n", "")
