"""Host arrays of any DLPack producer, with the element types that NumPy's importer lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends import dlpack
from ..ir.dtypes import NDArray

# The host can address the memory of a CPU, and pinned or managed memory of a GPU.
_HOST_DEVICES = (dlpack.CPU, 3, 11, 13)


class _Relay:
    """Hands a producer's capsule on to NumPy, with a narrow float relabelled as its bits."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.dtype: np.dtype[Any] | None = None
        self.may_write = False  # only a versioned capsule can say so

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        tensor, header = dlpack.contents(capsule)
        if tensor is not None:  # NumPy refuses any other version
            self.may_write = header is not None and not header.flags & dlpack.IS_COPIED
            self._relabel(tensor)
        return capsule

    def _relabel(self, tensor: dlpack.Description) -> None:
        if tensor.device_type not in _HOST_DEVICES:
            raise BufferError(f"it is not on the host, but on DLPack device {tensor.device_type}")
        if narrow := dlpack.NARROW_FLOATS.get((tensor.code, tensor.bits)):
            self.dtype, tensor.code = narrow.numpy, dlpack.UNSIGNED


def view(producer: Any) -> NDArray:
    """The memory that `producer.__dlpack__` exports. It is writable only if the producer agrees."""
    relay: Any = _Relay(producer)
    try:
        array = np.from_dlpack(relay)
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"cannot read a {type(producer).__name__} by DLPack: {error}") from None
    if not relay.may_write:
        array.flags.writeable = False
    return array if relay.dtype is None else array.view(relay.dtype)
