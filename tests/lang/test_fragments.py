import pickle

import numpy as np
import pytest
from support import assert_same_bits

import simdfrag as sf
from simdfrag import Array, float32, half

PAIR = Array[half, 2]


def test_the_class_is_cached():
    assert Array[half, 2] is Array[np.dtype("f2"), 2] is PAIR
    assert isinstance(PAIR([1, 2]), PAIR)
    assert isinstance(PAIR([1, 2]), Array)
    assert not isinstance(PAIR([1, 2]), Array[half, 3])
    assert sf.half is np.float16


def test_a_fragment_stays_a_fragment(target):
    a = PAIR([1.5, 2])
    for result in (half(2) * a, a * half(2), 2 * a, a + a, sf.add(a, a), np.array(2, half) * a):
        assert type(result) is PAIR
        assert result.tolist() == [3, 4]
    assert (1 - a).tolist() == [-0.5, -1]
    assert type(a * float32(2)) is type(a + Array[float32, 2]([0, 0])) is Array[float32, 2]


def test_values_are_immutable():
    source = np.array([1, 2], half)
    a = PAIR(source)
    source[0] = 9
    np.asarray(a)[0] = 9
    assert a.tolist() == [1, 2]
    with pytest.raises(TypeError, match="replace"):
        a[0] = 9


@pytest.mark.parametrize("lanes", [[0.1, -0.0, 2**-24], [np.inf, -np.inf, np.nan]])
def test_repr_and_pickle_give_it_back(lanes):
    a = Array[half, 3](lanes) * Array[half, 3].full(1)
    for copy in (eval(repr(a), vars(sf)), pickle.loads(pickle.dumps(a))):
        assert type(copy) is type(a)
        assert_same_bits(copy, a)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: PAIR([1, 2]) + Array[half, 3]([1, 2, 3]),
            ValueError,
            "lane counts differ: 2 and 3",
        ),
        (lambda: PAIR([1, 2]) * Array[half, 1]([1]), ValueError, "lane counts differ: 2 and 1"),
        (lambda: sf.dot(PAIR([1, 2]), Array[half, 1]([1])), ValueError, "lane counts differ"),
        (lambda: PAIR([1, 2, 3]), ValueError, "2 values, not 3"),
        (lambda: PAIR(np.zeros((2, 1))), ValueError, "2 values, not 2 x 1"),
        (lambda: PAIR(1), TypeError, "full"),
        (lambda: PAIR(["1", "2"]), TypeError, "must be a number"),
        (lambda: Array([1, 2]), TypeError, r"Array\[half, 2\]"),
        (lambda: Array[half], TypeError, r"Array\[T, N\]"),
        (lambda: Array[np.complex64, 2], TypeError, "unsupported element type complex64"),
        (lambda: Array[half, 0], ValueError, "from 1 to 16384 lanes, not 0"),
        (lambda: Array[half, 16385], ValueError, "from 1 to 16384 lanes, not 16385"),
        (lambda: Array[half, 2.0], TypeError, "lane counts must be Python ints"),
        (lambda: PAIR([1, 2]) + np.ones(2, half), TypeError, "cannot combine a fragment"),
        (lambda: np.ones(2, half) + PAIR([1, 2]), TypeError, "cannot combine a fragment"),
        (lambda: bool(PAIR([1, 2])), TypeError, r"sf\.any.*sf\.all.*sf\.where"),
        (lambda: sf.add(PAIR([1, 2]), 1, out=np.ones(2)), TypeError, "out= is for arrays"),
        (
            lambda: sf.dot(*[Array[float32, 1]([1])] * 2, half(0)),
            TypeError,
            "cannot accumulate products of float32 in half",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
