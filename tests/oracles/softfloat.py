"""Berkeley SoftFloat on NumPy arrays."""

import numpy as np
import softfloatpy as soft

_CLASSES = {2: soft.Float16, 4: soft.Float32, 8: soft.Float64}


def to_soft(values):
    size = values.itemsize
    raw = values.astype(f">f{size}").tobytes()
    return [_CLASSES[size].from_bytes(raw[i : i + size]) for i in range(0, len(raw), size)]


def from_soft(values, dtype):
    raw = b"".join(value.to_bytes() for value in values)
    return np.frombuffer(raw, np.dtype(dtype).newbyteorder(">")).astype(dtype)


def lanewise(name, *arrays):
    """`name` is SoftFloat's, such as "add" or "mul_add"."""
    function = getattr(soft, f"f{8 * arrays[0].itemsize}_{name}")
    return from_soft(map(function, *map(to_soft, arrays)), arrays[0].dtype)


def chain(a, b, accum):
    """One fused multiply-add for each pair, in order, in the type of `accum`."""
    mac = getattr(soft, f"f{8 * accum.itemsize}_mul_add")
    (total,) = to_soft(np.array([accum]))
    for x, y in zip(to_soft(a.astype(accum.dtype)), to_soft(b.astype(accum.dtype)), strict=True):
        total = mac(x, y, total)
    return from_soft([total], accum.dtype)[0]


def fold(lanes):
    """Lane i takes lane i + N/2, with -0 in the lanes missing from a power of two."""
    size = 1 << (len(lanes) - 1).bit_length()
    lanes = np.concatenate([lanes, np.full(size - len(lanes), -0.0, lanes.dtype)])
    while len(lanes) > 1:
        lanes = lanewise("add", *np.split(lanes, 2))
    return lanes[0]


def chains(a, b, initial):
    count = len(initial)
    return fold(np.array([chain(a[i::count], b[i::count], initial[i]) for i in range(count)]))


def blocked_dot(a, b, accum):
    """The order of an array dot, as docs/reference/numerics.md gives it."""
    start = np.full(64, -0.0, accum.dtype)
    sums = np.array(
        [chains(a[i : i + 4096], b[i : i + 4096], start) for i in range(0, len(a), 4096)]
    )
    while len(sums) > 1:
        paired = len(sums) // 2 * 2
        sums = np.concatenate([lanewise("add", sums[0:paired:2], sums[1:paired:2]), sums[paired:]])
    return lanewise("add", sums, np.array([accum]))[0]
