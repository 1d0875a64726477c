"""Arrays of many short axes take few launches, and give the bits of any other layout."""

import numpy as np
import pytest
from support import assert_same_bits, normal

import simdfrag as sf
from simdfrag.backends import choice
from simdfrag.backends.base import Wrapper
from simdfrag.tensor import packing

CALLS = {
    "sum": lambda x, **out: sf.sum(x, 0, **out),
    "var": lambda x, **out: sf.var(x, (1, 5), keepdims=True, **out),
    "cumsum": lambda x, **out: sf.cumsum(x, 3, **out),
    "softmax": lambda x, **out: sf.softmax(x, 3, mask=x > -1, **out),
    "layer_norm": sf.layer_norm,
    "take": lambda x, **out: sf.take(x, [1, 0, 1], 3, **out),
    "matmul": lambda x, **out: sf.matmul(x, x[0], **out),
    "attention": lambda x, **out: sf.attention(x, x[0], x, x[1], **out),
}


class Counting(Wrapper):
    launches = 0

    def launch(self, *args, **keywords):
        self.launches += 1
        return super().launch(*args, **keywords)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_many_short_axes(call, monkeypatch):
    x = normal(0, (2,) * 13).T
    expected = call(x.copy())
    with choice.using(counter := Counting(choice.current())):
        assert_same_bits(call(x), expected)
    assert 0 < counter.launches <= 4
    monkeypatch.setattr(packing, "SLAB_SIZE", 3000)  # several slabs, each written back
    out = np.zeros((*expected.shape[::-1], 2), x.dtype).T[0]
    assert_same_bits(call(x, out=out), expected)


def test_a_row_program_may_read_what_it_writes():
    @sf.program
    def add_to(x, total, *, walk):
        row = walk(x)
        for j in row.steps():
            row.store(total, j, row.load(total, j) + row.load(x, j))

    x, total = normal(0, (2,) * 9), normal(1, (2,) * 9).T
    x.flags.writeable, expected = False, x + total
    with sf.target("reference"):
        sf.launch_rows(add_to, x, total)
    assert_same_bits(total, expected)
