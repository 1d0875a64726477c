"""DeviceArrays as DLPack capsules, read by a consumer that is written from dlpack.h."""

import ctypes

import cffi
import numpy as np
import pytest
from support import assert_same_bits, normal

import simdfrag as sf

to_device = sf.cuda.to_device
pytestmark = pytest.mark.usefixtures("gpu")
versioned = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs NumPy 2.1"
)

HOST = normal(0, (4, 6))

ffi = cffi.FFI()
ffi.cdef("""
    typedef struct {
        uintptr_t data; int32_t device_type, device_id, ndim; uint8_t code, bits; uint16_t lanes;
        int64_t *shape, *strides; uint64_t byte_offset;
    } Tensor;
    typedef struct { Tensor tensor; void *manager; void (*deleter)(void *); } dltensor;
    typedef struct {
        uint32_t major, minor; void *manager; void (*deleter)(void *); uint64_t flags;
        Tensor tensor;
    } dltensor_versioned;
""")
USED = b"used_dltensor_versioned"


def opened(capsule, name="dltensor_versioned"):
    kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ffi.cast(
        f"{name} *", kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name.encode())
    )


@pytest.mark.parametrize(
    ("dtype", "code"),
    [
        ("float16", 2),
        ("bfloat16", 4),
        ("float8_e4m3fn", 10),
        ("float8_e5m2", 12),
        ("int8", 0),
        ("uint32", 1),
        ("bool", 6),
    ],
)
@pytest.mark.parametrize("version", [None, (0, 8), pytest.param((1, 0), marks=versioned)])
def test_a_capsule_describes_the_array(dtype, code, version):
    x = to_device(np.zeros((4, 6), dtype), device=1)[1:, ::2].T
    capsule = x.__dlpack__(max_version=version)
    t = opened(capsule, "dltensor_versioned" if version == (1, 0) else "dltensor").tensor
    assert x.__dlpack_device__() == (t.device_type, t.device_id) == (2, 1)
    assert (t.data + t.byte_offset, t.code, t.bits, t.lanes) == (x.address, code, 8 * x.itemsize, 1)
    assert (t.ndim, [*t.shape[0:2]], [*t.strides[0:2]]) == (2, [3, 3], [2, 6])
    assert hasattr(x, "__cuda_array_interface__") == (code not in (4, 10, 12))


@versioned
def test_the_memory_lives_until_the_consumer_lets_go(gpu):
    x = to_device(HOST)
    address, capsule = x.address, x.__dlpack__(max_version=(1, 2))
    managed = opened(capsule)
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_SetName", ctypes.pythonapi)
    )(capsule, USED)
    del x, capsule
    other = to_device(HOST)
    assert other.address != address
    managed.deleter(managed)  # without the GIL
    gpu.clear_calls()
    assert to_device(HOST).address == address
    assert gpu.calls("cuCtxSynchronize")  # as the consumer's work may still be running


@pytest.mark.parametrize(
    ("stream", "order"), [(None, []), (1, []), (-1, []), (2, [0, 2]), (77, [0, 77])]
)
def test_the_consumers_stream_waits_and_the_host_does_not(gpu, stream, order):
    x = to_device(HOST)
    gpu.clear_calls()
    x.__dlpack__(stream=stream)
    assert [call.stream for call in gpu.calls("cuEventRecord", "cuStreamWaitEvent")] == order
    assert not gpu.calls("cuStreamSynchronize", "cuCtxSynchronize")


@versioned
def test_copies_read_only_arrays_and_other_devices():
    x = to_device(HOST)
    capsules = [
        array.__dlpack__(max_version=(1, 1), dl_device=(2, 0), copy=copy)
        for array, copy in [(x, False), (x, True), (x.broadcast_to((2, 4, 6)), None), (x[:0], None)]
    ]
    same, copied, frozen, empty = map(opened, capsules)
    assert [m.flags for m in (same, copied, frozen)] == [0, 2, 1]
    assert same.tensor.data == x.address != copied.tensor.data
    assert (empty.tensor.data, same.major) == (0, 1)
    assert_same_bits(np.from_dlpack(x.T, device="cpu"), HOST.T)
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError, match="is on DLPack device"):
            x.__dlpack__(**options)
    with pytest.raises(BufferError):
        x.broadcast_to((2, 4, 6)).__dlpack__()  # only a versioned capsule can say so
    for stream in (0, -2):
        with pytest.raises(ValueError, match="1 for the default stream"):
            x.__dlpack__(stream=stream)


@pytest.mark.wide
@versioned
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_pytorch_reads_the_types(name):
    import torch

    host = HOST.astype(name)
    tensor = torch.from_dlpack(to_device(host).__dlpack__(max_version=(1, 0), dl_device=(1, 0)))
    assert tensor.dtype == getattr(torch, name)
    assert_same_bits(tensor.float().numpy(), host.astype(np.float32))
