"""The half, bfloat16 and float32 forms of the ops are in the extension."""

import pytest
from support import built_in_targets, later, run_python

SCRIPT = """
    import sys, warnings
    warnings.simplefilter("error")  # a missing built-in warns that there is no compiler
    import numpy as np, simdfrag as sf

    dtype = getattr(sf, sys.argv[1])
    x = sf.normal((3, 70, 130), seed=0, dtype=dtype)
    keep = sf.greater(x, 0)
    for name in sys.argv[2:]:
        with sf.target(name):
            for op in "sum prod max min mean var std norm argmax argmin any all cumsum".split():
                for axis in (None, 0, 2):
                    getattr(sf, op)(x, axis=axis)
                getattr(sf, op)(x.T)
            for axis in (0, 2):
                sf.softmax(x, axis=axis), sf.softmax(x, axis=axis, mask=keep)
                sf.log_softmax(x, axis=axis), sf.logsumexp(x, axis=axis)
                sf.take(x, [2, 0], axis=axis), sf.repeat(x, 2, axis=axis), sf.concat([x, x], axis)
            w = x[0, 0]
            sf.layer_norm(x), sf.layer_norm(x, weight=w, bias=w), sf.rms_norm(x, weight=w)
            sf.matmul(x, x[0].T), sf.matmul(x[0].T, x), sf.matmul(x[0], w), sf.matmul(w, x[0].T)
            sf.matmul(sf.copy(tiny := x[0, :64, :16].reshape(64, 4, 4)), sf.copy(tiny))
            sf.linear(x, x[0], x[0, :, 0]), sf.dot(w, w), sf.gather(x[0], [1])
            sf.attention(x, x, x), sf.attention(x, x, x, mask=keep[..., :70], causal=True)
            sf.tile(x, 2), sf.copy(x), sf.zeros(3, dtype=dtype), sf.arange(9, dtype=dtype)
            sf.uniform(9, seed=0, dtype=dtype), sf.dropout(x, 0.5, seed=0)
            sf.astype(sf.astype(x, sf.float32), dtype, rounding="stochastic", seed=0)
            sf.gelu(sf.exp(x)), sf.where(keep, x, 0), sf.mac(x, x, 1)
            if dtype is sf.half:
                sf.matmul(x, x[0].T, accumulate=dtype), sf.sum(x, accumulate=dtype)
    print("done")
"""


@pytest.mark.parametrize("dtype", ["half", later("bfloat16"), later("float32")])
def test_tensor_ops_need_no_compiler(dtype):
    done = run_python(
        SCRIPT, dtype, *built_in_targets(), CC="no-such-compiler", SIMDFRAG_TARGET="scalar"
    )
    assert done.stdout == "done\n", done.stderr
