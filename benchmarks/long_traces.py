"""Kernels and programs whose traces grow with `n`, each in another way.

Each function gives what to call, and its arguments. A program's last argument is its output.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import simdfrag as sf

Call = tuple[Any, tuple[Any, ...]]


def _data(dtype: Any, *shape: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)


def _chain(dtype: Any, step: Callable[[Any, Any, int], Any]) -> Callable[[int], Call]:
    def make(n: int) -> Call:
        def chain(x: Any, y: Any) -> Any:
            for i in range(n):
                y = step(x, y, i)
            return y

        x, y = _data(dtype, 2, 100)
        return sf.kernel(chain), (x, y)

    return make


def live_values(n: int) -> Call:
    def powers(x: Any) -> Any:
        terms = [x]
        for _ in range(n):
            terms.append(terms[-1] * x)
        return sum(reversed(terms))

    return sf.kernel(powers), (_data(sf.float64, 100),)


def loads(n: int) -> Call:
    def window(x: Any, out: Any) -> None:
        out.store(0, sum(x.load(i, 16) for i in range(n)))

    return sf.program(window), (_data(sf.half, n), np.zeros(16, sf.half))


def loads_in_a_loop(n: int) -> Call:
    def windows(x: Any, out: Any) -> None:
        for j in sf.range(0, out.shape[0], 16):
            out.store(j, sum(x.load(j + i, 16) for i in range(n)))

    return sf.program(windows), (_data(sf.half, n + 40), np.zeros(70, sf.half))


def stores(n: int) -> Call:
    def copy(x: Any, out: Any) -> None:
        for i in range(n):
            out.store((i, 0), x.load((i, 0), 256) * 3)

    return sf.program(copy), (_data(sf.half, n, 256), np.zeros((n, 256), sf.half))


def scalars(n: int) -> Call:
    def running(x: Any, out: Any) -> None:
        total = x[0]
        for i in range(n):
            out[i] = total = total * 0.5 + x[i]

    return sf.program(running), (_data(sf.half, n), np.zeros(n, sf.half))


def loops(n: int) -> Call:
    def passes(x: Any, out: Any) -> None:
        total = sf.Carry(x.load(0, 16))
        for i in range(n):
            for j in sf.range(i % 5, x.shape[0], 16):
                total.value = total.value * 0.5 + x.load(j, 16)
        out.store(0, total.value)

    return sf.program(passes), (_data(sf.float32, 50), np.zeros(16, sf.float32))


def branches(n: int) -> Call:
    def positives(x: Any, out: Any) -> None:
        total = sf.Carry(x[0])
        for i in range(n):
            with sf.when(x[i] > 0):
                total.value = total.value + x[i]
        out[0] = total.value

    return sf.program(positives), (_data(sf.float32, n), np.zeros(1, sf.float32))


def sums(n: int) -> Call:
    def centred(x: Any, out: Any) -> None:
        row = x.load(0, 64)
        for _ in range(n):
            row = row - row.sum() * 0.01
        out.store(0, row)

    return sf.program(centred), (_data(sf.bfloat16, 64), np.zeros(64, sf.bfloat16))


def products(n: int) -> Call:
    def power(x: Any, out: Any) -> None:
        tile = first = x.load((0, 0), (8, 8))
        for _ in range(n):
            tile = sf.mma(tile.T, first * 0.25, first)
        out.store((0, 0), tile)

    return sf.program(power), (_data(sf.half, 8, 8), np.zeros((8, 8), sf.half))


def gathers(n: int) -> Call:
    def embed(table: Any, rows: Any, out: Any) -> None:
        out.store((0, 0), sum(table.gather(rows.load(i, 2), 16) for i in range(n)))

    arrays = _data(sf.half, 7, 16), np.arange(n + 1) % 7, np.zeros((2, 16), sf.half)
    return sf.program(embed), arrays


def index_chain(n: int) -> Call:
    def shifted(x: Any, out: Any) -> None:
        for j in sf.range(x.shape[0]):
            at = j
            for i in range(n):
                at = at + x.shape[0] if i % 2 else at - x.shape[0]
            out[j] = x[at]

    return sf.program(shifted), (_data(sf.half, 9), np.zeros(9, sf.half))


# With each, about the largest `n` whose trace is within the limit.
TRACES: dict[str, tuple[Callable[[int], Call], int]] = {
    "bfloat16_macs": (_chain(sf.bfloat16, lambda x, y, i: sf.mac(x, y, x)), 9900),
    "half_macs": (_chain(sf.half, lambda x, y, i: sf.mac(x, y, i / 4096)), 4900),
    "float8_adds": (_chain(sf.float8_e4m3fn, lambda x, y, i: x - y), 9900),
    "float32_tanh": (_chain(sf.float32, lambda x, y, i: sf.tanh(x + y)), 4900),
    "half_exp": (_chain(sf.half, lambda x, y, i: sf.exp(x - y)), 4900),
    "float64_choices": (_chain(sf.float64, lambda x, y, i: sf.maximum(x, y) - x * y), 3300),
    "int32_divisions": (_chain(sf.int32, lambda x, y, i: (y + i) // (x + 3)), 1600),
    "live_values": (live_values, 4900),
    "loads": (loads, 2400),
    "loads_in_a_loop": (loads_in_a_loop, 1900),
    "stores": (stores, 1000),
    "scalars": (scalars, 1200),
    "loops": (loops, 500),
    "branches": (branches, 700),
    "sums": (sums, 2400),
    "products": (products, 2400),
    "gathers": (gathers, 1400),
    "index_chain": (index_chain, 4900),
}
