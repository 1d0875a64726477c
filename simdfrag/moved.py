"""Finds the modules that pickles of earlier releases name, and that have moved since."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

# From the old name to the module that now has its public objects. "" is the package itself.
MOVED = {
    "accuracy.editing": "accuracy.tuner.editing",
    "accuracy.report": "accuracy",
    "accuracy.results": "accuracy",
    "accuracy.sweeping": "accuracy",
    "accuracy.tuned": "accuracy.tuner.tuned",
    "accuracy.tuning": "accuracy",
    "api.shapes": "",
    "lang.composites": "",
    "lang.kernel": "",
    "lang.pickling": "jit.pickling",
    "lang.program": "",
    "runtime.cuda": "backends.cuda",
    "runtime.cuda.array": "backends.cuda.array",
    "runtime.cuda.driver": "backends.cuda.driver",
    "runtime.targets": "",
    "tensor.files": "",
    "tensor.text": "",
}

# For an old module, from the old name of a class in it to the new one.
RENAMED = {
    "accuracy.editing": {"Plan": "ChangeSet"},
}


class _Forwarder:
    """The import system asks it last, so it answers only for a module that is gone."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != __package__ or old not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.partition(".")[2]
        new = importlib.import_module(f".{MOVED[old]}", __package__)
        vars(module).update((k, v) for k, v in vars(new).items() if not k.startswith("__"))
        for old_name, new_name in RENAMED.get(old, {}).items():
            setattr(module, old_name, getattr(new, new_name))


def install() -> None:
    sys.meta_path.append(_Forwarder())
