"""The speeds that simdfrag must reach, and the verdicts that a run's times give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from contenders import OURS
from workloads import USUAL_SIZE, WORKS

MET, MISSED, NOT_RUN = "met", "missed", "not run"
# A run on several threads also times each of simdfrag's contenders on one, under this suffix.
ALONE = ", one thread"
NOISE = 0.05


class Timing(NamedTuple):
    work: str
    size: int
    threads: int
    contender: str
    seconds: float
    error: float
    ulps: float
    share: float | None

    @property
    def key(self) -> tuple[str, int, int, str]:
        return self.work, self.size, self.threads, self.contender

    @property
    def ours(self) -> bool:
        return self.contender.startswith(OURS)


class Floor(NamedTuple):
    """The least for the time of the fastest of `peers`, divided by ours."""

    work: str
    peers: tuple[str, ...]
    ratio: float
    parallel: bool = False
    ours: str = OURS
    aim: bool = False  # a goal beyond the floors

    @property
    def size(self) -> int:
        return WORKS[self.work].size or USUAL_SIZE


def _on_one_and_all(floor: Floor) -> tuple[Floor, Floor]:
    return floor, floor._replace(parallel=True)


_TORCH, _EITHER = ("PyTorch",), ("PyTorch", "NumKong")
_LAYOUTS = ("PyTorch", "PyTorch, by columns")
FLOORS = (
    Floor("add", _EITHER, 1.0),
    Floor("mac", _TORCH, 1.1),
    Floor("blend", _TORCH, 1.8),
    Floor("blend", ("NumPy",), 70),
    Floor("blend32", ("torch.compile",), 1.0),
    Floor("dot", _EITHER, 1.5),
    Floor("sum", _EITHER, 1.2),
    Floor("exp", _TORCH, 2),
    Floor("gelu", _TORCH, 3),
    Floor("softmax", _TORCH, 1.7),
    Floor("layer_norm", _TORCH, 1.5),
    *_on_one_and_all(Floor("matmul", ("PyTorch, widening",), 1.0)),
    *_on_one_and_all(Floor("matmul", ("PyTorch, float32",), 0.125, ours=f"{OURS}, half sums")),
    *_on_one_and_all(Floor("matvec", _LAYOUTS, 0.9)),
    *_on_one_and_all(Floor("matvec", _LAYOUTS, 0.9, ours=f"{OURS}, by columns")),
    Floor("fragment", ("NumPy",), 0.35),
    Floor("first_call", ("torch.compile",), 10),
    Floor("minilm", _TORCH, 5, parallel=True),
    Floor("minilm", ("PyTorch, float32",), 1.0, parallel=True, aim=True),
)


class Verdict(NamedTuple):
    floor: Floor
    word: str
    ours: Timing | None = None
    peer: Timing | None = None


def judge(floor: Floor, timings: Sequence[Timing]) -> Verdict:
    """A floor with one of its peers absent is not run: the absent one might be the faster."""
    threads = max([2, *(t.threads for t in timings)]) if floor.parallel else 1
    case = (floor.work, floor.size, threads)
    found = {t.contender: t for t in timings if (t.work, t.size, t.threads) == case}
    if not {floor.ours, *floor.peers} <= found.keys():
        return Verdict(floor, NOT_RUN)
    ours, peer = found[floor.ours], min((found[p] for p in floor.peers), key=lambda t: t.seconds)
    return Verdict(floor, MET if peer.seconds / ours.seconds >= floor.ratio else MISSED, ours, peer)


def slowdowns(timings: Sequence[Timing]) -> Iterator[tuple[Timing, float]]:
    """Each time of ours on several threads, and its ratio to that on one in the same race."""
    seconds = {t.key: t.seconds for t in timings}
    for t in timings:
        if alone := seconds.get((t.work, t.size, t.threads, t.contender + ALONE)):
            yield t, t.seconds / alone


def ratios(timings: Sequence[Timing]) -> Iterator[tuple[Timing, Timing, float]]:
    """Each time of ours, each peer's in the same race, and theirs over ours."""
    races: dict[tuple[str, int, int], list[Timing]] = {}
    for t in timings:
        if not t.contender.endswith(ALONE):
            races.setdefault((t.work, t.size, t.threads), []).append(t)
    for race in races.values():
        for ours in (t for t in race if t.ours):
            yield from ((ours, t, t.seconds / ours.seconds) for t in race if not t.ours)
