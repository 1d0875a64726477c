"""A newcomer's likely mistakes get an error that says what to write."""

import functools

import numpy as np
import pytest
from support import assert_same_bits

import simdfrag as sf
from simdfrag import Array, Tile, float32, half

LANES, TILE = Array[half, 3]([1, 2, 3]), Tile[half, 2, 2].iota()
X = np.arange(4, dtype=half)


@pytest.mark.parametrize(
    ("call", "error", "advice"),
    [
        (lambda: sf.dot(LANES, LANES, float32), TypeError, r"write float32\(0\)"),
        (lambda: sf.dot(X, X, float32), TypeError, r"write float32\(0\)"),
        (lambda: sf.mma(TILE, TILE, float32), TypeError, r"write float32\(0\)"),
        (lambda: TILE @ TILE, TypeError, "sf.mma"),
        (lambda: sf.max(X, 0.5), TypeError, "sf.maximum"),
        (lambda: sf.max(X, X), TypeError, "sf.maximum"),
        (lambda: sf.concat(X, X), TypeError, r"concat\(\[a, b\]\)"),
        (lambda: sf.save(X, "x.npy"), TypeError, "path first"),
        (lambda: sf.layer_norm(X, (4,)), TypeError, "takes no shape"),
        (lambda: sf.power, AttributeError, "called pow"),
        (lambda: sf.accuracy.check(sf.sum, X, dtype=float32), TypeError, "functools.partial"),
    ],
)
def test_outside_traced_code(call, error, advice):
    with pytest.raises(error, match=advice):
        call()


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda x: np.exp(x.load(0, 4)), "sf.exp for np.exp"),
        (lambda x: sf.softmax(x.load(0, 4)), "sf.softmax is a tensor op"),
        (lambda x: sf.take(x, 0), "sf.take is a tensor op"),
        (lambda x: sf.sum(x), "x.load"),
        (lambda x: sf.Carry(x[0]) + 1, "its .value"),
    ],
)
def test_in_traced_code_the_error_names_the_users_line(body, advice):
    with pytest.raises(sf.TraceError, match=advice) as caught:
        sf.program(body)[1](X)
    assert f"{__file__}:{body.__code__.co_firstlineno}" in str(caught.value)


def test_a_function_gets_its_own_dtype_through_partial():
    assert sf.accuracy.check(functools.partial(sf.sum, dtype=float32), X).dtypes == ("float32",)


def test_a_tensor_op_keeps_a_fragment_a_fragment():
    for op in (sf.softmax, sf.cumsum, sf.copy, sf.layer_norm, lambda x: sf.take(x, [2, 1, 0])):
        assert type(op(LANES)) is Array[half, 3]
        assert_same_bits(op(LANES), op(np.asarray(LANES)))
    assert type(sf.matmul(TILE, TILE)) is Tile[half, 2, 2]
    assert sf.mean(LANES) == 2
    out = np.empty(3, half)
    assert sf.softmax(LANES, out=out) is out


def test_no_dtype_means_half_for_every_new_array():
    made = sf.zeros(1, None), sf.arange(1, dtype=None), sf.uniform(1, dtype=None)
    assert {x.dtype for x in (*made, sf.normal(1, dtype=None))} == {np.dtype(half)}
