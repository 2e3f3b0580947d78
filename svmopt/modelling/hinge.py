"""max(...) inside a rule. Python's own max cannot compare expressions."""

from __future__ import annotations

from numbers import Real
from typing import Any

from pyomo.core.expr.numeric_expr import MaxExpression


def maximum(*terms: Any) -> Any:
    """The largest of the terms, as a Pyomo expression. `maximum(0, 1 - margin)` is the hinge loss."""
    if all(isinstance(term, Real) for term in terms):
        return max(terms)
    return MaxExpression(terms)
