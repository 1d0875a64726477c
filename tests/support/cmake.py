"""Runs the CMake of the `test` extra."""

import os
import re
import subprocess
import sys

from . import ROOT


def run(*args):
    command = [sys.executable, "-m", "cmake", *map(str, args)]
    variables = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def found_version(include, folder, request=""):
    """What `find_package(simdfrag <request>)` finds, or None."""
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.19)
        project(probe NONE)
        find_package(simdfrag {request} CONFIG QUIET NO_SYSTEM_ENVIRONMENT_PATH)
        if(TARGET simdfrag::simdfrag)
          message(STATUS "simdfrag is ${{simdfrag_VERSION}}")
        endif()
    """)
    output = run("-S", folder, "-B", folder / "build", f"-Dsimdfrag_ROOT={include}")
    found = re.search(r"simdfrag is (.*)", output)
    return found and found[1]
