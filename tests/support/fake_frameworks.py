"""Stand-ins for the parts of PyTorch and CuPy that simdfrag uses, over emulated device memory."""

import contextlib
import copy
import math
import types
import weakref

import numpy as np

from simdfrag.backends.cuda import device

from . import emulation


class Memory:
    """Bytes from a library's allocator."""

    def __init__(self, address, size, ordinal):
        self.address, self.size, self.device = address, size, ordinal

    def data_ptr(self):
        return self.address

    def nbytes(self):
        return self.size

    def write(self, host):
        content = np.ascontiguousarray(host)
        device.get(self.device).upload(self.address, content.ctypes.data, content.nbytes, 0)
        return self

    def read(self, offset, shape, dtype, strides):
        content = np.empty(self.size, np.uint8)
        device.get(self.device).download(content, self.address, 0)
        return np.ndarray(shape, dtype, content, offset, strides)


class Library(types.ModuleType):
    """`streams` has the current stream of each device, and `allocations` the sizes asked for.

    Freed memory is used again, unless the library `knows_graphs` and took it during a capture.
    """

    def __init__(self, name, knows_graphs):
        super().__init__(name)
        self.streams, self.allocations = [0, 0], []
        self._idle, self._knows_graphs = {}, knows_graphs

    def new_bytes(self, size, ordinal):
        self.allocations.append(size)
        control, idle = emulation.library().control, self._idle.setdefault((size, ordinal), [])
        capturing, control.capturing = control.capturing, 0  # as CUDA's relaxed mode allows
        if not idle:
            whole = size + -size % 4
            idle.append(size and device.get(ordinal).get("CUdeviceptr", "cuMemAlloc_v2", whole))
        memory, control.capturing = Memory(idle.pop(), size, ordinal), capturing
        if not (capturing and self._knows_graphs):
            weakref.finalize(memory, idle.append, memory.address)
        return memory


def dense_steps(shape):
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def make_torch():
    torch = Library("torch", knows_graphs=True)
    floats = "float16 bfloat16 float8_e4m3fn float8_e5m2 float32 float64"
    for name in f"{floats} bool int8 uint8 int16 uint16 int32 uint32 int64 uint64".split():
        setattr(torch, name, f"torch.{name}")

    class Tensor:
        is_cuda, requires_grad, layout = True, False, "torch.strided"
        is_cpu = is_nested = is_quantized = is_meta = False

        def __init__(self, memory, dtype, shape):
            self.memory, self.dtype, self.offset, self.writes = memory, dtype, 0, []
            self.device = torch.device("cuda", memory.device)
            self.shape, self.steps = tuple(shape), dense_steps(shape)

        @property
        def __cuda_array_interface__(self):
            raise KeyError(self.dtype)  # as the real one does for float8

        @property
        def element(self):
            return np.dtype(self.dtype.removeprefix("torch."))

        def element_size(self):
            return self.element.itemsize

        def untyped_storage(self):
            return self.memory

        def data_ptr(self):
            return self.memory.address + self.offset

        def stride(self):
            return self.steps

        def is_neg(self):
            return False

        def is_inference(self):
            return False

        def detach(self):
            return copy.copy(self)  # which shares `writes`, as the real one does its version

        def as_strided(self, shape, steps, offset=None):
            assert min(steps, default=0) >= 0
            view = self.detach()
            view.shape, view.steps = tuple(shape), tuple(steps)
            view.offset = self.offset if offset is None else offset * self.element_size()
            return view

        def view(self, dtype):
            view = self.detach()
            view.dtype = dtype
            length, rest = divmod(self.shape[0] * self.element_size(), view.element_size())
            assert (self.steps, rest) == ((1,), 0)
            view.shape = (length,)
            return view

        def host(self):
            strides = [step * self.element_size() for step in self.steps]
            return self.memory.read(self.offset, self.shape, self.element, strides)

    def empty(shape, dtype, device):
        size = math.prod(shape) * np.dtype(dtype.removeprefix("torch.")).itemsize
        return Tensor(torch.new_bytes(size, device.index), dtype, shape)

    def put(host, device=0):
        tensor = empty(host.shape, f"torch.{host.dtype.name}", torch.device("cuda", device))
        tensor.memory.write(host)
        return tensor

    torch.Tensor, torch.empty, torch.put, torch.strided = Tensor, empty, put, "torch.strided"
    graph = types.SimpleNamespace(increment_version=lambda tensor: tensor.writes.append(tensor))
    torch.autograd = types.SimpleNamespace(graph=graph)
    torch.is_grad_enabled = lambda: True
    torch.device = lambda kind, index: types.SimpleNamespace(index=index)
    torch.cuda = types.SimpleNamespace(is_initialized=lambda: True)
    torch._C = types.SimpleNamespace(_cuda_getCurrentRawStream=lambda index: torch.streams[index])
    return torch


def make_cupy():
    """Its `live_streams` are the objects that would destroy their streams on going."""
    cupy, current = Library("cupy", knows_graphs=False), [0]
    cupy.live_streams = weakref.WeakSet()

    class Device(contextlib.AbstractContextManager):
        def __init__(self, number):
            self.id = number

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *error):
            current.pop()

    class Stream:
        def __init__(self):
            self.ptr = cupy.streams[current[-1]]
            cupy.live_streams.add(self)

    class Pointer:
        def __init__(self, memory, offset=0):
            self.memory, self.offset, self.ptr = memory, offset, memory.address + offset

        def __add__(self, offset):
            return Pointer(self.memory, self.offset + offset)

    class Array:
        __cuda_array_interface__ = None

        def __init__(self, shape, dtype, memptr, strides):
            self.shape, self.dtype = shape, np.dtype(dtype)
            if self.dtype.name.startswith("float8"):
                raise ValueError(f"Unsupported dtype {dtype}")
            self.data, self.strides, self.memory = memptr, strides, memptr.memory
            self.device = Device(memptr.memory.device)

        def host(self):
            return self.memory.read(self.data.offset, self.shape, self.dtype, self.strides)

    def empty(shape, dtype):
        model = np.empty(shape, dtype)
        memory = cupy.new_bytes(model.nbytes, current[-1])
        return Array(model.shape, dtype, Pointer(memory), model.strides)

    def put(host, device=0):
        with Device(device):
            array = empty(host.shape, host.dtype)
        array.memory.write(host)
        return array

    cupy.ndarray, cupy.empty, cupy.put = Array, empty, put
    cupy.cuda = types.SimpleNamespace(Device=Device, get_current_stream=Stream)
    return cupy


class Producer:
    """An array of some other library, known only by its interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}
