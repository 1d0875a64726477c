"""Where the C sources are, and digests that tell whether a binary was made from them."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
# An installed package holds csrc/; a checkout has it alongside.
CSRC = PACKAGE / "csrc" if (PACKAGE / "csrc").is_dir() else PACKAGE.parent / "csrc"


def _files(folder: Path, *suffixes: str, deep: bool = False) -> Iterator[Path]:
    """`glob` may take a folder that it cannot open just now for an empty one."""
    for path in folder.iterdir():
        if path.suffix in suffixes:
            yield path
        elif deep and path.is_dir() and path.name != "__pycache__":
            yield from _files(path, *suffixes, deep=True)


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths, key=lambda path: (path.parent.name, path.name)):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:32]


@functools.cache
def header_stamp() -> str:
    """Covers all that generated code includes."""
    return _digest(_files(CSRC, ".h"))


@functools.cache
def cuda_stamp() -> str:
    """Covers what generated CUDA includes besides."""
    return _digest(_files(CSRC, ".cu"))


def runtime_stamp() -> str:
    """Covers the hand-written part of the extension."""
    return _digest(
        [
            *_files(CSRC / "runtime", ".c", ".h"),
            *_files(CSRC / "python", ".c", ".h"),
            CSRC / "abi.h",
            CSRC / "access.h",
        ]
    )


def generator_stamp() -> str:
    """Covers all that stands between a traced function and its machine code."""
    generator = [p for name in ("ir", "codegen") for p in _files(PACKAGE / name, ".py", deep=True)]
    return _digest([*generator, *_files(CSRC, ".h"), PACKAGE / "targets.py"])
