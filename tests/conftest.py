import contextlib
import os
import signal

import hypothesis
import pytest
import support
from support import emulation

import simdfrag as sf
from simdfrag.runtime import compiler

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# Every kernel that the suite compiles must be free of warnings.
compiler.FLAGS += ("-Wall", "-Wextra", "-Werror")


def pytest_addoption(parser):
    parser.addoption(
        "--emulate-cuda",
        nargs="?",
        const=60,
        type=lambda text: int(text.removeprefix("sm_")),
        metavar="ARCH",
        help="also test the cuda target, on a GPU emulated on the CPU (default sm_60)",
    )
    parser.addoption("--nvrtc", type=int, choices=(12, 13), help="use only this version of NVRTC")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    support.with_cuda = bool(config.getoption("emulate_cuda")) or sf.cuda.is_available()


def pytest_itemcollected(item):
    if item.get_closest_marker("wide"):
        item.add_marker("integration")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the suite out of the user's cache. Parallel workers share one folder."""
    if "SIMDFRAG_CACHE_DIR" not in os.environ:
        base = tmp_path_factory.getbasetemp()
        shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        os.environ["SIMDFRAG_CACHE_DIR"] = str(shared / "kernels")


@pytest.fixture(scope="session", autouse=True)
def emulate_cuda(own_cache, pytestconfig):
    arch = pytestconfig.getoption("emulate_cuda")
    with contextlib.ExitStack() as stack:
        if major := pytestconfig.getoption("nvrtc"):
            stack.enter_context(emulation.using_nvrtc(major))
        if arch:
            stack.enter_context(emulation.installed(arch))
        yield


@pytest.fixture
def emulated_gpu(request):
    """Two emulated GPUs: sm_60, or what an indirect parameter says. See `emulation.Gpu`."""
    with emulation.installed(getattr(request, "param", 60)) as gpu:
        yield gpu


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    lists_its_own = any(mark.kwargs.get("indirect") == ["target"] for mark in marks)
    if "target" in metafunc.fixturenames and not lists_its_own:
        metafunc.parametrize("target", support.all_targets(), indirect=True)


@pytest.fixture
def target(request):
    """Runs the test once on each target."""
    with sf.target(request.param):
        yield request.param


@pytest.fixture
def threads():
    """`sf.set_num_threads`, undone after the test."""
    before = sf.get_num_threads()
    yield sf.set_num_threads
    sf.set_num_threads(before)


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The source of each run of the C compiler, starting from an empty cache."""
    from simdfrag.backends.cpu import loader

    seen, run = [], compiler.run
    monkeypatch.setenv("SIMDFRAG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(compiler, "run", lambda *args: (seen.append(args[1]), run(*args))[1])
    with sf.target("scalar"):
        yield seen
