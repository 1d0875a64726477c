"""`sf.cuda.launches`, which needs no driver, against what the stand-in driver is given."""

import tracemalloc

import numpy as np
import pytest
from support import normal
from support.user_ops import double

import simdfrag as sf
from simdfrag.backends.cuda import driver

X, ROWS = normal(0, (24, 40)), np.array([3, -1, 0])


@sf.program
def fill(out):
    out.store((sf.program_id(0), 0), sf.Array[sf.half, 64].full(1))


CALLS = {
    "dense": (sf.add, X, 2),
    "misaligned": (sf.add, X.reshape(-1)[1:], 2),
    "overlap": (lambda x, out: sf.add(x, 1, out=out), X[1:], X[:-1]),
    "matmul": (sf.matmul, X, X.T),
    "take": (sf.take, X, ROWS),
    "upload": (lambda x: sf.take(x, [3, 0], 0), X),
    "program": (fill[24], X),
    "composed": (lambda x: sf.sum(double(x.reshape(-1))), X),
}


@pytest.mark.parametrize("name", CALLS)
def test_they_are_the_launches_of_the_call(name, emulated_gpu):
    function, *args = CALLS[name]
    before, whole = X.copy(), sf.cuda.to_device(X)

    def resident(x):
        if not isinstance(x, np.ndarray):
            return x
        if not np.shares_memory(x, X):
            return sf.cuda.to_device(x)
        address = whole.address + x.ctypes.data - X.ctypes.data
        return sf.cuda.DeviceArray(address, x.shape, x.strides, x.dtype, whole._place, whole)

    listed = sf.cuda.launches(function, *args)
    assert not emulated_gpu.launches()
    assert np.array_equal(X, before)
    function(*map(resident, args))
    made = [(c.entry, c.grid, c.block, c.size) for c in emulated_gpu.launches()]
    assert made
    assert [(x.entry, x.grid, x.threads, x.shared) for x in listed] == made


def test_a_vast_call_needs_no_driver_and_no_memory(monkeypatch):
    monkeypatch.setattr(driver, "library_path", lambda: "no-such-driver.so")
    vast = np.broadcast_to(sf.half(0), (1 << 20, 1 << 14))
    tracemalloc.start()
    (launch,) = sf.cuda.launches(sf.add, vast, vast, arch="sm_90")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 26
    assert (launch.entry, launch.arch, launch.shared) == ("sf_dense", "sm_90", 0)
    assert launch.entry in launch.source
    assert launch.cubin.startswith(b"\x7fELF")
    with pytest.raises(sf.cuda.CudaError, match="did not load"):
        sf.cuda.launches(sf.add, X, X)
    with pytest.raises(ValueError, match="'sm_60' or a later one"):
        sf.cuda.launches(sf.add, X, X, arch="hopper")


def test_what_a_launch_has_computed_cannot_be_read():
    def overwritten(x):
        sf.add(x, 1, out=x)
        return x.numpy()

    for function in (lambda x: float(sf.sum(x)), overwritten):
        with pytest.raises(ValueError, match="runs nothing"):
            sf.cuda.launches(function, X, arch="sm_80")
    with pytest.raises(IndexError, match="index 960 is out of bounds"):
        sf.cuda.launches(sf.take, X, np.array([0, 960])[1:], arch="sm_80")


def test_a_device_array_in_a_closure_is_not_written(emulated_gpu):
    x = sf.cuda.to_device(X)
    for _ in range(4):
        sf.add(x, 0, out=x)
    emulated_gpu.clear_calls()
    assert len(sf.cuda.launches(lambda: sf.add(x, 0, out=x))) == 1
    assert not emulated_gpu.launches()
