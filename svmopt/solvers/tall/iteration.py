"""The predictor-corrector iteration. solver.py describes the method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, largest
from svmopt._util.console import Progress
from svmopt.program.cones.product import ConeProduct, cones_of
from svmopt.program.cones.second_order import SecondOrderCone, dots
from svmopt.program.matrix import Matrix
from svmopt.program.program import Program, Solution
from svmopt.solvers.interface import Settings
from svmopt.solvers.tall.partition import partition
from svmopt.solvers.tall.system import RowScaling, TallSystem

_TO_BOUNDARY = 0.99  # the fraction of the way to the boundary that a step may go
_SHORT_STEP = 0.7  # a step length below which Gondzio's corrector is tried
_NEAR_GAP, _NEAR_PATIENCE = 1e-6, 3  # below this gap, so many steps with no progress mean that rounding prevents it
_FINE_GAP = 1e-9  # below this one, the same goes for steps that fail to halve it
_FAR_GAP, _FAR_PATIENCE = 1e-3, 35  # above this gap, so many steps without halving it cause a restart
_ROUNDED_ZERO = 1e-12  # of the largest cost
_REFINED_GAP = 1e-4  # below it, the normal equations of cones lose digits that refinement must restore
_CONE_SHARE = 0.5  # the least weight of the cones of one size together, for each inequality or cone in the program
_RESTART_SCALE = 1e5  # how much further from the bounds each restart begins


class _Step(NamedTuple):
    """A change in each of the iterate's arrays."""

    x: Array
    y: Array
    s: Array
    z: Array
    activity: Array


class _Scaling:
    """The cones' Nesterov-Todd scaling W. The Newton equations are linearised at the `point` W z = inv(W) s.

    In each cone, inv(W) = diag(`diagonal`) + `vector` `vector`'.
    """

    def __init__(self, cones: ConeProduct, s: Array, z: Array) -> None:
        self.cones = cones
        parts = map(SecondOrderCone.scaling, cones.kinds, cones.tables(s), cones.tables(z))  # type: ignore[arg-type]
        *self._forward, self.diagonal, self.vector = np.hstack([part.reshape(4, -1) for part in parts])
        self.point = self.times(z)

    def _apply(self, *vectors: Array) -> Array:
        return self.cones.each(lambda _, diagonal, vector, a: diagonal * a + vector * dots(vector, a), *vectors)

    def times(self, a: Array) -> Array:
        """W a"""
        return self._apply(*self._forward, a)

    def divide(self, a: Array) -> Array:
        """inv(W) a"""
        return self._apply(self.diagonal, self.vector, a)

    def slack_step(self, target: Array) -> Array:
        """The change in s that changes the product by `target`, to first order, with z held."""
        return self.times(self.cones.each(SecondOrderCone.quotient, target, self.point))


def _diagonal_floor(values: Array) -> float:
    """The least entry allowed in D or T: 1e-12, or less where the x or y that it multiplies exceeds 1e6.

    A floor damps a step without moving the optimum. Without one the largest weights round Q away, and Q alone
    decides the directions that the active rows leave open.
    """
    return 1e-6 / max(largest(values), 1e6)


class _Iterate:
    """The variables x, the rows' activities A x and multipliers y, and each inequality's slack s and multiplier z.

    A row with two finite bounds is listed twice, unless it is an equality. The inequalities are G x - h = s >= 0,
    in the order: rows, lower bounds, upper bounds. The cones' entries are the first rows. For them, `>= 0` means
    within the cone, and the product of s and z is the Jordan product of their scaled forms.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        parts = partition(program)
        equal = program.row_lower == program.row_upper
        has_bound = np.column_stack([np.isfinite(program.row_lower), np.isfinite(program.row_upper) & ~equal])
        rows, is_upper = np.nonzero(has_bound)
        order = np.argsort(parts.side[rows], kind="stable")
        self.rows, is_upper = rows[order], is_upper[order]
        A = program.A if np.array_equal(self.rows, np.arange(program.rows)) else program.A.rows(self.rows)
        rhs = np.where(is_upper, program.row_upper[self.rows], program.row_lower[self.rows])
        equal, self.cones = equal[self.rows], cones_of(program)
        self.of_cones = slice(self.cones.size)
        if self.cones.count:
            above = (self.cones.size, 0)
            A = Matrix(
                sp.vstack([self.cones.matrix, A.sparse], format="csr"), np.pad(A.panel, (above, (0, 0))), A.columns
            )
            rhs, equal, is_upper = np.r_[-self.cones.h, rhs], np.pad(equal, above), np.pad(is_upper, above)
        self.system = TallSystem(program, A, parts, main_rows=self.cones.size + int((~parts.side[rows]).sum()))
        self.coupled, self.movable = parts.coupled, parts.local | parts.coupled
        fixed_part = A @ np.where(self.movable, 0.0, program.lower)
        self.rhs = rhs - fixed_part
        self.unequal = np.flatnonzero(~equal) if equal.any() else slice(None)  # the inequality rows
        self.sign = np.where(is_upper[self.unequal], -1.0, 1.0)
        self.of_rows = slice(len(self.sign))  # their part of s and z
        self.below = np.flatnonzero(self.movable & np.isfinite(program.lower))  # the columns bounded below
        self.above = np.flatnonzero(self.movable & np.isfinite(program.upper))
        self.h = np.r_[self.sign * self.rhs[self.unequal], program.lower[self.below], -program.upper[self.above]]
        # Among thousands of inequalities a lone cone would be approached too early, and its curved boundary would then
        # keep every step short. So its product aims at a multiple of mu, as if the cone were stated many times.
        self.shares = np.ones(len(self.h))
        for table in self.cones.tables(self.shares):
            table[:] = max(1, _CONE_SHARE * (len(self.h) - self.cones.size + self.cones.count) / table.shape[1])
        self.degree = self.shares[self.cones.size :].sum() + self.shares[self.cones.first].sum()

    def start(self, scale: float) -> None:
        """Move to a point whose products s z are all equal, as on the central path. `scale` multiplies s and z.

        The slacks are about as large as the boxes, if most columns have one, or else as the right-hand sides.
        A coupled column moves every row, so the coupled columns divide that distance between them. If the cones
        are larger at that point, they set the distance.
        """
        program = self.program
        half_widths = (program.upper - program.lower) / 2
        boxes = half_widths[np.isfinite(half_widths) & self.movable & ~self.coupled]
        sizes = np.abs(self.rhs) if 2 * len(boxes) < len(self.movable) else boxes
        distance = max(1.0, float(sizes.mean()) if len(sizes) else 0.0) * scale
        distance_to_bound = np.minimum(half_widths, distance / np.where(self.coupled, max(self.coupled.sum(), 1), 1))
        self.x = np.clip(0.0, program.lower + distance_to_bound, program.upper - distance_to_bound)
        self.activity = self.system.times(self.x)
        self.s = self._G_times(self.x, self.activity) - self.h
        in_cones = self.cones.each(SecondOrderCone.pushed_inside, self.s, distance=distance)
        distance = max(distance, float(in_cones[self.cones.first].sum()) / max(self.cones.count, 1))
        in_cones = self.cones.each(SecondOrderCone.pushed_inside, in_cones, distance=distance)
        self.s[self.of_rows] = np.maximum(self.s[self.of_rows], distance)
        self.z = 1 / self.s
        self.s[self.of_cones], self.z[self.of_cones] = in_cones, self.cones.each(SecondOrderCone.inverse, in_cones)
        self.z *= self.shares
        costs = np.abs(program.cost) / np.maximum(program.A.column_counts, 1)  # a column's rows share its cost
        costs = costs[costs > _ROUNDED_ZERO * largest(costs)]
        self.z *= (float(np.median(costs)) if len(costs) else 1.0) / 2 * scale * distance
        self.y = np.zeros(len(self.rhs))
        self.y[self.unequal] = self.sign * self.z[self.of_rows]

    def _G_times(self, x: Array, activity: Array) -> Array:
        return np.concatenate([self.sign * activity[self.unequal], x[self.below], -x[self.above]])

    def _by_column(self, values: Array, upper_sign: float) -> Array:
        """From a value per inequality, each column's value at its lower bound plus `upper_sign` times its upper's."""
        of_bounds = values[len(self.sign) :]
        total = np.zeros(self.program.size)
        total[self.below] = of_bounds[: len(self.below)]
        total[self.above] += upper_sign * of_bounds[len(self.below) :]
        return total

    def measure(self) -> float:
        """Update the residuals. Returns the largest of the relative gap and primal and dual infeasibility.

        The gap includes what the residuals could add to it. It is relative to the objective with or without its
        constant, whichever is smaller. The tiny denominators only prevent a division by 0.
        """
        program = self.program
        Qx = program.Q @ self.x
        gradient = Qx + program.cost
        self.dual_residual = (gradient - self.system.adjoint(self.y) - self._by_column(self.z, -1)) * self.movable
        self.slack_residual = self._G_times(self.x, self.activity) - self.h - self.s
        row_errors = self.rhs - self.activity
        row_errors[self.unequal] = self.slack_residual[self.of_rows]
        gap = self.s @ self.z + np.abs(self.dual_residual) @ np.abs(self.x) + np.abs(row_errors) @ np.abs(self.y)
        objective = float(self.x @ (0.5 * Qx + program.cost))
        relative_gap = float(gap) / max(min(abs(objective), abs(objective + program.constant)), 1e-12)
        primal_infeasibility = largest(row_errors) / max(1.0, largest(self.rhs), largest(self.x))
        dual_infeasibility = largest(self.dual_residual) / max(largest(gradient), largest(self.y), 1e-300)
        return max(relative_gap, primal_infeasibility, dual_infeasibility)

    def _direction(self, target: Array, refine: bool = False) -> _Step:
        """The Newton step that changes each product s z by `target`, after one iterative refinement if asked."""
        shift = target / self.z
        if self.scaling:
            shift[self.of_cones] = self.scaling.slack_step(target)
        shift -= self.slack_residual
        g = self.rhs - self.activity
        g[self.unequal] = self.sign * shift[self.of_rows]
        f = self._by_column(self.weight * shift, -1) - self.dual_residual
        dx, dy, A_dx = self.system.solve(f, g)
        if refine:
            error = f - self.program.Q @ dx - self.D * dx + self.system.adjoint(dy)
            corrections = self.system.solve(error, np.zeros(len(g)))
            dx, dy, A_dx = (part + more for part, more in zip((dx, dy, A_dx), corrections, strict=True))
        ds = self._G_times(dx, A_dx) + self.slack_residual
        dz = target / self.s - self.weight * ds
        dz[self.of_rows] = self.sign * dy[self.unequal]  # equal in exact arithmetic, and free of cancellation
        return _Step(dx, dy, ds, dz, A_dx)

    def _step_length(self, step: _Step) -> float:
        """The ratio test: the longest step, up to 1,000, that keeps s and z nonnegative."""
        fastest_fall, plain = 1e-3, slice(self.cones.size, None)
        for values, change in ((self.s, step.s), (self.z, step.z)):
            fastest_fall = max(fastest_fall, -float((change[plain] / values[plain]).min(initial=0.0)))
            if self.scaling:
                falls = self.cones.each(SecondOrderCone.inverse_step_length, values, change)
                fastest_fall = max(fastest_fall, float(falls.max()))
        return 1 / fastest_fall

    def _products(self, s: Array, z: Array) -> Array:
        products = s * z
        if self.scaling:
            scaled = self.scaling.divide(s), self.scaling.times(z)
            products[self.of_cones] = self.cones.each(SecondOrderCone.product, *scaled)
        return np.asarray(products)

    def _entrywise(self, function: Callable[[Array], Array], products: Array) -> Array:
        """A function of each product; in a cone, of its eigenvalues for each of its shares."""
        values = function(products)
        if self.scaling:
            shares = self.shares[self.of_cones]
            per_share = products[self.of_cones] / shares
            values[self.of_cones] = shares * self.cones.each(
                SecondOrderCone.on_eigenvalues, per_share, function=function
            )
        return values

    def _corrected(self, predictor: _Step, refine: bool) -> tuple[_Step, float]:
        """Mehrotra's corrector, or Gondzio's if that goes further; and the step length to the boundary.

        Gondzio's looks at a somewhat longer trial step, and aims to bring each product there within a factor
        of 10 of the target mu.
        """
        length = min(self._step_length(predictor), 1.0)
        mu = float(self.s @ self.z) / self.degree
        predicted_mu = float((self.s + length * predictor.s) @ (self.z + length * predictor.z)) / self.degree
        target_mu = mu * (predicted_mu / mu) ** 3
        target = self._entrywise(lambda products: target_mu - products, self.products)
        target -= length * self._products(predictor.s, predictor.z)
        step = self._direction(target, refine)
        length = self._step_length(step)
        if length < _SHORT_STEP:
            trial_length = min(1.0, 1.5 * length + 0.2)
            correction = self._entrywise(
                lambda products: np.maximum(
                    np.clip(products, target_mu / 10, 10 * target_mu) - products, -10 * target_mu
                ),
                self._products(self.s + trial_length * step.s, self.z + trial_length * step.z),
            )
            centred = self._direction(target + correction, refine)
            if (longer := self._step_length(centred)) > length:
                return centred, longer
        return step, length

    def advance(self, gap: float) -> None:
        """Factor the Newton system and take one step. `measure` must come first, and gives the `gap`."""
        self.scaling = _Scaling(self.cones, self.s, self.z) if self.cones.count else None
        self.weight, self.products = self.z / self.s, self._products(self.s, self.z)
        T = np.zeros(len(self.rhs))
        T[self.unequal] = 1 / self.weight[self.of_rows]
        D, main = self._by_column(self.weight, 1), self.system.main_rows
        self.D = D if main else np.maximum(D, _diagonal_floor(self.x))
        roots = RowScaling(1 / np.sqrt(np.maximum(T[:main], _diagonal_floor(self.y))), np.zeros(main))
        if self.scaling:
            roots.diagonal[self.of_cones], roots.vector[self.of_cones] = self.scaling.diagonal, self.scaling.vector
        self.system.factor(self.D, roots, T[main:])
        step, length = self._direction(-self.products), 1.0
        if len(self.s):
            step, length = self._corrected(step, refine=self.scaling is not None and gap < _REFINED_GAP)
            length = min(1.0, _TO_BOUNDARY * length)
        self.x, self.y = self.x + length * step.x, self.y + length * step.y
        self.s, self.z = self.s + length * step.s, self.z + length * step.z
        self.activity = self.activity + length * step.activity


def iterate(program: Program, gap: float, most: int, settings: Settings, progress: Progress) -> tuple[Solution, float]:
    """Take at most `most` steps towards the relative gap `gap`. Returns the best point found, and its gap.

    Progress is slow towards a solution far larger than the starting point, as with a thin hard margin. The
    iteration then restarts from a larger one.
    """
    point, scale = _Iterate(program), 1.0
    point.start(scale)
    best, best_step, x, y = np.inf, 0, point.x, point.y
    gap_to_halve, halved_at = np.inf, 0
    for step in range(most + 1):
        error = point.measure()
        progress.show(f"{program.rows:,} rows  step {step:3d}  gap {error:.2e}")
        if error < best:
            best, best_step, x, y = error, step, point.x, point.y
        stalled = not np.isfinite(error) or (best < _NEAR_GAP and step > best_step + _NEAR_PATIENCE)
        stalled = stalled or (best < _FINE_GAP and error > gap_to_halve / 2 and step >= halved_at + _NEAR_PATIENCE)
        if best < gap or stalled or step == most or settings.seconds_left == 0:
            break
        if error < gap_to_halve / 2:
            gap_to_halve, halved_at = error, step
        if best > _FAR_GAP and step > halved_at + _FAR_PATIENCE:
            scale, gap_to_halve = scale * _RESTART_SCALE, np.inf
            point.start(scale)
        else:
            point.advance(error)
    y, z = np.bincount(point.rows, y[point.cones.size :], program.rows).astype(float), point.cones.split(y)
    claim = f"gap {best:.1e} after {step} steps"
    return Solution(x, y, z, claim, timed_out=settings.seconds_left == 0, iterations=step), best
