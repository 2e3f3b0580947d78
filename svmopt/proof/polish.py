"""Sharpen an approximate solution by solving the optimality conditions on its active set.

An interior point never reaches its bounds, so no threshold on the multipliers finds the support vectors.
Guess instead which constraints are active, solve the linear system in which those hold exactly and the
others have no multiplier, and correct the guess wherever a sign comes out wrong.

Columns and rows are treated alike, columns first. A guess, `sides`, gives each +1 if it is at its lower bound,
-1 if at its upper bound, and 0 if it is inactive.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt._util.arrays import Array, finite_part, largest, ratio, rescaled
from svmopt.errors import TooLargeError
from svmopt.program.cones.product import cones_of
from svmopt.program.matrix import Listed, resized, selection
from svmopt.program.program import Program, Solution
from svmopt.proof.kkt_system import ALWAYS_DENSE, LARGEST_DENSE, KKTSystem, lone_slacks
from svmopt.proof.residuals import NOISE, term_sizes

_MOST_EFFORT = 100  # changes of the guess on a small problem; a large one's count for more
_LARGEST_SPARSE = 1_000_000  # entries
_ACTIVE_DISTANCE = 1e-7  # a distance to a bound that a solver's tolerance cannot tell from 0
_TIP = 1e-4  # of the largest entry of any cone's s: an interior point ends this near a tip, or nearer
_NEWTON_STEPS = 4
_ROUNDED_ZERO = 1e-14  # of the largest entry


class _Point(NamedTuple):
    """The value and the multiplier of each column, and then of each row."""

    values: Array
    multipliers: Array


def _point(program: Program, solution: Solution) -> _Point:
    values = np.append(solution.x, program.activity(solution.x))
    return _Point(values, np.append(program.reduced_costs(solution), solution.y))


def polished(program: Program, solution: Solution, deadline: float = math.inf) -> Iterator[Solution]:
    """Yield candidates for the exact solution of a program with no kernel term. The caller certifies them.

    A first guess compares distances to bounds with multipliers as they are. At a very large or small C their
    units differ, so if it fails a second guess scales them to the same size. A candidate with entries at the level
    of rounding is followed by a copy in which they are 0.
    """
    if program.cones:
        yield from _along_tangents(program, solution, deadline)
        return
    lower, upper = np.append(program.lower, program.row_lower), np.append(program.upper, program.row_upper)
    point = _point(program, solution)
    distances = finite_part(np.minimum(point.values - lower, upper - point.values))
    tolerance = 0.0 if solution.y.any() else _ACTIVE_DISTANCE
    for scale in (1.0, largest(distances) / (largest(point.multipliers) or 1.0)):
        sides = _guess(point.values, scale * point.multipliers, lower, upper, tolerance)
        exact, optimal = _active_set_search(program, solution, point, sides, lower, upper, deadline)
        if exact is None:
            return
        yield exact
        x, y = (np.where(np.abs(v) < _ROUNDED_ZERO * max(largest(v), 1.0), 0.0, v) for v in (exact.x, exact.y))
        if (x != exact.x).any() or (y != exact.y).any():
            yield replace(exact, x=x, y=y)
        if optimal:
            return


def guessed_sides(program: Program, solution: Solution) -> tuple[Array, Array, Array]:
    """The likeliest `sides` for a solution, and its values and multipliers."""
    lower, upper = np.append(program.lower, program.row_lower), np.append(program.upper, program.row_upper)
    values, multipliers = map(finite_part, _point(program, solution))
    if solution.exact_support:
        columns = np.where(solution.x == program.lower, 1, np.where(solution.x == program.upper, -1, 0))
        sides = np.where(lower == upper, 1, np.append(columns, np.sign(solution.y).astype(int)))
    else:
        sides = _guess(values, multipliers, lower, upper, 0.0)
    return np.where(np.isfinite(np.where(sides > 0, lower, upper)), sides, 0), values, multipliers


def _guess(values: Array, multipliers: Array, lower: Array, upper: Array, tolerance: float) -> Array:
    """Guess `sides` by complementarity: of a distance to a bound and its multiplier, the smaller is taken as 0.

    A distance up to `tolerance` counts as 0 in any case, for solvers that give no multipliers.
    """
    at_lower = values - lower <= np.maximum(multipliers, tolerance)
    at_upper = upper - values <= np.maximum(-multipliers, tolerance)
    nearer = np.where(values - lower <= upper - values, 1, -1)
    return np.where((lower == upper) | (at_lower & at_upper), nearer, at_lower.astype(int) - at_upper)


def _active_set_search(
    program: Program, solution: Solution, point: _Point, sides: Array, lower: Array, upper: Array, deadline: float
) -> tuple[Solution | None, bool]:
    """Step towards the exact solution for a guess, and change the guess where a ratio test first blocks the step.

    A step is blocked where an inactive value crosses a bound, or an active multiplier changes sign, by more than
    rounding. Ratios equal to six digits count as a tie. Changing every wrong sign at once would be quicker, but
    diverges on problems that are nearly linear.

    Returns the last exact solution, and whether it meets the KKT conditions. The effort of a step is 1, plus 1 for
    each 500,000 entries of A or 1,000 active rows, plus the size of the dense blocks of Q and A in units of 200 x 200.
    """
    exact, seen, effort = None, set(), 0.0
    while effort < _MOST_EFFORT and sides.tobytes() not in seen and time.monotonic() < deadline:
        seen.add(sides.tobytes())
        exact = _solve_active(program, solution, sides[: program.size], sides[program.size :])
        if exact is None:
            break
        target, inactive = _point(program, exact), sides == 0
        row_sizes, column_sizes = term_sizes(program, exact)
        value_noise = NOISE * np.append(np.abs(exact.x), row_sizes)
        multiplier_noise = NOISE * np.append(column_sizes, np.full(program.rows, largest(exact.y) / 16))
        crossed = (target.values < lower - value_noise).astype(int) - (target.values > upper + value_noise)
        wrong_sign = (sides * target.multipliers < -multiplier_noise) & (lower < upper)
        wrong = np.flatnonzero(np.where(inactive, crossed != 0, wrong_sign))
        if not len(wrong):  # a singular system may still have left equations unsolved, far beyond rounding
            not_stationary = inactive & (np.abs(target.multipliers) > 1e3 * multiplier_noise)
            return exact, not (not_stationary.any() or crossed.any())
        bound = np.where(crossed > 0, lower, upper)[wrong]
        before, after = (  # what must stay nonnegative: a distance to a bound, or a signed multiplier
            np.where(inactive[wrong], crossed[wrong] * (end.values[wrong] - bound), (sides * end.multipliers)[wrong])
            for end in (point, target)
        )
        ratios = np.maximum(before, 0) / (np.maximum(before, 0) - after)
        length = ratios.min()
        blocking = wrong[ratios <= length * (1 + 1e-6)]
        sides[blocking] = np.where(inactive[blocking], crossed[blocking], 0)
        point = _Point(*(start + length * (end - start) for start, end in zip(point, target, strict=True)))
        solution = replace(solution, x=point.values[: program.size], y=point.multipliers[program.size :])
        dense_columns = np.count_nonzero(program.has_cross_terms & (sides[: program.size] == 0))
        active_rows = int(np.count_nonzero(sides[program.size :]))
        dense_side = dense_columns + min(len(program.A.columns), active_rows)
        effort += 1 + program.A.entries / 5e5 + active_rows / 1000 + (dense_side / 200) ** 2
    return exact, False


def _solve_active(program: Program, start: Solution, columns: Array, rows: Array) -> Solution | None:
    """Solve the KKT equations for the `sides` of the columns and rows, from `start`. None if they are too large.

    The system is solved twice, the second time for the residuals of the first answer.
    """
    x = np.where(columns > 0, program.lower, np.where(columns < 0, program.upper, start.x))
    y = np.where(rows != 0, start.y, 0.0)
    bound = np.where(rows > 0, program.row_lower, program.row_upper)
    free, active = columns == 0, rows != 0

    slack_rows, slacks, coefficients = lone_slacks(program, free, active)
    y[slack_rows] = program.cost[slacks] / coefficients
    free[slacks], active[slack_rows] = False, False

    pins = _pins(program, free, active)
    if len(pins.row):
        x[pins.col] = 0.0
        x[pins.col] = (bound - program.activity(x))[pins.row] / pins.data
        free[pins.col], active[pins.row] = False, False

    free, active = np.flatnonzero(free), np.flatnonzero(active)
    A = program.A.rows(active)
    if len(free) + len(active) > LARGEST_DENSE and A.entries + program.Q.nnz > _LARGEST_SPARSE:
        return None
    Q = program.dense_block(free) if len(free) < ALWAYS_DENSE else program.Q[free][:, free]
    if len(free) + len(active):
        try:
            system = KKTSystem(Q, A.take(free))
        except TooLargeError:
            return None
        for _ in range(2):
            step = system.solve(np.append(-program.reduced_costs(Solution(x, y))[free], bound[active] - A @ x))
            x[free] += step[: len(free)]
            y[active] -= step[len(free) :]
    if len(pins.row):  # the least change in their multipliers that leaves the pinned columns no reduced cost
        shares = pins.data / np.bincount(pins.col, pins.data**2)[pins.col]
        y[pins.row] += shares * program.reduced_costs(Solution(x, y))[pins.col]
    x[slacks] += (bound[slack_rows] - program.activity(x)[slack_rows]) / coefficients
    return replace(start, x=x, y=y, exact_support=True)


def _pins(program: Program, free: Array, active: Array) -> Listed:
    """The entries of a large system's active rows that have one free column, as u[j] >= w[j] has where u[j] is 0.

    Such a row fixes its column, and neither needs a place in the system.
    """
    if np.count_nonzero(free) < ALWAYS_DENSE or program.A.panel.size:
        return Listed(np.zeros(0, dtype=int), np.zeros(0, dtype=int), np.zeros(0))
    row, col, data = program.A.listed
    live = active[row] & free[col] & (data != 0)
    live &= np.bincount(row[live], minlength=program.rows)[row] == 1
    return Listed(row[live], col[live], data[live])


def _along_tangents(program: Program, solution: Solution, deadline: float) -> Iterator[Solution]:
    """Newton's method for cones: polish one TangentModel after another."""
    for _ in range(_NEWTON_STEPS):
        model, before = TangentModel(program, solution), solution.x
        for exact in polished(model.program, model.start, deadline):
            solution = model.invert(exact)
            yield solution
        if largest(solution.x - before) <= _ACTIVE_DISTANCE * largest(before):  # the next step would be its square
            return


class TangentModel:
    """The QP in which each cone is its tangent plane at a solution, and lends the objective its curvature.

    A cone's tip has no tangent. A cone that seems to be there, because s is small and z well inside it, becomes the
    equations s = 0 instead; or those do that are at their tips in `like`. A curvature with more than `most_entries`
    is left out, and `is_curved` is then false.
    """

    def __init__(
        self,
        source: Program,
        solution: Solution,
        like: "TangentModel | None" = None,
        most_entries: float = _LARGEST_SPARSE,
    ) -> None:
        self.source, self.cones = source, cones_of(source)
        cones = self.cones
        s, z = cones.G @ solution.x + cones.h, cones.join(solution.z)
        weights, self.normals = cones.weights(z), cones.normals(s, z)
        depth = ratio(cones.dual.margins(z), cones.largest(z))
        scale = max(largest(s), _ACTIVE_DISTANCE * largest(solution.x)) or 1.0
        self.at_tip: Array = like.at_tip if like else (cones.largest(s) <= _TIP * scale * depth) & (depth > 0)
        self.equations, self.planes = np.flatnonzero(self.at_tip[cones.owner]), np.count_nonzero(~self.at_tip)
        rows = sp.vstack([cones.by_cone(self.normals)[~self.at_tip], selection(self.equations, len(s))], format="csr")
        limits, kernel = -(rows @ cones.h), source.kernel
        if kernel is not None and kernel.R is not None:
            kernel = replace(kernel, R=resized(kernel.R, source.rows + len(limits), kernel.R.shape[1]))
        diagonal, vectors = cones.curvature(s, np.where(self.at_tip, 0.0, weights))
        scaled = rescaled(cones.matrix, diagonal, None)
        scaled.eliminate_zeros()
        along = cones.by_cone(vectors) @ scaled
        self.is_curved = bool(np.sum(np.diff(along.indptr) ** 2.0) <= most_entries)
        curvature = sp.csr_array(scaled.T @ scaled - along.T @ along if self.is_curved else source.Q.shape)
        self.program = replace(
            source,
            Q=sp.csr_array(source.Q + curvature),
            cost=source.cost - curvature @ solution.x,
            A=source.A.with_rows(rows @ cones.matrix),
            row_lower=np.r_[source.row_lower, limits],
            row_upper=np.r_[source.row_upper, np.full(self.planes, np.inf), limits[self.planes :]],
            kernel=kernel,
            cones=(),
        )
        self.start = replace(solution, y=np.r_[solution.y, weights[~self.at_tip], z[self.equations]], z=())

    def invert(self, solution: Solution) -> Solution:
        """A solution of the QP as one of the source."""
        cones, rows = self.cones, self.source.rows
        weights, multipliers = np.zeros(cones.count), solution.y[rows:]
        weights[~self.at_tip] = multipliers[: self.planes]
        z = weights[cones.owner] * cones.normals(cones.G @ solution.x + cones.h, self.normals)
        z[self.equations] = multipliers[self.planes :]
        return replace(solution, y=solution.y[:rows], z=cones.split(z))
