"""Arrays on disk."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

_SAFETENSORS_TYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{k.upper()}{bits}": f"<{k}{bits // 8}" for k in "iu" for bits in (8, 16, 32, 64)},
}


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, np.ndarray[Any, Any]]:
    """Every tensor of a file, by name. Raw bytes are read, as the NumPy interface lacks float8."""
    try:
        import safetensors
    except ImportError:
        raise ImportError(
            "reading .safetensors needs the safetensors package, which is in simdfrag's `io` extra"
        ) from None
    try:
        entries = safetensors.deserialize(Path(path).read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from None
    tensors = {}
    for name, entry in sorted(entries):
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"{path}: tensor {name!r} has the unsupported type {entry['dtype']}")
        dtype = _SAFETENSORS_TYPES[entry["dtype"]]
        tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors
