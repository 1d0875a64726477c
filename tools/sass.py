"""Reads what NVIDIA's assembler made of a launch. It needs CUDA 12's nvdisasm on the PATH."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections import Counter
from typing import NamedTuple

from simdfrag.backends.cuda import nvrtc
from simdfrag.cuda import Launch

ARITHMETIC = ("HMMA", "FFMA", "HFMA2", "DFMA", "FADD", "HADD2", "FMUL", "HMUL2")
_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/[\s{]+(?:@!?\w+ +)?([A-Z][\w.]*)([^;\n]*)|(\.L\w+):")


class Instruction(NamedTuple):
    opcode: str  # with its modifiers
    operands: str


class Code(NamedTuple):
    """One function."""

    instructions: list[Instruction]
    labels: dict[str, int]  # the instruction that follows each

    def loops(self) -> list[range]:
        """From the target of each backward branch to the branch."""
        targets = (
            (self.labels.get(label, end), end)
            for end, (opcode, operands) in enumerate(self.instructions)
            if opcode.startswith("BRA")
            for label in re.findall(r"\.L\w+", operands)
        )
        return [range(start, end + 1) for start, end in targets if start < end]

    def inner_loop(self) -> list[Instruction]:
        """Of the loops that hold no other, the one with the most float arithmetic.

        Of a loop and its copy with bounds checks, that is the first.
        """
        loops = self.loops()
        inner = [a for a in loops if not any(b != a and b[0] in a and b[-1] in a for b in loops)]
        bodies = [self.instructions[loop.start : loop.stop] for loop in inner]
        bodies.sort(key=len)
        return max(bodies, key=lambda body: sum(map(opcodes(body).__getitem__, ARITHMETIC)))


def disassemble(cubin: bytes) -> dict[str, Code]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.check_output(["nvdisasm", "--print-code", file.name], text=True)
    _, *parts = re.split(r"(?m)^\.text\.(\w+):", listing)
    functions = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        code = functions[name] = Code([], {})
        for opcode, operands, label in _INSTRUCTION.findall(text):
            if label:
                code.labels[label] = len(code.instructions)
            else:
                code.instructions.append(Instruction(opcode, operands))
    return functions


def opcodes(instructions: list[Instruction]) -> Counter[str]:
    """How often each occurs. Those that only widen a half or set a register keep their modifier."""
    return Counter(
        name
        if name == "HADD2.F32" or (name.startswith("HFMA2") and "-RZ, RZ" in operands)
        else name.partition(".")[0]
        for name, operands in instructions
    )


class Multiprocessor(NamedTuple):
    """Its limits, from the table of compute capabilities in CUDA's programming guide."""

    warps: int
    blocks: int
    shared: int
    reserved: int  # bytes of shared memory that the system takes for each block
    partitions: int = 4  # among which its 65,536 registers are divided


MULTIPROCESSORS = {
    "sm_60": Multiprocessor(64, 32, 64 << 10, 0, 2),
    "sm_70": Multiprocessor(64, 32, 96 << 10, 0),
    "sm_75": Multiprocessor(32, 16, 64 << 10, 0),
    "sm_80": Multiprocessor(64, 32, 164 << 10, 1024),
    "sm_90": Multiprocessor(64, 32, 228 << 10, 1024),
}


def occupancy(arch: str, threads: int, registers: int, shared: int) -> float:
    """The share of a multiprocessor's warps that such blocks can fill."""
    limits, warps = MULTIPROCESSORS[arch], threads // 32
    for_a_warp = 32 * (registers + -registers % 8)
    by_registers = 65536 // limits.partitions // for_a_warp * limits.partitions
    by_memory = limits.shared // max(1, shared + -shared % 256 + limits.reserved)
    blocks = min(limits.blocks, min(limits.warps, by_registers) // warps, by_memory)
    return blocks * warps / limits.warps


class Profile(NamedTuple):
    """Of one launch."""

    registers: int  # of a thread
    spilled: int  # bytes that it stores for lack of them
    local: int  # bytes of its stack: those, and the arrays that it indexes
    occupancy: float
    code: Code


def profile(launch: Launch) -> Profile:
    cubin, log = nvrtc.compile_verbosely(launch.source, int(launch.arch.removeprefix("sm_")))
    sections = log.split("Compiling entry function")
    (own,) = (text for text in sections if text.startswith(f" '{launch.entry}'"))
    registers, spilled, local = (
        max(map(int, re.findall(pattern, own)))
        for pattern in (r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack")
    )
    share = occupancy(launch.arch, launch.threads, registers, launch.shared)
    return Profile(registers, spilled, local, share, disassemble(cubin)[launch.entry])
