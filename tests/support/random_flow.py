"""Seeded programs of nested branches, loops and early exits, and what plain Python makes of them.

The same text runs twice: as a program, and on NumPy arrays with no simdfrag in sight.
"""

import random
import runpy
import types

import numpy as np

import simdfrag as sf

SIZE, GRID, LANES = 12, 3, 4


class Writer:
    """Every index is inside, every integer is small, and every `while` ends."""

    def __init__(self, seed):
        self.rng, self.lines, self.counters = random.Random(seed), [], []
        self.names = iter(f"i{n}" for n in range(10**6))
        self.returned = self.helpers = None

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def int(self, depth=1):
        leaves = [*"ab", "pid", "n", str(self.rng.randrange(5)), *self.counters * 2]
        if not depth:
            return self.rng.choice(leaves)
        a, b = self.int(depth - 1), self.int(depth - 1)
        return self.pick(
            lambda: a,
            lambda: f"({a} {self.rng.choice('+-*')} {b}) % 11",
            lambda: f"({a} if {self.test(depth - 1)} else {b})",
            lambda: f"({a} {self.rng.choice(['and', 'or'])} {b})",
            lambda: f"{self.rng.choice(['min', 'max'])}({a}, {b})",
            lambda: f"int(keys[{a} % {SIZE}])",
        )

    def half(self, depth=1):
        loaded = f"x[{self.int(0)} % {SIZE}]"
        if not depth:
            return self.rng.choice([*"hg", loaded, f"v[{self.rng.randrange(LANES)}]"])
        a, b = self.half(depth - 1), self.half(depth - 1)
        return self.pick(
            lambda: loaded,
            lambda: f"({a} * 0.5 {self.rng.choice('+-')} {b})",
            lambda: f"({a} if {self.test(depth - 1)} else {b})",
        )

    def lanes(self):
        return f"v * 0.5 + load(x, {self.int(0)} % {SIZE - LANES}) * {self.half(0)}"

    def test(self, depth=1):
        order = self.rng.choice(["<", ">=", "!="])
        if not depth:
            return self.pick(
                lambda: f"{self.int(0)} {order} {self.int(0)}",
                lambda: f"{self.half(0)} {order} {self.half(0)}",
                lambda: f"{self.int(0)} % 2",
            )
        return self.pick(
            lambda: self.test(0),
            lambda: f"not {self.test(0)}",
            lambda: f"{self.int(0)} <= {self.int(0)} < {self.int(0)} + 4",
            lambda: f"({self.test(depth - 1)} {self.rng.choice(['and', 'or'])} {self.test(0)})",
        )

    def line(self, indent, text):
        self.lines.append("    " * indent + text)

    def block(self, indent, depth, in_loop):
        for _ in range(self.rng.randint(1, 2)):
            kinds = [self.simple] + [self.branch, self.branch, self.loop] * bool(depth)
            self.rng.choice(kinds)(indent, depth - 1, in_loop)

    def simple(self, indent, depth, in_loop):
        texts = [
            f"{self.rng.choice('ab')} = {self.int()}",
            f"{self.rng.choice('hg')} = {self.half()}",
            f"v = {self.lanes()}",
            "a, b, h, g = b, (a + b + 1) % 11, g, h",
            f"out[pid, {self.int(0)} % {SIZE}] += {self.half(0)}",
        ]
        if self.helpers and self.rng.random() < 0.2:
            texts, self.helpers = [f"a, h = {self.helpers}"], None
        self.line(indent, self.rng.choice(texts))

    def branch(self, indent, depth, in_loop):
        heads = ["if", *["elif"] * self.rng.randrange(2), *["else"] * self.rng.randrange(2)]
        for head in heads:
            self.line(indent, "else:" if head == "else" else f"{head} {self.test()}:")
            self.block(indent + 1, depth, in_loop)
            if self.rng.random() < 0.4:
                jumps = [f"return {self.returned}", *["break", "continue"] * 2 * in_loop]
                self.line(indent + 1, self.rng.choice(jumps))

    def loop(self, indent, depth, in_loop):
        name, bound = next(self.names), f"{self.int(0)} % 5"
        kind = self.rng.randrange(6)
        if kind < 2:
            self.line(indent, f"{name} = 0")
            self.line(indent, "while True:" if kind else f"while {name} < 4 and {self.test(1)}:")
            self.line(indent + 1, f"{name} += 1")
            if kind:
                self.line(indent + 1, f"if {name} > keys[{name}] % 4: break")
        else:
            ranges = [f"{name} in range(2)", f"{name} in range({bound})", f"{name} in sf.range(3)"]
            ranges.append(f"{name}, b in enumerate(range({bound} + 2, 0, -2))")
            self.line(indent, f"for {ranges[kind - 2]}:")
        self.counters.append(name)
        self.block(indent + 1, depth, True)
        self.counters.pop()
        if kind != 1 and self.rng.random() < 0.25:
            self.line(indent, "else:")
            self.block(indent + 1, 0, in_loop)

    def module(self):
        common = "x, keys, n, out, pid, a, b, h, g, v"
        self.line(0, f"def helper({common}):")
        self.returned = "b, g"
        self.block(1, 2, False)
        self.line(1, "return a, h")
        self.line(0, "def main(x, keys, n, out):")
        self.line(1, "pid, a, b, h, g, v = sf.program_id(), 0, 1, x[0], x[1], load(x, 2)")
        self.returned, self.helpers = "", f"helper({common})"
        self.branch(1, 0, False)
        self.loop(1, 2, False)
        for column, value in enumerate(["a", "b", "h", "g", "v[0]", "v[3]"], SIZE):
            self.line(1, f"out[pid, {column}] = {value}")
        return "\n".join(self.lines) + "\n"


def arguments(seed):
    rng = np.random.default_rng(seed)
    x, keys = rng.uniform(-1, 1, SIZE).astype(np.float16), rng.integers(0, 9, SIZE, np.int32)
    return x, keys, int(rng.integers(6)), np.zeros((GRID, SIZE + 6), np.float16)


def make(seed, folder):
    """A call that gives the program's output, and the output of plain Python."""
    (path := folder / f"flow{seed}.py").write_text(Writer(seed).module())
    *inputs, expected = arguments(seed)
    for instance in range(GRID):
        plain = types.SimpleNamespace(range=range, program_id=lambda instance=instance: instance)
        names = {"sf": plain, "load": lambda x, i: x[i : i + LANES].copy()}
        with np.errstate(all="ignore"):
            runpy.run_path(str(path), names)["main"](*inputs, expected)
    names = {"sf": sf, "load": lambda x, i: x.load(i, LANES)}
    exec(compile(path.read_text(), str(path), "exec"), names)
    program = sf.program(names["main"])

    def launch():
        out = np.zeros_like(expected)
        program[GRID](*inputs, out)
        return out

    return launch, expected
