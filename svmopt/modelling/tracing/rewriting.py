"""Rewrite the other ways to add up terms as `sum(... for ...)`, the one loop that is traced symbolically.

These are `sum([... for ...])`, a `for` statement that does `total += ...`, and a list that is only appended to and
summed. This step alone reads the rule's source, and only if that compiles to the very code that is running. Without
it, such a loop runs over its real members.
"""

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any

from svmopt.modelling.tracing.bytecode import nested_codes

# Globals of the rewritten code. No name of the user's can have a space in it.
ACCUMULATED = "svmopt accumulated"
NO_SUMMANDS = "svmopt no summands"
CHECKED_SUM = "svmopt checked sum"  # takes the function that the rule called, which must really be sum or quicksum
UNDEFINED = "svmopt undefined"  # stops the trace if it is used
_TURN, _MEMBERS, _MEMBER = "_svmopt_turn", "_svmopt_members", "_svmopt_member"  # and its locals

_SCOPES = (ast.Lambda, ast.FunctionDef, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)


@functools.lru_cache(maxsize=512)
def rewritten(code: CodeType, filename: str) -> CodeType:
    """The code with its loops rewritten, or the same object if there is nothing to do or no matching source."""
    if not _has_other_loops(code):
        return code
    try:
        versions = _compiled("".join(linecache.getlines(filename)), filename)
    except (SyntaxError, ValueError):
        return code
    before, after = ([one for one in nested_codes(module) if _place(one) == _place(code)] for module in versions)
    if code not in before or len(before) != len(after):
        return code
    new = after[before.index(code)]
    return new if new != code and new.co_freevars == code.co_freevars else code


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


def _has_other_loops(code: CodeType) -> bool:
    return any(
        step.opname == "LIST_APPEND" or (step.opname == "FOR_ITER" and inner.co_name != "<genexpr>")
        for inner in nested_codes(code)
        for step in dis.get_instructions(inner)
    )


@functools.lru_cache(maxsize=16)
def _compiled(source: str, filename: str) -> tuple[CodeType, CodeType]:
    """A module's code as it is, and rewritten. Neither is run."""
    tree = ast.parse(source)
    before = compile(tree, filename, "exec", dont_inherit=True)
    for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
        if not any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(function)):
            _lists_as_totals(function)
            function.body = _loops_as_sums(function.body, function)
    nodes: list[Any] = list(ast.walk(tree))
    for call in [node for node in nodes if _is_sum(node) and isinstance(node.args[0], ast.ListComp)]:
        listed = call.args[0]
        _check_callee(call, ast.copy_location(ast.GeneratorExp(listed.elt, listed.generators), listed))
    return before, compile(ast.fix_missing_locations(tree), filename, "exec", dont_inherit=True)


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _add_to(name: str, value: ast.expr) -> ast.AugAssign:
    return ast.AugAssign(ast.Name(name, ast.Store()), ast.Add(), value)


def _accumulated(total: str, terms: ast.expr, *, in_place: bool) -> ast.Call:
    return ast.Call(_load(ACCUMULATED), [_load(total), terms, ast.Constant(in_place)], [])


def _is_name(node: Any, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _is_sum(node: Any) -> Any:
    if not isinstance(node, ast.Call) or not node.args:
        return False
    return getattr(node.func, "id", getattr(node.func, "attr", "")) in ("sum", "quicksum")


def _check_callee(call: Any, terms: ast.expr) -> None:
    call.func, call.args = _load(CHECKED_SUM), [call.func, terms, *call.args[1:]]


def _target(statement: Any) -> str:
    """The one name that a statement assigns to, or ""."""
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    return targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else ""


def _lists_as_totals(function: ast.FunctionDef) -> None:
    """Turn a list that is made once, and then only appended to and summed, into a running total."""
    for start in function.body:
        name = _target(start) if isinstance(start, ast.Assign) else ""
        value: Any = getattr(start, "value", None)
        if not name or not isinstance(value, ast.List | ast.ListComp):
            continue
        nodes: list[Any] = list(ast.walk(function))
        appends = [node for node in nodes if _appends_to(node, name)]
        sums = [node for node in nodes if _is_sum(node) and _is_name(node.args[0], name)]
        is_local = not any(_mentions(scope, name) for scope in nodes[1:] if isinstance(scope, _SCOPES))
        if is_local and sums and _mentions(function, name) == 1 + len(appends) + len(sums):
            terms = ast.GeneratorExp(value.elt, value.generators) if isinstance(value, ast.ListComp) else value
            start.value = _accumulated(NO_SUMMANDS, terms, in_place=False)  # type: ignore[attr-defined]
            for call in sums:
                _check_callee(call, ast.Tuple([_load(name)], ast.Load()))
            for node in nodes:
                for block in (getattr(node, field, None) for field in ("body", "orelse")):
                    if isinstance(block, list):
                        block[:] = [_add_to(name, s.value.args[0]) if s in appends else s for s in block]


def _appends_to(node: Any, name: str) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(found), "append"), [term], [])):
            return found == name and not isinstance(term, ast.Starred)
    return False


def _mentions(node: ast.AST, name: str) -> int:
    return sum(_is_name(inner, name) or getattr(inner, "arg", None) == name for inner in ast.walk(node))


def _loops_as_sums(block: list[Any], function: ast.FunctionDef) -> list[Any]:
    statements = []
    for statement in block:
        if isinstance(statement, ast.For) and (total := _accumulator(statement, function)):
            statements += [ast.copy_location(new, statement) for new in _as_sum(statement, total, function)]
            continue
        if isinstance(statement, ast.For | ast.If):
            statement.body = _loops_as_sums(statement.body, function)
            statement.orelse = _loops_as_sums(statement.orelse, function)
        statements.append(statement)
    return statements


def _statements(block: list[Any]) -> Iterator[Any]:
    for statement in block:
        yield statement
        if isinstance(statement, ast.For | ast.If):
            yield from _statements(statement.body + statement.orelse)


def _own_mentions(statement: Any) -> int:
    """How often a statement that adds to its target names it for that purpose. 0 for any other statement."""
    match statement:
        case ast.AugAssign(ast.Name(), ast.Add() | ast.Sub()):
            return 1
        case ast.Assign([ast.Name(name)], ast.BinOp(op=ast.Add() | ast.Sub()) as first):
            left: Any = first
            while isinstance(left, ast.BinOp) and isinstance(left.op, ast.Add | ast.Sub):
                left = left.left
            return 2 if _is_name(left, name) else 0
    return 0


def _accumulator(loop: ast.For, function: ast.FunctionDef) -> str:
    """The name that the loop adds to and never otherwise uses, if there is exactly one, and the loop is plain."""
    statements = list(_statements(loop.body))
    plain = (ast.Assign, ast.AugAssign, ast.If, ast.For, ast.Continue, ast.Pass)
    if not all(isinstance(one, plain) for one in statements):
        return ""
    if any(isinstance(one, ast.For) and one.orelse for one in (loop, *statements)):
        return ""
    if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await | ast.NamedExpr) for node in ast.walk(loop)):
        return ""
    own: dict[str, int] = {}
    for statement in filter(_own_mentions, statements):
        own[_target(statement)] = own.get(_target(statement), 0) + _own_mentions(statement)
    totals = [name for name, count in own.items() if count == _mentions(loop, name)]
    scopes = [node for node in ast.walk(function) if isinstance(node, _SCOPES) and node is not function]
    is_seen_elsewhere = any(_mentions(scope, totals[0]) for scope in scopes if _is_users(scope)) if totals else True
    return totals[0] if len(totals) == 1 and not is_seen_elsewhere else ""


def _is_users(scope: ast.AST) -> bool:
    return getattr(scope, "name", "") != _TURN


def _as_sum(loop: ast.For, total: str, function: ast.FunctionDef) -> list[ast.stmt]:
    """The loop as one call on `(turn(member) for member in members)`. `turn` is its body, and returns its summands.

    What the body assigned becomes local to `turn`. Outside it those names are UNDEFINED, so that a rule which relied
    on them fails to trace in this form, and is traced as it was written.
    """
    first = next(one for one in _statements(loop.body) if _target(one) == total)
    in_place = isinstance(first, ast.AugAssign) and isinstance(first.op, ast.Add)
    stored = [loop.target]
    for statement in _statements(loop.body):
        stored += getattr(statement, "targets", [getattr(statement, "target", ast.Pass())])
    assigned = {node.id for target in stored for node in ast.walk(target) if isinstance(node, ast.Name)} - {total}
    body = _loops_as_sums(_returning(loop.body, total), function)
    start = [ast.Assign([loop.target], _load(_MEMBER)), _assign(total, _load(NO_SUMMANDS))]
    turn: Any = ast.parse("def turn(member): pass").body[0]
    turn.name, turn.args.args[0].arg, turn.body = _TURN, _MEMBER, [*start, *body, ast.Return(_load(total))]
    clause = ast.comprehension(ast.Name(_MEMBER, ast.Store()), _load(_MEMBERS), [], 0)
    terms = ast.GeneratorExp(ast.Call(_load(_TURN), [_load(_MEMBER)], []), [clause])
    forget = [_assign(name, _load(UNDEFINED)) for name in sorted(assigned)]
    update = _assign(total, _accumulated(total, terms, in_place=in_place))
    return [_assign(_MEMBERS, loop.iter), *forget, turn, update]


def _returning(block: list[Any], total: str) -> list[Any]:
    """The body of a loop, with each `continue` of that loop turned into `return total`."""
    for statement in block:
        if isinstance(statement, ast.If):
            statement.body, statement.orelse = _returning(statement.body, total), _returning(statement.orelse, total)
    return [ast.Return(_load(total)) if isinstance(one, ast.Continue) else one for one in block]
