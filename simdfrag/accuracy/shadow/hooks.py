"""Has NumPy's and PyTorch's constructors, which no array can override, go through a running check.

For the time of a run the module gets a class that answers for those names. Its dictionary is not
changed, and only the user's code in the thread of the check is given anything else.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType

import numpy as np

from ...backends.base import Wrapper
from ...backends.choice import chosen
from ...interop import torch
from ...interop.boundary import map_nested
from ...lang import caller
from ...lang import trace as tracing
from ...runtime.fp_mode import default_arithmetic
from .arrays import ShadowArray, follow, handed_out
from .backend import ShadowBackend
from .run import Mode, Run

_CONSTRUCTORS = {
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require"),
    *("zeros", "ones", "empty", "full", "eye", "identity", "arange", "linspace"),
}
_BY_IDENTITY = {id(getattr(np, name)): name for name in _CONSTRUCTORS}
_SCALAR_TYPES = {"float16", "half", "float32", "single", "float64", "double"}
_TO_TENSORS = {"as_tensor", "from_numpy", "tensor", "asarray"}
_LIBRARIES = tuple({*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), np.__path__[0]})

_lock = threading.Lock()
_runs = Counter[ModuleType]()


def _running() -> Run | None:
    backend = chosen.get() if tracing.current.get() is None else None
    while isinstance(backend, Wrapper):
        if isinstance(backend, ShadowBackend):
            return backend.run
        backend = backend.inner
    return None


def _has_shadows(value: object) -> bool:
    found: list[bool] = []
    map_nested(lambda x: found.append(type(x) is ShadowArray), value)
    return any(found)


@functools.cache
def _constructor(name: str, function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function, updated=())
    def construct(*args: object, **keywords: object) -> object:
        run = _running()
        if run is None:
            return function(*args, **keywords)
        if run.is_beyond_escape or _has_shadows((args, keywords)):
            return follow(run, name, function, args, keywords)
        with default_arithmetic():
            made = function(*args, **keywords)
        if isinstance(made, np.generic):
            run.adopt(array := np.array(made))
            return handed_out(run, array, True)
        if type(made) is not np.ndarray or not ShadowArray.can_hold(made):
            return made
        if made.flags.owndata and not any(made is x for x in (*args, *keywords.values())):
            run.adopt(made)
        return handed_out(run, made, False)

    return construct


def hooked(value: object) -> object:
    """What to put in place of a constructor that has been imported by name. Else `value`."""
    name = _BY_IDENTITY.get(id(value))
    return _constructor(name, value) if name else value


class _StandsFor(type):
    def __eq__(cls, other: object) -> bool:
        return other is cls or bool(cls.__base__ == other)

    def __hash__(cls) -> int:
        return hash(cls.__base__)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.__mro__[1])


@functools.cache
def _scalar_type(base: type) -> type:
    def new(cls: type, *args: object) -> object:
        return _constructor("astype", base)(*args)

    return _StandsFor(base.__name__, (base,), {"__new__": new, "__module__": "numpy"})


@functools.cache
def _to_tensor(function: Callable[..., object]) -> Callable[..., object]:
    def released(value: object) -> object:
        return value.released("it goes to PyTorch") if type(value) is ShadowArray else value

    @functools.wraps(function, updated=())
    def convert(*args: object, **keywords: object) -> object:
        return function(*map_nested(released, args), **map_nested(released, keywords))

    return convert


@functools.lru_cache(256)
def _attributes(code: CodeType) -> dict[int, str]:
    """The name that each instruction reads from an object."""
    reading = ("LOAD_ATTR", "LOAD_METHOD")
    return {i.offset: i.argval for i in dis.get_instructions(code) if i.opname in reading}


def _is_asked_by_user(name: str) -> bool:
    """Compiled code has no frame, and crashes on anything but a true array. It must never count."""
    frame = sys._getframe(2)
    code = frame.f_code
    if caller.is_in_package(frame) or code.co_filename.startswith(_LIBRARIES) or not _running():
        return False
    return _attributes(code).get(frame.f_lasti) == name


class _NumPy(ModuleType):
    def __getattribute__(self, name: str) -> object:
        found = ModuleType.__getattribute__(self, name)
        if name in _CONSTRUCTORS and _is_asked_by_user(name):
            return _constructor(name, found)
        return _scalar_type(found) if name in _SCALAR_TYPES and _is_asked_by_user(name) else found


class _PyTorch(ModuleType):
    def __getattribute__(self, name: str) -> object:
        found = ModuleType.__getattribute__(self, name)
        return _to_tensor(found) if name in _TO_TENSORS and _is_asked_by_user(name) else found


@contextlib.contextmanager
def _answering(module: ModuleType | None, kind: type[ModuleType]) -> Iterator[None]:
    if module is None or type(module) not in (ModuleType, kind):
        yield
        return
    try:
        with _lock:
            _runs[module] += 1
            module.__class__ = kind
        yield
    finally:
        with _lock:
            _runs[module] -= 1
            if _runs[module] <= 0:
                module.__class__ = ModuleType


class _RangeLog:
    """NumPy reports here what leaves a type's range in code that the check does not follow."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def write(self, message: str) -> None:
        is_cast = "in cast" in message
        if "underflow" in message and message.split()[-1].startswith("exp"):
            return  # as float64's does too
        # Until a value has escaped, a cast makes a constant, such as half(-1e9) for a mask.
        if self._run.is_beyond_escape:
            self._run.has_left_range = True
            self._run.distrust("a value leaves the range of its type out of sight")
        elif not (is_cast or self._run.has_escapes):
            reason = "a value that the check has not been shown leaves the range of its type"
            self._run.distrust(reason, hopeless=True)


@contextlib.contextmanager
def watching(run: Run) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(default_arithmetic())
        np.seterr(over="log", under="log")
        np.seterrcall(_RangeLog(run))
        stack.enter_context(_answering(np, _NumPy))
        if "torch" in sys.modules:
            stack.enter_context(_answering(sys.modules["torch"], _PyTorch))
            if run.mode is not Mode.REAL:
                reason = "PyTorch computes in a narrow type out of sight"
                stack.enter_context(torch.staying_wide(lambda: run.distrust(reason)))
        yield
