"""Sharpen an approximate solution by solving the optimality conditions on its active set.

An interior point never reaches its bounds, so no threshold on the multipliers finds the support vectors.
Guess instead which constraints are active, solve the linear system in which those hold exactly and the
others have no multiplier, and correct the guess wherever a sign comes out wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.linalg import splu

from svmopt._util.arrays import Array, Table, dense, finite_part, largest
from svmopt.program.program import Program, Solution
from svmopt.proof.certificate import NOISE, term_sizes

_EFFORT = 100  # rounds of a small problem; a large one's rounds count for more
_LARGEST_DENSE = 3500
_LARGEST_SPARSE = 1_000_000  # entries


class _Pairs(NamedTuple):
    """Columns, then rows: each has a value between bounds, and a multiplier."""

    values: Array
    multipliers: Array

    @staticmethod
    def of(program: Program, solution: Solution) -> _Pairs:
        return _Pairs(
            np.append(solution.x, program.activity(solution.x)),
            np.append(program.reduced_costs(solution), solution.y),
        )


def polished(program: Program, solution: Solution) -> Iterator[Solution]:
    """Candidates for a program with no kernel term. The caller certifies them."""
    if program.cones:
        yield from _along_tangents(program, solution)
        return
    lower, upper = np.append(program.lower, program.row_lower), np.append(program.upper, program.row_upper)
    near = _Pairs.of(program, solution)
    # At a very large or small C, distances and multipliers are in unlike units, and the second guess is better.
    distances = finite_part(np.minimum(near.values - lower, upper - near.values))
    for unit in (1.0, largest(distances) / (largest(near.multipliers) or 1.0)):
        sides = _guess(near.values, unit * near.multipliers, lower, upper, 0.0 if solution.y.any() else 1e-7)
        exact, settled = _follow(program, solution, near, sides, lower, upper)
        if exact is None:
            return
        yield exact
        x, y = (np.where(np.abs(v) < 1e-14 * max(largest(v), 1.0), 0.0, v) for v in (exact.x, exact.y))
        if (x != exact.x).any() or (y != exact.y).any():
            yield replace(exact, x=x, y=y)  # a zero that came out as noise
        if settled:
            return


def _guess(values: Array, multipliers: Array, lower: Array, upper: Array, close: float) -> Array:
    """+1 at the lower bound, -1 at the upper, else 0. Of a distance and its multiplier, the smaller is 0.

    A distance up to `close` counts as 0 in any case, for solvers that give no multipliers.
    """
    at_lower = values - lower <= np.maximum(multipliers, close)
    at_upper = upper - values <= np.maximum(-multipliers, close)
    nearer = np.where(values - lower <= upper - values, 1, -1)
    return np.where((lower == upper) | (at_lower & at_upper), nearer, at_lower.astype(int) - at_upper)


def _follow(
    program: Program, solution: Solution, near: _Pairs, sides: Array, lower: Array, upper: Array
) -> tuple[Solution | None, bool]:
    """Walk towards the exact solution for a guess, changing the guess where the walk first breaks a sign.

    Returns the last exact solution, and whether it broke none. Changing every wrong sign at once would be
    quicker, but diverges on problems that are nearly linear.
    """
    exact, seen, effort = None, set(), 0.0
    while effort < _EFFORT and (key := sides.tobytes()) not in seen:
        seen.add(key)
        exact = _solve_active(program, solution, sides[: program.size], sides[program.size :])
        if exact is None:
            break
        far = _Pairs.of(program, exact)
        row_sizes, column_sizes = term_sizes(program, exact)
        value_noise = NOISE * np.append(np.abs(exact.x), row_sizes)
        multiplier_noise = NOISE * np.append(column_sizes, np.full(program.rows, largest(exact.y) / 16))
        crossed = (far.values < lower - value_noise).astype(int) - (far.values > upper + value_noise)
        released = (sides * far.multipliers < -multiplier_noise) & (lower < upper)
        wrong = np.flatnonzero(np.where(sides == 0, crossed != 0, released))
        if not len(wrong):
            unbalanced = np.abs(far.multipliers) > 1e3 * multiplier_noise
            return exact, not (unbalanced & (sides == 0)).any() and not crossed.any()
        bound = np.where(crossed > 0, lower, upper)[wrong]
        before, after = (
            np.where(
                sides[wrong] == 0,
                crossed[wrong] * (end.values[wrong] - bound),
                (sides * end.multipliers)[wrong],
            )
            for end in (near, far)
        )
        shares = np.maximum(before, 0) / (np.maximum(before, 0) - after)
        share, first = shares.min(), wrong[shares <= shares.min() * (1 + 1e-6)]
        sides = sides.copy()
        sides[first] = np.where(sides[first] == 0, crossed[first], 0)
        near = _Pairs(*(start + share * (end - start) for start, end in zip(near, far, strict=True)))
        solution = replace(solution, x=near.values[: program.size], y=near.multipliers[program.size :])
        effort += (
            1
            + program.A.entries / 5e5
            + (np.count_nonzero(program.entangled & (sides[: program.size] == 0)) / 200) ** 2
        )
    return exact, False


def _solve_active(program: Program, near: Solution, columns: Array, rows: Array) -> Solution | None:
    x = np.where(columns > 0, program.lower, np.where(columns < 0, program.upper, near.x))
    y = np.where(rows != 0, near.y, 0.0)
    bound = np.where(rows > 0, program.row_lower, program.row_upper)
    free, active = columns == 0, rows != 0

    # A free slack alone in an active row fixes that row's multiplier, and the row then fixes the slack.
    entries = program.A.listed
    live = active[entries.row]
    slack = free & program.flat & (np.bincount(entries.col[live], minlength=program.size) == 1)
    slack[program.A.columns] = False
    found = np.flatnonzero(live & slack[entries.col])
    found = found[np.bincount(entries.row[found], minlength=program.rows)[entries.row[found]] == 1]
    slack_rows, slacks, coefficients = entries.row[found], entries.col[found], entries.data[found]
    y[slack_rows] = program.cost[slacks] / coefficients
    free[slacks], active[slack_rows] = False, False

    free, active = np.flatnonzero(free), np.flatnonzero(active)
    A = program.A.rows(active)
    if len(free) + len(active) > _LARGEST_DENSE and A.entries + program.Q.nnz > _LARGEST_SPARSE:
        return None
    B, Q = A.take(free), program.dense_block(free) if len(free) < 300 else program.Q[free][:, free]
    if len(free) + len(active):
        system = _Saddle(Q, B)
        for _ in range(2):  # the second pass starts from residuals of the whole program, not of a difference
            step = system.solve(np.append(-program.reduced_costs(Solution(x, y))[free], bound[active] - A @ x))
            x[free] += step[: len(free)]
            y[active] -= step[len(free) :]
    x[slacks] += (bound[slack_rows] - program.activity(x)[slack_rows]) / coefficients
    return replace(near, x=x, y=y, exact_support=True)


class _Saddle:
    """[[Q, B'], [B, 0]], which is singular wherever the solution is not unique.

    Refining a regularised solve converges to the solution nearest the start, which for an interior point
    is the middle of the optimal face.
    """

    def __init__(self, Q: Table, B: Table) -> None:
        size = Q.shape[0] + B.shape[0]
        entries = Q.size + 2 * B.size
        is_dense = size < 300 or (size <= _LARGEST_DENSE and entries > size**2 / 50)
        if is_dense:
            self.K, n = np.zeros((size, size)), Q.shape[0]
            self.K[:n, :n], self.K[n:, :n] = dense(Q), dense(B)
            self.K[:n, n:] = self.K[n:, :n].T
        else:
            self.K = sp.block_array([[Q, B.T], [B, sp.csr_array((B.shape[0], B.shape[0]))]], format="csr")
        self.scale = np.ones(size)
        for _ in range(6):
            peaks = dense(abs(self.K).max(axis=1)).ravel()
            factors = np.exp2(np.round(-0.5 * np.log2(np.where(peaks > 0, peaks, 1.0))))
            if (factors == 1).all():
                break
            self.K, self.scale = self.K * factors * factors[:, None], self.scale * factors
        ridge = np.where(np.arange(size) < Q.shape[0], 1e-11, -1e-11)
        if is_dense:
            lu, pivots, _ = dgetrf(self.K + np.diag(ridge))
            self.inverse: Callable[[Array], Array] = lambda rhs: dgetrs(lu, pivots, rhs)[0]
        else:
            self.inverse = splu(sp.csc_array(self.K + sp.diags_array(ridge))).solve

    def solve(self, rhs: Array) -> Array:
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
    """Polish with each cone replaced by its tangent plane, whose error is of second order."""
    for _ in range(4):
        normals, prices = [], []
        for cone, z in zip(program.cones, solution.z, strict=True):
            outward = (cone.G @ solution.x + cone.h)[1:]
            outward = outward if np.linalg.norm(outward) > 1e-7 * z[0] else -z[1:]
            normals.append(np.r_[1.0, -outward / (np.linalg.norm(outward) or 1.0)])
            prices.append(z[0])
        pairs = list(zip(normals, program.cones, strict=True))
        flat = replace(
            program,
            A=program.A.with_rows(sp.vstack([sp.csr_array(normal[None]) @ cone.G for normal, cone in pairs])),
            row_lower=np.r_[program.row_lower, [-normal @ cone.h for normal, cone in pairs]],
            row_upper=np.r_[program.row_upper, np.full(len(pairs), np.inf)],
            cones=(),
        )
        for exact in polished(flat, replace(solution, y=np.r_[solution.y, prices], z=())):
            cone_prices = tuple(price * normal for price, normal in zip(exact.y[program.rows :], normals, strict=True))
            yield (solution := replace(exact, y=exact.y[: program.rows], z=cone_prices))
