"""A subgradient method on the hinge form as written: it evaluates max(0, .) and knows no slacks.

    F(w, b) = 1/2 sum_j q_j w_j^2 + sum_i price_i max(0, loss_i(w, b))

The weights take steps of 2 / (q (t + 2)), the rate for a strongly convex function, and the intercept is
set to its exact minimiser each time. Averaging the subgradients' 0-or-1 choices gives multipliers, so the
certificate can state the accuracy really reached. That is about 1/t after t steps: a check, not a solver
for production.
"""

import numpy as np

from svmopt._util import checks
from svmopt._util.arrays import Array
from svmopt.program.program import Program, Solution
from svmopt.program.slacks import find_slacks, with_least_slacks
from svmopt.solvers.interface import Settings, Solver


def _best_intercept(losses: Array, slopes: Array, prices: Array) -> tuple[float, Array]:
    """The b that minimises sum(prices * max(0, losses - slopes * b)), and the subgradient that shows it."""
    moving = np.flatnonzero(slopes)
    order = moving[np.argsort(losses[moving] / slopes[moving])]
    jumps = prices[order] * np.abs(slopes[order])
    rising = np.cumsum(jumps) - prices @ np.maximum(slopes, 0)  # the derivative just past each kink
    kink = min(int(np.searchsorted(rising, 0)), len(order) - 1)
    passed = (np.arange(len(order)) < kink).astype(float)
    passed[kink] = 1 - rising[kink] / jumps[kink] if jumps[kink] else 1
    chosen = (losses > 0).astype(float)
    chosen[order] = np.where(slopes[order] > 0, 1 - passed, passed)
    return float(losses[order[kink]] / slopes[order[kink]]), np.clip(chosen, 0, 1)


class Subgradient(Solver):
    name = "subgradient"
    takes = "the hinge form as written, to a loose accuracy"
    needs_dense_kernel = is_polished = is_native = False

    def refusal(self, program: Program) -> str | None:
        maxima, rest = program.maxima, np.setdiff1d(np.arange(program.size), program.maxima)
        if not len(maxima):
            return "it takes only the hinge form, an objective written with max(0, .)"
        one_piece = program.rows == len(maxima) and np.array_equal(find_slacks(program).columns, maxima)
        if not one_piece or program.lower[maxima].any() or not program.free[rest].all():
            return "it takes only sums of max(0, linear), with no constraints, bounds or fixed variables"
        intercepts = rest[program.is_linear[rest]]
        if program.has_cross_terms.any() or len(intercepts) > 1 or program.cost[intercepts].any():
            return "it needs a sum of squares on every variable but one intercept"
        return super().refusal(program)

    def solve(self, program: Program, settings: Settings) -> Solution:
        steps = checks.count("max_iter", settings.own_options("subgradient", max_iter=20_000)["max_iter"])
        weights = np.flatnonzero(program.curvature)
        intercept = np.setdiff1d(np.flatnonzero(program.is_linear), program.maxima)
        G, prices = program.A.take(weights), program.cost[program.maxima]
        q, cost = program.curvature[weights], program.cost[weights]
        slopes = program.A.column(intercept[0]) if len(intercept) else np.zeros(program.rows)

        def evaluate(w: Array) -> tuple[float, float, Array]:
            """The objective, the best intercept, and each row's multiplier in a subgradient."""
            losses = program.row_lower - G @ w
            b, chosen = _best_intercept(losses, slopes, prices) if slopes.any() else (0.0, losses > 0)
            value = w @ (0.5 * q * w + cost) + prices @ np.maximum(losses - slopes * b, 0)
            return float(value), b, prices * chosen

        w, y = np.zeros(len(weights)), np.zeros(program.rows)
        best, progress = (np.inf, w, 0.0), settings.progress(self.name)
        for step in range(steps):
            value, b, chosen = evaluate(w)
            best = min(best, (value, w, b), key=lambda point: point[0])
            rate = 2 / (step + 2)
            w = w - rate * (q * w + cost - G.T @ chosen) / q
            y += rate * (chosen - y)
            gap = (best[0] - (y @ program.row_lower - 0.5 * w @ (q * w))) / abs(best[0])  # w = (G'y - cost) / q
            if settings.log and step % 1000 == 0:
                progress.show(f"step {step:6d}  objective {best[0]:.9g}  gap {gap:.2e}")
            if gap <= settings.tol / 2 or settings.seconds_left == 0:
                break
        x = np.zeros(program.size)
        x[weights], x[intercept] = best[1], best[2]
        x = with_least_slacks(program, x)  # only to record each max(...)'s value
        return Solution(x, y, claim=f"gap {gap:.1e} after {step + 1} steps", timed_out=settings.seconds_left == 0)
