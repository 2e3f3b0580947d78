"""The stand-ins that a rule computes with while it is traced.

A stand-in records arithmetic and refuses to become a concrete value, so a rule that branches on an index
or a variable stops the trace instead of being traced down one branch.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, Literal, NoReturn

import numpy as np

from svmopt.modelling.terms import Apply, Lookup, Number, Relation, Term, has_variables


class Untraceable(Exception):
    """The rule must run on concrete indices. The message says why."""


def _refuse(*_: Any) -> NoReturn:
    raise Untraceable("it needs the value of an index, a param or a variable")


class Opaque:
    """The base of all stand-ins, which supports no operation. Alone, it hides a value that could have side effects."""

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators
    __bool__ = __iter__ = __hash__ = __eq__ = __ne__ = __repr__ = __contains__ = _refuse


def term_of(value: Any) -> Term:
    """The term for a stand-in or a constant."""
    if isinstance(value, Symbol):
        return value._term
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Real | str):
        return Number(value)
    raise Untraceable(f"it computes with a {type(value).__name__}")


def _is_boolean(term: Term) -> bool:
    if isinstance(term, Apply):
        return term.function in ("*", "abs") and all(map(_is_boolean, term.arguments))
    if isinstance(term, Lookup):
        return term.array.dtype.kind == "b"
    return isinstance(term, Number) and isinstance(term.value, bool)


def require_wide(function: str, terms: list[Term]) -> None:
    """Templates compute in float64, whereas NumPy's small integers wrap round and its True + True is True."""
    types = [term.array.dtype for term in terms if isinstance(term, Lookup)]
    wraps = any(kind.kind == "u" or (kind.kind == "i" and kind.itemsize < 8) for kind in types)
    if (wraps and not any(map(has_variables, terms))) or (function == "+" and all(map(_is_boolean, terms))):
        raise Untraceable("it computes with an array of booleans or small integers (convert it to float)")


def apply(function: str, *arguments: Any) -> Symbol:
    """The stand-in for an operation on stand-ins and constants."""
    terms = [term_of(argument) for argument in arguments]
    require_wide(function, terms)
    if function == "+" and isinstance(terms[0], Apply) and terms[0].function == "+":
        terms[:1] = terms[0].arguments  # keeps a long chain of additions shallow
    return Symbol(Apply(function, tuple(terms)))


def _forward(function: str) -> Callable[..., Symbol]:
    return lambda *arguments: apply(function, *arguments)


def _reflected(function: str) -> Callable[[Symbol, Any], Symbol]:
    return lambda self, other: apply(function, other, self)


def _relation(sense: Literal["<=", ">=", "=="]) -> Any:
    return lambda self, other: Comparison(Relation(sense, (term_of(self), term_of(other))))


class Symbol(Opaque):
    """The stand-in for a number, an index or an expression. Arithmetic on it builds a term."""

    def __init__(self, term: Term) -> None:
        self._term = term

    __add__, __radd__ = _forward("+"), _reflected("+")
    __sub__, __rsub__ = _forward("-"), _reflected("-")
    __mul__, __rmul__ = _forward("*"), _reflected("*")
    __truediv__, __rtruediv__ = _forward("/"), _reflected("/")
    __pow__, __rpow__ = _forward("**"), _reflected("**")
    __neg__, __abs__ = _forward("neg"), _forward("abs")
    __le__, __ge__, __eq__ = _relation("<="), _relation(">="), _relation("==")
    __hash__ = _refuse

    def __pos__(self) -> Symbol:
        return self


class Comparison(Opaque):
    """The stand-in for the relation that a constraint's rule returns."""

    def __init__(self, relation: Relation) -> None:
        self._relation = relation
