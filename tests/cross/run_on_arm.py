"""Builds the extension with an Arm Python under qemu, and runs tests on it.

The arguments go to pytest. Python is emulated, so setup.py takes the path that it takes on an Arm
machine. Only the compiler is not: it is a cross compiler, both for the build and for new kernels.
"""

import compileall
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from foreign import ARM_GCC, QEMU, tool
from install.environments import METADATA, PROJECT
from support import ROOT, copy_sources

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"  # so that both read one bytecode
PREFIX = ROOT / "build" / f"arm-python{VERSION}"
PYTHON = PREFIX / "bin" / "emulated-python"
COPY = ROOT / "build" / "arm"
CPU = "neoverse-n1"  # it has half arithmetic, and none of what makes "max" slow to emulate
PACKAGES = [
    *METADATA["build-system"]["requires"],
    *PROJECT["dependencies"],
    *PROJECT["optional-dependencies"]["io"],
    *("pytest", "pytest-xdist", "hypothesis", "softfloatpy", "gmpy2", "cloudpickle"),
]
# Emulated Python is ten times slower, so these are tests of native code that trace little.
SUITE = [
    "cross/on_arm.py",
]
CHOICE = "not (scalar or reference or cuda or gpu or device)"


def install_python() -> None:
    """conda-forge's build and PyPI's wheels, unless the same ones are there."""
    record, wanted = PREFIX / "packages.txt", "\n".join(PACKAGES)
    if not record.exists() or record.read_text() != wanted:
        if not shutil.which("micromamba"):
            raise SystemExit("Install micromamba, which fetches a Python for Arm.")
        shutil.rmtree(PREFIX, ignore_errors=True)
        conda = ["micromamba", "create", "--quiet", "--yes", "--no-pyc", "--prefix", PREFIX]
        conda += ["--channel", "conda-forge", "--platform", "linux-aarch64"]
        subprocess.run([*conda, f"python={VERSION}"], check=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        pip += ["--only-binary=:all:"]
        pip += [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 35)]
        pip += ["--platform=manylinux2014_aarch64"]
        pip += [f"--target={PREFIX}/lib/python{VERSION}/site-packages"]
        subprocess.run([*pip, *PACKAGES], check=True)
        record.write_text(wanted)
    # This script becomes sys.executable, so child processes are emulated with no binfmt_misc.
    qemu, python = shlex.join([tool(QEMU[0]), *QEMU[1:]]), shlex.quote(f"{PREFIX}/bin/python")
    PYTHON.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" {python} "$@"\n')
    PYTHON.chmod(0o755)


def main(arguments: list[str]) -> int:
    install_python()
    copy_sources(COPY)
    compileall.compile_dir(COPY / "simdfrag", quiet=1)
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    variables |= {"CC": tool(*ARM_GCC), "QEMU_CPU": CPU, "PYTHONPATH": f"{COPY}:{COPY / 'tests'}"}
    variables.setdefault("SIMDFRAG_BUILTINS", "neon")
    build = [PYTHON, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(build, cwd=COPY, env=variables, check=True)
    if not any(word.startswith("tests/") for word in arguments):
        arguments = ["-k", CHOICE, *arguments, *(f"tests/{name}" for name in SUITE)]
    return subprocess.run([PYTHON, "-m", "pytest", *arguments], cwd=COPY, env=variables).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
