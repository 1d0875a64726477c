"""Writes the structures of image.h."""

import functools
from pathlib import Path

import cffi

MAGIC = b"\x7fELF-ptx"  # it starts as a cubin does, which examples in the docs look for


@functools.cache
def _ffi():
    ffi = cffi.FFI()
    ffi.cdef(Path(__file__).with_suffix(".h").read_text())
    return ffi


@functools.cache
def enums():
    """The value of each enumerator."""
    types = map(_ffi().typeof, _ffi().list_types()[0])
    return {name: n for t in types if t.kind == "enum" for name, n in t.relements.items()}


class Writer:
    """Tables, and then the header that says where they are."""

    def __init__(self):
        self._content = bytearray(_ffi().sizeof("Image"))

    def add_bytes(self, content):
        self._content += bytes(-len(self._content) % 16)
        self._content += content
        return len(self._content) - len(content), len(content)

    def add(self, structure, rows):
        start, _ = self.add_bytes(_ffi().buffer(_ffi().new(f"{structure}[]", rows))[:])
        return start, len(rows)

    def finish(self, **fields):
        header = _ffi().new("Image *", {"magic": MAGIC, "size": len(self._content), **fields})
        self._content[: _ffi().sizeof("Image")] = _ffi().buffer(header)[:]
        return bytes(self._content)
