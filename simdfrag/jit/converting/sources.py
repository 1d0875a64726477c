"""Finds the definition that a piece of code was compiled from, and compiles others in its place."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import NamedTuple, TypeAlias

Syntax: TypeAlias = ast.FunctionDef | ast.Lambda
Excerpts: TypeAlias = tuple[str, ...]
"""Texts that hold one statement of a file, with its other lines blank."""

# Whether a compiler makes these depends on the rest of the file.
_INCIDENTAL = {"PUSH_NULL", "PRECALL", "RESUME", "NOP", "EXTENDED_ARG", "NOT_TAKEN"}

_received: dict[str, None] = {}  # from pickles, which may have renamed the file


class Definition(NamedTuple):
    syntax: Syntax
    text: str  # of its file
    around: Sequence[ast.AST]  # the outermost first


def find(function: FunctionType, trusted: bool = False) -> Definition | None:
    """Unless the file is `trusted`, only a definition that compiles to the function's code."""
    code = function.__code__
    for text in _texts(function):
        for syntax, around in _candidates(_parse(text), code, ()):
            definition = Definition(syntax, text, around)
            if trusted or _is_source_of(definition, code):
                return definition
    return None


def _texts(function: FunctionType) -> Iterator[str]:
    file = function.__code__.co_filename
    yield (cached := "".join(linecache.getlines(file, function.__globals__)))
    yield from reversed([*_received])
    linecache.checkcache(file)  # the module may have been edited and loaded again
    if (fresh := "".join(linecache.getlines(file, function.__globals__))) != cached:
        yield fresh


def parse(text: str) -> ast.Module:
    """Python 3.11 keeps one depth count for all threads, and fails if another parses meanwhile."""
    for _ in range(100):
        with contextlib.suppress(SystemError):
            return ast.parse(text)
    return ast.parse(text)


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():  # which the import has given
            warnings.simplefilter("ignore")
            return parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _lines(node: ast.AST) -> range | None:
    if (last := getattr(node, "end_lineno", None)) is None:
        return None
    starts = (vars(part)["lineno"] for part in (node, *getattr(node, "decorator_list", ())))
    return range(min(starts), last + 1)


def _candidates(
    parent: ast.AST, code: CodeType, around: tuple[ast.AST, ...]
) -> Iterator[tuple[Syntax, tuple[ast.AST, ...]]]:
    for node in ast.iter_child_nodes(parent):
        if (lines := _lines(node)) and code.co_firstlineno not in lines:
            continue
        named = getattr(node, "name", "<lambda>") == code.co_name
        if lines and lines[0] == code.co_firstlineno and isinstance(node, Syntax) and named:
            yield node, around
        yield from _candidates(node, code, (*around, node))


def compile_like(code: CodeType, syntax: Syntax, around: Sequence[ast.AST]) -> CodeType:
    """Compiles a definition with the free variables of `code`, in a class of the same name."""
    bare = copy.copy(syntax)
    bare.args = copy.copy(syntax.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(syntax.args.kwonlyargs)
    if isinstance(bare, ast.FunctionDef):  # its name must not become a variable of the factory
        bare.name, bare.decorator_list = "@definition", []
    classes = [node.name for node in around if isinstance(node, ast.ClassDef)][-1:]
    header = "".join(f"class {name}:\n " for name in classes)
    module = parse(f"{header}def factory({', '.join(code.co_freevars)}): pass")
    factory = next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
    factory.body = [
        ast.copy_location(ast.Expr(bare), bare) if isinstance(bare, ast.Lambda) else bare
    ]
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for name in (*classes, "factory", getattr(bare, "name", "<lambda>")):
        made = next(inner for inner in inner_code(made) if inner.co_name == name)
    return made.replace(co_name=code.co_name)


def inner_code(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _is_source_of(definition: Definition, code: CodeType) -> bool:
    try:
        compiled = compile_like(code, definition.syntax, definition.around)
    except (SyntaxError, StopIteration):
        return False
    if not _has_pytests_asserts(code):
        return [*_outline(compiled, ())] == [*_outline(code, ())]
    asserts = (node for node in ast.walk(definition.syntax) if isinstance(node, ast.Assert))
    skipped = {line for node in asserts for line in _lines(node) or ()}
    return {*_outline(compiled, skipped)} == {*_outline(code, skipped)}


def _has_pytests_asserts(code: CodeType) -> bool:
    return "@pytest_ar" in code.co_names or any(map(_has_pytests_asserts, inner_code(code)))


def _outline(code: CodeType, skipped: Collection[int]) -> Iterator[object]:
    """What code does on each line. If some are `skipped`, the jumps among the rest differ too."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_argcount
    lines = {offset: line for a, b, line in code.co_lines() for offset in range(a, b, 2)}
    for step in dis.get_instructions(code):
        line, value, jumps = lines.get(step.offset), step.argval, "JUMP" in step.opname
        if step.opname in _INCIDENTAL or (skipped and (jumps or not line or line in skipped)):
            continue
        if isinstance(value, CodeType):
            yield from _outline(value, skipped)
        elif step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            yield line, step.opname, None if skipped else lines.get(value)
        elif not (isinstance(value, str) and "<locals>" in value):  # a qualified name
            shown = value if isinstance(value, frozenset) else repr(value)
            yield line, step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), shown


def excerpts(functions: Iterable[FunctionType]) -> Excerpts:
    """The source of those that another process could not import, for a pickle to carry."""
    found: dict[str, None] = {}
    for function in functions:
        importable = function.__module__ != "__main__" and "<" not in function.__qualname__
        if not importable and (definition := find(function)):
            kept = _lines(next(iter(definition.around), definition.syntax)) or range(1)
            lines = definition.text.split("\n")[kept.start - 1 : kept.stop - 1]
            found["\n" * (kept.start - 1) + "\n".join(lines)] = None
    return (*found,)


def receive(texts: Excerpts) -> None:
    _received.update(dict.fromkeys(texts))
