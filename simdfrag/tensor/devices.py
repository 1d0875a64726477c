"""The little that an op must do differently for a NumPy array and for a DeviceArray."""

from __future__ import annotations

from typing import Any, Protocol, cast

import numpy as np

from .. import core as sf


class _DeviceArray(Protocol):
    def numpy(self) -> np.ndarray[Any, Any]: ...


def on_host(x: sf.Tensor) -> bool:
    return isinstance(x, np.ndarray)


def to_host(x: sf.Tensor) -> np.ndarray[Any, Any]:
    """The elements where Python can read them. For a device array, this waits for the GPU."""
    return x if isinstance(x, np.ndarray) else cast(_DeviceArray, x).numpy()


def check_together(name: str, *arrays: sf.Tensor) -> None:
    """Raises unless the arrays are all on the host or all on a GPU."""
    if len({on_host(x) for x in arrays}) > 1:
        raise TypeError(
            f"{name} was given both host and device arrays; move the host arrays to the GPU "
            "with sf.cuda.to_device, or bring the others back"
        )
