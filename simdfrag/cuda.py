"""`sf.cuda`: NVIDIA GPUs. Calls on device arrays run there with nothing more to set up."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .backends import choice
from .backends.cuda import device as devices
from .backends.cuda import driver, graphs, loader, nvrtc
from .backends.cuda.array import DeviceArray
from .backends.cuda.backend import WaitingBackend
from .backends.cuda.driver import DEFAULT_STREAM, CudaError
from .backends.cuda.dry import Diverting
from .backends.cuda.listing import Launch, Lister, Model, typical_card
from .interop import arrays, cuda_interface
from .interop.boundary import map_nested
from .jit.specialize import TracedFunction
from .lang.fragments import Fragment
from .runtime.fp_mode import in_default_mode
from .targets import gpu_named

__all__ = [
    "CudaError",
    "DeviceArray",
    "Launch",
    "compile",
    "describe",
    "is_available",
    "launches",
    "synchronize",
    "to_device",
]


def __dir__() -> list[str]:
    return __all__


def is_available() -> bool:
    """Whether there is a driver, a GPU and an NVRTC that serves it. `describe` says why not."""
    try:
        nvrtc.check_arch(devices.get().arch)
    except CudaError:
        return False
    return True


def describe() -> str:
    """The GPUs, the driver and NVRTC in one line; or what is missing, and its remedy."""
    try:
        nvrtc.check_arch(devices.get().arch)
        cards = [devices.get(ordinal) for ordinal in range(devices.count())]
        major, rest = divmod(driver.load().get("int", "cuDriverGetVersion"), 1000)
    except CudaError as error:
        return f"not available: {error}"
    names = ", ".join(f"{card.name} (sm_{card.arch})" for card in cards)
    return "{}; driver for CUDA {}.{}, NVRTC {}.{}".format(
        names, major, rest // 10, *nvrtc.version(devices.get().arch)
    )


def compile(function: Any, /, *args: Any, arch: str = "sm_60", **constants: Any) -> bytes:
    """The cubin of a kernel or a program for these arguments. It takes NVRTC, but no GPU."""
    if not isinstance(function, TracedFunction):
        raise TypeError(f"compile takes an @sf.kernel or an @sf.program, not {function!r}")
    target = gpu_named(arch)
    traced = function._specialize(args, constants, target=target)[0].function
    return loader.cubin(loader.generate(traced, target).text, target.arch)


def launches(
    function: Callable[..., Any], /, *args: Any, arch: str | None = None, **keywords: Any
) -> list[Launch]:
    """The kernels that `function(*args, **keywords)` would start on a GPU. None of them is run.

    It takes an op, a kernel, a `program[grid]` or a function that calls them. Host arrays stand
    for device arrays of their layout. With an `arch` it needs no GPU, and assumes a typical card.
    """
    if arch is None:
        card = devices.get()
        lister = Lister(Model(card.arch, card.processors))
    else:
        lister = Lister(typical_card(gpu_named(arch).arch))
    stand_ins: dict[int, DeviceArray] = {}  # one each, so that `is` holds

    def stand_in(value: object) -> object:
        array = None if isinstance(value, Fragment) else arrays.adopt_if_array(value)
        return value if array is None else stand_ins.setdefault(id(value), lister.stand_in(array))

    args, keywords = map_nested(stand_in, (args, keywords))
    with choice.using(Diverting(choice.current(), lister)):
        function(*args, **keywords)
    return lister.launches


@in_default_mode
def to_device(x: Any, device: int | None = None) -> DeviceArray:
    """`x` as a DeviceArray on the GPU with this number. It is copied unless it is there already.

    The default is the GPU that `x` is on, or else the thread's current one.
    """
    array = arrays.adopt(x)
    if isinstance(array, DeviceArray) and device in (None, array.device):
        return cuda_interface.on_default_stream(array)
    return WaitingBackend(_device(device)).upload(np.asarray(arrays.to_host(array)))


def synchronize(device: int | None = None) -> None:
    """Waits for all work on a GPU, and raises CudaError if any of it failed."""
    card = _device(device)
    choice.no_replay()
    graphs.forbid_waiting(card, DEFAULT_STREAM)
    card.call("cuCtxSynchronize")


def _device(number: int | None) -> devices.Device:
    return devices.get(None if number is None else operator.index(number))
