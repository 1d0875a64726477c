"""Tells a user's code from that of Python, NumPy and simdfrag."""

from __future__ import annotations

import os
import sys
import types
from typing import Any

import numpy as np

PACKAGES = {"simdfrag", "numpy", "ml_dtypes"}
_STANDARD = os.path.dirname(types.__file__) + os.sep
_IMMUTABLE_TYPE = 1 << 8  # in __flags__
_C_METHODS = (
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
)


def _is_library_module(name: Any) -> bool:
    top = str(name).partition(".")[0]
    if top not in sys.stdlib_module_names or top == "__main__":
        return top in PACKAGES
    # A user's file may have the name of a standard module.
    return (getattr(sys.modules.get(top), "__file__", None) or _STANDARD).startswith(_STANDARD)


def is_library(value: Any) -> bool:
    """Whether this is a module, function or class that nobody redefines while a program runs."""
    if isinstance(value, types.ModuleType):
        return _is_library_module(value.__name__) and sys.modules.get(value.__name__) is value
    if isinstance(value, types.BuiltinFunctionType):  # but not a method of some list or dict
        return value.__self__ is None or is_library(value.__self__)
    if isinstance(value, types.FunctionType):  # functools.wraps copies __module__
        return all(map(_is_library_module, (value.__module__, value.__globals__.get("__name__"))))
    if isinstance(value, type):
        if value.__flags__ & _IMMUTABLE_TYPE or str(value.__module__).split(".")[0] in PACKAGES:
            return True
        # A class that a standard module made for the user may claim to belong to that module.
        listed = getattr(sys.modules.get(value.__module__), value.__name__, None) is value
        return listed and _is_library_module(value.__module__)
    if isinstance(value, np.ufunc):
        return not value.__name__.endswith("(vectorized)")
    return isinstance(value, (*_C_METHODS, type(np.sum))) or type(value).__module__ == "typing"
