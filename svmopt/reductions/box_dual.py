"""Recognise the structure that decomposition methods exploit, in a dual or behind a primal.

    min  1/2 v'Kv + sum_t (cost_t u_t + 1/2 ridge_t u_t^2),   v[point] = sum of the u_t at that point
    s.t. lower <= u <= upper,   and the u_t of each group add up to that group's total

Classification, regression, one-class and the nu forms are all of this shape.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, Sparse, Table, dense, scale_rows
from svmopt.kernels import Linear
from svmopt.kernels.gram import Gram
from svmopt.program.matrix import is_diagonal
from svmopt.program.program import Program, Solution, remembered
from svmopt.program.slacks import find_slacks, settled
from svmopt.reductions.duality import dual_of

_MOST_EQUALITIES = 2


class NotBoxDual(Exception):
    """The message says what is in the way."""


@dataclass(frozen=True, eq=False)
class BoxDual:
    gram: Gram
    points: Array
    cost: Array
    ridge: Array
    lower: Array
    upper: Array
    groups: Array
    totals: Array
    from_solution: Callable[[Solution], Array]  # to u
    to_solution: Callable[[Array, Array], Solution]  # from u and the groups' multipliers


@dataclass(frozen=True, eq=False)
class _Form:
    """min 1/2 weight (Px)'K(Px) + cost.x + 1/2 ridge.x^2  s.t.  E x = rhs and bounds.

    A linear kernel may come as `features`, one row per variable, in place of K and P.
    """

    cost: Array
    ridge: Array
    lower: Array
    upper: Array
    E: Array
    rhs: Array
    read: Callable[[Solution], Array]
    write: Callable[[Array, Array], Solution]  # from x and the equalities' multipliers
    features: Table = None
    kernel: tuple[Gram, Sparse, float] | None = None


@remembered
def box_dual(program: Program) -> BoxDual:
    """Raises NotBoxDual."""
    if program.cones or program.integer.any():
        raise NotBoxDual("it takes neither cones nor integer variables")
    if not is_diagonal(program.Q) or (program.curvature < 0).any():
        raise NotBoxDual("the objective couples variables other than through the kernel K")
    if program.kernel is not None and not program.is_representer:
        return _grouped(_from_kernel_dual(program))
    return _grouped(_from_linear_dual(program) or _from_primal(program))


def _check_count(equalities: int, others: int) -> None:
    if others or not 1 <= equalities <= _MOST_EQUALITIES:
        raise NotBoxDual(
            f"it needs a dual with bounds and one or two equalities; this one has {equalities} and "
            f"{others} other constraints"
        )


def _from_kernel_dual(program: Program) -> _Form:
    assert program.kernel is not None
    equal = program.row_lower == program.row_upper
    _check_count(int(equal.sum()), int((~equal).sum()))
    term = program.kernel
    return _Form(
        program.cost, program.curvature, program.lower, program.upper, dense(program.A.tocsr()), program.row_lower,
        read=lambda solution: solution.x, write=Solution, kernel=(term.gram, term.P, term.weight),
    )  # fmt: skip


def _from_linear_dual(program: Program) -> _Form | None:
    """A dual whose square is held by columns that one equality each defines."""
    held = (program.curvature > 0) & program.free & (program.cost == 0) & (program.A.column_counts == 1)
    features, rest = np.flatnonzero(held), np.flatnonzero(~held)
    if program.kernel or not held.any() or program.row_lower.size - len(features) > _MOST_EQUALITIES:
        return None
    links = sp.csc_array(program.A.take(features))
    rows, coefficients = links.indices, links.data
    others = np.setdiff1d(np.arange(program.rows), rows)
    defined = len(np.unique(rows)) == len(features) and not program.row_lower[rows].any()
    if not defined or (program.row_lower != program.row_upper).any() or program.free[rest].all():
        return None
    _check_count(len(others), 0)
    table, curvature = program.A.take(rest), program.curvature[features]
    B = scale_rows(-1 / coefficients, table[rows])

    def write(values: Array, multipliers: Array) -> Solution:
        x, y = np.zeros(program.size), np.zeros(program.rows)
        x[rest], x[features] = values, B @ values
        y[others], y[rows] = multipliers, curvature * x[features] / coefficients
        return Solution(x, y)

    return _Form(
        program.cost[rest], program.curvature[rest], program.lower[rest], program.upper[rest],
        dense(table[others]), program.row_lower[others],
        read=lambda solution: solution.x[rest], write=write, features=scale_rows(np.sqrt(curvature), B).T,
    )  # fmt: skip


def _from_primal(program: Program) -> _Form:
    dual = dual_of(program)
    counts = dual.A.column_counts[dual.flat]
    single, many = counts == 1, counts > 1
    _check_count(int((many & (dual.directions == 0)).sum()), int((many & (dual.directions != 0)).sum()))

    # A flat column in one row only, a slack, bounds that row's multiplier.
    lower, upper = np.where(dual.equality, -np.inf, 0.0), np.full(len(dual.h), np.inf)
    slack = sp.coo_array(dual.G(dual.flat[single]))
    limit, side = (
        dual.cost[dual.flat[single]][slack.col] / slack.data,
        dual.directions[single][slack.col] * slack.data,
    )
    np.minimum.at(upper, slack.row[side >= 0], limit[side >= 0])
    np.maximum.at(lower, slack.row[side <= 0], limit[side <= 0])
    slacks = find_slacks(program)
    if not np.isin(dual.flat[single], slacks.columns).all() or dual.cost[dual.curved].any():
        raise NotBoxDual("it needs the primal's variables to be weights, intercepts and plain slacks")

    # A curved column in one row only, a squared slack, adds to the diagonal.
    alone = dual.A.column_counts[dual.curved] <= 1
    squared = sp.csr_array(dual.G(dual.curved[alone]))
    if (np.diff(squared.tocsc().indptr) > 1).any():
        raise NotBoxDual("a squared slack stands in a row with two bounds")
    ridge = squared.power(2) @ (1 / program.curvature[dual.curved[alone]])
    weights, term, kernel = dual.curved[~alone], program.kernel, None
    if term is not None and term.R is not None:
        if len(weights):
            raise NotBoxDual("it takes a kernel or explicit weights, not both")
        kernel = (term.gram, sp.csr_array(term.R.T @ dual.to_rows), 1 / term.weight)

    def write(values: Array, multipliers: Array) -> Solution:
        flat = np.zeros(len(dual.flat))
        flat[many] = -multipliers
        solution = dual.primal(values, flat, np.zeros(0) if term is None else np.zeros(len(dual.entangled)))
        if term is not None and term.R is not None:
            solution.x[term.P.indices] = term.R.T @ solution.y / term.weight
        x = settled(program, slacks, solution.x)
        return replace(solution, x=x)

    return _Form(
        -dual.h, ridge, lower, upper, dense(dual.G(dual.flat[many])).T, dual.cost[dual.flat[many]],
        read=lambda solution: dual.to_rows.T @ solution.y, write=write, kernel=kernel,
        features=None if kernel else scale_rows(program.curvature[weights] ** -0.5, dual.G(weights).T).T,
    )  # fmt: skip


def _grouped(form: _Form) -> BoxDual:
    """Rescale the variables so that each equality becomes a plain sum over a group."""
    if form.kernel is None:
        scale, points, weight = form.E[0], np.arange(len(form.cost)), 1.0
        if not scale.all():
            raise NotBoxDual("an equality leaves some variables out")
        X = scale_rows(1 / scale, form.features)
        # Where the groups' sums are all 0, moving the origin changes nothing and keeps offsets out of K.
        centre = np.zeros(X.shape[1]) if sp.issparse(X) or form.rhs[0] else X.mean(axis=0)
        shift = X @ centre - centre @ centre
        gram = Gram(Linear(), sp.csr_array(X) if sp.issparse(X) else np.ascontiguousarray(X - centre))
    else:
        gram, P, weight = form.kernel
        P = sp.csc_array(P)
        if (np.diff(P.indptr) != 1).any():
            raise NotBoxDual("some variables are outside the kernel term")
        scale, points, shift = P.data, P.indices.astype(int), np.zeros(gram.size)
    patterns, groups = np.unique(np.round(form.E / scale, 13), axis=1, return_inverse=True)
    groups = groups.ravel()
    if patterns.shape[1] != len(form.rhs) or np.linalg.matrix_rank(patterns) < len(form.rhs):
        raise NotBoxDual("its equalities do not split the variables into groups with fixed sums")
    patterns = (form.E / scale)[:, np.unique(groups, return_index=True)[1]]
    lower, upper = np.sort([scale * form.lower, scale * form.upper], axis=0)

    def to_solution(u: Array, multipliers: Array) -> Solution:
        prices = np.linalg.solve(patterns.T, weight * multipliers)
        if form.kernel is None:
            prices[0] += shift @ u
        x = u / scale
        x = np.where(u == scale * form.lower, form.lower, np.where(u == scale * form.upper, form.upper, x))
        return form.write(x, prices)

    return BoxDual(
        gram, points, form.cost / (weight * scale), form.ridge / (weight * scale**2), lower, upper, groups,
        np.linalg.solve(patterns, form.rhs), lambda solution: scale * form.read(solution), to_solution,
    )  # fmt: skip
