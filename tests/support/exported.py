"""Builds exported headers, and calls their entries as the documentation says to."""

import ctypes
import itertools
import subprocess

import numpy as np

import simdfrag as sf

STRICT = ["-Wall", "-Wextra", "-Werror"]
_numbers = itertools.count()


def compile_text(folder, text, command, *flags):
    """The finished process, and the path of what it made."""
    source = folder / f"unit{next(_numbers)}.{'cpp' if '++' in command else 'c'}"
    source.write_text(text)
    words = [command, *flags, source, "-o", output := source.with_suffix(".out"), "-lm"]
    return subprocess.run(words, capture_output=True, text=True, timeout=300), output


def build(folder, headers, command="gcc", flags="-O2"):
    """All the headers go in one file, which must give no warning. Returns their entries by name."""
    text = ""
    for name, header in headers.items():
        (folder / f"{name}.h").write_text(header)
        text += f'#include "{name}.h"\nvoid (*address_of_{name})(void) = (void (*)(void)){name};\n'
    done, path = compile_text(folder, text, command, *flags.split(), *STRICT, "-shared", "-fPIC")
    assert (done.returncode, done.stderr) == (0, ""), done.stderr[:3000]
    library = ctypes.CDLL(str(path))
    return {name: ctypes.c_void_p.in_dll(library, f"address_of_{name}").value for name in headers}


def scalar(value):
    if type(value) in (bool, int, float):
        return {bool: ctypes.c_uint8, int: ctypes.c_int64, float: ctypes.c_double}[type(value)](
            value
        )
    if value.dtype not in (np.float32, np.float64):
        value = value.view(f"u{value.itemsize}")
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())


def address(array):
    return array.address if isinstance(array, sf.cuda.DeviceArray) else array.ctypes.data


def pointer(array):
    place = ctypes.c_void_p(address(array))
    place.array = array  # which must outlast the call
    return place


def struct(array):
    axes = ctypes.c_int64 * array.ndim

    class Described(ctypes.Structure):
        _fields_ = [("data", ctypes.c_void_p), ("shape", axes), ("strides", axes)]

    steps = (stride // array.itemsize for stride in array.strides)
    return Described(address(array), axes(*array.shape), axes(*steps))


def _arguments(counts, args, as_array):
    is_array = np.ndarray, sf.cuda.DeviceArray
    given = (as_array(x) if isinstance(x, is_array) else scalar(x) for x in args if x is not None)
    return [*map(ctypes.c_int64, counts), *given]


def for_kernel(n, *args):
    return _arguments([n], args, pointer)


def for_program(grid, *args):
    return _arguments((*grid, 1, 1)[:3], args, struct)


def call(entry, arguments):
    """The status, if the entry has one."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *map(type, arguments))(entry)(*arguments)
