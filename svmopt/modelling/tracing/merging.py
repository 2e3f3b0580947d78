"""Join the terms from the two branches of a condition into one term, as simple as can be found."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyomo.environ as pyo

from svmopt.modelling.params import ArrayParam
from svmopt.modelling.terms import (
    Apply,
    Cases,
    Index,
    Item,
    Keyed,
    Lookup,
    Member,
    Multiplier,
    Number,
    Part,
    Relation,
    Sum,
    Term,
    Where,
    children,
    is_condition,
    is_zero,
    substitute,
    walk,
    with_children,
)

ZERO = Number(0)  # also stands for a skipped row, until `as_cases`
UNREACHED = Number(math.nan)  # a branch that no index reaches, and that was not run

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def _identity(members: Any) -> object:
    return members if isinstance(members, range) else id(members)


def _label(node: Any) -> object:
    """What sets a node apart from others with the same children."""
    match node:
        case Apply(function, arguments):
            return function, len(arguments)
        case Item(component) | Multiplier(component):
            return type(node), id(component)
        case Number(value):
            return Number, value
        case Sum(index):
            return Sum, id(index.over), _identity(index.members)
        case Part(_, place):
            return Part, place
        case Lookup(_, array) | Keyed(_, _, array):
            return type(node), id(array)
        case Member(_, members):
            return Member, _identity(members)
        case Relation(sense, sides):
            return Relation, sense, len(sides)
    return type(node)


def same(left: Any, right: Any, renamed: Mapping[Index, Index] | None = None) -> bool:
    """Whether two nodes are equal, up to the identity of the indices that they sum over."""
    if isinstance(left, Index):
        return (renamed or {}).get(left, left) is right
    if left is right and not renamed:
        return True
    if _label(left) != _label(right):
        return False
    if isinstance(left, Sum):
        renamed = {**(renamed or {}), left.index: right.index}
    return all(same(a, b, renamed) for a, b in zip(children(left), children(right), strict=True))


def _never_nan(node: Any) -> bool:
    if isinstance(node, Item):
        values = node.component.source.values if isinstance(node.component, ArrayParam) else None
        return isinstance(values, np.ndarray) and not np.isnan(values).any()
    return isinstance(node, Index | Part) or (isinstance(node, Number) and node.value == node.value)


def negation(condition: Term) -> Term:
    """The opposite condition. `not a < b` is `a >= b` only if neither can be NaN."""
    match condition:
        case Apply("not", (inner,)):
            return inner
        case Apply(sign, sides) if sign in ("==", "!=") or (sign in _OPPOSITES and all(map(_never_nan, sides))):
            return Apply(_OPPOSITES[sign], sides)
    return Apply("not", (condition,))


def connected(word: str, conditions: Iterable[Term]) -> Term:
    """The "and" or the "or" of one or more conditions, in their order."""
    flat: list[Term] = []
    for condition in conditions:
        flat += condition.arguments if isinstance(condition, Apply) and condition.function == word else [condition]
    return flat[0] if len(flat) == 1 else Apply(word, tuple(flat))


def choice(condition: Term, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`. Nested choices with a branch in common become one, with "and" or "or"."""
    if same(then, otherwise):
        return then
    if isinstance(then, Where):
        if same(then.otherwise, otherwise):
            return choice(connected("and", [condition, then.condition]), then.then, otherwise)
        if same(then.then, otherwise):
            return choice(connected("and", [condition, negation(then.condition)]), then.otherwise, otherwise)
    if isinstance(otherwise, Where):
        if same(otherwise.then, then):
            return choice(connected("or", [condition, otherwise.condition]), then, otherwise.otherwise)
        if same(otherwise.otherwise, then):
            return choice(connected("and", [negation(condition), otherwise.condition]), otherwise.then, then)
    if _differ_in_constants(then, otherwise):
        if isinstance(then, Sum):
            body = substitute(otherwise.body, {otherwise.index: then.index})
            return Sum(then.index, choice(condition, then.body, body))
        others = iter(children(otherwise))
        return with_children(then, lambda child: choice(condition, child, next(others)))
    if is_zero(then):
        return Where(negation(condition), otherwise, then)
    return Where(condition, then, otherwise)


def _is_constant(node: Any) -> bool:
    return not any(
        isinstance(part, Relation) or (isinstance(part, Item) and part.component.ctype is not pyo.Param)
        for part in walk(node)
    )


def _differ_in_constants(left: Any, right: Any) -> bool:
    """Whether two nodes have one shape, so that the choice between them can be made at their coefficients."""
    if not isinstance(left, Apply | Sum | Relation) or _label(left) != _label(right) or is_condition(left):
        return False
    if isinstance(left, Sum):
        pairs = [(left.body, substitute(right.body, {right.index: left.index}))]
    else:
        pairs = list(zip(children(left), children(right), strict=True))
    if isinstance(left, Apply) and left.function == "**" and not same(*pairs[1]):
        return False
    return all(same(a, b) or (_is_constant(a) and _is_constant(b)) or _differ_in_constants(a, b) for a, b in pairs)


def as_cases(tree: Any) -> Relation | Cases:
    """A constraint's body, from choices among Relations and ZERO."""
    if isinstance(tree, Relation):
        return tree
    found = _leaves(tree, [])
    return Cases(tuple(condition for condition, _ in found), tuple(relation for _, relation in found))


def _leaves(tree: Any, path: list[Term]) -> list[tuple[Term, Relation]]:
    if not isinstance(tree, Where):
        return [(connected("and", path), tree)] if isinstance(tree, Relation) else []
    return _leaves(tree.then, [*path, tree.condition]) + _leaves(tree.otherwise, [*path, negation(tree.condition)])


def is_unreached(node: Any) -> bool:
    """Whether `node` is UNREACHED, or a copy of it."""
    return isinstance(node, Number) and node.value != node.value


def without_unreached(node: Any) -> Any:
    """`node` for the training rows alone, where no choice leads to UNREACHED."""
    node = with_children(node, without_unreached)
    if isinstance(node, Where) and (is_unreached(node.then) or is_unreached(node.otherwise)):
        return node.otherwise if is_unreached(node.then) else node.then
    return node
