"""Sharpen an approximate solution by solving the optimality conditions on its active set.

An interior point never reaches its bounds, so no threshold on the multipliers finds the support vectors.
Guess instead which constraints are active, solve the linear system in which those hold exactly and the
others have no multiplier, and correct the guess wherever a sign comes out wrong.

Columns and rows are treated alike, columns first. A guess, `sides`, gives each +1 if it is at its lower bound,
-1 if at its upper bound, and 0 if it is inactive.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.linalg import splu

from svmopt._util.arrays import Array, Sparse, Table, dense, finite_part, largest
from svmopt.program.program import Cone, Program, Solution
from svmopt.proof.certificate import NOISE, term_sizes

_MOST_EFFORT = 100  # changes of the guess on a small problem; a large one's count for more
_ALWAYS_DENSE = 300  # unknowns: below this, sparse matrices cost more than they save
_LARGEST_DENSE = 3500  # unknowns
_LARGEST_SPARSE = 1_000_000  # entries
_ACTIVE_DISTANCE = 1e-7  # a distance to a bound, or to a cone's tip, that a solver's tolerance cannot tell from 0
_ROUNDED_ZERO = 1e-14  # of the largest entry
_REGULARISATION = 1e-11  # on the diagonal of the equilibrated KKT matrix


class _Point(NamedTuple):
    """The value and the multiplier of each column, and then of each row."""

    values: Array
    multipliers: Array


def _point(program: Program, solution: Solution) -> _Point:
    values = np.append(solution.x, program.activity(solution.x))
    return _Point(values, np.append(program.reduced_costs(solution), solution.y))


def polished(program: Program, solution: Solution) -> Iterator[Solution]:
    """Yield candidates for the exact solution of a program with no kernel term. The caller certifies them.

    A first guess compares distances to bounds with multipliers as they are. At a very large or small C their
    units differ, so if it fails a second guess scales them to the same size. A candidate with entries at the level
    of rounding is followed by a copy in which they are 0.
    """
    if program.cones:
        yield from _along_tangents(program, solution)
        return
    lower, upper = np.append(program.lower, program.row_lower), np.append(program.upper, program.row_upper)
    point = _point(program, solution)
    distances = finite_part(np.minimum(point.values - lower, upper - point.values))
    tolerance = 0.0 if solution.y.any() else _ACTIVE_DISTANCE
    for scale in (1.0, largest(distances) / (largest(point.multipliers) or 1.0)):
        sides = _guess(point.values, scale * point.multipliers, lower, upper, tolerance)
        exact, optimal = _active_set_search(program, solution, point, sides, lower, upper)
        if exact is None:
            return
        yield exact
        x, y = (np.where(np.abs(v) < _ROUNDED_ZERO * max(largest(v), 1.0), 0.0, v) for v in (exact.x, exact.y))
        if (x != exact.x).any() or (y != exact.y).any():
            yield replace(exact, x=x, y=y)
        if optimal:
            return


def _guess(values: Array, multipliers: Array, lower: Array, upper: Array, tolerance: float) -> Array:
    """Guess `sides` by complementarity: of a distance to a bound and its multiplier, the smaller is taken as 0.

    A distance up to `tolerance` counts as 0 in any case, for solvers that give no multipliers.
    """
    at_lower = values - lower <= np.maximum(multipliers, tolerance)
    at_upper = upper - values <= np.maximum(-multipliers, tolerance)
    nearer = np.where(values - lower <= upper - values, 1, -1)
    return np.where((lower == upper) | (at_lower & at_upper), nearer, at_lower.astype(int) - at_upper)


def _active_set_search(
    program: Program, solution: Solution, point: _Point, sides: Array, lower: Array, upper: Array
) -> tuple[Solution | None, bool]:
    """Step towards the exact solution for a guess, and change the guess where a ratio test first blocks the step.

    A step is blocked where an inactive value crosses a bound, or an active multiplier changes sign, by more than
    rounding. Ratios equal to six digits count as a tie. Changing every wrong sign at once would be quicker, but
    diverges on problems that are nearly linear.

    Returns the last exact solution, and whether it meets the KKT conditions. The effort of a step is 1, plus 1 for
    each 500,000 entries of A, plus the size of Q's dense block in units of 200 x 200.
    """
    exact, seen, effort = None, set(), 0.0
    while effort < _MOST_EFFORT and sides.tobytes() not in seen:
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
        effort += 1 + program.A.entries / 5e5 + (dense_columns / 200) ** 2
    return exact, False


def _solve_active(program: Program, start: Solution, columns: Array, rows: Array) -> Solution | None:
    """Solve the KKT equations for the `sides` of the columns and rows, from `start`. None if they are too large.

    A free slack that is alone in an active row is eliminated first: its cost fixes the row's multiplier, and the
    row then fixes the slack. The system is solved twice, the second time for the residuals of the first answer.
    """
    x = np.where(columns > 0, program.lower, np.where(columns < 0, program.upper, start.x))
    y = np.where(rows != 0, start.y, 0.0)
    bound = np.where(rows > 0, program.row_lower, program.row_upper)
    free, active = columns == 0, rows != 0

    entries = program.A.listed
    in_active_row = active[entries.row]
    slack = free & program.is_linear & (np.bincount(entries.col[in_active_row], minlength=program.size) == 1)
    slack[program.A.columns] = False
    found = np.flatnonzero(in_active_row & slack[entries.col])
    found = found[np.bincount(entries.row[found], minlength=program.rows)[entries.row[found]] == 1]
    slack_rows, slacks, coefficients = entries.row[found], entries.col[found], entries.data[found]
    y[slack_rows] = program.cost[slacks] / coefficients
    free[slacks], active[slack_rows] = False, False

    free, active = np.flatnonzero(free), np.flatnonzero(active)
    A = program.A.rows(active)
    if len(free) + len(active) > _LARGEST_DENSE and A.entries + program.Q.nnz > _LARGEST_SPARSE:
        return None
    Q = program.dense_block(free) if len(free) < _ALWAYS_DENSE else program.Q[free][:, free]
    if len(free) + len(active):
        system = _KKTSystem(Q, A.take(free))
        for _ in range(2):
            step = system.solve(np.append(-program.reduced_costs(Solution(x, y))[free], bound[active] - A @ x))
            x[free] += step[: len(free)]
            y[active] -= step[len(free) :]
    x[slacks] += (bound[slack_rows] - program.activity(x)[slack_rows]) / coefficients
    return replace(start, x=x, y=y, exact_support=True)


class _KKTSystem:
    """The KKT matrix [[Q, B'], [B, 0]], which is singular wherever the solution is not unique.

    Refining a regularised solve converges to the solution nearest the start, which for an interior point
    is the middle of the optimal face.

    The matrix is stored dense if it is small or over 2% full. Up to six passes of Ruiz equilibration scale it, by
    powers of 2 so that they add no rounding error.
    """

    def __init__(self, Q: Table, B: Table) -> None:
        n, size = Q.shape[0], Q.shape[0] + B.shape[0]
        is_dense = size < _ALWAYS_DENSE or (size <= _LARGEST_DENSE and Q.size + 2 * B.size > size**2 / 50)
        if is_dense:
            B = dense(B)
            self.K: Any = np.ascontiguousarray(np.block([[dense(Q), B.T], [B, np.zeros((size - n, size - n))]]))
        else:
            Q, B = sp.csr_array(Q), sp.csr_array(B)
            self.K = sp.block_array([[Q, B.T], [B, None]], format="csr")
        self.scale = np.ones(size)
        for _ in range(6):
            row_maxima = dense(abs(self.K).max(axis=1)).ravel()
            factors = np.exp2(np.round(-0.5 * np.log2(np.where(row_maxima > 0, row_maxima, 1.0))))
            if (factors == 1).all():
                break
            self.K, self.scale = self.K * factors * factors[:, None], self.scale * factors
        ridge = np.where(np.arange(size) < n, _REGULARISATION, -_REGULARISATION)
        if is_dense:
            lu, pivots, _ = dgetrf(self.K + np.diag(ridge))
            self.inverse: Callable[[Array], Array] = lambda rhs: dgetrs(lu, pivots, rhs)[0]
        else:
            self.inverse = splu(sp.csc_array(self.K + sp.diags_array(ridge))).solve

    def solve(self, rhs: Array) -> Array:
        """Solve with iterative refinement, for as long as a pass cuts the residual by 30%, and at most 10 times."""
        rhs = self.scale * rhs
        step = self.inverse(rhs)
        residual = rhs - self.K @ step
        for _ in range(10):
            better = step + self.inverse(residual)
            remaining = rhs - self.K @ better
            if not np.linalg.norm(remaining) < 0.7 * np.linalg.norm(residual):
                break
            step, residual = better, remaining
        return np.asarray(self.scale * step)


def _along_tangents(program: Program, solution: Solution) -> Iterator[Solution]:
    """Polish with each cone replaced by its tangent plane, whose error is of second order.

    Each of four passes takes the planes at the last answer. A cone's tip has no tangent, so there the multiplier
    gives the plane.
    """
    for _ in range(4):
        planes = [_tangents(cone, solution.x, z) for cone, z in zip(program.cones, solution.z, strict=True)]
        pairs = list(zip(planes, program.cones, strict=True))
        limits = np.concatenate([-(normals @ cone.h) for normals, cone in pairs])
        linearised = replace(
            program,
            A=program.A.with_rows(sp.vstack([normals @ cone.G for normals, cone in pairs])),
            row_lower=np.r_[program.row_lower, limits],
            row_upper=np.r_[program.row_upper, np.full(len(limits), np.inf)],
            cones=(),
        )
        heads = [z.reshape(cone.count, -1)[:, 0] for cone, z in zip(program.cones, solution.z, strict=True)]
        start = replace(solution, y=np.concatenate([solution.y, *heads]), z=())
        for exact in polished(linearised, start):
            y, *heads = np.split(exact.y, np.cumsum([program.rows, *(cone.count for cone in program.cones)])[:-1])
            solution = replace(exact, y=y, z=tuple(n.T @ head for n, head in zip(planes, heads, strict=True)))
            yield solution


def _tangents(cone: Cone, x: Array, z: Array) -> Sparse:
    """One row for each cone of the stack: the normal of its tangent plane."""
    outward, z = (cone.G @ x + cone.h).reshape(cone.count, -1)[:, 1:], z.reshape(cone.count, -1)
    at_tip = np.linalg.norm(outward, axis=1) <= _ACTIVE_DISTANCE * z[:, 0]
    outward = np.where(at_tip[:, None], -z[:, 1:], outward)
    lengths = np.linalg.norm(outward, axis=1, keepdims=True)
    normals = np.column_stack([np.ones(cone.count), -outward / np.where(lengths > 0, lengths, 1.0)])
    return sp.csr_array((normals.ravel(), np.arange(z.size), z.shape[1] * np.arange(cone.count + 1)))
