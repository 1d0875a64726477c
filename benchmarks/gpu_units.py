"""Each of the card's tensor cores against the model on the CPU, on the tests' wild cases."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Iterator

from gpu_checks import support
from gpu_works import generation
from verdicts import NOT_RUN, PASSED, Job, Row

import simdfrag as sf

SUMS, AT_SIZE = 10**7, 27
SIDE = 128  # of a matrix, where there are sums enough

UNITS = importlib.import_module("support.units").UNITS
unit_cases = importlib.import_module("support.unit_cases")


def _check(inputs: str, sums: str) -> str:
    return f"tensor core, {inputs} into {sums}"


def unit_jobs(size: int) -> list[Job]:
    pairs = dict.fromkeys((unit.inputs, unit.sums) for unit in UNITS.values())
    return [Job(_check(*pair), wild_cases, (*pair, size)) for pair in pairs]


def wild_cases(inputs: str, sums: str, size: int) -> Iterator[Row]:
    check, unit = _check(inputs, sums), UNITS.get(f"{generation()}-{inputs}-{sums}")
    if unit is None:
        yield Row(check, "the card has none", NOT_RUN)
        return
    if (inputs, sums) == ("f16", "f32"):
        *operands, expected = unit_cases.subnormal_case()
        actual = unit.mma(*map(sf.cuda.to_device, operands)).numpy()
        support.assert_same_bits(actual, expected, "the subnormal case")
    side, done = min(SIDE, 1 << size // 3), 0
    for seed in itertools.count():
        # Short chains, as in a long one most wild sums end as NaN.
        depth = (unit.length, 2 * unit.length + 3, 3)[seed % 3]
        operands = unit_cases.cases(unit, side, depth, side, seed)
        actual = unit.mma(*map(sf.cuda.to_device, operands)).numpy()
        with sf.target(sf.targets()[0]):
            support.assert_same_bits(actual, unit.mma(*operands), f"seed {seed}")
        if (done := done + actual.size) >= SUMS * 2 ** (size - AT_SIZE):
            break
    yield Row(check, f"{done:,} sums equal the model of {unit.generation}", PASSED)
