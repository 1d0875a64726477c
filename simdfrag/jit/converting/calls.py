"""Converts a function as it is called, and so in turn each one that it calls."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...lang import trace as tracing
from ...lang.flow.unconverted import is_converted
from ...lang.origins import is_library
from . import expressions, sources, statements, syntax

_TENSOR_OPS = __name__.partition(".")[0] + ".tensor."
_made: weakref.WeakKeyDictionary[CodeType, dict[str, CodeType]] = weakref.WeakKeyDictionary()


def callee(function: Any) -> Any:
    """What to call in place of `function`: itself, unless it has source of the user's."""
    kind = type(function)
    if kind is FunctionType:
        return _function(function)
    if kind is MethodType:
        return MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if id(function) in expressions.BUILTINS:
        return expressions.BUILTINS[id(function)]
    if kind is type and function.__new__ is object.__new__:
        if (start := callee(function.__init__)) is not function.__init__:
            return functools.partial(_construct, function, start)
    elif type(call := _defined(kind, "__call__")) is FunctionType:
        return MethodType(_function(call), function)
    return function


def in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    """The body of a kernel or a program, to be run in the current trace."""
    trace = tracing.current.get()
    return function if not trace or trace.is_lanewise or trace.is_eager else callee(function)


def _defined(kind: type, name: str) -> object:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _construct(
    kind: type, start: Callable[..., None], /, *args: object, **keywords: object
) -> object:
    instance: object = object.__new__(kind)
    start(instance, *args, **keywords)
    return instance


def _function(function: FunctionType) -> FunctionType:
    ours = str(function.__globals__.get("__name__")).startswith(_TENSOR_OPS)
    if is_converted(old := function.__code__) or (not ours and is_library(function)):
        return function
    by_file = _made.setdefault(old, {})  # code from two files may be equal
    if old.co_filename not in by_file:
        if (code := _convert(function, ours)) is None:
            return function
        by_file[old.co_filename] = code
    code = by_file[old.co_filename]
    cells = dict(zip(old.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__, new.__qualname__ = function.__kwdefaults__, function.__qualname__
    return new


def _convert(function: FunctionType, trusted: bool) -> CodeType | None:
    if (definition := sources.find(function, trusted)) is None:
        return None
    try:
        tree = syntax.converted(definition.syntax)
        return _linked(sources.compile_like(function.__code__, tree, definition.around))
    except (SyntaxError, RecursionError):  # it is nested too deeply for the compiler
        return None


def _linked(code: CodeType) -> CodeType:
    def link(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _linked(constant)
        return _FLOW if isinstance(constant, str) and constant == syntax.FLOW else constant

    return code.replace(co_consts=tuple(map(link, code.co_consts)))


_FLOW = ModuleType("flow")
vars(_FLOW).update(
    {n: vars(m)[n] for m in (statements, expressions) for n in m.__all__}, callee=callee
)
