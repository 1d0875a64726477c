"""A device array as a DLPack capsule."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...ir.dtypes import DType, NDArray
from .. import dlpack
from .driver import DEFAULT_STREAM, LEGACY_STREAM

_UNORDERED = -1


def consumer_stream(stream: int | None) -> int | None:
    """The handle of the stream that a consumer names; None if it wants no ordering."""
    number = LEGACY_STREAM if stream is None else operator.index(stream)
    if number == 0 or number < _UNORDERED:
        raise ValueError(
            f"the stream of __dlpack__ is None, -1, 1 for the default stream, or a handle, not "
            f"{stream}"
        )
    return {_UNORDERED: None, LEGACY_STREAM: DEFAULT_STREAM}.get(number, number)


def capsule(
    bits: NDArray,
    dtype: DType,
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
    copied: bool,
) -> object:
    """For the memory where `bits` lies, which is never read. The capsule keeps `bits` alive."""
    is_versioned = max_version and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    options: dict[str, Any] = {"max_version": tuple(max_version or ())} if is_versioned else {}
    made = bits.__dlpack__(**options)
    tensor, header = dlpack.contents(made)
    assert tensor is not None
    (tensor.device_type, tensor.device_id), tensor.code = device, dlpack.type_code(dtype)
    if not bits.size:
        tensor.data = None
    if header is not None:
        header.minor = max(header.minor, 1)  # which has the float8 types
        header.flags |= dlpack.IS_COPIED * copied
    return made
