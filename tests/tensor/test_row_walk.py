"""`sf.Row` and `sf.launch_rows`, as a user has them."""

import inspect
import re
import runpy

import numpy as np
import pytest
from support import Library, assert_same_bits, normal, on_every_target

import simdfrag as sf
from simdfrag import float32, half


def test_our_softmax_can_be_written_with_the_public_names(tmp_path):
    source = inspect.getsource(inspect.getmodule(inspect.unwrap(sf.softmax)))
    source = source.replace("from .. import core as sf", "import simdfrag as sf")
    script = tmp_path / "own_softmax.py"
    script.write_text(re.sub(r"(?m)^from \.\w+ import", "from simdfrag import", source))
    softmax = runpy.run_path(str(script))["softmax"]
    for seed in range(4):  # the later calls are replayed
        x, mask = normal(seed, (20, 70)), normal(seed + 9, 70) > 0
        for axis in (0, 1):
            assert_same_bits(softmax(x, axis, mask=mask), sf.softmax(x, axis, mask=mask))


@sf.program
def power_sum_rows(x, gain, out, *, walk, power):
    row = walk(x)
    row.store(out, 0, row.sum(lambda j: row.load(x, j) ** power) * gain)


@sf.op
def power_sum(x, axis, gain=1.0, power=1):
    shape = list(x.shape)
    shape[axis] = 1
    y = sf.empty(shape, float32, like=x)
    sf.launch_rows(power_sum_rows, x, gain, y, axis=axis, power=power)
    return y


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_sum_along_a_row_is_that_of_sf_sum(axis):
    x = normal(0, (3, 70, 17))
    expected = sf.sum(x, axis, float32, keepdims=True)
    assert_same_bits(on_every_target(lambda: power_sum(x, axis)), expected)


def test_scalars_and_constants_reach_the_program():
    x = np.array([[1, 2], [3, 4]], half)
    assert power_sum(x, 1, 0.5, power=2).tolist() == [[2.5], [12.5]]
    assert power_sum(x, 0, float32(2)).tolist() == [[8, 12]]


@pytest.mark.parametrize("shape", [(3, 1), (1,), (), (2, 1, 1)])
def test_arrays_that_do_not_match_are_refused(shape):
    out = np.zeros(shape, float32)
    with pytest.raises(ValueError, match="needs the other axes to match"):
        sf.launch_rows(power_sum_rows, np.ones((2, 3), half), 1.0, out, power=1)
    assert not out.any()


@pytest.mark.integration
def test_tensors_are_taken_outside_an_op():
    torch = Library("torch")
    x, out = torch.tensor([[1, 2], [3, 4]], dtype=torch.half), torch.zeros(2, 1)
    for gain in (1.0, 2.0, 3.0):
        version = out._version
        sf.launch_rows(power_sum_rows, x, gain, out, power=2)
        assert out.tolist() == [[5 * gain], [25 * gain]]
        assert out._version > version  # autograd has heard of the write


def test_what_is_no_array_is_refused():
    with pytest.raises(TypeError, match="not list; call it in the body of an @sf"):
        sf.launch_rows(power_sum_rows, [1.0, 2.0], 1.0, np.zeros(1, float32), power=1)


@sf.program
def summary_rows(x, out, partials, *, walk):
    row = walk(x, partials)
    peak = row.peak(lambda j: row.load(x, j))
    row.store(out, 0, peak)
    row.store(out, 1, row.sum(lambda j: row.load(x, j) - peak))


def summary(x, folds=2):
    out = np.full((len(x), 2), np.nan, float32)
    sf.launch_rows(summary_rows, x, out, folds=folds)
    return out


@pytest.mark.parametrize("length", [0, 1, 2, 100, 8 * 16384, 70 * 16384 + 5])
@pytest.mark.parametrize("folds", [2, 3])
def test_threads_that_share_a_row_store_each_result_once(threads, length, folds):
    x = normal(length, (1, length), float32)
    peak = x.max(initial=-np.inf)
    for count in (1, 2, 5):
        threads(count)
        assert_same_bits(summary(x, folds), np.array([[peak, sf.sum(x - peak)]], float32))


def test_too_few_folds_are_an_error():
    with pytest.raises(ValueError, match="more peaks and sums than folds=1"):
        summary(normal(0, (1, 5000)), folds=1)


@pytest.mark.parametrize("folds", [-1, 1.0, True])
def test_folds_is_a_count(folds):
    with pytest.raises(ValueError, match="folds counts"):
        summary(normal(0, (1, 4)), folds)
