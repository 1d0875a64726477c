"""Operands for operations.hpp, what it must make of them, and the building of C++."""

import functools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from oracles import softfloat
from support import any_bits, assert_same_bits, hard_halves

import simdfrag as sf

HERE = Path(__file__).resolve().parent
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
TYPES = {"half": sf.half, "bfloat16": sf.bfloat16, "float": sf.float32}


def run(name, *args, fails=False, **options):
    """Gives the output of a command that is to succeed in silence, or the errors of another."""
    path = shutil.which(name) or pytest.fail(f"{name} is missing; see docs/guide/building.md")
    done = subprocess.run([path, *map(str, args)], capture_output=True, timeout=300, **options)
    errors = done.stderr.decode()
    assert done.returncode if fails else (done.returncode, errors) == (0, ""), errors[:4000]
    return errors if fails else done.stdout


def compile_cpp(command, *args, **options):
    return run(*command, "-std=c++17", *WARNINGS, f"-I{sf.get_include()}", *args, **options)


def spelled(name):
    return name if name == "float" else f"simdfrag::{name}"


@functools.cache
def operands(name, lanes, count):
    """(count, 3, lanes), rich in ties, cancellation, subnormals and overflow."""
    rng, dtype = np.random.default_rng(lanes), TYPES[name]
    x = hard_halves(rng, count * 3 * lanes).reshape(count, 3, lanes)
    with np.errstate(all="ignore"):
        if name != "half":
            scales = np.exp2(rng.choice([0, 0, 0, -60, -115, 56], x.shape))
            x = (x * scales).astype(dtype)
            x[::5] = any_bits(rng, x[::5].shape, dtype)
        # So that long dots are finite too.
        x[1::4] = rng.standard_normal(x[1::4].shape).astype(dtype)
        x[::7, 2] = -(x[::7, 0] * x[::7, 1])
    return x


def by_softfloat(name, *arrays):
    arrays = np.broadcast_arrays(*arrays)
    return softfloat.lanewise(name, *(x.ravel() for x in arrays)).reshape(arrays[0].shape)


def by_reference(name, *arrays):
    with sf.target("reference"):
        return {"add": sf.add, "sub": sf.subtract, "mul": sf.multiply, "mul_add": sf.mac}[name](
            *arrays
        )


@functools.cache
def expected(name, lanes, count):
    """The rows and the dots. SoftFloat has no bfloat16."""
    op, dtype = by_reference if name == "bfloat16" else by_softfloat, TYPES[name]
    a, b, c = operands(name, lanes, count).transpose(1, 0, 2)
    difference = op("sub", a, b)
    with np.errstate(all="ignore"):
        rows = {
            "a + b": op("add", a, b),
            "a - b": difference,
            "a * b": op("mul", a, b),
            "mac": op("mul_add", a, b, c),
            "a * c + b": op("add", op("mul", a, c), b),
            "a - b * c": op("sub", a, op("mul", b, c)),
            "-a": -a,
            "b[0] - a": op("sub", b[:, :1], a),
            "a * 0.1": op("mul", a, dtype(0.1)),
            "mac(b[0], a, 3)": op("mul_add", b[:, :1], a, dtype(3)),
            "compound": op("mul", difference, c[:, :1]),
        }
        dots = []
        for accumulator in (dtype, sf.float32):
            total = c[:, 0].astype(accumulator)
            for x, y in zip(a.T.astype(accumulator), b.T.astype(accumulator), strict=True):
                total = op("mul_add", x, y, total)
            dots.append(total.astype(sf.float32))
    return rows, np.stack(dots, axis=1)


def blank_results(name, lanes, count):
    rows, dots = expected(name, lanes, count)
    return np.ones((count, len(rows), lanes), TYPES[name]), np.ones_like(dots)


def check(name, results, dots):
    count, _, lanes = results.shape
    wanted, wanted_dots = expected(name, lanes, count)
    for row, (label, values) in zip(results.transpose(1, 0, 2), wanted.items(), strict=True):
        assert_same_bits(row, values, f"{label} on Array<{name}, {lanes}>")
    assert_same_bits(dots, wanted_dots, f"dot of Array<{name}, {lanes}>")
