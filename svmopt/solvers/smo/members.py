"""SMO for the many small problems of a family, such as pairs of classes and folds, at almost no fixed cost.

Each is a `SimpleDual`. A row of K is computed when its point first enters a working set, and is then kept for
every later value of C. Newton steps on the free variables finish each solve.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dpotrs

from svmopt._util.arrays import Array
from svmopt.kernels.rows import KernelRows
from svmopt.program.simple_dual import SimpleDual
from svmopt.solvers.smo import member_loops as loops

_FEWEST_NEW, _MOST_NEW = 16, 128  # violators that join a working set, in each direction
_FEW_FREE = 400  # up to here the free variables are in every working set
_MOST_FREE = 2500  # and up to here once small working sets have proved slow
_SLOW_SWEEPS = 8  # steps for each free variable, after which they have
_INNER_TOLERANCE = 0.03  # of the KKT violation: where the steps on a working set stop
_INNER_STEPS = 10  # for each variable of a working set, at most
_NEWTON_FROM = 0.2  # of the first violation. Before that the free set is far from final
_NEWTON_RIDGE = 1e-13  # relative to K's diagonal; it lets repeated points be factored
_FLOPS_PER_VISIT = 20  # what LAPACK does while an SMO step visits one variable
_FREE_FLOPS = 500_000  # a factorisation this small costs less than the calls around it
_EXACT_GAP = 1e-12  # a relative gap this small is rounding error
_EXTRA_ROUNDS = 2
_MOST_PROJECTIONS = 8
_MOST_ROUNDS = 400


class Point(NamedTuple):
    """Where a solve ended. `scores` is K times `coefficients`, computed afresh."""

    u: Array
    multiplier: float
    coefficients: Array  # the sum of each point's variables
    scores: Array
    score_errors: Array  # bounds on their distance from the true kernel's
    steps: int


class Member:
    """One set of points, solved for one box after another. Each solve starts from the last."""

    def __init__(self, rows: KernelRows, exact: bool) -> None:
        self.rows, self.exact = rows, exact
        self.slots = np.full(rows.size, -1)  # where each point's kernel row is kept
        self.scores = np.zeros(rows.size)
        self.u: Array | None = None
        self.last: SimpleDual | None = None

    def solve(self, dual: SimpleDual, goal: float) -> Point:
        """A point whose estimated relative gap is at most `goal`, or the last one if progress is too slow.

        If `exact`, it goes on for a few rounds past the goal, which usually finds exactly which variables are free.
        """
        u, scores, rows, slots, arrays = self._start(dual), self.scores, self.rows, self.slots, tuple(dual)
        reduced, steps, first_violation = np.empty(len(u)), 0, dual.cost.max() - dual.cost.min()
        extra_rounds = _EXTRA_ROUNDS if self.exact else 0
        for _ in range(_MOST_ROUNDS):
            violation, _, gap, objective, free = loops.measure(arrays, u, scores, reduced)
            if not gap > goal * abs(objective):
                if extra_rounds == 0 or free > _FEW_FREE or not gap > _EXACT_GAP * abs(objective):
                    break
                extra_rounds -= 1
            # With many free variables, small working sets are quickest unless the problem is ill-conditioned.
            is_slow = steps > _SLOW_SWEEPS * free
            with_free = free <= _FEW_FREE or (is_slow and free <= _MOST_FREE)
            count = min(max(_FEWEST_NEW, rows.count // 3), _MOST_NEW)
            chosen = loops.working_set(arrays, u, reduced, count, with_free)
            rows.add(loops.assign_slots(slots, dual.points, chosen, rows.count))
            block, most = loops.gathered(rows.stored, slots, dual.points, chosen), _INNER_STEPS * len(chosen)
            state, taken = loops.improved(arrays, u, reduced, block, chosen, _INNER_TOLERANCE * violation, most)
            if with_free and (violation < _NEWTON_FROM * first_violation or taken == most):
                flops = _FREE_FLOPS + _FLOPS_PER_VISIT * taken * len(chosen)
                if free > _FEW_FREE / 2 and (free > _FEW_FREE or flops > free**3 / 3):
                    _projected_newton_step(block, state)
                else:
                    _newton_steps(block, state, flops)
            loops.move(dual.points, u, scores, rows.stored, slots, chosen, state[0])
            steps += taken
            if taken == 0:
                break
        coefficients, weights, sizes = loops.refreshed(dual.points, u, rows.stored, slots, scores)
        multiplier = loops.measure(arrays, u, scores, reduced)[1]
        return Point(u.copy(), multiplier, coefficients, scores.copy(), rows.error(weights, sizes), steps)

    def _start(self, dual: SimpleDual) -> Array:
        """The last answer, scaled with its box if that lowers the objective, or else 0."""
        last, self.last = self.last, dual
        if last is None or self.u is None or not ((dual.lower <= self.u) & (self.u <= dual.upper)).all():
            self.u = np.zeros(len(dual.cost))
            self.scores[:] = 0
            return self.u
        u, ratios = self.u, (dual.upper - dual.lower) / (last.upper - last.lower)
        factor, square, linear = ratios.min(), u @ self.scores[dual.points], u @ dual.cost
        if factor * (0.5 * factor * square + linear) < 0.5 * square + linear:
            scaled = np.clip(factor * u, dual.lower, dual.upper)
            self.u = np.where(u == last.upper, dual.upper, np.where(u == last.lower, dual.lower, scaled))
            self.scores *= factor
        return self.u


def _projected_newton_step(block: Array, state: Array) -> None:
    """Go to the optimum of the free variables, holding at its bound each one that would cross it, if that gains.

    K is factored once. The held variables and the sum of u are then constraints, whose multipliers come from the
    Schur complement.
    """
    free, matrix, sides = loops.newton_system(block, state, _NEWTON_RIDGE)
    if len(free) < 2:
        return
    factor, solved, failed = dposv(matrix.T, sides.T, overwrite_a=True)
    u, _, lower, upper = state[:, free]
    descent, columns, held, wanted = -solved[:, 0], solved[:, 1:], free[:0], u[:0]
    for _ in range(0 if failed else _MOST_PROJECTIONS):
        schur = np.vstack([columns.sum(axis=0), columns[held]])
        _, multipliers, failed = dposv(schur, np.r_[-descent.sum(), wanted - u[held] - descent[held]])
        new = u + descent + columns @ multipliers
        new[held] = wanted
        crossed = np.flatnonzero((new < lower) | (new > upper))
        if failed or 4 * (len(held) + len(crossed)) > len(free):
            return
        if len(crossed) == 0:
            inside = (lower < new) & (new < upper)
            new[inside] = np.clip(new - (new - u).sum() / inside.sum(), lower, upper)[inside]  # the sum must not drift
            step = np.zeros(len(block))
            step[free] = new - u
            if step @ (state[1] + 0.5 * (block @ step)) < 0:
                state[0, free] = new
            return
        units = np.zeros((len(free), len(crossed)), order="F")
        units[crossed, np.arange(len(crossed))] = 1
        columns = np.hstack([columns, dpotrs(factor, units, overwrite_b=True)[0]])
        held, wanted = np.r_[held, crossed], np.r_[wanted, np.clip(new, lower, upper)[crossed]]


def _newton_steps(block: Array, state: Array, flops: float) -> None:
    """Step towards the optimum of the free variables, dropping one that meets a bound, while the flops last."""
    while True:
        free, matrix, sides = loops.newton_system(block, state, _NEWTON_RIDGE)
        flops -= max(len(free) ** 3 / 3, _FREE_FLOPS / 2)
        if flops < 0 or len(free) < 2:
            return
        _, solved, failed = dposv(matrix.T, sides.T, overwrite_a=True, overwrite_b=True)
        if failed or loops.newton_step(block, state, free, solved.T):
            return
