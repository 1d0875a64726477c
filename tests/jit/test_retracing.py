"""What is traced on every call says so once, and names the cause. Nothing else does."""

import time
import warnings

import numpy as np
import pytest

import simdfrag as sf

CALLS = 20
X = np.ones(1, sf.float32)
TABLE = [2.0]
gain = 0


@pytest.fixture(autouse=True)
def reference():
    with sf.target("reference"):
        yield


def warnings_of(step):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for i in range(CALLS):
            step(i)
    return seen


def a_list():
    kernel = sf.kernel(lambda x: x * TABLE[0])
    return lambda i: kernel(X)


def a_clock():
    program = sf.program(lambda x: x.store(0, 1 + 0 * time.time()))
    return lambda i: program[1](X)


def a_mutable_keyword():
    kernel = sf.kernel(lambda x, *, weights: x * weights[0])
    return lambda i: kernel(X, weights=[2])


def a_changing_keyword():
    kernel = sf.kernel(lambda x, *, fixed, rate: x * fixed * rate)
    return lambda i: kernel(X, fixed=2, rate=i)


def a_changing_global():
    kernel = sf.kernel(lambda x: x * gain)
    return lambda i: (globals().update(gain=i + 0.5), kernel(X))


def a_changing_length():
    program = sf.program(lambda table, out: out.store((0, 0), sf.gather(table, ROW)))
    return lambda i: program[1](*np.ones((2, 1, i + 1), sf.half))


def a_new_kernel():
    return lambda i: sf.kernel(lambda x: x * 7)(X)


ROW = sf.Array[sf.int32, 1]([0])
CAUSES = {
    a_list: "`TABLE` is a mutable list",
    a_clock: "`time.time` may answer differently",
    a_mutable_keyword: "`weights` is a mutable list",
    a_changing_keyword: "argument `rate` keeps changing",
    a_changing_global: "`gain` keeps changing",
    a_changing_length: "the length of an array",
    a_new_kernel: "made anew",
}


@pytest.mark.parametrize("make", CAUSES)
def test_the_cause_is_named_once(make):
    (warning,) = warnings_of(make())
    assert (warning.category, warning.filename) == (RuntimeWarning, __file__)
    assert "<lambda> is traced on every call" in str(warning.message)
    assert CAUSES[make] in str(warning.message)


def test_as_an_error_it_is_raised_each_time():
    step = a_list()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        step(0), step(1)
        for i in range(2):
            with pytest.raises(RuntimeWarning, match="TABLE"):
                step(i)


def test_traces_that_are_used_again_give_no_warning():
    keyed, captured = sf.kernel(lambda x, *, f: f(x)), sf.kernel(lambda x: x * gain)

    def step(i):
        globals().update(gain=i)
        keyed(X, f=lambda x, n=i % 4: x * n)
        captured(X), captured(X)
        sf.kernel(lambda x: x * i)(X)  # another kernel each time
        sf.switch(np.zeros(1, int), [X] * (i + 1))

    assert not warnings_of(step)


def test_a_kernel_that_a_replayed_op_makes_gives_no_warning():
    op = sf.op(lambda x: sf.kernel(lambda x: x + x)(x))
    with sf.target("scalar"):
        assert not warnings_of(lambda i: op(X))


def test_the_checker_and_the_tuner_give_none():
    kernel, x = sf.kernel(lambda x: x * TABLE[0] + x), np.ones(4, sf.half)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sf.accuracy.tune(kernel, x)
        sf.accuracy.check(kernel, x)
