"""The interval of optimal intercepts.

With w fixed, the objective is piecewise linear in b. Its minimum is a kink, or a flat stretch between two
when no multiplier is strictly between its bounds. In a dual, b is the multiplier of the balance row, and
the same holds for the dual function.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from svmopt._util.arrays import Array, dense, finite_part
from svmopt.program.program import Program, Solution
from svmopt.program.slacks import find_slacks, with_least_slacks

Interval = tuple[float, float]

_MOST_COMPANIONS = 5  # unpenalised variables, b among them, that are centred together by a linear program


@np.errstate(invalid="ignore")  # inf - inf where rounding has crossed two hard limits
def _minimisers(kinks: Array, left: Array, right: Array, slope: float) -> Interval:
    """The stretch where slope * t, plus pieces with slopes `left` and `right` of their `kinks`, is least."""
    order = np.argsort(kinks)
    kinks, left, right = kinks[order], left[order], right[order]
    slopes = slope + np.append(0, np.cumsum(right)) + np.append(np.cumsum(left[::-1])[::-1], 0)
    noise = 1e-13 * (abs(slope) + np.abs(finite_part(left)).sum() + np.abs(finite_part(right)).sum())
    edges = np.concatenate([[-np.inf], kinks, [np.inf]])
    ends = edges[np.count_nonzero(slopes < -noise)], edges[len(slopes) - np.count_nonzero(slopes > noise)]
    if ends[0] == ends[1] or ends[1] - ends[0] <= 1e-5 * np.median(np.abs(finite_part(kinks - finite_part(ends[0])))):
        return np.nan, np.nan  # kinks that coincide at the exact optimum, parted by the solver's error
    return float(ends[0]), float(ends[1])


def _middle(interval: Interval, current: float) -> float:
    low, high = interval
    return (low + high) / 2 if np.isfinite(interval).all() else float(np.clip(current, low, high))


def centred_column(program: Program, solution: Solution, column: int) -> tuple[Solution, Interval]:
    """For a primal: the solution with this column in the middle of its optimal interval, and the interval."""
    x, now = solution.x, float(solution.x[column])
    if not program.is_linear[column] or program.in_cones[column] or program.integer[column]:
        return solution, (now, now)
    slacks = find_slacks(program)
    unpenalised = program.is_linear & program.free & ~program.integer & ~program.in_cones
    unpenalised[slacks.columns] = False
    companions = np.flatnonzero(unpenalised)
    if column in companions and 1 < len(companions) <= _MOST_COMPANIONS and solution.exact_support:
        return _centred_among(program, solution, column, companions)
    floor, price = x.copy(), np.full(program.rows, np.inf)
    floor[slacks.columns] = finite_part(program.lower[slacks.columns])
    price[slacks.rows] = program.cost[slacks.columns] / np.abs(slacks.coefficients)
    activity, coefficients = program.activity(floor), program.A.column(column)
    pieces = [np.array([[program.lower[column], program.upper[column]], [-np.inf, 0], [0, np.inf]])]
    for bound, sign in ((program.row_lower, 1), (program.row_upper, -1)):
        rows = np.flatnonzero(np.isfinite(bound) & (coefficients != 0))
        steep = -sign * coefficients[rows] * price[rows]  # the objective's slope where the row is violated
        kinks = now + (bound - activity)[rows] / coefficients[rows]
        pieces.append(np.array([kinks, np.minimum(steep, 0), np.maximum(steep, 0)]))
    kinks, left, right = np.hstack(pieces)
    interval = _minimisers(kinks, left, right, float(program.cost[column]))
    if not interval[0] < interval[1]:
        return solution, (now, now)
    x = x.copy()
    x[column] = _middle(interval, now)
    return replace(solution, x=with_least_slacks(program, x)), interval


def _centred_among(program: Program, solution: Solution, column: int, columns: Array) -> tuple[Solution, Interval]:
    """The same where other unpenalised variables, such as a nu form's rho, can move with the intercept."""
    x, y, now = solution.x.copy(), solution.y, float(solution.x[column])
    slacks, A = find_slacks(program), dense(program.A.take(columns))
    # A row with a multiplier stays on its bound, unless its slack can follow at no cost.
    costless = program.reduced_costs(solution)[slacks.columns] <= 1e-12 * program.cost[slacks.columns]
    follows = np.zeros(program.rows, dtype=bool)
    follows[slacks.rows] = costless & program.is_linear[slacks.columns]
    if np.linalg.matrix_rank(np.vstack([A[(y != 0) & ~follows], 0 * A[:1]])) == len(columns):
        return solution, (now, now)
    x[slacks.columns] = finite_part(program.lower[slacks.columns])
    activity = program.activity(x)
    to_lower, to_upper = program.row_lower - activity, program.row_upper - activity
    low = np.where(y == 0, to_lower, np.where(follows, np.where(y > 0, -np.inf, to_upper), 0))
    high = np.where(y == 0, to_upper, np.where(follows, np.where(y > 0, to_lower, np.inf), 0))
    rows = LinearConstraint(A, np.minimum(low, 0), np.maximum(high, 0))
    ends = [milp(sign * (columns == column), constraints=rows, bounds=Bounds()).x for sign in (1.0, -1.0)]
    if ends[0] is None or ends[1] is None:
        return solution, (now, now)
    x[columns] += (ends[0] + ends[1]) / 2
    first, last = (now + float(end @ (columns == column)) for end in ends)
    return replace(solution, x=with_least_slacks(program, x)), (first, last)


def centred_multiplier(program: Program, solution: Solution, row: int) -> tuple[Solution, Interval]:
    """For a dual: the same for the multiplier of an equality."""
    now = float(solution.y[row])
    coefficients = dense(program.A.rows(np.array([row])).tocsr())[0]
    used = np.flatnonzero(coefficients)
    a = coefficients[used]
    left, right = np.sort([a * program.lower[used], a * program.upper[used]], axis=0)
    interval = _minimisers(now + program.reduced_costs(solution)[used] / a, left, right, -program.row_lower[row])
    if not interval[0] < interval[1]:
        return solution, (now, now)
    y = solution.y.copy()
    y[row] = _middle(interval, now)
    return replace(solution, y=y), interval
