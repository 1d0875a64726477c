"""One call of each public function that takes arrays, and ways to swap the arrays for others."""

import inspect
import operator
from typing import NamedTuple

import numpy as np

import simdfrag as sf
from support import assert_same_bits, normal
from support.user_ops import double, scale

X, Y, Z = (abs(normal(seed, (3, 8))) + sf.half(0.25) for seed in range(3))
ROW = normal(3, 8)
INTS = np.arange(24, dtype=np.int32).reshape(3, 8) % 5
MASK = INTS > 1
INDICES = np.array([2, 0, -1])


@sf.kernel
def blend(a, b, weight):
    return a + (b - a) * weight


twice = sf.op(double.__wrapped__, arrays="x")


class Call(NamedTuple):
    function: object
    args: tuple
    keywords: dict

    def arrays(self):
        found = []
        self.swapped(lambda x: found.append(x))
        return found

    def swapped(self, swap):
        """The call with `swap(array)` for each array, those in lists too."""

        def visit(value):
            if isinstance(value, list):
                return [*map(visit, value)]
            return swap(value) if isinstance(value, np.ndarray) else value

        keywords = {name: visit(value) for name, value in self.keywords.items()}
        return Call(self.function, tuple(map(visit, self.args)), keywords)

    def swapped_at(self, place, swap):
        places = iter(range(len(self.arrays())))
        return self.swapped(lambda x: swap(x) if next(places) == place else x)

    def __call__(self, **more):
        return self.function(*self.args, **self.keywords, **more)

    def assert_same_with(self, swaps):
        """Each of these named kinds of array gives what NumPy's does."""
        expected = self()
        for name, swap in swaps.items():
            result = self.swapped(swap)()
            assert type(result) is type(expected), name
            assert_same_bits(result, expected, name)

    def takes_out(self):
        return (
            self.function in (blend, twice) or "out" in inspect.signature(self.function).parameters
        )


CALLS = {
    "kernel": Call(blend, (X, Y), {"weight": Z}),
    "op": Call(twice, (ROW,), {}),
    "op with out": Call(scale, (ROW,), {"factor": 3}),
}


def _add(names, *args, **keywords):
    for name in names.split():
        CALLS[name] = Call(operator.attrgetter(name)(sf), args, keywords)


_add("abs ceil cos erf exp exp2 expm1 floor gelu isfinite isinf isnan log log1p log2", X)
_add("negative reciprocal relu rint rsqrt sigmoid silu sin sqrt tan tanh trunc", X)
_add("add subtract multiply divide pow minimum maximum fmin fmax", X, Y)
_add("equal not_equal less less_equal greater greater_equal", X, Y)
_add("bitwise_and bitwise_or bitwise_xor left_shift right_shift", INTS, INTS[::-1].copy())
_add("floor_divide remainder", INTS, INTS[::-1] + 1)
_add("invert", INTS)
_add("mac fma clip", X, Y, Z)
_add("where", MASK, X, Y)
_add("mask_where", X, MASK, Y)
_add("mask_fill", X, MASK, 2.0)
_add("switch", INTS % 3, [X, Y, Z])
_add("astype", X, sf.bfloat16)
_add("bitcast", X, sf.int16)
_add("sum prod min max mean var std argmax argmin cumsum logsumexp", X, 1)
_add("norm", X, axis=1)
_add("any all", MASK, 1)
_add("dot", ROW, X[0])
_add("matmul", X, Y.T.copy())
_add("linear", X, Y, ROW[:3])
_add("softmax", X, mask=MASK)
_add("log_softmax copy transpose", X)
_add("layer_norm rms_norm", X, weight=ROW, bias=Y[0])
_add("attention", X, Y, Z, mask=MASK[:, 2:5].copy())
_add("reshape", X, (4, 6))
_add("broadcast_to", X, (2, 3, 8))
_add("concat", [X, Y])
_add("tile", X, (1, 2))
_add("take", X, INDICES, 1)
_add("gather", X, INDICES)
_add("repeat", X, np.array([1, 0, 2]), 0)
_add("dropout", X, 0.5, seed=1)
_add("zeros", (2, 3), like=X)
_add("full", (2, 8), ROW, like=X)
_add("arange", 5, like=X)
_add("uniform normal", (2, 3), seed=1, like=X)
_add("accuracy.ulp_error", X, Y)

CALLS |= {
    "attention with options": Call(
        sf.attention,
        (np.stack([X, Y]), Y[None], Z[None]),
        {"mask": X[:, :3].copy(), "causal": "lower_right", "softcap": 2, "grouped": True},
    ),
    "cumsum with order": Call(sf.cumsum, (X, 1), {"order": "tree"}),
    "max with initial": Call(sf.max, (X, 1), {"initial": 2}),
    "remainder with floats": Call(sf.remainder, (X, Y), {}),
}

VIEWS = ["reshape", "transpose", "broadcast_to"]

OTHER_RESULTS = {
    *("save", "format", "pack", "program", "Array", "Tile"),
    *(f"accuracy.{name}" for name in ("assert_ulp", "check", "compare", "tune")),
}
"""These take arrays but return none. producers.py has a case for each in `CONSUMERS`."""

NO_ARRAYS = {
    *("interleave", "mma", "range", "when", "scratch", "program_id", "num_programs", "Carry"),
    *("target", "targets", "current_target", "get_num_threads", "set_num_threads", "load"),
    *("accuracy.sweep", "tail_mask", "cdiv", "no_replay", "mac_pairs", "debug", "use_warps"),
    *("export", "get_include"),
}

FOR_OP_BODIES = {"empty", "asarray", "copyto", "result_type", "target_of", "launch_rows"}
"""These are tried inside the ops above, and have tests of their own."""
