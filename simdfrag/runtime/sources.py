"""Where the C sources are, and digests that tell whether a binary was made from them."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
# An installed package holds csrc/; a checkout has it alongside.
CSRC = PACKAGE / "csrc" if (PACKAGE / "csrc").is_dir() else PACKAGE.parent / "csrc"


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths, key=lambda path: (path.parent.name, path.name)):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:32]


@functools.cache
def header_stamp() -> str:
    """Covers all that generated code includes."""
    return _digest(CSRC.glob("*.h"))


@functools.cache
def cuda_stamp() -> str:
    """Covers what generated CUDA includes besides."""
    return _digest(CSRC.glob("*.cu"))


def runtime_stamp() -> str:
    """Covers the hand-written part of the extension."""
    return _digest(
        [
            *CSRC.glob("runtime/*.[ch]"),
            *CSRC.glob("python/*.[ch]"),
            CSRC / "abi.h",
            CSRC / "access.h",
        ]
    )


def generator_stamp() -> str:
    """Covers all that stands between a traced function and its machine code."""
    generator = [*PACKAGE.glob("ir/**/*.py"), *PACKAGE.glob("codegen/**/*.py")]
    return _digest([*generator, *CSRC.glob("*.h"), PACKAGE / "targets.py"])
