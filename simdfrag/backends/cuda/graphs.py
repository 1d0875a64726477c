"""What a call may do while a stream is being captured in a CUDA graph.

The driver refuses most of the rest, but then the capture is lost and the cause is not named. And it
lets work on another stream run at once, which the graph then silently lacks.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from ..ambient import current_streams
from .driver import CudaError

_kept: list[object] = []


class Card(Protocol):
    """What is needed of a `Device`."""

    ordinal: int

    def captures(self, stream: int) -> bool: ...


def is_capturing(device: Card, streams: Iterable[int] = ()) -> bool:
    """Whether one of these streams is being captured, or a library's current one."""
    current = (ask(device.ordinal) for ask in current_streams)
    return any(map(device.captures, {*streams, *current}))


def forbid(device: Card, streams: Iterable[int], what: str, remedy: str) -> None:
    """Raises if `is_capturing`."""
    if is_capturing(device, streams):
        raise CudaError(f"a CUDA graph is being captured, and cannot hold {what}; {remedy}")


def forbid_other_streams(device: Card, streams: Iterable[int]) -> None:
    forbid(
        device,
        streams,
        "work on another stream, such as the default one of a DeviceArray",
        "give the call only arrays of the library that captures, made beforehand with "
        "torch.from_dlpack or cupy.from_dlpack",
    )


def forbid_waiting(device: Card, stream: int) -> None:
    forbid(
        device,
        [stream],
        "a call that waits for the GPU",
        'make it outside the capture. See "Waits" in docs/guide/cuda.md',
    )


def keep(owner: object) -> None:
    """Keeps memory that a graph will use. Nothing says when a graph has run for the last time."""
    _kept.append(owner)
