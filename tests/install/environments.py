"""Clean virtual environments, on the versions that pyproject.toml declares."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import tomllib
from packaging.requirements import Requirement
from support import ROOT

METADATA = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = METADATA["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))  # oldest first


def oldest(requirements):
    """Each requirement, pinned to its lower bound."""
    pins = []
    for requirement in map(Requirement, requirements):
        (bound,) = (spec.version for spec in requirement.specifier if spec.operator == ">=")
        pins.append(f"{requirement.name}=={bound}")
    return pins


def run(*words, cwd=None, **variables):
    """The output of a command that must succeed. It sees no setting of this test run."""
    kept = {k: v for k, v in os.environ.items() if not re.match("PYTHON|PYTEST|SIMDFRAG|CC$", k)}
    command = [*map(str, words)]
    done = subprocess.run(command, cwd=cwd, env=kept | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-8000:]}\n{done.stderr[-8000:]}"
    return done.stdout


def interpreter(version, spare_folder):
    """A Python of this version that can build extensions: from the path, or else conda-forge's."""
    probe = (
        "import ensurepip, os, sys, sysconfig;"
        "os.stat(sysconfig.get_path('include') + '/Python.h'); print(sys.executable)"
    )
    if path := shutil.which(f"python{version}"):
        selected = os.environ | {"PYENV_VERSION": version}  # a pyenv shim runs no other
        done = subprocess.run([path, "-c", probe], env=selected, capture_output=True, text=True)
        if done.returncode == 0:
            return Path(done.stdout.strip())
    assert shutil.which("micromamba"), f"put python{version} or micromamba on the path"
    options = "--quiet", "--yes", "--prefix", spare_folder, "--channel", "conda-forge"
    run("micromamba", "create", *options, f"python={version}")
    return spare_folder / "bin" / "python"


class Environment:
    """A virtual environment in `folder`, where its commands also run, with `cc` as their CC."""

    def __init__(self, python, folder, cc):
        assert shutil.which(cc), f"install {cc}"
        self.folder, self.cc, self.bin = folder, cc, folder / "venv" / "bin"
        run(python, "-m", "venv", self.bin.parent)

    def run(self, program, *words, **variables):
        defaults = {"CC": self.cc, "SIMDFRAG_CACHE_DIR": str(self.folder / "kernels")}
        return run(self.bin / program, *words, cwd=self.folder, **defaults | variables)

    def pip(self, command, *words):
        # With no cache, a build is not stored for the user, nor taken from an earlier run.
        return self.run("pip", command, "--no-cache-dir", *words, SIMDFRAG_WERROR="1")

    def python(self, code, *args, **variables):
        return self.run("python", "-W", "error", "-c", code, *args, **variables)
