"""Take the product of a multiplier and a square, lambda Q(x), out of a Lagrangian, so that a dual can be written.

If the multipliers of rows that share one Q have a fixed sum, as in a ball around the data, the product is that sum
times Q. Otherwise it is the largest 2 B(z, x) - tau with Q(z) <= lambda tau, where B is Q's bilinear form.
"""

from typing import Any

from svmopt.modelling.terms import free_indices
from svmopt.symbolic import algebra
from svmopt.symbolic.algebra import Monomial, Polynomial, of_degree, scaled, times, written
from svmopt.symbolic.lagrange import Lagrangian, Priced, dual_cone


def linear_in_multipliers(L: Lagrangian) -> tuple[Polynomial, list[tuple[Any, Polynomial]]]:
    """The Lagrangian without such products, and each variable that is now its multiplier plus a square."""
    terms, squares, shifts = [], [], []
    for priced in L.priced:
        curved = of_degree(priced.terms, 2, L.is_primal)
        terms.append([monomial for monomial in priced.terms if monomial not in curved])
        if not curved:
            continue
        Q = [monomial.without(priced.multiplier) for monomial in scaled(curved, -1)]
        if found := _fixed_sum(L, priced, Q):
            variable, cost, shift = found
            shifts.append((variable, shift))
            squares += times(cost, shift)
        else:
            (mixed, square), other = L.bilinear(priced.row, Q), L.companion(priced)
            priced.cones.append((None, dual_cone(square, priced.multiplier, other)))
            terms[-1] += [*scaled(mixed, -2), Monomial(factors=(other,))]
    return algebra.collected(L.combined(terms) + squares), shifts


def _fixed_sum(L: Lagrangian, priced: Priced, Q: Polynomial) -> tuple[Any, Polynomial, Polynomial] | None:
    """A free variable whose stationarity is cost = k sum lambda: the variable, that cost, and Q / k."""
    indices = priced.row.indices
    if priced.absent is not None or not set(free_indices(written(Q))).isdisjoint(indices):
        return None
    whole_sum = algebra.shape_key(Monomial(factors=(priced.multiplier,), sums=indices))
    bounded = {other.row.source for other in L.priced if other.row.is_bound}
    for variable in L.variables:
        if not variable.is_indexed() and variable.name not in bounded:
            gradient = algebra.derivative(L.polynomial, variable, ())
            varying, cost = [monomial for monomial in gradient if monomial.variables], of_degree(gradient, 0)
            if cost and [*map(algebra.shape_key, varying)] == [whole_sum]:
                return variable, cost, scaled(Q, -1 / varying[0].number)
    return None
