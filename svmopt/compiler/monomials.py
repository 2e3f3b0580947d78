"""Multiply a term out into monomials: products of factors inside sums over indices.

For example, y[i] * (sum_j w[j] x[i, j] - b) becomes the two monomials

    sum_j y[i] w[j] x[i, j]        y[i] (-1) b
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from svmopt.errors import ModelError
from svmopt.modelling.terms import Apply, Index, Number, Sum, Term, with_children

_MOST_MONOMIALS = 20_000  # a longer product is read faster as ordinary Pyomo expressions


class TooManyMonomials(ModelError):
    """A product has too many terms to multiply out."""


class Monomial(NamedTuple):
    """The product of `factors`, summed over the indices in `sums`, of which the outermost comes first."""

    factors: tuple[Term, ...]
    sums: tuple[Index, ...] = ()


_MINUS_ONE = [Monomial((Number(-1),))]


def multiply_out(term: Term, is_unknown: Callable[[Term], bool]) -> list[Monomial]:
    """Monomials that add up to `term`.

    Parameters
    ----------
    term : Term
        Its sums, products, squares and divisions by coefficients are multiplied out. Anything else,
        such as max(...) or a cube, stays whole as one factor, for the caller to handle or refuse.
    is_unknown : callable
        Whether a part of `term` depends on the polynomial's unknowns; `has_variables`, for example.
        A part that does not is a coefficient, and stays whole.

    Returns
    -------
    list of Monomial
        The free indices are those of `term`. Each sum has a new index, so a sum may be used twice.

    Raises
    ------
    TooManyMonomials
        If a product has more than 20,000 monomials.
    """

    def expand(node: Term, renamed: Mapping[Index, Index]) -> list[Monomial]:
        if is_unknown(node):
            match node:
                case Sum(index, body):
                    new = Index(index.over, index.members)
                    return _times([Monomial((), (new,))], expand(body, {**renamed, index: new}))
                case Apply("+", arguments):
                    return [monomial for argument in arguments for monomial in expand(argument, renamed)]
                case Apply("-", (left, right)):
                    return expand(left, renamed) + _times(_MINUS_ONE, expand(right, renamed))
                case Apply("neg", (inner,)):
                    return _times(_MINUS_ONE, expand(inner, renamed))
                case Apply("*", (left, right)):
                    return _times(expand(left, renamed), expand(right, renamed))
                case Apply("/", (top, bottom)) if not is_unknown(bottom):
                    return _times(expand(Apply("/", (Number(1), bottom)), renamed), expand(top, renamed))
                case Apply("**", (base, Number(2))):
                    first = expand(base, renamed)
                    return _times(first, expand(base, renamed) if any(m.sums for m in first) else first)
        return [Monomial((_with_indices(node, renamed),))]

    return expand(term, {})


def _times(left: list[Monomial], right: list[Monomial]) -> list[Monomial]:
    if len(left) * len(right) > _MOST_MONOMIALS:
        raise TooManyMonomials(f"A product multiplies out to over {_MOST_MONOMIALS:,} terms. Write it with sum(...).")
    return [Monomial(a.factors + b.factors, a.sums + b.sums) for a in left for b in right]


def _with_indices(term: Term, renamed: Mapping[Index, Index]) -> Term:
    """`term` with its free indices renamed."""
    if isinstance(term, Index):
        return renamed.get(term, term)
    if isinstance(term, Sum):
        renamed = {old: new for old, new in renamed.items() if old is not term.index}
    return with_children(term, lambda child: _with_indices(child, renamed)) if renamed else term
