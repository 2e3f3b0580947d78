"""Terms and conditions, built as a person would write them. None is a term that is zero, or a condition that holds."""

import functools
from collections.abc import Iterable, Sequence
from typing import TypeGuard

from svmopt.modelling.terms import Apply, Index, Member, Number, Sum, Term, Where

_OPPOSITES = {"<": ">=", "<=": ">", "==": "!=", "and": "or"}
_OPPOSITES |= {opposite: function for function, opposite in _OPPOSITES.items()}


class NotSymbolic(Exception):
    """The model cannot be derived in symbols. The message is a clause that says why."""


def _is_negation(term: Term) -> TypeGuard[Apply]:
    return isinstance(term, Apply) and term.function == "neg"


def negated(term: Term) -> Term:
    """-term."""
    return term.arguments[0] if _is_negation(term) else Apply("neg", (term,))


def product(*factors: Term | None) -> Term | None:
    """The product of the factors, with factors of 1 dropped and the signs brought to the front."""
    kept, negative = [], False
    for factor in factors:
        if factor is None:
            return None
        if isinstance(factor, Number) and factor.value < 0:
            factor, negative = Number(-factor.value), not negative
        elif _is_negation(factor):
            factor, negative = negated(factor), not negative
        if not (isinstance(factor, Number) and factor.value == 1):
            kept.append(factor)
    result = functools.reduce(lambda left, right: Apply("*", (left, right)), kept) if kept else Number(1)
    return negated(result) if negative else result


def total(terms: Iterable[Term | None]) -> Term | None:
    """The sum of the terms, written a - b rather than a + -b."""
    result: Term | None = None
    for term in terms:
        if result is None:
            result = term
        elif term is not None:
            result = Apply("-", (result, negated(term))) if _is_negation(term) else Apply("+", (result, term))
    return result


def difference(left: Term | None, right: Term | None) -> Term | None:
    """left - right."""
    return total([left, None if right is None else negated(right)])


def conjuncts(condition: Term | None) -> list[Term]:
    """The conditions that an "and" joins. None, which always holds, has none."""
    if isinstance(condition, Apply) and condition.function == "and":
        return [part for argument in condition.arguments for part in conjuncts(argument)]
    return [] if condition is None else [condition]


def all_of(conditions: Iterable[Term | None]) -> Term | None:
    """The condition that all of these hold, or None if there are none."""
    parts = tuple(part for condition in conditions for part in conjuncts(condition))
    return Apply("and", parts) if len(parts) > 1 else parts[0] if parts else None


def negation(condition: Term) -> Term:
    """The opposite condition, with "not" left only in front of a membership."""
    match condition:
        case Apply("not", (inner,)):
            return inner
        case Apply(function, arguments) if function in _OPPOSITES:
            joins = function in ("and", "or")
            return Apply(_OPPOSITES[function], tuple(map(negation, arguments)) if joins else arguments)
        case Member():
            return Apply("not", (condition,))
    return Apply("==", (condition, Number(0)))


def any_of(conditions: Sequence[Term | None]) -> Term | None:
    """The condition that at least one of these holds."""
    parts = tuple(condition for condition in conditions if condition is not None)
    return None if len(parts) < len(conditions) else parts[0] if len(parts) == 1 else Apply("or", parts)


def masked(condition: Term | None, term: Term | None) -> Term | None:
    """`term` where the condition holds and 0 elsewhere, with a minus sign brought to the front."""
    if condition is None or term is None:
        return term
    return (
        negated(Where(condition, negated(term), Number(0))) if _is_negation(term) else Where(condition, term, Number(0))
    )


def summed(indices: Sequence[Index | None], term: Term | None) -> Term | None:
    """The sum of `term` over the indices, with a minus sign brought to the front."""
    for index in reversed(indices):
        if index is not None and term is not None:
            term = negated(Sum(index, negated(term))) if _is_negation(term) else Sum(index, term)
    return term
