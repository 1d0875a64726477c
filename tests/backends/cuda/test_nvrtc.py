"""Which NVRTC compiles for a card, and what it gives."""

import re

import numpy as np
import pytest
from support import assert_same_bits, emulation, normal, run_python
from support.emulation import assembler

import simdfrag as sf
from simdfrag.backends.cuda import nvrtc

SOURCE = 'extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }'
compile_cubin = nvrtc.compile_cubin  # which the emulator replaces


def test_with_both_wheels_each_card_gets_the_first_that_knows_it(monkeypatch):
    nvrtc.check_arch(60)
    assert [nvrtc.version(arch)[0] for arch in (60, 70, 90, 110)] == [12, 12, 12, 13]
    paths = sorted(nvrtc.library_paths(), key=lambda path: "libnvrtc.so.13" not in path)
    with emulation.using_nvrtc(13), monkeypatch.context() as patch:
        patch.setattr(nvrtc, "library_paths", lambda: iter(paths))
        assert [nvrtc.version(arch)[0] for arch in (60, 70, 90)] == [12, 12, 13]
        assert nvrtc.compile_cubin(SOURCE, 60).startswith(b"\x7fELF")


def test_version_13_alone_refuses_pascal():
    with emulation.using_nvrtc(13), pytest.raises(sf.cuda.CudaError, match="`cuda12` extra"):
        nvrtc.compile_cubin(SOURCE, 61)


@pytest.mark.parametrize("emulated_gpu", [120], indirect=True)
def test_a_card_that_nvrtc_does_not_know_gets_ptx(emulated_gpu, tmp_path):
    images = []

    def finish_as_the_driver_would(text, arch):
        images.append(compile_cubin(text, arch))
        return assembler.assemble(images[-1].removesuffix(b"\0").decode(), arch)

    x = normal(0, 99, sf.bfloat16)
    with emulation.using_nvrtc(12), pytest.MonkeyPatch.context() as patch:
        as_in_12_1 = [arch for arch in nvrtc.load().architectures if arch <= 90]
        patch.setattr(nvrtc.load(), "architectures", as_in_12_1)
        patch.setattr(nvrtc, "compile_cubin", finish_as_the_driver_would)
        patch.setenv("SIMDFRAG_CACHE_DIR", str(tmp_path))
        assert sf.cuda.is_available()
        assert_same_bits(sf.add(*[sf.cuda.to_device(x)] * 2).numpy(), np.add(x, x))
    (image,) = images
    assert b"\n.target sm_90\n" in image
    assert image.index(b"\0") == len(image) - 1


def test_an_architecture_spelled_as_the_macro_is_refused():
    with pytest.raises(sf.cuda.CudaError, match="if you do not mean sm_90"):
        nvrtc.compile_cubin(SOURCE, 900)


@pytest.mark.parametrize("major", [12, 13])
def test_the_verbose_log_has_registers_and_spills(major):
    with emulation.using_nvrtc(major):
        image, log = nvrtc.compile_verbosely(SOURCE, 90)
    assert image.startswith(b"\x7fELF")
    assert re.search(r"(?s)twice.* 0 bytes spill stores.*Used \d+ registers", log)


@pytest.mark.wide
@pytest.mark.parametrize("major", [12, 13])
def test_compiling_does_not_look_for_the_driver(major):
    code = f"""
        from simdfrag.backends.cuda import nvrtc
        paths = [path for path in nvrtc.library_paths() if "libnvrtc.so.{major}" in path]
        nvrtc.library_paths = lambda: iter(paths)
        nvrtc.compile_cubin({SOURCE!r}, 90)
    """
    done = run_python(code, LD_DEBUG="libs")
    assert (done.returncode, "libnvrtc" in done.stderr) == (0, True)
    assert "libcuda.so" not in done.stderr
