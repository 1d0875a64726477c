"""A wheel, an sdist and a git URL each install into a clean environment, and work there.

Three builds cover both compilers, and the oldest and newest of Python and of each dependency.
"""

import functools
import json
import os
import re
import shutil
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
from environments import METADATA, PROJECT, PYTHONS, Environment, interpreter, oldest, run
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from support import ROOT, cmake, source_files

import simdfrag as sf

pytestmark = pytest.mark.install

OLDEST = oldest(PROJECT["dependencies"])
BRIDGE = "3.12"  # a Python with wheels of both the oldest NumPy and the newest
FOR_CPP = [
    "simdfrag/array.hpp",
    "cmake/simdfrag-config.cmake",
    "cmake/simdfrag-config-version.cmake",
]
LITTER = [  # what work leaves in a checkout
    "simdfrag/_native.cpython-39-x86_64-linux-gnu.so",
    "simdfrag/ir/__pycache__/ops.cpython-39.pyc",
    "tests/__pycache__/support.cpython-39.pyc",
    "tests/.hypothesis/constants/0",
    "docs/.mypy_cache/cache.json",
    "build/objects/0.o",
]
# Besides the sample, the tests of what leans on Python's bytecode and frames, or on a C API.
SUITE = [
    "install/sample.py",
    "jit/test_kernel.py",
    "jit/test_plain_python.py",  # these two read bytecode and frames, which differ by version
    "jit/test_debug.py",
    "replay/test_replay.py",
    "accuracy/test_blame.py",
]


@pytest.fixture(scope="module")
def new_environment(tmp_path_factory):
    find = functools.cache(lambda version: interpreter(version, folder("python") / version))
    folder = tmp_path_factory.mktemp
    return lambda version, cc: Environment(find(version), folder("user"), cc)


@pytest.fixture(scope="module")
def new_checkout(tmp_path_factory):
    """Copies the working tree, so that a build neither uses nor disturbs the one there."""

    def copy():
        folder = tmp_path_factory.mktemp("checkout")
        for name in [*source_files(), *LITTER]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch() if name in LITTER else shutil.copy(ROOT / name, folder / name)
        return folder

    return copy


@pytest.fixture(scope="module")
def wheel(new_environment, new_checkout):
    """Built in isolation, so against the newest NumPy."""
    builder = new_environment(BRIDGE, "gcc")
    builder.pip("wheel", "--no-deps", "--wheel-dir", "dist", new_checkout())
    (path,) = (builder.folder / "dist").iterdir()
    return path


@pytest.fixture(scope="module")
def sdist(new_checkout):
    folder = new_checkout()
    run(sys.executable, "-m", "build", "--sdist", cwd=folder)
    (path,) = (folder / "dist").iterdir()
    return path


@pytest.fixture(scope="module")
def wheel_gcc_oldest(new_environment, wheel):
    environment = new_environment(BRIDGE, "gcc")
    environment.pip("install", wheel, *OLDEST)
    return environment


@pytest.fixture(scope="module")
def sdist_clang_oldest(new_environment, sdist):
    """The oldest of everything, the build's own requirements too."""
    builder, environment = (new_environment(PYTHONS[0], "clang") for _ in range(2))
    builder.pip("install", *oldest(METADATA["build-system"]["requires"]))
    builder.pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", "dist", sdist)
    environment.pip("install", *(builder.folder / "dist").iterdir(), *OLDEST)
    return environment


@pytest.fixture(scope="module")
def git_gcc_newest(new_environment, new_checkout):
    folder, environment = new_checkout(), new_environment(PYTHONS[-1], "gcc")
    settings = "user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Test"]):
        run("git", *(word for setting in settings for word in ("-c", setting)), *words, cwd=folder)
    environment.pip("install", f"git+{folder.as_uri()}")
    shutil.rmtree(folder)
    return environment


@pytest.fixture(params=["wheel_gcc_oldest", "sdist_clang_oldest", "git_gcc_newest"])
def installed(request):
    return request.getfixturevalue(request.param)


def package_folder(environment):
    return Path(environment.python("import simdfrag; print(simdfrag.__path__[0])").strip())


def test_the_classifiers_start_at_the_oldest_python():
    assert PROJECT["requires-python"] == f">={PYTHONS[0]}"
    assert sorted(PYTHONS, key=Version) == PYTHONS


def test_the_wheel_is_tagged_for_one_python_and_platform(wheel):
    name, version, _, tags = parse_wheel_filename(wheel.name)
    python, platform = f"cp{BRIDGE.replace('.', '')}", re.sub("[-.]", "_", sysconfig.get_platform())
    assert (name, str(version)) == ("simdfrag", sf.__version__)
    assert [*map(str, tags)] == [f"{python}-{python}-{platform}"]


def test_the_wheel_holds_only_the_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()}
    assert tops == {"simdfrag", f"simdfrag-{sf.__version__}.dist-info"}


def test_the_sdist_holds_the_sources_and_nothing_else(sdist):
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    names = {name for name in names if not name.startswith("simdfrag.egg-info/")}
    assert names - {"PKG-INFO", "setup.cfg"} == {n for n in source_files() if n[0] != "."}
    assert {f"csrc/{name}" for name in FOR_CPP} <= names


def test_the_package_is_its_sources_and_one_extension(installed):
    folder = package_folder(installed)
    assert installed.folder in folder.parents
    files = [p for p in folder.rglob("*") if p.is_file() and p.parent.name != "__pycache__"]
    (extension,) = folder.glob("_native.*")
    sources = [name for name in source_files() if name.startswith(("simdfrag/", "csrc/"))]
    expected = {name.removeprefix("simdfrag/") for name in sources}
    assert {str(p.relative_to(folder)) for p in files if p != extension} == expected
    assert {"py.typed", "csrc/abi.h", *(f"csrc/{name}" for name in FOR_CPP)} <= expected


def test_cpp_finds_the_installed_headers(installed):
    folder = Path(installed.python("import simdfrag; print(simdfrag.get_include())").strip())
    assert package_folder(installed) in folder.parents
    run(
        "g++",
        "-std=c++17",
        "-fsyntax-only",
        "-xc++",
        f"-I{folder}",
        "-include",
        FOR_CPP[0],
        os.devnull,
    )
    assert cmake.found_version(folder, installed.folder / "cmake") == sf.__version__


def test_the_extension_names_its_compiler_but_no_folder(installed):
    (extension,) = package_folder(installed).glob("_native.*")
    content = extension.read_bytes()
    assert (b"clang version" in content) == (installed.cc == "clang")
    tops = b"|".join(re.escape(bytes(path)) for path in Path("/").iterdir())
    assert re.findall(rb"(?:%b)/[\w./-]{3,}" % tops, content) == []


def test_only_the_required_dependencies_are_there(installed, request):
    listed = json.loads(installed.run("pip", "list", "--format=json"))
    versions = {canonicalize_name(row["name"]): row["version"] for row in listed}
    assert not {"safetensors", "torch", "pytest", "hypothesis"} & set(versions)
    for pin in map(Requirement, OLDEST):
        is_oldest = versions[canonicalize_name(pin.name)] in pin.specifier
        assert is_oldest == request.node.callspec.id.endswith("oldest"), pin


def test_info_and_demo_run(installed):
    info = installed.run("simdfrag", "info", PYTHONWARNINGS="error")
    assert re.search(rf"version +{re.escape(sf.__version__)}\n", info)
    assert re.search(rf"compiler +\S*/{installed.cc}\b", info)
    demo = installed.run("simdfrag", "demo", PYTHONWARNINGS="error")
    assert len(re.findall(r"\d\.\dx", demo)) >= 3, demo  # a speed-up in each row


def test_built_in_ops_need_no_compiler(installed):
    code = """if True:
        import simdfrag as sf
        x = sf.full((3, 70), 2.0)
        print(sf.sum(sf.matmul(sf.mac(x, x, x), x.T)), sf.sum(sf.softmax(x[:, :64])))
    """
    # Stale built-ins and a missing compiler would each warn, and a warning is an error here.
    assert [*map(float, installed.python(code, CC="no-such-compiler").split())] == [7560, 3]


def test_a_new_kernel_compiles(installed, tmp_path):
    code = """if True:
        import simdfrag as sf
        print(sf.kernel(lambda x: x * x - 3 * x)(sf.arange(5)).tolist())
    """
    result = installed.python(code, SIMDFRAG_CACHE_DIR=str(tmp_path / "kernels"))
    assert json.loads(result) == [0, -2, -2, 0, 4]
    assert len([*tmp_path.rglob("*.so")]) == 1


def test_a_sample_of_the_suite_passes(installed):
    """pytest goes beside the environment, which stays as a user has it."""
    tools, tests = installed.folder / "tools", installed.folder / "tests"
    installed.pip("install", "--target", tools, "pytest", "pytest-xdist", "hypothesis")
    shutil.copytree(ROOT / "tests", tests, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", installed.folder)
    files = [tests / name for name in SUITE]
    installed.run("python", "-m", "pytest", "-nauto", "--tb=short", *files, PYTHONPATH=str(tools))
