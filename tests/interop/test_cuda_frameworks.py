"""The real CuPy and PyTorch, on a real GPU."""

import importlib
import types

import numpy as np
import pytest
from support import assert_same_bits, normal

import simdfrag as sf

pytestmark = [
    pytest.mark.wide,
    pytest.mark.skipif(not sf.cuda.is_available(), reason="needs an NVIDIA GPU"),
]


@pytest.fixture(autouse=True)
def real_gpu(pytestconfig):
    if pytestconfig.getoption("emulate_cuda"):
        pytest.skip("needs a real GPU in place of the emulated one")


@pytest.fixture(params=["cupy", "torch"])
def library(request):
    module = importlib.import_module(request.param)
    if request.param == "cupy":
        return types.SimpleNamespace(
            put=module.asarray,
            get=module.asnumpy,
            side_stream=lambda: module.cuda.Stream(non_blocking=True),
        )
    return types.SimpleNamespace(
        put=lambda host: module.from_numpy(host).cuda(),
        get=lambda tensor: tensor.cpu().numpy(),
        side_stream=lambda: module.cuda.stream(module.cuda.Stream()),
    )


@sf.kernel
def blend(x, y, z):
    return (x * y + z) * (x - y) + z


def test_results_are_of_the_librarys_kind(library):
    host, rows = normal(0, (300, 70)), np.array([5, -1, 5])
    x = library.put(host)

    def calls(x, rows):
        return blend(x.T, x[:, 3], 0.5), sf.exp(x[1:, ::2]), sf.dot(x[0], x[1]), sf.gather(x, rows)

    with sf.target("reference"):
        expected = calls(host, rows)
    for actual, wanted in zip(calls(x, library.put(rows)), expected, strict=True):
        assert type(actual) is type(x)
        assert_same_bits(library.get(actual), wanted)
    sf.add(x[:-1], 1, out=x[1:])
    assert_same_bits(library.get(x)[1:], host[:-1] + 1)


def test_work_is_ordered_with_the_current_stream(library):
    with library.side_stream():
        x = library.put(np.zeros(1 << 24, sf.half))
        for _ in range(100):
            x = sf.add(x, 1) + 1
        assert (library.get(x) == 200).all()


def test_cupy_and_torch_read_a_device_array():
    import cupy
    import torch

    host = normal(1, (4, 6))
    x = sf.cuda.to_device(host)[1:, ::2]
    assert_same_bits(cupy.asarray(x).get(), host[1:, ::2])
    assert_same_bits(torch.as_tensor(x, device="cuda").cpu().numpy(), host[1:, ::2])


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_torch_types_that_numpy_lacks(name):
    import torch

    host = normal(2, 1000, np.float32)
    narrow = sf.astype(torch.from_numpy(host).cuda(), getattr(sf, name))
    assert narrow.dtype == getattr(torch, name)
    assert_same_bits(sf.astype(narrow, sf.float32).cpu().numpy(), host.astype(name).astype("f4"))
