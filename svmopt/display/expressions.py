"""Ordinary Pyomo expressions as terms, so that one printer serves traced and untraced rules."""

from collections.abc import Sequence
from typing import Any

from pyomo.core import expr as E
from pyomo.core.expr.numvalue import native_types

from svmopt.modelling.terms import Apply, Item, Number, Relation, Term

OMITTED = "..."  # the function of a term that stands for others. Its argument, if any, counts them.

_MOST_TERMS = 8  # a longer sum is shortened
_DEEPEST = 30  # anything nested more deeply is printed as ...
_FUNCTIONS = {"sum": "+", "prod": "*", "mon": "*", "div": "/", "pow": "**"}


def shortened(terms: Sequence[Any]) -> list[Any]:
    """The terms, or the first two and the last with a count of the others."""
    if len(terms) <= _MOST_TERMS:
        return list(terms)
    return [terms[0], terms[1], Apply(OMITTED, (Number(len(terms) - 3),)), terms[-1]]


def members_of(index: Any) -> tuple[Term, ...]:
    """A Pyomo index, which is None, one member or a tuple, as a tuple of terms."""
    parts = index if isinstance(index, tuple) else (index,)
    return () if index is None else tuple(map(Number, parts))


def as_term(node: Any, depth: int = 0) -> Term:
    """A Pyomo expression as a term, with long sums and deep nesting cut short."""
    if isinstance(node, Apply):
        return node
    if type(node) in native_types or not hasattr(node, "is_expression_type"):
        return Number(float(node) if type(node) is int else node)  # only a traced len(m.I) prints as |I|
    if node.is_named_expression_type():
        return as_term(node.expr, depth)
    if node.is_component_type():
        return Item(node.parent_component(), members_of(node.index()))
    if not node.is_expression_type():
        return Number(node())
    if depth > _DEEPEST:
        return Apply(OMITTED, ())
    arguments = tuple(as_term(argument, depth + 1) for argument in shortened(node.args))
    if isinstance(node, E.InequalityExpression | E.EqualityExpression | E.RangedExpression):  # in an Expr_if
        return Apply("equal" if isinstance(node, E.EqualityExpression) else "ascending", arguments)
    return Apply(_FUNCTIONS.get(node.getname(), node.getname()), arguments)


def as_relation(expression: Any) -> Relation:
    """Pyomo stores `a >= b` as `b <= a`. A constant on the left goes back to the right."""
    kept = [side for side in expression.args if side is not None]
    sides = tuple(map(as_term, kept))
    if isinstance(expression, E.EqualityExpression):
        return Relation("==", sides)
    if len(sides) == 2 and not E.is_potentially_variable(kept[0]):
        return Relation(">=", sides[::-1])
    return Relation("<=", sides)
