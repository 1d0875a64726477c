"""Arrays as other libraries offer them, and the calls that take arrays but return none."""

import collections

import numpy as np
import pytest

import simdfrag as sf
from support.array_calls import CALLS, X, Y

every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
WITH_OUT = {name: call for name, call in CALLS.items() if call.takes_out()}
every_call_with_out = pytest.mark.parametrize("call", WITH_OUT.values(), ids=WITH_OUT)


def address(x):
    return x.__array_interface__["data"][0]


class OnlyDLPack:
    def __init__(self, source):
        self._source = source

    def __dlpack__(self, **options):
        return self._source.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self._source.__dlpack__()


class OnlyArray:
    def __init__(self, source):
        self._source = source

    def __array__(self, dtype=None, copy=None):
        return self._source


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    moved[...] = x
    return moved


def big_endian(x):
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder(">"))


def scalar_list(x):
    return [*map(scalar_list, x)] if x.ndim > 1 else list(x)


def masked(x):
    return np.ma.masked_array(x, np.arange(x.size).reshape(x.shape) == 0)


# These need no library but NumPy.
PRODUCERS = {
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": big_endian,
    "memoryview": memoryview,
    "dlpack": OnlyDLPack,
    "old dlpack": OldDLPack,
    "__array__": OnlyArray,
    "list": scalar_list,
}
MASKED = {
    "itself": masked,
    "in a list": lambda x: [masked(x)],
    "deep in a list": lambda x: [(collections.deque([masked(x)]),)],
    "an element": lambda x: [*x.ravel()[1:].tolist(), np.ma.masked],
    "behind __array__": lambda x: OnlyArray(masked(x)),
}


@sf.program
def double_rows(x, out, *, store=True):
    if store:
        out.store((sf.program_id(0), 0), x.load((sf.program_id(0), 0), 8) * 2)


@sf.kernel
def product_sum(a, b):
    return a * b + a


def launched(x):
    out = np.zeros_like(X)
    double_rows[3](x, out)
    return out


def saved(x, path):
    sf.save(path / "x.npz", {"x": x})
    return sf.load(path / "x.npz")["x"]


def failure(x):
    with pytest.raises(AssertionError) as caught:
        sf.accuracy.assert_ulp(x, Y)
    return str(caught.value)


CONSUMERS = {
    "save": saved,
    "format": lambda x, _: sf.format(x, "x"),
    "pack": lambda x, _: np.asarray(sf.astype(sf.pack(x).unpack(), sf.float32)).tolist(),
    "program": lambda x, _: launched(x),
    "Array": lambda x, _: repr(sf.Array[sf.float32, 8](x)),
    "Tile": lambda x, _: repr(sf.Tile[sf.bfloat16, 3, 8](x)),
    "accuracy.assert_ulp": lambda x, _: failure(x),
    "accuracy.check": lambda x, _: str(sf.accuracy.check(lambda a: sf.sum(a * a + a, 1), x)),
    "accuracy.compare": lambda x, _: str(sf.accuracy.compare(product_sum, x, Y, dtypes=[sf.half])),
    "accuracy.tune": lambda x, _: sf.accuracy.tune(product_sum, x, Y, max_ulp=9).before.max_ulp,
}
