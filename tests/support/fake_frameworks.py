"""Stand-ins for the parts of PyTorch and CuPy that simdfrag uses, over emulated device memory."""

import contextlib
import copy
import types

import numpy as np

import simdfrag as sf


class Library(types.ModuleType):
    """`streams` has the current stream of each device, and `allocations` the sizes asked for."""

    def __init__(self, name):
        super().__init__(name)
        self.streams, self.allocations = [0, 0], []

    def new_bytes(self, size, device):
        self.allocations.append(size)
        return sf.cuda.to_device(np.zeros(size, np.uint8), device)


def read(memory, offset, shape, dtype, strides):
    return np.ndarray(shape, dtype, memory.numpy(), offset, strides)


def make_torch():
    torch = Library("torch")
    for name in ("float16", "bfloat16", "float8_e4m3fn", "float32", "uint8", "int64", "bool"):
        setattr(torch, name, f"torch.{name}")

    class Tensor:
        is_cuda, requires_grad, layout = True, False, "torch.strided"
        is_cpu = is_nested = is_quantized = is_meta = False

        def __init__(self, memory, dtype):
            self.memory, self.dtype, self.offset, self.writes = memory, dtype, 0, []
            self.device = torch.device("cuda", memory.device)
            self.element = np.dtype(dtype.removeprefix("torch."))

        @property
        def __cuda_array_interface__(self):
            raise KeyError(self.dtype)  # as the real one does for float8

        def set_(self, storage, offset, shape, steps):
            assert min(steps, default=0) >= 0
            assert storage.memory.device == self.device.index
            self.memory, self.offset = storage.memory, offset * self.element.itemsize
            self.shape, self.steps = tuple(shape), tuple(steps)
            return self

        def untyped_storage(self):
            return types.SimpleNamespace(memory=self.memory, data_ptr=lambda: self.memory.address)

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

        def as_strided(self, shape, steps):
            offset = self.offset // self.element.itemsize
            return self.detach().set_(self.untyped_storage(), offset, shape, steps)

        def host(self):
            strides = [step * self.element.itemsize for step in self.steps]
            return read(self.memory, self.offset, self.shape, self.element, strides)

    def put(host, device=0):
        memory = sf.cuda.to_device(host.reshape(-1).view(np.uint8), device)
        tensor = Tensor(memory, f"torch.{host.dtype.name}")
        steps = [stride // host.itemsize for stride in host.strides]
        return tensor.set_(tensor.untyped_storage(), 0, host.shape, steps)

    torch.Tensor, torch.put, torch.strided = Tensor, put, "torch.strided"
    graph = types.SimpleNamespace(increment_version=lambda tensor: tensor.writes.append(tensor))
    torch.autograd = types.SimpleNamespace(graph=graph)
    torch.is_grad_enabled = lambda: True
    torch.device = lambda kind, index: types.SimpleNamespace(index=index)
    torch.empty = lambda size, dtype, device: Tensor(torch.new_bytes(size, device.index), dtype)
    torch.cuda = types.SimpleNamespace(
        current_stream=lambda device: types.SimpleNamespace(cuda_stream=torch.streams[device.index])
    )
    return torch


def make_cupy():
    cupy, current = Library("cupy"), [0]

    class Device(contextlib.AbstractContextManager):
        def __init__(self, number):
            self.id = number

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *error):
            current.pop()

    class Pointer:
        def __init__(self, memory, offset=0):
            self.memory, self.offset, self.ptr = memory, offset, memory.address + offset

        def __add__(self, offset):
            return Pointer(self.memory, self.offset + offset)

    class Array:
        __cuda_array_interface__ = None

        def __init__(self, shape, dtype, memptr, strides):
            if np.dtype(dtype).kind == "V":
                raise ValueError(f"Unsupported dtype {dtype}")
            self.shape, self.dtype, self.data, self.strides = (
                shape,
                np.dtype(dtype),
                memptr,
                strides,
            )
            self.device = Device(memptr.memory.device)

        def host(self):
            return read(self.data.memory, self.data.offset, self.shape, self.dtype, self.strides)

    def empty(shape, dtype):
        model = np.empty(shape, dtype)
        memory = cupy.new_bytes(model.nbytes, current[-1])
        return Array(model.shape, dtype, Pointer(memory), model.strides)

    def put(host, device=0):
        memory = sf.cuda.to_device(host.reshape(-1).view(np.uint8), device)
        return Array(host.shape, host.dtype, Pointer(memory), host.strides)

    cupy.ndarray, cupy.empty, cupy.put = Array, empty, put
    cupy.cuda = types.SimpleNamespace(
        Device=Device,
        get_current_stream=lambda: types.SimpleNamespace(ptr=cupy.streams[current[-1]]),
    )
    return cupy


class Producer:
    """An array of some other library, known only by its interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}
