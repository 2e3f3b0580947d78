"""max(...) inside a rule. Python's own max cannot compare expressions."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from pyomo.core.expr.numeric_expr import MaxExpression


def maximum(*terms: Any) -> Any:
    """The largest of some terms, as a Pyomo expression. `maximum(0, 1 - margin)` is the hinge loss.

    Parameters
    ----------
    *terms : Pyomo expressions or numbers
        The terms or, as for Python's max, one iterable of them.

    Returns
    -------
    Pyomo expression or number
        A number if every term is one.
    """
    if len(terms) == 1 and isinstance(terms[0], Iterable) and not hasattr(terms[0], "is_expression_type"):
        terms = tuple(terms[0])
    terms = tuple(term.item() if isinstance(term, np.generic) else term for term in terms)
    if all(isinstance(term, Real) for term in terms):
        return max(terms)
    return MaxExpression(terms)
