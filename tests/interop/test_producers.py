"""Buffers, lists, masked arrays and DLPack, through every public function that takes arrays."""

import array
import ctypes
import inspect
import mmap

import numpy as np
import pytest
from support import assert_same_bits, run_python
from support.array_calls import CALLS, FOR_OP_BODIES, NO_ARRAYS, OTHER_RESULTS, ROW, VIEWS, X, Y
from support.producers import (
    CONSUMERS,
    MASKED,
    PRODUCERS,
    OnlyArray,
    OnlyDLPack,
    address,
    double_rows,
    every_call,
    every_call_with_out,
    masked,
    read_only,
    unaligned,
)

import simdfrag as sf


def test_the_tables_have_every_public_function():
    public = {
        prefix + name
        for prefix, module in [("", sf), ("accuracy.", sf.accuracy)]
        for name in module.__all__
        if inspect.isroutine(getattr(module, name))
    }
    listed = {name.split()[0] for name in CALLS} | OTHER_RESULTS | NO_ARRAYS | FOR_OP_BODIES
    assert public | {"Array", "Tile", "Carry"} == listed
    assert CONSUMERS.keys() == OTHER_RESULTS


@every_call
def test_other_producers_give_numpy_the_same_bits(call, tmp_path):
    def mapped(x):
        np.save(path := tmp_path / f"{id(x)}.npy", x)
        return np.load(path, mmap_mode="r")

    call.assert_same_with({**PRODUCERS, "memory map": mapped})


@pytest.mark.parametrize("name", CONSUMERS)
def test_what_returns_no_array_takes_every_producer(name, tmp_path):
    consume, x = CONSUMERS[name], ROW if name == "Array" else X
    expected = consume(x, tmp_path)
    for swap in PRODUCERS.values():
        assert np.array_equal(consume(swap(x), tmp_path), expected), swap
    for hidden in (masked(x), [*masked(x)], OnlyArray(masked(x))):
        with pytest.raises(TypeError, match="masked array"):
            consume(hidden, tmp_path)


@every_call
def test_a_masked_array_is_refused_in_each_place(call):
    for place in range(len(call.arrays())):
        for swap in MASKED.values():
            with pytest.raises(TypeError, match="masked array would lose its mask"):
                call.swapped_at(place, swap)()


@every_call_with_out
def test_out_comes_back_itself(call):
    expected = call()
    blank = np.zeros_like(expected)
    for out in (blank.copy(), unaligned(blank)):
        assert call(out=out) is out
        assert_same_bits(out, expected)
    if blank.dtype != sf.bfloat16:  # which a buffer cannot name
        out = memoryview(blank)
        assert call(out=out) is out
        assert_same_bits(blank, expected)


@every_call_with_out
def test_an_out_that_cannot_be_written_is_refused_and_left_alone(call, tmp_path):
    blank = np.zeros_like(call())
    blank.tofile(tmp_path / "out")
    for out, message in [
        (masked(blank), "masked array"),
        (np.memmap(tmp_path / "out", blank.dtype, "r", shape=blank.shape), "read-only"),
        (OnlyArray(blank), "must be a NumPy array"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call(out=out)
    assert not any(blank.tobytes())


def test_fragments_and_traced_code_refuse_masks():
    a, hidden = sf.Array[sf.half, 8](ROW), np.ma.masked_array(sf.half(1), True)
    for use in [
        lambda: a + hidden,
        lambda: a[masked(np.array([1, 2]))],
        lambda: a.shuffle([1, np.ma.masked]),
        lambda: a.replace(0, hidden),
        lambda: type(a).full(hidden),
        lambda: sf.Tile[sf.half, 3, 8]([*masked(X)]),
        lambda: sf.kernel(lambda x: x + hidden)(X),
        lambda: sf.program(lambda x: x.store(0, x.load(0, 8, fill=hidden)))[1](ROW.copy()),
        lambda: double_rows[3](X, masked(X)),
        lambda: sf.dot(ROW, ROW, hidden),
        lambda: sf.dropout(X, hidden),
        lambda: sf.concat(x for x in (X, masked(X))),
        lambda: sf.accuracy.check(sf.exp, X, reference=masked(X)),
        lambda: sf.accuracy.check(sf.exp, X, reference=masked),
        lambda: sf.accuracy.sweep(sf.abs, (1, 2), reference=masked),
    ]:
        with pytest.raises(TypeError, match="masked array"):
            use()


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_of_another_producer_is_a_view(name):
    for x, swap in [
        (read_only(X), np.asarray),
        (unaligned(X), np.asarray),
        (X, memoryview),
        (X, OnlyDLPack),
        (X, OnlyArray),
    ]:
        assert address(CALLS[name].swapped(lambda _, x=x, swap=swap: swap(x))()) == address(x)


def test_buffers():
    with mmap.mmap(-1, 3) as pages:
        pages[:] = b"\1\2\xff"
        for data in (b"\1\2\xff", bytearray(b"\1\2\xff"), pages):
            assert_same_bits(sf.copy(data), np.array([1, 2, 255], np.uint8))
    expected = np.array([1.5, -2], np.float32)
    for make in (lambda *xs: array.array("f", xs), ctypes.c_float * 2):
        assert_same_bits(sf.copy(make(1.5, -2)), expected)
        assert_same_bits(sf.full(2, make(1.5, -2)), expected)
        out = make(0, 0)
        assert sf.copy(expected, out=out) is out
        assert list(out) == [1.5, -2]
    assert_same_bits(sf.copy((ctypes.c_float.__ctype_be__ * 2)(1.5, -2)), expected)
    stored = np.zeros_like(X)
    double_rows[3](X, memoryview(stored))
    assert_same_bits(stored, X * 2)
    with pytest.raises(ValueError, match="read-only"):
        sf.copy(bytearray(3), out=bytes(3))


def test_a_copy_that_dlpack_made_is_no_out():
    class Copying(OnlyDLPack):
        def __dlpack__(self, **options):
            return self._source.__dlpack__(**options | ({"copy": True} if options else {}))

    assert_same_bits(sf.copy(Copying(X)), X)
    with pytest.raises(ValueError, match="read-only"):
        sf.copy(X, out=Copying(Y))


def test_no_other_library_is_imported():
    done = run_python("""
        import array, sys
        import simdfrag as sf
        sf.sum(sf.astype(sf.concat([array.array("f", [1]), sf.zeros(2)]), sf.half))
        print(*{"torch", "jax", "dask", "cloudpickle"} & sys.modules.keys())
    """)
    assert (done.stdout.strip(), done.stderr) == ("", "")
