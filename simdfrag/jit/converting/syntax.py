"""Rewrites a definition. It stays one function, with the same variables on the same lines.

if c:                        @1 = flow.Arms()
    a                        if @1.test(c):
else:                            with @1: a
    b                        if @1.remains():
                                 with @1: b
                             @1.close()

for i in r:                  with flow.Loop() as @1:
    if c: break                  for i in flow.over(r, names):
                                     with @1.trip() as @2:
                                         if c: raise @1.jump()
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ...lang.flow.variables import HIDDEN
from .sources import Syntax

FLOW = "simdfrag: the module that converted code calls"
"""A constant that stands for it until the code is compiled."""

Tree = TypeVar("Tree", bound=ast.AST)
Block = list[ast.stmt]

_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_REWRITTEN = (
    ast.expr,
    ast.stmt,
    ast.keyword,
    ast.comprehension,
    ast.withitem,
    ast.ExceptHandler,
    ast.match_case,
)
_JUMPS = ast.Break, ast.Continue, ast.Return
_OF_THE_FRAME = {"locals", "vars", "eval", "exec", "dir"}


class _Targets(NamedTuple):
    """The names of what each jump goes to the end of, and of the function's first parameter."""

    first: str = ""
    function: str = ""
    loop: str = ""
    trip: str = ""


def converted(syntax: Syntax) -> Syntax:
    result: Syntax = _Converter().visit(syntax)
    return result


def _own(block: Block) -> Iterator[ast.AST]:
    """The statements of one scope."""
    pending: list[ast.AST] = [*block]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                pending += getattr(node, field, ())


def _has(block: Block, kinds: tuple[type, ...]) -> bool:
    return any(isinstance(node, kinds) for node in _own(block))


def _updated(loop: ast.For | ast.While) -> ast.Constant:
    """The variables that are assigned something made from their own values."""
    names: set[str] = set()
    for node in _own(loop.body):
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Assign):
            targets = (x for t in node.targets for x in getattr(t, "elts", [t]))
            if stored := {x.id for x in targets if isinstance(x, ast.Name)}:
                names |= stored & {x.id for x in ast.walk(node.value) if isinstance(x, ast.Name)}
    return _constant(loop, tuple(sorted(names)))


def _can_wait(*nodes: ast.expr) -> bool:
    """Whether these mean the same in a lambda."""
    return not any(
        isinstance(n, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await)
        or (isinstance(n, ast.Name) and n.id in _OF_THE_FRAME)
        for node in nodes
        for n in ast.walk(node)
    )


def _at(model: Any, node: Tree) -> Tree:
    """On the first line of `model`, as a call that spans lines would be put on its last."""
    line, column = model.lineno, model.col_offset
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def _copy(node: Tree) -> Tree:
    new = type(node).__new__(type(node))
    vars(new).update(vars(node))
    return new


def _constant(model: ast.AST, value: Any) -> ast.Constant:
    return _at(model, ast.Constant(value))


def _name(model: ast.AST, name: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    return _at(model, ast.Name(name, context()))


def _member(model: ast.AST, owner: str, name: str) -> ast.Attribute:
    holder = _constant(model, FLOW) if owner == FLOW else _name(model, owner)
    return _at(model, ast.Attribute(holder, name, ast.Load()))


def _call(model: ast.AST, owner: str, method: str, *args: ast.expr) -> ast.Call:
    return _at(model, ast.Call(_member(model, owner, method), [*args], []))


def _do(model: ast.AST, owner: str, method: str) -> ast.stmt:
    return _at(model, ast.Expr(_call(model, owner, method)))


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return _at(value, ast.Assign([_name(value, name, ast.Store)], value))


def _with(model: ast.AST, manager: ast.expr, body: Block, name: str = "") -> ast.stmt:
    item = ast.withitem(manager, _name(model, name, ast.Store) if name else None)
    return _at(model, ast.With([item], body))


def _lambda(body: ast.expr, *params: str) -> ast.Lambda:
    args = ast.arguments([], [_at(body, ast.arg(name)) for name in params], None, [], [], None, [])
    return _at(body, ast.Lambda(args, body))


class _Converter(ast.NodeVisitor):
    """Gives new nodes, and leaves the old ones as they are."""

    def __init__(self) -> None:
        self._targets = _Targets()
        self._names = (f"{HIDDEN}{number}" for number in itertools.count(1))

    def generic_visit(self, node: Tree) -> Tree:
        new = _copy(node)
        for field, value in vars(node).items():
            if type(value) is list:
                setattr(new, field, self._each(value))
            elif isinstance(value, _REWRITTEN) and field not in ("annotation", "returns"):
                setattr(new, field, self.visit(value))
        return new

    def visit_Name(self, node: Tree) -> Tree:
        return node

    # The methods of a class are converted when they are called.
    visit_Constant = visit_ClassDef = visit_AsyncFunctionDef = visit_Name

    def _each(self, items: Sequence[Any]) -> list[Any]:
        visited = (self.visit(item) if isinstance(item, _REWRITTEN) else item for item in items)
        return [x for item in visited for x in (item if type(item) is list else [item])]

    def _block(self, body: Block, targets: _Targets | None = None) -> Block:
        outer, self._targets = self._targets, targets or self._targets
        block: Block = self._each(body)
        self._targets = outer
        return block

    # Statements

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        new, params = _copy(node), [*node.args.posonlyargs, *node.args.args]
        first = params[0].arg if params else ""
        if not _has([s for s in node.body if not isinstance(s, ast.Return)], (ast.Return,)):
            new.body = self._block(node.body, _Targets(first))
            return new
        name, last = next(self._names), node.body[-1]
        body = self._block([*node.body, _at(last, ast.Return(None))], _Targets(first, name))
        result = _member(last, name, "result")
        start = _call(node, FLOW, "Function")
        new.body = [_with(node, start, body, name), _at(last, ast.Return(result))]
        return new

    def _jump(self, node: ast.stmt, target: str, *result: ast.expr) -> ast.stmt:
        return _at(node, ast.Raise(_call(node, target, "jump", *result), None))

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if not self._targets.function:
            return self.generic_visit(node)
        return self._jump(
            node, self._targets.function, self.visit(node.value or _constant(node, None))
        )

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return self._jump(node, self._targets.loop)

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return self._jump(node, self._targets.trip)

    def visit_If(self, node: ast.If) -> Block:
        name = next(self._names)
        block = [_assign(name, _call(node, FLOW, "Arms"))]

        def arm(model: ast.AST, body: Block, *tests: ast.expr) -> None:
            test = _at(model, ast.BoolOp(ast.And(), [*tests])) if tests[1:] else tests[0]
            block.append(
                _at(model, ast.If(test, [_with(model, _name(node, name), self._block(body))], []))
            )

        rest: Block = [node]
        while len(rest) == 1 and isinstance(link := rest[0], ast.If):
            test = _call(link, name, "test", self._condition(link.test))
            arm(link, link.body, *[_call(link, name, "remains")] * (link is not node), test)
            rest = link.orelse
        if rest:
            arm(node, rest, _call(node, name, "remains"))
        return [*block, _do(node, name, "close")]

    def _trips(self, node: ast.For | ast.While, loop: str) -> Block:
        trip = next(self._names)
        body = self._block(node.body, self._targets._replace(loop=loop, trip=trip))
        return [_with(node, _call(node, loop, "trip"), body, trip)]

    def visit_For(self, node: ast.For) -> ast.stmt:
        new, loop = _copy(node), next(self._names)
        new.iter = _call(node.iter, FLOW, "over", self.visit(node.iter), _updated(node))
        new.orelse = self._block(node.orelse)
        if not _has(node.body, _JUMPS):
            new.body = self._block(node.body)
            return new
        new.body = self._trips(node, loop)
        return _with(node, _call(node, FLOW, "Loop"), [new], loop)

    def visit_While(self, node: ast.While) -> ast.stmt:
        new, loop = _copy(node), next(self._names)
        new.test = _call(node, loop, "test", self._condition(node.test))
        new.body, new.orelse = self._trips(node, loop), self._block(node.orelse)
        ways_out = ast.Break, ast.Return, ast.Raise, ast.Yield, ast.YieldFrom
        endless = isinstance(node.test, ast.Constant) and not any(
            isinstance(inner, ways_out) for inner in ast.walk(node)
        )
        start = _call(node, FLOW, "While", _updated(node), _constant(node, endless))
        return _with(node, start, [new], loop)

    def visit_With(self, node: ast.With) -> Block:
        new, name = self.generic_visit(node), next(self._names)
        new.body = [_with(node, _name(node, name), new.body)]
        return [_assign(name, _call(node, FLOW, "Guard")), new, _do(node, name, "close")]

    def visit_Try(self, node: ast.Try) -> Block:
        new, name = self.generic_visit(node), next(self._names)
        if new.handlers:
            jump = _member(node, FLOW, "UNCAUGHT")
            new.handlers.insert(
                0, _at(node, ast.ExceptHandler(jump, None, [_at(node, ast.Raise(None, None))]))
            )
        if not new.finalbody:
            return [new]
        new.finalbody.insert(0, _do(node.finalbody[0], name, "check_finally"))
        return [_assign(name, _call(node, FLOW, "Guard")), new]

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        test = _call(node, FLOW, "asserted", self._condition(node.test))
        return ast.copy_location(ast.Assert(test, node.msg and self.visit(node.msg)), node)

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        new = self.generic_visit(node)
        new.subject = _call(node, FLOW, "matched", new.subject)
        return new

    # Expressions

    def _condition(self, node: ast.expr) -> ast.expr:
        """Only its truth matters, so the operands of `and` and `or` need not be of one type."""
        if isinstance(node, ast.BoolOp):
            return self._logical(node, [*map(self._condition, node.values)])
        return _call(node, FLOW, "truth", self.visit(node))

    def _logical(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        if not _can_wait(*node.values[1:]):
            return ast.copy_location(ast.BoolOp(node.op, values), node)
        name = "both" if isinstance(node.op, ast.And) else "either"
        return _call(node, FLOW, name, values[0], *map(_lambda, values[1:]))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._logical(node, self._each(node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _call(node, FLOW, "negate", self._condition(node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if not _can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        arms = (_lambda(self.visit(arm)) for arm in (node.body, node.orelse))
        return _call(node, FLOW, "choose", self._condition(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        def compare(a: ast.expr, op: ast.cmpop, b: ast.expr) -> ast.expr:
            if isinstance(op, ast.Is | ast.IsNot):
                return _call(node, FLOW, "identical", a, b, _constant(node, isinstance(op, ast.Is)))
            return ast.copy_location(ast.Compare(a, [op], [b]), node)

        first, *rest = self._each([node.left, *node.comparators])
        if len(rest) == 1:
            return compare(first, node.ops[0], rest[0])
        if not _can_wait(*node.comparators):
            return self.generic_visit(node)
        tests = (
            _lambda(compare(_name(node, "a"), op, _name(node, "b")), "a", "b") for op in node.ops
        )
        links = (x for link in zip(tests, map(_lambda, rest), strict=True) for x in link)
        return _call(node, FLOW, "chain", first, *links)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        new = self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name == "super" and not node.args and self._targets.first:  # it may move to a lambda
            new.args = [_name(node, "__class__"), _name(node, self._targets.first)]
        elif name not in _OF_THE_FRAME:
            new.func = _call(node.func, FLOW, "callee", new.func)
        return new

    def visit_Yield(self, node: ast.Yield) -> ast.expr:
        value = _call(node, FLOW, "yielding", self.visit(node.value or _constant(node, None)))
        return ast.copy_location(ast.Yield(value), node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        new = self.generic_visit(node)
        new.elt = _call(node.elt, FLOW, "yielding", new.elt)
        for clause in new.generators:
            clause.iter = _call(clause.iter, FLOW, "over", clause.iter)
        return new

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.copy_location(
            ast.YieldFrom(_call(node, FLOW, "over", self.visit(node.value))), node
        )

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> ast.expr:
        new = self.generic_visit(node)
        for clause in new.generators:
            clause.iter = _call(clause.iter, FLOW, "unrolled", clause.iter)
        return new

    visit_SetComp = visit_DictComp = visit_ListComp
