"""The proof behind "optimal", computed from the program and a solution alone.

For any multipliers of the right signs, convexity bounds how far the objective is above the optimum:

    f(x) - f* <= sum over rows of |y| * (distance to the bound that y's sign selects)
               + sum over columns of what the reduced cost could gain within the column's bounds

Every measure is a ratio of like quantities, so it is the same in any units.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from svmopt._util.arrays import EPS, Array, finite_part, largest, ratio
from svmopt.program.program import Program, Solution

NOISE = 16 * EPS  # what rounding can leave in a residual, relative to the summed sizes of its terms
_COST_RESOLUTION = 1e-3  # rounding in the reduced costs must stay below this share of the largest cost
_CANCELLATION = 1e-6  # an objective below this share of its terms' sizes has cancelled to 0


@dataclass(frozen=True)
class Certificate:
    """How far a solution can be from optimal. Each measure is relative, and 0 at an exact optimum.

    Attributes
    ----------
    gap : float
        A bound on the objective's relative error. It includes `complementarity` and `rounding`.
    primal_feasibility : float
        The worst violation of a constraint, over the size of its terms.
    dual_feasibility : float
        The worst multiplier of the wrong sign, over the largest multiplier.
    stationarity : float
        The worst entry of the Lagrangian's gradient that no bound balances, over the size of its terms.
    complementarity : float
        The sum of the multipliers times their constraints' slack, over the objective.
    rounding : float
        The part of the gap that float64 itself leaves open.
    basis : {"duality", "local", "solver's bound"}
        What the gap rests on: "local" for a problem that is not convex, "solver's bound" for one with integers.
    """

    __module__ = "svmopt"  # the path that pickles name

    gap: float
    primal_feasibility: float
    dual_feasibility: float
    stationarity: float
    complementarity: float
    rounding: float
    basis: str = "duality"

    @property
    def worst(self) -> float:
        """The largest of the gap and the three residuals. Infinite if any is NaN."""
        measures = [self.gap, self.primal_feasibility, self.dual_feasibility, self.stationarity]
        return math.inf if any(map(math.isnan, measures)) else max(measures)

    def holds(self, tol: float) -> bool:
        """Whether the solution is proved optimal to a tolerance.

        Parameters
        ----------
        tol : float
            The largest relative gap and residuals to accept.

        Returns
        -------
        bool
        """
        return self.worst <= tol


def term_sizes(program: Program, solution: Solution) -> tuple[Array, Array]:
    """The summed magnitudes of the terms in each row's activity and in each column's reduced cost."""
    rows, columns = program.A.term_sizes(solution.x, solution.y)
    columns += program.Q_sizes @ np.abs(solution.x) + np.abs(program.cost)
    if (k := program.kernel) is not None:
        roots, P = np.sqrt(np.abs(k.gram.diagonal)), abs(k.P)  # |K[i, k]| <= roots[i] * roots[k]
        scores = roots * (roots @ np.abs(k.P @ solution.x))
        columns += k.weight * (P.T @ scores)
        if k.R is not None:
            rows += abs(k.R) @ scores
    for cone, z in zip(program.cones, solution.z, strict=True):
        columns += abs(cone.G).T @ np.abs(z)
    return rows, columns


def tidied(program: Program, solution: Solution) -> Solution:
    """The solution with x clipped to its bounds and the multipliers to their signs, which solvers miss slightly."""
    x = np.clip(finite_part(solution.x), program.lower, program.upper)
    y = finite_part(solution.y)
    y = np.where(np.isfinite(np.where(y > 0, program.row_lower, program.row_upper)), y, 0.0)
    z = [finite_part(z).reshape(cone.count, -1) for cone, z in zip(program.cones, solution.z, strict=True)]
    for stack in z:
        stack[:, 0] = np.maximum(stack[:, 0], np.linalg.norm(stack[:, 1:], axis=1))
    return replace(solution, x=x, y=y, z=tuple(stack.ravel() for stack in z))


@np.errstate(all="ignore")  # a diverged solution measures as infinite
def certify(program: Program, solution: Solution) -> Certificate:
    """Measure a solution against the optimality conditions, by the bound in this module's docstring."""
    tidy = tidied(program, solution)
    x, y = solution.x, tidy.y
    wrong_sign = max(
        float(ratio(largest(given - kept), largest(given)))
        for given, kept in zip((solution.y, *solution.z), (y, *tidy.z), strict=True)
    )
    solution = replace(tidy, x=x)
    row_sizes, column_sizes = term_sizes(program, solution)

    activity = program.activity(x)
    nearest = np.clip(activity, program.row_lower, program.row_upper)
    active_bound = np.where(y > 0, program.row_lower, np.where(y < 0, program.row_upper, nearest))
    row_sizes += np.abs(active_bound)
    infeasibility = max(
        largest(ratio(activity - nearest, row_sizes)), largest(ratio(x - tidy.x, np.abs(x) + np.abs(tidy.x)))
    )
    slack = float(np.abs(y) @ np.abs(activity - active_bound))
    weighted_rows = np.abs(y) * row_sizes
    for cone, z in zip(program.cones, solution.z, strict=True):
        s, z = (cone.G @ x + cone.h).reshape(cone.count, -1), z.reshape(cone.count, -1)
        size = np.linalg.norm((abs(cone.G) @ np.abs(x) + np.abs(cone.h)).reshape(s.shape), axis=1)
        outside = np.maximum(np.linalg.norm(s[:, 1:], axis=1) - s[:, 0], 0)
        infeasibility = max(infeasibility, largest(ratio(outside, size)))
        slack += float(np.abs((z * s).sum(axis=1)).sum())
        weighted_rows = np.append(weighted_rows, z[:, 0] * size)

    # How far the objective could fall if each variable alone moved downhill.
    reduced = program.reduced_costs(solution)
    slope = np.abs(reduced)
    distance_to_bound = np.maximum(np.where(reduced > 0, x - program.lower, program.upper - x), 0)
    curvature = np.where(program.has_cross_terms, 0, np.maximum(program.curvature, 0))
    step = np.where(slope == 0, 0, np.minimum(distance_to_bound, slope / curvature))
    unbounded = np.isinf(step)
    gain = np.where(unbounded, np.inf, step * (slope - 0.5 * curvature * step))
    # A slope that is rounding noise, or that no bound stops, is counted over a step of the variable's own size.
    gain = np.where(unbounded | (slope <= NOISE * column_sizes), np.minimum(gain, slope * np.abs(x)), gain)
    stationarity = largest(ratio(slope, column_sizes)[unbounded])
    weighted_columns = np.abs(x) * column_sizes

    # A residual whose multiplier or variable is 0 would count for nothing, so it gets the largest weight.
    residuals = max(infeasibility - NOISE, 0) * largest(weighted_rows)
    residuals += max(stationarity - NOISE, 0) * largest(weighted_columns)
    rounding = EPS * float(np.linalg.norm(weighted_rows) + np.linalg.norm(weighted_columns))
    scale = objective_scale(program, x)
    # If the multipliers are so large that their rounding hides the costs, they prove nothing, even where x is 0.
    with_cost = (program.cost != 0) & (program.lower < program.upper)
    if EPS * largest(column_sizes[with_cost]) > _COST_RESOLUTION * largest(program.cost):
        rounding += scale or 1.0
    complementarity = slack + float(gain[~unbounded].sum())
    gap = complementarity + float(gain[unbounded].sum()) + residuals + rounding
    gap, complementarity, rounding = map(float, ratio(np.array([gap, complementarity, rounding]), scale))
    basis = "duality" if program.negative_eigenvalue is None else "local"
    return Certificate(gap, infeasibility, wrong_sign, stationarity, complementarity, rounding, basis)


def objective_scale(program: Program, x: Array) -> float:
    """What the gap is relative to: |objective|, with or without its constant, whichever is smaller.

    If the terms cancel to 0, it is a millionth of their size. That is capped by the size that the program's own
    numbers suggest, so that a point far along a flat direction cannot make its own gap look small.
    """
    square = 0.5 * float(x @ program.hessian_times(x))
    value = square + float(program.cost @ x)
    size = min(abs(value), abs(value + program.constant))
    terms = abs(square) + float(np.abs(program.cost) @ np.abs(x))
    if size >= _CANCELLATION * terms:
        return size
    bounds = np.abs(finite_part(np.r_[program.lower, program.upper, program.row_lower, program.row_upper]))
    typical = float(np.median(bounds[bounds > 0])) if bounds.any() else 0.0
    return max(size, _CANCELLATION * min(terms, abs(program.constant) + typical * float(np.abs(program.cost).sum())))
