"""Where a run of a model is: in which module, on which line, and what it has told Python."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...ir.nodes import Location
from ...lang import caller
from .refusals import refuse_compiled, refuse_lazy
from .state import State
from .tensors import unwatched

_TORCH = os.path.dirname(torch.__file__) + os.sep
_TO_PYTHON = {
    *("item", "tolist", "numpy", "__array__", "__dlpack__", "__float__", "__complex__"),
    *("__bool__", "__int__", "__index__", "__contains__", "is_nonzero", "equal", "allclose"),
}


class Model:
    """A function with its arguments, and the names of the modules that it has been seen to call."""

    def __init__(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        keywords: Mapping[str, object],
    ) -> None:
        self.function, self.args, self.keywords = function, args, keywords
        self.state = State(function, args, keywords)
        self.modules: dict[str, nn.Module] = {}
        self._names: dict[nn.Module, str] = {}
        self.stack: list[str] = []
        refuse_compiled(function)
        if isinstance(owner := getattr(function, "__self__", function), nn.Module):
            self._name(owner)

    @property
    def module(self) -> str:
        return self.stack[-1] if self.stack else ""

    def _name(self, root: nn.Module) -> None:
        """The first root has no name, as in `named_modules`. Another has that of its class."""
        stem = f"{self.module}.{type(root).__name__}".lstrip(".") * bool(self.modules)
        names = itertools.chain([stem], (f"{stem}#{n}" for n in itertools.count(2)))
        prefix = next(name for name in names if name not in self.modules)
        for name, module in root.named_modules(prefix=prefix):
            for refuse in (refuse_compiled, refuse_lazy):
                refuse(module, f"the module {name!r}" if name else "the model")
            self.modules[self._names.setdefault(module, name)] = module

    def call(self) -> object:
        return self.function(*self.args, **self.keywords)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Autocast's weights from another run would be of the wrong type, or have no history."""
        try:
            torch.clear_autocast_cache()
            for module in filter(skips_padding, self.modules.values()):
                module.use_nested_tensor = False
            with torch.no_grad():
                yield
        finally:
            torch.clear_autocast_cache()
            self.state.restore()

    @contextlib.contextmanager
    def hooked(self, on_output: Callable[[str, int, object], None]) -> Iterator[None]:
        """`on_output` gets each module's name, the number of its call, and what it returned."""
        thread, calls = threading.get_ident(), Counter[str]()

        def enter(module: nn.Module, args: object) -> None:
            if threading.get_ident() == thread:
                # One with no weights that its caller does not hold is just a part of its code.
                if module not in self._names and (not self.stack or [*module.parameters()]):
                    self._name(module)
                self.state.add(module)
                self.stack.append(self._names.get(module, self.module))

        def leave(module: nn.Module, args: object, output: object) -> None:
            if threading.get_ident() == thread and self.stack:
                name = self.stack.pop()
                if module not in self._names:
                    return
                calls[name] += 1
                with unwatched():
                    on_output(name, calls[name], output)

        hooks = nn.modules.module
        self.stack = []
        with (
            hooks.register_module_forward_pre_hook(enter),
            hooks.register_module_forward_hook(leave),
            whole_ops(),
        ):
            yield


def skips_padding(module: nn.Module) -> bool:
    """Whether it may leave padded places out, and give zeros there. It cannot while watched."""
    return isinstance(module, nn.TransformerEncoder) and bool(vars(module).get("use_nested_tensor"))


def whole_ops() -> contextlib.AbstractContextManager[object]:
    """In its block an op such as `linear` reaches a dispatch mode before it is taken apart."""
    guard: contextlib.AbstractContextManager[object] = torch._C._AutoDispatchBelowAutograd()
    return guard


def line_in_model() -> Location:
    """The nearest line outside PyTorch or, if the model is all PyTorch's, one of a module's."""
    frame: FrameType | None = sys._getframe(1)
    layer = None
    while frame and frame.f_code is not Model.call.__code__:
        file = frame.f_code.co_filename
        if not (file.startswith(_TORCH) or caller.is_in_package(frame)):
            return caller.place(frame)
        layer = layer or (frame if frame.f_code.co_name == "forward" else None)
        frame = frame.f_back
    return caller.place(layer) if layer else caller.user_location()


class Decisions(TorchFunctionMode):  # type: ignore[misc]
    """Notes the values that leave tensors for Python, where they can steer it."""

    def __init__(self) -> None:
        super().__init__()
        self.discrete = defaultdict[Location, list[object]](list)
        self.floats: list[Location] = []
        self.path: list[Location] = []  # the lines that have run since a float first left

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        keywords: Mapping[str, object] | None = None,
    ) -> object:
        name = getattr(function, "__name__", "")
        if name not in _TO_PYTHON:
            result = function(*args, **keywords or {})
            if (
                self.floats
                and isinstance(result, Tensor)
                and [line := line_in_model()] != self.path[-1:]
            ):
                self.path.append(line)
            return result
        source = self.released(args[0])
        result = function(source, *args[1:], **keywords or {})
        if isinstance(result, bool | int):
            self.discrete[line_in_model()].append(result)
        elif source.is_floating_point():
            self.floats.append(line_in_model())
        else:
            self.discrete[line_in_model()].append(source.tolist())
        return result

    def released(self, tensor: Tensor) -> Tensor:
        return tensor

    def parting(self, other: Decisions) -> Location | None:
        """The first line at which two runs decide differently."""
        for loc, mine in self.discrete.items():
            if any(a != b for a, b in zip(mine, other.discrete.get(loc, ()), strict=False)):
                return loc
        return self.floats[0] if self.floats and other.floats and self.path != other.path else None
