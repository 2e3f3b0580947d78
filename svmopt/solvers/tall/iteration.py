"""The predictor-corrector iteration. solver.py describes the method."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from svmopt._util.arrays import Array, largest
from svmopt._util.progress import Progress
from svmopt.program.program import Program, Solution
from svmopt.solvers.settings import Settings
from svmopt.solvers.tall.system import TallSystem, partition

_PATIENCE = 35  # steps without halving the gap


class Step(NamedTuple):
    x: Array
    y: Array
    s: Array
    z: Array
    activity: Array


def _reach(values: Array, steps: Array) -> float:
    """The longest step that keeps the values positive."""
    return 1 / max(-float((steps / values).min(initial=0.0)), 1e-3)


def _floor(values: Array) -> float:
    return 1e-6 / max(largest(values), 1e6)


class _Iterate:
    """Inequalities are ordered: rows' sides, lower bounds, upper bounds."""

    def __init__(self, program: Program) -> None:
        self.program = program
        parts = partition(program)
        equal = program.row_lower == program.row_upper
        sides = np.column_stack([np.isfinite(program.row_lower), np.isfinite(program.row_upper) & ~equal])
        rows, is_upper = np.nonzero(sides)
        order = np.argsort(parts.side[rows], kind="stable")
        self.rows, is_upper = rows[order], is_upper[order]
        unchanged = np.array_equal(self.rows, np.arange(program.rows))
        A = program.A if unchanged else program.A.rows(self.rows)
        self.system = TallSystem(program, A, parts, int((~parts.side[rows]).sum()))
        self.coupled = parts.coupled
        self.movable = parts.local | parts.coupled
        fixed_part = A @ np.where(self.movable, 0.0, program.lower)
        self.bound = np.where(is_upper, program.row_upper[self.rows], program.row_lower[self.rows]) - fixed_part
        self.unequal = np.flatnonzero(~equal[self.rows]) if equal.any() else slice(None)
        self.sign = 1.0 - 2.0 * is_upper[self.unequal]
        self.below = np.flatnonzero(self.movable & np.isfinite(program.lower))
        self.above = np.flatnonzero(self.movable & np.isfinite(program.upper))
        self.cuts = [len(self.sign), len(self.sign) + len(self.below)]
        self.offset = np.r_[self.sign * self.bound[self.unequal], program.lower[self.below], -program.upper[self.above]]
        self.start(1.0)

    def start(self, boldness: float) -> None:
        """A point whose products s z are all alike, as on the central path."""
        program = self.program
        half = (program.upper - program.lower) / 2
        boxes = half[np.isfinite(half) & self.movable & ~self.coupled]
        sizes = np.abs(self.bound) if 2 * len(boxes) < len(self.movable) else boxes
        distance = max(1.0, float(sizes.mean()) if len(sizes) else 0.0) * boldness
        # A weight moves every row, so it starts as much nearer its bound.
        room = np.minimum(half, distance / np.where(self.coupled, max(self.coupled.sum(), 1), 1))
        self.x = np.clip(0.0, program.lower + room, program.upper - room)
        self.activity = self.system.times(self.x)
        self.s = self._distances(self.x, self.activity) - self.offset
        self.s[: self.cuts[0]] = np.maximum(self.s[: self.cuts[0]], distance)
        prices = np.abs(program.cost[program.cost != 0])
        self.z = (float(np.median(prices)) if len(prices) else 1.0) / 2 * boldness * distance / self.s
        self.y = np.zeros(len(self.rows))
        self.y[self.unequal] = self.sign * self.z[: self.cuts[0]]

    def _distances(self, x: Array, activity: Array) -> Array:
        return np.concatenate([self.sign * activity[self.unequal], x[self.below], -x[self.above]])

    def _on_columns(self, values: Array, sign: float) -> Array:
        below, above = values[self.cuts[0] : self.cuts[1]], values[self.cuts[1] :]
        total = np.zeros(self.program.size)
        total[self.below] = below
        total[self.above] += sign * above
        return total

    def measure(self) -> float:
        """Updates the residuals, and returns the relative gap with what they could add to it."""
        program = self.program
        curved = program.Q @ self.x
        gradient = curved + program.cost
        self.dual_residual = (gradient - self.system.adjoint(self.y) - self._on_columns(self.z, -1)) * self.movable
        self.residual = self._distances(self.x, self.activity) - self.offset - self.s
        self.row_residual = self.bound - self.activity
        self.objective = float(self.x @ (0.5 * curved + program.cost))
        self.products = self.s * self.z
        missed = self.row_residual.copy()
        missed[self.unequal] = self.residual[: self.cuts[0]]
        gap = self.products.sum() + np.abs(self.dual_residual) @ np.abs(self.x) + np.abs(missed) @ np.abs(self.y)
        infeasible = largest(missed) / max(1.0, largest(self.bound), largest(self.x))
        unbalanced = largest(self.dual_residual) / max(largest(gradient), largest(self.y), 1e-300)
        return max(
            float(gap) / max(min(abs(self.objective), abs(self.objective + program.constant)), 1e-12),
            infeasible,
            unbalanced,
        )

    def _direction(self, target: Array) -> Step:
        """The Newton step that changes each product s z by `target`."""
        rows = self.cuts[0]
        wanted = target / self.z - self.residual
        g = self.row_residual.copy()
        g[self.unequal] = self.sign * wanted[:rows]
        f = self._on_columns(self.weight * wanted, -1) - self.dual_residual
        dx, dy, moved = self.system.solve(f, g)
        ds = self._distances(dx, moved) + self.residual
        dz = target / self.s - self.weight * ds
        dz[:rows] = self.sign * dy[self.unequal]  # the same, without the cancellation
        return Step(dx, dy, ds, dz, moved)

    def _length(self, step: Step) -> float:
        return min(_reach(self.s, step.s), _reach(self.z, step.z))

    def advance(self) -> None:
        self.weight = self.z / self.s
        T = np.zeros(len(self.rows))
        T[self.unequal] = 1 / self.weight[: self.cuts[0]]
        D, main = self._on_columns(self.weight, 1), slice(self.system.main)
        # A floor damps a step without moving the optimum. Without one the largest weights round Q away, and
        # Q alone decides the directions that the active rows leave open.
        T[main] = np.maximum(T[main], _floor(self.y))
        self.system.factor(D if self.system.main else np.maximum(D, _floor(self.x)), T)
        step, length = self._direction(-self.products), 1.0
        if len(self.s):
            length = min(self._length(step), 1.0)
            mu = float(self.products.mean())
            centre = mu * (float((self.s + length * step.s) @ (self.z + length * step.z)) / len(self.s) / mu) ** 3
            target = centre - self.products - length * step.s * step.z
            step = self._direction(target)
            length = self._length(step)
            if length < 0.7:
                trial = min(1.0, 1.5 * length + 0.2)
                products = (self.s + trial * step.s) * (self.z + trial * step.z)
                pull = np.maximum(np.clip(products, 0.1 * centre, 10 * centre) - products, -10 * centre)
                better = self._direction(target + pull)
                if (longer := self._length(better)) > length:
                    step, length = better, longer
            length = min(1.0, 0.99 * length)
        for name, change in step._asdict().items():
            setattr(self, name, getattr(self, name) + length * change)


def iterate(program: Program, gap: float, most: int, settings: Settings, progress: Progress) -> tuple[Solution, float]:
    """The best point found, and its relative gap."""
    point = _Iterate(program)
    best, best_step, x, y = np.inf, 0, point.x, point.y
    boldness, mark, mark_step = 1.0, np.inf, 0
    for step in range(most + 1):
        error = point.measure()
        progress.show(f"{program.rows:,} rows  step {step:3d}  gap {error:.2e}")
        if error < best:
            best, best_step, x, y = error, step, point.x, point.y
        stalled = not np.isfinite(error) or (best < 1e-6 and step > best_step + 3)
        if best < gap or stalled or step == most or settings.seconds_left == 0:
            break
        if error < mark / 2:
            mark, mark_step = error, step
        if step > mark_step + _PATIENCE and best > 1e-3:
            # The method crawls towards a solution that is far larger than its start, as with a thin hard margin.
            boldness, mark = boldness * 1e5, np.inf
            point.start(boldness)
        else:
            point.advance()
    y = np.bincount(point.rows, y, program.rows).astype(float)
    return Solution(x, y, claim=f"gap {best:.1e} after {step} steps", timed_out=settings.seconds_left == 0), best
