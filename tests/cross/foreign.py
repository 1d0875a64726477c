"""Runs kernels and programs on targets that this interpreter cannot load, through harness.c."""

import contextlib
import ctypes
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from simdfrag.backends import choice
from simdfrag.backends.base import HostBackend
from simdfrag.backends.cpu import loader
from simdfrag.backends.layout import as_word, broadcast_strides
from simdfrag.codegen.cpu import c
from simdfrag.ir.eval import reference
from simdfrag.ir.eval.interpreter import fault_error
from simdfrag.runtime import cache, compiler, sources
from simdfrag.targets import CPU_TARGETS, TargetSpec

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
HERE = Path(__file__).resolve().parent
ALIGNMENT = 64
ARM_GCC = ("aarch64-linux-gnu-gcc",)
ARM_CLANG = ("clang", "--target=aarch64-linux-gnu")
ON_ARM = platform.machine() in CPU_TARGETS["neon"].machines
# On Arm, the compiler links with the machine's own C library.
QEMU = "qemu-aarch64", *(() if ON_ARM else ("-L", "/usr/aarch64-linux-gnu"))


def tool(name):
    """The path of a program that these tests need."""
    return shutil.which(name) or pytest.fail(
        f"{name} is missing. On Debian or Ubuntu: apt install clang qemu-user "
        "gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
    )


def arm(cpu):
    return *QEMU, "-cpu", cpu


@dataclass(frozen=True)
class Machine:
    """A target, the command that compiles for it, and the emulator that runs it, if any."""

    target: TargetSpec
    cc: tuple[str, ...]
    emulator: tuple[str, ...] = ()

    def build(self, text, *options):
        command = [tool(self.cc[0]), *self.cc[1:], f"-I{HERE}"]
        stamps = [sources.header_stamp(), sources.runtime_stamp(), compiler.identity(command)]
        stamps += [path.read_text() for path in HERE.glob("*.h")]
        name = cache.key(text, *stamps, *options)

        def write(draft):
            compiler.run(command, text, draft, options)
            draft.chmod(0o700)

        return cache.fetch(name, write)

    def compile(self, function):
        source = c.generate(function, self.target, loader.ENTRY)
        text = c.prelude(self.target) + source.text
        return self.build(text, *compiler.flags(self.target), "-shared", "-lm"), source

    def harness(self, *args):
        runtime = sorted(map(str, sources.CSRC.glob("runtime/*.c")))
        options = [*runtime, *compiler.FLAGS, "-pthread", "-ldl"]
        path = self.build((HERE / "harness.c").read_text(), *options)
        emulator = [tool(self.emulator[0]), *self.emulator[1:]] if self.emulator else []
        done = subprocess.run([*emulator, path, *args], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def supports(self, name):
        return bool(int(self.harness("supports", name)))

    def call(self, mode, library, words, written):
        """Runs a job whose words are integers, or arrays that stand for their addresses.

        Copies back the arrays in `written`, and returns the words as the job left them.
        """
        arrays = {i: word for i, word in enumerate(words) if isinstance(word, np.ndarray)}
        header = np.array([len(arrays), *arrays], np.int64).tobytes()
        image, numbers, copies = bytearray(header + bytes(8 * len(words))), list(words), []
        for i, array in arrays.items():
            low, high = np.lib.array_utils.byte_bounds(array.view(f"u{array.itemsize}"))
            image += bytes((low - len(image)) % ALIGNMENT)
            numbers[i] = len(image) + array.ctypes.data - low
            if any(array is other for other in written):
                copies.append((low, len(image), high - low))
            image += ctypes.string_at(low, high - low)
        image[len(header) : len(header) + 8 * len(words)] = np.array(numbers, np.int64).tobytes()
        with tempfile.TemporaryDirectory() as folder:
            job = Path(folder) / "job"
            job.write_bytes(image)
            self.harness(mode, library, loader.ENTRY, job)
            after = job.read_bytes()
        for address, start, size in copies:
            ctypes.memmove(address, after[start : start + size], size)
        return np.frombuffer(after, np.int64, len(words), len(header)).tolist()

    @contextlib.contextmanager
    def running(self):
        """Sends every kernel and program in a `with` block to this machine."""
        backend = ForeignBackend(self)
        with choice.using(backend):
            yield
        assert backend.compiled, "nothing ran on the machine under test"


class ForeignBackend(HostBackend):
    def __init__(self, machine):
        self.machine, self.compiled = machine, {}

    @property
    def target(self):
        return self.machine.target

    def load(self, function):
        if function not in self.compiled:
            library, source = self.machine.compile(function)
            tables = [np.asarray(reference.table(*table)) for table in source.tables]
            self.compiled[function] = library, source, tables
        return self.compiled[function]

    def map(self, function, inputs, outs):
        library, _, tables = self.load(function)
        operands, shape = [*inputs, *tables, *outs], outs[0].shape
        sizes = [param.dtype.size if param.shape else 0 for param in function.params]
        sizes += [0] * len(tables) + [out.itemsize for out in outs]
        words = [len(operands), len(outs), len(shape), *sizes, *operands, *shape]
        for array, size in zip(operands, sizes, strict=True):
            words += broadcast_strides(array, len(shape)) if size else [0] * len(shape)
        self.machine.call("map", library, words, outs)

    def launch(self, function, grid, args):
        library, source, tables = self.load(function)
        words = [0, 0, 0, 0, source.arena, *grid]
        for param, arg in zip(function.params, args, strict=True):
            words += [arg, *arg.shape, *arg.strides] if param.op == "array" else [as_word(arg)]
        written = [args[i] for i in function.written]
        status, site, index, rows = self.machine.call("launch", library, words + tables, written)[
            :4
        ]
        assert status >= 0, "out of memory"
        if status:
            raise fault_error(index, rows, source.faults[site - 1])
